"""Dense positive definite systems, with derivatives that need only products."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxacf.numerics.small_matrix import invert

SMALL = 24  # Up to this size, elimination across a tile beats LAPACK on each matrix.


class Solved(NamedTuple):
    """Everything is NaN or meaningless unless the matrix is positive definite."""

    inverse: Float[Array, "tile size size"]
    solution: Float[Array, "tile size"]
    log_det: Float[Array, " tile"]  # NaN if it is not


@jax.custom_jvp
def solve_dense(
    matrices: Float[Array, "tile size size"], sides: Float[Array, "tile size"]
) -> Solved:
    """Solve each system, and keep the inverse for the derivatives."""
    if matrices.shape[-1] <= SMALL:
        inverse, log_det = invert(jnp.moveaxis(matrices, 0, -1))
        inverse = jnp.moveaxis(inverse, -1, 0)
    else:
        inverse, log_det = lax.map(_invert_one, matrices)
    return Solved(inverse, jnp.matvec(inverse, sides), log_det)


@solve_dense.defjvp
def _solve_dense_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Solved, Solved]:
    (change, side_change), solved = tangents, solve_dense(*primals)
    inverse, solution, _ = solved
    return solved, Solved(
        -inverse @ change @ inverse,
        jnp.matvec(inverse, side_change - jnp.matvec(change, solution)),
        (inverse * change).sum(axis=(1, 2)),
    )


@sequential_vmap  # Batched LAPACK calls can deadlock XLA's thread pool.
def _invert_one(matrix: Float[Array, "size size"]) -> tuple[Array, Array]:
    root = jnp.linalg.cholesky(matrix)
    return cho_solve((root, True), jnp.eye(len(root))), 2 * jnp.log(jnp.diagonal(root)).sum()
