"""Derivatives of functions on a tile, and of their minima."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxacf.numerics.small_matrix import invert, matvec

_REVERSE_COST = 4  # With its compiling, a reverse pass costs about this many forward ones.


def tile_jacobian(
    function: Callable[[Array], tuple[Any, Any]], point: Float[Array, "size tile"]
) -> tuple[Any, Any, Any]:
    """Each row's values, their Jacobians (..., size, tile), and the function's second result."""

    def summed(point: Array) -> tuple[Any, Any]:
        values, extra = function(point)
        return jax.tree.map(partial(jnp.sum, axis=-1), values), (values, extra)

    def moved(offset: Float[Array, " size"]) -> tuple[Any, Any]:
        values, extra = function(point + offset[:, None])
        return values, (values, extra)

    # Rows are independent, so one pass can serve them all.
    function = jax.jit(function, inline=True)  # traced once
    outputs = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(function, point)[0]))
    if point.size > _REVERSE_COST * outputs:
        jacobians, (values, extra) = jax.jacrev(summed, has_aux=True)(point)
        return values, jacobians, extra
    jacobians, (values, extra) = jax.jacfwd(moved, has_aux=True)(jnp.zeros(len(point), point.dtype))
    return values, jax.tree.map(lambda jacobian: jacobian.swapaxes(-1, -2), jacobians), extra


def follow_minimum(
    expand: Callable[[Any, Array], tuple[Any, ...]],
    parameters: Any,
    point: Float[Array, "size tile"],
    change: Any,
) -> tuple[Float[Array, "size tile"], Any, Float[Array, "size size tile"]]:
    """How a minimum moves with the parameters, given that its gradient stays zero.

    `expand(parameters, point)` returns the gradient, the Hessian and anything else to be followed.
    The results are the change in the point, that in all of those, and the inverse Hessian.
    """
    (_, hessian, *_), linear = jax.linearize(expand, parameters, point)
    inverse, _ = invert(hessian)
    point_change = -matvec(inverse, linear(change, jnp.zeros_like(point))[0])
    return point_change, linear(change, point_change), inverse
