"""The saddlepoint approximation to the density of a sample ACF. docs/method.md has the formulas."""

import math
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxacf.numerics.banded import BandedInverse, invert_banded, symmetric_product
from jaxacf.numerics.bfgs import Evaluation
from jaxacf.numerics.newton import Objective, minimise
from jaxacf.numerics.rounding import EPSILON, condition_bound
from jaxacf.numerics.small_matrix import toeplitz, unit_like
from jaxacf.numerics.status import first_cause
from jaxacf.numerics.tiling import map_tiles, rows_per_tile
from jaxacf.numerics.traces import first_traces, second_traces
from jaxacf.projection.accuracy import error_limit, judge
from jaxacf.series.autoregression import solve_yule_walker


class _Fit(NamedTuple):
    """An ACF with unit lag 0, and its AR model."""

    correlation: Float[Array, "lags tile"]
    filter: Float[Array, "lags tile"]
    variance: Float[Array, " tile"]


def saddlepoint(
    correlation: Float[Array, "*batch lags"], length: int, method: str
) -> tuple[Float[Array, "*batch"], Int[Array, "*batch"]]:
    """log p(r | H) + ½ log det (R / e), and a status, for ACFs r with unit lag 0.

    R is the covariance of the method's reference H, and e is the prediction-error variance of r.
    With that term the result is insensitive to rounding in e, and det R cancels in log J.
    """
    tile = tile_rows(length, correlation.shape[-1] - 1)
    return map_tiles(partial(_saddlepoint_tile, length, method), tile, correlation)


def tile_rows(length: int, order: int) -> int:
    """How many saddlepoints the default device should find at a time."""
    return rows_per_tile(row_bytes=8 * (length * (order + 80) + 60 * order**2))


def _saddlepoint_tile(
    length: int, method: str, correlation: Float[Array, "lags tile"]
) -> tuple[Float[Array, " tile"], Int[Array, " tile"]]:
    filter, reflection, variance, status = solve_yule_walker(correlation)
    objective = Objective(
        start=partial(_start, length, method),
        evaluate=partial(_evaluate, length, method),
        hessian=_hessian,
        tolerance=lambda fit: error_limit(condition_bound(fit.filter, fit.variance)),
    )
    minimum = minimise(objective, _Fit(correlation, filter, variance))

    lags = len(correlation)
    # The covariance of r is 2 H / (w w'), with w = (N, 2N, ..., 2N) and H taken along single lags.
    log_det_covariance = (
        minimum.log_det_hessian
        - 2 * _log_det_directions(reflection, variance)
        - 2 * lags * math.log(length)
        - (lags - 2) * math.log(2)
    )
    bulk = length * jnp.log(variance)
    value = (minimum.value - bulk - lags * math.log(2 * math.pi) - log_det_covariance) / 2
    status = first_cause(status, judge(minimum, condition_bound(filter, variance), length))
    return value, status


def _start(length: int, method: str, fit: _Fit) -> tuple[Array, Array]:
    # The first tilt is a multiple of the inverse AR spectrum. The white reference needs all of it.
    # The AR reference needs just enough to pull in the ends of the segment, which it leaves free.
    order = len(fit.filter) - 1
    multiple = 1 if method == "white" else math.sqrt(order / length) / 2
    unit = unit_like(fit.filter)
    large_length_hessian = (
        toeplitz(fit.correlation / fit.variance[None]) + unit[:, None] * unit[None]
    )
    return multiple / 2 * fit.filter, 2 * length * large_length_hessian


def _evaluate(length: int, method: str, fit: _Fit, point: Float[Array, "lags tile"]) -> Evaluation:
    unit = unit_like(point)
    directions = fit.filter / fit.variance[None]
    tilt = symmetric_product(directions, point)
    if method == "white":
        inverse, log_det = invert_banded(unit, unit[0], tilt - unit, length)
    else:
        inverse, log_det = invert_banded(fit.filter, fit.variance, tilt, length)
    # By the Yule-Walker equations, the data term x' Toeplitz(tilt) x is just 2 N point[0].
    offset = length if method == "white" else 0
    return Evaluation(
        value=2 * length * point[0] - offset - log_det,
        gradient=2 * length * unit - first_traces(inverse, directions),
        rounding=length * EPSILON * abs(tilt).max(axis=0),
        factors=inverse,
    )


def _hessian(fit: _Fit, inverse: BandedInverse) -> tuple[Array, Array]:
    return second_traces(inverse, fit.filter / fit.variance[None])


def _log_det_directions(
    reflection: Float[Array, "order tile"], variance: Float[Array, " tile"]
) -> Float[Array, " tile"]:
    """log det of the linear map from the search point to the tilt, which is Jury's determinant."""
    order = np.arange(1, len(reflection) + 1)[:, None]
    terms = (order + 1) // 2 * jnp.log1p(-reflection) + (order // 2 + 1) * jnp.log1p(reflection)
    return math.log(2) + terms.sum(axis=0) - (len(reflection) + 1) * jnp.log(variance)
