"""Turning the paths and arrays that a user names into sources."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxacf.batch.settings import Settings
from jaxacf.batch.sources import SUFFIXES, TEXT_SUFFIXES, Source, open_array, open_file, path_text
from jaxacf.batch.table import Failure


@dataclass
class Inputs:
    """The sources found, and what was passed over."""

    sources: list[Source] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)  # of the sources that are files
    other_files: int = 0  # in folders, with no signal's extension

    def fail(self, name: str, cause: Exception | str) -> None:
        """Record why an input could not be read."""
        self.failures.append(Failure(name, getattr(cause, "strerror", None) or str(cause)))


def find_inputs(named: Any, settings: Settings) -> Inputs:
    """Read every header. A bad file is recorded; a bad array, or clashing rates, raises."""
    inputs = Inputs()
    several = _is_collection(named)
    for index, item in enumerate(named if several else [named]):
        if isinstance(item, str | os.PathLike):
            for path in signal_files(Path(item), inputs):
                try:
                    inputs.sources.append(open_file(path, settings.reading))
                    inputs.paths.append(path)
                except (OSError, ValueError) as error:
                    inputs.fail(path_text(path), error)
        else:
            name = f"array[{index}]" if several else "array"
            load = partial(np.asanyarray, np.asanyarray(item))
            inputs.sources.append(open_array(name, load, settings.reading))
    _check_rates(inputs.sources, settings)
    return inputs


def _is_collection(named: Any) -> bool:
    """Whether these are several inputs. Lists of numbers, even nested, are one array."""
    if isinstance(named, list | tuple):
        return (
            not named or isinstance(named[0], str | os.PathLike) or getattr(named[0], "ndim", 0) > 0
        )
    return isinstance(named, Iterator)


def signal_files(path: Path, inputs: Inputs) -> list[Path]:
    """The file itself, or the signals in a folder. `inputs` records what was passed over."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look.)
        return [path]
    files, visited = [], set()
    for folder, subfolders, names in os.walk(
        path, onerror=lambda error: inputs.fail(path_text(error.filename), error), followlinks=True
    ):
        # Hidden entries include the "._name.wav" twins that macOS leaves, which are not audio.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if (real := Path(folder).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
    # Beside recordings, text files are notes and labels.
    found = _with_suffix(files, SUFFIXES) or _with_suffix(files, TEXT_SUFFIXES)
    inputs.other_files += len(files) - len(found)
    if not found:
        inputs.fail(path_text(path), "the folder holds no audio, .npy or text file")
    return found


def _with_suffix(files: list[Path], suffixes: frozenset[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _check_rates(sources: list[Source], settings: Settings) -> None:
    examples = {s.sample_rate: s.name for s in reversed(sources) if not math.isnan(s.sample_rate)}
    if settings.allow_mixed_rates:
        return
    if len(examples) > 1:
        listed = ", ".join(f"{rate:g} Hz ({name})" for rate, name in sorted(examples.items()))
        raise ValueError(
            f"the inputs have different sample rates, so their features cannot be compared: "
            f"{listed}. To go ahead, pass --allow-mixed-rates (allow_mixed_rates=True)"
        )
    for rate, name in examples.items():
        if settings.reading.sample_rate not in (None, rate):
            raise ValueError(
                f"{name} is at {rate:g} Hz, not {settings.reading.sample_rate:g} Hz. "
                "The sample rate option only labels arrays and text; nothing is resampled"
            )
