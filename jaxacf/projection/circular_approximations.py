"""The circular ACF's log J by two approximations that need no search."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxacf.numerics.rounding import too_predictable
from jaxacf.numerics.status import Status, flag
from jaxacf.projection.acf_basis import fit_basis
from jaxacf.projection.circular_family import approximate_circular, circular_problem
from jaxacf.projection.j_function import Projection, check_segments, in_original_units, white_log_j
from jaxacf.runtime import sizes
from jaxacf.runtime.dispatch import run_rows
from jaxacf.runtime.tiles import map_tiles
from jaxacf.series.acf import squared_dft, standardise


def project_circular_clt(x: Float[ArrayLike, "*batch length"], order: int) -> Projection:
    """As `project(method="circular")`, with a Gaussian for the ACF under its own AR spectrum."""
    return _approximate("clt", x, order)


def project_circular_ml(x: Float[ArrayLike, "*batch length"], order: int) -> Projection:
    """As `project(method="circular")`, from the circular AR likelihood and its Fisher information.

    Levinson's model stands in for the maximum of that likelihood.
    """
    return _approximate("ml", x, order)


def _approximate(form: str, x: Float[ArrayLike, "*batch length"], order: int) -> Projection:
    segments, order = check_segments(f"jaxacf.project_circular_{form}", x, order, "circular")
    work = sizes.saddlepoint(segments.shape[-1], order, "circular")
    return run_rows(_project, work, segments, order=order, form=form)


def _project(x: Float[Array, "*batch length"], order: int, form: str) -> Projection:
    length = x.shape[-1]

    def approximate(correlation: Array, spectrum: Array) -> tuple[Array, Array]:
        basis = fit_basis(correlation)
        value = approximate_circular(circular_problem(basis, length, spectrum), length, form)
        imprecise = too_predictable(basis.condition, length) | ~jnp.isfinite(value)
        return value, flag(basis.status, imprecise, Status.ILL_CONDITIONED)

    segments = standardise(x.astype(float), order, circular=True)
    inputs = segments.correlation, squared_dft(segments.samples) / length
    value, status = map_tiles(
        approximate, sizes.saddlepoint(length, order, "circular").tile, *inputs
    )
    return Projection(
        segments.acf, *in_original_units(segments, white_log_j(value, length), status)
    )
