"""Calls from the host, outside any trace, which may choose how the CPU compiles them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jax

from jaxacf.runtime.devices import default_device

# For a program that shares the cores with copies of itself.
ONE_CORE: Any = {
    # An FFT that waited for help from XLA's busy pool could wait forever.
    "xla_cpu_multi_thread_eigen": False,
    # Higher levels unroll the loops, which takes longer to compile and runs no faster.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
}


def on_host(*inputs: Any) -> bool:
    """Whether these are concrete arrays, for the default device, and that is a CPU."""
    device = default_device()
    return device.platform == "cpu" and not any(
        isinstance(rows, jax.core.Tracer)
        or (isinstance(rows, jax.Array) and rows.devices() != {device})
        for rows in inputs
    )


def compile_for(function: Any, options: Mapping[str, Any], *inputs: Any, **static: Any) -> Any:
    """A jitted function's program for inputs like these. No other `jit` may contain one."""
    kinds = tuple((rows.shape, rows.dtype) for rows in inputs)
    return _compile(function, kinds, (*options.items(),), (*static.items(),), default_device())


@lru_cache(maxsize=256)
def _compile(function: Any, kinds: Any, options: Any, static: Any, _device: Any) -> Any:
    shapes = (jax.ShapeDtypeStruct(*kind) for kind in kinds)
    return function.lower(*shapes, **dict(static)).compile(dict(options))
