"""Files of named arrays: NumPy's `.npz` and MATLAB's `.mat`. An array is unpacked whole."""

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from jaxacf.signals.readers.arrays import open_array
from jaxacf.signals.readers.choice import Candidate, choose_signals, steps_evenly
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import (
    FEATURE_TABLE,
    ExplainedError,
    NoSignalError,
    Source,
    damage_as_value_error,
)

MAX_UNPACKED_BYTES = 2**32
_TIME_CHECKED = 2**20  # values at a vector's start
_COMPRESSED = 15  # the tag of such an element in an old .mat file

# A name, the bytes that the array takes, and how to get it.
Variable = tuple[str, int, Callable[[], np.ndarray]]


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """The file's one signal, or those named, which must then be vectors of one length."""
    suffix = path.suffix.lower()

    def variables() -> Iterator[Variable]:
        if suffix == ".npz":
            return _in_npz(path)
        return _in_new_mat(path) if h5py.is_hdf5(path) else _in_old_mat(path)

    candidates = []
    with damage_as_value_error(f"a whole {suffix} file"):
        for position, (variable, size, unpack) in enumerate(variables(), 1):
            candidates.append(candidate := Candidate(position, [variable]))
            if size <= MAX_UNPACKED_BYTES and not reading.signal:
                array = np.squeeze(unpack())
                if array.ndim == 1 and array.dtype.kind != "c":
                    candidate.steps_evenly = steps_evenly(array[:_TIME_CHECKED].astype(float))
    names = [found.name for found in choose_signals(candidates, reading.signal, "variable")]

    def load() -> np.ndarray:
        arrays = {}
        with damage_as_value_error(f"a whole {suffix} file"):
            for variable, size, unpack in variables():
                if variable in names:
                    _check_size(variable, size)
                    arrays[variable] = np.squeeze(unpack())
        if len(names) == 1:
            return arrays[names[0]]
        if len({array.shape for array in arrays.values()}) > 1 or arrays[names[0]].ndim != 1:
            raise ValueError(
                "variables can be read together only if they are vectors of one length"
            )
        return np.column_stack([arrays[variable] for variable in names])

    source = open_array(name, load, replace(reading, time_axis=0) if names[1:] else reading)
    return [replace(source, channel_names=tuple(f"variable {variable}" for variable in names))]


def _check_size(what: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ExplainedError(
            f"{what} unpacks to {size / 2**30:,.1f} GiB, past the limit of "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB; save it as .npy or audio, which are streamed"
        )


def _in_npz(path: Path) -> Iterator[Variable]:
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
            if dtype.kind in "iufc" and math.prod(shape) > 1:
                size = math.prod(shape) * dtype.itemsize
                yield member.removesuffix(".npy"), size, partial(unpack, member)


def _in_old_mat(path: Path) -> Iterator[Variable]:
    def walk(name: str, value: Any) -> Iterator[Variable]:
        if isinstance(value, dict):
            for field, inner in value.items():
                yield from walk(f"{name}.{field}".lstrip("."), inner)
        elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
            for index, inner in enumerate(value, 1):
                yield from walk(f"{name}({index})", inner)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "iufc" and value.size > 1:
            yield name, value.nbytes, partial(np.asarray, value)

    _check_size("the file", _unpacked_size(path))
    contents = scipy.io.loadmat(path, simplify_cells=True)
    return walk("", {name: value for name, value in contents.items() if not name.startswith("__")})


def _unpacked_size(path: Path) -> int:
    """SciPy unpacks a struct whole, and has no way to ask its size first."""
    total = 0
    with path.open("rb") as file:
        tags = {b"IM": "<II", b"MI": ">II"}.get(file.read(128)[126:])  # None for version 4
        while tags and len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(tags, tag)
            end = file.tell() + size
            if kind == _COMPRESSED:
                _, size = struct.unpack(tags, zlib.decompressobj().decompress(file.read(1024), 8))
            total += size
            file.seek(end)
    return total


def _in_new_mat(path: Path) -> Iterator[Variable]:
    """Version 7.3 is HDF5, with the axes in the opposite order."""

    def unpack(dataset: Any) -> np.ndarray:
        array = dataset[()].T
        return array["real"] + 1j * array["imag"] if array.dtype.names else array

    def walk(name: str, node: Any) -> Iterator[Variable]:
        if isinstance(node, h5py.Group):
            for field in node if "MATLAB_sparse" not in node.attrs else ():
                if field[0] != "#" and isinstance(node.get(field, getlink=True), h5py.HardLink):
                    yield from walk(f"{name}.{field}".lstrip("."), node[field])
        elif h5py.check_ref_dtype(node.dtype):
            for index, reference in enumerate(node[()].flat, 1):
                yield from walk(f"{name}({index})", node.file[reference])
        elif _holds_numbers(node):
            yield name, node.nbytes, partial(unpack, node)

    with h5py.File(path, "r", locking=False) as file:
        yield from walk("", file)


def _holds_numbers(dataset: Any) -> bool:
    kind = np.bytes_(dataset.attrs.get("MATLAB_class", "double"))
    numeric = (
        kind.startswith((b"double", b"single", b"int", b"uint")) and dataset.dtype.kind in "iufV"
    )
    # A dataset can point into other files, which are not this user's input.
    own = not (dataset.external or dataset.is_virtual or "MATLAB_empty" in dataset.attrs)
    return numeric and own and dataset.size > 1
