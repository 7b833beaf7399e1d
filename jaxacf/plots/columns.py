"""Reducing a signal of any length to the columns of a picture, in one pass."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxacf.series.segmentation import cut_segments, periodic_window, segment_count
from jaxacf.signals.sources import Chunks, Source

COLUMNS = 1000
_FEWEST_COLUMNS = 200
_CHUNK_SAMPLES = 2**18
_KEPT_SAMPLES = 2**22  # in all the columns' segments together
_LONGEST = 1024
_SOUND_RATE, _SOUND_SECONDS = 4000, 0.032  # Speech changes too fast for longer segments.
_SILENCE = 2**-24  # of full scale. Lossy codecs decode digital silence to less, but not to zero.


class Envelope:
    """The least and greatest values in each half column, which draw as all the values would."""

    def __init__(self, span: range) -> None:
        self.span, self.width = span, math.ceil(len(span) / (2 * COLUMNS))
        self.limits = np.full((math.ceil(len(span) / self.width), 2), np.nan)

    def add(self, at: Int[np.ndarray, " points"], values: Float[np.ndarray, " points"]) -> None:
        """Take in values at rising positions."""
        bins, firsts = runs((at - self.span.start) // self.width)
        values = np.where(np.isfinite(values), values, np.nan)
        for side, extreme in enumerate([np.fmin, np.fmax]):
            found = extreme.reduceat(values, firsts)
            self.limits[bins, side] = extreme(self.limits[bins, side], found)

    def line(self) -> Float[np.ndarray, "2 points"]:
        """Positions and values."""
        at = np.array(self.span[:: self.width]) + (self.width - 1) / 2
        if self.width == 1:
            return np.array([at, self.limits[:, 0]])
        return np.array([at.repeat(2), self.limits.ravel()])


class Scan(NamedTuple):
    """A signal's outline, and the loudest segment of each column."""

    waveform: Float[np.ndarray, "2 points"]
    edges: Float[np.ndarray, " edges"]  # of the columns, in samples
    centres: Float[np.ndarray, " columns"]
    # Each is less its mean, with its gaps bridged. Silence is zero, and a long gap is NaN.
    segments: Float[np.ndarray, "columns length"]


def choose_length(samples: int, rate: float | None) -> int:
    """A power of two that balances detail in time against detail in frequency."""
    ideal = min(3 * math.sqrt(samples), samples / 3, _LONGEST)
    if rate and rate >= _SOUND_RATE:
        ideal = min(ideal, rate * _SOUND_SECONDS)
    return min(max(2 ** round(math.log2(ideal)), 4), samples)


@np.errstate(invalid="ignore", over="ignore")
def scan(
    source: Source,
    channel: int,
    span: range,
    length: int,
    advance: Callable[[int], None] = lambda _samples: None,
) -> Scan:
    """Read these samples once. Taking the loudest segments keeps brief events in sight."""
    most = min(COLUMNS, _KEPT_SAMPLES // length)
    hop = min(len(span) // _FEWEST_COLUMNS, length // 4)
    hop = max(hop, min(math.ceil(len(span) / most), length // 2), 1)
    count = segment_count(len(span), length, hop)
    share = math.ceil(count / most)  # segments to a column
    best = np.full(math.ceil(count / share), -np.inf)
    kept, envelope = np.full((len(best), length), np.nan), Envelope(span)

    def chunks() -> Chunks:
        at, size = span.start, max(_CHUNK_SAMPLES // source.channels, 1)
        for chunk in source.chunks(size, slice(channel, channel + 1), at):
            chunk = chunk[: span.stop - at]
            envelope.add(np.arange(at, at := at + len(chunk)), chunk[:, 0])
            advance(len(chunk))
            yield chunk
            if at == span.stop < source.samples:  # A whole file is read on, to hear of any damage.
                return

    for start, run in cut_segments(chunks(), length, hop):
        scores = _loudness(run[:, 0])
        columns, rows = loudest((start // hop + np.arange(len(run))) // share, scores)
        louder = scores[rows] > best[columns]
        best[columns[louder]], kept[columns[louder]] = scores[rows[louder]], run[rows[louder], 0]
    for segment in kept:
        _tidy(segment, _SILENCE * (source.kind == "audio"))
    return Scan(envelope.line(), *places(span, len(best), length, hop, share), kept)


def places(
    span: range, columns: int, length: int, hop: int, share: int
) -> tuple[Float[np.ndarray, " edges"], Float[np.ndarray, " columns"]]:
    """The edges and centres of columns of `share` segments each. The outer ones reach the ends."""
    centres = span.start + (length + (share - 1) * hop) / 2 + share * hop * np.arange(columns)
    edges = np.r_[span.start, centres[1:] - share * hop / 2, span.stop]
    return edges, np.minimum(centres, span.stop)


def runs(
    groups: Int[np.ndarray, " rows"],
) -> tuple[Int[np.ndarray, " runs"], Int[np.ndarray, " runs"]]:
    """The value and the first row of each run of equal values."""
    firsts = np.flatnonzero(np.r_[len(groups) > 0, groups[1:] != groups[:-1]])
    return groups[firsts], firsts


def loudest(
    columns: Int[np.ndarray, " rows"], scores: Float[np.ndarray, " rows"]
) -> tuple[Int[np.ndarray, " found"], Int[np.ndarray, " found"]]:
    """The columns that have rows, and each one's row with the highest score. NaN is lowest."""
    order = np.lexsort([-scores, columns])
    found, firsts = runs(columns[order])
    return found, order[firsts]


def _loudness(segments: Float[np.ndarray, "rows length"]) -> Float[np.ndarray, " rows"]:
    """The mean deviation under the window, or minus the number of missing samples."""
    weights = periodic_window("hann", segments.shape[1]) / segments.shape[1]
    moved = segments - segments.mean(axis=1, keepdims=True)
    scores = np.einsum("rt,t->r", np.abs(moved, out=moved), weights)
    broken = ~np.isfinite(scores)
    scores[broken] = -(~np.isfinite(segments[broken])).sum(axis=1)
    return scores


def _tidy(segment: Float[np.ndarray, " length"], silence: float) -> None:
    (seen,) = np.nonzero(np.isfinite(segment))
    if 2 * len(seen) < len(segment):
        segment[:] = np.nan
        return
    # Measuring from one of the samples makes a constant exactly zero.
    segment[:] = np.interp(np.arange(len(segment)), seen, segment[seen] - segment[seen[0]])
    segment -= segment.mean()
    segment *= abs(segment).max() > silence
