"""Writing a feature table, and reading it back."""

import json
import os
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from zipfile import BadZipFile

from jaxacf.tables.destination import replacing
from jaxacf.tables.table import FORMAT_VERSION, Columns, FeatureTable, concatenate

_FORMATS = ("parquet", "csv", "npz")
INDEX_NAME = "_jaxacf.json"  # Readers of Parquet datasets pass over names like this.
_PART_BYTES = 2**25


def read_features(path: str | os.PathLike[str]) -> FeatureTable:
    """Read a table that `jaxacf extract` wrote, as `jaxacf.extract` would have returned it."""
    path = Path(path)
    if path.is_dir():
        return _read_dataset(path)
    module = format_of(path)
    try:
        columns, text = module.read(path)
        if text is None:
            raise ValueError("it holds no jaxacf settings")
        settings = json.loads(text)
        version = settings["format_version"]
    except json.JSONDecodeError as error:
        raise ValueError(f"the settings stored in {path} are damaged: {error}") from None
    except (ValueError, KeyError, BadZipFile) as error:
        raise ValueError(f"{path} is not a feature table as jaxacf writes it: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxacf reads up to {FORMAT_VERSION}; "
            "upgrade jaxacf"
        )
    return FeatureTable(columns, settings)


def _read_dataset(folder: Path) -> FeatureTable:
    if not (folder / INDEX_NAME).exists():
        raise ValueError(f"{folder} is not a dataset as jaxacf writes it: it has no {INDEX_NAME}")
    index = json.loads((folder / INDEX_NAME).read_text(encoding="utf-8"))
    if not index["parts"]:
        raise ValueError(f"{folder} is unfinished; run the same jaxacf extract again to finish it")
    parts = [dict(read_features(folder / name)) for name in index["parts"]]
    return FeatureTable(concatenate(parts), index["settings"])


def write_features(path: Path, rows: Iterable[Columns], settings: dict[str, Any]) -> None:
    """Stream rows to `path`, which changes only once the whole table is on disk."""
    module = format_of(path)
    with replacing(path) as partial:
        module.write(partial, _in_large_parts(rows), json.dumps(settings))


def format_of(path: Path) -> ModuleType:
    """The module that reads and writes tables with this extension."""
    name = path.suffix.lower().removeprefix(".")
    if name not in _FORMATS:
        raise ValueError(f"{path} must end in .parquet, .csv or .npz")
    return import_module(f"jaxacf.tables.formats.{name}")


def _in_large_parts(rows: Iterable[Columns]) -> Iterator[Columns]:
    waiting, size = [], 0
    for columns in rows:
        waiting.append(columns)
        size += sum(values.nbytes for values in columns.values())
        if size >= _PART_BYTES:
            yield concatenate(waiting)
            waiting, size = [], 0
    if waiting:
        yield concatenate(waiting)
