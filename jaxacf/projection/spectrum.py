"""The power spectrum as a stage, and the circular ACF that follows from it."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxacf.numerics.arguments import order_below, real_series, require_float64, whole_number
from jaxacf.numerics.status import Status, first_cause, flag, nan_unless_ok, where_rows
from jaxacf.projection.acf_basis import fit_basis
from jaxacf.projection.algebra.bins import mirror_counts
from jaxacf.projection.circular_family import circular_problem, precisions, solve_circular
from jaxacf.projection.density import circular_log_density
from jaxacf.projection.j_function import white_log_j
from jaxacf.projection.methods import check_method
from jaxacf.runtime import sizes
from jaxacf.runtime.dispatch import run_rows
from jaxacf.runtime.tiles import map_tiles
from jaxacf.series.acf import squared_dft
from jaxacf.series.autoregression import split_power, transform_rows


class Spectrum(NamedTuple):
    """|DFT|² at bins 0..N/2 with its log J, which is -inf where a real bin is zero."""

    spectrum: Float[Array, "*batch bins"]
    log_j: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


class SpectrumProjection(NamedTuple):
    """A circular ACF. Both values of log J are NaN where the status is not zero."""

    acf: Float[Array, "*batch lags"]
    log_j: Float[Array, "*batch"]  # of this stage alone, which is +inf where a real bin is zero
    status: Int[Array, "*batch"]
    log_j_from_samples: Float[Array, "*batch"]  # with the spectrum's own added; always finite


class MaximumEntropy(NamedTuple):
    """A spectrum on the scale of |DFT|², which is NaN where the status is not zero."""

    spectrum: Float[Array, "*batch bins"]
    status: Int[Array, "*batch"]


def power_spectrum(x: Float[ArrayLike, "*batch length"]) -> Spectrum:
    """The squared magnitude of each segment's DFT, and its exact log J. This needs float64.

    >>> result = jaxacf.power_spectrum([1.0, 2.0, 0.0, -2.0])
    >>> result.spectrum.tolist(), round(float(result.log_j), 3)
    ([1.0, 17.0, 1.0], 0.935)
    """
    require_float64("jaxacf.power_spectrum")
    return transform_rows(_power_spectrum, x, "x")


def _power_spectrum(x: Float[Array, "*batch length"]) -> Spectrum:
    finite = jnp.isfinite(x).all(axis=-1)
    spectrum = squared_dft(where_rows(finite, x.astype(float), 0))
    status = flag(Status.OK, ~(finite & jnp.isfinite(spectrum).all(axis=-1)), Status.NON_FINITE)
    spectrum, log_j = nan_unless_ok(status, (spectrum, _spectrum_log_j(spectrum, x.shape[-1])))
    return Spectrum(spectrum, log_j, status)


def _spectrum_log_j(spectrum: Float[Array, "*batch bins"], length: int) -> Float[Array, "*batch"]:
    real_bins = spectrum[..., np.flatnonzero(mirror_counts(length) == 1)]
    positive = real_bins > 0
    logs = jnp.where(positive, jnp.log(jnp.where(positive, real_bins, 1)), -jnp.inf)
    constant = spectrum.shape[-1] * math.log(length) - length / 2 * math.log(2 * math.pi)
    return constant + (logs + math.log(2 * math.pi / length)).sum(axis=-1) / 2


def project_spectrum(
    spectrum: Float[ArrayLike, "*batch bins"], order: int, *, length: int, correction: bool = False
) -> SpectrumProjection:
    """The circular ACF of a power spectrum, with log J. This needs JAX's float64 mode.

    Args:
        spectrum: |DFT|² at bins 0..N/2, unscaled, as `power_spectrum` gives it.
        order: The last lag, at most N/2.
        length: N, which the number of bins leaves open.
        correction: Add the saddlepoint's term of order 1/N.

    >>> jaxacf.project_spectrum([1.0, 17.0, 1.0], 1, length=4).acf.tolist()
    [2.25, 0.0]
    """
    require_float64("jaxacf.project_spectrum")
    powers, length = real_series(spectrum, "spectrum"), whole_number(length, "length", minimum=1)
    if powers.shape[-1] != length // 2 + 1:
        raise ValueError(f"{length} samples give {length // 2 + 1} bins, not {powers.shape[-1]}")
    check_method("circular", length, order := order_below(order, length))
    options = {"order": order, "length": length, "correction": bool(correction)}
    return run_rows(
        _project_spectrum, sizes.saddlepoint(length, order, "circular"), powers, **options
    )


def _project_spectrum(
    spectrum: Float[Array, "*batch bins"], order: int, length: int, correction: bool
) -> SpectrumProjection:
    status = flag(Status.OK, ~jnp.isfinite(spectrum).all(axis=-1), Status.NON_FINITE)
    status = flag(status, (spectrum < 0).any(axis=-1), Status.NOT_POSITIVE_DEFINITE)
    status = flag(status, (spectrum == 0).all(axis=-1), Status.SILENT)
    usable = where_rows(status == Status.OK, spectrum.astype(float), 1)
    acf = jnp.fft.irfft(usable / length, length)[..., : order + 1]
    power = acf[..., :1]
    value, found = circular_log_density(acf / power, usable / length / power, length, correction)
    total = white_log_j(value, length) - (length / 2 - order - 1) * jnp.log(power[..., 0])
    acf = where_rows(status == Status.SILENT, jnp.zeros_like(acf), nan_unless_ok(status, acf))
    status = first_cause(status, found)
    own, total = nan_unless_ok(status, (total - _spectrum_log_j(usable, length), total))
    return SpectrumProjection(acf, own, status, total)


def maximum_entropy_spectrum(acf: Float[ArrayLike, "*batch lags"], length: int) -> MaximumEntropy:
    """Of the spectra with this circular ACF, the one whose logarithm has the greatest mean.

    Its reciprocal is a sum of cosines, so it nears the AR spectrum as the length grows.

    >>> print(jaxacf.maximum_entropy_spectrum([1.0, 0.0], 4).spectrum.round(6))
    [4. 4. 4.]
    """
    require_float64("jaxacf.maximum_entropy_spectrum")
    lags, length = real_series(acf, "acf"), whole_number(length, "length", minimum=1)
    check_method("circular", length, order_below(lags.shape[-1] - 1, length))
    work = sizes.saddlepoint(length, lags.shape[-1] - 1, "circular")
    return run_rows(_maximum_entropy_spectrum, work, lags, length=length)


def _maximum_entropy_spectrum(acf: Float[Array, "*batch lags"], length: int) -> MaximumEntropy:
    def solve_tile(correlation: Float[Array, "lags tile"]) -> tuple[Array, Array]:
        problem = circular_problem(fit_basis(correlation), length)
        found = solve_circular(problem, length, correction=False)
        return 1 / precisions(problem, found.point, length), found.status

    correlation, power, status = split_power(acf.astype(float))
    tile = sizes.saddlepoint(length, acf.shape[-1] - 1, "circular").tile
    unit, found = map_tiles(solve_tile, tile, correlation)
    status = first_cause(status, found)
    return MaximumEntropy(nan_unless_ok(status, unit * length * power[..., None]), status)
