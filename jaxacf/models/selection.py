"""Choosing each class's length and order on held-out data."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxacf.models.frames import Frames, Resolution
from jaxacf.models.signal_model import pad_frames, segment_scores
from jaxacf.models.training import fit_plain
from jaxacf.runtime.programs import run

_HELD_ONE_IN = 4
_ENOUGH_SIGNALS = 8  # A class with fewer has its signals cut into about twice this many parts.


def choose_resolutions(
    frames: Frames,
    classes: Int[np.ndarray, " time"],
    candidates: Sequence[Resolution],
    *,
    components: int,
    allow_shared: bool,
    seed: int,
) -> list[Resolution]:
    """For each class, the candidate under which its held-out signals are most likely."""
    count = classes.max() + 1
    per_block = np.lcm.reduce([candidate.length for candidate in candidates]) // frames.base
    units, held = _hold_out(frames.owners, classes, per_block)
    if len(candidates) == 1 or not held.any():
        return [candidates[0]] * count
    _, first_rows, unit_of = np.unique(units[held], return_index=True, return_inverse=True)
    truth, held_frames = classes[held][first_rows], frames.select(held)
    training = [frames.select(~held & (classes == code)) for code in range(count)]

    def log_likelihoods(own: Frames, resolution: Resolution) -> Float[np.ndarray, " units"]:
        model = fit_plain(own, resolution, components, seed)
        features = pad_frames(held_frames, (resolution,)).features
        with jax.enable_x64(True):
            scores = np.ravel(run(segment_scores, model.mixtures, features))
        return np.bincount(unit_of, (scores * np.isfinite(features[0][:, 0]))[: len(unit_of)])

    table = np.array([[log_likelihoods(own, each) for each in candidates] for own in training])
    chosen = [table[code][:, truth == code].sum(axis=1).argmax() for code in range(count)]
    if allow_shared:
        # Where signals differ in the length that suits them more than the classes do, as speakers
        # do, that difference swamps the rest. McNemar's test decides whether it has.
        right, shared_right = (
            table[range(count), chosen].argmax(axis=0) == truth,
            table.argmax(axis=0) == truth,
        )
        best = shared_right.sum(axis=1).argmax()
        gained, lost = (shared_right[best] & ~right).sum(), (~shared_right[best] & right).sum()
        if gained - lost > 2 * np.sqrt(gained + lost):
            chosen = [best] * count
    return [candidates[index] for index in chosen]


def _hold_out(
    owners: Int[np.ndarray, " time"], classes: Int[np.ndarray, " time"], per_block: int
) -> tuple[Int[np.ndarray, " time"], Bool[np.ndarray, " time"]]:
    """Each row's signal, or part of one, and whether that is held out."""
    ranks = np.zeros_like(owners)
    for code in np.unique(classes):
        rows = classes == code
        rank = np.unique(owners[rows], return_inverse=True)[1]
        if rank.max() + 1 < _ENOUGH_SIGNALS:
            blocks = np.arange(len(rank)) // per_block
            rank = blocks // (blocks[-1] // (2 * _ENOUGH_SIGNALS) + 1)
        ranks[rows] = rank
    return ranks * (classes.max() + 1) + classes, ranks % _HELD_ONE_IN == 1
