"""Timing jobs beside their peers, as rows of a Markdown table."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

REPEATS = 7
INNOVATIONS = "statsmodels.tsa.innovations.arma_innovations"
HEADING = "\n| Job | µs per series | Compiling, s | Peers, µs (ratio) |\n|---|---|---|---|"


def timed(call: Callable[[], Any], repeats: int = REPEATS) -> tuple[float, float]:
    """The median seconds of a warm call, and how much longer the first call took."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    warm = float(np.median(seconds[1:]))
    return warm, max(seconds[0] - warm, 0)


def compare(
    job: str, ours: Callable[[], Any], rows: int, peers: dict[str, float], repeats: int = REPEATS
) -> None:
    """Print one job's time per segment, with each peer's and the ratio."""
    warm, compiling = timed(ours, repeats)
    others = [
        f"{name} {microseconds(seconds)} ({seconds * rows / warm:,.1f}x)"
        for name, seconds in peers.items()
    ]
    print(f"| {job} | {microseconds(warm / rows)} | {compiling:.1f} | {'; '.join(others)} |")


def peer(name: str, module: str, call: Callable[[Any], Any], rows: int) -> dict[str, float]:
    """A peer's seconds per segment, or nothing if it is not installed."""
    if find_spec(module.partition(".")[0]) is None:
        return {}
    return {name: timed(partial(call, import_module(module)), repeats=5)[0] / rows}


def microseconds(seconds: float) -> str:
    """To three significant digits."""
    return f"{float(f'{seconds * 1e6:.3g}'):,.10g}"
