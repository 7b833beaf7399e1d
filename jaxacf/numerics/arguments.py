"""Checks that public functions make at trace time."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float


def require_float64(what: str) -> None:
    """Refuse to go on unless JAX's float64 mode is on."""
    if jax.dtypes.canonicalize_dtype(float) != jnp.float64:
        raise RuntimeError(
            f"{what} needs float64. Before making any array, run: "
            'jax.config.update("jax_enable_x64", True)'
        )


def real_series(values: ArrayLike, name: str) -> Float[Array, "*batch length"]:
    """Convert to float32 or float64 with at least one value on the last axis."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; fill them with NaN")
    array = _real(values, name)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} needs values along its last axis, but has shape {array.shape}")
    narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4
    return _as_type(array, np.float32 if narrow else float)


def real_array(values: Any, name: str) -> Float[Array, "..."]:
    """Convert parameters to JAX's default float."""
    return _as_type(_real(values, name), float)


def _real(values: Any, name: str) -> Any:
    try:
        array = values if isinstance(values, jax.Array) else np.asarray(values)
    except jax.errors.TracerArrayConversionError:  # a list of traced values
        array = jnp.asarray(values)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} is complex; only real values are supported")
    return array


def _as_type(array: Any, dtype: type) -> Any:
    # NumPy input stays on the host, since a jitted call transfers it faster than `jnp.asarray`.
    wanted = jax.dtypes.canonicalize_dtype(dtype)
    return array if array.dtype == wanted else array.astype(wanted)


def whole_number(value: int, name: str, *, minimum: int) -> int:
    """Check a count that fixes a shape."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer (static under jit), not {value!r}") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def order_below(order: int, length: int) -> int:
    """Check that `length` samples have lags up to `order`."""
    order = whole_number(order, "order", minimum=0)
    if order >= length:
        raise ValueError(f"order {order} must be less than the length, {length} samples")
    return order
