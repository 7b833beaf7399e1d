"""A feature table as a folder of Parquet parts, which an interrupted run can finish later."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxacf.batch.pieces import Tally
from jaxacf.batch.tasks import Task
from jaxacf.tables.destination import replacing
from jaxacf.tables.formats import parquet
from jaxacf.tables.storage import INDEX_NAME, write_features
from jaxacf.tables.table import Columns

_PART = re.compile(r"part-\d{6,}-[0-9a-f]{16}\.parquet")

Outcomes = Iterable[tuple[Task, Columns | None, Tally]]


def check_folder(folder: Path, settings: dict[str, Any], inputs: list[str]) -> None:
    """Refuse a folder that holds anything but this same extraction."""
    if (folder / INDEX_NAME).exists():
        index = json.loads((folder / INDEX_NAME).read_text(encoding="utf-8"))
        before, now = index["settings"] | {"inputs": index["inputs"]}, settings | {"inputs": inputs}
        for key in sorted((before.keys() & now.keys()) - {"jaxacf_version", "scaling"}):
            if before[key] != now[key]:
                raise ValueError(
                    f"{folder} holds features made with {key} {before[key]}, not {now[key]}; "
                    "choose another folder or delete this one"
                )
    elif folder.is_file() or any(path.name[0] != "." for path in folder.glob("*")):
        raise ValueError(f"cannot write a dataset to {folder}: it is not an empty folder")


def write_dataset(
    folder: Path,
    settings: dict[str, Any],
    inputs: list[str],
    tasks: list[Task],
    run: Callable[[list[Task]], Outcomes],
) -> Iterator[tuple[Tally, bool]]:
    """Run the tasks that have no part yet. Yields each task's tally, and whether it is old."""
    check_folder(folder, settings, inputs)
    folder.mkdir(parents=True, exist_ok=True)

    def path_of(task: Task) -> Path:
        return folder / f"part-{task.name}.parquet"

    def write_index(parts: list[str] | None) -> None:
        with replacing(folder / INDEX_NAME) as partial:
            index = {"settings": settings, "inputs": inputs, "parts": parts}
            partial.write_text(json.dumps(index, indent=2), encoding="utf-8")

    write_index(None)
    missing = []
    for task in tasks:
        if tally := _stored_tally(path_of(task), settings):
            yield tally, True
        else:
            missing.append(task)
    for task, rows, tally in run(missing):
        if rows is not None:
            record = {"statuses": tally.statuses, "left_over": tally.left_over}
            # A part whose source broke has no record, so the next run tries it again.
            write_features(
                path_of(task), [rows], settings | {"part": None if tally.failures else record}
            )
        yield tally, False

    parts = [path_of(task).name for task in tasks if path_of(task).exists()]
    for outdated in {path.name for path in folder.iterdir() if _PART.fullmatch(path.name)} - set(
        parts
    ):
        (folder / outdated).unlink()
    write_index(parts)


def _stored_tally(path: Path, settings: dict[str, Any]) -> Tally | None:
    try:
        stored = json.loads(parquet.read_settings(path) or "{}")
    except (OSError, ValueError):
        return None
    if not stored.get("part") or stored["jaxacf_version"] != settings["jaxacf_version"]:
        return None
    return Tally(Counter(stored["part"]["statuses"]), stored["part"]["left_over"])
