"""Collecting an estimator's results over draws, in whatever form, and taking their moments."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PRNGKeyArray, PyTree

from jaxacf.estimation.monte_carlo import Average, average, average_outer, over_draws
from jaxacf.estimation.parameters import Sampler, names_of, numbers_of
from jaxacf.runtime.sizes import users_rows
from jaxacf.runtime.tiles import size_of


class Estimates(NamedTuple):
    """One row a draw. A fit that gave nothing is NaN."""

    names: tuple[str, ...]
    values: Float[np.ndarray, "draws estimated"]
    failed: Bool[np.ndarray, " draws"]


class Moments(NamedTuple):
    """The counts of fits, and the moments of all those that gave finite values."""

    fits: int
    failed: int
    without_estimate: int
    bias: Average
    covariance: Average
    mean_squared_error: Average


def moments_of(estimates: Estimates, truth: Float[ArrayLike, " estimated"]) -> Moments:
    """Compare estimates with the true values."""
    finite = np.isfinite(estimates.values).all(axis=1)
    errors: Any = estimates.values[finite] - np.asarray(truth)
    if len(errors) < 2:
        errors = np.full((2, errors.shape[1]), np.nan)
    centred = (errors - errors.mean(axis=0)) * (1 - 1 / len(errors)) ** -0.5
    counts = len(finite), int(estimates.failed.sum()), int((~finite).sum())
    return Moments(*counts, average(errors), average_outer(centred), average(errors**2))


def collect_estimates(
    estimator: Any, sampler: Sampler, truth: PyTree, keys: PRNGKeyArray
) -> Estimates:
    """Run a JAX or NumPy estimator on a draw for each key, or read estimates already made."""
    names = names_of(truth)
    if not callable(estimator):
        made = numbers_of(estimator)
        return _match(_stacked(made) if isinstance(made, list) else made, names)

    def estimate(_truth: PyTree, x: Any) -> Any:
        return numbers_of(estimator(x))

    try:
        jax.eval_shape(lambda key: estimate(truth, sampler(key, truth)), keys[0])
    except Exception:  # NumPy code fails on traced values in many ways. Real faults recur below.
        return _run_on_host(
            partial(estimate, truth), _draws(sampler, truth, keys), len(keys), names
        )
    return _match(over_draws(estimate, sampler, truth, keys), names)


def _draws(sampler: Sampler, truth: PyTree, keys: PRNGKeyArray) -> Iterator[Any]:
    """Each key's data, as NumPy arrays of its own."""
    rows = users_rows(size_of(jax.eval_shape(lambda key: sampler(key, truth), keys[0])))
    for start in range(0, len(keys), rows):
        some = jax.device_get(
            over_draws(lambda _, x: x, sampler, truth, keys[start : start + rows])
        )
        leaves, layout = jax.tree.flatten(some)
        yield from (
            jax.tree.unflatten(layout, map(np.array, row)) for row in zip(*leaves, strict=True)
        )


def _run_on_host(
    estimator: Callable[[Any], Any], draws: Iterator[Any], count: int, names: tuple[str, ...]
) -> Estimates:
    results, errors = [], []
    for x in draws:
        try:
            results.append(deepcopy(estimator(x)))  # It may return one buffer every time.
        except (ArithmeticError, RuntimeError, ValueError) as error:
            errors.append(error)
    made = [result for result in results if result is not None]
    if not made:
        raise errors[0] if errors else ValueError("the estimator returned None for every draw")
    found = _match(_stacked(made), names)
    missing = count - len(made)
    return Estimates(
        found.names,
        np.pad(found.values, [(0, missing), (0, 0)], constant_values=np.nan),
        np.pad(found.failed, (0, missing), constant_values=True),
    )


def _stacked(results: list[Any]) -> Any:
    return jax.tree.map(lambda *rows: np.stack(rows), *results)


def _match(results: Any, names: tuple[str, ...]) -> Estimates:
    """Pick out the parameters by name. Unnamed values must be all of them, in order."""
    tree = getattr(results, "parameters", results)
    given = names_of(tree, batch_axes=1)
    leaves = [np.asarray(leaf, float) for leaf in jax.tree.leaves(tree)]
    values = np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)
    if all(name.startswith("theta") for name in given) and len(given) == len(names):
        given = names
    shared = tuple(name for name in names if name in given)
    if not shared:
        raise ValueError(
            f"the estimates ({', '.join(given)}) match no parameter ({', '.join(names)}); "
            "give them as a pytree like the parameters, with any draws on the first axis"
        )
    values = values[:, [given.index(name) for name in shared]]
    flagged = np.asarray(getattr(results, "status", 0)) != 0
    return Estimates(shared, values, flagged | ~np.isfinite(values).all(axis=1))
