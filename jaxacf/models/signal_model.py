"""One density of whole signals: a multi-resolution HMM, of which a plain mixture is the least."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxacf.estimation.mixture import Mixture
from jaxacf.models.frames import Frames, Resolution
from jaxacf.models.recursion import IMPOSSIBLE, Transitions, count_uses, forward
from jaxacf.runtime.devices import one_row
from jaxacf.runtime.programs import run


class SignalModel(NamedTuple):
    """Its arrays are NumPy's, in float64."""

    resolutions: tuple[Resolution, ...]
    transitions: Transitions
    mixtures: tuple[Mixture, ...]  # for each resolution, with the states on a first axis


class Padded(NamedTuple):
    """Frames filled up to one of a few lengths, so that a few compilations serve."""

    features: tuple[Float[np.ndarray, "time _columns"], ...]
    ends: Bool[np.ndarray, " time"]
    spans: tuple[int, ...]


def pad_frames(frames: Frames, resolutions: tuple[Resolution, ...]) -> Padded:
    """The frames of these resolutions."""
    count = len(frames.owners)
    power = 2 ** math.ceil(math.log2(max(count, 1024)))
    extra = (3 * power // 4 if 1024 < count <= 3 * power // 4 else power) - count
    return Padded(
        tuple(
            np.pad(frames.features[r], [(0, extra), (0, 0)], constant_values=np.nan)
            for r in resolutions
        ),
        np.pad(frames.ends, (0, extra)),
        tuple(resolution.length // frames.base for resolution in resolutions),
    )


def segment_scores(
    mixtures: tuple[Mixture, ...], features: tuple[Float[Array, "time _columns"], ...]
) -> Float[Array, "time states resolutions"]:
    """log J + log g of every segment under every state."""

    def of(states: Mixture, values: Array) -> Array:
        log_g = lax.map(partial(Mixture.log_density, points=values[:, 1:]), states)
        return jnp.where(jnp.isfinite(values[:, :1]), values[:, :1] + log_g.T, IMPOSSIBLE)

    return jnp.stack(list(map(of, mixtures, features)), axis=-1)


def log_likelihoods(
    model: SignalModel, frames: Frames, signals: int
) -> Float[np.ndarray, " signals"]:
    """Each signal's log-likelihood, which is zero if it has no frames."""
    totals = _recurse(forward, model, frames)
    return np.bincount(frames.owners, totals[: len(frames.owners)], signals).astype(float)


def state_shares(
    model: SignalModel, frames: Frames, best: bool
) -> Float[np.ndarray, "time states"]:
    """Each base segment's posterior over the states, or a one for its state on the best path."""
    by_end = _recurse(count_uses, model, frames, best).segments
    shares = np.zeros(by_end.shape[:2])
    for index, resolution in enumerate(model.resolutions):
        for back in range(resolution.length // frames.base):
            shares[: len(shares) - back] += by_end[back:, :, index]
    return shares[: len(frames.owners)]


def _recurse(recursion: Any, model: SignalModel, frames: Frames, best: bool = False) -> Any:
    features, ends, spans = pad_frames(frames, model.resolutions)
    with one_row():
        scores = run(segment_scores, model.mixtures, features)
        return jax.device_get(
            run(recursion, model.transitions, scores, ends, spans=spans, best=best)
        )
