import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxacf.numerics.lagged import fft_size
from jaxacf.runtime.active_rows import repeat_rows
from jaxacf.runtime.tiles import map_tiles


def kernel(inputs):
    return plain(inputs.T), (inputs[0] > 10).astype(jnp.int32)


def plain(rows):
    return jnp.sin(rows).prod(axis=-1)


def tiled(rows):
    return map_tiles(kernel, 4, rows)[0]


@pytest.mark.parametrize("batch", [(), (0,), (3,), (8,), (2, 5)])
def test_any_batch_shape(random, batch):
    rows = random.standard_normal((*batch, 3))
    assert_allclose(tiled(rows), plain(rows), strict=True)


def test_vmap_fills_whole_tiles(random):
    seen = []

    def recording(inputs):
        seen.append(inputs.shape)
        return kernel(inputs)

    rows = random.standard_normal((2, 5, 3))
    values, _ = jax.vmap(jax.vmap(lambda row: map_tiles(recording, 4, row)))(rows)
    assert_allclose(values, plain(rows))
    assert seen[-1] == (3, 4)


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd, jax.hessian])
def test_derivatives_under_vmap(random, transform):
    rows = random.standard_normal((6, 3))
    assert_allclose(jax.vmap(transform(tiled))(rows), jax.vmap(transform(plain))(rows))


def test_flagged_rows_have_zero_derivatives():
    gradient = jax.grad(lambda rows: tiled(rows).sum())(np.array([[11.0, 1.0], [1.0, 1.0]]))
    assert (gradient == 0).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("tile", [5, 2**14, 2**17])
def test_each_row_repeats_as_often_as_it_needs_within_the_limit(random, tile):
    def count_up(wanted, count, _active):
        return count + 1, count + 1 < wanted

    wanted, active = random.geometric(0.3, tile), random.random(tile) < 0.9
    counts = repeat_rows(count_up, jnp.array(wanted), jnp.zeros(tile, int), jnp.array(active), 20)
    assert_array_equal(counts, wanted.clip(max=20) * active)


def test_fft_sizes_are_the_least_smooth_numbers():
    smooth = sorted(2**a * 3**b * 5**c for a in range(12) for b in range(8) for c in range(6))
    wanted = np.arange(1, 1500)
    assert [fft_size(int(n)) for n in wanted] == [
        smooth[i] for i in np.searchsorted(smooth, wanted)
    ]
