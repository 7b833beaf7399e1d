"""Parquet tables with one sample a row."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Float

from jaxacf.signals.readers.choice import Candidate, choose_signals
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import (
    FEATURE_TABLE,
    Chunks,
    NoSignalError,
    Source,
    damage_as_value_error,
)
from jaxacf.tables.formats.parquet import read_settings

_BATCH_ROWS = 2**16


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """The table's one signal, or the columns named. A null is a gap."""
    with damage_as_value_error("a whole Parquet file"), path.open("rb") as file:
        if read_settings(path):
            raise NoSignalError(FEATURE_TABLE)
        table = pq.ParquetFile(file)
        samples, fields = table.metadata.num_rows, table.schema_arrow
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    columns = [
        Candidate(position, [field.name])
        for position, field in enumerate(fields, 1)
        if any(is_kind(field.type) for is_kind in numeric)
    ]
    if columns and not reading.signal:
        for values in _batches(path, columns, _BATCH_ROWS):
            for column, column_values in zip(columns, values.T, strict=True):
                column.tally_values(column_values)
    signals = choose_signals(columns, reading.signal, "column")

    def chunks(size: int, channels: slice, skip: int) -> Chunks:
        for values in _batches(path, signals[channels], size):
            values, skip = values[skip:], max(skip - len(values), 0)
            yield from [values] if len(values) else []

    names = tuple(f"column {signal.name}" for signal in signals)
    return [
        Source(name, "array", samples, len(names), reading.given_rate or math.nan, chunks, names)
    ]


def _batches(
    path: Path, columns: list[Candidate], size: int
) -> Iterator[Float[np.ndarray, "rows columns"]]:
    names = [column.name for column in columns]
    with damage_as_value_error("a whole Parquet file"), path.open("rb") as file:
        for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(size, columns=names):
            floats = (batch[name].cast(pa.float64(), safe=False) for name in names)
            yield np.column_stack([values.to_numpy(zero_copy_only=False) for values in floats])
