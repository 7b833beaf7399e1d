"""A segment's ACF together with its log J."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxacf.numerics.arguments import order_below, real_series, require_float64
from jaxacf.numerics.cores import on_all_cores
from jaxacf.numerics.lagged import fft_size, lagged_products
from jaxacf.numerics.status import Status, first_cause, nan_unless_ok, where_rows
from jaxacf.projection.maximum_likelihood import fitted_acf
from jaxacf.projection.methods import check_method
from jaxacf.projection.saddlepoint import saddlepoint
from jaxacf.series.acf import Standardised, standardise
from jaxacf.series.autoregression import levinson, weigh


class Projection(NamedTuple):
    """Features with their log J, which is NaN where the status is not zero."""

    acf: Float[Array, "*batch lags"]
    log_j: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


def project(x: Float[ArrayLike, "*batch length"], order: int, *, method: str = "ar") -> Projection:
    """The biased ACF r of each segment, and log J = log p(x | H) - log p(r | H).

    For any density g of the ACF, log J + log g(r) is a log-density of the samples.
    This needs JAX's float64 mode.

    Args:
        x: Real segments, with time on the last axis.
        order: The last lag, less than the segment length.
        method: The reference H: "ar" is the AR process fitted to r, and "white" is white noise
            of variance r[0]. With "ml", r is instead the ACF of the exact maximum-likelihood AR
            model, and H is that model.

    >>> result = jaxacf.project([3.0, 1.0, -4.0, 1.0, 5.0, -9.0, 2.0, 6.0], 1)
    >>> result.acf.round(3).tolist(), round(float(result.log_j), 3), int(result.status)
    ([21.625, -6.375], -17.081, 0)
    """
    require_float64("jaxacf.project")
    segments = real_series(x, "x")
    order = order_below(order, segments.shape[-1])
    check_method(method, segments.shape[-1], order)
    return on_all_cores(_project, segments, order=order, method=method)


@partial(jax.jit, static_argnames=("order", "method"))
def _project(x: Float[Array, "*batch length"], order: int, method: str) -> Projection:
    feature, log_j, status = project_standardised(standardise(x.astype(float), order), method)
    return Projection(feature.acf, log_j, status)


def project_standardised(
    segments: Standardised, method: str
) -> tuple[Standardised, Float[Array, "*batch"], Int[Array, "*batch"]]:
    """The method's ACF, its log J in the segments' original units, and the status."""
    length, lags = segments.samples.shape[-1], segments.correlation.shape[-1]
    if method == "ml":
        acf, at_unit_power, status = fitted_acf(segments.samples, lags - 1)
        feature = _with_acf(segments, acf, status)
    else:
        feature, (at_unit_power, status) = segments, _saddlepoint_log_j(segments, method)
    status = first_cause(segments.status, status)
    value = at_unit_power - (length - 2 * lags) * jnp.log(segments.scale)
    return feature, nan_unless_ok(status, value), status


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


def _saddlepoint_log_j(
    segments: Standardised, method: str
) -> tuple[Float[Array, "*batch"], Int[Array, "*batch"]]:
    length = segments.samples.shape[-1]
    log_density, status = saddlepoint(segments.correlation, length, method)
    model = levinson(segments.correlation)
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
    length = samples.shape[-1]
    size = fft_size(length + filter.shape[-1])
    residual = jnp.fft.rfft(samples, size) * jnp.fft.rfft(filter, size)
    bins = np.arange(size // 2 + 1)
    mirror_count = np.where(2 * bins % size == 0, 1, 2)
    return weigh(residual.real**2 + residual.imag**2, mirror_count) / (size * length)


def _edge_energy(
    samples: Float[Array, "*batch length"], filter: Float[Array, "*batch lags"]
) -> Float[Array, "*batch"]:
    """e (N - x'R⁻¹x): the energy that the filter rings out past the segment's two ends."""
    lags = filter.shape[-1]
    ends = jnp.stack([samples[..., :lags], samples[..., : -lags - 1 : -1]])
    return jnp.sum(lagged_products(ends, filter[None], lags - 1)[..., 1:] ** 2, axis=(0, -1))
