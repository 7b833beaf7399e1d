"""Running plain sums over a batch at the speed of the CPU's memory."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxacf.runtime.programs import compile_for, on_host

# XLA adds one term at a time unless it may regroup them. NaN and infinity keep their meaning.
_REGROUP = {"xla_cpu_enable_fast_math": True} | {
    f"xla_cpu_fast_math_honor_{what}": True for what in ("nans", "infs", "division", "functions")
}
_ALIGNMENT = 64  # JAX copies a NumPy array that does not start at a multiple of this many bytes.
_WORTH_SHARING = 2**16  # values


def with_vector_sums(function: Any, x: Float[Array, "*batch length"], **static: Any) -> Array:
    """Call a jitted function of independent rows that is indifferent to the order of its sums."""
    if not on_host(x):
        return function(x, **static)
    inputs: tuple[Any, ...] = (x,)
    from_numpy = isinstance(x, np.ndarray)
    if from_numpy and readable_in_place(x) and (skipped := _values_to_alignment(x)):
        flat = x.reshape(-1)
        inputs = flat[: x.shape[-1]], flat[skipped:]
        static = {"call": (function, (*static.items(),)), "shape": x.shape}
        function = _in_two_parts
    result = compile_for(function, _REGROUP, *inputs, **static)(*inputs)
    # The caller is free to change a NumPy array once this returns.
    return result.block_until_ready() if from_numpy else result


def readable_in_place(x: Any) -> bool:
    """Whether this is a large batch, all but the first row of which JAX need not copy."""
    return (
        x.size >= _WORTH_SHARING
        and _ALIGNMENT // x.itemsize <= x.shape[-1] < x.size
        and (isinstance(x, jax.Array) or x.flags.c_contiguous)
        and x.dtype in (np.float32, jax.dtypes.canonicalize_dtype(float))
    )


def _values_to_alignment(x: Any) -> int:
    return -x.ctypes.data % _ALIGNMENT // x.itemsize


@partial(jax.jit, static_argnames=("call", "shape"))
def _in_two_parts(
    first: Float[Array, " length"],
    aligned: Float[Array, " values"],
    call: tuple[Any, Any],
    shape: tuple[int, ...],
) -> Array:
    function, static = call[0], dict(call[1])
    others = aligned[len(first) - math.prod(shape) :].reshape(-1, len(first))
    results = jnp.concatenate([function(rows, **static) for rows in (first[None], others)])
    return results.reshape(*shape[:-1], -1)
