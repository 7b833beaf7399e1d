"""The multi-resolution HMM as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxacf.models.frames import Frames, Resolution, check_resolutions, check_signals, make_frames
from jaxacf.models.signal_model import SignalModel, log_likelihoods, state_shares
from jaxacf.models.training import fit_hmm
from jaxacf.numerics.arguments import whole_number


class Segmentation(NamedTuple):
    """Stretches of one state. Digital silence and gaps lie in none."""

    start: Int[np.ndarray, " stretches"]
    end: Int[np.ndarray, " stretches"]  # one past the last sample
    state: Int[np.ndarray, " stretches"]


class MultiResolutionHMM(BaseEstimator):
    """Hidden states that each emit segments of several lengths. This needs no JAX set-up.

    Args:
        states: How many.
        lengths: Segment lengths, each a multiple of the shortest, which is the base segment.
        orders: The order for each length, or one for all.
        components: The most Gaussians for each state and length.
        method: As in `project`.
        ordered: Start with the states in order along each signal, as for words. Otherwise they
            start as clusters of similar segments.
        steps: The most Baum-Welch steps.
        random_state: An integer seed.

    Attributes:
        history_: The training log-likelihood before each step, which never falls.
    """

    def __init__(
        self,
        states: int = 3,
        lengths: Sequence[int] = (64, 128, 256),
        orders: int | Sequence[int] = 8,
        components: int = 1,
        method: str = "ml",
        ordered: bool = False,
        steps: int = 20,
        random_state: int = 0,
    ) -> None:
        self.states = states
        self.lengths = lengths
        self.orders = orders
        self.components = components
        self.method = method
        self.ordered = ordered
        self.steps = steps
        self.random_state = random_state

    def resolutions(self) -> tuple[Resolution, ...]:
        """The checked pairs of length and order."""
        lengths, orders = np.atleast_1d(self.lengths), np.atleast_1d(self.orders)
        if len(orders) not in (1, len(lengths)):
            raise ValueError(f"give one order, or one for each of the {len(lengths)} lengths")
        pairs = zip(lengths, np.resize(orders, len(lengths)), strict=True)
        resolutions = check_resolutions(pairs, self.method)
        if any(length % resolutions[0].length for length, _ in resolutions):
            raise ValueError(f"each length must be a multiple of the shortest, not {self.lengths}")
        return tuple(resolutions)

    def fit(self, signals: Any, y: None = None) -> Self:
        """Train on a list of signals, which may differ in length."""
        return self.fit_frames(
            make_frames(check_signals(signals), [self.resolutions()], self.method)
        )

    def fit_frames(self, frames: Frames) -> Self:
        """Train on features that are already made."""
        counts = {
            n: whole_number(getattr(self, n), n, minimum=1)
            for n in ("states", "components", "steps")
        }
        if len(frames.owners) < self.states:
            raise ValueError(
                f"{len(frames.owners)} usable base segments are too few for {self.states} states"
            )
        self.model_, self.history_ = fit_hmm(
            frames, self.resolutions(), **counts, ordered=self.ordered, seed=self.random_state
        )
        return self

    def score_samples(self, signals: Any) -> Float[np.ndarray, " signals"]:
        """Each signal's log-likelihood, over its whole base segments."""
        checked = check_signals(signals)
        frames = self._frames(checked)
        return log_likelihoods(self.model_, frames, len(checked))

    def score(self, signals: Any, y: None = None) -> float:
        """The total log-likelihood."""
        return float(self.score_samples(signals).sum())

    def posteriors(self, signal: Any) -> Float[np.ndarray, "base_segments states"]:
        """The probability of each state in each of one signal's usable base segments."""
        frames = self._frames(check_signals([signal]))
        return state_shares(self.model_, frames, best=False)

    def segment(self, signal: Any) -> Segmentation:
        """One signal's most likely segmentation."""
        frames = self._frames(check_signals([signal]))
        return best_segmentation(self.model_, frames)

    def _frames(self, signals: list[np.ndarray]) -> Frames:
        check_is_fitted(self)
        return make_frames(signals, [self.model_.resolutions], self.method)


def best_segmentation(model: SignalModel, frames: Frames) -> Segmentation:
    """The best path through one signal's frames, with neighbours of one state joined."""
    states, (starts, ends) = state_shares(model, frames, best=True).argmax(axis=1), frames.bounds.T
    first = (np.diff(states, prepend=-1) != 0) | (starts != np.roll(ends, 1))
    return Segmentation(starts[first], ends[np.roll(first, -1)], states[first])
