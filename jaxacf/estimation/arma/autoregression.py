"""The two classical AR estimators that need no search."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxacf.estimation.arma.fit import check_fit
from jaxacf.numerics.arguments import real_series, require_float64
from jaxacf.numerics.rounding import condition_bound, too_predictable
from jaxacf.numerics.small_matrix import dot, invert, matvec, outer
from jaxacf.numerics.status import Status, first_cause, flag, nan_unless_ok
from jaxacf.runtime.dispatch import block_rows, on_all_cores
from jaxacf.runtime.tiles import map_tiles, rows_per_tile
from jaxacf.series.acf import centre, standardise
from jaxacf.series.autoregression import solve_yule_walker
from jaxacf.series.lag_sums import conditional_lag_sums
from jaxacf.series.lattice import convolve, monic

_CPU_TILE = 128
_BLOCK_SAMPLES = 2**18


class ARFit(NamedTuple):
    """Estimates in R's signs. A flagged row, such as one with a gap, is NaN."""

    ar: Float[Array, "*batch order"]
    noise_variance: Float[Array, "*batch"]
    mean: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


def fit_ar_yule_walker(
    x: Float[ArrayLike, "*batch length"], order: int, *, fit_mean: bool = True
) -> ARFit:
    """The AR model that matches the biased ACF, about the sample mean. It is always stationary.

    R's `ar` gives the same coefficients, and a variance larger by N / (N - order - 1).

    >>> jaxacf.fit_ar_yule_walker([1.0, 2.0, 3.0, 4.0], 1).ar.round(6).tolist()
    [0.25]
    """
    require_float64("jaxacf.fit_ar_yule_walker")
    series = real_series(x, "x")
    order, _ = check_fit(series.shape[-1], order, 0, fit_mean)
    return _fit_batch(series, order, bool(fit_mean), least_squares=False)


def fit_ar_least_squares(
    x: Float[ArrayLike, "*batch length"], order: int, *, fit_mean: bool = True
) -> ARFit:
    """Regress each sample on those before it. The result need not be stationary.

    This maximises the likelihood conditional on the first `order` samples.

    >>> jaxacf.fit_ar_least_squares([4.0, 2.0, 2.0, 1.0], 1, fit_mean=False).ar.round(4).tolist()
    [0.5833]
    """
    require_float64("jaxacf.fit_ar_least_squares")
    series = real_series(x, "x")
    order, _ = check_fit(series.shape[-1], order, 0, fit_mean)
    if series.shape[-1] <= (most := 2 * order + bool(fit_mean)):
        raise ValueError(
            f"least squares at order {order} needs more than {most} samples, not {series.shape[-1]}"
        )
    return _fit_batch(series, order, bool(fit_mean), least_squares=True)


def _fit_batch(
    x: Float[Array, "*batch length"], order: int, fit_mean: bool, least_squares: bool
) -> ARFit:
    block = block_rows(length := x.shape[-1], _tile_rows(length, order), _BLOCK_SAMPLES)
    return on_all_cores(_fit, block, x, order=order, fit_mean=fit_mean, least_squares=least_squares)


def _tile_rows(length: int, order: int) -> int:
    return rows_per_tile(32 * (length + 4 * order**2), cpu=_CPU_TILE)


@partial(jax.jit, static_argnames=("order", "fit_mean", "least_squares"))
def _fit(
    x: Float[Array, "*batch length"], order: int, fit_mean: bool, least_squares: bool
) -> ARFit:
    def fit_tile(x: Float[Array, "length tile"]) -> tuple[tuple[Array, ...], Array]:
        centred, level = centre(x.T) if fit_mean else (x.T, 0)
        unit = standardise(centred, order)
        if least_squares:
            filter, variance, offset = _regress(unit.samples.T, unit.correlation.T, fit_mean)
            status = unit.status
        else:
            filter, _, variance, model_status = solve_yule_walker(unit.correlation.T)
            offset, status = jnp.zeros_like(variance), first_cause(unit.status, model_status)
        imprecise = too_predictable(condition_bound(filter, variance), len(x))
        values = -filter[1:], variance * unit.scale * unit.scale, level + offset * unit.scale
        return values, flag(status, imprecise, Status.ILL_CONDITIONED)

    values, status = map_tiles(fit_tile, _tile_rows(x.shape[-1], order), x.astype(float))
    ar, noise_variance, mean = nan_unless_ok(status, values)
    return ARFit(ar, noise_variance, mean, status)


def _regress(
    x: Float[Array, "length tile"], correlation: Float[Array, "lags tile"], fit_mean: bool
) -> tuple[Float[Array, "lags tile"], Float[Array, " tile"], Float[Array, " tile"]]:
    """The filter, the residuals' mean square, and the mean that the intercept implies."""
    products, sums = conditional_lag_sums(x, correlation)
    means = sums / (len(x) - len(sums) + 1) * fit_mean
    products -= outer(sums, means)
    inverse, log_det = invert(products[1:, 1:])
    filter = monic(-matvec(inverse, products[0, 1:]))
    intercept = dot(filter, means)
    # The row of zeros keeps the filter out of the sum, which would store each lag's term.
    residuals = jnp.concatenate([0 * x[:1], convolve(filter, x) - intercept[None]])
    variance = dot(residuals, residuals) / (len(x) - len(sums) + 1)
    mean = intercept / filter.sum(axis=0) if fit_mean else intercept
    return filter, jnp.where(jnp.isfinite(log_det), variance, jnp.nan), mean
