"""Where the rounds are trained: in this process, or in local worker processes.

A worker trains a few seconds of one run and hands them back. It never touches the store, so its death
loses nothing else, and it needs no shared disk.
"""

import contextlib
import functools
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from airfed.core.errors import InputError
from airfed.data.dataset import Dataset
from airfed.engine.tasks import Setup
from airfed.links.base import Link
from airfed.store.state import Checkpoint, Segment

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""Keeps the libraries' own thread pools from competing with the other workers."""

Outcome = Segment | str
"""Some rounds, or the traceback of a failure."""


@dataclass(frozen=True, eq=False)
class Work:
    """What stays the same through one run."""

    setup: Setup
    link: Link
    dataset: Dataset

    @functools.cached_property
    def parcel(self) -> bytes:
        """All but the data, which many runs share."""
        import cloudpickle

        try:
            return cloudpickle.dumps((self.setup, self.link))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"A plug-in cannot be sent to a worker: {error}. Use --workers 1.") from error


@dataclass(frozen=True)
class Stretch:
    """The next few seconds of a run."""

    checkpoint: Checkpoint | None
    threads: int
    device: str
    seconds: float


class Pool(Protocol):
    def size(self) -> int:
        """Return how many runs can advance at once."""

    def submit(self, work: Work, stretch: Stretch, on_round: Callable[[int], None]) -> Future[Outcome]:
        """The future raises only if the worker was lost."""

    def close(self) -> None: ...


def attempt(
    unpack: Callable[[], tuple[Setup, Link]],
    dataset: Dataset,
    stretch: Stretch,
    on_round: Callable[[int], None] = lambda _: None,
) -> Outcome:
    from airfed.engine.loop import advance

    try:
        return advance(*unpack(), dataset, **vars(stretch), on_round=on_round)
    except (Exception, SystemExit):
        return traceback.format_exc()


class ThisProcess:
    def size(self) -> int:
        return 1

    def submit(self, work: Work, stretch: Stretch, on_round: Callable[[int], None]) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(attempt(lambda: (work.setup, work.link), work.dataset, stretch, on_round))
        return future

    def close(self) -> None:
        pass


class LocalWorkers:
    def __init__(self, count: int) -> None:
        self._count = count
        self._workers: list[_Worker] = []

    def size(self) -> int:
        return self._count

    def submit(self, work: Work, stretch: Stretch, on_round: Callable[[int], None]) -> Future[Outcome]:
        from joblib.externals.loky import BrokenProcessPool

        idle = [worker for worker in self._workers if worker.future.done()]
        if not idle:
            self._workers.append(_Worker())
        worker = max(idle, key=lambda one: one.work is work) if idle else self._workers[-1]
        try:
            return worker.submit(work, stretch)
        except BrokenProcessPool:
            self._workers.remove(worker)
            return self.submit(work, stretch, on_round)

    def close(self) -> None:
        for worker in self._workers:
            worker.executor.shutdown(kill_workers=True)


class _Worker:
    """One process with an executor of its own, since a death breaks the whole of an executor."""

    def __init__(self) -> None:
        # Unlike multiprocessing, loky does not run the user's script again in each worker.
        from joblib.externals.loky import ProcessPoolExecutor

        self.executor = ProcessPoolExecutor(1, initializer=_start, initargs=(os.getpid(),), env=ONE_THREAD)
        self.work: Work | None = None
        self.future: Future[Outcome] = Future()

    def submit(self, work: Work, stretch: Stretch) -> Future[Outcome]:
        news: dict[str, Any] = {} if work is self.work else {"parcel": work.parcel}
        if self.work is None or self.work.dataset is not work.dataset:
            news["dataset"] = work.dataset
        with _deaf_to_interrupts():
            self.future, self.work = self.executor.submit(_serve, news, stretch), work
        return self.future


@contextlib.contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Let a new process inherit a blocked Ctrl-C, or it would print a traceback while it starts."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


_held: dict[str, Any] = {}
"""In a worker: what it was last sent."""


def _serve(news: dict[str, Any], stretch: Stretch) -> Outcome:
    _held.update(news)
    return attempt(lambda: pickle.loads(_held["parcel"]), _held["dataset"], stretch)


def _start(driver: int) -> None:
    def end_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # What a plug-in prints must stay out of the JSON.
    threading.Thread(target=end_with_driver, daemon=True).start()
