"""Digit accuracy beside MFCCs. Usage: python scripts/spoken_digits.py FOLDER

The folder holds the Free Spoken Digit Dataset. Index 0-4 is the test set. The HMM's settings are
chosen by training on index 15 up and checking on 5-14.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import soundfile
from sklearn.base import clone
from sklearn.mixture import GaussianMixture

from jaxacf import ClassSpecificClassifier, MultiResolutionHMM

HMM = {"lengths": (128, 256), "orders": 12, "ordered": True, "steps": 10}
CANDIDATES = {
    "one mixture a digit, at its own length and order": [
        ClassSpecificClassifier(allow_shared=False)
    ],
    "one mixture a digit, by default": [ClassSpecificClassifier()],
    "one HMM a digit": [
        ClassSpecificClassifier(hmm=MultiResolutionHMM(states, components=components, **HMM))
        for states, components in [(5, 4), (5, 8), (5, 16), (8, 4), (8, 8)]
    ],
}


def mfcc_accuracy(signals: np.ndarray, labels: np.ndarray, train: Any, test: Any) -> float:
    """13 MFCCs, with a mixture of 8 full Gaussians for each digit."""
    options = {"sr": 8000, "n_mfcc": 13, "n_fft": 256, "hop_length": 80, "n_mels": 26}
    frames = [librosa.feature.mfcc(y=signal, **options).T for signal in signals]
    mixtures = [
        GaussianMixture(8, random_state=0).fit(
            np.vstack([frames[i] for i in np.flatnonzero(train & (labels == digit))])
        )
        for digit in range(10)
    ]
    guesses = [np.argmax([m.score(frames[i]) for m in mixtures]) for i in np.flatnonzero(test)]
    return np.mean(guesses == labels[test])


def main() -> None:
    """Print the accuracies."""
    paths = sorted(Path(sys.argv[1]).glob("*.wav"))
    signals = np.array([soundfile.read(path)[0] for path in paths], object)
    labels, index = (
        np.array([int(path.stem.split("_")[part]) for path in paths]) for part in (0, 2)
    )

    def accuracy(classifier: ClassSpecificClassifier, train: np.ndarray, test: np.ndarray) -> float:
        start = time.perf_counter()
        fitted = clone(classifier).fit(signals[train], labels[train])
        score = fitted.score(signals[test], labels[test])
        print(
            f"  {score:.1%} in {time.perf_counter() - start:.0f} s:",
            *str(classifier).split(),
            flush=True,
        )
        print("   ", Counter(map(tuple, fitted.resolutions_.values())))
        return score

    print(f"MFCC mixtures: {mfcc_accuracy(signals, labels, index >= 5, index < 5):.1%}")
    for name, candidates in CANDIDATES.items():
        best = candidates[0]
        if len(candidates) > 1:
            best = max(
                candidates, key=lambda c: accuracy(c, index >= 15, (index >= 5) & (index < 15))
            )
        print(f"{name}, on the test set: {accuracy(best, index >= 5, index < 5):.1%}", flush=True)


if __name__ == "__main__":
    main()
