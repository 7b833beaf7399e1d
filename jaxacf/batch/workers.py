"""Running blocks through the compiled features, on every core or on every GPU."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import cycle
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from jaxacf.batch.executors import open_runner
from jaxacf.batch.features import compute_features
from jaxacf.batch.packing import Block
from jaxacf.batch.settings import Settings
from jaxacf.numerics.status import Status
from jaxacf.projection.density import tile_rows
from jaxacf.runtime.devices import core_count, default_device
from jaxacf.runtime.dispatch import block_rows
from jaxacf.runtime.programs import ONE_CORE
from jaxacf.series.segmentation import periodic_window
from jaxacf.tables.table import Columns, needs_log_j

_HOST_BYTES = 2**29  # for all workers together
_QUICK_BLOCK_SAMPLES = 2**19  # on a CPU, for columns that need no search
_GPU_BLOCK_SAMPLES = 2**23
_GPU_THREADS = 2  # One transfers while the other computes.
_STATUS_NAMES = np.array([status.name.lower() for status in Status])


def choose_devices(name: str) -> list[Any]:
    """This machine's devices of one kind. "default" is the one that JAX is set to use just now."""
    if name == "default":
        return [default_device()]
    if name not in ("auto", "cpu", "gpu"):
        raise ValueError(f"device must be auto, cpu or gpu, not {name!r}")
    try:
        return jax.local_devices(backend=None if name == "auto" else name)
    except RuntimeError as error:
        raise ValueError(
            f"JAX cannot use the device {name!r}; a GPU needs jaxacf's cuda extra ({error})"
        ) from None


class Workers:
    """Threads that deal blocks to each device's program. On a CPU, each call runs on one core."""

    def __init__(self, settings: Settings, devices: list[Any]) -> None:
        self._devices = devices
        self._columns = settings.columns
        self._window = periodic_window(settings.window, settings.length)
        self.block_rows = _block_rows(settings, devices[0])
        shape = self.block_rows, settings.length
        options = settings.order, settings.method, settings.correction, settings.columns
        with open_runner(len(devices)) as runner:
            self._programs = list(runner.in_order(partial(_compile, shape, *options), devices))
        on_cpu = devices[0].platform == "cpu"
        self.count = self._cpu_threads() if on_cpu else _GPU_THREADS * len(devices)

    def __str__(self) -> str:
        several = f"{len(self._devices)} devices, " * (len(self._devices) > 1)
        if self._devices[0].platform != "cpu":
            return f"gpu ({several}{self._devices[0].device_kind})"
        return f"cpu ({several}{self.count} thread{'s' * (self.count > 1)})"

    def map(self, blocks: Iterable[Block]) -> Iterator[Columns]:
        """Each block's rows, in order. Only a few blocks are held at a time."""
        with open_runner(self.count) as runner:
            yield from runner.in_order(self._run, zip(cycle(self._programs), blocks))

    def _run(self, job: tuple[Any, Block]) -> Columns:
        program, block = job
        with jax.enable_x64(True):  # The mode is per thread.
            results = jax.device_get(program(block.segments, self._window))
        rows = len(block.origins["start"])
        # JAX returns a dictionary sorted by key, so the columns are put back in order.
        features = {name: results[name][:rows] for name in (*self._columns, "status")}
        return block.origins | features | {"status": _STATUS_NAMES[features["status"]]}

    def _cpu_threads(self) -> int:
        memory = self._programs[0].memory_analysis()
        waiting = 3 * (memory.argument_size_in_bytes + memory.output_size_in_bytes)
        return max(min(core_count(), _HOST_BYTES // (memory.temp_size_in_bytes + waiting)), 1)


def _block_rows(settings: Settings, device: Any) -> int:
    with jax.default_device(device):
        tile = tile_rows(settings.method, settings.length, settings.order)
    if device.platform != "cpu":
        return min(tile, _GPU_BLOCK_SAMPLES // settings.length)
    if needs_log_j(settings.columns, settings.method):
        return block_rows(settings.length, tile)
    return block_rows(settings.length, tile, _QUICK_BLOCK_SAMPLES)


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
        home = NamedSharding(Mesh([device], "device"), PartitionSpec())
        arguments = (jax.ShapeDtypeStruct(s, float, sharding=home) for s in (shape, shape[1:]))
        return jax.jit(features).lower(*arguments).compile(options)
