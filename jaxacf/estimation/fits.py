"""Maximum-likelihood and maximum-a-posteriori fits of any model.

optimistix's BFGS does the walking, in coordinates that the Hessian has made free of units.
Newton steps finish the search and show whether it ended at a proper maximum.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optimistix
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxacf.estimation.parameters import (
    LogDensity,
    LogPrior,
    as_floats,
    flatten,
    names_of,
    numbers_of,
    with_numbers,
)
from jaxacf.numerics.arguments import require_float64
from jaxacf.numerics.derivatives import constant_if_flagged
from jaxacf.numerics.foreign import plain_series
from jaxacf.numerics.small_matrix import equilibrate, inverse_root
from jaxacf.numerics.status import Status, flag
from jaxacf.runtime.closures import run_snapshot
from jaxacf.runtime.tiles import map_rows, size_of

_ROUNDS = 30
_STEPS_PER_ROUND = 50
# Distances from the maximum, in standard errors.
_NEAR, _ARRIVED = 1e-2, 1e-5
_SMALLEST_PIVOT = 1e-13


class Fit(NamedTuple):
    """Estimates, in pytrees like the start.

    A search that did not end at a proper maximum keeps its best point, and has no standard errors.
    """

    parameters: PyTree
    log_likelihood: Float[Array, "*batch"]  # without any prior
    observed_standard_errors: PyTree  # from the curvature of what was maximised
    status: Int[Array, "*batch"]


def maximum_likelihood(
    log_density: LogDensity,
    start: PyTree | Callable[[Any], PyTree],
    x: Any,
    *,
    batched: bool = False,
) -> Fit:
    """Climb `log_density(parameters, x)` to the nearest maximum. This needs JAX's float64 mode.

    Outside the parameters' range, the log-density can be NaN or -inf.

    Args:
        log_density: A JAX function of the parameters and one data set, or a `GaussianModel`.
        start: The first guess, or a JAX function that makes one from a data set.
        x: One data set: an array, or a tuple or dictionary of them.
        batched: Fit each of the data sets along the first axis of x.

    >>> def log_density(p, x):
    ...     return jax.scipy.stats.poisson.logpmf(x, p["rate"]).sum()
    >>> counts = np.array([[1, 5, 3], [9, 7, 8]])
    >>> fit = jaxacf.maximum_likelihood(log_density, {"rate": 1.0}, counts, batched=True)
    >>> fit.parameters["rate"].round(6).tolist(), fit.status.tolist()
    ([3.0, 8.0], [0, 0])
    """
    require_float64("jaxacf.maximum_likelihood")
    return _dispatch(log_density, None, start, x, batched)


def maximum_a_posteriori(
    log_density: LogDensity,
    log_prior: LogPrior,
    start: PyTree | Callable[[Any], PyTree],
    x: Any,
    *,
    batched: bool = False,
) -> Fit:
    """As `maximum_likelihood`, with `log_prior(parameters)` added to the log-density.

    >>> model = jaxacf.GaussianModel(lambda level: level * np.ones(3), lambda level: 1.0)
    >>> fit = jaxacf.maximum_a_posteriori(model, jax.scipy.stats.norm.logpdf, 0.0, [1, 2, 5])
    >>> round(float(fit.parameters), 6), round(float(fit.observed_standard_errors), 6)
    (2.0, 0.5)
    """
    require_float64("jaxacf.maximum_a_posteriori")
    return _dispatch(log_density, log_prior, start, x, batched)


def _dispatch(
    log_density: LogDensity, log_prior: LogPrior | None, start: Any, x: Any, batched: bool
) -> Fit:
    whole = isinstance(x, list) or hasattr(x, "__array__")
    data = jnp.asarray(plain_series(x, "x", gaps=False)) if whole else x
    # A module can be called too, but it is not a function of the data.
    is_guess = isinstance(start, partial) or hasattr(start, "__func__") or not names_of(start)
    guess = start if callable(start) and is_guess else None
    latest = [start]

    def start_for(numbers: PyTree, x: Any) -> PyTree:
        latest[0] = as_floats(guess(x) if guess else with_numbers(start, numbers))
        return latest[0]

    def uses(numbers: PyTree, data: Any) -> Any:
        x = jax.tree.map(lambda rows: rows[0], data) if batched else data
        point, unflatten = flatten(start_for(numbers, x))
        loss = partial(_loss, log_density, log_prior, unflatten, x)
        return jax.value_and_grad(loss, has_aux=True)(point), numbers_of(latest[0])

    def job(numbers: PyTree, data: Any) -> Fit:
        def fit_one(x: Any) -> Fit:
            return constant_if_flagged(
                lambda: _fit(log_density, log_prior, start_for(numbers, x), x)
            )

        if not batched:
            return fit_one(data)
        return map_rows(fit_one, data, row_size=size_of(data) // len(jax.tree.leaves(data)[0]))

    fit = run_snapshot(job, None if guess else numbers_of(as_floats(start)), data, uses=uses)
    return fit._replace(parameters=with_numbers(latest[0], fit.parameters))


def _loss(
    log_density: LogDensity,
    log_prior: LogPrior | None,
    unflatten: Callable[[Array], PyTree],
    x: Any,
    point: Float[Array, " size"],
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """What is minimised, and the log-likelihood."""
    parameters = unflatten(point)
    likelihood = log_density(parameters, x)
    value = likelihood + (log_prior(parameters) if log_prior else 0)
    if jnp.ndim(value):
        raise ValueError(
            f"the log-density must be one number, not shape {jnp.shape(value)}; "
            "sum it over the samples, or pass batched=True"
        )
    return -value, likelihood


def _fit(log_density: LogDensity, log_prior: LogPrior | None, start: PyTree, x: Any) -> Fit:
    first, unflatten = flatten(start)

    def loss(point: Float[Array, " size"]) -> Float[Array, ""]:
        return _loss(log_density, log_prior, unflatten, x, point)[0]

    def solve_tangent(linear: Callable[[Array], Array], change: Array) -> Array:
        root = _inverse_root(jax.jacfwd(linear)(change))[0]
        return root @ (root.T @ change)

    point, code = lax.custom_root(
        jax.grad(loss), first, lambda _, point: _minimise(loss, point), solve_tangent, True
    )
    status = lax.stop_gradient(code).astype(jnp.int32)
    errors = jnp.linalg.norm(_inverse_root(jax.hessian(loss)(point))[0], axis=1)
    parameters = unflatten(jnp.where(status == Status.NON_FINITE, jnp.nan, point))
    errors = unflatten(jnp.where(status == Status.OK, errors, jnp.nan))
    return Fit(numbers_of(parameters), log_density(parameters, x), numbers_of(errors), status)


class _Round(NamedTuple):
    number: int | Array
    point: Float[Array, " size"]
    log_det: Float[Array, ""]  # of the Hessian before the last Newton step; NaN after a walk
    status: Int[Array, ""]


def _minimise(
    loss: Callable[[Array], Array], start: Float[Array, " size"]
) -> tuple[Float[Array, " size"], Float[Array, ""]]:
    """The minimum and its status, which is a float because `custom_root` differentiates it."""

    def run_round(last: _Round) -> _Round:
        point = last.point
        (value, gradient), linear = jax.linearize(jax.value_and_grad(loss), point)
        root, pivots, log_det = _inverse_root(jax.vmap(linear)(jnp.eye(len(point)))[1], point)
        slope = root.T @ gradient
        distance = jnp.linalg.norm(slope)

        def walk() -> Array:
            def moved(step: Array, _: None) -> Array:
                return jnp.nan_to_num(
                    loss(point + root @ step) - value, nan=jnp.inf, posinf=jnp.inf
                )

            solver: Any = optimistix.BFGS(rtol=0, atol=_NEAR**2)
            step = optimistix.minimise(
                moved, solver, jnp.zeros_like(point), max_steps=_STEPS_PER_ROUND, throw=False
            ).value
            return jnp.where(moved(step, None) <= 0, point + root @ step, point)

        # At a proper minimum a last small step leaves the curvature as it was.
        arrived = (distance < _ARRIVED) & ~jnp.isnan(last.log_det)
        steady = (abs(log_det - last.log_det) < 0.1) & (abs(pivots) > 2 * _SMALLEST_PIVOT).all()
        status = flag(Status.OK, ~jnp.isfinite(value), Status.NON_FINITE)
        status = flag(status, arrived & ~steady, Status.SINGULAR)
        status = flag(status, ~arrived | (pivots < 0).any(), Status.NOT_CONVERGED)
        near = distance < _NEAR
        point = lax.cond(near, lambda: point - root @ slope, walk)
        return _Round(last.number + 1, point, jnp.where(near, log_det, jnp.nan), status)

    def unfinished(last: _Round) -> Array:
        return (last.status == Status.NOT_CONVERGED) & (last.number < _ROUNDS)

    first = _Round(0, start, jnp.array(jnp.nan), jnp.int32(Status.NOT_CONVERGED))
    last = lax.while_loop(unfinished, run_round, first)
    return last.point, last.status.astype(float)


def _inverse_root(
    hessian: Float[Array, "size size"], point: Float[Array, " size"] | None = None
) -> tuple[Float[Array, "size size"], Float[Array, " size"], Float[Array, ""]]:
    """W with W W' = H⁻¹ where H is definite, the unit-free pivots of H, and log |det H|."""
    scaled, scale = equilibrate(jnp.nan_to_num(hessian, nan=0, posinf=0, neginf=0))
    identity = jnp.eye(len(scale))
    # A parameter with no curvature gets steps of its own size.
    flat = jnp.diagonal(scaled) == 0
    if point is not None:
        scale = jnp.where(flat & (point != 0), abs(point), scale)
    regular = scaled + identity * jnp.where(flat, 1, _SMALLEST_PIVOT)[None]
    root, pivots = inverse_root(regular[..., None])
    log_det = jnp.log(abs(pivots)).sum() - 2 * jnp.log(scale).sum()
    return scale[:, None] * root[..., 0], jnp.where(flat, 0, pivots[:, 0]), log_det
