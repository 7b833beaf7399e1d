"""What a reader says of a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Int

BATCH_ROWS = 2**16


class Batch(NamedTuple):
    """Consecutive rows."""

    numbers: Int[np.ndarray, " rows"]  # as the user sees them, from 1
    columns: Mapping[int, pa.Array]  # by position, from 1


# It takes the positions of the columns that are needed, and reads the table from its start.
Batches = Callable[[Sequence[int]], Iterator[Batch]]


class Table(NamedTuple):
    """Columns of text, numbers or dates."""

    kind: str  # a key of SCALING
    headings: Sequence[list[str]]  # each column's, from the top down
    head: Sequence[pa.Array]  # each column's first rows
    batches: Batches
    details: Mapping[str, str] = {}  # the names and values that stand above the table
    noun: str = "column"


def table_of(names: Sequence[str], columns: Sequence[pa.Array], kind: str = "array") -> Table:
    """A table of columns that are in memory."""

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for first in range(0, len(columns[0]), BATCH_ROWS):
            stop = min(first + BATCH_ROWS, len(columns[0]))
            cells = {position: columns[position - 1][first:stop] for position in positions}
            yield Batch(np.arange(first, stop) + 1, cells)

    headings = [[name] if name else [] for name in names]
    return Table(kind, headings, [column[:BATCH_ROWS] for column in columns], batches)


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with text in the one type that every kernel takes and a null as no text."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type):
        return plain(plain(array.dictionary).take(array.indices))
    if array.type in (pa.string(), pa.large_string(), pa.string_view()):
        return array.cast(pa.string()).fill_null("")
    return array
