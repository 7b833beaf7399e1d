"""Running a traced program one step at a time, on values of one's own kind."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn


def interpret(
    program: Any, inputs: Sequence[Any], rule: Callable[[JaxprEqn, list[Any]], Sequence[Any]]
) -> list[Any]:
    """The program's results, where `rule` gives those of each step. Calls are looked into."""
    body = getattr(program, "jaxpr", program)
    known = dict(zip(body.invars, inputs, strict=True))
    known |= dict(zip(body.constvars, getattr(program, "consts", ()), strict=True))

    def read(atom: Any) -> Any:
        return jnp.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else known[atom]

    for step in body.eqns:
        operands = list(map(read, step.invars))
        if step.primitive.name == "jit":
            results: Sequence[Any] = interpret(step.params["jaxpr"], operands, rule)
        else:
            results = rule(step, operands)
        known.update(zip(step.outvars, results, strict=True))
    return list(map(read, body.outvars))


def apply(step: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The step's results, for plain arrays."""
    results = step.primitive.bind(*operands, **step.primitive.get_bind_params(step.params))
    return list(results) if step.primitive.multiple_results else [results]


def split_scan(loop: Any, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
    """A scan's constants, first state and inputs. The inputs have an axis that its body lacks."""
    body = loop.params["jaxpr"]

    def whole(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outer, inner, strict=True))

    carried, inputs_from = whole(loop.outvars, body.out_avals), whole(loop.invars, body.in_avals)
    fixed = inputs_from - carried
    return operands[:fixed], operands[fixed:inputs_from], operands[inputs_from:]
