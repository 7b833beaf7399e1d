"""Applying a user's function to many rows."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxacf.runtime.devices import on_cpu

_CPU_ROWS, _GPU_ROWS = 256, 2**14
_VALUES_AT_ONCE = 2**22
_LAPACK = re.compile(r"= (cholesky|eigh?|lu|qr|svd|triangular_solve)\b")


def map_rows(function: Callable[[Any], Any], rows: Any, *, row_size: int = 1) -> Any:
    """Apply a user's function along the first axis, as many rows at a time as is safe."""
    one_row = jax.tree.map(lambda r: jax.ShapeDtypeStruct(r.shape[1:], r.dtype), rows)
    most = max(_VALUES_AT_ONCE // max(row_size, 1), 1)
    if not on_cpu():
        size = min(most, _GPU_ROWS)
    elif _LAPACK.search(str(jax.make_jaxpr(function)(one_row))):
        return lax.map(function, rows)  # Batched LAPACK calls can deadlock XLA's thread pool.
    else:
        size = min(most, _CPU_ROWS)

    # Equal groups need one compilation, where `lax.map` would make another for the remainder.
    count = len(jax.tree.leaves(rows)[0])
    groups = max(-(-count // size), 1)
    index = (
        jnp.arange(count + -count % groups).clip(max=count - 1).reshape(groups, -(-count // groups))
    )
    results = lax.map(lambda i: jax.vmap(function)(jax.tree.map(lambda r: r[i], rows)), index)
    return jax.tree.map(lambda r: r.reshape(index.size, *r.shape[2:])[:count], results)


def size_of(tree: Any) -> int:
    """The number of values in a pytree of arrays or shapes."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
