"""The model and the estimator of own_model.toml: a tone in unit white noise."""

import jax
import jax.numpy as jnp

import jaxacf


def model(length: int) -> jaxacf.GaussianModel:
    """The model of `length` samples."""
    time = jnp.arange(length)
    return jaxacf.GaussianModel(
        mean=lambda p: p["amplitude"] * jnp.cos(p["frequency"] * time + p["phase"]),
        covariance=lambda p: 1.0,
    )


def periodogram_peak(x: jax.Array) -> dict[str, jax.Array]:
    """The highest point of a finely sampled spectrum. The phase is left as a nuisance."""
    size = 128 * len(x)
    spectrum = abs(jnp.fft.rfft(x, size))
    peak = spectrum.argmax()
    return {"frequency": 2 * jnp.pi * peak / size, "amplitude": 2 * spectrum[peak] / len(x)}
