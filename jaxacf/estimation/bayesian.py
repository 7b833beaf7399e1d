"""The van Trees bound, which holds for any estimator once the parameters have a prior."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxacf.estimation.bounds import Bound, Names, bound_from, function_names, function_slopes
from jaxacf.estimation.information import flat_score, minus_hessian, sampler_of
from jaxacf.estimation.monte_carlo import average
from jaxacf.estimation.parameters import (
    LogDensity,
    LogPrior,
    Sampler,
    as_floats,
    flatten,
    names_of,
)
from jaxacf.numerics.arguments import require_float64, whole_number
from jaxacf.runtime.closures import run_closure
from jaxacf.runtime.tiles import map_rows, size_of


def van_trees_bound(
    log_density: LogDensity,
    log_prior: LogPrior,
    *,
    prior_sampler: Callable[[PRNGKeyArray], PyTree],
    key: PRNGKeyArray,
    sampler: Sampler | None = None,
    draws: int = 10_000,
    nuisance: Names = (),
    function: Callable[[PyTree], PyTree] | None = None,
) -> Bound:
    """The least mean squared error, averaged over a prior, of any estimator, biased or not.

    It is the inverse of the prior's own information plus the data's, averaged over draws from the
    prior. The bound needs a prior that falls smoothly to zero at the ends of its range. One that
    does not, such as a uniform prior, is refused; under `jit` it gives NaN.

    Args:
        log_density: A function of the parameters and the data, or a `GaussianModel`.
        log_prior: The log-density of the parameters, up to a constant.
        prior_sampler: Draws the parameters, as `prior_sampler(key)`.
        key: A JAX random key.
        sampler: Draws one data set, as `sampler(key, parameters)`. A `GaussianModel` needs none.
        draws: How many times to draw the parameters.
        nuisance: Parameters that are not reported.
        function: Bound the values of this JAX function of the parameters instead.

    >>> model = jaxacf.GaussianModel(lambda level: level * np.ones(9), lambda level: 1.0)
    >>> prior = jax.scipy.stats.norm.logpdf
    >>> key = jax.random.key(0)
    >>> bound = jaxacf.van_trees_bound(model, prior, prior_sampler=jax.random.normal, key=key)
    >>> bound.variances.round(9).tolist()  # 1 / (9 + 1)
    [0.1]
    """
    require_float64("jaxacf.van_trees_bound")
    keys = jax.random.split(key, (whole_number(draws, "draws", minimum=2), 2))

    model = log_density, log_prior, prior_sampler, sampler, function
    matrix, slopes, unsuitable = run_closure(lambda: _average_information(*model, keys))
    example = prior_sampler(key)
    names = names_of(example)
    if not isinstance(unsuitable, jax.core.Tracer) and unsuitable.any():
        raise ValueError(
            f"the prior of {names[unsuitable.argmax()]} does not fall smoothly to zero at the ends "
            "of its range, or prior_sampler does not match log_prior, so the bound does not hold"
        )
    targets = None if function is None else (function_names(function, example), slopes)
    matrix = jnp.where(unsuitable.any(), jnp.nan, matrix)
    return bound_from(matrix, names, "Bayesian (Monte Carlo)", nuisance, targets=targets)


def _average_information(
    log_density: Any,
    log_prior: LogPrior,
    prior_sampler: Callable[[PRNGKeyArray], PyTree],
    sampler: Sampler | None,
    function: Callable[[PyTree], PyTree] | None,
    keys: PRNGKeyArray,
) -> tuple[Float[Array, "size size"], Float[Array, "out size"], Bool[Array, " size"]]:
    def prior(parameters: PyTree, _data: None) -> Array:
        return log_prior(parameters)

    def draw(keys: PRNGKeyArray) -> tuple[Array, ...]:
        parameters = as_floats(prior_sampler(keys[0]))
        if sampler is None:
            from_data = log_density.information(parameters)
        else:
            data_score = flat_score(log_density, parameters, sampler(keys[1], parameters))
            from_data = jnp.outer(data_score, data_score)
        return (
            flatten(parameters)[0],
            flat_score(prior, parameters, None),
            minus_hessian(prior, parameters, None),
            from_data,
            function_slopes(function or (lambda _: ()), parameters),
        )

    example = as_floats(prior_sampler(keys[0, 0]))
    data = jax.eval_shape(lambda key: sampler_of(log_density, sampler)(key, example), keys[0, 1])
    points, scores, curvatures, from_data, slopes = map_rows(
        draw, keys, row_size=size_of(data) * len(names_of(example))
    )
    # The bound rests on integrating by parts, which gives E[s] = 0 and E[(θ - mean) s] = -1.
    centred = points - points.mean(axis=0, keepdims=True)
    unsuitable = average(jnp.stack([scores, centred * scores + 1], 1)).differs_from_zero().any(0)
    # The curvature is the less noisy form of the prior's information, but it misses any kink.
    products = scores[:, :, None] * scores[:, None]
    kinked = average(products - curvatures).differs_from_zero().any()
    from_prior = jnp.where(kinked, products.mean(axis=0), curvatures.mean(axis=0))
    return from_prior + from_data.mean(axis=0), slopes.mean(axis=0), unsuitable
