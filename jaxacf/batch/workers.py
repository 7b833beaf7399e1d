"""Running blocks through the compiled features, on every core or on a GPU."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxacf.batch.features import compute_features
from jaxacf.batch.packing import Block
from jaxacf.batch.settings import Settings
from jaxacf.batch.table import Columns, needs_log_j
from jaxacf.numerics.cores import ONE_CORE, core_count
from jaxacf.numerics.status import Status
from jaxacf.projection import circular_family, linear_family
from jaxacf.series.segmentation import periodic_window

_HOST_BYTES = 2**29  # for all workers together
_CPU_BLOCK_SAMPLES = 2**16
_MAX_CPU_BLOCK_ROWS = 2**12
_GPU_BLOCK_SAMPLES = 2**23
_GPU_THREADS = 2  # One transfers while the other computes.
_STATUS_NAMES = np.array([status.name.lower() for status in Status])


def choose_device(name: str) -> Any:
    """The first device of this kind. JAX's default is its GPU, where it has one."""
    if name not in ("auto", "cpu", "gpu"):
        raise ValueError(f"device must be auto, cpu or gpu, not {name!r}")
    try:
        return jax.local_devices(backend=None if name == "auto" else name)[0]
    except RuntimeError as error:
        raise ValueError(
            f"JAX cannot use the device {name!r}; a GPU needs jaxacf's cuda extra ({error})"
        ) from None


class Workers:
    """Threads that share one compiled program. XLA runs each call of it on a single core."""

    def __init__(self, settings: Settings, device: Any) -> None:
        self.device = device
        self._columns = settings.columns
        self._window = periodic_window(settings.window, settings.length)
        self.block_rows = _block_rows(settings, device)
        self._program = _compile(
            (self.block_rows, settings.length),
            settings.order,
            settings.method,
            settings.correction,
            settings.columns,
            device,
        )
        self.count = self._cpu_threads() if device.platform == "cpu" else _GPU_THREADS

    def __str__(self) -> str:
        if self.device.platform != "cpu":
            return f"gpu ({self.device.device_kind})"
        return f"cpu ({self.count} thread{'s' * (self.count > 1)})"

    def map(self, blocks: Iterable[Block]) -> Iterator[Columns]:
        """Each block's rows, in order. Only a few blocks are held at a time."""
        pool = ThreadPoolExecutor(self.count)
        pending: deque[Future[Columns]] = deque()
        try:
            for block in blocks:
                pending.append(pool.submit(self._run, block))
                if len(pending) > 2 * self.count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _run(self, block: Block) -> Columns:
        with jax.enable_x64(True):  # The mode is per thread.
            results = jax.device_get(self._program(block.segments, self._window))
        rows = len(block.origins["start"])
        # JAX returns a dictionary sorted by key, so the columns are put back in order.
        features = {name: results[name][:rows] for name in (*self._columns, "status")}
        return block.origins | features | {"status": _STATUS_NAMES[features["status"]]}

    def _cpu_threads(self) -> int:
        memory = self._program.memory_analysis()
        waiting = 3 * (memory.argument_size_in_bytes + memory.output_size_in_bytes)
        return max(min(core_count(), _HOST_BYTES // (memory.temp_size_in_bytes + waiting)), 1)


def _block_rows(settings: Settings, device: Any) -> int:
    with jax.default_device(device):
        family = circular_family if settings.method == "circular" else linear_family
        tile = family.tile_rows(settings.length, settings.order)
    if device.platform != "cpu":
        return min(tile, _GPU_BLOCK_SAMPLES // settings.length)
    # A block must take long enough to hide the cost of handing it over.
    samples = (
        _CPU_BLOCK_SAMPLES
        if needs_log_j(settings.columns, settings.method)
        else 8 * _CPU_BLOCK_SAMPLES
    )
    return tile * max(min(samples // settings.length, _MAX_CPU_BLOCK_ROWS) // tile, 1)


@lru_cache(maxsize=32)
def _compile(
    shape: tuple[int, int],
    order: int,
    method: str,
    correction: bool,
    columns: tuple[str, ...],
    device: Any,
) -> Any:
    def features(
        segments: Float[Array, "rows length"], window: Float[Array, " length"]
    ) -> dict[str, Array]:
        return compute_features(segments * window[None], order, method, correction, columns)

    options = ONE_CORE if device.platform == "cpu" else None
    with jax.enable_x64(True), jax.default_device(device):
        arguments = (jax.ShapeDtypeStruct(s, float) for s in (shape, shape[1:]))
        return jax.jit(features).lower(*arguments).compile(options)
