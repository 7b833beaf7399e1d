"""Saving a trained classifier as plain arrays and JSON."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxacf import __version__
from jaxacf.estimation.mixture import Mixture
from jaxacf.models.classifier import ClassSpecificClassifier
from jaxacf.models.frames import Resolution
from jaxacf.models.hmm import MultiResolutionHMM
from jaxacf.models.recursion import Transitions
from jaxacf.models.signal_model import SignalModel
from jaxacf.signals.sources import ExplainedError, damage_as_value_error
from jaxacf.tables.destination import replacing

MODEL_FORMAT_VERSION = 1


class SavedModel(NamedTuple):
    """A classifier, and what its training signals had in common. None is unknown."""

    classifier: ClassSpecificClassifier
    sample_rate: float | None
    scaling: str | None


def save_model(
    path: str | os.PathLike[str],
    classifier: ClassSpecificClassifier,
    *,
    sample_rate: float | None = None,
    scaling: str | None = None,
) -> None:
    """Write an `.npz` file. The commands refuse signals at another rate or scaling."""
    hmm = classifier.hmm
    settings = {
        "model_format_version": MODEL_FORMAT_VERSION,
        "jaxacf_version": __version__,
        "parameters": classifier.get_params(deep=False) | {"hmm": hmm and hmm.get_params()},
        "classes": classifier.classes_,
        "class_prior": classifier.class_prior_,
        "method": classifier.method_,
        "resolutions": [model.resolutions for model in classifier.models_],
        "sample_rate": sample_rate,
        "scaling": scaling,
    }
    arrays: dict[str, Any] = {
        "settings": json.dumps(settings, default=lambda v: np.array(v).tolist())
    }
    for index, model in enumerate(classifier.models_):
        for place, part in [("transitions", model.transitions), *enumerate(model.mixtures)]:
            arrays |= {f"{index}/{place}/{name}": value for name, value in part._asdict().items()}  # type: ignore[attr-defined]
    with replacing(Path(path)) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def load_model(path: str | os.PathLike[str]) -> SavedModel:
    """Read what `save_model` or `jaxacf train` wrote. Nothing is unpickled."""
    if not Path(path).is_file():
        raise ValueError(f"there is no model file {path}")
    with damage_as_value_error("a jaxacf model"), np.load(path, allow_pickle=False) as arrays:
        settings = json.loads(str(arrays["settings"]))
        if (version := settings["model_format_version"]) > MODEL_FORMAT_VERSION:
            raise ExplainedError(
                f"the model has format version {version}; upgrade jaxacf to read it"
            )

        def part(kind: Any, index: int, place: int | str) -> Any:
            return kind(*(arrays[f"{index}/{place}/{name}"] for name in kind._fields))

        hmm = settings["parameters"].pop("hmm")
        classifier = ClassSpecificClassifier(
            **settings["parameters"], hmm=hmm and MultiResolutionHMM(**hmm)
        )
        classifier.models_ = [
            SignalModel(
                tuple(Resolution(*pair) for pair in pairs),
                part(Transitions, index, "transitions"),
                tuple(part(Mixture, index, place) for place in range(len(pairs))),
            )
            for index, pairs in enumerate(settings["resolutions"])
        ]
        classifier.classes_, classifier.method_ = np.array(settings["classes"]), settings["method"]
        classifier.class_prior_ = np.array(settings["class_prior"])
        return SavedModel(classifier, settings["sample_rate"], settings["scaling"])
