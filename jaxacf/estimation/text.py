"""Named numbers as aligned text."""

from collections.abc import Mapping, Sequence
from typing import Any


def table(names: Sequence[str], columns: Mapping[str, Sequence[Any] | Any]) -> str:
    """One row a name. Numbers get six significant digits."""
    cells = [
        [title, *(cell if isinstance(cell, str) else f"{float(cell):.6g}" for cell in values)]
        for title, values in columns.items()
    ]
    widths = [max(map(len, column)) + 2 for column in cells]
    labels = ["", *names]
    indent = max(map(len, labels))
    return "\n".join(
        (label.ljust(indent) + "".join(map(str.rjust, row, widths))).rstrip()
        for label, *row in zip(labels, *cells, strict=True)
    )
