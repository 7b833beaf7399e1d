"""Simple classifiers from librosa, SciPy and scikit-learn, which give each fold's guesses."""

from collections.abc import Iterator

import librosa
import numpy as np
from labelled_sets import Task
from scipy.signal import welch
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def _logistic(task: Task, rows: list[np.ndarray]) -> Iterator[np.ndarray]:
    features = np.array(rows)
    for held in task.folds:
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        yield model.fit(features[~held], task.labels[~held]).predict(features[held])


def mfcc_statistics(task: Task) -> Iterator[np.ndarray]:
    """The mean, deviation and mean change of 20 MFCCs, with logistic regression."""
    frames = (librosa.feature.mfcc(y=x, sr=44100) for x in task.signals)
    return _logistic(task, [np.r_[c.mean(1), c.std(1), abs(np.diff(c)).mean(1)] for c in frames])


def welch_bands(task: Task) -> Iterator[np.ndarray]:
    """The log power in 32 equal bands, with logistic regression."""
    spectra = (welch(x, nperseg=256)[1][1:] for x in task.signals)
    return _logistic(task, [np.log(power.reshape(32, -1).mean(axis=1)) for power in spectra])


def mfcc_mixtures(task: Task) -> Iterator[np.ndarray]:
    """13 MFCCs, with a mixture of 8 full Gaussians for each class."""
    options = {"sr": 8000, "n_mfcc": 13, "n_fft": 256, "hop_length": 80, "n_mels": 26}
    frames = np.fromiter((librosa.feature.mfcc(y=x, **options).T for x in task.signals), object)
    classes = np.unique(task.labels)
    for held in task.folds:
        own = (np.vstack(frames[~held & (task.labels == label)]) for label in classes)
        mixtures = [GaussianMixture(8, random_state=0).fit(rows) for rows in own]
        yield classes[[np.argmax([m.score(rows) for m in mixtures]) for rows in frames[held]]]


BASELINES = {
    "MFCC statistics": mfcc_statistics,
    "Welch bands": welch_bands,
    "MFCC mixtures": mfcc_mixtures,
}
