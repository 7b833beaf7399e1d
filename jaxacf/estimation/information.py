"""The score and the Fisher information of any model."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxacf.estimation.gaussian import GaussianModel
from jaxacf.estimation.monte_carlo import average_outer, over_draws
from jaxacf.estimation.parameters import (
    LogDensity,
    Sampler,
    as_floats,
    flatten,
    names_of,
    numbers_of,
    with_numbers,
)
from jaxacf.estimation.text import table
from jaxacf.numerics.arguments import require_float64, whole_number
from jaxacf.runtime.closures import run_closure
from jaxacf.runtime.devices import in_float64
from jaxacf.runtime.programs import run

OBSERVED, EXACT, MONTE_CARLO = "observed", "expected (exact)", "expected (Monte Carlo)"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Information:
    """A Fisher information matrix. `information["a", "b"]` is one entry.

    Attributes:
        matrix: In the order of `names`.
        standard_error: The Monte Carlo error of each entry, or zero where nothing was drawn.
        parameters: Where the information was taken.
        names: One for each number in `parameters`.
        kind: "observed", "expected (exact)" or "expected (Monte Carlo)".
    """

    matrix: Float[Array, "size size"]
    standard_error: Float[Array, "size size"]
    parameters: PyTree
    names: tuple[str, ...] = field(metadata={"static": True})
    kind: str = field(metadata={"static": True})

    @in_float64()
    def __getitem__(self, names: tuple[str, str]) -> Float[Array, ""]:
        index = {name: position for position, name in enumerate(self.names)}
        row, column = names
        return self.matrix[..., index[row], index[column]]

    @in_float64()
    def __str__(self) -> str:
        if self.matrix.ndim > 2:
            return repr(self)
        columns = dict(zip(self.names, self.matrix.T.tolist(), strict=True))
        return f"Fisher information: {self.kind}\n{table(self.names, columns)}"


def score(log_density: LogDensity, parameters: PyTree, x: Any) -> PyTree:
    """The gradient of `log_density(parameters, x)`, as a pytree like the parameters.

    >>> jaxacf.score(lambda p, x: -((x - p["mean"]) ** 2).sum() / 2, {"mean": 1}, np.arange(4.0))
    {'mean': Array(2., dtype=float64)}
    """
    truth = as_floats(parameters)
    slope = jax.grad(lambda numbers: log_density(with_numbers(truth, numbers), x))
    return run_closure(lambda: slope(numbers_of(truth)))


def observed_information(log_density: LogDensity, parameters: PyTree, x: Any) -> Information:
    """Minus the Hessian of `log_density(parameters, x)` for these data.

    >>> def log_density(p, x):
    ...     return jax.scipy.stats.poisson.logpmf(x, p["rate"]).sum()
    >>> print(jaxacf.observed_information(log_density, {"rate": 2.0}, np.array([1, 5])))
    Fisher information: observed
          rate
    rate   1.5
    """
    require_float64("jaxacf.observed_information")
    matrix = run_closure(lambda: minus_hessian(log_density, parameters, x))
    return _information(matrix, jnp.zeros_like(matrix), parameters, OBSERVED)


def expected_information(
    log_density: LogDensity,
    parameters: PyTree,
    *,
    sampler: Sampler | None = None,
    key: PRNGKeyArray | None = None,
    draws: int = 10_000,
) -> Information:
    """The covariance of the score over data drawn from the model itself.

    Args:
        log_density: A function of the parameters and the data, or a `GaussianModel`.
        parameters: A pytree of numbers and arrays.
        sampler: Draws one data set, as `sampler(key, parameters)`. With one, the result is a Monte
            Carlo mean with standard errors. Without, it is exact, which needs a `GaussianModel`.
        key: A JAX random key, for the sampler.
        draws: How many data sets to draw.
    """
    require_float64("jaxacf.expected_information")
    if sampler is None and isinstance(log_density, GaussianModel):
        matrix = run_closure(lambda: log_density.information(parameters))
        return _information(matrix, jnp.zeros_like(matrix), parameters, EXACT)
    sampler = sampler_of(log_density, sampler)
    if key is None:
        raise ValueError("a Monte Carlo estimate needs a key, such as key=jax.random.key(0)")
    keys = jax.random.split(key, whole_number(draws, "draws", minimum=2))
    scores = over_draws(partial(flat_score, log_density), sampler, parameters, keys)
    return from_scores(scores, parameters)


def from_scores(scores: Float[Array, "draws size"], parameters: PyTree) -> Information:
    """The expected information. Unlike a mean Hessian, it is singular wherever the true one is."""
    matrix, error = run(average_outer, scores)
    return _information(matrix, error, parameters, MONTE_CARLO)


def sampler_of(log_density: LogDensity, sampler: Sampler | None) -> Sampler:
    """The sampler given, or the model's own."""
    if sampler is not None:
        return sampler
    if isinstance(log_density, GaussianModel):
        return log_density.sample
    raise ValueError("this needs sampler=, a function of (key, parameters), or a GaussianModel")


def flat_score(log_density: LogDensity, parameters: PyTree, x: Any) -> Float[Array, " size"]:
    """The score as one vector."""
    point, unflatten = flatten(parameters)
    return jax.grad(lambda point: log_density(unflatten(point), x))(point)


def minus_hessian(log_density: LogDensity, parameters: PyTree, x: Any) -> Float[Array, "size size"]:
    """The observed information as a plain matrix."""
    point, unflatten = flatten(parameters)
    hessian = jax.jacfwd(jax.grad(lambda point: log_density(unflatten(point), x)))(point)
    return -(hessian + hessian.T) / 2


def _information(matrix: Array, error: Array, parameters: PyTree, kind: str) -> Information:
    return Information(matrix, error, as_floats(parameters), names_of(parameters), kind)
