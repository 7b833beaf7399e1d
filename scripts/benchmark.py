"""Time jaxacf beside its peers, in float64. Peers that are not installed are left out."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import numpy as np
from benchmark_estimation import compare_estimation
from benchmark_projection import compare_projection
from references import dense_log_j
from threadpoolctl import threadpool_limits
from timing import HEADING, compare, peer, timed

import jaxacf
from jaxacf.experiments.signals import SAMPLE_RATE, speech_like

SHAPES = [(256, 12), (1024, 32)]
SLOW_PEER_SEGMENTS = 200


def compare_shape(segments: np.ndarray, order: int) -> None:
    """Every in-memory job at one length and order."""
    rows, length = segments.shape
    on_device = jax.device_put(segments)
    spread = segments[:: max(rows // SLOW_PEER_SEGMENTS, 1)]
    shape = f"({length}, {order})"

    def per_lag(numpy: Any) -> list[np.ndarray]:
        return [numpy.vecdot(segments[:, : length - k], segments[:, k:]) for k in range(order + 1)]

    acf_peers = peer("`vecdot`", "numpy", per_lag, rows) | peer(
        "`autocorrelate`", "librosa", lambda m: m.autocorrelate(segments, max_size=order + 1), rows
    )
    for where, x in [("JAX", on_device), ("NumPy", segments)]:
        acf = partial(jaxacf.autocorrelation, x, order)
        compare(f"`autocorrelation` {shape}, {where} input", acf, rows, acf_peers)

    # librosa is faster on some batch sizes than on others, so it gets its best.
    lpc = [
        peer("`lpc`", "librosa", lambda m, x=x: m.lpc(x, order=order), len(x))
        for x in (segments[:32], spread, segments)
    ]
    compare(
        f"ACF and `levinson` {shape}",
        lambda: jaxacf.levinson(jaxacf.autocorrelation(on_device, order)),
        rows,
        min(lpc, key=lambda times: sum(times.values())),
    )

    ar = np.array(jaxacf.levinson(jaxacf.autocorrelation(spread, order)).ar)
    log_j_peers = peer(
        "`arma_loglike`",
        "statsmodels.tsa.innovations.arma_innovations",
        lambda m: [m.arma_loglike(x, ar_params=a) for x, a in zip(spread, ar, strict=True)],
        len(spread),
    )
    few = spread[:: len(spread) * length // 3000 + 1]
    with threadpool_limits(1):  # NumPy's and SciPy's BLAS threads only get in each other's way.
        log_j_peers["dense"] = timed(lambda: [dense_log_j(x, order) for x in few], 1)[0] / len(few)
    extract = partial(jaxacf.extract, segments.ravel(), length=length, order=order)
    compare(f"log J, `extract` {shape}", extract, rows, log_j_peers)
    part = on_device if jax.default_backend() != "cpu" else on_device[:: rows // 2000 + 1]
    compare(f"log J, `project` {shape}", partial(jaxacf.project, part, order), len(part), {})


def compare_lengths(signal: np.ndarray) -> None:
    """Time per sample, which stays level if time is linear in the segment length."""
    print("\n| Length, at order 12 | ns per sample |\n|---|---|")
    for length in (256, 1024, 4096, 16384):
        samples = len(signal) // length * length
        warm, _ = timed(partial(jaxacf.extract, signal, length=length, order=12), repeats=1)
        print(f"| {length:,} | {warm / samples * 1e9:.0f} |")


def compare_command(folder: Path, segments: np.ndarray, order: int) -> None:
    """The whole command, from start-up to the written file, against the same work in memory."""
    length = segments.shape[1]
    in_memory, _ = timed(partial(jaxacf.extract, segments.ravel(), length=length, order=order))
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "jaxacf", "extract", folder, "-o", f"{scratch}/t.parquet"]
        command += [f"--length={length}", f"--order={order}"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        warm, extra = timed(
            lambda: subprocess.run(command, env=environment, check=True, capture_output=True)
        )
    print(
        f"\nThe command at ({length}, {order}): {warm:.2f} s with a warm cache, which is "
        f"{warm / in_memory:.2f} times the {in_memory:.2f} s in memory; {warm + extra:.1f} s cold."
    )


def recordings(folder: Path) -> list[np.ndarray]:
    """The first channel of each WAV and `.npy` file in a folder."""
    signals = [np.load(path) for path in sorted(folder.rglob("*.npy"))]
    for path in sorted(folder.rglob("*.wav")):
        signals.append(import_module("soundfile").read(path, always_2d=True)[0][:, 0])
    return [signal.astype(float) for signal in signals]


def main() -> None:
    """Print the results as Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="mono WAV or .npy recordings")
    parser.add_argument("--seconds", type=int, default=1200, help="of made-up speech, if no folder")
    parser.add_argument("--copies", type=int, default=1, help="of the segments, to fill a GPU")
    parser.add_argument(
        "--only", choices=["features", "estimation", "projection"], help="run one part"
    )
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        if not arguments.folder:
            for seed in range(arguments.seconds):
                np.save(folder / f"{seed}.npy", speech_like(SAMPLE_RATE, seed=seed))
        signals = recordings(folder)

        def cut(length: int, copies: int = arguments.copies) -> np.ndarray:
            whole = [x[: len(x) // length * length] for x in signals]
            return np.concatenate(whole * copies).reshape(-1, length)

        print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
        if arguments.only in (None, "estimation"):
            compare_estimation(cut(256))
        if arguments.only in (None, "projection"):
            compare_projection(cut)
        if arguments.only not in (None, "features"):
            return
        print(HEADING)
        for length, order in SHAPES:
            compare_shape(cut(length), order)
        compare_lengths(np.concatenate(signals * arguments.copies)[: 2**22 * arguments.copies])
        # A second process could not share the GPU memory that this one holds.
        if jax.default_backend() == "cpu":
            compare_command(folder, cut(SHAPES[0][0], copies=1), SHAPES[0][1])


if __name__ == "__main__":
    main()
