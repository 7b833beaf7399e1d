"""Compare log J with a 120-digit reference on hard segments.

Usage: python scripts/accuracy.py [--correction] [METHOD ...]
"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax
import numpy as np
from references import precise_log_j
from scipy.linalg import toeplitz
from scipy.signal import butter, sosfilt

import jaxacf

# length, order, segments of each kind
SHAPES = [(16, 1, 8), (21, 12, 2), (64, 4, 8), (128, 8, 3), (256, 12, 1), (1024, 3, 1)]
LIMITS = {1e5: 1e-4, 1e9: 1e-3, np.inf: 1e-2}  # nats, by the largest condition number


def hard_segments(length: int, count: int, seed: int) -> dict[str, np.ndarray]:
    """`count` segments of each kind, over noise floors from 20 to 110 dB down."""
    random, time = np.random.default_rng(seed), np.arange(length)
    hann = np.hanning(length + 1)[:-1]

    def noise(size: int = length) -> np.ndarray:
        return random.standard_normal((count, size))

    def floor() -> np.ndarray:
        return noise() * 10 ** random.uniform(-5.5, -1, (count, 1))

    def tone() -> np.ndarray:
        frequency, phase = random.uniform(0, np.pi, (2, count, 1))
        return np.cos(frequency * time + phase)

    def low_pass() -> np.ndarray:
        sections = butter(8, random.uniform(0.05, 0.7), output="sos")
        return sosfilt(sections, noise(length + 1000))[:, 1000:] + floor()

    return {
        "noise": noise(),
        "random walk": noise().cumsum(axis=1),
        "offset": 1 + floor(),
        "tone": tone() + floor(),
        "low-pass noise": low_pass(),
        "tapered low-pass noise": low_pass() * hann,
        "tapered tone": (tone() + floor()) * hann,
        "two tapered tones": (tone() + 0.3 * tone() + floor()) * hann,
        "near the boundary": np.sin(np.pi * (time + 1) / (length + 1)) + floor(),
    }


def condition_limit(acf: np.ndarray) -> float:
    """The key of `LIMITS` that applies to this ACF."""
    return next(most for most in LIMITS if np.linalg.cond(toeplitz(acf)) <= most)


def main() -> None:
    """Print, for each range of conditioning, the rows flagged and the worst error."""
    jax.config.update("jax_enable_x64", True)
    methods = [word for word in sys.argv[1:] if word != "--correction"] or ["ar", "white"]
    outcomes, correction = defaultdict(list), "--correction" in sys.argv
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for length, order, count in SHAPES:
            if "circular" in methods and 2 * order > length:
                continue
            for segments in hard_segments(length, count, seed=length).values():
                for method in methods:
                    options = {"order": order, "method": method, "correction": correction}
                    result = jax.device_get(jaxacf.project(segments, **options))
                    for x, acf, log_j, status in zip(segments, *result, strict=True):
                        exact = None if status else pool.submit(precise_log_j, x, **options)
                        outcomes[condition_limit(acf)].append((log_j, exact))
    print("| Condition up to | Rows | Flagged | Worst error, nats |\n|---|---|---|---|")
    for most, rows in sorted(outcomes.items()):
        errors = [abs(log_j - exact.result()) for log_j, exact in rows if exact]
        worst = f"{max(errors):.0e}" if errors else ""
        print(f"| {most:.0e} | {len(rows)} | {len(rows) - len(errors)} | {worst} |")


if __name__ == "__main__":
    main()
