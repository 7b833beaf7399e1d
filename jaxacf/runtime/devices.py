"""The hardware that a program is being traced for. Only speed may depend on it."""

import os
from typing import Any

import jax


def default_device() -> Any:
    """The device that new computations go to."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=device)[0] if isinstance(device, str | None) else device


def on_cpu() -> bool:
    """Whether that device is a CPU."""
    return default_device().platform == "cpu"


def core_count() -> int:
    """The cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
