"""ARMA quantities by plain dense algebra, to check the fast routines against."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.linalg import toeplitz
from scipy.stats import multivariate_normal


def autocovariance(ar: Sequence[Any], ma: Sequence[Any], lags: int) -> list[Any]:
    """For unit noise, by the textbook's linear equations, in the coefficients' own arithmetic."""
    p, theta = len(ar), [1, *ma]
    impulse: list[Any] = []
    for lag, term in enumerate(theta):
        impulse.append(term + sum(ar[i] * impulse[lag - 1 - i] for i in range(min(lag, p))))
    forcing = [
        sum(theta[j] * impulse[j - lag] for j in range(lag, len(theta)))
        for lag in range(max(lags, p + 1))
    ]
    rows = [[int(i == lag) for i in range(p + 1)] + [forcing[lag]] for lag in range(p + 1)]
    for lag, row in enumerate(rows):
        for i, coefficient in enumerate(ar):
            row[abs(lag - 1 - i)] -= coefficient
    acf = [row[-1] for row in _reduce(rows)[0]]
    for lag in range(p + 1, lags):
        acf.append(forcing[lag] + sum(ar[i] * acf[lag - 1 - i] for i in range(p)))
    return acf[:lags]


def dense_logpdf(
    x: np.ndarray, ar: Any = (), ma: Any = (), noise_variance: float = 1, mean: float = 0
) -> float:
    """The log-density of the samples that are not NaN."""
    if noise_variance <= 0 or (abs(np.roots([1, *np.negative(ar)])) >= 1).any():
        return -math.inf
    seen = ~np.isnan(x)
    covariance = noise_variance * toeplitz(autocovariance(ar, ma, len(x)))
    return multivariate_normal.logpdf(x[seen] - mean, cov=covariance[seen][:, seen])


def rational_logpdf(x: np.ndarray, ar: Any = (), ma: Any = ()) -> float:
    """The same with unit noise and no rounding at all, for a few samples."""
    acf = autocovariance([Fraction(c) for c in ar], [Fraction(c) for c in ma], len(x))
    seen = np.flatnonzero(~np.isnan(x))
    rows = [[Fraction(acf[abs(i - j)]) for j in seen] + [Fraction(x[i])] for i in seen]
    solved, pivots = _reduce(rows)
    energy = sum(row[-1] * Fraction(x[i]) for row, i in zip(solved, seen, strict=True))
    return -(float(energy) + sum(math.log(2 * math.pi * pivot) for pivot in pivots)) / 2


def dense_information(length: int, ar: Any, ma: Any, noise_variance: float) -> np.ndarray:
    """½ tr(R⁻¹ ∂R R⁻¹ ∂R), with derivatives by the complex step."""
    point = np.array([*ar, *ma, noise_variance])

    def covariance(point: np.ndarray) -> np.ndarray:
        acf = point[-1] * np.array(autocovariance(point[: len(ar)], point[len(ar) : -1], length))
        return toeplitz(acf, acf)

    slopes = [covariance(point + 1e-30j * step).imag / 1e-30 for step in np.eye(len(point))]
    relative = np.linalg.solve(covariance(point), slopes)
    return np.einsum("iab,jba->ij", relative, relative) / 2


def _reduce(rows: list[list[Any]]) -> tuple[list[list[Any]], list[Any]]:
    """Gauss-Jordan elimination, and its pivots."""
    pivots = []
    for k in range(len(rows)):
        pivots.append(rows[k][k])
        lead = [value / pivots[-1] if pivots[-1] != 1 else value for value in rows[k]]
        rows = [[a - row[k] * b for a, b in zip(row, lead, strict=True)] for row in rows]
        rows[k] = lead
    return rows, pivots
