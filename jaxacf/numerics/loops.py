"""Recursions on a tile. On a CPU, dispatching each step's kernels costs more than its sums."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxacf.numerics.device import on_cpu

Tree = TypeVar("Tree")

STORED_VALUES = 2**18  # for one row, in reverse mode
# XLA gives sums over 4,096 values to a library, which a single kernel cannot call.
ONE_KERNEL_VALUES = 3000
_FEWEST_STEPS = 4  # XLA may simplify a shorter loop until an argument is unused.
_FIRST_UNTESTED_JAX = (0, 13)  # The mark is not a documented part of XLA.


def recur(
    step: Callable[[Tree, Any], tuple[Tree, Any]],
    state: Tree,
    inputs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Any]:
    """`lax.scan` for a step that closes over no array and has no reduction, product or FFT."""
    scan = partial(lax.scan, length=length, reverse=reverse)
    steps = len(jax.tree.leaves(inputs)[0]) if length is None else length
    return scan(step, state, inputs) if steps < _FEWEST_STEPS else _recur(scan, step, state, inputs)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _recur(scan: Callable[..., Any], step: Callable[..., Any], state: Any, inputs: Any) -> Any:
    return _as_one_kernel(partial(scan, step))(state, inputs)


@_recur.defjvp
def _recur_jvp(
    scan: Callable[..., Any], step: Callable[..., Any], primals: Any, tangents: Any
) -> Any:
    # Reverse mode turns each broadcast into a reduction, so derivatives take the plain loop.
    return jax.jvp(partial(scan, jax.checkpoint(step, prevent_cse=False)), primals, tangents)


def fold(step: Callable[[Tree, Any], Tree], state: Tree, inputs: Any, one_kernel: bool) -> Tree:
    """The last state of a scan. For a long one, reverse mode stores only about √steps states.

    `one_kernel` promises that no array in a step, derivatives included, has more than
    `ONE_KERNEL_VALUES` values.
    """
    parts = jax.tree.leaves(state)

    def scan(state: Tree, inputs: Any) -> Tree:
        return lax.scan(lambda state, row: (step(state, row), None), state, inputs)[0]

    run = _as_one_kernel(scan) if one_kernel else scan
    steps = len(jax.tree.leaves(inputs)[0])
    if steps * sum(math.prod(part.shape[:-1]) for part in parts) <= STORED_VALUES:
        return run(state, inputs)
    span = math.isqrt(steps)
    whole = steps - steps % span
    spans = jax.tree.map(lambda rows: rows[:whole].reshape(-1, span, *rows.shape[1:]), inputs)
    run_span = jax.checkpoint(lambda state, span: (run(state, span), None), prevent_cse=False)
    state = lax.scan(run_span, state, spans)[0]
    return run(state, jax.tree.map(lambda rows: rows[whole:], inputs))


def _as_one_kernel(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a loop as XLA marks its very smallest, which it then compiles whole.

    Otherwise each step dispatches a dozen kernels, and for a few rows that is nearly all the time.
    """

    @jax.jit
    def unmarked_inside(*arguments: Any) -> Any:
        with set_xla_metadata(xla_cpu_small_call=None, inlineable=None):
            return loop(*arguments)

    def marked(*arguments: Any) -> Any:
        # XLA aborts if it finds an argument unused, as it would an empty or a constant one.
        if not all(leaf.size for leaf in jax.tree.leaves(arguments)):
            return loop(*arguments)
        arguments = lax.optimization_barrier(arguments)
        with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
            return unmarked_inside(*arguments)

    return marked if on_cpu() and jax.__version_info__ < _FIRST_UNTESTED_JAX else loop
