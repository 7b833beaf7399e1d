"""Finding the samples in a text table, and then streaming them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxacf.signals.readers.text.cells import any_filled, numbers, read_cells
from jaxacf.signals.readers.text.columns import Column, choose_columns, heading_rows
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Source


@dataclass(frozen=True)
class Layout:
    """Where a file's signals are."""

    path: Path
    decimal: str | None
    signals: list[Column]
    rows: range
    blank_is_gap: bool  # False where every sample has a date or time, which a blank row lacks
    samples: int

    def chunks(
        self, size: int, channels: slice, skip: int
    ) -> Iterator[Float[np.ndarray, "time channels"]]:
        """The samples, at most `size` at a time, with NaN for each gap."""
        for first, cells in read_cells(self.path, self.decimal):
            index = first + np.arange(len(cells[0]))
            kept = (index >= self.rows.start) & (index < self.rows.stop)
            if not self.blank_is_gap:
                kept &= any_filled(cells)
            columns = [numbers(cells[signal.position - 1]) for signal in self.signals[channels]]
            samples = np.stack(columns, axis=1)[kept]
            samples, skip = samples[skip:], max(skip - len(samples), 0)
            yield from (samples[start : start + size] for start in range(0, len(samples), size))


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """The table's one signal, or the columns named."""
    layout = find_layout(path, reading.signal, reading.decimal)
    names = tuple(f"column {signal.name}" for signal in layout.signals)
    rate = reading.given_rate or math.nan
    return [Source(name, "text", layout.samples, len(names), rate, layout.chunks, names)]


def find_layout(path: Path, wanted: Sequence[str], decimal: str | None) -> Layout:
    """Read a file through once. Raises ValueError unless its signals are plain to see."""
    columns: list[Column] = []
    start = stop = filled_rows = 0
    for first, cells in read_cells(path, decimal):
        if not columns:
            start = stop = heading_rows(cells)
            headings = (list(filter(None, column[:start].to_pylist())) for column in cells)
            columns = [Column(position, names) for position, names in enumerate(headings, 1)]
            first, cells = start, [column[start:] for column in cells]
        for column, column_cells in zip(columns, cells, strict=True):
            column.tally(first, column_cells)
        filled = np.flatnonzero(any_filled(cells))
        filled_rows += len(filled)
        stop = first + int(filled[-1]) + 1 if len(filled) else stop

    _check_rows(columns, decimal)
    signals = choose_columns(columns, wanted)
    for signal in signals:
        signal.check_samples(decimal)
    labelled = any(
        column.numbers + column.texts == filled_rows and (column.counts_time or not column.numeric)
        for column in columns
        if column not in signals
    )
    samples = filled_rows if labelled else stop - start
    return Layout(path, decimal, signals, range(start, stop), not labelled, samples)


def _check_rows(columns: list[Column], decimal: str | None) -> None:
    for column in columns:
        if column.summary:
            raise ValueError(f"the row marked {column.summary!r} is not a sample; remove it")
        if column.numeric and column.counts_time and column.first_text and len(columns) > 1:
            row, cell = column.first_text
            raise ValueError(f"row {row} of column {column.name} holds {cell!r}, not a number")
        cell = column.first_text[1] if column.first_text else ""
        if decimal is None and len(columns) > 1 and re.fullmatch(r"[-+]?\d.*[;\t][-+]?\d+", cell):
            raise ValueError(
                f"it is unclear how {cell!r} splits into cells; if the numbers have decimal "
                'commas, pass --decimal , (decimal=",")'
            )
