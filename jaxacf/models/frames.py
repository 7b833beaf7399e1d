"""The features of signals at several resolutions, all over the same samples."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxacf.batch.extraction import extract
from jaxacf.numerics.arguments import order_below, whole_number
from jaxacf.numerics.foreign import has_time_index, is_frame, plain_series
from jaxacf.projection.methods import check_method

_SILENT_RUN = 32  # This many equal samples in a row are digital silence.
_FEWEST_SAMPLES = 16  # Fewer numbered columns are channels.


class Resolution(NamedTuple):
    """A segment length with its order."""

    length: int
    order: int


class Frames(NamedTuple):
    """One row for each base segment, signal after signal."""

    base: int
    owners: Int[np.ndarray, " time"]  # which signal
    bounds: Int[np.ndarray, "time 2"]  # the first sample in that signal, and one past the last
    # log J and then the log area ratios of the segment that ends here, or NaN if there is none.
    features: dict[Resolution, Float[np.ndarray, "time _columns"]]

    @property
    def ends(self) -> Bool[np.ndarray, " time"]:
        """Which rows are the last of their signals."""
        return np.diff(self.owners, append=-1) != 0

    def select(self, rows: Bool[np.ndarray, " time"]) -> "Frames":
        """Only these rows."""
        features = {resolution: values[rows] for resolution, values in self.features.items()}
        return Frames(self.base, self.owners[rows], self.bounds[rows], features)


def check_resolutions(pairs: Iterable[tuple[int, int]], method: str) -> list[Resolution]:
    """Distinct resolutions that the method can take, from the shortest up."""
    resolutions = set()
    for length, order in pairs:
        length = whole_number(length, "each length", minimum=1)
        resolutions.add(Resolution(length, order_below(order, length)))
        check_method(method, length, order)
    if not resolutions:
        raise ValueError("there must be at least one length and one order")
    return sorted(resolutions)


def segment_count(samples: int, lengths: Iterable[int]) -> int:
    """How many segments there are at the shortest of these lengths, which need not be checked."""
    return samples // max(min(lengths), 1)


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


def check_signals(signals: Any) -> list[Float[np.ndarray, " samples"]]:
    """One array for each signal."""
    rows = one_a_row(signals).to_numpy() if hasattr(signals, "to_numpy") else signals
    rows = [plain_series(signal, "a signal", gaps=True) for signal in rows]
    if any(np.ndim(signal) != 1 for signal in rows):
        raise ValueError("signals must be a list of 1-D arrays, or an array with one signal a row")
    if any(np.iscomplexobj(signal) for signal in rows):
        raise TypeError("the signals are complex; only real values are supported")
    return [np.asarray(signal, float) for signal in rows]


def make_frames(
    signals: Sequence[Float[np.ndarray, " samples"]],
    models: Sequence[Sequence[Resolution]],
    method: str,
) -> Frames:
    """Frames that every one of these models can score in full.

    Digital silence and gaps are cut out. What is left is used in blocks that each model's shortest
    length divides, and a block is dropped if one of those lengths is flagged in it.
    """
    shortest = {min(model) for model in models}
    base = math.gcd(*(resolution.length for resolution in shortest))
    block = math.lcm(*(resolution.length for resolution in shortest))
    kept = [index[: len(index) // block * block] for index in map(_sounding, signals)]
    samples = np.concatenate([[], *(x[index] for x, index in zip(signals, kept, strict=True))])
    owners = np.repeat(np.arange(len(kept)), [len(index) // base for index in kept])
    bounds = np.concatenate(
        [np.zeros((0, 2), int), *(index.reshape(-1, base)[:, [0, -1]] for index in kept)]
    )

    # A model with several lengths can start any of them wherever its shortest could start.
    hops: dict[Resolution, int] = {}
    for model in models:
        hops |= {each: math.gcd(hops.get(each, 0), min(model).length) for each in model}
    features = {each: _features(samples, each, hop, base, method) for each, hop in hops.items()}

    usable = np.ones(len(samples) // block, bool)
    for each in shortest:
        log_j = features[each][each.length // base - 1 :: each.length // base, 0]
        usable &= np.isfinite(log_j).reshape(-1, block // each.length).all(axis=1)
    rows = np.repeat(usable, block // base)
    stretch = np.cumsum((np.diff(owners, prepend=0) != 0) | ~rows | ~np.roll(rows, 1))
    for each, values in features.items():
        values[np.roll(stretch, each.length // base - 1) != stretch] = np.nan
    return Frames(base, owners, bounds + np.array([0, 1]), features).select(rows)


def _sounding(x: Float[np.ndarray, " samples"]) -> Int[np.ndarray, " kept"]:
    runs = (
        np.diff(np.flatnonzero(np.r_[True, x[1:] != x[:-1], True])) if len(x) else np.zeros(0, int)
    )
    return np.flatnonzero(np.repeat(runs < _SILENT_RUN, runs) & np.isfinite(x))


def _features(
    samples: Float[np.ndarray, " samples"], resolution: Resolution, hop: int, base: int, method: str
) -> Float[np.ndarray, "time columns"]:
    length, order = resolution
    values = np.full((len(samples) // base, order + 2), np.nan)
    if len(samples) >= length:
        table = extract(
            samples, length=length, order=order, hop=hop, method=method, columns="lar,log_j_lar"
        )
        values[(table["start"] + length) // base - 1] = np.c_[table["log_j_lar"], table["lar"]]
    return values
