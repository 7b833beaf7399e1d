"""CSV and other text files."""

from functools import partial
from pathlib import Path

from jaxacf.signals.readers.text.body import open_rows
from jaxacf.signals.readers.text.rows import find_separator, read_rows
from jaxacf.signals.reading import Reading
from jaxacf.signals.sources import Source


def open_sources(name: str, path: Path, reading: Reading) -> list[Source]:
    """The table's one signal, or the columns named."""
    separator = find_separator(path, reading.decimal)
    return open_rows(name, partial(read_rows, path, separator), separator, reading)
