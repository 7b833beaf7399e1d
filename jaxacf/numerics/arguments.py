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
        raise ValueError(f"{name} has masked values; fill them with NaN to have their rows flagged")
    dtype = (values if isinstance(values, jax.Array) else np.asarray(values)).dtype
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"{name} is complex; only real values are supported")
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize <= 4
    series = jnp.asarray(values, jnp.float32 if narrow else float)
    if series.ndim == 0 or series.shape[-1] == 0:
        raise ValueError(f"{name} needs values along its last axis, but has shape {series.shape}")
    return series


def real_array(values: Any, name: str) -> Float[Array, "..."]:
    """Convert parameters to JAX's default float. A list may hold traced values."""
    if isinstance(values, jax.Array) or not any(
        isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values)
    ):
        array: Any = values if isinstance(values, jax.Array) else np.asarray(values)
    else:
        array = jnp.asarray(values)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise TypeError(f"{name} is complex; only real values are supported")
    return array.astype(float)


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
