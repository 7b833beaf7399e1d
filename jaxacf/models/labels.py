"""Files as whole signals with labels, all at one sample rate and scaling."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from jaxacf.signals.inputs import Inputs
from jaxacf.signals.readers.text.rows import find_separator, read_rows
from jaxacf.signals.sources import SCALING, Source, same_rate

_FILE_HEADINGS = ("file", "filename", "path", "source", "recording")
_LABEL_HEADINGS = ("label", "class")


def conditions_of(source: Source) -> tuple[float | None, str]:
    """The sample rate, if known, and the scaling."""
    return None if math.isnan(source.sample_rate) else source.sample_rate, SCALING[source.kind]


def check_conditions(source: Source, rate: float | None, scaling: str | None, other: str) -> None:
    """Refuse a signal whose likelihoods would mean something else than those of `other`."""
    own_rate, own_scaling = conditions_of(source)
    if scaling not in (None, own_scaling):
        raise ValueError(f"its samples are {own_scaling}, but those of {other} are {scaling}")
    if rate is not None and not same_rate(rate, source.sample_rate):
        own = f"at {own_rate:g} Hz" if own_rate else "at an unknown rate (see --sample-rate)"
        raise ValueError(f"it is {own}, but {other} is at {rate:g} Hz")


def labels_of(inputs: Inputs, table: Path | None) -> list[str | None]:
    """Each source's label: its folder's name, or its row in the table, or None if it has no row."""
    paths = [source.path or Path() for source in inputs.sources]
    if table is None:
        return [path.parent.name for path in paths]
    by_ending = defaultdict(list)
    for index, (source, path) in enumerate(zip(inputs.sources, paths, strict=True)):
        for parts in (
            path.parts,
            path.with_suffix("").parts,
            Path(f"{path}[{source.series}]").parts,
        ):
            for first in range(len(parts)):
                by_ending[parts[first:]].append(index)
        if source.series:
            by_ending[PurePosixPath(source.series).parts].append(index)

    labels: list[str | None] = [None] * len(paths)
    for name, label in _rows(table):
        found = set(by_ending.get(PurePosixPath(name.replace("\\", "/")).parts, ()))
        if len({paths[index] for index in found}) != 1:
            fault = (
                "matches several files; add its folder"
                if found
                else "is not among the readable inputs"
            )
            raise ValueError(f"{table} names {name!r}, which {fault}")
        for index in found:
            if not label or labels[index] not in (None, label):
                raise ValueError(f"{table} must give {name!r} exactly one label")
            labels[index] = label
    return labels


def _rows(table: Path) -> list[tuple[str, str]]:
    blocks = read_rows(table, find_separator(table, None))
    rows = [[cell.strip() for cell in row] for block in blocks for row in block.cells.to_pylist()]
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows if any(row)]
    for number, row in enumerate(rows):
        places = _place(row, _FILE_HEADINGS), _place(row, _LABEL_HEADINGS)
        if places[0] is not None and places[1] is not None:
            return [(later[places[0]], later[places[1]]) for later in rows[number + 1 :]]
    raise ValueError(f"{table} needs a header with the columns file and label")


def _place(row: Sequence[str], headings: tuple[str, ...]) -> int | None:
    folded = [cell.casefold() for cell in row]
    return next((folded.index(heading) for heading in headings if heading in folded), None)
