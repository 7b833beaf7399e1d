"""Writing a file so that nothing that existed is lost."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that cannot be written, or that would replace an input."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists():
        if not path.is_file():
            raise ValueError(f"cannot write {path}: it exists and is not a file")
        if any(named.exists() and named.samefile(path) for named in inputs):
            raise ValueError(f"cannot write {path}: it is also an input")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once it is whole and on disk."""
    target = path.resolve()
    with TemporaryDirectory(prefix=".jaxacf-", dir=target.parent) as scratch:
        partial = Path(scratch, "partial")
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)  # A private file stays private.
        partial.replace(target)
