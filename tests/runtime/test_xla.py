import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from jaxacf.runtime.xla import with_whole_loops


def decay(state, rows):
    return lax.scan(lambda state, row: (state / 2 + row[None], None), state, rows)[0]


def from_a_constant(state, rows):
    return state + decay(jnp.asarray(np.arange(float(state.size)).reshape(state.shape)), rows)


def with_a_dead_input(state, rows):
    def step(state, row):
        return state / 2 + jnp.pad(row, (len(row), 0))[None, : len(row)], None

    return lax.scan(step, state, rows)[0]


def in_a_while_loop(state, rows):
    return lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, decay(s[1], rows)), (0, state))


def with_a_sum(state, rows):
    return lax.scan(lambda s, row: (s / 2 + row[None] * s.mean(0)[None], None), state, rows)[0]


@pytest.mark.parametrize("height", [3, 3000])
@pytest.mark.parametrize(
    "function", [decay, from_a_constant, with_a_dead_input, in_a_while_loop, with_a_sum]
)
def test_marked_loops_compile_and_give_the_same_results(random, function, height):
    inputs = random.standard_normal((height, 32)), random.standard_normal((6, 32))
    program = jax.jit(partial(with_whole_loops, function)).lower(*inputs).compile()
    jax.tree.map(partial(assert_allclose, atol=1e-13), program(*inputs), function(*inputs))

    kernels = [part for part in program.as_text().split("\n\n") if part.startswith("%kernel")]
    if jax.default_backend() == "cpu":
        assert len(kernels) == ((function, height) != (with_a_sum, 3000))
    # An unused operand aborts XLA only in some layouts of memory, so it is looked for directly.
    for kernel in kernels:
        for operand in re.findall(r"(%\S+) = \S+ parameter", kernel):
            assert re.search(re.escape(operand) + "[,)]", kernel)
