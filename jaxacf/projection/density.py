"""The density of a sample ACF."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxacf.numerics.arguments import order_below, real_series, require_float64, whole_number
from jaxacf.numerics.status import Status, first_cause, flag, nan_unless_ok
from jaxacf.projection.methods import SADDLEPOINT_METHODS, check_method
from jaxacf.projection.saddlepoint import saddlepoint
from jaxacf.series.autoregression import levinson, log_variances, split_power, weigh


class LogDensity(NamedTuple):
    """A log-density, which is NaN where the status is not zero."""

    log_density: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


def acf_logpdf(
    acf: Float[ArrayLike, "*batch lags"],
    length: int,
    *,
    method: str = "ar",
    variance: Float[ArrayLike, "*#batch"] | None = None,
) -> LogDensity:
    """The saddlepoint log-density log p(r | H) of the biased ACF r of `length` Gaussian samples.

    This needs JAX's float64 mode.

    Args:
        acf: r, at lags 0..P.
        length: The number of samples behind each ACF, more than P.
        method: The reference H, as in `project`: the AR process fitted to r, or white noise.
        variance: For "white", the variance of the noise. The default is r[0], as in `project`;
            with a fixed value the result is one density over all r.

    >>> result = jaxacf.acf_logpdf([1.0, 0.5], 32, method="white", variance=1.0)
    >>> round(float(result.log_density), 4)  # The exact value is -3.3173.
    -3.3215
    """
    require_float64("jaxacf.acf_logpdf")
    lags = real_series(acf, "acf").astype(float)
    length = whole_number(length, "length", minimum=1)
    check_method(method, length, order_below(lags.shape[-1] - 1, length), SADDLEPOINT_METHODS)
    if variance is None:
        return _acf_logpdf(lags, length, method)
    if method != "white":
        raise ValueError('variance is that of white noise, so it needs method="white"')
    return _at_variance(_acf_logpdf(lags, length, method), lags[..., 0], variance, length)


@partial(jax.jit, static_argnums=(1, 2))
def _acf_logpdf(acf: Float[Array, "*batch lags"], length: int, method: str) -> LogDensity:
    correlation, power, input_status = split_power(acf)
    value, status = saddlepoint(correlation, length, method)
    status = first_cause(input_status, status)
    # log det (R / e): only the first P samples of the AR process have a variance other than e.
    _, log_shrinkage = log_variances(correlation, levinson(correlation))
    order = log_shrinkage.shape[-1]
    counts = np.arange(1, order + 1) if method == "ar" else np.full(order, length)
    value += weigh(log_shrinkage, counts) / 2
    return LogDensity(nan_unless_ok(status, value - acf.shape[-1] * jnp.log(power)), status)


def _at_variance(
    matched: LogDensity, power: Float[Array, "*batch"], variance: ArrayLike, length: int
) -> LogDensity:
    """r[0] is sufficient for the variance, so the density changes by the likelihood ratio."""
    power, variance, status = jnp.broadcast_arrays(power, variance, matched.status)
    status = flag(status, ~jnp.isfinite(variance), Status.NON_FINITE)
    status = flag(status, variance <= 0, Status.NOT_POSITIVE_DEFINITE)
    usable = status == Status.OK
    ratio = jnp.where(usable, power, 1) / jnp.where(usable, variance, 1)
    value = matched.log_density + length / 2 * (jnp.log(ratio) + 1 - ratio)
    return LogDensity(nan_unless_ok(status, value), status)
