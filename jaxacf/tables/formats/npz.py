"""NumPy's `.npz`: one array a column, and the settings as a string. Nothing is pickled."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from jaxacf.tables.table import Columns


def write(path: Path, parts: Iterator[Columns], settings: str) -> None:
    """Write the columns one after another, which means spooling the parts to disk first."""
    with TemporaryDirectory(dir=path.parent) as spool, ZipFile(path, "w") as archive:
        rows = count = 0
        prototypes: Columns = {}  # no rows, but each column's width and its widest type
        for count, part in enumerate(parts, 1):
            rows += len(part["status"])
            for name, values in part.items():
                np.save(Path(spool, f"{name}-{count}.npy"), values)
                prototypes[name] = np.concatenate([prototypes.get(name, values[:0]), values[:0]])

        for name, prototype in prototypes.items():
            header = npy.header_data_from_array_1_0(prototype)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header | {"shape": (rows, *prototype.shape[1:])})
                for index in range(1, count + 1):
                    values = np.load(Path(spool, f"{name}-{index}.npy"))
                    member.write(values.astype(prototype.dtype).tobytes())
        with archive.open("settings.npy", "w") as member:
            np.save(member, settings)


def read(file: BinaryIO) -> tuple[Columns, str | None]:
    """The columns and the settings."""
    with np.lib.npyio.NpzFile(file) as archive:
        if "settings" not in archive:
            return {}, None
        # NumPy stops where an array's header says, which can be short of the checksum.
        if archive.zip and (member := archive.zip.testzip()):
            raise ValueError(f"{member} does not match its checksum")
        columns = dict(archive)
    return columns, str(columns.pop("settings"))


def read_settings(path: Path) -> str:
    """The settings alone."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return str(archive["settings"])
