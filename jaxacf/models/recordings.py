"""Whatever an estimator is given as X, as sources that are read only when needed."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxacf.numerics.foreign import has_time_index, is_frame, plain_series
from jaxacf.signals.inputs import open_inputs
from jaxacf.signals.reading import check_reading
from jaxacf.signals.series import only_source
from jaxacf.signals.sources import Chunks, Source, cause_of

_FEWEST_SAMPLES = 16  # Fewer numbered columns are channels.
_NOT_A_LIST = "signals must be a list of 1-D arrays, or an array with one signal a row"


def one_a_row(signals: Any) -> Any:
    """Refuse a DataFrame, which has time in its rows, unless its columns number the samples."""
    if is_frame(signals):
        labels = [re.sub(r"^(x|column_)", "", str(label)) for label in signals.columns]
        numbered = labels == list(map(str, range(len(labels)))) and len(labels) >= _FEWEST_SAMPLES
        if has_time_index(signals) or not numbered:
            raise ValueError(
                "a DataFrame has time in its rows, but this takes one signal a row; pass "
                "frame.to_numpy().T, or frame.to_numpy() if each row is one signal"
            )
    return signals


def as_sources(recordings: Any, sample_rate: float | None = None) -> list[Source]:
    """One source for each array, DataFrame or path. The rate is for those that state none."""
    if sample_rate is not None and not 0 < sample_rate < math.inf:
        raise ValueError(f"sample_rate must be a positive number of hertz, not {sample_rate}")
    if isinstance(recordings, str | os.PathLike) or not np.iterable(recordings):
        raise ValueError(f"{_NOT_A_LIST}, or a list of files")
    rows = one_a_row(recordings).to_numpy() if hasattr(recordings, "to_numpy") else recordings
    sources = [_as_source(item, f"recording {index}") for index, item in enumerate(rows)]
    return [
        replace(source, sample_rate=sample_rate)
        if sample_rate and math.isnan(source.sample_rate)
        else source
        for source in sources
    ]


def _as_source(item: Any, name: str) -> Source:
    if isinstance(item, Source):
        return item
    if isinstance(item, str | os.PathLike):
        try:
            return only_source(Path(item), check_reading())
        except (OSError, ValueError) as error:
            raise ValueError(f"could not read {item}: {cause_of(error)}") from None
    if is_frame(item) and item.shape[1] > 1:
        names = tuple(str(column) for column in item.columns if column not in ("t", "time"))
        (source,) = open_inputs(item, check_reading(signal=names)).sources
        return replace(source, name=name, sample_rate=math.nan)
    samples = np.asarray(plain_series(item, "a signal", gaps=True))
    if samples.ndim not in (1, 2):
        raise ValueError(_NOT_A_LIST if samples.ndim == 0 else f"{name} has more than two axes")
    if samples.dtype.kind == "c":
        raise TypeError("the signals are complex; only real values are supported")
    if samples.ndim == 1:
        return in_memory(name, samples[:, None])
    return in_memory(name, samples if len(samples) > samples.shape[1] else samples.T)


def in_memory(name: str, samples: Float[np.ndarray, "time channels"]) -> Source:
    """These samples as a source of unknown rate and scaling."""

    def chunks(size: int, channels: slice, first: int) -> Chunks:
        for start in range(first, len(samples), size):
            yield np.asarray(samples[start : start + size, channels], float)

    return Source(name, "array", *samples.shape, math.nan, chunks)  # type: ignore[call-arg]


def excerpts(source: Source, length: int) -> Iterator[Source]:
    """A source in consecutive parts of this length, each read when it is needed."""
    for first in range(0, source.samples - length + 1, length):
        yield excerpt(source, first, length)


def excerpt(source: Source, first: int, length: int) -> Source:
    """So many samples of a source, from the sample `first` on."""

    def chunks(size: int, channels: slice, start: int) -> Chunks:
        left = length - start
        for chunk in source.chunks(min(size, length), channels, first + start):
            yield chunk[:left]
            if (left := left - len(chunk)) <= 0:
                return

    return replace(source, samples=length, chunks=chunks)
