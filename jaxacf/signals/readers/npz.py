"""NumPy's `.npz` archives, which are never unpickled."""

import math
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from jaxacf.signals.readers.variables import Variable, open_variables
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import FEATURE_TABLE, NoSignalError, Source


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """The signal among the archive's arrays."""
    return open_variables(name, path, reading, _variables_in)


def _variables_in(path: Path) -> Iterator[Variable]:
    with zipfile.ZipFile(path) as archive:

        def unpack(member: str) -> np.ndarray:
            with archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        members = [member for member in archive.namelist() if member.endswith(".npy")]
        if {"settings.npy", "status.npy", "start.npy"} <= set(members):
            raise NoSignalError(FEATURE_TABLE)
        for member in members:
            with archive.open(member) as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(file)
            if dtype.kind in "iufc":
                name, size = member.removesuffix(".npy"), math.prod(shape)
                yield Variable(name, size, size * dtype.itemsize, partial(unpack, member))
