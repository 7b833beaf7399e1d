"""Extraction in tasks of about equal size, which can run anywhere and in any order."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from jaxacf.batch.features import feature_workers
from jaxacf.batch.pieces import Piece, Tally, rows_of, source_levels
from jaxacf.batch.settings import Settings
from jaxacf.signals.sources import Source
from jaxacf.tables.table import Columns, concatenate

_TASK_SAMPLES = 2**22  # in all its segments; about a second's work on two cores
_MAX_TASK_ROWS = 2**17

Task = tuple[Piece, ...]  # pieces that are extracted together


def digest(description: Any) -> str:
    """A short name for any JSON value."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def split_source(source: Source, settings: Settings) -> list[Piece]:
    """Pieces that each fit in a task. They depend on nothing but the source and the settings."""
    count = settings.segments_in(source.samples)
    step = max(_most_rows(settings) // source.channels, 1)
    return [
        Piece(source, first, first + step if first + step < count else None)
        for first in range(0, max(count, 1), step)
    ]


def plan_tasks(pieces: Iterable[Piece], settings: Settings) -> list[Task]:
    """Group short pieces. Two pieces of one source never fit in the same task."""
    groups: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        stop = piece.stop or settings.segments_in(piece.source.samples)
        rows = (stop - piece.first) * piece.source.channels
        if rows > room or not groups:
            groups.append([])
            room = _most_rows(settings)
        groups[-1].append(piece)
        room -= rows
    return list(map(tuple, groups))


def with_levels(tasks: Iterable[Task], settings: Settings) -> Iterator[Task]:
    """Find each split source's mean once, instead of once for each of its pieces."""
    levels: Callable[[Source], Any] = lru_cache(1)(
        lambda source: source_levels(source, settings.length)
    )

    def complete(piece: Piece) -> Piece:
        if settings.remove_dc and (piece.first or piece.stop):
            return piece._replace(levels=levels(piece.source))
        return piece

    return (tuple(map(complete, task)) for task in tasks)


def run_task(settings: Settings, device: str, task: Task) -> tuple[Columns | None, Tally]:
    """The task's rows, if it has any, from the devices of the machine that runs it."""
    tally = Tally()
    rows = list(rows_of(task, settings, feature_workers(settings, device), tally))
    return concatenate(rows) if rows else None, tally


def _most_rows(settings: Settings) -> int:
    return min(_TASK_SAMPLES // settings.length, _MAX_TASK_ROWS)
