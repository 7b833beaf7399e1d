"""When a result is too uncertain to be called ok."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxacf.numerics.newton import Minimum
from jaxacf.numerics.rounding import EPSILON, LOOSEST_LIMIT, MARGIN, too_predictable
from jaxacf.numerics.status import Status, flag


def error_limit(condition: Float[Array, " tile"]) -> Float[Array, " tile"]:
    """The error in log J, in nats, that an ok row stays within."""
    return jnp.select([condition <= 1e5, condition <= 1e9], [1e-4, 1e-3], LOOSEST_LIMIT)


def judge(minimum: Minimum, condition: Float[Array, " tile"], length: int) -> Int[Array, " tile"]:
    """The status of a saddlepoint: ok only if its error is within the limit."""
    limit = error_limit(condition)
    failed = ~((MARGIN * minimum.value_rounding <= limit) & (minimum.log_det_error <= limit))
    # Where the conditioning does not explain a failure, the saddlepoint is running off to infinity.
    explained = 10 * MARGIN * length * EPSILON * condition > limit
    ill_conditioned = too_predictable(condition, length) | (failed & explained)
    return flag(flag(Status.OK, ill_conditioned, Status.ILL_CONDITIONED), failed, Status.BOUNDARY)
