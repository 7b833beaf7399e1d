"""Timing jobs beside their peers, as rows of a Markdown table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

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


class Finished(NamedTuple):
    """A process that has run."""

    seconds: float
    output: str
    traced: bool  # whether JAX traced or compiled anything


def python_process(folder: Path, *arguments: str | Path, cache: str | None = None) -> Finished:
    """Run Python in a folder, from start to exit. `cache` names a folder within it."""
    settings = environment(folder / cache if cache else None) | {"JAX_LOG_COMPILES": "1"}
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=settings, check=True, capture_output=True
    )
    traced = b"Finished tracing" in result.stderr or b"Compiling" in result.stderr
    return Finished(time.perf_counter() - start, result.stdout.decode(), traced)


def environment(cache: Path | None) -> dict[str, str]:
    """For a process that uses this clone, and keeps its programs in that folder or nowhere."""
    return os.environ | {
        "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
        "JAX_COMPILATION_CACHE_DIR": str(cache or ""),
        "JAX_ENABLE_COMPILATION_CACHE": str(cache is not None),
    }


def microseconds(seconds: float) -> str:
    """To three significant digits."""
    return f"{float(f'{seconds * 1e6:.3g}'):,.10g}"
