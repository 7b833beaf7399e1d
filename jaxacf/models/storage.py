"""Saving a trained classifier as plain arrays and JSON."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxacf import __version__
from jaxacf.estimation.mixture import Mixture
from jaxacf.models.classifier import ClassSpecificClassifier
from jaxacf.models.frames import Resolution, check_resolutions
from jaxacf.models.hmm import MultiResolutionHMM
from jaxacf.models.recursion import Transitions
from jaxacf.models.signal_model import SignalModel
from jaxacf.signals.sources import cause_of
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
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            # NumPy may stop short of an array's end, where its checksum is compared.
            if broken := arrays.zip.testzip():  # type: ignore[union-attr]
                raise ValueError(f"{broken} fails its checksum")
            settings = json.loads(str(arrays["settings"]))
            if (version := settings["model_format_version"]) <= MODEL_FORMAT_VERSION:
                return _unpack(settings, arrays)
    except PermissionError as error:
        raise ValueError(f"could not read {path}: {cause_of(error)}") from None
    except Exception as error:  # Damaged bytes give errors of every type.
        cause = f"missing: {error.args[0]}" if isinstance(error, KeyError) else cause_of(error)
        raise ValueError(
            f"{path} is damaged, or is not a jaxacf model ({cause or type(error).__name__}); "
            "restore it, or train it again"
        ) from None
    raise ValueError(f"{path} has format version {version}; upgrade jaxacf to read it")


def _unpack(settings: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> SavedModel:
    hmm = settings["parameters"].pop("hmm")
    classifier = ClassSpecificClassifier(
        **settings["parameters"], hmm=hmm and MultiResolutionHMM(**hmm)
    )
    classifier.classes_, classifier.method_ = np.array(settings["classes"]), settings["method"]
    classifier.class_prior_ = prior = np.array(settings["class_prior"])
    classifier.models_ = [
        _class_model(arrays, index, pairs, classifier.method_)
        for index, pairs in enumerate(settings["resolutions"])
    ]
    if not classifier.classes_.shape == prior.shape == (len(classifier.models_),):
        raise ValueError("its classes, priors and densities differ in number")
    rate = settings["sample_rate"]
    return SavedModel(classifier, rate and float(rate), settings["scaling"])


def _class_model(
    arrays: Mapping[str, np.ndarray], index: int, pairs: list[list[Any]], method: str
) -> SignalModel:
    def part(kind: Any, place: int | str, *shapes: tuple[int, ...]) -> Any:
        names = [f"{index}/{place}/{name}" for name in kind._fields]
        found = kind(*(arrays[name] for name in names))
        for name, values, shape in zip(names, found, shapes, strict=True):
            if values.shape != shape:
                raise ValueError(f"{name} has the shape {values.shape}, not {shape}")
            # A log-probability may be minus infinity.
            if values.dtype.kind != "f" or not (values < np.inf).all():
                raise ValueError(f"{name} does not hold finite real numbers")
        return found

    resolutions = tuple(Resolution(*pair) for pair in pairs)
    check_resolutions(resolutions, method)
    states = arrays[f"{index}/transitions/start"].size
    transitions = part(
        Transitions, "transitions", (states,), (states, states), (states, len(pairs))
    )
    mixtures = []
    for place, (_, order) in enumerate(resolutions):
        shares = states, arrays[f"{index}/{place}/log_shares"].size // states
        size = order + 1
        mixtures.append(part(Mixture, place, shares, (*shares, size), (*shares, size, size)))
        np.linalg.cholesky(mixtures[-1].covariances)  # It raises unless they are covariances.
    return SignalModel(resolutions, transitions, tuple(mixtures))
