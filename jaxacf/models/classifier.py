"""A classifier in which each class has its own features."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from jaxacf.models.frames import Frames, check_resolutions, check_signals, make_frames
from jaxacf.models.hmm import MultiResolutionHMM
from jaxacf.models.selection import choose_resolutions
from jaxacf.models.signal_model import log_likelihoods
from jaxacf.models.training import fit_plain
from jaxacf.numerics.arguments import whole_number


class ClassSpecificClassifier(ClassifierMixin, BaseEstimator):
    """Compares the classes' likelihoods of the raw samples. This needs no JAX set-up.

    Each class takes the length and order that give its held-out signals the highest projected
    likelihood, and a Gaussian mixture on the log area ratios.

    Args:
        lengths: The segment lengths to choose from.
        orders: The orders to choose from.
        components: The most Gaussians in a class's mixture.
        method: As in `project`.
        allow_shared: Give all classes one length and order if that classifies the held-out signals
            significantly better.
        hmm: A `MultiResolutionHMM` to train for each class instead. Its settings then apply.
        random_state: An integer seed.

    Attributes:
        classes_: The labels, in the order of all results.
        resolutions_: Each class's pairs of length and order.
    """

    def __init__(
        self,
        lengths: Sequence[int] = (64, 128, 256),
        orders: Sequence[int] = (4, 8, 12),
        components: int = 8,
        method: str = "ml",
        allow_shared: bool = True,
        hmm: MultiResolutionHMM | None = None,
        random_state: int = 0,
    ) -> None:
        self.lengths = lengths
        self.orders = orders
        self.components = components
        self.method = method
        self.allow_shared = allow_shared
        self.hmm = hmm
        self.random_state = random_state

    def fit(self, signals: Any, labels: Any) -> Self:
        """Train on signals, which may differ in length, with one label each."""
        checked, labels = check_signals(signals), column_or_1d(labels)
        check_classification_targets(labels)
        if len(labels) != len(checked):
            raise ValueError(f"there are {len(checked)} signals but {len(labels)} labels")
        components = whole_number(self.components, "components", minimum=1)
        method = self.method if self.hmm is None else self.hmm.method
        if self.hmm is None:
            pairs = product(np.atleast_1d(self.lengths), np.atleast_1d(self.orders))
            candidates = check_resolutions(pairs, method)
            frames = make_frames(checked, [[candidate] for candidate in candidates], method)
        else:
            frames = make_frames(checked, [self.hmm.resolutions()], method)

        classes, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        members = [frames.select(codes[frames.owners] == code) for code in range(len(classes))]
        for own, label in zip(members, classes, strict=True):
            if not len(own.owners):
                raise ValueError(f"class {label} has no signal with enough sound for these lengths")
        if self.hmm is None:
            options: Any = {"components": components, "seed": self.random_state}
            chosen = choose_resolutions(
                frames, codes[frames.owners], candidates, allow_shared=self.allow_shared, **options
            )
            self.models_ = list(map(partial(fit_plain, **options), members, chosen))
        else:
            self.models_ = [clone(self.hmm).fit_frames(own).model_ for own in members]
        self.classes_, self.class_prior_, self.method_ = classes, counts / counts.sum(), method
        return self

    @property
    def resolutions_(self) -> dict[Any, list[tuple[int, int]]]:
        """Each class's pairs of length and order."""
        pairs = ([(length, order) for length, order in model.resolutions] for model in self.models_)
        return dict(zip(self.classes_.tolist(), pairs, strict=True))

    @property
    def lengths_(self) -> list[int]:
        """The segment lengths that the classes use."""
        return sorted({each.length for model in self.models_ for each in model.resolutions})

    def frames(self, signals: Any) -> Frames:
        """The features of the samples that all the classes will be scored on."""
        check_is_fitted(self)
        models = [model.resolutions for model in self.models_]
        return make_frames(check_signals(signals), models, self.method_)

    def log_likelihoods(self, signals: Any) -> Float[np.ndarray, "signals classes"]:
        """Each class's log-likelihood of the same samples. With no usable samples, all are zero."""
        frames = self.frames(signals)
        return np.column_stack([log_likelihoods(m, frames, len(signals)) for m in self.models_])

    def probabilities(self, log_likelihoods: Float[np.ndarray, "signals classes"]) -> np.ndarray:
        """The classes' posterior, with their shares of the training signals as the prior."""
        return softmax(log_likelihoods + np.log(self.class_prior_), axis=1)

    def predict_proba(self, signals: Any) -> Float[np.ndarray, "signals classes"]:
        """Each class's probability."""
        return self.probabilities(self.log_likelihoods(signals))

    def predict(self, signals: Any) -> np.ndarray:
        """The most probable class."""
        best = self.predict_proba(signals).argmax(axis=1)
        return self.classes_[best]
