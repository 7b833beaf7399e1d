"""A text table as trimmed cells, and what those cells spell."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

Cells: TypeAlias = pa.StringArray

NUMBER = r"(?i)^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)$"
NUMBER_OR_DATE = r"^[-+.,]?\d"
_GAPS = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "None"])
_BATCH_ROWS = 2**16


def read_cells(path: Path, decimal: str | None) -> Iterator[tuple[int, list[Cells]]]:
    """Batches of rows, column by column, each with the index of its first row."""
    # DuckDB would split at a decimal comma even if told of it.
    separator = (";" if path.suffix.lower() == ".csv" else "\t") if decimal == "," else None
    try:
        with _plain_copy(path) as copy, _database().cursor() as cursor:
            # DuckDB finds the separator and the quotes. Left to itself it would drop the rows
            # it takes for a preamble, a header or comments, and cells past those in its sample.
            table = cursor.read_csv(
                str(copy),
                all_varchar=True,
                header=False,
                sample_size=-1,
                comment="",
                null_padding=True,
                parallel=False,
                sep=separator,
            )
            first = 0
            for batch in table.to_arrow_reader(_BATCH_ROWS):
                yield first, [pc.utf8_trim_whitespace(c.fill_null("")) for c in batch.columns]
                first += batch.num_rows
    except (duckdb.Error, OSError) as error:
        cause = str(error).partition("\n\n")[0].replace("\n", " ")
        raise ValueError(f"not readable as a table: {cause}") from None


def matches(cells: Cells, pattern: str) -> Bool[np.ndarray, " rows"]:
    """Which cells hold this regular expression."""
    return np.asarray(pc.match_substring_regex(cells, pattern))


def holds(cells: Cells, mark: str) -> Bool[np.ndarray, " rows"]:
    """Which cells hold this plain text."""
    return np.asarray(pc.match_substring(cells, mark))


def is_gap(cells: Cells) -> Bool[np.ndarray, " rows"]:
    """Which cells are empty or mark a missing value."""
    return np.asarray(pc.is_in(cells, _GAPS))


def any_filled(columns: list[Cells]) -> Bool[np.ndarray, " rows"]:
    """Which rows hold anything at all."""
    return np.any([np.asarray(pc.binary_length(cells)) > 0 for cells in columns], axis=0)


def numbers(cells: Cells) -> Float[np.ndarray, " rows"]:
    """The cells' values with either decimal mark, and NaN for anything else."""
    with suppress(pa.ArrowInvalid):  # Most batches are plain numbers, which need no pattern.
        return np.asarray(cells.cast(pa.float64()))
    spelled = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, "nan")
    return np.asarray(pc.replace_substring(spelled, ",", ".").cast(pa.float64()))


@contextmanager
def _plain_copy(path: Path) -> Iterator[Path]:
    """A copy in UTF-8 with one kind of line end. DuckDB reads mixed ones as empty rows."""
    with TemporaryDirectory(prefix="jaxacf-") as folder:
        copy = Path(folder, "table.csv")
        with (
            path.open(encoding="utf-8-sig", errors="replace") as text,
            copy.open("w", encoding="utf-8") as plain,
        ):
            shutil.copyfileobj(text, plain)
        yield copy


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "threads": 1,
            "memory_limit": "192MB",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
        }
    )
