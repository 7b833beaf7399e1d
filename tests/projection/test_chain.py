from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from approximation import log_total_mass
from numpy.testing import assert_allclose

import jaxacf
from jaxacf import Status, acf_to_lar, acf_to_reflection, chain, invertible, reflection_to_lar

ACF = np.array([[2.0, 1.5, 0.6], [1.0, -0.2, 0.1]])


@pytest.mark.parametrize("stage", [acf_to_reflection, chain(acf_to_reflection, reflection_to_lar)])
def test_each_closed_form_jacobian_equals_autodiffs(stage):
    by_autodiff = invertible(lambda acf: stage(acf)[0])(ACF)
    assert_allclose(stage(ACF)[0], by_autodiff.features)
    assert_allclose(stage(ACF)[1], by_autodiff.log_j)


def test_log_j_adds_and_rows_keep_their_first_status(random):
    x = random.standard_normal((4, 24))
    x[0], x[1] = 0, 1e-3 * x[1]
    to_acf = partial(jaxacf.project, order=3, method="circular")
    root_of_log_power = invertible(lambda lar: lar.at[0].set(jnp.sqrt(lar[0] + 5)))
    result = chain(chain(to_acf, acf_to_lar), root_of_log_power)(x)
    assert result.status.tolist() == [Status.SILENT, Status.NON_FINITE, 0, 0]
    assert np.isnan(result.log_j[:2]).all()
    first = to_acf(x)
    expected = first.log_j + acf_to_lar(first.acf).log_jacobian - np.log(2 * result.features[:, 0])
    assert_allclose(result.log_j[2:], expected[2:])


def test_chains_work_under_transformations():
    stages = chain(acf_to_lar, invertible(jnp.sinh))
    slopes = jax.jit(jax.vmap(jax.grad(lambda acf: stages(acf).log_j)))(ACF)
    expected = [(stages(ACF + h).log_j - stages(ACF - h).log_j) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_allclose(slopes.T, expected, rtol=1e-6)


def test_stages_that_are_not_invertible():
    assert (
        invertible(lambda z: z * jnp.array([1, 0, 1]))(ACF).status.tolist() == [Status.SINGULAR] * 2
    )
    with pytest.raises(ValueError, match="keep the shape"):
        invertible(lambda z: z[1:])(ACF)
    with pytest.raises(TypeError, match="invertible"):
        chain(jnp.log)(ACF)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ar", "white", "circular", "ml"])
def test_the_projected_density_integrates_to_one(method):
    # The stated errors at order 2: 0.3 / N for the saddlepoint, and 1 / N for ml.
    log_mass, standard_error = log_total_mass(method, 16, 2, draws=2**15)
    assert standard_error < 0.006
    assert abs(log_mass) < (1 if method == "ml" else 0.3) / 16 + 3 * standard_error
