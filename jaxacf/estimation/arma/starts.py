"""Where to start looking for the maxima of an ARMA likelihood."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxacf.estimation.arma.information import information_rate
from jaxacf.numerics.descent import Starts
from jaxacf.numerics.small_matrix import dot, invert, matvec, outer, pad_rows, shift, unit_like
from jaxacf.runtime.loops import Length
from jaxacf.series.autoregression import solve_yule_walker
from jaxacf.series.lag_sums import LagSums
from jaxacf.series.lattice import monic, multiply_filters, step_down, step_up

# Local maxima differ mostly in where poles and zeros nearly cancel. These are such factors of the
# AR and MA filters: real roots near each end of the band, and complex pairs across it.
_CANCELLING = [
    *(([1, sign * 0.95], [1, sign * 0.99]) for sign in (-1, 1)),
    *(([1, sign * 0.6],) * 2 for sign in (-1, 1)),
    *(([1, -1.8 * math.cos(angle), 0.81],) * 2 for angle in (0.8, 1.6, 2.4)),
]
_RIDGE = 0.1  # The information is singular where a pole and a zero cancel.


def starting_lags(ar_order: int, ma_order: int) -> int:
    """The last lag of the ACF that the starts use."""
    return 2 * (ar_order + ma_order) + 10 if ma_order else ar_order


def yule_walker_start(
    sums: LagSums,
    correlation: Float[Array, "lags tile"],
    free: Float[Array, "p tile"],
    length: Length,
) -> Starts:
    """One point with a rough Hessian, from which the first step is nearly least squares."""
    filter = step_up(solve_yule_walker(correlation)[1] * free)
    energy = dot(filter, matvec(sums.products, filter))
    hessian = sums.products[1:, 1:] * (length / energy)[None, None]
    return -filter[1:], _among_free(hessian, free)


def spread_starts(
    correlation: Float[Array, "lags tile"], free: Float[Array, "size tile"], p: int, count: Array
) -> Starts:
    """A regression, and AR fits of lower order with nearly cancelling factors put in."""
    size, tile = free.shape
    filter, reflection, variance, _ = solve_yule_walker(correlation)
    # All the starts go side by side in one tile. The first has no factors.
    factors = [([1.0], [1.0]), *(pair for pair in _CANCELLING if len(pair[1]) <= size - p + 1)]
    padded = np.array([[np.pad(f, (0, 3 - len(f))) for f in pair] for pair in factors])
    poles, zeros = (jnp.repeat(part, tile, axis=-1) for part in padded.transpose(1, 2, 0))
    degrees = np.repeat([len(pair[0]) - 1 for pair in factors], tile)
    reflection, all_free, count = (
        jnp.tile(part, len(factors))
        for part in (reflection[:p], free, jnp.broadcast_to(count, (tile,)))
    )
    kept = np.arange(p)[:, None] + degrees[None] < all_free[:p].sum(axis=0)[None]
    ar = -multiply_filters(poles, step_up(reflection * kept))[1:]
    points = jnp.concatenate([ar, pad_rows(zeros[1:], size - p)]) * all_free
    if size > p:
        regressed = _regress(correlation, filter, variance, free, p)
        usable = step_down(monic(-regressed[:p])).stationary
        points = jnp.hstack(
            [jnp.where(usable[None], regressed, points[:, :tile]), points[:, tile:]]
        )

    ar, ma = jnp.split(points, [p])
    rate = information_rate(ar, jnp.where(step_down(monic(ma)).stationary[None], ma, 0))
    hessians = (rate + _RIDGE * np.eye(size)[..., None]) * count[None, None]
    return points, _among_free(hessians, all_free)


def _regress(
    correlation: Float[Array, "lags tile"],
    filter: Float[Array, "lags tile"],
    variance: Float[Array, " tile"],
    free: Float[Array, "size tile"],
    p: int,
) -> Float[Array, "size tile"]:
    """Hannan and Rissanen's regression on past samples and on a long AR model's past noise."""
    q = len(free) - p

    def respond(rest: Array, _: None) -> tuple[Array, Array]:
        return shift(rest - rest[:1] * filter, -1), rest[0] * variance

    with_noise = lax.scan(respond, unit_like(filter), length=q + 1)[1]  # E x[t] e[t - lag]
    sample_lags, noise_lags = np.arange(p + 1)[:, None], np.arange(1, q + 1)[None]
    apart = noise_lags - sample_lags
    mixed = with_noise[apart.clip(0)] * (apart >= 0)[..., None]
    samples = correlation[abs(sample_lags - sample_lags.T)]
    noise = np.eye(q)[..., None] * variance[None, None]
    moments = jnp.concatenate(
        [jnp.hstack([samples, mixed]), jnp.hstack([mixed.swapaxes(0, 1), noise])]
    )
    return matvec(invert(_among_free(moments[1:, 1:], free))[0], moments[0, 1:] * free)


def _among_free(matrix: Float[Array, "size size tile"], free: Float[Array, "size tile"]) -> Array:
    """The matrix with the identity in the rows and columns of held coefficients."""
    return matrix * outer(free, free) + np.eye(len(free))[..., None] * (1 - free)[None]
