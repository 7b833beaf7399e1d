import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from references import precise_log_j

from jaxacf import project

LENGTH, ORDER = 12, 2


def differences(x, direction, method, step=1e-3):
    """The first and second derivatives along a direction, from five points."""
    values = [precise_log_j(x + t * step * direction, ORDER, method) for t in range(-2, 3)]
    return np.dot([[1, -8, 0, 8, -1], [-1, 16, -30, 16, -1]], values) / [12 * step, 12 * step**2]


def test_gradients_are_right_and_bad_rows_do_not_touch_them(random):
    x, directions = random.standard_normal((2, 6, LENGTH))
    x[2] = np.eye(LENGTH)[5]  # Every AR coefficient is zero.
    x[3], x[4, 0], x[5] = 0, np.nan, np.sin(np.pi * np.arange(1, LENGTH + 1) / (LENGTH + 1))
    gradients = jax.jit(
        jax.grad(lambda x: jnp.nansum(jax.vmap(lambda row: project(row, ORDER).log_j)(x)))
    )(x)
    assert_array_equal(gradients[3:], 0)
    for row in range(3):
        slope, _ = differences(x[row], directions[row], "ar")
        assert_allclose(gradients[row] @ directions[row], slope, atol=1e-4)


@pytest.mark.slow
def test_forward_mode_and_second_derivatives(random):
    x, direction = random.standard_normal((2, LENGTH))

    def slope(t):
        first = jax.jacfwd(lambda t: project(x + t * direction, ORDER, method="white").log_j)(t)
        return first, first

    second, first = jax.jit(jax.jacfwd(slope, has_aux=True))(0.0)
    expected = differences(x, direction, "white")
    assert_allclose(first, expected[0], atol=1e-4)
    assert_allclose(second, expected[1], rtol=1e-3)
