"""Parquet: vectors are list columns, and the settings are in the schema's metadata."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxacf.tables.table import Columns

_SETTINGS_KEY = b"jaxacf"


def write(path: Path, parts: Iterator[Columns], settings: str) -> None:
    """Write each part as a row group."""
    tables = (
        pa.table(
            {name: _to_arrow(values) for name, values in part.items()},
            metadata={_SETTINGS_KEY: settings},
        )
        for part in parts
    )
    first = next(tables)
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, first.schema, use_dictionary=["source", "status"]) as writer,
    ):
        for table in chain([first], tables):
            writer.write_table(table)


def read(path: Path) -> tuple[Columns, str | None]:
    """The columns and the settings."""
    with path.open("rb") as file:
        table = pq.ParquetFile(file).read()
    settings = (table.schema.metadata or {}).get(_SETTINGS_KEY)
    if settings is None:
        return {}, None
    return {name: _to_numpy(table[name]) for name in table.column_names}, settings.decode()


def read_settings(path: Path) -> bytes | None:
    """The settings alone, from the file's footer."""
    with path.open("rb") as file:
        return (pq.read_schema(file).metadata or {}).get(_SETTINGS_KEY)


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    return pa.ListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], values.ravel())


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_list(column.type):
        values = np.concatenate([chunk.flatten().to_numpy(False) for chunk in column.chunks])
        return values.reshape(len(column), len(values) // max(len(column), 1))
    return np.array(column.to_numpy(), dtype=str if pa.types.is_string(column.type) else None)
