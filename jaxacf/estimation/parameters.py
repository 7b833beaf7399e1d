"""Pytrees of parameters as flat vectors with names."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxacf.numerics.arguments import real_array
from jaxacf.runtime.xla import to_device

LogDensity = Callable[[PyTree, Any], Float[Array, ""]]  # of the parameters and the data
LogPrior = Callable[[PyTree], Float[Array, ""]]
Sampler = Callable[[PRNGKeyArray, PyTree], Any]


def numbers_of(tree: PyTree) -> PyTree:
    """The tree with None for each leaf that is no parameter, such as a module's activation."""
    return jax.tree.map(lambda x: None if callable(x) or isinstance(x, bool | str) else x, tree)


def with_numbers(tree: PyTree, numbers: PyTree) -> PyTree:
    """The inverse of `numbers_of`, with new values."""
    return jax.tree.map(lambda old, new: old if new is None else new, tree, numbers)


def as_floats(parameters: PyTree) -> PyTree:
    """The same tree with float64 numbers, so that a parameter written as 1 has a derivative."""
    floats = jax.tree.map(lambda x: to_device(real_array(x, "a parameter")), numbers_of(parameters))
    return with_numbers(parameters, floats)


def flatten(parameters: PyTree) -> tuple[Float[Array, " size"], Callable[[Array], PyTree]]:
    """One vector in the order of `names_of`, and the function that undoes this."""
    point, unravel = ravel_pytree(numbers_of(as_floats(parameters)))
    return point, lambda point: with_numbers(parameters, unravel(point))


def names_of(tree: PyTree, *, root: str = "theta", batch_axes: int = 0) -> tuple[str, ...]:
    """A name for each number, such as `mean` or `taps[2]`. JAX sorts a dictionary by its keys."""
    names = []
    for path, leaf in jax.tree.leaves_with_path(numbers_of(tree)):
        name = "".join(map(_path_step, path))
        name = name[1:] if name.startswith(".") else root + name
        for index in np.ndindex(np.shape(leaf)[batch_axes:]):
            names.append(name + (str(list(index)) if index else ""))
    return tuple(names)


def select(names: tuple[str, ...], wanted: str | Iterable[str]) -> Bool[np.ndarray, " size"]:
    """Which names are wanted. `taps` stands for all of `taps[0]`, `taps[1]` and so on."""
    chosen = np.zeros(len(names), bool)
    for want in [wanted] if isinstance(wanted, str) else wanted:
        matches = [name == want or name.startswith((f"{want}[", f"{want}.")) for name in names]
        if not any(matches):
            raise ValueError(f"there is no parameter {want!r}; choose from {', '.join(names)}")
        chosen |= matches
    return chosen


def _path_step(step: Any) -> str:
    text = jax.tree_util.keystr((step,), simple=True)
    return f"[{text}]" if isinstance(step, jax.tree_util.SequenceKey) else f".{text}"
