"""A sweep's table, picture and record of how it was made."""

import json
import platform
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from jaxacf import __version__
from jaxacf.experiments.config import Config, flatten
from jaxacf.experiments.study import Row
from jaxacf.experiments.sweep import CELLS, SWEEP_FORMAT_VERSION, Cell, Outcome
from jaxacf.plots.sweep import sweep_figure
from jaxacf.tables.authorship import SWEEP_KEY, signature
from jaxacf.tables.destination import check_destination, check_side_output, replacing, write_csv

_FILES = ("results.parquet", "results.csv", "resolved.json", "plot.png", "plot.pdf")


def check_folder(folder: Path, config: Config, cells: list[Cell], to_run: list[Cell]) -> None:
    """Refuse a folder in which the sweep would replace anything but what a sweep wrote."""
    for place in (folder, folder / CELLS):
        if place.exists() and not place.is_dir():
            raise ValueError(f"cannot write a sweep to {folder}: {place} is a file")
    inputs = {config.path}.union(*{cell.files for cell in cells})
    for name in _FILES if folder.exists() else ():
        check_side_output(folder / name, inputs, "sweep")
    for cell in to_run:
        # Only a sweep gives a file such a name, so a damaged one may be replaced.
        for path in filter(Path.exists, map(cell.stem(folder).with_suffix, (".json", ".parquet"))):
            check_destination(path, inputs)


def settings_row(cell: Cell) -> Row:
    """A cell's settings, with each list as JSON text."""
    settings = flatten(cell.study.model_dump())
    return {
        k: json.dumps(v, ensure_ascii=False) if isinstance(v, list) else v
        for k, v in settings.items()
    }


def write_results(folder: Path, config: Config, outcomes: list[tuple[Cell, Outcome]]) -> None:
    """Write every file but the cells' own."""
    rows = [
        settings_row(cell)
        | row
        | {"status": "failed" if error else "ok", "error": error, "cell": cell.name}
        for cell, (found, error) in outcomes
        for row in found or [{}]
    ]
    names = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    columns["error"] = pa.array(columns["error"], pa.string())
    record = {
        "format_version": SWEEP_FORMAT_VERSION,
        "creator": signature("sweep")["Creator"],
        "experiment": config.experiment,
        "seed": config.seed,
        "grid": config.varied,
        "versions": {"python": platform.python_version(), "jaxacf": __version__}
        | {name: version(name) for name in ("jax", "jaxlib", "numpy", "scipy")},
    }
    table = pa.table(columns, metadata={SWEEP_KEY: json.dumps(record)})
    cells = [
        {"cell": c.name, "seed": c.seed, "settings": c.study.model_dump()} for c, _ in outcomes
    ]

    with replacing(folder / "results.parquet") as partial, partial.open("wb") as file:
        pyarrow.parquet.write_table(table, file, write_page_checksum=True)
    write_csv(folder / "results.csv", table)

    good = [row for row in rows if row["status"] == "ok"]
    figure = sweep_figure(good, config.cells[0].plot, config.varied)
    for kind in ("png", "pdf"):
        with replacing(folder / f"plot.{kind}") as partial:
            figure.savefig(partial, format=kind, dpi=200, metadata=signature("sweep"))
    # This comes last, since its creator says that the pictures beside it are signed.
    with replacing(folder / "resolved.json") as partial:
        partial.write_text(json.dumps(record | {"cells": cells}, indent=2), encoding="utf-8")
