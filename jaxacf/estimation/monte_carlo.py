"""Averages over random draws, with their standard errors."""

from statistics import NormalDist
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

FALSE_ALARMS = 1e-3  # for each family of tests together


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
