"""Stretches of sources, and the rows that they give."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxacf.batch.packing import Run, pack
from jaxacf.batch.settings import Settings
from jaxacf.numerics.status import Status
from jaxacf.runtime.dispatch import Workers
from jaxacf.series.segmentation import cut_segments, unused_samples, wrap_around
from jaxacf.signals.noise_floor import rounded, white_noise
from jaxacf.signals.sources import Chunks, Source, channel_levels
from jaxacf.tables.table import Columns, Failure

_CHUNK_SAMPLES = 2**18
_MAX_CHUNK_SAMPLES = 2**22
_STATUS_NAMES = np.array([status.name.lower() for status in Status])


class Piece(NamedTuple):
    """A source's segments from number `first` up to `stop`, or to its end."""

    source: Source
    first: int = 0
    stop: int | None = None
    levels: Float[np.ndarray, "3 channels"] | None = None  # of the whole source, if already known


@dataclass
class Tally:
    """What became of some pieces."""

    statuses: Counter[str] = field(default_factory=Counter)
    left_over: int = 0
    failures: list[Failure] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        """Take in another's counts."""
        self.statuses.update(other.statuses)
        self.left_over += other.left_over
        self.failures += other.failures


def rows_of(runs: Iterable[Run], settings: Settings, workers: Workers) -> Iterator[Columns]:
    """The runs' rows in order, a block at a time. Only the last block is padded."""
    for found, origins in workers.map(
        pack(runs, workers.block_rows, settings.length, settings.hop)
    ):
        found["status"] = _STATUS_NAMES[found["status"]]
        # JAX returns a dictionary sorted by key, so the columns are put back in order.
        names, count = (*settings.columns, "status"), len(origins["start"])
        yield origins | {name: found[name][:count] for name in names}


def source_levels(source: Source, length: int) -> Float[np.ndarray, "3 channels"]:
    """Two terms that add up to each channel's mean, and its deviation, as far as it can be read."""
    size, groups = _channel_groups(source, length)

    def readable(group: slice) -> Chunks:
        yield np.full((1, source.channels), np.nan)[:, group]  # A gap, in case nothing else comes.
        with suppress(OSError, ValueError):  # The pass that makes the rows reports the fault.
            yield from source.chunks(size, group, 0)

    return np.hstack([channel_levels(readable(group)) for group in groups])


def _channel_groups(source: Source, length: int) -> tuple[int, list[slice]]:
    """The samples in a chunk, which spans a segment, and the channels to read at a time."""
    width = min(source.channels, _MAX_CHUNK_SAMPLES // length)
    groups = [slice(first, first + width) for first in range(0, source.channels, width)]
    return max(_CHUNK_SAMPLES // width, length), groups


def _prepared(piece: Piece, settings: Settings, size: int, group: slice, start: int) -> Chunks:
    """The samples from `start` on, less their mean and with their noise floor, as asked."""
    source, rounds = piece.source, settings.rounds(piece.source)
    if piece.levels is not None:
        origin, offset, deviation = piece.levels[:, group]
    for chunk in source.chunks(size, group, start):
        if settings.remove_dc:
            chunk = chunk - origin - offset
        if settings.noise_gain:
            noise = white_noise(start, len(chunk), range(source.channels)[group])
            chunk = chunk + noise * (settings.noise_gain * deviation)
        start += len(chunk)
        yield rounded(chunk) if rounds else chunk


def runs_of(piece: Piece, settings: Settings, tally: Tally) -> Iterator[Run]:
    """A piece's segments. A source that breaks keeps its earlier ones."""
    source, length, hop = piece.source, settings.length, settings.hop
    size, groups = _channel_groups(source, length)
    offset = reached = piece.first * hop

    def counted(chunks: Chunks) -> Chunks:
        nonlocal reached
        reached = offset
        for chunk in chunks:
            reached += len(chunk)
            yield chunk

    try:
        if settings.needs_levels and piece.levels is None:
            piece = piece._replace(levels=source_levels(source, length))
        read = partial(_prepared, piece, settings, size)
        for group in groups:
            chunks = counted(read(group, offset))
            if settings.wraps:
                chunks = wrap_around(chunks, read(group, 0), length, hop)
            for start, segments in cut_segments(chunks, length, hop):
                wanted = None if piece.stop is None else piece.stop - piece.first - start // hop
                yield Run(source, offset + start, group.start, segments[:wanted])
                if wanted is not None and wanted <= len(segments):
                    break
    except (OSError, ValueError) as error:
        kept = f" (its first {reached:,} samples were used)" if reached > offset else ""
        tally.failures.append(Failure(source.name, f"{error}{kept}"))
    if piece.stop is None:
        tally.left_over += source.channels * unused_samples(reached, length, hop)
