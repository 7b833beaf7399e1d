"""Share a slow batch among the CPU's cores. XLA runs each loop over tiles on just one."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxacf.numerics.tiling import default_device

# Every core is already busy. An FFT that waited for help from XLA's pool could wait forever.
ONE_CORE: Any = {"xla_cpu_multi_thread_eigen": False}
_LEAST_SAMPLES = 2**15  # for one core


def core_count() -> int:
    """The cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def on_all_cores(
    function: Any,
    *inputs: Float[Array, "*batch _size"],
    row_samples: int | None = None,
    **static: Any,
) -> Any:
    """Call a jitted float64 function of independent rows, on threads where that is possible.

    `row_samples` measures a row's work, if that is more than its first input suggests.
    """
    batch = inputs[0].shape[:-1]
    count = math.prod(batch)
    cores = min(core_count(), count, count * (row_samples or inputs[0].shape[-1]) // _LEAST_SAMPLES)
    if cores < 2 or default_device().platform != "cpu":
        return function(*inputs, **static)
    pieces = _split(inputs, cores)
    if any(isinstance(rows, jax.core.Tracer) for rows in pieces[0]):
        return function(*inputs, **static)
    program = function.lower(*pieces[0], **static).compile(ONE_CORE)

    def run(piece: list[Array]) -> Any:
        with jax.enable_x64(True):  # The mode is per thread.
            return jax.block_until_ready(program(*piece))

    with ThreadPoolExecutor(cores) as pool:
        return _join(list(pool.map(run, pieces)), batch)


@partial(jax.jit, static_argnums=1)
def _split(inputs: tuple[Array, ...], cores: int) -> list[list[Array]]:
    """Pieces of one shape, so that one compilation serves. Copies of the last row fill them up."""
    count = math.prod(inputs[0].shape[:-1])
    rows = jnp.arange(count + -count % cores).clip(max=count - 1).reshape(cores, -1)
    flat = [values.reshape(count, values.shape[-1]) for values in inputs]
    return [[values[piece] for values in flat] for piece in rows]


@partial(jax.jit, static_argnums=1)
def _join(results: list[Any], batch: tuple[int, ...]) -> Any:
    def join(*pieces: Array) -> Array:
        return jnp.concatenate(pieces)[: math.prod(batch)].reshape(*batch, *pieces[0].shape[1:])

    return jax.tree.map(join, *results)
