"""Share a batch among the CPU's cores. XLA runs each loop over tiles on just one.

The batch goes in blocks of a few fixed sizes, so a new number of rows seldom needs compiling.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Shaped

from jaxacf.runtime.devices import core_count
from jaxacf.runtime.programs import ONE_CORE, compile_for, on_host

_BLOCK_SAMPLES = 2**16  # A block must take long enough to hide the cost of handing it over.


def block_rows(length: int, tile: int, samples: int = _BLOCK_SAMPLES) -> int:
    """Whole tiles that hold about this many samples."""
    return tile * max(min(samples // length, 2**12) // tile, 1)


def on_all_cores(
    function: Any, block: int, *inputs: Shaped[Array, "*#batch _size"], **static: Any
) -> Any:
    """Call a jitted float64 function of independent rows, at most `block` rows to a thread."""
    batch = np.broadcast_shapes(*(rows.shape[:-1] for rows in inputs))
    count = math.prod(batch)
    if not on_host(*inputs):
        return function(*inputs, **static)
    if count <= 1:
        return compile_for(function, ONE_CORE, *inputs, **static)(*inputs)

    size = _block_size(count, block)
    views = [np.broadcast_to(np.asarray(rows), (*batch, rows.shape[-1])) for rows in inputs]

    def take(start: int) -> list[np.ndarray]:
        if len(batch) == 1 and start + size <= count:
            return [view[start : start + size] for view in views]
        # Copies of the last row fill up the last block.
        index = np.unravel_index(np.arange(start, start + size).clip(max=count - 1), batch)
        return [view[index] for view in views]

    program = compile_for(function, ONE_CORE, *take(0), **static)
    results = jax.tree.map(lambda o: np.empty((count, *o.shape[1:]), o.dtype), program.out_info)

    def run(start: int) -> None:
        with jax.enable_x64(True):  # The mode is per thread.
            found = program(*take(start))
        for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(found), strict=True):
            result[start : start + size] = np.asarray(part)[: count - start]

    if count <= size:
        run(0)
    else:
        list(_threads().map(run, range(0, count, size)))
    return jax.device_put(jax.tree.map(lambda r: r.reshape(*batch, *r.shape[1:]), results))


@cache
def _threads() -> ThreadPoolExecutor:
    """One pool for all callers, so that those on threads of their own do not crowd the cores."""
    return ThreadPoolExecutor(core_count())


def _block_size(count: int, block: int) -> int:
    """The quickest of a block, its quarter, its sixteenth and so on."""
    overhead = block / 32  # of one call, in rows

    def cost(size: int) -> float:
        turns = -(-count // (size * core_count()))
        return turns * (size + overhead) + overhead * (count > size)

    return min((block >> halvings for halvings in range(0, block.bit_length(), 2)), key=cost)
