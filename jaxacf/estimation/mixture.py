"""A Gaussian mixture, fitted to weighted points by expectation-maximisation."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxacf.numerics.small_matrix import inverse_root

_FLOOR = 1e-6  # Each component keeps this share of the overall variance, so none can collapse.


class Mixture(NamedTuple):
    """Components with full covariances."""

    log_shares: Float[Array, " components"]
    means: Float[Array, "components size"]
    covariances: Float[Array, "components size size"]

    def log_density(self, points: Float[Array, "points size"]) -> Float[Array, " points"]:
        """The mixture's log-density at each point."""
        return _log_density(self, points)


@partial(jax.jit, static_argnames=("components", "steps"))
def fit_mixture(
    key: PRNGKeyArray,
    points: Float[Array, "points size"],
    weights: Float[Array, " points"],
    components: int,
    steps: int = 100,
) -> Mixture:
    """A point of weight zero is ignored, even if it is NaN."""
    points, weights = jnp.where(weights[:, None] > 0, points, 0), weights / weights.sum()
    variances = weights @ (points - (weights @ points)[None]) ** 2

    def maximise(memberships: Float[Array, "components points"]) -> Mixture:
        masses = memberships * weights[None]
        shares = jnp.maximum(masses.sum(axis=1), jnp.finfo(points.dtype).tiny)
        means = masses @ points / shares[:, None]
        offsets = points.T[None] - means[..., None]
        scatter = (offsets * masses[:, None]) @ offsets.swapaxes(1, 2) / shares[:, None, None]
        return Mixture(jnp.log(shares), means, scatter + _FLOOR * jnp.diag(variances)[None])

    def improve(_: int, mixture: Mixture) -> Mixture:
        return maximise(jax.nn.softmax(_joint(mixture, points), axis=0))

    seeds = jax.random.choice(key, points, (components,), replace=False, p=weights)
    spread = jnp.broadcast_to(jnp.diag(variances), (components, *variances.shape * 2))
    return lax.fori_loop(0, steps, improve, Mixture(jnp.zeros(components), seeds, spread))


@jax.jit
def _log_density(mixture: Mixture, points: Float[Array, "points size"]) -> Float[Array, " points"]:
    return jax.nn.logsumexp(_joint(mixture, points), axis=0)


def _joint(
    mixture: Mixture, points: Float[Array, "points size"]
) -> Float[Array, "components points"]:
    roots, pivots = inverse_root(jnp.moveaxis(mixture.covariances, 0, -1))
    white = roots.T @ (points.T[None] - mixture.means[..., None])
    constants = mixture.log_shares - jnp.log(2 * math.pi * pivots).sum(axis=0) / 2
    return constants[:, None] - jnp.sum(white**2, axis=1) / 2
