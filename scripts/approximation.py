"""How far the saddlepoint is from exact densities. Usage: python scripts/approximation.py"""

import math

import jax
import numpy as np
from scipy.integrate import quad
from scipy.special import logsumexp
from scipy.stats import chi2, multivariate_normal

import jaxacf

LENGTHS = (8, 32, 128, 512)
TAIL = 1e-6  # the tails are where the density has fallen by about this factor


def exact_power_logpdf(power: float, length: int) -> float:
    """The log-density of r[0] for unit white noise."""
    return chi2.logpdf(length * power, length) + math.log(length)


def exact_lag_one_logpdf(power: float, correlation: float, length: int) -> float:
    """The log-density of (r[0], r[1]) for unit white noise, in which r[1]/r[0] is independent."""
    offsets = np.cos(np.pi * np.arange(1, length + 1) / (length + 1)) - correlation
    # Any path of integration gives the same value. That through the peak avoids cancellation.
    paths = np.linspace(0.5 / offsets.min(), 0.5 / offsets.max(), 2001)[1:-1]
    heights = -np.log(1 - 2 * paths[:, None] * offsets).sum(axis=1) / 2
    path, height = paths[heights.argmin()], heights.min()

    def integrand(t: float) -> float:
        terms = 1 - 2 * (path + 1j * t) * offsets
        return (np.exp(-np.log(terms).sum() / 2 - height) * (1 / terms).sum()).real

    integral = quad(integrand, 0, np.inf, epsabs=0, epsrel=1e-11, limit=500)[0]
    return exact_power_logpdf(power, length) + height + math.log(integral / np.pi / power)


def errors(acf: list[float], length: int) -> tuple[float, float]:
    """The saddlepoint less the exact log-density, without and with the correction."""
    if len(acf) == 1:
        exact = exact_power_logpdf(acf[0], length)
    else:
        exact = exact_lag_one_logpdf(acf[0], acf[1] / acf[0], length)
    plain, corrected = (
        jaxacf.acf_logpdf(acf, length, method="white", variance=1.0, correction=correction)
        for correction in (False, True)
    )
    return float(plain.log_density - exact), float(corrected.log_density - exact)


def log_total_mass(method: str, length: int, order: int, draws: int) -> tuple[float, float]:
    """log ∫ J g dx by importance sampling, less log of g's mass on the attainable features.

    g is a Gaussian on the log area ratios. Also returns the Monte Carlo standard error.
    """
    random = np.random.default_rng(0)
    g = multivariate_normal(np.r_[0, 0.5, np.zeros(order - 1)], 0.5**2)
    # The proposal is a mixture of AR processes that covers g.
    acfs = jaxacf.lar_to_acf(g.rvs(64, random)).acf
    models = jaxacf.levinson(acfs)
    mixture = {"ar": models.ar, "noise_variance": models.noise_variance}
    x = jaxacf.simulate_arma(jax.random.key(0), length, **mixture, shape=(draws // 64, 64))
    x = x.reshape(-1, length)
    log_proposal = logsumexp(jaxacf.arma_logpdf(x[:, None], **mixture), axis=1) - math.log(64)

    features = jaxacf.chain(lambda x: jaxacf.project(x, order, method=method), jaxacf.acf_to_lar)(x)
    ok = np.array(features.status == 0)
    weights = np.zeros(len(x))
    weights[ok] = np.exp(features.log_j[ok] + g.logpdf(features.features[ok]) - log_proposal[ok])
    attainable = 1.0  # Every stationary model is some segment's maximum-likelihood fit.
    if method != "ml":
        drawn = jaxacf.lar_to_acf(g.rvs(2000, random)).acf
        attainable = np.mean(jaxacf.acf_logpdf(drawn, length, method=method).status == 0)
    return math.log(weights.mean() / attainable), weights.std() / weights.mean() / len(x) ** 0.5


def main() -> None:
    """Print the results as Markdown."""
    jax.config.update("jax_enable_x64", True)
    print("| N | r₀, anywhere | (r₀, r₁), centre | (r₀, r₁), tail | r₁/r₀ there |")
    print("|---|---|---|---|---|")
    for length in LENGTHS:
        tail = min(math.sqrt(1 - TAIL ** (2 / length)), 0.98 * math.cos(math.pi / (length + 1)))
        found = (errors(acf, length) for acf in ([3.0], [1.0, 0.0], [1.0, tail]))
        print(f"| {length} | {' | '.join(f'{a:.1e}, {b:.1e}' for a, b in found)} | {tail:.2f} |")
    print("\n| Method | N = 8 | N = 16 | N = 32 |\n|---|---|---|---|")
    for method in ("ar", "white", "circular", "ml"):
        found = (log_total_mass(method, length, 2, 2**17) for length in (8, 16, 32))
        print(f"| `{method}` | {' | '.join(f'{a:.3f} ± {b:.3f}' for a, b in found)} |")


if __name__ == "__main__":
    main()
