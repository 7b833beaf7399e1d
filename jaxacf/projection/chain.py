"""Stages of feature extraction in a row, whose values of log J add."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxacf.numerics.arguments import real_series
from jaxacf.numerics.derivatives import constant_if_flagged
from jaxacf.numerics.status import Status, first_cause, flag, nan_unless_ok
from jaxacf.projection.spectrum import Spectrum, SpectrumProjection
from jaxacf.runtime.closures import run_closure
from jaxacf.runtime.programs import detach, run
from jaxacf.runtime.tiles import map_rows

Stage = Callable[[Any], Sequence[Any]]  # Its result starts with features, log J and a status.


class Features(NamedTuple):
    """Features with their log J, which is NaN where the status is not zero."""

    features: Float[Array, "*batch size"]
    log_j: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


def chain(*stages: Stage) -> Callable[[Any], Features]:
    """The stage that applies these stages in turn. Each row keeps the first status that it gets.

    A stage is a function such as `project`, `power_spectrum`, `project_spectrum`,
    `acf_to_reflection`, `reflection_to_lar` or `acf_to_lar`, or one that `invertible` has made.

    >>> double = jaxacf.invertible(lambda z: 2 * z)
    >>> result = jaxacf.chain(jaxacf.acf_to_reflection, double)([1.0, 0.5])
    >>> result.features.tolist(), round(float(result.log_j), 4)  # log 4
    ([2.0, -1.0], 1.3863)
    """
    if not stages:
        raise ValueError("a chain needs at least one stage")
    return _Chain(tuple(inner for stage in stages for inner in getattr(stage, "stages", [stage])))


@dataclass(frozen=True)
class _Chain:
    stages: tuple[Stage, ...]

    def __call__(self, x: Float[ArrayLike, "*batch length"]) -> Features:
        features, terms, statuses, previous = x, list[Array](), [], None
        for stage in self.stages:
            result = stage(features)
            if not isinstance(result, tuple) or len(result) < 3:
                raise TypeError(
                    "a stage must return features, log J and a status; "
                    "wrap a plain function in jaxacf.invertible"
                )
            features = result[0]
            statuses.append(result[2])
            # Where a real bin is zero, these two stages have opposite infinite terms.
            if isinstance(previous, Spectrum) and isinstance(result, SpectrumProjection):
                terms[-1] = result.log_j_from_samples
            else:
                terms.append(result[1])
            previous = result
        return Features(jnp.asarray(detach(features)), *run(_total, terms, statuses))


def _total(terms: list[Array], statuses: list[Array]) -> tuple[Array, Array]:
    status = reduce(first_cause, statuses, jnp.int32(Status.OK))
    return nan_unless_ok(status, sum(terms[1:], terms[0])), status


def invertible(function: Callable[[Array], Array]) -> Callable[[Any], Features]:
    """A stage from a one-to-one JAX function of one feature vector.

    Its log J is log |det| of the Jacobian, by autodiff. A row where that is zero is `SINGULAR`.

    >>> round(float(jaxacf.invertible(jax.numpy.log)([2.0, 4.0]).log_j), 4)  # -log 8
    -2.0794
    """

    def with_jacobian(vector: Float[Array, " size"]) -> Features:
        jacobian, values = jax.jacfwd(lambda z: (jnp.asarray(function(z)),) * 2, has_aux=True)(
            vector
        )
        if values.shape != vector.shape:
            raise ValueError(
                f"an invertible stage must keep the shape {vector.shape}, but gave {values.shape}"
            )
        log_j = jnp.linalg.slogdet(jacobian)[1]
        status = flag(Status.OK, ~jnp.isfinite(values).all(), Status.NON_FINITE)
        status = flag(status, ~jnp.isfinite(log_j), Status.SINGULAR)
        return Features(values, nan_unless_ok(status, log_j), status)

    def apply(rows: Float[Array, "*batch size"]) -> Features:
        flat = jnp.reshape(rows, (-1, rows.shape[-1]))
        found = map_rows(lambda row: constant_if_flagged(lambda: with_jacobian(row)), flat)
        return jax.tree.map(lambda part: part.reshape(rows.shape[:-1] + part.shape[1:]), found)

    return lambda features: run_closure(lambda: apply(real_series(features, "features")))
