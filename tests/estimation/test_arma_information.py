import numpy as np
import pytest
from arma_references import dense_information
from numpy.testing import assert_allclose

from jaxacf import arma_asymptotic_information, arma_expected_information


@pytest.mark.parametrize("length", [1, 50, 10**12])
def test_the_closed_form_for_ar1(length):
    phi = np.array([0, -0.6, 0.9999])
    expected = (length - 1) / (1 - phi**2) + 2 * phi**2 / (1 - phi**2) ** 2
    assert_allclose(arma_expected_information(length, ar=phi[:, None])[:, 0, 0], expected, 1e-9)


@pytest.mark.parametrize(
    ("length", "ar", "ma"),
    [
        (20, [0.5, -0.3, 0.1], []),
        (2, [0.5, -0.3, 0.1], []),
        (20, [0.5], [0.4, 3.0]),
        (9, [], [0.0]),
    ],
)
def test_matches_the_dense_trace_formula(length, ar, ma):
    found = arma_expected_information(length, ar=ar, ma=ma, noise_variance=2)
    assert_allclose(found, dense_information(length, ar, ma, 2), atol=1e-11, rtol=1e-11)


def test_the_large_length_form_is_the_exact_ones_slope():
    model = {"ar": [0.5, -0.3], "ma": [0.4], "noise_variance": 2}
    slope = arma_expected_information(300, **model) - arma_expected_information(200, **model)
    assert_allclose(arma_asymptotic_information(100, **model), slope, atol=1e-9)


def test_models_that_do_not_exist_are_nan():
    ar, ma = [[1.0], [0.5], [0.5]], [[0.3], [2.0], [0.3]]
    for information, undefined in [
        (arma_expected_information, [True, False, False]),
        (arma_asymptotic_information, [True, True, False]),
    ]:
        assert np.isnan(information(9, ar=ar, ma=ma)).any(axis=(1, 2)).tolist() == undefined
