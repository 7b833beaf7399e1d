"""Slow, plain implementations of log J. They share no code with jaxacf."""

import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from functools import cache
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.linalg import cho_factor, cho_solve, toeplitz


def dense_log_j(x: np.ndarray, order: int, method: str = "ar") -> float:
    """log J from N x N matrices in float64: the book's algorithm, with Newton's method."""
    length, lags = len(x), order + 1
    acf = np.array([x[: length - k] @ x[k:] for k in range(lags)]) / length
    extended = np.zeros(length)
    extended[0] = acf[0]
    if method == "ar":
        extended[:lags] = acf
        ar = np.linalg.solve(toeplitz(acf[:-1]), acf[1:]) if order else np.zeros(0)
        for k in range(lags, length):
            extended[k] = ar @ extended[k - order : k][::-1]
    precision = np.linalg.inv(toeplitz(extended))
    observed = acf * length * np.minimum(np.arange(lags) + 1, 2)

    def objective(tilt: np.ndarray) -> tuple[float, tuple]:
        factor = cho_factor(precision + toeplitz(np.pad(tilt, (0, length - lags))))
        return tilt @ observed - 2 * np.log(np.diag(factor[0])).sum(), factor

    tilt = np.zeros(lags)
    value, factor = objective(tilt)
    for _ in range(500):
        # The inverse times the matrix with ones on diagonals k and -k, for each k.
        products = np.zeros((lags, length, length))
        products[0] = inverse = cho_solve(factor, np.eye(length))
        for k in range(1, lags):
            products[k, :, k:] += inverse[:, :-k]
            products[k, :, :-k] += inverse[:, k:]
        gradient = observed - np.trace(products, axis1=1, axis2=2)
        hessian = products.reshape(lags, -1) @ products.swapaxes(1, 2).reshape(lags, -1).T
        step = np.linalg.solve(hessian, -gradient)
        decrement = math.sqrt(-step @ gradient)
        if decrement < 1e-7:
            log_det = np.linalg.slogdet(hessian)[1]
            return _assemble(x @ precision @ x, value, log_det, length, order)
        while True:
            try:
                trial, factor = objective(tilt + step)
                if trial < value or decrement < 0.2:
                    break
            except np.linalg.LinAlgError:
                pass
            step /= 2
        tilt, value = tilt + step, trial
    raise ArithmeticError("no saddlepoint")


def precise_log_j(x: np.ndarray, order: int, method: str = "ar", correction: bool = False) -> float:
    """log J in 120 digits, by banded elimination and finite differences."""
    if method == "circular":
        return _precise_circular_log_j(x, order, correction)
    with localcontext(prec=120):
        samples = np.array([Decimal(float(value)) for value in x])
        length, lags = len(x), order + 1
        sums = np.array([samples[: length - k] @ samples[k:] for k in range(lags)])
        observed = sums * np.array([1] + [2] * order, object)
        fitted = _precision_band(sums / length, length)
        band = fitted if method == "ar" else _precision_band(sums[:1] / length, length, lags)
        # Any feasible start leads to the same minimum; the inverse AR spectrum is a short way off.
        filter, variance = _predictor(sums / length)
        tilt = np.array([filter[: lags - k] @ filter[k:] for k in range(lags)]) / variance
        tilt = tilt if method == "ar" else tilt - band[0]

        def objective(tilt: np.ndarray) -> Decimal:
            return tilt @ observed - _band_log_det(band + tilt)

        spacing = Decimal("1e-40") * length / sums[0]
        nudges = np.eye(lags, dtype=object) * spacing
        for _ in range(2000):
            value = objective(tilt)
            nudged = np.array([objective(tilt + nudge) for nudge in nudges])
            hessian = np.empty((lags, lags), object)
            for j, k in combinations_with_replacement(range(lags), 2):
                change = objective(tilt + nudges[j] + nudges[k]) - nudged[j] - nudged[k] + value
                hessian[j, k] = hessian[k, j] = change / spacing**2
            gradient = (nudged - value) / spacing
            step, log_det = _solve(hessian, -gradient)
            if (decrement := (-step @ gradient).sqrt()) < 1e-8:
                energy = sum(
                    min(k + 1, 2) * band[: length - k, k] @ (samples[: length - k] * samples[k:])
                    for k in range(lags)
                )
                term = _correction(objective, tilt, hessian) if correction else 0
                return _assemble(float(energy), float(value), float(log_det), length, order) - term
            while objective(tilt + step) > value - decrement**2 / (4 + 4 * decrement) / 4:
                step /= 2
            tilt = tilt + step
    raise ArithmeticError("no saddlepoint")


def _precise_circular_log_j(x: np.ndarray, order: int, correction: bool) -> float:
    """The same for the circular ACF, whose forms are diagonal in the DFT."""
    with localcontext(prec=120):
        samples = np.array([Decimal(float(value)) for value in x])
        length, lags = len(x), np.arange(order + 1)
        sums = np.array([samples @ np.roll(samples, k) for k in lags])
        weights = np.array([1] + [2] * order, object)
        waves = _cosines(length)[np.outer(np.arange(length), lags) % length] * weights
        filter, variance = _predictor(sums / length)
        tilt = np.array([filter[: order + 1 - k] @ filter[k:] for k in lags]) / variance

        def objective(tilt: np.ndarray) -> Decimal:
            return tilt @ (weights * sums) - _band_log_det((waves @ tilt)[:, None])

        for _ in range(2000):
            relative = waves / (waves @ tilt)[:, None]
            gradient, value = weights * sums - relative.sum(axis=0), objective(tilt)
            step, log_det = _solve(relative.T @ relative, -gradient)
            if (decrement := (-step @ gradient).sqrt()) < 1e-8:
                term = _correction(objective, tilt, relative.T @ relative) if correction else 0
                return _assemble(0, float(value), float(log_det), length, order) - term
            while objective(tilt + step) > value - decrement**2 / (4 + 4 * decrement) / 4:
                step /= 2
            tilt = tilt + step
    raise ArithmeticError("no saddlepoint")


def _correction(objective: Callable, tilt: np.ndarray, hessian: np.ndarray) -> float:
    """The term of order 1/N, from finite differences along directions that whiten the Hessian."""
    directions: list[np.ndarray] = []
    for vector in np.eye(len(tilt), dtype=object):
        vector = vector - sum(d * (d @ hessian @ vector) for d in directions)
        directions.append(vector / (vector @ hessian @ vector).sqrt())
    spacing, axes = Decimal("1e-15"), range(len(tilt))

    @cache
    def derivative(along: tuple[int, ...], moved: tuple[int, ...] = ()) -> Decimal:
        if not along:
            return objective(tilt + spacing * sum(directions[axis] for axis in moved))
        further = tuple(sorted((*moved, along[0])))
        return (derivative(along[1:], further) - derivative(along[1:], moved)) / spacing

    # The cumulant function is half the objective, so its whitened derivatives are larger.
    third = [derivative(tuple(sorted(along))) for along in product(axes, repeat=3)]
    skewness = math.sqrt(2) * np.array(third, float).reshape([len(tilt)] * 3)
    kurtosis = 2 * float(sum(derivative((a, a, b, b)) for a, b in product(axes, repeat=2)))
    return kurtosis / 8 - np.sum(np.trace(skewness) ** 2) / 8 - np.sum(skewness**2) / 12


def _cosines(length: int) -> np.ndarray:
    """cos(2πj/N), as the real parts of the powers of a root of unity, found by Newton's method."""

    def powers(root: np.ndarray) -> list[np.ndarray]:
        found = [np.array([Decimal(1), Decimal(0)])]
        for _ in range(length):
            found.append(np.array([[root[0], -root[1]], root[::-1]]) @ found[-1])
        return found

    angle = 2 * math.pi / length
    root = np.array([Decimal(math.cos(angle)), Decimal(math.sin(angle))])
    for _ in range(4):
        excess = (powers(root)[-1] - [1, 0]) / length
        root = root - np.array([[root[0], -root[1]], root[::-1]]) @ excess
    return np.array([power[0] for power in powers(root)[:-1]])


def _assemble(energy: float, minimum: float, log_det: float, length: int, order: int) -> float:
    weights = math.log(length) + order * math.log(2 * length)
    log_det_covariance = log_det + (order + 1) * math.log(2) - 2 * weights
    constant = (length - order - 1) * math.log(2 * math.pi)
    return (log_det_covariance - energy - minimum - constant) / 2


def _solve(matrix: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, Decimal]:
    """Gauss-Jordan elimination of a positive definite matrix: the solution and the log det."""
    rows, log_det = np.column_stack([matrix, side]), Decimal(0)
    for index in range(len(rows)):
        log_det += rows[index, index].ln()
        pivot_row = rows[index] / rows[index, index]
        rows = rows - np.outer(rows[:, index], pivot_row)
        rows[index] = pivot_row
    return rows[:, -1], log_det


def _predictor(acf: np.ndarray) -> tuple[np.ndarray, Decimal]:
    """The prediction-error filter and its error variance."""
    index = np.arange(len(acf))
    column, _ = _solve(acf[abs(index[:, None] - index)], np.eye(len(acf), dtype=object)[0])
    return column / column[0], 1 / column[0]


def _precision_band(acf: np.ndarray, length: int, width: int = 0) -> np.ndarray:
    """band[n, k] = R⁻¹[n, n + k], as a sum over the samples' prediction errors."""
    band = np.full((length, width or len(acf)), Decimal(0))
    predictors = [_predictor(acf[:lags]) for lags in range(1, len(acf) + 1)]
    for n in range(length):
        filter, variance = predictors[min(n, len(acf) - 1)]
        for back in range(len(filter)):
            band[n - back, : back + 1] += filter[back] * filter[back::-1] / variance
    return band


def _band_log_det(band: np.ndarray) -> Decimal:
    """The log-determinant, or minus infinity where the matrix is not positive definite."""
    rows, determinant = band.tolist(), Decimal(1)
    for n, row in enumerate(rows):
        if row[0] <= 0:
            return Decimal("-Infinity")
        determinant *= row[0]
        for k, below in enumerate(rows[n + 1 : n + len(row)], 1):
            multiplier = row[k] / row[0]
            for lag, entry in enumerate(row[k:]):
                below[lag] -= multiplier * entry
    return determinant.ln()
