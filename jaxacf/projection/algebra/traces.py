"""Traces of a banded inverse W against Toeplitz matrices: the derivatives of log det Q.

X_k is the symmetric Toeplitz matrix with x'X_k x = 2 Σ_n (a * x)[n] x[n - k], for a filter a that
whitens W. Along these directions the second derivatives have the condition number of the ACF;
along single lags they would have its square. docs/method.md derives what follows.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from jaxacf.numerics.lagged import correlate_tile, fft_size
from jaxacf.numerics.rounding import EPSILON
from jaxacf.numerics.small_matrix import diagonal_cumsum, shift, symmetric_matvec, toeplitz, total
from jaxacf.projection.algebra.banded import BandedInverse
from jaxacf.runtime import sizes

# The displacement of W is made of two even vectors (0, 1) and two odd ones (2, 3). Its square has
# six distinct terms, each a weight times one pair of these vectors times a partner pair. The first
# two pairs are their own partners, and the next four go with the last four.
_PAIRS = [(0, 2), (1, 3), (0, 3), (0, 0), (1, 1), (0, 1), (1, 2), (2, 2), (3, 3), (2, 3)]
_PARTNERS = [0, 1, 6, 7, 8, 9]
_WEIGHTS = np.array([-2.0, -2.0, -4.0, 2.0, 2.0, 4.0])
_ODD = np.array([(first < 2) != (second < 2) for first, second in _PAIRS])


def first_traces(
    inverse: BandedInverse, filter: Float[Array, "lags tile"], length: int
) -> Float[Array, "lags tile"]:
    """tr(W X_k) for each k."""

    def diagonal_sums(half: Float[Array, "rows 2 tile"], span: int) -> Array:
        # A term belongs to the half in which its weight is positive.
        mixed = inverse.mixing[None, 0] * half[:, :1] + inverse.mixing[None, 1] * half[:, 1:]
        return correlate_tile(
            mixed[: (length + 1) // 2], half, len(filter), lambda n, d: (span - d - 2 * n).clip(0)
        )

    top, bottom = jnp.split(inverse.halves, 2, axis=1)
    # Counted from the bottom, V's row of zeros comes first, and it is not stored.
    sums = diagonal_sums(top, length) - diagonal_sums(bottom, length - 2)
    return 2 * symmetric_matvec(toeplitz(sums), filter)


def second_traces(
    inverse: BandedInverse, filter: Float[Array, "lags tile"], length: int
) -> tuple[Float[Array, "lags lags tile"], Float[Array, " tile"]]:
    """tr(W X_j W X_k) for each j and k, and a rough bound on the rounding error of an entry.

    With u a pair and v its partner, both filtered by a, each of the six terms adds
    -Σ_n |n - j| u[n] (v[n - j + k] ± v[j - n + k]), taking the sign of the pair's parity.
    """
    order, tile = len(filter) - 1, filter.shape[-1]
    rows = inverse.generators(length).T, inverse.mixing.T, filter.T
    sums = lax.map(lambda row: _long_sums(*row), rows, batch_size=sizes.spectra(length, tile))
    by_distance, by_sign, products, rounding = (jnp.moveaxis(part, 0, -1) for part in sums)

    kinks = shift(shift(diagonal_cumsum(diagonal_cumsum(products)), 1), 1, axis=1)[:, order:]
    traces = -2 * (kinks[:, :, 0] + kinks[:, ::-1, 1])
    j, k = np.indices((order + 1, order + 1))
    for way, lag in enumerate([2 * order + k - j, 2 * order - k - j]):
        traces -= by_distance[way, lag] - j[..., None] * by_sign[way, lag]
    return (traces + traces.swapaxes(0, 1)) / 2, rounding


def _long_sums(
    generators: Float[Array, "2 length_plus_one"],
    mixing: Float[Array, "2 2"],
    filter: Float[Array, " lags"],
) -> tuple[Array, Array, Array, Array]:
    """All that needs one row's whole length: the correlations, the kinks and the rounding."""
    order = len(filter) - 1
    size = 2 * fft_size(generators.shape[1] + order)
    spectra = _pair_spectra(generators, mixing, size)
    # Filtering before anything is squared is what keeps the rounding error small.
    response = jnp.fft.rfft(filter, size)
    real = jnp.where(_ODD[:, None], -response.imag[None], response.real[None])
    imaginary = jnp.where(_ODD[:, None], response.real[None], response.imag[None])
    filtered = jnp.fft.irfft(lax.complex(spectra * real, spectra * imaginary), size)

    # Away from its kinks, |n - j| is |n| - j sign(n), which makes the sums plain correlations.
    n = np.fft.ifftshift(np.arange(size) - size // 2)
    sign = np.where(n < 0, -1.0, 1.0)
    u = filtered[: len(_PARTNERS)]
    weighted = jnp.fft.rfft(u[None] * np.stack([sign * n, sign])[:, None])
    cross = _against_partners(weighted, spectra)
    both_ways = cross[:, None] * jnp.stack([response, response.conj()])[None]
    by_distance, by_sign = _lags_near(jnp.fft.irfft(both_ways, size), 0, 2 * order)

    # The terms can be far larger than their sum, so the rounding is judged from the terms.
    energies = ((u * n[None]) ** 2).sum(axis=1) * (filtered**2).sum(axis=1)[np.array(_PARTNERS)]
    rounding = EPSILON * jnp.sqrt(lax.stop_gradient(energies)) @ abs(_WEIGHTS)
    return by_distance, by_sign, _kink_products(filtered, order), rounding


def _against_partners(
    weighted: Complex[Array, "2 6 bins"], spectra: Float[Array, "10 bins"]
) -> Complex[Array, "2 bins"]:
    """Σ conj(weighted) times each weighted partner, in real arithmetic, which XLA does faster."""
    real, imaginary = [], []
    for pair, partner in enumerate(_PARTNERS):
        x, y = weighted.real[:, pair], weighted.imag[:, pair]
        factor = _WEIGHTS[pair] * spectra[partner][None]
        real.append(factor * (y if _ODD[pair] else x))
        imaginary.append(factor * (x if _ODD[pair] else -y))
    return lax.complex(total(real), total(imaginary))


def _pair_spectra(
    generators: Float[Array, "2 length_plus_one"], mixing: Float[Array, "2 2"], size: int
) -> Float[Array, "10 bins"]:
    """Cross-spectra of the pairs. Those of an even and an odd vector are divided by i."""
    length = generators.shape[1] - 1
    # About their midpoint, the even part of a vector has a real spectrum and the odd part an
    # imaginary one.
    to_midpoint = np.exp(1j * np.pi * (np.arange(size // 2 + 1) * length % (2 * size)) / size)
    spectra = jnp.fft.rfft(generators, size) * to_midpoint[None]
    even = 2 * spectra.real
    odd = mixing[0, :, None] * spectra.imag[:1] + mixing[1, :, None] * spectra.imag[1:]
    # A sharp resonance makes the even vectors nearly parallel, and the terms would then cancel.
    # This change of basis makes them orthogonal and leaves the displacement as it is.
    overlap = lax.stop_gradient(jnp.vecdot(even[0], even[1]) / jnp.vecdot(even[0], even[0]))
    vectors = [even[0], even[1] - overlap * even[0], odd[0] + overlap * odd[1], odd[1]]
    return jnp.stack([vectors[first] * vectors[second] for first, second in _PAIRS])


def _kink_products(filtered: Float[Array, "10 size"], order: int) -> Float[Array, "lags near 2"]:
    """What sums to Σ (j - n) u[n] (v[n - j + k] ± v[j - n + k]) over 0 <= n < j.

    On the FFT's circle |n - j| has a second kink half a turn on, where u is only rounding noise.
    Counting it keeps the whole sum a positive form of the rounded filter, whose small eigenvalues
    then stay accurate.
    """
    half, terms = filtered.shape[1] // 2, len(_PARTNERS)
    near = jnp.stack([_lags_near(filtered, centre, 2 * order) for centre in (0, half)])
    u = near[:, :terms, 2 * order : 3 * order + 1] * np.outer([1, -1], _WEIGHTS)[..., None]
    v = near[:, np.array(_PARTNERS)]
    backward = np.sign(_WEIGHTS)[None, :, None] * v[..., 2 * order :][..., ::-1]
    return jnp.einsum("cpn,cpwl->nlw", u, jnp.stack([v[..., order : 3 * order + 1], backward], 2))


def _lags_near(
    circular: Float[Array, "*batch size"], centre: int, reach: int
) -> Float[Array, "*batch near"]:
    before = circular[..., :centre] if centre else circular
    after = circular[..., centre : centre + reach + 1]
    return jnp.concatenate([before[..., before.shape[-1] - reach :], after], axis=-1)
