"""Programs that call users' functions, which may read variables that change between calls."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxacf.runtime.programs import run
from jaxacf.runtime.xla import is_jaxpr


@dataclass(frozen=True)
class _Snapshot:
    """A job that equals any other which computes the same thing."""

    job: Callable[..., Any] = field(compare=False)
    description: Hashable
    storable = False


def run_snapshot(
    job: Callable[..., Any], *arguments: Any, uses: Callable[..., Any] | None = None
) -> Any:
    """Call `job(*arguments)`, compiled for what it computes just now.

    That is found by tracing it. Where this is slow, `uses` is traced instead. It takes the same
    arguments, and must depend on everything that the job closes over.
    """
    # JAX would answer from its cache if it were given a function that it has seen.
    traced, results = jax.make_jaxpr(lambda *a: (uses or job)(*a), return_shape=True)(*arguments)
    description = job.__code__, _describe(traced), jax.tree.structure(results)
    if any(isinstance(value, jax.core.Tracer) for value in traced.consts):
        return jax.jit(lambda *a: job(*a))(*arguments)
    return run(_call, *arguments, snapshot=_Snapshot(job, description))


def _call(*arguments: Any, snapshot: _Snapshot) -> Any:
    return snapshot.job(*arguments)


def _describe(program: Any) -> Hashable:
    """A jaxpr's steps and constants, with those of every jaxpr within it."""
    body = getattr(program, "jaxpr", program)
    numbers = {variable: n for n, variable in enumerate([*body.constvars, *body.invars])}

    def name(atom: Any) -> Hashable:
        return (_digest(atom.val) if isinstance(atom, Literal) else numbers[atom]), atom.aval

    steps = []
    for step in body.eqns:
        parts, layout = jax.tree.flatten(step.params, is_leaf=is_jaxpr)
        # Custom rules are new objects each time. What they compute shows in a traced derivative.
        custom = step.primitive.name.startswith("custom_")
        settings = [_describe(p) if is_jaxpr(p) else None if custom else p for p in parts]
        steps.append((step.primitive, layout, *settings, *map(name, step.invars)))
        numbers |= {variable: (len(steps), n) for n, variable in enumerate(step.outvars)}
    return *steps, *map(name, body.outvars), *map(_digest, getattr(program, "consts", ()))


def _digest(value: Any) -> Hashable:
    if isinstance(value, jax.core.Tracer):
        return None
    if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return hashlib.sha256(np.asarray(value).tobytes()).digest()
