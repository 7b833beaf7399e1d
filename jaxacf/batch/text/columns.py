"""Which columns of a table are signals."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxacf.batch.text.cells import NUMBER, NUMBER_OR_DATE, Cells, holds, is_gap, matches, numbers

_TIME_NAME = re.compile(
    r"(time|timestamp|date|datetime|year|month|week|day|index|t)(\b|_)|(sample|n|id|row)$", re.I
)
_EVEN_STEPS = 1.15  # the longest step over the shortest; months differ by 31/28
_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_GROUPED = r"^[-+]?\d{1,3}([\pZ,.']\d{3})+([.,]\d*)?$"
_SUMMARY = r"(?i)^(grand |sub-?)?(totals?|sum|mean|average):?$"


@dataclass
class Column:
    """What one pass has seen of a column."""

    position: int  # counted from 1
    headings: list[str]
    numbers: int = 0
    texts: int = 0
    grouped: int = 0  # texts that are numbers with thousands separators
    first_text: tuple[int, str] | None = None  # its row, counted from 1, and the cell
    first_comma: str | None = None
    decimal_comma: bool = False  # whether some comma cannot be a thousands separator
    decimal_point: bool = False
    summary: str | None = None
    last_value: float = math.nan
    shortest_step: float = math.inf
    longest_step: float = -math.inf

    @property
    def name(self) -> str:
        """The heading, or else the position."""
        return " / ".join(self.headings) or str(self.position)

    @property
    def numeric(self) -> bool:
        """Whether most of what it holds is numbers."""
        return self.numbers + self.grouped > self.texts - self.grouped

    @property
    def counts_time(self) -> bool:
        """Whether it is named like a time, or moves one way in even steps."""
        short, long = sorted(map(abs, (self.shortest_step, self.longest_step)))
        one_way = self.shortest_step * self.longest_step > 0 and self.numbers > 2
        return (one_way and long <= _EVEN_STEPS * short) or any(
            map(_TIME_NAME.match, self.headings)
        )

    def tally(self, first_row: int, cells: Cells) -> None:
        """Take in the next cells."""
        values = numbers(cells)
        is_text = np.isnan(values) & ~is_gap(cells)
        if is_text.any():
            row = int(is_text.argmax())
            self.first_text = self.first_text or (first_row + row + 1, cells[row].as_py())
            self.grouped += int((is_text & matches(cells, _GROUPED)).sum())
            self.summary = self.summary or _first_match(cells, _SUMMARY)
        if (commas := holds(cells, ",")).any():
            self.first_comma = self.first_comma or _first_match(cells, ",")
            self.decimal_comma |= bool((commas & ~matches(cells, _THOUSANDS)).any())
        self.decimal_point = self.decimal_point or bool(holds(cells, ".").any())
        self.texts += int(is_text.sum())
        self.numbers += int((~np.isnan(values)).sum())

        values = values[np.isfinite(values)]
        if len(values):
            steps = np.diff(values, prepend=self.last_value)
            self.shortest_step = float(np.fmin.reduce(steps, initial=self.shortest_step))
            self.longest_step = float(np.fmax.reduce(steps, initial=self.longest_step))
            self.last_value = values[-1]

    def check_samples(self, decimal: str | None) -> None:
        """Refuse a signal with a cell that is not plainly a number or a gap."""
        if self.first_text:
            row, cell = self.first_text
            remedy = (
                "remove its thousands separators" if self.grouped else "empty the cell for a gap"
            )
            raise ValueError(
                f"row {row} of column {self.name} holds {cell!r}, not a number; {remedy}"
            )
        if len(self.headings) > 1 and re.match(NUMBER, self.headings[-1]):
            raise ValueError(
                f"the row that holds {self.headings[-1]!r} in column {self.headings[-2]} could be "
                "a heading or a sample; mend its other cells or remove it"
            )
        if not self.numbers:
            raise ValueError(f"column {self.name} holds no numbers")
        if self.decimal_point and (self.first_comma or decimal == ","):
            raise ValueError(
                f"column {self.name} has numbers with points where the decimal mark may be a "
                "comma; save it with one decimal mark and no thousands separators"
            )
        if self.first_comma and not (decimal == "," or (self.decimal_comma and decimal is None)):
            raise ValueError(
                f"the comma in {self.first_comma!r} in column {self.name} may separate thousands; "
                'remove it, or pass --decimal , (decimal=",") if it is a decimal mark'
            )


def heading_rows(columns: list[Cells]) -> int:
    """How many rows of titles, names and units stand above the first sample."""
    led_by_digit = [matches(cells, NUMBER_OR_DATE) for cells in columns]
    counts = np.array([rows.sum() for rows in led_by_digit])
    key = int(np.argmax(2 * counts > counts.max()))
    above = int(led_by_digit[key].argmax()) if counts[key] else len(columns[key])
    has_text = ~is_gap(columns[key][:above])
    # Where the key cell is empty, the rest decides. pandas numbers its unnamed columns.
    others = [cells[:above] for cells in columns[key + 1 :] + columns[:key]]
    if others:
        worded = np.any([~is_gap(c) & ~matches(c, NUMBER_OR_DATE) for c in others], axis=0)
        valued = np.any([~np.isnan(numbers(c)) for c in others], axis=0)
        numbered = np.all([matches(c, f"^{i}$") for i, c in enumerate(others)], axis=0)
        has_text |= (worded & ~valued & (key == 0)) | numbered
    return int(np.flatnonzero(has_text).max(initial=-1)) + 1


def choose_signals(columns: list[Column], wanted: Sequence[str]) -> list[Column]:
    """The columns that the user names, or else the only one that can be a signal."""
    if wanted:
        return [_find(columns, name) for name in wanted]
    numeric = [column for column in columns if column.numeric]
    candidates = [column for column in numeric if not column.counts_time]
    # "20,5" on each line under one heading or none is as likely one number as two.
    split = len(numeric) == len(columns) == 2 and not columns[1].headings
    if split and not any(column.decimal_point or column.first_comma for column in columns):
        candidates = numeric
    if len(candidates) == 1:
        return candidates
    if candidates:
        raise ValueError(
            f"several columns could be the signal: {_listed(candidates)}. Choose with --signal "
            '(signal=), or pass --decimal , (decimal=",") if a decimal comma has split the numbers'
        )
    if numeric:
        raise ValueError(
            f"the only numbers look like a time or an index: {_listed(numeric)}. "
            "If that is the signal, name it with --signal (signal=)"
        )
    example = next((column.first_text for column in columns[::-1] if column.first_text), None)
    found = f"; row {example[0]} holds {example[1]!r}" if example else ""
    raise ValueError(f"no column of numbers was found in this file, read as UTF-8{found}")


def _find(columns: list[Column], name: str) -> Column:
    def named(column: Column) -> bool:
        return name.strip().casefold() in map(str.casefold, [*column.headings, column.name])

    found = list(filter(named, columns)) or [c for c in columns if str(c.position) == name]
    if len(found) > 1:
        found = [column for column in found if name in column.headings] or found
    if len(found) != 1:
        raise ValueError(
            f"{'several columns are' if found else 'no column is'} named {name!r}; "
            f"choose from {_listed(columns)}, or give a position, counted from 1"
        )
    return found[0]


def _listed(columns: list[Column], most: int = 12) -> str:
    more = f" and {len(columns) - most:,} more" if len(columns) > most else ""
    return ", ".join(column.name for column in columns[:most]) + more


def _first_match(cells: Cells, pattern: str) -> str | None:
    found = matches(cells, pattern)
    return cells[int(found.argmax())].as_py() if found.any() else None
