"""The feature table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

FORMAT_VERSION = 1
INDEX_NAME = "_jaxacf.json"  # of a dataset; readers of Parquet pass over names like this.
ROW_COLUMNS = ("source", "channel", "start", "sample_rate")
FEATURE_COLUMNS = ("acf", "log_j", "lar", "log_j_lar", "ar", "noise_variance", "log_det")
FIRST_LAG = {"acf": 0, "lar": 0, "ar": 1}  # of the columns that are vectors
# The settings without which rows cannot be understood.
SHAPE_SETTINGS: dict[str, type] = {
    "length": int,
    "hop": int,
    "order": int,
    "method": str,
    "window": str,
    "columns": list,
}

Columns = dict[str, np.ndarray]


class Failure(NamedTuple):
    """An input that could not be read."""

    source: str
    cause: str

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class FeatureTable(Mapping[str, np.ndarray]):
    """NumPy columns by name, with one row a segment. Like any mapping, it iterates over names.

    Attributes:
        settings: How the features were made.
        failures: The inputs that `extract` could not read. Files do not store these.
    """

    def __init__(
        self, columns: Columns, settings: dict[str, Any], failures: Sequence[Failure] = ()
    ) -> None:
        self._columns = columns
        self.settings = settings
        self.failures = tuple(failures)

    @property
    def num_rows(self) -> int:
        """The number of segments."""
        return len(self["status"])

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._columns:
            raise KeyError(f"no column {name!r}; this table has {', '.join(self._columns)}")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<FeatureTable of {self.num_rows:,} rows: {', '.join(self)}>"


class NewerFormatError(ValueError):
    """What was stored is sound, but from a later release."""


def check_stored_settings(settings: Any) -> None:
    """Refuse settings that are damaged, or too new to be understood."""
    match settings:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"has format version {version}, and this jaxacf reads up to {FORMAT_VERSION}; "
                "upgrade jaxacf"
            )
    for key, kind in (SHAPE_SETTINGS | {"format_version": int}).items():
        if not isinstance(settings, dict) or not isinstance(settings.get(key), kind):
            raise ValueError(f"its settings give no {key}")


def needs_log_j(columns: Sequence[str], method: str) -> bool:
    """Whether the search behind log J, which takes nearly all the time, must be made."""
    return method == "ml" or "log_j" in columns or "log_j_lar" in columns


def concatenate(parts: Sequence[Columns]) -> Columns:
    """Join runs of rows."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
