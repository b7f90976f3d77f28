"""Run chains on threads, with a progress bar and a prompt answer to Ctrl-C."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  Loads the BLAS that numba calls, so that its threads can be limited.
from numba.core import event
from threadpoolctl import ThreadpoolController

BATCH_SECONDS = 0.05
SECONDS_BEFORE_BAR = 2.0


class Job:
    """A worker's link to the main thread."""

    def __init__(self, stop: threading.Event) -> None:
        self.done, self._stop, self._batch = 0, stop, 2

    def repeat(self, step: Callable[[int], object], count: int) -> None:
        """Call `step` on batches that add up to `count`, each short enough to stop between."""
        while count:
            if self._stop.is_set():
                raise CancelledError
            size, began = min(self._batch, count), time.perf_counter()
            step(size)
            self._batch = max(1, min(20 * size, int(size * BATCH_SECONDS / (time.perf_counter() - began + 1e-6))))
            self.done, count = self.done + size, count - size


class Workers:
    def __init__(self, cores: int | None, progress: bool) -> None:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.cores, self.progress = cores or usable or 1, progress

    def map[T, R](self, work: Callable[[T, Job], R], items: Iterable[T], label: str, total: int) -> list[R]:
        """`work` on each item, in order. `total` is the sum of the counts that they will repeat."""
        stop, began, show = threading.Event(), time.perf_counter(), None
        with ExitStack() as stack:
            stack.enter_context(self.single_blas_thread())
            stack.enter_context(event.install_listener("numba:compile", _CompileNotice(stop)))
            pool = stack.enter_context(ThreadPoolExecutor(self.cores))
            stack.callback(stop.set)
            jobs = [(item, Job(stop)) for item in items]
            futures = [pool.submit(work, item, job) for item, job in jobs]
            while True:
                finished, running = wait(futures, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                if not running:
                    return [future.result() for future in futures]
                done = sum(job.done for _, job in jobs)
                if self.progress and done and time.perf_counter() - began > SECONDS_BEFORE_BAR:
                    show = show or stack.enter_context(_bar(label, total))
                    show(done)

    @staticmethod
    def single_blas_thread() -> AbstractContextManager[Any]:
        """Chains already fill the cores, and a threaded sum would make results depend on their number."""
        return _blas().limit(limits=1, user_api="blas")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, force_jupyter=False)
    with Progress(console=console, transient=console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
        bar.update(task, completed=total)


class _CompileNotice(event.Listener):
    """Says once that a kernel was not in the cache, and lets Ctrl-C stop between one kernel and the next."""

    said = False

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop

    def on_start(self, started: event.Event) -> None:
        if not str(started.data["dispatcher"].py_func.__module__).startswith("bayesimpute."):
            return
        if self._stop.is_set():
            raise CancelledError
        if not _CompileNotice.said:
            _CompileNotice.said = True
            print(
                "bayesimpute is compiling its sampler, for up to 30 s. Later runs load it from a cache.",
                file=sys.stderr,
            )

    def on_end(self, ended: event.Event) -> None:
        pass
