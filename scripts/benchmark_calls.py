"""The part of the benchmark that varies how log J is called, and on what."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from scipy.signal import get_window, resample_poly
from timing import microseconds, timed

import jaxacf

LENGTH, ORDER = 256, 12
LENGTHS, ORDERS = (64, 256, 1024, 4096, 16384), (2, 12, 32, 64)
OVERSAMPLING = 6


def compare_calls(cut: Callable[[int], np.ndarray]) -> None:
    """Transformations, signals, batch sizes and shapes."""
    on_cpu = jax.default_backend() == "cpu"
    speech = cut(LENGTH)
    rows = min(4096, len(speech)) if on_cpu else len(speech)
    spread = speech[:: len(speech) // rows][:rows]
    project = partial(jaxacf.project, order=ORDER)
    gradient = jax.grad(lambda x: project(x).log_j.sum())
    calls = {
        "`project`": project,
        "`jit(project)`": jax.jit(project),
        "`jit(vmap(project))`": jax.jit(jax.vmap(project)),
        "`grad`": gradient,
        "`jit(grad)`": jax.jit(gradient),
    }
    _table("Call", {name: (call, spread) for name, call in calls.items()})
    _table("Signal", {name: (project, x) for name, x in _signals(speech, spread).items()})
    batches = {f"{n:,}": (project, np.resize(spread, (n, LENGTH))) for n in (10**6, 1000, 30, 1)}
    _table("Segments", batches, repeats=1)

    print(f"\n| Length | {' | '.join(f'order {order}, µs' for order in ORDERS)} |")
    print("|---" * (len(ORDERS) + 1) + "|")
    for length in LENGTHS:
        x = cut(length)
        x = jax.device_put(x[:: max(x.size // 2**19, 1)] if on_cpu else x)
        cells = [
            microseconds(timed(partial(jaxacf.project, x, order), 2)[0] / len(x))
            for order in ORDERS
            if order < length
        ]
        print(f"| {length:,} | {' | '.join(cells)} |")


def _signals(speech: np.ndarray, spread: np.ndarray) -> dict[str, np.ndarray]:
    random, taper = np.random.default_rng(0), get_window("hann", LENGTH)
    fine = resample_poly(speech[:: OVERSAMPLING * 2], OVERSAMPLING, 1, axis=1).reshape(-1, LENGTH)
    fine = fine[np.linspace(0, len(fine) - 1, len(spread)).astype(int)]
    frequency, phase = random.uniform(0.1, 3, (2, len(spread), 1))
    noise = random.standard_normal(spread.shape)
    tones = np.sin(frequency * np.arange(LENGTH) + phase) + 1e-3 * noise
    return {
        "speech": spread,
        "Hann-windowed": spread * taper,
        f"oversampled {OVERSAMPLING} times": fine,
        "both": fine * taper,
        "white noise": noise,
        "a tone 60 dB above noise": tones,
        "the same, Hann-windowed": tones * taper,
    }


def _table(heading: str, jobs: dict[str, tuple[Callable, np.ndarray]], repeats: int = 3) -> None:
    """Each job's time, and its ratio to the first one's."""
    print(f"\n| {heading} | µs per segment | Times the first |\n|---|---|---|")
    seconds = []
    for name, (call, x) in jobs.items():
        count = repeats if len(x) > 1000 else 15
        seconds.append(timed(partial(call, jax.device_put(x)), count)[0] / len(x))
        print(f"| {name} | {microseconds(seconds[-1])} | {seconds[-1] / seconds[0]:.2f} |")
