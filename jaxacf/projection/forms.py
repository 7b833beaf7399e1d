"""Quadratic and linear forms of a vector, and those that make up correlations."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxacf.numerics.arguments import real_array, real_series, whole_number
from jaxacf.runtime.programs import run

MAX_FORMS = 256
MAX_ENTRIES = 2**25  # in all the forms' matrices together


class Forms(NamedTuple):
    """The features z[m] = x' quadratic[m] x + linear[m] · x + constant[m]. None stands for zeros.

    Like any tuple, it holds the arrays that it is given, and does not copy them.

    >>> forms = jaxacf.Forms(quadratic=[np.eye(2), np.zeros((2, 2))], linear=[[0, 0], [1, 1]])
    >>> forms([3.0, 4.0]).tolist()
    [25.0, 7.0]
    """

    quadratic: Float[ArrayLike, "forms length length"] | None = None
    linear: Float[ArrayLike, "forms length"] | None = None
    constant: Float[ArrayLike, " forms"] | None = None

    def __call__(self, x: Float[ArrayLike, "*batch length"]) -> Float[Array, "*batch forms"]:
        """The features of each vector."""
        return run(_evaluate, *complete_forms(self), real_series(x, "x"))


def _evaluate(quadratic: Array, linear: Array, constant: Array, x: Array) -> Array:
    z = jnp.einsum("...i,mij,...j->...m", x, quadratic, x) + jnp.matmul(x, linear.T)
    return z + jnp.broadcast_to(constant, z.shape)


def complete_forms(forms: Any) -> tuple[Array, Array, Array]:
    """All three parts of `Forms`, or of a plain stack of matrices, with their shapes checked."""
    given = forms if isinstance(forms, Forms) else Forms(forms)
    parts = {
        name: real_array(part, name) for name, part in given._asdict().items() if part is not None
    }
    sizing = parts.get("quadratic", parts.get("linear"))
    if sizing is None or sizing.ndim < 2 or 0 in sizing.shape:
        raise ValueError("forms need matrices of shape (M, N, N), or linear terms of shape (M, N)")
    count, length = len(sizing), sizing.shape[-1]
    _check_size(count, length)
    shapes = {"quadratic": (count, length, length), "linear": (count, length), "constant": (count,)}
    for name, part in parts.items():
        if part.shape != shapes[name]:
            raise ValueError(
                f"the forms' {name} part must have shape {shapes[name]}, not {part.shape}"
            )
    quadratic, linear, constant = (
        parts.get(name, np.zeros(shape)) for name, shape in shapes.items()
    )
    return quadratic, linear, constant  # type: ignore[return-value]


def acf_forms(
    length: int, lags: int | Iterable[int], *, circular: bool = False, demean: bool = False
) -> Forms:
    """The forms of `autocorrelation`, at the chosen lags or at 0..lags.

    >>> jaxacf.acf_forms(4, [0, 2])([1.0, 2.0, 3.0, 4.0]).tolist()
    [7.5, 2.75]
    """
    products = _lag_products(length, lags, circular, demean, signals=1)
    return Forms((products + products.swapaxes(1, 2)) / 2)


def cross_correlation_forms(
    length: int, lags: int | Iterable[int], *, circular: bool = False, demean: bool = False
) -> Forms:
    """The forms of Σ_t x[t] y[t + k] / N, for the vector that holds x and then y.

    The lags k can be negative. One number stands for 0..lags.

    >>> jaxacf.cross_correlation_forms(2, [-1, 0, 1])([1.0, 2.0, 10.0, 30.0]).tolist()
    [10.0, 35.0, 15.0]
    """
    products = _lag_products(length, lags, circular, demean, signals=2) / 2
    zeros = np.zeros_like(products)
    return Forms(np.block([[zeros, products], [products.swapaxes(1, 2), zeros]]))


def _lag_products(
    length: int, lags: Any, circular: bool, demean: bool, signals: int
) -> Float[np.ndarray, "lags length length"]:
    length = whole_number(length, "length", minimum=1)
    chosen = lags if np.iterable(lags) else range(whole_number(lags, "lags", minimum=0) + 1)
    chosen = chosen if isinstance(chosen, range) else list(map(operator.index, chosen))
    _check_size(len(chosen), signals * length)
    if not chosen or max(map(abs, chosen)) >= length:
        raise ValueError(
            f"there must be some lags, and each must be less than the length, {length}"
        )
    identity = np.eye(length)
    products = np.stack(
        [np.roll(identity, k, 1) if circular else np.eye(length, k=k) for k in chosen]
    )
    for axis in (1, 2) if demean else ():
        products -= products.mean(axis=axis, keepdims=True)
    return products / length


def _check_size(count: int, length: int) -> None:
    if count > MAX_FORMS or count * length**2 > MAX_ENTRIES:
        raise ValueError(
            f"{count:,} dense forms of {length:,} samples are past the limits: {MAX_FORMS} forms, "
            f"and {MAX_ENTRIES:,} entries in all. For a plain ACF, use acf_logpdf"
        )
