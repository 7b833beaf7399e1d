"""Writing a file so that nothing that existed is lost."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.csv

from jaxacf.tables.formats.csv import as_text


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that cannot be written, or that would replace an input."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists():
        if not path.is_file():
            raise ValueError(f"cannot write {path}: it exists and is not a file")
        if any(named.exists() and named.samefile(path) for named in inputs):
            raise ValueError(f"cannot write {path}: it is also an input")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once it is whole and on disk."""
    target = path.resolve()
    with TemporaryDirectory(prefix=".jaxacf-", dir=target.parent) as scratch:
        partial = Path(scratch, "partial")
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)  # A private file stays private.
        partial.replace(target)


def check_csv_destination(path: Path, inputs: Iterable[Path]) -> None:
    """The same checks for a CSV table."""
    if path.suffix.lower() != ".csv":
        raise ValueError(f"{path} must end in .csv")
    check_destination(path, inputs)


def write_csv(path: Path, columns: Any) -> None:
    """Write a small table, in which text stays text."""
    table = pa.table(columns)
    safe = [as_text(c) if pa.types.is_string(c.type) else c for c in table.columns]
    with replacing(path) as partial, partial.open("wb") as file:
        pyarrow.csv.write_csv(pa.table(safe, table.column_names), file)
