"""Collecting an estimator's results over draws, whatever form it gives them in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from jaxacf.estimation.parameters import names_of
from jaxacf.numerics.rows import map_rows, size_of


class Estimates(NamedTuple):
    """One row a draw. A fit that gave nothing is NaN."""

    names: tuple[str, ...]
    values: Float[np.ndarray, "draws estimated"]
    failed: Bool[np.ndarray, " draws"]


def collect_estimates(
    estimator: Any, draw: Callable[[PRNGKeyArray], Any], keys: PRNGKeyArray, names: tuple[str, ...]
) -> Estimates:
    """Run a JAX or NumPy estimator on a draw for each key, or read estimates already made."""
    if not callable(estimator):
        return _match(np.asarray(estimator) if isinstance(estimator, list) else estimator, names)
    data = jax.eval_shape(draw, keys[0])
    traced = jax.jit(lambda x: estimator(x))  # a new function, which cannot have a stale trace
    try:
        jax.eval_shape(traced, data)
    except Exception:  # NumPy code fails on traced values in many ways. Real faults recur below.
        return _run_on_host(estimator, jax.jit(draw), keys, names)
    run = jax.jit(
        lambda keys: map_rows(lambda key: traced(draw(key)), keys, row_size=size_of(data))
    )
    return _match(run(keys), names)


def _run_on_host(
    estimator: Callable[[Any], Any],
    draw: Callable[[PRNGKeyArray], Any],
    keys: PRNGKeyArray,
    names: tuple[str, ...],
) -> Estimates:
    results, errors = [], []
    for key in keys:
        try:
            results.append(estimator(jax.tree.map(np.array, draw(key))))
        except (ArithmeticError, RuntimeError, ValueError) as error:
            errors.append(error)
    made = [result for result in results if result is not None]
    if not made:
        raise errors[0] if errors else ValueError("the estimator returned None for every draw")
    found = _match(jax.tree.map(lambda *rows: np.stack(rows), *made), names)
    missing = len(keys) - len(made)
    return Estimates(
        found.names,
        np.pad(found.values, [(0, missing), (0, 0)], constant_values=np.nan),
        np.pad(found.failed, (0, missing), constant_values=True),
    )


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
