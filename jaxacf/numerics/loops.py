"""Long recursions on a tile, of which only the last state is wanted."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxacf.numerics.tiling import default_device

Tree = TypeVar("Tree")

STORED_VALUES = 2**18  # for one row, in reverse mode
# XLA gives sums over twice as many values to a library, which a single kernel cannot call.
ONE_KERNEL_VALUES = 2**11


def fold(step: Callable[[Tree, Any], Tree], state: Tree, inputs: Any, one_kernel: bool) -> Tree:
    """The last state of a scan. For a long one, reverse mode stores only about √steps states.

    `one_kernel` promises that no array in a step, derivatives included, has more than
    `ONE_KERNEL_VALUES` values.
    """
    parts = jax.tree.leaves(state)

    def scan(state: Tree, inputs: Any) -> Tree:
        return lax.scan(lambda state, row: (step(state, row), None), state, inputs)[0]

    run = _as_one_kernel(scan) if one_kernel and default_device().platform == "cpu" else scan
    steps = len(jax.tree.leaves(inputs)[0])
    if steps * sum(math.prod(part.shape[:-1]) for part in parts) <= STORED_VALUES:
        return run(state, inputs)
    span = math.isqrt(steps)
    whole = steps - steps % span
    spans = jax.tree.map(lambda rows: rows[:whole].reshape(-1, span, *rows.shape[1:]), inputs)
    run_span = jax.checkpoint(lambda state, span: (run(state, span), None), prevent_cse=False)
    state = lax.scan(run_span, state, spans)[0]
    return run(state, jax.tree.map(lambda rows: rows[whole:], inputs))


def _as_one_kernel(loop: Callable[..., Tree]) -> Callable[..., Tree]:
    """Mark a loop as XLA marks its very smallest, which it then compiles whole.

    Otherwise each step dispatches a dozen kernels, and for a few rows that is nearly all the time.
    """

    @jax.jit
    def unmarked_inside(*arguments: Any) -> Tree:
        with set_xla_metadata(xla_cpu_small_call=None, inlineable=None):
            return loop(*arguments)

    def marked(*arguments: Any) -> Tree:
        with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
            return unmarked_inside(*arguments)

    return marked
