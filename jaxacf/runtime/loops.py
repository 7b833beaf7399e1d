"""Passing over samples whose number may be known only at run time."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxacf.runtime.sizes import STORED_VALUES

Tree = TypeVar("Tree")

Length = int | Int[Array, ""]  # A traced one is known only at run time.


def fold(
    step: Callable[[Tree, Any], Tree], state: Tree, inputs: Any, start: int, stop: Length
) -> Tree:
    """The last state of a scan over these rows of the inputs. A traced `stop` has no reverse mode.

    For a long scan, reverse mode stores only about √steps states.
    """
    if not isinstance(stop, int):
        row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        return lax.fori_loop(
            start, stop, lambda t, s: step(s, jax.tree.map(lambda r: row(r, t), inputs)), state
        )
    inputs = jax.tree.map(lambda rows: rows[start:stop], inputs)
    parts = jax.tree.leaves(state)

    def run(state: Tree, inputs: Any) -> Tree:
        return lax.scan(lambda state, row: (step(state, row), None), state, inputs)[0]

    steps = len(jax.tree.leaves(inputs)[0])
    if steps * sum(math.prod(part.shape[:-1]) for part in parts) <= STORED_VALUES:
        return run(state, inputs)
    span = math.isqrt(steps)
    whole = steps - steps % span
    spans = jax.tree.map(lambda rows: rows[:whole].reshape(-1, span, *rows.shape[1:]), inputs)
    run_span = jax.checkpoint(lambda state, span: (run(state, span), None), prevent_cse=False)
    state = lax.scan(run_span, state, spans)[0]
    return run(state, jax.tree.map(lambda rows: rows[whole:], inputs))


def within(values: Array, length: Length, axis: int = 0) -> Array:
    """The values with zeros from `length` on."""
    if isinstance(length, int) and length >= values.shape[axis]:
        return values
    index = lax.broadcasted_iota(jnp.int32, values.shape, axis % values.ndim)
    return lax.select(index < length, values, jnp.zeros_like(values))


def by_sample(function: Callable[[Array], Any], x: Array, length: Length) -> tuple[Array, Array]:
    """`function(x)`, which gives a value for each sample and a sum over them, up to `length`.

    Besides sparing the rest of the buffer, the loop keeps XLA's estimate of the work under the
    1,000 operations at which it wakes a thread, which takes longer than a short series.
    """
    if isinstance(length, int):
        return function(x)

    def step(t: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        value, term = function(lax.dynamic_slice_in_dim(x, t, 1, allow_negative_indices=False))
        values = lax.dynamic_update_slice_in_dim(
            found[0], value, t, 0, allow_negative_indices=False
        )
        return values, found[1] + term

    return lax.fori_loop(0, length, step, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, x)))
