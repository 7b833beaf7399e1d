import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxacf.numerics.lagged import lagged_products, lagged_products_by_tile


@pytest.mark.parametrize(("length", "max_lag"), [(1, 0), (7, 6), (301, 3)])
def test_sums_by_tile_match_numpy(random, length, max_lag):
    x, y = random.standard_normal((2, 37, length))
    expected = [np.vecdot(x[:, : length - lag], y[:, lag:]) for lag in range(max_lag + 1)]
    found = jax.jit(lagged_products_by_tile, static_argnums=2)(x, y, max_lag)
    assert_allclose(found.T, expected, atol=1e-12)


def test_sums_by_tile_have_the_same_gradient(random):
    x = random.standard_normal((32, 9))
    found, expected = (
        jax.jit(jax.grad(lambda x, f=sums: (f(x, x, 2) ** 2).sum()))(x)
        for sums in (lagged_products_by_tile, lagged_products)
    )
    assert_allclose(found, expected, atol=1e-11)
