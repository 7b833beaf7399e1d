"""Series that come as masked arrays or as pandas and Polars objects, neither being imported."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxacf.numerics.time_grid import UnevenTimesError, find_grid

_AS_THEY_STAND = "pass its .to_numpy() to take the samples as they stand"


def is_frame(values: Any) -> bool:
    """Whether this is a table of named columns."""
    return hasattr(type(values), "columns")


def has_time_index(values: Any) -> bool:
    """Whether this is a pandas object whose rows are labelled with dates, periods or durations."""
    if not hasattr(type(values), "iloc"):
        return False
    return values.index.dtype.kind in "Mm" or hasattr(values.index, "to_timestamp")


def has_masks(values: Any) -> bool:
    """Whether this array, or one in this list of them, has masked values."""
    return any(map(has_masks, values)) if _is_nested(values) else np.ma.is_masked(values)


def plain_series(values: Any, name: str, *, gaps: bool) -> Any:
    """The samples with time on the last axis. If the caller takes `gaps`, each becomes NaN."""
    if _is_nested(values):
        return [plain_series(inner, name, gaps=gaps) for inner in values]
    if np.ma.is_masked(values):
        if not gaps:
            raise ValueError(f"{name} has masked values; fill them with NaN")
        return np.where(values.mask, np.nan, values.data)
    if is_frame(values) and values.shape[1] != 1:
        raise ValueError(
            f"{name} is a DataFrame of {values.shape[1]:,} columns with time in its rows, but time "
            "must be on the last axis; pass one column, or frame.to_numpy().T for a batch of them "
            "(or frame.to_numpy() if each row is one series)"
        )
    if not (is_frame(values) or hasattr(type(values), "iloc")):
        return values
    samples = np.asarray(values).reshape(-1)
    return _in_time_order(samples, values.index, name, gaps) if has_time_index(values) else samples


def _is_nested(values: Any) -> bool:
    return isinstance(values, list | tuple) and bool(values) and hasattr(values[0], "__len__")


def _in_time_order(
    samples: Float[np.ndarray, " rows"], index: Any, name: str, gaps: bool
) -> Float[np.ndarray, " time"]:
    stamps = index.to_timestamp() if hasattr(index, "to_timestamp") else index
    times = np.asarray((stamps - stamps.min()).total_seconds())
    if np.isnan(times).any():
        raise ValueError(f"a time in the index of {name} is missing; {_AS_THEY_STAND}")
    order = np.argsort(times, kind="stable")
    try:
        grid = find_grid([(times[order], order + 1)], in_seconds=True)
    except UnevenTimesError as error:
        raise ValueError(
            f"the time {index[error.row - 1]} in row {error.row} of {name} {error}; "
            f"give it one row for each even step, or {_AS_THEY_STAND}"
        ) from None
    if grid.samples == grid.rows:
        return samples[order]
    if not gaps:
        raise ValueError(
            f"the index of {name} skips {grid.samples - grid.rows:,} of its steps, and this "
            f"function takes no gaps; fill them, or {_AS_THEY_STAND}"
        )
    placed = np.full(grid.samples, np.nan, np.result_type(samples, float))
    placed[grid.positions(0, grid.rows)] = samples[order]
    return placed
