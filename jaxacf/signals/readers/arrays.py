"""Arrays in memory and in `.npy` files."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxacf.signals.readers.choice import Candidate, find
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Chunks, Source, damage_as_value_error


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """A `.npy` file, which is mapped and never unpickled."""

    def load() -> np.ndarray:
        with damage_as_value_error("a whole .npy file of numbers"):
            return np.lib.format.open_memmap(path, mode="r")

    return [open_array(name, load, reading)]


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
        if 1 not in array.shape:
            raise ValueError(
                f"an array of shape {array.shape} needs its time axis named: time_axis=0 "
                "(--time-axis 0) if each column is a channel, or 1 if each row is"
            )
        time_axis = int(array.shape[0] == 1)

    def time_first(array: np.ndarray) -> np.ndarray:
        return array[:, None] if array.ndim == 1 else array.swapaxes(time_axis or 0, 0)

    samples, channel_count = time_first(array).shape

    def chunks(size: int, channels: slice, first: int) -> Chunks:
        array = load()
        for start in range(first, samples, size):
            chunk = time_first(array)[start : start + size, channels]
            yield np.ma.filled(chunk.astype(np.float64, copy=False), np.nan)
            # Mapping a file afresh for each chunk lets go of the pages already read.
            array = load() if isinstance(array, np.memmap) else array

    return Source(name, "array", samples, channel_count, reading.given_rate or math.nan, chunks)


def pick_channels(source: Source, reading: Reading) -> Source:
    """The channels at the positions that `signal` gives, where they have no names."""
    channels = [Candidate(position, []) for position in range(1, source.channels + 1)]
    picked = np.array([find(channels, name, "channel").position - 1 for name in reading.signal])

    def chunks(size: int, wanted: slice, start: int) -> Chunks:
        own = picked[wanted]
        for chunk in source.chunks(size, slice(own.min(), own.max() + 1), start):
            yield chunk[:, own - own.min()]

    return replace(source, channels=len(picked), chunks=chunks)
