"""Between a few lags and the bins 0..N/2 of an N-point DFT, with a tile axis last."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxacf.runtime.devices import on_cpu

_LARGEST_LOOP = 2**13  # Up to here, a plain loop beats the CPU's matrix product.
_LARGEST_TABLE = 2**17  # Up to here, a product with a table of waves beats the FFT.


def mirror_counts(length: int) -> Float[np.ndarray, " bins"]:
    """How many of the N bins each one stands for: 1 for a real bin, and 2 for the rest."""
    return np.where(2 * np.arange(length // 2 + 1) % length == 0, 1.0, 2.0)


def to_bins(lags: Float[Array, "lags tile"], length: int) -> Float[Array, "2 bins tile"]:
    """Σ_k lags[k] cos kω and Σ_k lags[k] sin kω."""
    if length * len(lags) <= _LARGEST_TABLE:
        return jnp.tensordot(_waves(length, len(lags)), lags, 1)
    transform = jnp.fft.rfft(lags, length, axis=0)
    return jnp.stack([transform.real, -transform.imag])


def from_bins(
    weights: Float[Array, "2 bins tile"], length: int, lags: int
) -> Float[Array, "lags tile"]:
    """The transpose of `to_bins`: Σ_ω weights[0] cos kω + weights[1] sin kω."""
    if length * lags <= _LARGEST_LOOP and on_cpu():
        bins = (*_waves(length, lags), *weights)
        return lax.scan(_add_bin, jnp.zeros((lags, weights.shape[-1])), bins)[0]
    if length * lags <= _LARGEST_TABLE:
        return jnp.tensordot(_waves(length, lags).transpose(2, 0, 1), weights, 2)
    spectrum = (weights[0] - 1j * weights[1]) * (length / mirror_counts(length))[:, None]
    return jnp.fft.irfft(spectrum, length, axis=0)[np.arange(lags) % length]


def _add_bin(total: Float[Array, "lags tile"], parts: tuple[Array, ...]) -> tuple[Array, None]:
    cosine, sine, real, imaginary = parts
    return total + jnp.outer(cosine, real) + jnp.outer(sine, imaginary), None


def _waves(length: int, lags: int) -> Float[np.ndarray, "2 bins lags"]:
    angles = np.outer(np.arange(length // 2 + 1), np.arange(lags)) % length * (2 * np.pi / length)
    return np.stack([np.cos(angles), np.sin(angles)])
