"""Inverting dense positive definite matrices, with derivatives that need only products."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxacf.numerics.small_matrix import invert

SMALL = 24  # Up to this size, elimination across a tile beats LAPACK on each matrix.


@jax.custom_jvp
def invert_dense(
    matrices: Float[Array, "tile size size"],
) -> tuple[Float[Array, "tile size size"], Float[Array, " tile"]]:
    """The inverses and log-determinants, which are NaN unless the matrix is positive definite."""
    if matrices.shape[-1] <= SMALL:
        inverses, log_dets = invert(jnp.moveaxis(matrices, 0, -1))
        return jnp.moveaxis(inverses, -1, 0), log_dets
    return lax.map(_invert_one, matrices)


@invert_dense.defjvp
def _invert_dense_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (matrices,), (change,) = primals, tangents
    inverses, log_dets = invert_dense(matrices)
    return (inverses, log_dets), (
        -inverses @ change @ inverses,
        (inverses * change).sum(axis=(1, 2)),
    )


@sequential_vmap  # Batched LAPACK calls can deadlock XLA's thread pool.
def _invert_one(matrix: Float[Array, "size size"]) -> tuple[Array, Array]:
    root = jnp.linalg.cholesky(matrix)
    return cho_solve((root, True), jnp.eye(len(root))), 2 * jnp.log(jnp.diagonal(root)).sum()
