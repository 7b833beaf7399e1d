"""Have a CPU compile each plain loop of a function as one kernel.

Otherwise every step dispatches a dozen kernels, which costs more than its arithmetic. XLA does this
unasked only for its very smallest loops, by marking them, so the same mark is put on the others.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from jaxacf.runtime.devices import on_cpu

_FIRST_UNTESTED_JAX = (0, 13)  # The mark is not a documented part of XLA.
_FEWEST_STEPS = 4  # Shorter loops gain nothing.
# One kernel cannot call a library, as XLA does for products, FFTs and sums from this size up.
_LIBRARY_SUM = 4096
_PLAIN = {
    *("abs", "add", "add_any", "div", "integer_pow", "log", "mul", "neg", "rsqrt", "square", "sub"),
    *("and", "convert_element_type", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "select_n"),
    *("broadcast_in_dim", "concatenate", "dynamic_slice", "dynamic_update_slice", "iota", "pad"),
    *("reshape", "rev", "slice", "split", "squeeze", "stack", "transpose", "unstack"),
    *("closed_call", "jit", "reduce_sum", "remat2", "scan"),
}


def with_whole_loops(function: Callable[..., Any], *inputs: Any) -> Any:
    """Call a function whose result will be neither differentiated nor mapped."""
    if not on_cpu() or jax.__version_info__ >= _FIRST_UNTESTED_JAX:
        return function(*inputs)
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*inputs)
    # Nothing can be pruned from a loop once it is marked.
    pruned, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    results = jaxpr_as_fun(ClosedJaxpr(_mark_within(pruned), traced.consts))(*inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _is_program(part: Any) -> bool:
    return isinstance(part, Jaxpr | ClosedJaxpr)


def _mark_within(part: Any) -> Any:
    if not isinstance(part, Jaxpr):
        return part.replace(jaxpr=_mark_within(part.jaxpr)) if _is_program(part) else part
    return part.replace(eqns=[_mark(step) for step in part.eqns])


def _mark(step: JaxprEqn) -> JaxprEqn:
    if not (step.primitive.name == "scan" and _can_be_whole(step)):
        return step.replace(params=jax.tree.map(_mark_within, step.params, is_leaf=_is_program))

    @jax.jit  # The mark would otherwise spread to the calls within.
    def kernel(*operands: Any) -> Any:
        with set_xla_metadata(xla_cpu_small_call="false", inlineable="true"):
            # XLA aborts on an operand that is unused, and cannot split a lone result among threads.
            corners = [operand.ravel()[:1] for operand in operands]
            return step.primitive.bind(*operands, **step.params), corners

    def call(*operands: Any) -> Any:
        # The barriers keep XLA from folding constants in, and JAX from pruning the corners.
        operands = lax.optimization_barrier(operands)
        with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
            results = kernel(*operands)
        return lax.optimization_barrier(results)[0]

    (marked,) = jax.make_jaxpr(jax.jit(call))(*(operand.aval for operand in step.invars)).eqns
    return marked.replace(invars=step.invars, outvars=step.outvars)


def _can_be_whole(loop: JaxprEqn) -> bool:
    sizes = [_size(operand) for operand in loop.invars]
    return loop.params["length"] >= _FEWEST_STEPS and all(sizes) and _is_plain(loop)


def _size(operand: Any) -> int:
    return operand.aval.size


def _is_plain(step: JaxprEqn) -> bool:
    name, parts = step.primitive.name, jax.tree.leaves(step.params, is_leaf=_is_program)
    if name not in _PLAIN or (name == "reduce_sum" and _size(step.invars[0]) >= _LIBRARY_SUM):
        return False
    return all(_is_plain(inner) for part in parts if _is_program(part) for inner in part.eqns)
