import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxacf

MODEL = Path(__file__).parents[1] / "data" / "model_v1.npz"


def contents(path):
    classifier, *conditions = jaxacf.load_model(path)
    arrays = [*jax.tree.leaves(classifier.models_), classifier.classes_, classifier.class_prior_]
    return [np.asarray(values).tolist() for values in arrays], conditions


def test_changed_or_missing_bytes_never_give_another_model(tmp_path):
    whole, expected, path = MODEL.read_bytes(), contents(MODEL), tmp_path / "m.npz"
    for place in range(0, len(whole), 97):
        changed = whole[:place] + bytes([whole[place] ^ 0x0C]) + whole[place + 1 :]
        for damaged in (changed, whole[:place]):
            path.write_bytes(damaged)
            try:
                outcome = contents(path)
            except ValueError as error:
                outcome = str(error).startswith(f"{path} is damaged") and expected
            assert outcome == expected


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("1/0/means", lambda values: None, "missing: 1/0/means"),
        ("1/0/means", lambda values: values[..., :1], "1/0/means has the shape"),
        ("0/transitions/moves", lambda values: values[0], "moves has the shape"),
        ("0/0/means", lambda values: values * np.nan, "finite real numbers"),
        ("0/0/means", lambda values: values.astype(str), "finite real numbers"),
        ("0/0/covariances", lambda values: -values, "not positive definite"),
        (
            "settings",
            lambda text: json.dumps(json.loads(str(text)) | {"classes": ["one"]}),
            "differ in number",
        ),
        (
            "settings",
            lambda text: json.dumps(json.loads(str(text)) | {"model_format_version": 99}),
            "upgrade jaxacf",
        ),
    ],
)
def test_a_wrong_array_is_named(tmp_path, name, change, cause):
    with np.load(MODEL) as archive:
        arrays = dict(archive) | {name: change(archive[name])}
    np.savez(tmp_path / "m.npz", **{key: v for key, v in arrays.items() if v is not None})
    with pytest.raises(ValueError, match=cause):
        jaxacf.load_model(tmp_path / "m.npz")
