"""Exact maximum-likelihood ARMA fits."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxacf.estimation.arma.search import Problem, Profile, Series, maximise
from jaxacf.estimation.arma.starts import starting_lags
from jaxacf.numerics.arguments import real_series, require_float64, whole_number
from jaxacf.numerics.descent import Expansion
from jaxacf.numerics.small_matrix import dot, invert, matvec
from jaxacf.numerics.status import Status, first_cause, flag, where_rows
from jaxacf.runtime.active_rows import if_any, select_rows
from jaxacf.runtime.dispatch import block_rows, on_all_cores
from jaxacf.runtime.tiles import map_tiles
from jaxacf.series.acf import centre, standardise
from jaxacf.series.arma import check_orders


class ARMAFit(NamedTuple):
    """Estimates in R's signs, with an invertible MA part.

    A search that did not converge keeps its best point and has no standard errors. Any other
    flagged row is NaN.
    """

    ar: Float[Array, "*batch p"]
    ma: Float[Array, "*batch q"]
    noise_variance: Float[Array, "*batch"]
    mean: Float[Array, "*batch"]
    log_likelihood: Float[Array, "*batch"]
    observed_standard_errors: Float[Array, "*batch parameters"]  # in the order of `names`
    observations: Int[Array, "*batch"]  # the samples that are not missing
    status: Int[Array, "*batch"]

    @property
    def names(self) -> tuple[str, ...]:
        """ar, ma, the mean if it was fitted, and the noise variance."""
        p, q = self.ar.shape[-1], self.ma.shape[-1]
        return arma_names(p, q, with_mean=self.observed_standard_errors.shape[-1] > p + q + 1)

    @property
    def aic(self) -> Float[Array, "*batch"]:
        """Akaike's criterion. It counts the variance as a parameter, as R does."""
        return 2 * len(self.names) - 2 * self.log_likelihood

    @property
    def bic(self) -> Float[Array, "*batch"]:
        """Schwarz's criterion."""
        return len(self.names) * jnp.log(self.observations.astype(float)) - 2 * self.log_likelihood


def arma_names(ar_order: int, ma_order: int, *, with_mean: bool = False) -> tuple[str, ...]:
    """The parameters' names, with coefficients counted by lag as in R."""
    orders = ("ar", ar_order), ("ma", ma_order)
    coefficients = [f"{part}{lag}" for part, order in orders for lag in range(1, order + 1)]
    return (*coefficients, *["mean"] * with_mean, "noise_variance")


def fit_arma(
    x: Float[ArrayLike, "*batch length"], ar_order: int, ma_order: int = 0, *, fit_mean: bool = True
) -> ARMAFit:
    """Maximise `arma_logpdf` for each series. This needs JAX's float64 mode.

    With an MA part the likelihood can have several maxima. The result is the highest of those
    reached from a few starts.

    Args:
        x: Real series, with time on the last axis. NaN marks a missing sample.
        ar_order: The number of AR coefficients.
        ma_order: The number of MA coefficients.
        fit_mean: Estimate the mean with the rest. Otherwise it is zero.

    >>> x = jaxacf.simulate_arma(jax.random.key(0), 5000, ar=[0.8], mean=3.0)
    >>> fit = jaxacf.fit_arma(x, 1)
    >>> fit.names, round(float(fit.ar[0]), 1), round(float(fit.mean)), int(fit.status)
    (('ar1', 'mean', 'noise_variance'), 0.8, 3, 0)
    """
    require_float64("jaxacf.fit_arma")
    series = real_series(x, "x")
    p, q = check_fit(series.shape[-1], ar_order, ma_order, fit_mean)
    return fit_coefficients(series, np.ones((*series.shape[:-1], p + q)), p, bool(fit_mean))


def check_fit(length: int, ar_order: int, ma_order: int, fit_mean: bool) -> tuple[int, int]:
    """Refuse orders that are past the limit, or that leave more parameters than samples."""
    p = whole_number(ar_order, "ar_order", minimum=0)
    q = whole_number(ma_order, "ma_order", minimum=0)
    check_orders(p, q)
    if length < (parameters := p + q + 1 + bool(fit_mean)):
        raise ValueError(
            f"ARMA({p}, {q}) has {parameters} parameters, more than the {length} samples on the "
            "time axis, which is the last"
        )
    return p, q


def fit_coefficients(
    x: Float[Array, "*batch length"], free: Any, p: int, fit_mean: bool
) -> ARMAFit:
    """Fit the coefficients where `free` is 1, and hold the rest at 0. The first p are AR."""
    gaps = _has_gaps(x)

    def fit(x: Array, gaps: bool) -> ARMAFit:
        problem = Problem(x.shape[-1], p, free.shape[-1] - p, fit_mean, gaps)
        block = block_rows(problem.length, problem.block)
        return on_all_cores(_fit, block, x, free, problem=problem)

    first = if_any(~gaps, partial(fit, x, gaps=False), _unfitted(x, free, p, fit_mean))
    # The filter that handles gaps also resolves what is too predictable for an AR model's lag sums.
    redo = gaps | ((first.status == Status.ILL_CONDITIONED) & (free.shape[-1] == p))

    def refit() -> ARMAFit:
        second = fit(jnp.where(redo[..., None], x, 0), gaps=True)
        return where_rows(redo, second, first)

    return if_any(redo, refit, first)


@jax.jit
def _has_gaps(x: Float[Array, "*batch length"]) -> Bool[Array, "*batch"]:
    return jnp.isnan(x).any(axis=-1)


@partial(jax.jit, static_argnums=(2, 3))
def _unfitted(x: Array, free: Array, p: int, fit_mean: bool) -> ARMAFit:
    batch, size = x.shape[:-1], free.shape[-1]
    blanks = [(p,), (size - p,), (), (), (), (size + 1 + fit_mean,)]
    zeros = [jnp.zeros((*batch, *shape), float) for shape in blanks]
    return ARMAFit(*zeros, *[jnp.zeros(batch, jnp.int32)] * 2)


@partial(jax.jit, static_argnames="problem")
def _fit(x: Array, free: Array, problem: Problem) -> ARMAFit:
    values, status = map_tiles(partial(_fit_block, problem), problem.block, x.astype(float), free)
    return ARMAFit._make((*values, (~jnp.isnan(x)).sum(axis=-1, dtype=jnp.int32), status))


def _fit_block(
    problem: Problem, x: Float[Array, "length tile"], free: Float[Array, "size tile"]
) -> tuple[tuple[Array, ...], Int[Array, " tile"]]:
    observed = ~jnp.isnan(x)
    count = observed.sum(axis=0)
    centred, level = centre(x.T, observed.T) if problem.fit_mean else (x.T, 0)
    lags = starting_lags(problem.ar_order, problem.ma_order, len(x))
    unit = standardise(jnp.where(observed.T, centred, 0), lags)
    status = flag(Status.OK, (count < len(x)) & (not problem.gaps), Status.NON_FINITE)
    status = flag(status, count < free.sum(axis=0) + 1 + problem.fit_mean, Status.TOO_SHORT)
    status = flag(status, jnp.isinf(x).any(axis=0), Status.NON_FINITE)

    series = Series(unit.samples.T, observed, unit.correlation.T, free)
    (point, there, converged), status = maximise(problem, series, first_cause(status, unit.status))

    scale, profile = unit.scale, there.extra
    coefficient_errors, mean_error, variance_error = _standard_errors(there, count)
    errors = [*[mean_error * scale] * problem.fit_mean, variance_error * scale * scale]
    values = (
        *jnp.split(point, [problem.ar_order]),
        profile.noise_variance * scale * scale,
        level + profile.mean * scale,
        -there.value - count * jnp.log(scale),
        jnp.where(converged[None], jnp.vstack([coefficient_errors, *errors]), jnp.nan),
    )
    kept = (status == Status.OK) | (status == Status.NOT_CONVERGED)
    return select_rows(kept, values, tuple(jnp.full_like(v, jnp.nan) for v in values)), status


def _standard_errors(there: Expansion, count: Int[Array, " tile"]) -> tuple[Array, Array, Array]:
    """Invert the observed information by blocks. The profile's Hessian is a Schur complement."""
    covariance, _ = invert(there.hessian)
    profile: Profile = there.extra
    slopes: Profile = there.extra_gradient

    def passed_on(slope: Float[Array, "size tile"]) -> Float[Array, " tile"]:
        return dot(slope, matvec(covariance, slope))

    return (
        jnp.sqrt(jnp.diagonal(covariance).T),
        jnp.sqrt(1 / profile.mean_information + passed_on(slopes.mean)),
        jnp.sqrt(2 * profile.noise_variance**2 / count + passed_on(slopes.noise_variance)),
    )
