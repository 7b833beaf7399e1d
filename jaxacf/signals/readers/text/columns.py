"""What the columns of a text table hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxacf.signals.readers.choice import Candidate, choose_signals
from jaxacf.signals.readers.text.cells import (
    NUMBER,
    NUMBER_OR_DATE,
    Cells,
    holds,
    is_gap,
    matches,
    numbers,
)
from jaxacf.signals.sources import FEATURE_TABLE, NoSignalError

_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_GROUPED = r"^[-+]?\d{1,3}([\pZ,.']\d{3})+([.,]\d*)?$"
_FIGURES = r"^[^\pL]*\d([^\pL]|[eE])*$"
_SUMMARY = r"(?i)^(grand |sub-?)?(totals?|sum|mean|average):?$"


@dataclass
class Column(Candidate):
    """What one pass has seen of a column."""

    texts: int = 0
    grouped: int = 0  # texts that are numbers with thousands separators
    figures: int = 0  # texts with no words, such as dates or numbers that did not split
    first_text: tuple[int, str] | None = None  # its row, counted from 1, and the cell
    first_comma: str | None = None
    decimal_comma: bool = False  # whether some comma cannot be a thousands separator
    decimal_point: bool = False
    summary: str | None = None

    @property
    def numeric(self) -> bool:
        """Whether most of what it holds is numbers."""
        return self.numbers + self.grouped > self.texts - self.grouped

    def tally(self, first_row: int, cells: Cells) -> None:
        """Take in the next cells."""
        values = numbers(cells)
        is_text = np.isnan(values) & ~is_gap(cells)
        if is_text.any():
            row = int(is_text.argmax())
            self.first_text = self.first_text or (first_row + row + 1, cells[row].as_py())
            self.grouped += int((is_text & matches(cells, _GROUPED)).sum())
            self.figures += int((is_text & matches(cells, _FIGURES)).sum())
            self.summary = self.summary or _first_match(cells, _SUMMARY)
        if (commas := holds(cells, ",")).any():
            self.first_comma = self.first_comma or _first_match(cells, ",")
            self.decimal_comma |= bool((commas & ~matches(cells, _THOUSANDS)).any())
        self.decimal_point = self.decimal_point or bool(holds(cells, ".").any())
        self.texts += int(is_text.sum())
        self.tally_values(values)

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


def choose_columns(columns: list[Column], wanted: Sequence[str]) -> list[Column]:
    """The columns that hold the signals."""
    if columns and columns[-1].headings == ["settings"] and columns[0].headings == ["source"]:
        raise NoSignalError(FEATURE_TABLE)
    # "20,5" on each line under one heading or none is as likely one number as two.
    whole = all(c.numeric and not (c.decimal_point or c.first_comma) for c in columns)
    if not wanted and len(columns) == 2 and whole and not columns[1].headings:
        raise ValueError(
            "each line holds two whole numbers or one with a decimal comma; pass --decimal , "
            '(decimal=",") for the latter, or choose column 1 or 2 with --signal (signal=)'
        )
    example = next((column.first_text for column in columns[::-1] if column.first_text), None)
    detail = f"; row {example[0]} holds {example[1]!r}" if example else ""
    try:
        return choose_signals(columns, wanted, "column", f" in this file, read as UTF-8{detail}")
    except NoSignalError as error:
        # A file full of figures was probably meant as a signal, so a folder must not pass it over.
        meant = any(2 * column.figures > column.texts for column in columns)
        raise ValueError(str(error)) if meant else error from None


def _first_match(cells: Cells, pattern: str) -> str | None:
    found = matches(cells, pattern)
    return cells[int(found.argmax())].as_py() if found.any() else None
