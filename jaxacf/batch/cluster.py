"""Running tasks on local threads or on a Dask cluster, through one interface."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from jaxacf.runtime.threads import Runner

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 60


@contextmanager
def open_runner(threads: int, scheduler: str | None = None) -> Iterator[Runner]:
    """Local threads, or the cluster at this address. Dask repeats the tasks of a lost worker."""
    if scheduler is None:
        pool = ThreadPoolExecutor(threads)
        try:
            yield Runner(pool, 2 * threads)
        finally:
            pool.shutdown(cancel_futures=True)
        return
    with _connect(scheduler) as client:
        slots = sum(client.nthreads().values())
        # Spare slots give work to workers that join later.
        try:
            yield Runner(client.get_executor(pure=False), 4 * slots)
        except (CancelledError, import_module("distributed").KilledWorker) as error:
            raise OSError(f"the cluster dropped a task ({error!r})") from None


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: install jaxacf's cluster extra") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"no Dask scheduler with a worker answers at {scheduler}: {error}"
        ) from None
    return client
