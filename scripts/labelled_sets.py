"""Public sets of labelled recordings, each with its folds. None is part of the repository."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.io import loadmat

PIECE = 4096  # samples of a bearing's vibration


class Task(NamedTuple):
    """Recordings with their labels, and which of them each fold holds out."""

    name: str
    signals: np.ndarray  # of arrays
    labels: np.ndarray
    folds: list[np.ndarray]
    baseline: str


def _task(name: str, signals: list[np.ndarray], labels: list, groups: list, baseline: str) -> Task:
    folds = [np.array(groups) == group for group in np.unique(groups)]
    return Task(name, np.fromiter(signals, object), np.array(labels), folds, baseline)


def esc(folder: Path) -> list[Task]:
    """A folder for each class. A file's first character is its fold."""
    paths = sorted(folder.rglob("*.ogg"))
    signals = [soundfile.read(path)[0] for path in paths]
    labels, folds = [path.parent.name for path in paths], [path.name[0] for path in paths]
    return [_task("ESC-10, five folds", signals, labels, folds, "MFCC statistics")]


def pieces(path: Path) -> np.ndarray:
    """The drive end's vibration, one piece a row."""
    x = np.load(path)["DE"].ravel()
    return x[: len(x) // PIECE * PIECE].reshape(-1, PIECE)


def cwru(folder: Path) -> list[Task]:
    """Ten pieces of each file named SPEED_FAULT_SIZE_DE12.npz, for three faults of three sizes."""
    signals, names = [], []
    for path in sorted(folder.rglob("*_DE12.npz")):
        speed, fault, size, _ = path.name.split("_")
        if fault in ("B", "IR", "OR@6") and size in ("7", "14", "21"):
            signals += list(pieces(path)[:10])
            names += [(speed, fault, size)] * 10
    speeds, faults, sizes = map(list, zip(*names, strict=True))
    both = [f"{fault} {size}" for _, fault, size in names]
    return [
        _task("CWRU, a speed held out", signals, both, speeds, "Welch bands"),
        _task("CWRU, a fault size held out", signals, faults, sizes, "Welch bands"),
    ]


def digits(folder: Path) -> list[Task]:
    """Files named DIGIT_SPEAKER_INDEX.wav. Index 0 to 4 is the official test set."""
    paths = sorted(folder.rglob("*.wav"))
    labels, speakers, indices = map(list, zip(*(p.stem.split("_") for p in paths), strict=True))
    signals = [soundfile.read(path)[0] for path in paths]
    task = _task("Spoken digits, a speaker held out", signals, labels, speakers, "MFCC mixtures")
    official = [np.array(indices, int) < 5]
    return [task._replace(name="Spoken digits, official split", folds=official), task]


def eeg(folder: Path) -> list[Task]:
    """A folder for each class, of `.mat` or text files. Every fifth file is in the same fold."""
    paths = sorted(p for p in folder.glob("*/*") if p.suffix.lower() in (".mat", ".txt"))
    signals = [
        next(v for name, v in loadmat(path).items() if name[0] != "_").ravel().astype(float)
        if path.suffix == ".mat"
        else np.loadtxt(path)
        for path in paths
    ]
    labels, folds = [path.parent.name for path in paths], list(np.arange(len(paths)) % 5)
    return [_task(f"EEG, {folder.name}", signals, labels, folds, "Welch bands")]
