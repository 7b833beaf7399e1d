from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxacf.runtime.dispatch import on_all_cores


@partial(jax.jit, static_argnames="power")
def weigh(rows, weights, power):
    terms = rows**power * weights[..., :1]
    return {"terms": terms, "positive": terms.sum(axis=-1) > 0}


@pytest.mark.parametrize(
    ("batch", "weight_batch"),
    [((), ()), ((0,), (0,)), ((2,), (1,)), ((16,), (16,)), ((101,), (1,)), ((7, 1), (1, 9))],
)
def test_blocks_give_the_rows_of_one_call(random, batch, weight_batch):
    rows, weights = random.standard_normal((*batch, 3)), random.standard_normal((*weight_batch, 1))
    found = on_all_cores(weigh, 16, rows, jnp.asarray(weights), power=3)
    assert isinstance(found["terms"], jax.Array)
    assert_allclose(found["terms"], rows**3 * weights, strict=True)
    assert_allclose(found["positive"], (rows**3 * weights).sum(axis=-1) > 0, strict=True)


def test_it_works_inside_a_trace(random):
    rows, weights = random.standard_normal((40, 3)), np.ones((40, 1))

    def total(rows):
        return on_all_cores(weigh, 16, rows, weights, power=2)["terms"].sum()

    assert_allclose(jax.grad(total)(rows), 2 * rows)
    assert_allclose(jax.jit(lambda: total(rows))(), np.sum(rows**2))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU takes a batch whole")
def test_a_few_compilations_serve_every_batch_size(compilations):
    for count in range(1, 200):
        on_all_cores(weigh, 64, np.ones((count, 5)), np.ones((count, 1)), power=4)
    assert 1 <= len(compilations) <= 4
