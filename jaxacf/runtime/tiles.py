"""Run a kernel written for one tile, with its rows on the last axis, over any batch.

Sequential recursions are fast only when each step is a vector operation across rows. `vmap` alone
would put the rows on the first axis and leave a short inner loop, so it is routed here instead.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, Int

from jaxacf.numerics.derivatives import tile_jacobian
from jaxacf.numerics.small_matrix import pad_rows
from jaxacf.numerics.status import Status
from jaxacf.runtime.devices import default_device
from jaxacf.runtime.xla import with_whole_loops

# Maps inputs (size, tile) to a pytree of values (..., tile) and a status (tile,).
Kernel = Callable[..., tuple[Any, Array]]

# A CPU tile should stay in cache, and it runs as long as its slowest row. A GPU needs rows enough
# to hide the launch of each step.
_CPU_ROWS, _CPU_BYTES = 32, 2**28
_GPU_ROWS = 2**16
_LANES = 16  # Tiles are evened out to a multiple of this, which fills the vector registers.


def rows_per_tile(row_bytes: int, cpu: int = _CPU_ROWS) -> int:
    """A power of two that suits the default device, given one row's working memory."""
    device = default_device()
    if device.platform == "cpu":
        most, memory = cpu, _CPU_BYTES
    else:
        most, memory = _GPU_ROWS, (device.memory_stats() or {}).get("bytes_limit", 2**33) // 4
    return min(most, 2 ** max((memory // row_bytes).bit_length() - 1, 0))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def map_tiles(
    kernel: Kernel, tile: int, *inputs: Float[Array, "*#batch _size"]
) -> tuple[Any, Int[Array, "*batch"]]:
    """Apply `kernel` to at most `tile` rows at a time. Flagged rows have zero derivatives.

    The inputs have the same number of batch axes, which broadcast.
    """

    @custom_vmap
    def run(*inputs: Array) -> tuple[Any, Array]:
        return run_tiles(partial(with_whole_loops, kernel), tile, *inputs)

    @run.def_vmap
    def run_batched(_size: int, batched: list[bool], *inputs: Array) -> tuple[Any, Any]:
        pairs = zip(inputs, batched, strict=True)
        outputs = run(*(rows if has_axis else rows[None] for rows, has_axis in pairs))
        return outputs, jax.tree.map(lambda _: True, outputs)

    return run(*inputs)


@partial(map_tiles.defjvp, symbolic_zeros=True)
def _map_tiles_jvp(
    kernel: Kernel, tile: int, inputs: tuple[Array, ...], changes: tuple[Array, ...]
) -> tuple[Any, Any]:
    # Jacobians are computed tile by tile too, so no tile's intermediate values outlive it.
    moving = tuple(i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero))
    (values, jacobians), status = map_tiles(partial(_with_jacobian, kernel, moving), tile, *inputs)
    spread = [jnp.broadcast_to(changes[i], (*status.shape, changes[i].shape[-1])) for i in moving]
    change = jnp.concatenate(spread, axis=-1)

    def push(jacobian: Array) -> Array:
        value_axes = tuple(range(status.ndim, jacobian.ndim - 1))
        ok = jnp.expand_dims(status == Status.OK, (*value_axes, -1))
        return jnp.sum(jnp.where(ok, jacobian, 0) * jnp.expand_dims(change, value_axes), axis=-1)

    return (values, status), (jax.tree.map(push, jacobians), np.zeros(status.shape, jax.float0))


def _with_jacobian(
    kernel: Kernel, moving: tuple[int, ...], *inputs: Float[Array, "_size tile"]
) -> tuple[Any, Array]:
    ends = np.cumsum([len(inputs[i]) for i in moving])[:-1]

    def of_moving(joined: Array) -> tuple[Any, Array]:
        moved = dict(zip(moving, jnp.split(joined, ends), strict=True))
        return kernel(*(moved.get(i, fixed) for i, fixed in enumerate(inputs)))

    joined = jnp.concatenate([inputs[i] for i in moving])
    values, jacobians, status = tile_jacobian(of_moving, joined)
    return (values, jacobians), status


def run_tiles(
    kernel: Kernel, tile: int, *inputs: Float[Array, "*#batch _size"]
) -> tuple[Any, Array]:
    """`map_tiles` for a cheap kernel: derivatives and `vmap` go straight through it."""
    batch = np.broadcast_shapes(*(rows.shape[:-1] for rows in inputs))
    count = math.prod(batch)
    tiles = -(-count // tile)
    tile = max(min(tile, count, _LANES * -(-count // max(_LANES * tiles, 1))), 1)

    def take(rows: Array, start: Int[Array, ""]) -> Float[Array, "size tile"]:
        own = math.prod(rows.shape[:-1])
        flat = pad_rows(rows.reshape(own, rows.shape[-1]), max(own, 1))
        if own == count or count == 0:
            return lax.dynamic_slice_in_dim(flat, start, tile).T
        # A row that many others share is looked up for each tile, and never copied out in full.
        index = jnp.unravel_index(start + jnp.arange(tile), batch)
        return flat[jnp.ravel_multi_index(index, rows.shape[:-1], mode="clip")].T

    def run_from(start: Int[Array, ""]) -> tuple[Any, Array]:
        return kernel(*(take(rows, start) for rows in inputs))

    # The last tile overlaps the one before it, since padding would copy the whole batch.
    outputs = lax.map(run_from, np.minimum(np.arange(tiles) * tile, count - tile))

    def rows_first(output: Array) -> Array:
        shape = output.shape[1:-1]
        rows = jnp.moveaxis(output, -1, 1).reshape(tiles * tile, *shape)
        return jnp.concatenate([rows[: count - tile], rows[-tile:]]).reshape((*batch, *shape))

    return jax.tree.map(rows_first, outputs)
