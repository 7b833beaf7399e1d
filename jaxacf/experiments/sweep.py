"""Running a config's cells, and keeping each one's result as soon as it has one."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxacf import __version__
from jaxacf.batch.cluster import open_runner
from jaxacf.batch.tasks import digest
from jaxacf.experiments.config import Config, allow_imports_from
from jaxacf.experiments.study import Row, Study
from jaxacf.runtime.devices import choose_devices, core_count, using
from jaxacf.signals.inputs import Inputs, files_in
from jaxacf.signals.readers import KINDS
from jaxacf.signals.sources import file_version
from jaxacf.tables.destination import replacing

SWEEP_FORMAT_VERSION = 1
CELLS = "cells"


class Cell(NamedTuple):
    """One point of the grid."""

    study: Study
    seed: str  # from the config's seed and the cell's own settings
    name: str  # from that, the input files and the release

    def stem(self, folder: Path) -> Path:
        """Where its files are kept, less the extension."""
        return folder / CELLS / self.name


class Outcome(NamedTuple):
    """A cell's rows, or why it has none."""

    rows: list[Row]
    error: str | None = None


def plan_cells(config: Config) -> list[Cell]:
    """Give each cell its seed and its name."""

    @cache
    def versions(path: Path) -> str:
        found = files_in(path, Inputs()) if path.is_dir() else [path]
        files = [file for file in found if file.suffix.lower() in KINDS[0]] or found
        return digest([(str(file), file.exists() and file_version(file)) for file in files])

    cells = []
    for study in config.cells:
        seed = digest([config.experiment, config.seed, study.model_dump()])
        cells.append(
            Cell(study, seed, digest([seed, __version__, list(map(versions, study.files()))]))
        )
    return cells


def stored_outcome(cell: Cell, folder: Path) -> Outcome | None:
    """The result of an earlier run, if that was whole and its files are still there."""
    with suppress(OSError, ValueError, KeyError):
        rows = json.loads(cell.stem(folder).with_suffix(".json").read_text(encoding="utf-8"))[
            "rows"
        ]
        if all((folder / row["table"]).exists() for row in rows if "table" in row):
            return Outcome(rows)
    return None


def run_cells(
    config: Config, cells: list[Cell], folder: Path, scheduler: str | None, device: str
) -> Iterator[tuple[Cell, Outcome]]:
    """Each cell's outcome as it arrives. Those that succeed are on disk by then."""
    (folder / CELLS).mkdir(parents=True, exist_ok=True)
    threads = 1 if scheduler else _free_devices(device).qsize()
    run = partial(_run_cell, config.path.parent, folder.absolute(), device)
    with open_runner(threads, scheduler) as runner:
        for cell, future in runner.as_finished(run, cells):
            if error := future.exception():
                yield cell, Outcome([], f"{type(error).__name__}: {error}")
                continue
            record = {"format_version": SWEEP_FORMAT_VERSION, "experiment": config.experiment}
            record |= {
                "seed": cell.seed,
                "settings": cell.study.model_dump(),
                "rows": future.result(),
            }
            with replacing(cell.stem(folder).with_suffix(".json")) as file:
                file.write_text(json.dumps(record), encoding="utf-8")
            yield cell, Outcome(future.result())


def _run_cell(modules: Path, folder: Path, device: str, cell: Cell) -> list[Row]:
    allow_imports_from(modules)
    free = _free_devices(device)
    taken = free.get()
    try:
        with using(taken):
            words = np.frombuffer(bytes.fromhex(cell.seed), ">u4").astype(np.uint32)
            key = jax.random.wrap_key_data(jax.numpy.array(words), impl="threefry2x32")
            return cell.study.run(key, cell.stem(folder))
    finally:
        free.put(taken)


@cache
def _free_devices(name: str) -> "SimpleQueue[Any]":
    """One place for a cell on each GPU or on each core, since XLA compiles on one."""
    devices, free = choose_devices(name), SimpleQueue[Any]()
    places = max(len(devices), core_count() if devices[0].platform == "cpu" else 0)
    for place in range(places):
        free.put(devices[place % len(devices)])
    return free
