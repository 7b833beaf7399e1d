"""Traces of a banded inverse W against Toeplitz matrices: the derivatives of log det Q.

X_k is the symmetric Toeplitz matrix with x'X_k x = 2 Σ_n (a * x)[n] x[n - k], for a filter a that
whitens W. Along these directions the second derivatives have the condition number of the ACF;
along single lags they would have its square. docs/method.md derives what follows.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from jaxacf.numerics.lagged import fft_size
from jaxacf.numerics.small_matrix import diagonal_cumsum, matvec, pad_rows, shift, toeplitz
from jaxacf.projection.algebra.banded import BandedInverse

# The displacement of W is made of two even vectors (0, 1) and two odd ones (2, 3). Its square has
# six distinct terms, each a weight times one pair of these vectors times a partner pair.
_PAIRS = [(0, 0), (1, 1), (0, 1), (0, 2), (1, 3), (0, 3)]
_PARTNERS = [(2, 2), (3, 3), (2, 3), (0, 2), (1, 3), (1, 2)]
_WEIGHTS = np.array([2.0, 2.0, 4.0, -2.0, -2.0, -4.0])[None, :, None]
_PARITY = np.sign(_WEIGHTS)


def first_traces(
    inverse: BandedInverse, filter: Float[Array, "lags tile"]
) -> Float[Array, "lags tile"]:
    """tr(W X_k) for each k."""
    lags, length = len(filter), len(inverse.generators) - 1
    size = fft_size(length + lags)
    generators = pad_rows(inverse.generators, size).T
    weights = np.stack([np.ones(size), length / 2 - np.arange(size)])[:, None, None]
    plain, ramped = jnp.fft.rfft(generators[None] * weights)
    spectrum = 2 * _total(
        _mix(inverse, plain.real) * ramped.real + _mix(inverse, plain.imag) * ramped.imag, axis=1
    )
    diagonal_sums = jnp.fft.irfft(spectrum, size)[:, :lags].T
    return 2 * matvec(toeplitz(diagonal_sums), filter)


def second_traces(
    inverse: BandedInverse, filter: Float[Array, "lags tile"]
) -> tuple[Float[Array, "lags lags tile"], Float[Array, " tile"]]:
    """tr(W X_j W X_k) for each j and k, and a rough bound on the rounding error of an entry.

    With u a pair and v its partner, both filtered by a, each of the six terms adds
    -Σ_n |n - j| u[n] (v[n - j + k] ± v[j - n + k]), taking the sign of the pair's parity.
    """
    order, length = len(filter) - 1, len(inverse.generators) - 1
    size = 2 * fft_size(length + order + 1)
    pairs, partners = _pair_spectra(inverse, size)
    # Filtering before anything is squared is what keeps the rounding error small.
    response = jnp.fft.rfft(filter.T, size)
    u, v = (jnp.fft.irfft(spectra * response[:, None], size) for spectra in (pairs, partners))

    # Away from its kinks, |n - j| is |n| - j sign(n), which makes the sums plain correlations.
    n = np.fft.ifftshift(np.arange(size) - size // 2)[None, None]
    sign = np.where(n < 0, -1.0, 1.0)
    weighted = jnp.fft.rfft(u[None] * np.stack([sign * n, sign]))
    cross = _total(weighted.conj() * partners[None], axis=2)
    both_ways = cross[:, None] * jnp.stack([response, response.conj()])[None]
    by_distance, by_sign = _lags_near(jnp.fft.irfft(both_ways, size), 0, 2 * order).swapaxes(2, 3)
    j, k = np.indices((order + 1, order + 1))
    traces = -2 * _kink_terms(u, v, order)
    for way, lag in enumerate([2 * order + k - j, 2 * order - k - j]):
        traces -= by_distance[way, lag] - j[..., None] * by_sign[way, lag]

    # The terms can be far larger than their sum, so the rounding is judged from the terms.
    sizes = jnp.sqrt(jnp.vecdot(u * n, u * n) * jnp.vecdot(v, v))
    rounding = np.finfo(float).eps * lax.stop_gradient(sizes).sum(axis=-1)
    return (traces + traces.swapaxes(0, 1)) / 2, rounding


def _pair_spectra(
    inverse: BandedInverse, size: int
) -> tuple[Complex[Array, "tile 6 bins"], Complex[Array, "tile 6 bins"]]:
    """Cross-spectra of the six pairs, and of their weighted partners."""
    length = len(inverse.generators) - 1
    # About their midpoint, the even part of a vector has a real spectrum and the odd part an
    # imaginary one.
    to_midpoint = np.exp(1j * np.pi * (np.arange(size // 2 + 1) * length % (2 * size)) / size)
    spectra = jnp.fft.rfft(inverse.generators.T, size) * to_midpoint[None, None]
    even, odd = (
        jnp.unstack(2 * spectra.real, axis=1),
        jnp.unstack(_mix(inverse, spectra.imag), axis=1),
    )
    # A sharp resonance makes the even vectors nearly parallel, and the terms would then cancel.
    # This change of basis makes them orthogonal and leaves the displacement as it is.
    overlap = jnp.vecdot(even[0], even[1]) / jnp.vecdot(even[0], even[0])
    overlap = lax.stop_gradient(overlap)[:, None]
    vectors = [even[0], even[1] - overlap * even[0], odd[0] + overlap * odd[1], odd[1]]
    pairs, partners = (
        jnp.stack([vectors[first] * vectors[second] for first, second in terms], axis=1)
        for terms in (_PAIRS, _PARTNERS)
    )
    phase = np.where(_PARITY > 0, 1, 1j)
    return pairs * phase, partners * (phase * _WEIGHTS)


def _kink_terms(
    u: Float[Array, "tile 6 size"], v: Float[Array, "tile 6 size"], order: int
) -> Float[Array, "lags lags tile"]:
    """Σ (j - n) u[n] (v[n - j + k] ± v[j - n + k]) over 0 <= n < j, less the same half a turn on.

    On the FFT's circle |n - j| has a second kink, where u is only rounding noise. Counting it keeps
    the whole sum a positive form of the rounded filter, whose small eigenvalues then stay accurate.
    """
    half = u.shape[-1] // 2
    u = jnp.concatenate([u[..., : order + 1], -u[..., half : half + order + 1]], axis=1)
    v = jnp.concatenate([_lags_near(v, centre, 2 * order) for centre in (0, half)], axis=1)
    backward = np.tile(_PARITY, (1, 2, 1)) * v[..., 2 * order :][..., ::-1]
    products = jnp.einsum(
        "tpn,tpwl->nlwt", u, jnp.stack([v[..., order : 3 * order + 1], backward], 2)
    )
    sums = diagonal_cumsum(diagonal_cumsum(products))
    sums = shift(shift(sums, 1), 1, axis=1)[:, order:]
    return sums[:, :, 0] + sums[:, ::-1, 1]


def _lags_near(
    circular: Float[Array, "*batch size"], centre: int, reach: int
) -> Float[Array, "*batch near"]:
    before = circular[..., :centre] if centre else circular
    after = circular[..., centre : centre + reach + 1]
    return jnp.concatenate([before[..., before.shape[-1] - reach :], after], axis=-1)


def _total(terms: Array, axis: int) -> Array:
    """A sum over a very short axis, spelt out so that it fuses with the products before it."""
    return reduce(jnp.add, jnp.unstack(terms, axis=axis))


def _mix(inverse: BandedInverse, pair: Float[Array, "tile 2 bins"]) -> Float[Array, "tile 2 bins"]:
    mixing = inverse.mixing.T[..., None]
    return mixing[:, 0] * pair[:, :1] + mixing[:, 1] * pair[:, 1:]
