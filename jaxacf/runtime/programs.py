"""The one cache of compiled programs, and calling them."""

import gc
import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxacf.runtime import store, xla
from jaxacf.runtime.fork import check_not_forked

# Programs are measured in the equations of their jaxprs. An ARMA fit has a few thousand.
MOST_EQUATIONS = 2**17
_LEAST_EQUATIONS = 128  # Even the smallest program holds this much.
_DERIVED = 4  # A traced program also holds its derivatives, and whatever JAX compiles of them.
# Linux allows 65,530 by default, and LLVM crashes when they run out.
MOST_MAPPINGS = 40_000
FLOAT64_ADVICE = 'Before making any array, run: jax.config.update("jax_enable_x64", True)'


@dataclass
class _Entry:
    program: Any = None
    equations: int = 0
    last_use: int = 0
    building: threading.Lock = field(default_factory=threading.Lock)


_entries: dict[Hashable, _Entry] = {}
_uses = itertools.count()


def run(function: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
    """Call `function(*arguments, **static)`, compiled for pytrees of arrays like these.

    Under a transformation it is traced as a `jit` would be, and JAX allows no options.
    """
    leaves, layout = jax.tree.flatten(arguments)
    settings = {"function": function, "layout": layout, **static}
    if not is_traced(leaves):
        homes = tuple(getattr(x, "committed", False) and x.sharding for x in leaves)
        arrays = [x if hasattr(x, "shape") else np.asarray(x) for x in leaves]
        return finish(compiled(_on_trees, arrays, xla.SAFE, settings, homes), arrays)

    def build() -> tuple[Any, int]:
        # A function of its own, since JAX keeps what it makes of one for as long as that lives.
        jitted = jax.jit(partial(_on_trees), static_argnames=tuple(settings))
        steps = xla.equations(jitted.trace(*leaves, **settings).jaxpr)
        return jitted, _DERIVED * len(list(steps))

    jitted = _cached((*settings.items(), *map(jax.typeof, leaves)), build)
    return _cross(jitted(*_cross(leaves), **settings))


def _on_trees(*leaves: Any, function: Any, layout: Any, **static: Any) -> Any:
    return function(*jax.tree.unflatten(layout, leaves), **static)


def is_traced(tree: Any) -> bool:
    """Whether any of these values belongs to a transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def compiled(function: Any, arrays: Any, options: Any, static: Any, homes: Any = ()) -> Any:
    """The program for arrays like these, from memory, from disk or from the compiler."""
    modes = jax.enable_x64.value, jax.threefry_partitionable.value, jax.default_device.value
    key = function, (*static.items(),), *[(x.shape, x.dtype) for x in arrays], modes, homes

    def build() -> tuple[Any, int]:
        return store.kept(
            key, lambda: xla.compile_program(partial(function, **static), arrays, options)
        )

    return _cached(key, build)


def finish(program: Callable[..., Any], arrays: Any) -> Any:
    """Wait for the results, since JAX may be reading the caller's NumPy arrays in place."""
    try:
        results = program(*arrays)
        for leaf in jax.tree.leaves(results):
            leaf.block_until_ready()
        return results
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise MemoryError("the device is out of memory; use fewer or shorter series") from None


def _cached(key: Hashable, build: Callable[[], tuple[Any, int]]) -> Any:
    check_not_forked()
    entry = _entries.get(key) or _entries.setdefault(key, _Entry())
    entry.last_use = next(_uses)
    if entry.program is None:
        with entry.building:  # Threads that want the same program wait for one compilation.
            if entry.program is None:
                make_room()
                entry.program, entry.equations = build()
    return entry.program


def make_room() -> None:
    """Forget the programs that were used longest ago, once they hold too much."""
    _keep_newest(MOST_EQUATIONS)
    if _mappings() > MOST_MAPPINGS:
        _keep_newest(sum(entry.equations for entry in _entries.copy().values()) // 2)
        gc.collect()
        if _mappings() > MOST_MAPPINGS:  # JAX itself keeps its eager operations, among others.
            jax.clear_caches()


def _keep_newest(equations: int) -> None:
    for key, entry in sorted(_entries.copy().items(), key=lambda item: -item[1].last_use):
        if equations < 0:
            _entries.pop(key, None)
        equations -= _LEAST_EQUATIONS + entry.equations


def _mappings() -> int:
    listing = Path("/proc/self/maps")
    return listing.read_bytes().count(b"\n") if listing.exists() else 0


def _cross(tree: Any) -> Any:
    """Pass values into or out of a traced program."""
    boundary = _boundaries[jax.enable_x64.value]
    return jax.tree.map(
        lambda leaf: boundary(leaf) if isinstance(leaf, jax.core.Tracer) else detach(leaf), tree
    )


def detach(leaf: Any) -> Any:
    """A value that no longer depends on the caller's memory."""
    return leaf.copy() if isinstance(leaf, np.ndarray) else jax.block_until_ready(leaf)


def _check_still_float64() -> None:
    if not jax.enable_x64.value:
        raise RuntimeError(
            "jaxacf was traced in float64 mode, which ended before JAX was done with it. Put "
            f"jax.enable_x64 around the whole of jit or grad, or leave it on. {FLOAT64_ADVICE}"
        )


_boundaries = xla.watched(lambda: None, detach), xla.watched(_check_still_float64, detach)
