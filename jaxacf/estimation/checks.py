"""Checking a model against its sampler, and an estimator against the bound."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from jaxacf.estimation.bounds import Bound, cramer_rao_bound
from jaxacf.estimation.estimates import collect_estimates, moments_of
from jaxacf.estimation.information import (
    expected_information,
    flat_score,
    from_scores,
    minus_hessian,
    sampler_of,
)
from jaxacf.estimation.monte_carlo import Average, average, average_outer, over_draws
from jaxacf.estimation.parameters import LogDensity, Sampler, as_floats, flatten, names_of
from jaxacf.estimation.text import table
from jaxacf.numerics.arguments import require_float64, whole_number
from jaxacf.runtime.devices import in_float64
from jaxacf.runtime.programs import run

_ROUNDING = 1e-9  # A difference this small, against the information, is never significant.


@dataclass(frozen=True)
class ModelCheck:
    """Two identities that hold when the log-density is that of the sampler.

    Attributes:
        score_mean: Should be zero.
        score_covariance: The mean of the score's outer product.
        expected_hessian: The mean of minus the Hessian, which should equal that.
        difference: The first less the second, paired draw by draw.
    """

    names: tuple[str, ...]
    score_mean: Average
    score_covariance: Average
    expected_hessian: Average
    difference: Average

    @property
    @in_float64()
    def wrong_score(self) -> Bool[Array, " size"]:
        """Where the score's mean is significantly far from zero."""
        return self.score_mean.differs_from_zero(_ROUNDING * self._scale)

    @property
    @in_float64()
    def wrong_curvature(self) -> Bool[Array, "size size"]:
        """Where the score's covariance is significantly far from the expected Hessian."""
        return self.difference.differs_from_zero(_ROUNDING * jnp.outer(self._scale, self._scale))

    @property
    def passed(self) -> bool:
        """Whether both identities hold."""
        return not (self.wrong_score.any() or self.wrong_curvature.any())

    @property
    def _scale(self) -> Float[Array, " size"]:
        return jnp.sqrt(jnp.diagonal(self.score_covariance.value))

    @in_float64()
    def __str__(self) -> str:
        faults = zip(self.wrong_score, self.wrong_curvature.any(axis=0), strict=True)
        columns = {
            "mean score": _with_errors(self.score_mean),
            "score variance": _with_errors(self.score_covariance),
            "expected Hessian": _with_errors(self.expected_hessian),
            "": ["wrong score" if s else "wrong curvature" if c else "" for s, c in faults],
        }
        verdict = "passed" if self.passed else "FAILED: the log-density does not match the sampler"
        return f"Model check {verdict}\n{table(self.names, columns)}"


@dataclass(frozen=True)
class EstimatorCheck:
    """An estimator beside the bound. Printing it gives a report.

    Attributes:
        model: The check of the model itself. If that failed, the bound means nothing.
        names: The parameters that were estimated. The rest count as nuisance parameters.
        fits: How many fits were tried.
        failed: How many were flagged, raised an error or were not finite.
        without_estimate: How many of those gave no finite values. All others are in the moments.
        bound: The Cramér-Rao bound, with `bound_standard_errors` for its variances.
    """

    model: ModelCheck
    names: tuple[str, ...]
    fits: int
    failed: int
    without_estimate: int
    bias: Average
    covariance: Average
    mean_squared_error: Average
    bound: Bound
    bound_standard_errors: Float[Array, " estimated"]

    @property
    @in_float64()
    def biased(self) -> Bool[Array, " estimated"]:
        """Where the bias is significant, so that the unbiased bound does not apply."""
        return self.bias.differs_from_zero() & jnp.isfinite(self.bias.standard_error)

    @property
    @in_float64()
    def efficiency(self) -> Float[Array, " estimated"]:
        """The bound over the mean squared error."""
        return self.bound.variances / self.mean_squared_error.value

    @in_float64()
    def __str__(self) -> str:
        columns = {
            "bias": _with_errors(self.bias),
            "variance": _with_errors(self.covariance),
            "mean squared error": _with_errors(self.mean_squared_error),
            "bound": _with_errors(Average(self.bound.variances, self.bound_standard_errors)),
            "": ["biased" if biased else "" for biased in self.biased],
        }
        lines = [
            f"{self.model}\n",
            f"Estimator: {self.failed:,} of {self.fits:,} fits failed",
            table(self.names, columns),
            f"The bound is from information: {self.bound.kind}.",
        ]
        if self.without_estimate:
            lines.append(
                f"{self.without_estimate:,} fits gave no estimate, so the moments lack them."
            )
        if self.biased.any():
            lines.append("The bound is for unbiased estimates, so it does not apply to the biased.")
        if self.bound.status:
            lines.append(f"Note: {self.bound.message}.")
        return "\n".join(lines)


def check_estimator(
    log_density: LogDensity,
    parameters: PyTree,
    estimator: Any,
    *,
    key: PRNGKeyArray,
    sampler: Sampler | None = None,
    draws: int = 2000,
) -> EstimatorCheck:
    """Check a model and an estimator on simulated data. This needs JAX's float64 mode.

    Each verdict is wrong by chance about once in a thousand runs. This function is not for `jit`.

    Args:
        log_density: A function of the parameters and the data, or a `GaussianModel`.
        parameters: The true values.
        estimator: A JAX or NumPy function of one data set, or estimates already made, one a row.
            Its results are matched to the parameters by name. A non-zero `.status` is a failure.
        key: A JAX random key.
        sampler: Draws one data set, as `sampler(key, parameters)`. A `GaussianModel` needs none,
            and then the bound is exact.
        draws: How many data sets to draw.

    >>> model = jaxacf.GaussianModel(lambda p: p["mean"] * np.ones(10), lambda p: p["variance"])
    >>> def estimator(x):
    ...     return {"mean": x.mean(), "variance": x.var()}
    >>> truth = {"mean": 1.0, "variance": 2.0}
    >>> check = jaxacf.check_estimator(model, truth, estimator, key=jax.random.key(0))
    >>> check.model.passed, check.biased.tolist(), check.failed
    (True, [False, True], 0)
    """
    require_float64("jaxacf.check_estimator")
    draw, truth = sampler_of(log_density, sampler), as_floats(parameters)
    names = names_of(truth)
    keys = jax.random.split(key, whole_number(draws, "draws", minimum=2))
    estimates = collect_estimates(estimator, draw, truth, keys)

    def derivatives(parameters: PyTree, x: Any) -> tuple[Array, Array]:
        return flat_score(log_density, parameters, x), minus_hessian(log_density, parameters, x)

    scores, curvatures = over_draws(derivatives, draw, truth, keys, passes=len(names))

    exact = sampler is None
    information = expected_information(log_density, truth) if exact else from_scores(scores, truth)
    estimated = np.isin(names, estimates.names)
    bound = cramer_rao_bound(information, nuisance=[n for n in names if n not in estimates.names])
    # The bound is the variance of the efficient estimator's errors, so it has that mean's error.
    inverse = jnp.nan_to_num(cramer_rao_bound(information).covariance[estimated], posinf=0)
    bound_errors = average((scores @ inverse.T) ** 2).standard_error * (not exact)
    return EstimatorCheck(
        ModelCheck(names, *run(_identities, scores, curvatures)),
        estimates.names,
        *moments_of(estimates, flatten(truth)[0][estimated]),
        bound,
        bound_errors,
    )


def _identities(
    scores: Float[Array, "draws size"], curvatures: Float[Array, "draws size size"]
) -> tuple[Average, ...]:
    difference = average(scores[:, :, None] * scores[:, None] - curvatures)
    return average(scores), average_outer(scores), average(curvatures), difference


def _with_errors(average: Average) -> list[str]:
    """A vector, or the diagonal of a matrix, as text."""
    values, errors = (np.diagonal(part) if part.ndim == 2 else np.asarray(part) for part in average)
    return [
        f"{value:.4g} ± {error:.2g}" if error > _ROUNDING * abs(value) else f"{value:.4g}"
        for value, error in zip(values, errors, strict=True)
    ]
