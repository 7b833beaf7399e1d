"""The hardware that a program is for. Only speed may depend on it."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from jaxacf.runtime.fork import check_not_forked

# A launch takes a few microseconds, in which a CPU does the same step for about this many rows.
FEWEST_GPU_ROWS = 2**11


def default_device() -> Any:
    """The device that new computations go to."""
    check_not_forked()
    device = jax.default_device.value
    return jax.local_devices(backend=device)[0] if isinstance(device, str | None) else device


def on_cpu() -> bool:
    """Whether that device is a CPU."""
    return default_device().platform == "cpu"


def core_count() -> int:
    """The cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def choose_devices(name: str, rows: float = math.inf) -> list[Any]:
    """This machine's devices of one kind, for work with so many rows to run side by side.

    "default" is the one that JAX is set to use just now.
    """
    check_not_forked()
    if name == "default":
        return [default_device()]
    if name not in ("auto", "cpu", "gpu"):
        raise ValueError(f"device must be auto, cpu or gpu, not {name!r}")
    if name == "auto" and rows < FEWEST_GPU_ROWS:
        name = "cpu"
    try:
        return jax.local_devices(backend=None if name == "auto" else name)
    except RuntimeError as error:
        raise ValueError(
            f"JAX cannot use the device {name!r}; a GPU needs jaxacf's cuda extra ({error})"
        ) from None


@contextmanager
def in_float64() -> Iterator[None]:
    """For the methods of a float64 result, which may be read after that mode has ended."""
    with jax.enable_x64(True):
        yield


@contextmanager
def using(device: Any) -> Iterator[None]:
    """Have this thread compute on a device, in float64."""
    with jax.enable_x64(True), jax.default_device(device):
        yield


def as_here(work: Callable[..., Any]) -> Callable[..., Any]:
    """For another thread: the same work, with this thread's device and precision."""
    float64, device = jax.enable_x64.value, jax.default_device.value

    def there(*arguments: Any) -> Any:
        with jax.enable_x64(float64), jax.default_device(device):
            return work(*arguments)

    return there
