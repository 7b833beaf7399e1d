"""The biased sample autocorrelation."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxacf.numerics.arguments import order_below, real_series, require_float64, whole_number
from jaxacf.numerics.lagged import fft_size, lagged_products, pad_end
from jaxacf.numerics.status import Status, flag
from jaxacf.numerics.vector_sums import readable_in_place, with_vector_sums
from jaxacf.runtime.programs import on_host

_LAGS_PER_FFT_STAGE = 12  # Direct sums beat the FFT up to about this many times log2(length) lags.
_HOST_PIECE = 2**19  # values
_LARGEST_UNIT = 1e300  # XLA may divide by way of the reciprocal, which must not be subnormal.
_FAINTEST = 1e-290  # XLA reads subnormals as zero, which would distort any fainter segment.


def autocorrelation(
    x: Float[ArrayLike, "*batch length"],
    order: int,
    *,
    circular: bool = False,
    demean: bool = False,
) -> Float[Array, "*batch lags"]:
    """The biased autocorrelation r[k] = Σ_t x[t] x[t + k] / N, for k = 0..order.

    Args:
        x: Real samples, with time on the last axis. Integers are converted to floats.
        order: The last lag, less than N.
        circular: Take t + k modulo N instead of treating x as zero past its end.
        demean: Subtract each series' mean first. This needs JAX's float64 mode.

    >>> jaxacf.autocorrelation([1, 2, 3, 4], 2).tolist()
    [7.5, 5.0, 2.75]
    """
    if demean:
        require_float64("Removing the mean")

    def of(x: ArrayLike) -> Array:
        series = real_series(x, "x")
        options = {"order": order_below(order, series.shape[-1]), "circular": bool(circular)}
        if not demean:
            return with_vector_sums(_autocorrelation, series, **options)
        return with_vector_sums(_autocorrelation, _centred(series), **options).astype(series.dtype)

    if not (isinstance(x, np.ndarray | jax.Array) and x.ndim > 1 and on_host(x)):
        return of(x)
    # Fresh memory costs more than the ACF, so copies and partial sums are kept to small pieces.
    lags = whole_number(order, "order", minimum=0) + 1
    width = x.shape[-1] if demean or not readable_in_place(x) else lags
    rows = max(_HOST_PIECE // max(width * math.prod(x.shape[1:-1]), 1), 1)
    if len(x) <= 2 * rows:
        return of(x)
    batch, rows = np.asanyarray(x), 2 ** int(math.log2(rows))
    pieces = (of(batch[start : start + rows]) for start in range(0, len(batch), rows))
    return jnp.concatenate([jax.block_until_ready(piece) for piece in pieces])


@jax.jit
def _centred(x: Float[Array, "*batch length"]) -> Float[Array, "*batch length"]:
    return centre(x.astype(float))[0]


@partial(jax.jit, static_argnames=("order", "circular"))
def _autocorrelation(
    x: Float[Array, "*batch length"], order: int, circular: bool
) -> Float[Array, "*batch lags"]:
    sums = _linear_sums(x, order)
    if circular and order:
        # The products that wrap around involve only the two ends.
        ends = jnp.concatenate([x[..., -order:], x[..., :order]], axis=-1)
        halves = _linear_sums(pad_end(ends.reshape(*x.shape[:-1], 2, order), 1), order)
        sums += _linear_sums(ends, order) - halves.sum(axis=-2)
    return sums / x.shape[-1]


def _linear_sums(x: Float[Array, "*batch length"], order: int) -> Float[Array, "*batch lags"]:
    length = x.shape[-1]
    if order <= _LAGS_PER_FFT_STAGE * math.log2(length):
        return lagged_products(x, x, order)
    size = fft_size(length + order)
    return jnp.fft.irfft(squared_dft(x, size), size)[..., : order + 1]


def squared_dft(
    x: Float[Array, "*batch length"], size: int | None = None
) -> Float[Array, "*batch bins"]:
    """|DFT|² at the bins up to half the size."""
    transform = jnp.fft.rfft(x, size)
    return transform.real**2 + transform.imag**2


def centre(
    x: Float[Array, "*batch length"], observed: Bool[Array, "*batch length"] | None = None
) -> tuple[Float[Array, "*batch length"], Float[Array, "*batch"]]:
    """The samples less the mean of the observed ones, and that mean."""
    # Measuring from a sample makes a constant exactly zero, and keeps offsets out of the sum.
    origin = x[..., :1]
    if observed is not None:
        origin = jnp.take_along_axis(x, observed.argmax(axis=-1, keepdims=True), axis=-1)
    x = x - origin
    rest = x.mean(axis=-1, keepdims=True, where=observed)
    return x - rest, (origin + rest)[..., 0]


class Standardised(NamedTuple):
    """Segments scaled to unit power, so that their units can neither overflow nor underflow.

    A silent or non-finite segment is replaced by an impulse, which is safe to compute with.
    """

    samples: Float[Array, "*batch length"]
    correlation: Float[Array, "*batch lags"]  # the ACF of `samples`
    scale: Float[Array, "*batch"]  # the root mean square that was divided out
    acf: Float[Array, "*batch lags"]  # in the original units: zero if silent, NaN if non-finite
    status: Int[Array, "*batch"]


def standardise(
    x: Float[Array, "*batch length"], order: int, circular: bool = False
) -> Standardised:
    """Scale each float64 segment to unit power and take its ACF."""
    peak = lax.stop_gradient(jnp.where(jnp.isnan(x), jnp.inf, abs(x))).max(axis=-1, keepdims=True)
    status = flag(Status.OK, jnp.isinf(peak), Status.NON_FINITE)
    status = flag(status, peak < _FAINTEST, Status.SILENT)
    usable = status == Status.OK
    # The peak's exponent alone is a power of two, and dividing by that rounds nothing.
    unit = (jnp.where(usable, peak.clip(max=_LARGEST_UNIT), 1).view(jnp.int64) >> 52 << 52).view(
        float
    )
    impulse = lax.broadcasted_iota(jnp.int32, x.shape, x.ndim - 1) == 0
    bounded = jnp.where(usable, x, impulse) / unit
    acf = autocorrelation(bounded, order, circular=circular)
    root_power = jnp.sqrt(acf[..., :1])
    return Standardised(
        samples=bounded / root_power,
        correlation=acf / acf[..., :1],
        scale=(unit * root_power)[..., 0],
        acf=jnp.where(usable, acf * unit * unit, jnp.where(status == Status.SILENT, 0, jnp.nan)),
        status=status[..., 0],
    )
