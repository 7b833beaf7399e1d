"""The part of the benchmark that times the ACF and log J beside their peers."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

import jax
import numpy as np
from references import dense_log_j
from timing import HEADING, INNOVATIONS, compare, microseconds, peer, timed

import jaxacf
from jaxacf.runtime.devices import core_count

SHAPES = [(256, 12), (1024, 32)]
ACF_SHAPES = [(64, 2), (64, 12), *SHAPES, (256, 64), (4096, 2), (16384, 12), (16384, 64)]
CHUNK_BYTES = (2**18, 2**19, 2**22)
SLOW_PEER_SEGMENTS = 200


def compare_features(cut: Callable[[int], np.ndarray]) -> None:
    """The ACF at many shapes, and every other job at two."""
    print("\n| ACF, µs per segment | JAX input | NumPy input | Fastest peer | Ratios |")
    print("|---|---|---|---|---|")
    for length, order in ACF_SHAPES:
        _compare_acf(cut(length), order)
    _compare_acf(cut(256)[:2048], 12)
    print(HEADING)
    for length, order in SHAPES:
        _compare_shape(cut(length), order)


def vecdot_in_chunks(segments: np.ndarray, order: int, chunk_bytes: int) -> np.ndarray:
    """The ACF by NumPy alone, which reads each chunk once for every lag."""
    length, rows = segments.shape[1], max(chunk_bytes // segments[0].nbytes, 1)
    sums = np.empty((len(segments), order + 1))
    for start in range(0, len(segments), rows):
        chunk, out = segments[start : start + rows], sums[start : start + rows]
        for lag in range(order + 1):
            np.vecdot(chunk[:, : length - lag], chunk[:, lag:], out=out[:, lag])
    return sums / length


def _compare_acf(segments: np.ndarray, order: int) -> None:
    rows, length = segments.shape
    peers = peer(
        "`librosa.autocorrelate`",
        "librosa",
        lambda module: module.autocorrelate(segments, max_size=order + 1),
        rows,
    )
    peers["`vecdot`"] = min(
        timed(partial(vecdot_in_chunks, segments, order, size))[0] / rows for size in CHUNK_BYTES
    )
    on_device = jax.device_put(segments)
    ours = [
        timed(lambda: jaxacf.autocorrelation(on_device, order), repeats=15)[0] / rows,
        timed(lambda: np.asarray(jaxacf.autocorrelation(segments, order)), repeats=15)[0] / rows,
    ]
    fastest = min(peers, key=peers.__getitem__)
    print(
        f"| {rows:,} at ({length}, {order}) | {' | '.join(map(microseconds, ours))} "
        f"| {fastest} {microseconds(peers[fastest])} "
        f"| {', '.join(f'{peers[fastest] / seconds:.1f}' for seconds in ours)} |"
    )


def _compare_shape(segments: np.ndarray, order: int) -> None:
    rows, length = segments.shape
    on_device = jax.device_put(segments)
    spread = segments[:: max(rows // SLOW_PEER_SEGMENTS, 1)]
    shape = f"({length}, {order})"

    # Each peer is faster on some batch sizes than on others, so it gets its best.
    batches = segments[:32], spread, segments[:2048], segments
    lpc = [
        peer("librosa", "librosa", lambda m, x=x: m.lpc(x, order=order), len(x)) for x in batches
    ]
    compare(
        f"ACF and `levinson` {shape}",
        lambda: jaxacf.levinson(jaxacf.autocorrelation(on_device, order)),
        rows,
        _diffsptk(batches, order) | min(lpc, key=lambda times: sum(times.values())),
        repeats=15,
    )

    ar = np.array(jaxacf.levinson(jaxacf.autocorrelation(spread, order)).ar)
    peers = peer(
        "`arma_loglike`",
        INNOVATIONS,
        lambda m: [m.arma_loglike(x, ar_params=a) for x, a in zip(spread, ar, strict=True)],
        len(spread),
    )
    few = spread[:: len(spread) * length // 3000 + 1]
    with _one_blas_thread():
        peers["dense"] = timed(lambda: [dense_log_j(x, order) for x in few], 1)[0] / len(few)
    jobs = {
        "`project` on the device": partial(jaxacf.project, on_device, order),
        "`project` with transfers": lambda: jax.device_get(jaxacf.project(segments, order)),
    }
    if find_spec("pyarrow"):
        jobs["`extract`"] = partial(jaxacf.extract, segments.ravel(), length=length, order=order)
    for name, job in jobs.items():
        compare(f"log J, {name} {shape}", job, rows, peers, repeats=3)

    some = segments[: 2**20 // length]
    plain = partial(jaxacf.project, some, order)
    corrected = {"corrected": timed(partial(plain, correction=True), repeats=1)[0] / len(some)}
    compare(f"log J, against its correction {shape}", plain, len(some), corrected)


def _diffsptk(batches: tuple[np.ndarray, ...], order: int) -> dict[str, float]:
    """Its best seconds per segment, on one thread or on all, in float64 and with no gradients."""
    if find_spec("diffsptk") is None:
        return {}
    torch = import_module("torch")
    lpc = import_module("diffsptk").LPC(batches[0].shape[1], order, dtype=torch.float64)
    times = []
    for threads, batch in product({1, core_count()}, batches):
        torch.set_num_threads(threads)
        with torch.inference_mode():
            seconds = timed(partial(lpc, torch.from_numpy(batch.copy())), repeats=5)[0]
        times.append((seconds / len(batch), threads))
    best, threads = min(times)
    return {f"diffsptk, {threads} thread{'s' * (threads > 1)}": best}


def _one_blas_thread() -> Any:
    """NumPy's and SciPy's threads only get in each other's way."""
    if find_spec("threadpoolctl") is None:
        return nullcontext()
    return import_module("threadpoolctl").threadpool_limits(1)
