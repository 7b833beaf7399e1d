"""Differentiating a minimum, by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxacf.numerics.small_matrix import invert, matvec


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
