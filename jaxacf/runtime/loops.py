"""Long recursions on a tile, of which only the last state is wanted."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

Tree = TypeVar("Tree")

STORED_VALUES = 2**18  # for one row, in reverse mode


def fold(step: Callable[[Tree, Any], Tree], state: Tree, inputs: Any) -> Tree:
    """The last state of a scan. For a long one, reverse mode stores only about √steps states."""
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
