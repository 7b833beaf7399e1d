"""Cramér-Rao bounds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PyTree

from jaxacf.estimation.information import Information
from jaxacf.estimation.parameters import as_floats, flatten, names_of, numbers_of, select
from jaxacf.estimation.text import table
from jaxacf.numerics.arguments import real_array, require_float64
from jaxacf.numerics.small_matrix import equilibrate, invert
from jaxacf.numerics.status import Status, flag
from jaxacf.runtime.closures import run_closure
from jaxacf.runtime.devices import in_float64
from jaxacf.runtime.programs import run

# Both are relative, and apply once every parameter has been scaled to unit information.
_SINGULAR = 1e-12  # an eigenvalue
_NEGLIGIBLE = 1e-6  # a component along a direction with no information

Names = str | Iterable[str]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bound:
    """A lower bound on the covariance of estimates. `bound["a"]` is the bound on one variance.

    Attributes:
        covariance: In the order of `names`. What cannot be identified has an infinite variance.
        null_directions: Rows along which the unknown parameters can move unnoticed, then zero rows.
        status: Zero, `SINGULAR`, `NOT_POSITIVE_DEFINITE` or `NON_FINITE`; see `message`.
        names: What is bounded.
        unknowns: The parameters that were taken as unknown.
        kind: The kind of information behind the bound.
    """

    covariance: Float[Array, "bounded bounded"]
    null_directions: Float[Array, "size size"]
    status: Int[Array, ""]
    names: tuple[str, ...] = field(metadata={"static": True})
    unknowns: tuple[str, ...] = field(metadata={"static": True})
    kind: str = field(metadata={"static": True})

    @property
    @in_float64()
    def variances(self) -> Float[Array, " bounded"]:
        """The diagonal of the covariance."""
        return run(jnp.diagonal, self.covariance, axis1=-2, axis2=-1)

    @property
    @in_float64()
    def standard_deviations(self) -> Float[Array, " bounded"]:
        """The bounds in the units of what is bounded."""
        return jnp.sqrt(self.variances)

    @property
    def unidentifiable(self) -> list[dict[str, float]]:
        """Each direction with no information, as weights by parameter name."""
        return [
            {name: weight for name, weight in zip(self.unknowns, row, strict=True) if weight}
            for row in self.null_directions.tolist()
            if any(row)
        ]

    @property
    def message(self) -> str:
        """Why the status is not zero."""
        if self.status == Status.SINGULAR:
            directions = (
                " ".join(f"{weight:+.4g} {name}" for name, weight in direction.items())
                for direction in self.unidentifiable
            )
            return "the data cannot identify a change along " + ", or along ".join(directions)
        if self.status == Status.NOT_POSITIVE_DEFINITE:
            return "the information has a negative direction, as it can away from a maximum"
        return "the information is not finite" if self.status else "the information is regular"

    @in_float64()
    def __getitem__(self, name: str) -> Float[Array, ""]:
        return self.variances[..., {name: index for index, name in enumerate(self.names)}[name]]

    def __str__(self) -> str:
        if self.status.ndim:
            return repr(self)
        columns = {"variance": self.variances, "standard deviation": self.standard_deviations}
        warning = f"\nNote: {self.message}" if self.status else ""
        return f"Bound from information: {self.kind}\n{table(self.names, columns)}{warning}"


def cramer_rao_bound(
    information: Information | Float[ArrayLike, "size size"],
    *,
    nuisance: Names = (),
    known: Names = (),
    function: Callable[[PyTree], PyTree] | None = None,
) -> Bound:
    """The least covariance of unbiased estimates. This needs JAX's float64 mode.

    Args:
        information: From `expected_information` or `observed_information`, or a plain matrix.
        nuisance: Parameters that are unknown, and so loosen the bound, but are not reported.
        known: Parameters that need not be estimated.
        function: Bound the values of this JAX function of the parameters instead.

    >>> bound = jaxacf.cramer_rao_bound([[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [0.0, 0.0, 1e20]])
    >>> print(bound.variances)
    [   inf    inf 1.e-20]
    >>> bound.message
    'the data cannot identify a change along +1 theta[0] -0.5 theta[1]'
    """
    require_float64("jaxacf.cramer_rao_bound")
    targets = None
    if isinstance(information, Information):
        matrix, names, kind = information.matrix, information.names, information.kind
        if function is not None:
            point = information.parameters
            slopes = run_closure(lambda: function_slopes(function, point))
            targets = function_names(function, point), slopes
    elif function is not None:
        raise ValueError("function= needs the parameters' values, which a plain matrix lacks")
    else:
        matrix = real_array(information, "information")
        names, kind = names_of(np.zeros(matrix.shape[-1:])), "given"
    if matrix.shape != (len(names),) * 2:
        raise ValueError(f"the information must be one square matrix, not shape {matrix.shape}")
    return bound_from(matrix, names, kind, nuisance, known, targets)


def function_slopes(function: Callable[[Any], Any], parameters: PyTree) -> Float[Array, "out size"]:
    """The Jacobian of a function from one pytree to another."""
    point, unflatten = flatten(parameters)
    return jax.jacobian(lambda point: flatten(function(unflatten(point)))[0])(point)


def function_names(function: Callable[[Any], Any], parameters: PyTree) -> tuple[str, ...]:
    """The names of a function's values."""
    return names_of(
        jax.eval_shape(lambda: numbers_of(function(as_floats(parameters)))), root="function"
    )


def bound_from(
    matrix: Float[Array, "size size"],
    names: tuple[str, ...],
    kind: str,
    nuisance: Names = (),
    known: Names = (),
    targets: tuple[tuple[str, ...], Float[Array, "out size"]] | None = None,
) -> Bound:
    """Bound the targets, which are names with their slopes, or else the parameters of interest."""
    unknown = ~select(names, known)
    reported = unknown & ~select(names, nuisance)
    bounded, slopes = targets or (tuple(compress(names, reported)), np.eye(len(names))[reported])
    if not (bounded and unknown.any()):
        raise ValueError("nothing is left to bound: every parameter is known or a nuisance")
    covariance, null, status = run(_invert_information, matrix, slopes, np.flatnonzero(unknown))
    return Bound(covariance, null, status, bounded, tuple(compress(names, unknown)), kind)


def _invert_information(
    matrix: Float[Array, "all all"], slopes: Float[Array, "out all"], unknown: Int[Array, " size"]
) -> tuple[Float[Array, "out out"], Float[Array, "size size"], Int[Array, ""]]:
    matrix, slopes = matrix[unknown][:, unknown], slopes[:, unknown]
    status = flag(Status.OK, ~jnp.isfinite(matrix).all(), Status.NON_FINITE)
    scaled, scale = equilibrate(jnp.where(status == Status.OK, (matrix + matrix.T) / 2, 0))
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(scaled))
    floor = _SINGULAR * abs(values).max()
    status = flag(status, values[0] < -floor, Status.NOT_POSITIVE_DEFINITE)
    usable = status == Status.OK
    null = vectors.T * (usable & (values <= floor))[:, None]

    # Filling in the null space leaves the bound on anything identifiable as it is.
    inverse = invert((scaled + null.T @ null)[..., None])[0][..., 0]
    slopes = slopes * scale[None]
    lost = abs(slopes @ null.T).max(axis=1) > _NEGLIGIBLE * abs(slopes).max(axis=1)
    undefined = jnp.where(jnp.eye(len(lost), dtype=bool), jnp.inf, jnp.nan)
    covariance = jnp.where(lost[:, None] | lost[None], undefined, slopes @ inverse @ slopes.T)

    directions = jnp.where(abs(null) > _NEGLIGIBLE, null * scale[None], 0)
    largest = jnp.take_along_axis(directions, abs(directions).argmax(axis=1)[:, None], axis=1)
    # XLA divides by way of the reciprocal, which would leave the largest weight just short of one.
    directions = jnp.where(directions == largest, largest != 0, directions / largest)
    return (
        jnp.where(usable, covariance, jnp.nan),
        directions,
        flag(status, null.any(), Status.SINGULAR),
    )
