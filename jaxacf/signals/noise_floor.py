"""Filling the empty bands of a signal's spectrum, which make it too predictable for float64."""

import numpy as np
from jaxtyping import Float

ROUNDED_BITS = 11  # With 12, over 1% of a pure tone's rows are flagged at length 2048.
_SILENCE = 1e-30  # of full scale. Opus decodes silence as a constant 2e-34.
_SEED = 0x6A6178  # Any will do that callers' own random signals are unlikely to share.


def rounded(audio: Float[np.ndarray, "time channels"]) -> Float[np.ndarray, "time channels"]:
    """With a short mantissa, whose error is white noise about 73 dB below the local level."""
    mantissa, exponent = np.frexp(audio)
    mantissa[abs(audio) < _SILENCE] = 0
    return np.ldexp(np.rint(mantissa * 2**ROUNDED_BITS), exponent - ROUNDED_BITS)


def white_noise(start: int, samples: int, channels: range) -> Float[np.ndarray, "time channels"]:
    """Standard Gaussian noise that depends on nothing but the channel and the position."""
    from scipy.special import ndtri  # It is slow to import.

    # Unlike NumPy's Gaussians, each uniform takes exactly one step, so a stream can be entered.
    streams = (np.random.PCG64([_SEED, channel]).advance(start) for channel in channels)
    return ndtri([np.random.Generator(stream).random(samples) for stream in streams]).T
