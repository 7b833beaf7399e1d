"""Running tasks on local threads or on a Dask cluster, through one interface."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from typing import Any, TypeVar

Task = TypeVar("Task")

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 60


@dataclass(frozen=True)
class Runner:
    """Keeps a few tasks under way for each of the executor's slots, and no more."""

    executor: Executor
    slots: int

    def in_order(self, function: Callable[[Task], Any], tasks: Iterable[Task]) -> Iterator[Any]:
        """Each task's result."""
        pending: deque[Future] = deque()
        for task in tasks:
            pending.append(self.executor.submit(function, task))
            if len(pending) > 2 * self.slots:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def as_finished(
        self, function: Callable[[Task], Any], tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Future]]:
        """Each task with its outcome, as soon as it has one."""
        waiting = iter(tasks)
        pending: dict[Future, Task] = {}
        while True:
            for task in islice(waiting, 2 * self.slots - len(pending)):
                pending[self.executor.submit(function, task)] = task
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                yield pending.pop(future), future


@contextmanager
def open_runner(threads: int, scheduler: str | None = None) -> Iterator[Runner]:
    """Local threads, or the cluster at this address. Dask repeats the tasks of a lost worker."""
    if scheduler is None:
        pool = ThreadPoolExecutor(threads)
        try:
            yield Runner(pool, threads)
        finally:
            pool.shutdown(cancel_futures=True)
        return
    with _connect(scheduler) as client:
        slots = sum(client.nthreads().values())
        # Spare slots give work to workers that join later.
        try:
            yield Runner(client.get_executor(pure=False), 2 * slots)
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
