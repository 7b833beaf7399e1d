"""Recordings whose channels each have a name, a rate and a length of their own."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped

from jaxacf.signals.readers.choice import Candidate, choose_signals, find, listed
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Chunks, Source

Blocks = Iterator[list[Shaped[np.ndarray, " time"]]]  # a stretch of each channel at a time

CUT_SHORT = "the file is cut short: its recording was not written to the end"


@dataclass(frozen=True)
class Channel:
    """What a file's header says of one channel."""

    name: str
    samples: int
    rate: float | None
    group: str = ""
    measured: bool = True  # False for flags and the like, which are read only if named
    fault: str = ""  # why it cannot be read
    # Its first values, where they might show that it counts time.
    first_values: Callable[[], Float[np.ndarray, " time"]] | None = None

    @property
    def full_name(self) -> str:
        """The name, after that of its group."""
        return f"{self.group}/{self.name}" if self.group else self.name


def open_channels(
    name: str,
    channels: list[Channel],
    blocks: Callable[[list[int], int, int], Blocks],
    reading: Reading,
    cut_short: bool,
) -> Source:
    """The channels named, or else all signals. A file cut short gives its samples, then an error.

    `blocks` takes the channels' indices and the samples to start and stop at.
    """
    in_full = [
        Candidate(n, [channel.full_name], numbers=1) for n, channel in enumerate(channels, 1)
    ]
    chosen = [found.position - 1 for found in _choose(channels, in_full, reading.signal)]
    # A cut can leave some channels with more samples than others.
    samples = min(channels[index].samples for index in chosen)
    alike = defaultdict(list)
    for index in chosen:
        channel = channels[index]
        if fault := channel.fault or ("" if channel.samples else "holds no samples"):
            raise ValueError(f"channel {in_full[index].name} {fault}; choose others with --signal")
        alike[_tidy(channel.rate), samples if cut_short else channel.samples].append(in_full[index])
    if len(alike) > 1:
        kinds = "; ".join(
            f"{listed(found)} ({f'{rate:g} Hz' if rate else 'no rate'}, {length:,} samples)"
            for (rate, length), found in alike.items()
        )
        raise ValueError(
            f"the channels differ in rate or length: {kinds}. "
            "Choose some that agree with --signal (signal=)"
        )

    def chunks(size: int, wanted: slice, start: int) -> Chunks:
        for block in blocks(chosen[wanted], start, samples):
            for first in range(0, len(block[0]), size):
                yield np.stack([values[first : first + size] for values in block], 1, dtype=float)
        if cut_short:
            raise ValueError(CUT_SHORT)

    rate = _tidy(channels[chosen[0]].rate) or reading.given_rate or math.nan
    names = tuple(f"channel {in_full[index].name}" for index in chosen)
    return Source(name, "array", samples, len(chosen), rate, chunks, names)


def _choose(
    channels: list[Channel], in_full: list[Candidate], wanted: Sequence[str]
) -> list[Candidate]:
    bare = [Candidate(n, [channel.name], numbers=1) for n, channel in enumerate(channels, 1)]

    def named(name: str) -> Candidate:
        with suppress(ValueError):
            return find(bare, name, "channel")
        return find(in_full, name, "channel")

    if wanted:
        return [named(name) for name in wanted]
    measured, signals = [], []
    for channel, candidate in zip(channels, bare, strict=True):
        if channel.measured and channel.samples:
            measured.append(candidate)
            if channel.first_values:
                candidate.tally_values(channel.first_values())
            with suppress(ValueError):  # It is a time or an index.
                signals += choose_signals([candidate], (), "channel")
    return signals or choose_signals(measured, (), "channel")


def _tidy(rate: float | None) -> float | None:
    """A rate that comes from a division must still equal the same rate in other files."""
    return rate and float(f"{rate:.12g}")
