"""The signals that have a given ACF, in coordinates that the saddlepoint's tilt makes white.

Tilting the reference changes nothing once the ACF is given, and centres it on that ACF.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxacf.numerics.lagged import fft_size
from jaxacf.numerics.small_matrix import unit_like
from jaxacf.projection.acf_basis import Basis
from jaxacf.projection.algebra.band_factor import factor_band
from jaxacf.projection.algebra.banded import symmetric_product
from jaxacf.projection.algebra.bins import mirror_counts
from jaxacf.projection.circular_family import circular_problem, precisions, solve_circular
from jaxacf.projection.level_set import Surface
from jaxacf.projection.linear_family import Linear, solve_linear
from jaxacf.series.acf import squared_dft
from jaxacf.series.lattice import convolve

# A surface, the map from its points to samples, and the saddlepoint's status.
Found = tuple[Surface, Callable[[Array], Float[Array, "tile length"]], Int[Array, " tile"]]


def linear_surface(basis: Basis, reference: Basis | None, length: int) -> Found:
    """For the non-circular ACF, under an AR reference or under white noise."""
    solution = solve_linear(Linear(basis, reference), length, correction=False)
    tilt, order = symmetric_product(basis.directions, solution.point), len(basis.filter) - 1
    if reference is None:
        factor = factor_band(0 * tilt, basis.variance, tilt, length)
    else:
        factor = factor_band(reference.filter, reference.variance, tilt, length)

    size = fft_size(length + order)
    response = jnp.fft.rfft(basis.directions.T, size)

    def filtered(x: Float[Array, "tile length"], filter: Array) -> Float[Array, "tile longer"]:
        return convolve(filter, jnp.pad(x, [(0, 0), (order, order)]).T).T

    # Form k is the correlation at lag k between the samples and their prediction errors.
    def excess(x: Float[Array, "tile length"]) -> Float[Array, "tile lags"]:
        sums = jnp.fft.irfft(squared_dft(x, size) * response, size)
        return sums[:, : order + 1] - length * unit_like(tilt).T

    def gradients(x: Float[Array, "tile length"]) -> Float[Array, "tile lags length"]:
        forward, backward = filtered(x, basis.directions), filtered(x, basis.directions[::-1])
        return jnp.stack(
            [
                forward[:, k:][:, :length] + backward[:, order - k :][:, :length]
                for k in range(order + 1)
            ],
            axis=1,
        )

    surface = Surface(
        colour=lambda white: factor.colour(white.T).T,
        colour_transposed=lambda x: factor.colour_transposed(x.T).T,
        excess=excess,
        gradients=gradients,
    )
    return surface, lambda x: x, solution.status


def circular_surface(basis: Basis, length: int) -> Found:
    """For the circular ACF, in the orthonormal basis of cosines and then sines."""
    problem = circular_problem(basis, length)
    solution = solve_circular(problem, length, correction=False)
    counts = mirror_counts(length)
    bins = np.r_[np.arange(len(counts)), np.flatnonzero(counts == 2)]
    scales = lax.rsqrt(precisions(problem, solution.point, length))[bins].T[:, None]
    lags = jnp.arange(len(basis.filter))[:, None]
    angles = lags * jnp.asarray(bins)[None] % length * (2 * np.pi / length)
    real, imaginary = problem.directions[:, bins].transpose(0, 2, 1)[:, :, None]
    diagonals = 2 * (real * jnp.cos(angles)[None] + imaginary * jnp.sin(angles)[None])

    def to_samples(x: Float[Array, "tile length"]) -> Float[Array, "tile length"]:
        cosines, sines = jnp.split(x, [len(counts)], axis=1)
        transform = cosines + 1j * jnp.zeros_like(cosines).at[:, bins[len(counts) :]].set(sines)
        return jnp.fft.irfft(transform * np.sqrt(length / counts)[None], length)

    surface = Surface(
        colour=lambda white: white * scales,
        colour_transposed=lambda x: x * scales,
        excess=lambda x: jnp.einsum("rkn,rn->rk", diagonals, x**2) - problem.observed.T,
        gradients=lambda x: 2 * diagonals * x[:, None],
    )
    return surface, to_samples, solution.status
