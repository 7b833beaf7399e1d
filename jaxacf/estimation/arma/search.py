"""Maximising an ARMA likelihood over the coefficients, with the mean and variance solved for."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxacf.estimation.arma.starts import Starts, spread_starts, yule_walker_start
from jaxacf.numerics.descent import Descent, Landscape, descend
from jaxacf.numerics.roots import minimum_phase
from jaxacf.numerics.rounding import EPSILON, LOOSEST_LIMIT, MARGIN, condition_bound
from jaxacf.numerics.small_matrix import dot
from jaxacf.numerics.status import Status, flag
from jaxacf.runtime.loops import STORED_VALUES
from jaxacf.runtime.tiles import rows_per_tile
from jaxacf.series.kalman import Whitened, whiten_complete, whiten_with_gaps
from jaxacf.series.lag_sums import LagSums, lag_sums, whiten_sums
from jaxacf.series.lattice import Lattice, monic, step_down

_CPU_SUMS_TILE = 64
_CPU_FILTER_TILE = 64
_CPU_BLOCK = 2048


class Problem(NamedTuple):
    """What a batch of fits has in common."""

    length: int
    ar_order: int
    ma_order: int
    fit_mean: bool
    gaps: bool

    @property
    def by_lag_sums(self) -> bool:
        """Whether the samples need to be read only once."""
        return self.ma_order == 0 and not self.gaps

    @property
    def tile(self) -> int:
        """How many likelihoods to evaluate at a time, given what a Hessian has to store."""
        size = self.ar_order + self.ma_order + 1
        if self.by_lag_sums:
            return rows_per_tile(64 * (self.length + size**3), cpu=_CPU_SUMS_TILE)
        state = 2 * max(self.ar_order * self.gaps, self.ma_order) ** 2 + 2 * size + 4
        stored = min(self.length * state, STORED_VALUES) + size**3
        return rows_per_tile(32 * (self.length + size * stored), cpu=_CPU_FILTER_TILE)

    @property
    def block(self) -> int:
        """How many series to fit together. Searches of unequal length need more than a tile."""
        if self.by_lag_sums:
            return self.tile
        size = self.ar_order + self.ma_order
        return max(rows_per_tile(48 * self.length + 500 * size**2, cpu=_CPU_BLOCK), self.tile)


class Series(NamedTuple):
    """Samples of unit power, which are zero in any gap."""

    samples: Float[Array, "length tile"]
    observed: Bool[Array, "length tile"]
    correlation: Float[Array, "lags tile"]
    free: Float[Array, "size tile"]  # 1 for a coefficient to fit, and 0 for one held at zero


class Profile(NamedTuple):
    """The best mean and noise variance for given coefficients."""

    mean: Float[Array, " tile"]
    noise_variance: Float[Array, " tile"]
    mean_information: Float[Array, " tile"]


def maximise(
    problem: Problem, series: Series, status: Int[Array, " tile"]
) -> tuple[Descent, Int[Array, " tile"]]:
    """Fit the coefficients (ar, ma) of the rows whose status is ok, and update that status.

    The value is minus the log-likelihood, and the by-product is a `Profile`.
    """
    canonical, wanted = partial(_invertible, problem.ar_order), status == Status.OK
    if problem.by_lag_sums:
        data = lag_sums(series.samples, series.correlation), series.correlation, series.free
        evaluate, starts = partial(_from_sums, problem), partial(_sums_start, problem)
        found = descend(Landscape(evaluate, starts, canonical, problem.tile), data, wanted)
        # The samples themselves give the height of the maximum with half the loss of digits.
        value, _, profile = _from_samples(problem, series, found.point)
        found = found._replace(there=found.there._replace(value=value, extra=profile))
    else:
        evaluate, starts = partial(_from_samples, problem), partial(_samples_starts, problem)
        found = descend(Landscape(evaluate, starts, canonical, problem.tile), series, wanted)
    precise = (MARGIN * found.there.rounding <= LOOSEST_LIMIT) & jnp.isfinite(found.there.value)
    status = flag(status, ~precise, Status.ILL_CONDITIONED)
    return found, flag(status, ~found.converged, Status.NOT_CONVERGED)


def _from_samples(
    problem: Problem, series: Series, point: Float[Array, "size tile"]
) -> tuple[Array, Array, Profile]:
    ar, ma = jnp.split(point * series.free, [problem.ar_order])
    lattice = step_down(monic(-ar))
    columns = jnp.stack([series.samples] + [jnp.ones_like(series.samples)] * problem.fit_mean, 1)
    count: Any = len(columns)
    if problem.gaps:
        whitened = whiten_with_gaps(ar, ma, lattice, columns, series.observed)
        count = series.observed.sum(axis=0)
    else:
        whitened = whiten_complete(ar, ma, lattice, columns)
    value, profile = _concentrate(whitened, lattice, count, problem.fit_mean)
    rounding = count * EPSILON * jnp.sqrt(condition_bound(monic(ar), profile.noise_variance))
    return value + _hold(point, series.free), rounding, profile


def _from_sums(
    problem: Problem, data: tuple[LagSums, Array, Array], point: Array
) -> tuple[Array, Array, Profile]:
    (sums, _, free), length = data, problem.length
    ar = point * free
    lattice = step_down(monic(-ar))
    whitened = whiten_sums(ar, lattice, sums, length)
    value, profile = _concentrate(whitened, lattice, length, problem.fit_mean)
    rounding = length * EPSILON * abs(condition_bound(monic(ar), profile.noise_variance))
    return value + _hold(point, free), rounding, profile


def _concentrate(
    whitened: Whitened, lattice: Lattice, count: Array | int, fit_mean: bool
) -> tuple[Float[Array, " tile"], Profile]:
    gram = whitened.gram
    mean = gram[0, -1] / gram[-1, -1] if fit_mean else jnp.zeros_like(whitened.log_det)
    variance = (gram[0, 0] - mean * gram[0, -1]) / count
    value = (count * (jnp.log(2 * np.pi * variance) + 1) + whitened.log_det) / 2
    profile = Profile(mean, variance, gram[-1, -1] / variance)
    return jnp.where(lattice.stationary, value, jnp.inf), profile


def _hold(point: Float[Array, "size tile"], free: Float[Array, "size tile"]) -> Array:
    """Keeps the Hessian regular in the coefficients that a lower order leaves out."""
    return dot(point * (1 - free), point) / 2


def _sums_start(problem: Problem, data: tuple[LagSums, Array, Array]) -> Starts:
    return yule_walker_start(*data, problem.length)


def _samples_starts(problem: Problem, series: Series) -> Starts:
    count = series.observed.sum(axis=0)
    return spread_starts(series.correlation, series.free, problem.ar_order, count)


def _invertible(ar_order: int, point: Float[Array, "size tile"]) -> Float[Array, "size tile"]:
    """The model of the same likelihood whose MA part is invertible."""
    if ar_order == len(point):
        return point
    filter = monic(point[ar_order:])
    return point.at[ar_order:].set(minimum_phase(filter, ~step_down(filter).stationary)[1:])
