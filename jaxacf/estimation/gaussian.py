"""Gaussian models given by a mean and a covariance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxacf.estimation.parameters import flatten
from jaxacf.numerics.arguments import real_array
from jaxacf.numerics.foreign import plain_series
from jaxacf.runtime.fork import check_not_forked


@dataclass(frozen=True)
class GaussianModel:
    """A vector x ~ N(mean(parameters), covariance(parameters)), whose information is known exactly.

    Calling it gives the log-density, so it serves wherever one is asked for, with its own sampler.

    Attributes:
        mean: Returns a vector, or one value for all samples.
        covariance: Returns a matrix, a vector of variances, or one variance for all samples.
            Only a matrix costs more than linear time.

    >>> model = jaxacf.GaussianModel(lambda p: p["level"] * np.ones(50), lambda p: p["variance"])
    >>> print(jaxacf.expected_information(model, {"level": 1.0, "variance": 2.0}))
    Fisher information: expected (exact)
              level  variance
    level        25         0
    variance      0      6.25
    """

    mean: Callable[[PyTree], Any]
    covariance: Callable[[PyTree], Any]

    def __call__(self, parameters: PyTree, x: Float[ArrayLike, " length"]) -> Float[Array, ""]:
        """The log-density of x."""
        mean, covariance = self._moments(parameters)
        samples = jnp.atleast_1d(real_array(plain_series(x, "x", gaps=False), "x"))
        if samples.shape != mean.shape:
            raise ValueError(
                f"x has shape {samples.shape}, but the model's mean and covariance give "
                f"{mean.shape}; one of them must have a value for each sample"
            )
        root = _root(covariance)
        white = _whiten(root, samples - mean)
        log_scales = jnp.log(root if root.ndim == 1 else jnp.diagonal(root))
        return -(white @ white + len(mean) * math.log(2 * math.pi)) / 2 - log_scales.sum()

    def sample(self, key: PRNGKeyArray, parameters: PyTree) -> Float[Array, " length"]:
        """One draw of x."""
        mean, covariance = self._moments(parameters)
        root, white = _root(covariance), jax.random.normal(key, mean.shape)
        return mean + (root * white if root.ndim == 1 else root @ white)

    def information(self, parameters: PyTree) -> Float[Array, "size size"]:
        """∂mean' C⁻¹ ∂mean + ½ tr(C⁻¹ ∂C C⁻¹ ∂C), in the order of the flattened parameters."""
        point, unflatten = flatten(parameters)
        (_, covariance), linear = jax.linearize(lambda p: self._moments(unflatten(p)), point)
        root = _root(covariance)

        def whitened_change(direction: Float[Array, " size"]) -> Array:
            mean, covariance = linear(direction)
            spread = _whiten(root, _whiten(root, covariance).T) / math.sqrt(2)
            return jnp.concatenate([_whiten(root, mean), spread.ravel()])

        changes = jax.vmap(whitened_change)(jnp.eye(len(point)))
        return changes @ changes.T

    def _moments(self, parameters: PyTree) -> tuple[Float[Array, " length"], Array]:
        check_not_forked()
        mean = jnp.atleast_1d(real_array(self.mean(parameters), "the mean"))
        covariance = jnp.atleast_1d(real_array(self.covariance(parameters), "the covariance"))
        length = max(len(mean), len(covariance))
        if mean.shape not in [(1,), (length,)] or covariance.shape not in [
            (1,),
            (length,),
            (length, length),
        ]:
            raise ValueError(
                f"a mean of shape {mean.shape} and a covariance of shape {covariance.shape} "
                "do not describe one vector"
            )
        full = (length,) * covariance.ndim
        return jnp.broadcast_to(mean, (length,)), jnp.broadcast_to(covariance, full)


def _root(covariance: Array) -> Array:
    return jnp.sqrt(covariance) if covariance.ndim == 1 else jnp.linalg.cholesky(covariance)


def _whiten(root: Array, values: Array) -> Array:
    return values / root if root.ndim == 1 else solve_triangular(root, values, lower=True)
