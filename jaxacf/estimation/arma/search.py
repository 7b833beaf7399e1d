"""Maximising an ARMA likelihood over the coefficients, with the mean and variance solved for."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxacf.estimation.arma.starts import Starts, spread_starts, yule_walker_start
from jaxacf.numerics.descent import Descent, Landscape, descend
from jaxacf.numerics.roots import minimum_phase
from jaxacf.numerics.rounding import EPSILON, LOOSEST_LIMIT, MARGIN, condition_bound
from jaxacf.numerics.small_matrix import dot
from jaxacf.numerics.status import Status, flag
from jaxacf.runtime import sizes
from jaxacf.runtime.loops import Length
from jaxacf.series.kalman import Whitened, whiten_complete, whiten_with_gaps
from jaxacf.series.lag_sums import LagSums, lag_sums, whiten_sums
from jaxacf.series.lattice import Lattice, monic, step_down


class Problem(NamedTuple):
    """What a batch of fits has in common."""

    length: Length
    ar_order: int
    ma_order: int
    fit_mean: bool
    gaps: bool

    @property
    def by_lag_sums(self) -> bool:
        """Whether the samples need to be read only once."""
        return self.ma_order == 0 and not self.gaps


class Series(NamedTuple):
    """Samples of unit power, which are zero in any gap. A whole tile of fits can share them."""

    samples: Float[Array, "time #tile"]
    observed: Bool[Array, "time #tile"]
    correlation: Float[Array, "lags #tile"]
    free: Float[Array, "size tile"]  # 1 for a coefficient to fit, and 0 for one held at zero


class _Samples(NamedTuple):
    columns: Float[Array, "time columns #tile"]  # the samples, and ones for the mean
    observed: Bool[Array, "time #tile"]
    observations: Int[Array, " #tile"]
    free: Float[Array, "size tile"]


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
    length, p, q, fit_mean, gaps = problem
    x, observed, correlation, free = series
    columns = jnp.stack([x] + [jnp.ones_like(x)] * fit_mean, 1)
    samples = _Samples(columns, observed, observed.sum(axis=0), free)
    correlation = jnp.broadcast_to(correlation, (len(correlation), len(status)))
    # A loop that stops at run time has no reverse mode.
    forward = not (isinstance(length, int) or problem.by_lag_sums)
    tile = sizes.evaluation(len(x), p, q, gaps, shared=forward and x.shape[1] == 1).tile

    def search(evaluate: Any, data: Any, starts: Starts) -> Descent:
        landscape = Landscape(partial(evaluate, problem), partial(_invertible, p), tile, forward)
        return descend(landscape, data, lax.stop_gradient(starts), status == Status.OK)

    if problem.by_lag_sums:
        sums = lag_sums(x, series.correlation, length)
        found = search(_from_sums, (sums, free), yule_walker_start(sums, correlation, free, length))
        # The samples themselves give the height of the maximum with half the loss of digits.
        value, _, profile = _from_samples(problem, samples, found.point)
        found = found._replace(there=found.there._replace(value=value, extra=profile))
    else:
        found = search(
            _from_samples, samples, spread_starts(correlation, free, p, samples.observations)
        )
    precise = (MARGIN * found.there.rounding <= LOOSEST_LIMIT) & jnp.isfinite(found.there.value)
    status = flag(status, ~precise, Status.ILL_CONDITIONED)
    return found, flag(status, ~found.converged, Status.NOT_CONVERGED)


def _from_samples(
    problem: Problem, samples: _Samples, point: Float[Array, "size tile"]
) -> tuple[Array, Array, Profile]:
    columns, observed, count, free = samples
    ar, ma = jnp.split(point * free, [problem.ar_order])
    lattice = step_down(monic(-ar))
    if problem.gaps:
        whitened = whiten_with_gaps(ar, ma, lattice, columns, observed, problem.length)
    else:
        whitened = whiten_complete(ar, ma, lattice, columns, problem.length)
    value, profile = _concentrate(whitened, lattice, count, problem.fit_mean)
    rounding = count * EPSILON * jnp.sqrt(condition_bound(monic(ar), profile.noise_variance))
    return value + _hold(point, free), rounding, profile


def _from_sums(
    problem: Problem, data: tuple[LagSums, Array], point: Array
) -> tuple[Array, Array, Profile]:
    (sums, free), length = data, problem.length
    ar = point * free
    lattice = step_down(monic(-ar))
    whitened = whiten_sums(ar, lattice, sums, length)
    value, profile = _concentrate(whitened, lattice, length, problem.fit_mean)
    rounding = length * EPSILON * abs(condition_bound(monic(ar), profile.noise_variance))
    return value + _hold(point, free), rounding, profile


def _concentrate(
    whitened: Whitened, lattice: Lattice, count: Length, fit_mean: bool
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


def _invertible(ar_order: int, point: Float[Array, "size tile"]) -> Float[Array, "size tile"]:
    """The model of the same likelihood whose MA part is invertible."""
    if ar_order == len(point):
        return point
    filter = monic(point[ar_order:])
    return point.at[ar_order:].set(minimum_phase(filter, ~step_down(filter).stationary)[1:])
