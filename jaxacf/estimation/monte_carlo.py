"""Averages over random draws, with their standard errors."""

import re
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxacf.numerics.tiling import default_device

FALSE_ALARMS = 1e-3  # for each family of tests together
_CPU_ROWS, _GPU_ROWS = 256, 2**14
_VALUES_AT_ONCE = 2**22
_LAPACK = re.compile(r"= (cholesky|eigh?|lu|qr|svd|triangular_solve)\b")


class Average(NamedTuple):
    """A Monte Carlo mean. An exact value has a standard error of zero."""

    value: Float[Array, "..."]
    standard_error: Float[Array, "..."]

    def differs_from_zero(self, rounding: Float[Array, "..."] | float = 0) -> Bool[Array, "..."]:
        """Which entries chance cannot explain, allowing for the number of entries tested."""
        threshold = -NormalDist().inv_cdf(FALSE_ALARMS / (2 * max(self.value.size, 1)))
        return ~(abs(self.value) <= threshold * self.standard_error + rounding)


def average(draws: Float[Array, "draws ..."]) -> Average:
    """The mean over the first axis."""
    return Average(draws.mean(axis=0), draws.std(axis=0, ddof=1) / len(draws) ** 0.5)


def average_outer(vectors: Float[Array, "draws size"]) -> Average:
    """The mean outer product, without a matrix for each draw."""
    count = len(vectors)
    # Dividing out the units first keeps the fourth powers within range.
    unit = lax.stop_gradient(abs(vectors).max(axis=0, initial=jnp.finfo(vectors.dtype).tiny))
    scaled = vectors / unit[None]
    mean, mean_square = scaled.T @ scaled / count, (scaled**2).T @ scaled**2 / count
    error = jnp.sqrt(jnp.maximum(mean_square - mean**2, 0) / (count - 1))
    return Average(mean * jnp.outer(unit, unit), error * jnp.outer(unit, unit))


def map_rows(function: Callable[[Any], Any], rows: Any, *, row_size: int = 1) -> Any:
    """Apply a user's function along the first axis, as many rows at a time as is safe."""
    most = max(_VALUES_AT_ONCE // max(row_size, 1), 1)
    if default_device().platform != "cpu":
        size = min(most, _GPU_ROWS)
    elif _LAPACK.search(str(jax.make_jaxpr(function)(jax.tree.map(lambda r: r[0], rows)))):
        return lax.map(function, rows)  # Batched LAPACK calls can deadlock XLA's thread pool.
    else:
        size = min(most, _CPU_ROWS)

    # Equal groups need one compilation, where `lax.map` would make another for the remainder.
    count = len(jax.tree.leaves(rows)[0])
    groups = -(-count // size)
    index = jnp.arange(count + -count % groups).clip(max=count - 1).reshape(groups, -1)
    results = lax.map(lambda i: jax.vmap(function)(jax.tree.map(lambda r: r[i], rows)), index)
    return jax.tree.map(lambda r: r.reshape(index.size, *r.shape[2:])[:count], results)


def size_of(tree: Any) -> int:
    """The number of values in a pytree of arrays or shapes."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
