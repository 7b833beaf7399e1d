"""The exact Gaussian likelihood of an ARMA process."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxacf.numerics.arguments import real_series
from jaxacf.numerics.status import Status, flag
from jaxacf.runtime.dispatch import block_rows, on_all_cores
from jaxacf.runtime.tiles import map_tiles, rows_per_tile
from jaxacf.series.arma import Coefficients, Process, Scalars, check_process
from jaxacf.series.kalman import Whitened, whiten_complete, whiten_with_gaps
from jaxacf.series.lattice import monic, step_down

_CPU_ROWS = 256
_BLOCK_SAMPLES = 2**18


def arma_logpdf(
    x: Float[ArrayLike, "*#batch length"],
    *,
    ar: Coefficients = (),
    ma: Coefficients = (),
    noise_variance: Scalars = 1.0,
    mean: Scalars = 0.0,
) -> Float[Array, "*batch"]:
    """The exact log-density of each series under a stationary Gaussian ARMA model.

    With y = x - mean, y[t] = Σ ar[k-1] y[t-k] + e[t] + Σ ma[k-1] e[t-k], as in R and statsmodels.
    The MA part need not be invertible. The result is -inf where the AR part is not stationary or
    the variance is not positive. This needs JAX's float64 mode.

    Args:
        x: Real series, with time on the last axis. NaN marks a missing sample.
        ar: AR coefficients on the last axis. The batch axes of all arguments broadcast.
        ma: MA coefficients on the last axis.
        noise_variance: The variance of e.
        mean: The mean of x. For a mean that varies in time, subtract it from x.

    >>> round(float(jaxacf.arma_logpdf([0.3, np.nan, -0.4, 1.0], ar=[0.5], ma=[0.2])), 4)
    -4.115
    """
    process = check_process("jaxacf.arma_logpdf", ar, ma, noise_variance, mean)
    series = real_series(x, "x")
    length, count = series.shape[-1], math.prod(process.batch_shape(series.shape[:-1]))
    block = block_rows(length, _tile_rows(length, process), _BLOCK_SAMPLES)
    if count < 2 * block:  # Threads would cost more than they save.
        return _arma_logpdf(series, process)
    ar, ma, variance, mean = process
    return on_all_cores(_of_rows, block, series, ar, ma, variance[..., None], mean[..., None])


def _tile_rows(length: int, process: Process) -> int:
    p, q = process.ar.shape[-1], process.ma.shape[-1]
    return rows_per_tile(row_bytes=8 * length * (8 + q * q) + 32 * max(p, q) ** 2, cpu=_CPU_ROWS)


@jax.jit
def _of_rows(x: Array, ar: Array, ma: Array, variance: Array, mean: Array) -> Array:
    return _arma_logpdf(x, Process(ar, ma, variance[..., 0], mean[..., 0]))


@jax.jit
def _arma_logpdf(x: Float[Array, "*#batch length"], process: Process) -> Float[Array, "*batch"]:
    ar, ma, variance, mean = process.broadcast(x.shape[:-1])
    parameters = jnp.concatenate([ar, ma, variance[..., None], mean[..., None]], axis=-1)
    x = jnp.expand_dims(x.astype(float), tuple(range(parameters.ndim - x.ndim)))
    tile = _tile_rows(x.shape[-1], process)
    return map_tiles(partial(_logpdf_tile, ar.shape[-1]), tile, x, parameters)[0]


def _logpdf_tile(
    p: int, x: Float[Array, "length tile"], parameters: Float[Array, "size tile"]
) -> tuple[Float[Array, " tile"], Int[Array, " tile"]]:
    ar, ma, variance, mean = parameters[:p], parameters[p:-2], parameters[-2], parameters[-1]
    lattice = step_down(monic(-ar))
    exists = lattice.stationary & (variance > 0)

    samples = ((jnp.where(jnp.isnan(x), 0, x) - mean[None]) * lax.rsqrt(variance)[None])[:, None]
    has_gap = jnp.isnan(x.sum(axis=0))

    def log_density(whitened: Whitened, count: Array | int) -> Array:
        constant = count * (math.log(2 * math.pi) + jnp.log(variance))
        return -(constant + whitened.log_det + whitened.gram[0, 0]) / 2

    @jax.checkpoint  # Otherwise reverse mode would fill this branch's storage even when unused.
    def redo_gaps(value: Array) -> Array:
        observed = ~jnp.isnan(x)
        whitened = whiten_with_gaps(ar, ma, lattice, samples, observed)
        return jnp.where(has_gap, log_density(whitened, observed.sum(axis=0)), value)

    value = log_density(whiten_complete(ar, ma, lattice, samples), len(x))
    value = lax.cond(has_gap.any(), redo_gaps, lambda value: value, value)
    undefined = jnp.isnan(parameters).any(axis=0)
    value = jnp.where(exists | undefined, value, -jnp.inf)
    return value, flag(Status.OK, ~jnp.isfinite(value), Status.NON_FINITE)
