"""A segment's ACF together with its log J."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxacf.numerics.arguments import order_below, real_series, require_float64
from jaxacf.numerics.lagged import lagged_products
from jaxacf.numerics.small_matrix import total
from jaxacf.numerics.status import Status, first_cause, nan_unless_ok, where_rows
from jaxacf.projection.density import circular_log_density, linear_log_density
from jaxacf.projection.maximum_likelihood import fitted_acf
from jaxacf.projection.methods import check_method
from jaxacf.runtime import sizes
from jaxacf.runtime.dispatch import run_rows
from jaxacf.series.acf import Standardised, squared_dft, standardise
from jaxacf.series.autoregression import matching_model, weigh


class Projection(NamedTuple):
    """Features with their log J, which is NaN where the status is not zero."""

    acf: Float[Array, "*batch lags"]
    log_j: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


def project(
    x: Float[ArrayLike, "*batch length"],
    order: int,
    *,
    method: str = "ar",
    correction: bool = False,
) -> Projection:
    """The biased ACF r of each segment, and log J = log p(x | H) - log p(r | H).

    For any density g of the ACF, log J + log g(r) is a log-density of the samples.
    This needs JAX's float64 mode.

    Args:
        x: Real segments, with time on the last axis.
        order: The last lag, less than the segment length.
        method: "ar" takes for H the AR process fitted to r, and "white" takes white noise.
            "circular" does so too, with the circular ACF for r. With "ml", H is the exact
            maximum-likelihood AR model, and r is that model's ACF.
        correction: Add the saddlepoint's term of order 1/N to log p(r | H).

    >>> result = jaxacf.project([3.0, 1.0, -4.0, 1.0, 5.0, -9.0, 2.0, 6.0], 1)
    >>> result.acf.round(3).tolist(), round(float(result.log_j), 3), int(result.status)
    ([21.625, -6.375], -17.081, 0)
    """
    segments, order = check_segments("jaxacf.project", x, order, method, correction)
    work = sizes.saddlepoint(segments.shape[-1], order, method)
    options = {"order": order, "method": method, "correction": bool(correction)}
    return run_rows(_project, work, segments, **options)


def check_segments(
    caller: str, x: ArrayLike, order: int, method: str, correction: bool = False
) -> tuple[Float[Array, "*batch length"], int]:
    """Refuse what the method cannot do."""
    require_float64(caller)
    segments = real_series(x, "x")
    order = order_below(order, segments.shape[-1])
    check_method(method, segments.shape[-1], order, correction=correction)
    return segments, order


def _project(
    x: Float[Array, "*batch length"], order: int, method: str, correction: bool
) -> Projection:
    segments = standardise(x.astype(float), order, circular=method == "circular")
    feature, log_j, status = project_standardised(segments, method, correction)
    return Projection(feature.acf, log_j, status)


def project_standardised(
    segments: Standardised, method: str, correction: bool
) -> tuple[Standardised, Float[Array, "*batch"], Int[Array, "*batch"]]:
    """The method's ACF, its log J in the segments' original units, and the status."""
    length, lags = segments.samples.shape[-1], segments.correlation.shape[-1]
    feature = segments
    if method == "ml":
        acf, log_j, status = fitted_acf(segments.samples, lags - 1)
        feature = _with_acf(segments, acf, status)
    elif method == "circular":
        spectrum = squared_dft(segments.samples) / length
        value, status = circular_log_density(segments.correlation, spectrum, length, correction)
        log_j = white_log_j(value, length)
    else:
        log_j, status = _linear_log_j(segments, method, correction)
    return feature, *in_original_units(segments, log_j, status)


def in_original_units(
    segments: Standardised, log_j: Float[Array, "*batch"], status: Int[Array, "*batch"]
) -> tuple[Float[Array, "*batch"], Int[Array, "*batch"]]:
    """Move log J from unit power by the scale law, and blank out the flagged rows."""
    length, lags = segments.samples.shape[-1], segments.correlation.shape[-1]
    status = first_cause(segments.status, status)
    return nan_unless_ok(status, log_j - (length - 2 * lags) * jnp.log(segments.scale)), status


def white_log_j(log_density: Float[Array, "*batch"], length: int) -> Float[Array, "*batch"]:
    """log J at unit power, from the feature's log-density under unit white noise."""
    return -length * (math.log(2 * math.pi) + 1) / 2 - log_density


def _with_acf(
    segments: Standardised, acf: Float[Array, "*batch lags"], status: Int[Array, "*batch"]
) -> Standardised:
    """The segments with another ACF, given at their unit power, in place of their own."""
    acf = where_rows(status == Status.OK, acf, segments.correlation)
    scale, root_power = segments.scale[..., None], jnp.sqrt(acf[..., :1])
    original = nan_unless_ok(status, acf * scale * scale)
    return Standardised(
        samples=segments.samples / root_power,
        correlation=acf / acf[..., :1],
        scale=(scale * root_power)[..., 0],
        acf=where_rows(segments.status == Status.OK, original, segments.acf),
        status=first_cause(segments.status, status),
    )


def _linear_log_j(
    segments: Standardised, method: str, correction: bool
) -> tuple[Float[Array, "*batch"], Int[Array, "*batch"]]:
    length = segments.samples.shape[-1]
    log_density, status = linear_log_density(segments.correlation, length, method, correction)
    model = matching_model(segments.correlation)
    filter = jnp.where((model.status == Status.OK)[..., None], model.filter, 1)
    variance = _residual_power(segments.samples, filter)
    energy = (
        length - _edge_energy(segments.samples, filter) / variance if method == "ar" else length
    )
    return -(length * jnp.log(2 * math.pi * variance) + energy) / 2 - log_density, status


def _residual_power(
    samples: Float[Array, "*batch length"], filter: Float[Array, "*batch lags"]
) -> Float[Array, "*batch"]:
    """Levinson's error variance, but from the samples, which loses half as many digits."""
    length, order = samples.shape[-1], filter.shape[-1] - 1
    padded = jnp.pad(samples, [(0, 0)] * (samples.ndim - 1) + [(order, order)])
    delayed = (padded[..., order - lag :][..., : length + order] for lag in range(order + 1))
    residual = total([filter[..., lag : lag + 1] * x for lag, x in enumerate(delayed)])
    return weigh(residual**2, np.ones(length + order)) / length


def _edge_energy(
    samples: Float[Array, "*batch length"], filter: Float[Array, "*batch lags"]
) -> Float[Array, "*batch"]:
    """e (N - x'R⁻¹x): the energy that the filter rings out past the segment's two ends."""
    lags = filter.shape[-1]
    ends = jnp.stack([samples[..., :lags], samples[..., : -lags - 1 : -1]])
    return jnp.sum(lagged_products(ends, filter[None], lags - 1)[..., 1:] ** 2, axis=(0, -1))
