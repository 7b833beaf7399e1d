"""Pytrees of parameters as flat vectors with names."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxacf.numerics.arguments import real_array

LogDensity = Callable[[PyTree, Any], Float[Array, ""]]  # of the parameters and the data
LogPrior = Callable[[PyTree], Float[Array, ""]]
Sampler = Callable[[PRNGKeyArray, PyTree], Any]


def as_floats(parameters: PyTree) -> PyTree:
    """The same tree with float64 leaves, so that a parameter written as 1 has a derivative."""
    return jax.tree.map(lambda leaf: jnp.asarray(real_array(leaf, "a parameter")), parameters)


def flatten(parameters: PyTree) -> tuple[Float[Array, " size"], Callable[[Array], PyTree]]:
    """One vector in the order of `names_of`, and the function that undoes this."""
    return ravel_pytree(as_floats(parameters))


def names_of(tree: PyTree, *, root: str = "theta", batch_axes: int = 0) -> tuple[str, ...]:
    """A name for each number, such as `mean` or `taps[2]`. JAX sorts a dictionary by its keys."""
    names = []
    for path, leaf in jax.tree.leaves_with_path(tree):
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


def snapshot(function: Callable[..., Any], *example: Any) -> Hashable:
    """What a user's function computes right now, for use as a static argument.

    `jit` knows a function by its identity, and so would miss a change to a variable that it reads.
    """
    traced = jax.make_jaxpr(lambda *arguments: function(*arguments))(*example)
    return str(traced), *(
        id(value) if isinstance(value, jax.core.Tracer) else hash(_bytes_of(value))
        for value in traced.consts
    )


def _bytes_of(value: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()


def _path_step(step: Any) -> str:
    text = jax.tree_util.keystr((step,), simple=True)
    return f"[{text}]" if isinstance(step, jax.tree_util.SequenceKey) else f".{text}"
