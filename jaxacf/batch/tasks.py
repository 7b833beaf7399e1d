"""Extraction in tasks of about equal size, which can run anywhere and in any order."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from jaxacf.batch.features import feature_workers
from jaxacf.batch.pieces import Piece, Tally, rows_of, source_levels
from jaxacf.batch.settings import Settings
from jaxacf.series.segmentation import segment_count
from jaxacf.signals.sources import Source
from jaxacf.tables.table import Columns, concatenate

_TASK_SAMPLES = 2**22  # in all its segments; about a second's work on two cores
_MAX_TASK_ROWS = 2**17


class Task(NamedTuple):
    """Pieces that are extracted together."""

    number: int
    pieces: tuple[Piece, ...]

    @property
    def name(self) -> str:
        """Sorts by number, and changes if any of the files does."""
        identity = [(p.source.name, p.source.version, p.first, p.stop) for p in self.pieces]
        return f"{self.number:06d}-{digest(identity)}"


def digest(description: Any) -> str:
    """A short name for any JSON value."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def plan_tasks(sources: list[Source], settings: Settings) -> list[Task]:
    """Group short sources and split long ones, in a way that depends on nothing else."""
    most = min(_TASK_SAMPLES // settings.length, _MAX_TASK_ROWS)
    groups: list[list[Piece]] = []
    room = 0
    for source in sources:
        count = segment_count(source.samples, settings.length, settings.hop, settings.wraps)
        step = max(most // source.channels, 1)
        for first in range(0, max(count, 1), step):
            rows = min(step, count - first) * source.channels
            if rows > room or not groups:
                groups.append([])
                room = most
            groups[-1].append(Piece(source, first, first + step if first + step < count else None))
            room -= rows
    return [Task(number, tuple(pieces)) for number, pieces in enumerate(groups)]


def with_levels(tasks: Iterable[Task], settings: Settings) -> Iterator[Task]:
    """Find each split source's mean once, instead of once for each of its pieces."""
    levels: Callable[[Source], Any] = lru_cache(1)(
        lambda source: source_levels(source, settings.length)
    )

    def complete(piece: Piece) -> Piece:
        if settings.remove_dc and (piece.first or piece.stop):
            return piece._replace(levels=levels(piece.source))
        return piece

    return (task._replace(pieces=tuple(map(complete, task.pieces))) for task in tasks)


def run_task(settings: Settings, device: str, task: Task) -> tuple[Columns | None, Tally]:
    """The task's rows, if it has any, from the devices of the machine that runs it."""
    tally = Tally()
    rows = list(rows_of(task.pieces, settings, feature_workers(settings, device), tally))
    return concatenate(rows) if rows else None, tally
