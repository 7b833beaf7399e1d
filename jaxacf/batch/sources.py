"""Opening one audio, `.npy` or text file, or an array, as a stream of samples."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

Chunks = Iterator[Float[np.ndarray, "time channels"]]

AUDIO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "aif aifc aiff au caf flac mp3 nist oga ogg opus rf64 sph w64 wav wave".split()  # noqa: SIM905
)
SUFFIXES = AUDIO_SUFFIXES | {".npy"}
TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
# Lossy codecs give slightly different samples after a seek, so they are decoded from the start.
_EXACT_SEEK = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
SCALING = {"audio": "PCM scaled to [-1, 1)", "array": "as given", "text": "as given"}


@dataclass(frozen=True)
class Reading:
    """What a file cannot say for itself; `jaxacf.extract` describes each."""

    time_axis: int | None
    sample_rate: float | None
    signal: tuple[str, ...]
    decimal: str | None


@dataclass(frozen=True)
class Source:
    """A signal whose header has been read. It holds no file open."""

    name: str
    kind: str  # a key of SCALING
    samples: int  # per channel
    channels: int
    sample_rate: float  # NaN where unknown
    # It takes the samples per chunk, which channels, and the sample to start from.
    chunks: Callable[[int, slice, int], Chunks]
    channel_names: tuple[str, ...] = ()
    version: str = ""  # of its file


def open_file(path: Path, reading: Reading) -> Source:
    """Read a file's header. Raises OSError or ValueError where it is not a signal."""
    # The path is made absolute for workers that run in another folder.
    return replace(_open(path_text(path), path.absolute(), reading), version=file_version(path))


def file_version(path: Path) -> str:
    """Changes whenever the file is written or replaced, without the cost of reading it."""
    state = path.stat()
    return f"{state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"


def _open(name: str, path: Path, reading: Reading) -> Source:
    if path.stat().st_size == 0:
        raise ValueError("the file is empty" if path.is_file() else "not a regular file")
    if path.suffix.lower() == ".npy":
        # Mapping the file afresh for each chunk lets go of the pages already read.
        load = partial(np.lib.format.open_memmap, path, mode="r")
        return open_array(name, load, reading)
    if path.suffix.lower() in TEXT_SUFFIXES:
        return _open_text(name, path, reading)

    def chunks(size: int, channels: slice, start: int) -> Chunks:
        with _sound_file(path) as sound:
            if start and sound.subtype.startswith(_EXACT_SEEK):
                sound.seek(start)
            else:
                for skipped in range(0, start, size):
                    sound.read(min(size, start - skipped))
            while len(chunk := sound.read(size, always_2d=True)):
                yield chunk[:, channels]

    with _sound_file(path) as sound:
        return Source(name, "audio", sound.frames, sound.channels, float(sound.samplerate), chunks)


def _open_text(name: str, path: Path, reading: Reading) -> Source:
    from jaxacf.batch.text.layout import find_layout  # Only text needs DuckDB.

    layout = find_layout(path, reading.signal, reading.decimal)
    names, rate = tuple(signal.name for signal in layout.signals), reading.sample_rate or math.nan
    return Source(name, "text", layout.samples, len(names), rate, layout.chunks, names)


def open_array(name: str, load: Callable[[], np.ndarray], reading: Reading) -> Source:
    """Check the array that `load` returns. Raises ValueError where it is not a signal."""
    array, time_axis = load(), reading.time_axis
    if array.dtype.kind == "c":
        raise ValueError("the samples are complex; only real signals are supported")
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(f"the values are {array.dtype}, not real numbers")
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"a signal has samples on one or two axes, not shape {array.shape}")
    if array.ndim == 2 and time_axis is None:
        raise ValueError(
            f"an array of shape {array.shape} needs its time axis named: time_axis=0 "
            "(--time-axis 0) if each column is a channel, or 1 if each row is"
        )

    def time_first(array: np.ndarray) -> np.ndarray:
        return array[:, None] if array.ndim == 1 else array.swapaxes(time_axis or 0, 0)

    samples, channel_count = time_first(array).shape

    def chunks(size: int, channels: slice, first: int) -> Chunks:
        for start in range(first, samples, size):
            chunk = time_first(load())[start : start + size, channels].astype(
                np.float64, copy=False
            )
            yield np.ma.filled(chunk, np.nan)

    return Source(name, "array", samples, channel_count, reading.sample_rate or math.nan, chunks)


def channel_levels(chunks: Chunks) -> Float[np.ndarray, "2 channels"]:
    """One of each channel's samples, and the mean of its finite samples less that."""
    # Measuring from one of the samples makes a constant channel exactly zero.
    origin, total, count = np.array(np.nan), 0.0, 0
    for chunk in chunks:
        finite = np.isfinite(chunk)
        first = chunk[finite.argmax(axis=0), np.arange(chunk.shape[1])]
        origin = np.where(np.isnan(origin) & np.isfinite(first), first, origin)
        total += np.where(finite, chunk - origin, 0).sum(axis=0)
        count += finite.sum(axis=0)
    return np.vstack([origin, total / np.maximum(count, 1)])


def path_text(path: str | Path) -> str:
    """A path as text that any table can store, even if its bytes are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def _sound_file(path: Path) -> Iterator[Any]:
    import soundfile  # Arrays need no libsndfile.

    # Python opens the file because its errors say why, where libsndfile's say "System error".
    with path.open("rb", buffering=0) as file:
        try:
            with soundfile.SoundFile(os.dup(file.fileno())) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            raise ValueError(f"not readable as audio: {error.error_string}") from None
