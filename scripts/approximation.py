"""How far the saddlepoint is from exact densities. Usage: python scripts/approximation.py"""

import math

import jax
import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import jaxacf
from jaxacf.experiments.exact import saddlepoint_error

LENGTHS = (8, 32, 128, 512)
TAIL = 1e-6  # the tails are where the density has fallen by about this factor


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
        acfs = [3.0], [1.0, 0.0], [1.0, tail]
        found = ([saddlepoint_error(acf, length, c) for c in (False, True)] for acf in acfs)
        print(f"| {length} | {' | '.join(f'{a:.1e}, {b:.1e}' for a, b in found)} | {tail:.2f} |")
    print("\n| Method | N = 8 | N = 16 | N = 32 |\n|---|---|---|---|")
    for method in ("ar", "white", "circular", "ml"):
        found = (log_total_mass(method, length, 2, 2**17) for length in (8, 16, 32))
        print(f"| `{method}` | {' | '.join(f'{a:.3f} ± {b:.3f}' for a, b in found)} |")


if __name__ == "__main__":
    main()
