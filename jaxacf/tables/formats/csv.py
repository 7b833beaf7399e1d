"""CSV: one column a lag, and the settings in the first row of a last column.

A comment line would trip most readers, and a file beside the table would get lost.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxacf.tables.table import FEATURE_COLUMNS, FIRST_LAG, ROW_COLUMNS, Columns

_TYPES = {"source": str, "channel": np.int64, "start": np.int64, "status": str}
# Spreadsheets run a cell that starts like a formula. A leading apostrophe marks it as text.
_NEEDS_APOSTROPHE = r"^([=+\-@\t\r\n'])"


def write(path: Path, parts: Iterator[Columns], settings: str) -> None:
    """Write the parts under one header."""
    with path.open("wb") as file:
        for index, part in enumerate(parts):
            flat: dict[str, Any] = {}
            for name, values in part.items():
                if name in FIRST_LAG:
                    lags = enumerate(values.T, FIRST_LAG[name])
                    flat |= {f"{name}_{lag}": column for lag, column in lags}
                else:
                    flat[name] = values
            flat["source"] = as_text(part["source"])
            flat["settings"] = [None if index else settings] + [None] * (len(part["source"]) - 1)
            options = pyarrow.csv.WriteOptions(include_header=index == 0)
            pyarrow.csv.write_csv(pa.table(flat), file, options)


def as_text(cells: Any) -> Any:
    """The cells, marked so that a spreadsheet keeps them as text."""
    return pc.replace_substring_regex(cells, _NEEDS_APOSTROPHE, r"'\1")


def read(path: Path) -> tuple[Columns, str | None]:
    """The columns and the settings."""
    table = _parse(path)
    found = [cell for cell in table["settings"].unique().to_pylist() if cell]
    if len(found) > 1:
        raise ValueError("it joins tables that were made with different settings")
    if not found:
        return {}, None
    settings = json.loads(found[0])

    def column(name: str) -> np.ndarray:
        return np.array(table[name].to_numpy(), _TYPES.get(name, np.float64))

    def vector(name: str) -> np.ndarray:
        lags = [column(f"{name}_{lag}") for lag in range(FIRST_LAG[name], settings["order"] + 1)]
        return np.column_stack(lags) if lags else np.empty((len(table), 0))

    features = [name for name in FEATURE_COLUMNS if name in settings["columns"]]
    columns = {
        name: vector(name) if name in FIRST_LAG else column(name)
        for name in (*ROW_COLUMNS, *features, "status")
    }
    unmarked = pc.replace_substring_regex(table["source"], "^'", "", max_replacements=1)
    return columns | {"source": unmarked.to_numpy().astype(str)}, found[0]


def _parse(path: Path) -> pa.Table:
    layout = "it must have commas between its columns, and start with the header that jaxacf wrote"
    text_columns = dict.fromkeys(["source", "status", "settings"], pa.string())
    with path.open("rb") as file:
        try:
            table = pyarrow.csv.read_csv(
                file,
                parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
                convert_options=pyarrow.csv.ConvertOptions(column_types=text_columns),
            )
        except pa.ArrowInvalid as error:
            raise ValueError(f"{layout} ({error})") from None
    if missing := [name for name in (*_TYPES, "settings") if name not in table.column_names]:
        raise ValueError(f"{layout} (there is no column {missing[0]!r})")
    # Spreadsheets leave rows of bare commas.
    table = table.filter((pc.field("source") != "") | (pc.field("status") != ""))
    for name in _TYPES:
        row = pc.index(table[name].cast(pa.string()).fill_null(""), "").as_py()
        if row >= 0:
            raise ValueError(f"row {row + 1} has no {name}")
    return table
