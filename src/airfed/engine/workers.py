"""Where the rounds are trained: in this process, or in local worker processes.

A worker trains a few seconds of one run and hands them back. It never touches the store, so its death
loses nothing else, and it needs no shared disk.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from airfed.core import processes
from airfed.data.dataset import Dataset
from airfed.engine.segments import LoopCache, Outcome, SegmentRequest, Work, goes_on, settled
from airfed.engine.setup import Setup
from airfed.engine.shared_memory import shared
from airfed.links.base import Link
from airfed.store.state import Failure, Row

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""Keeps the libraries' own thread pools from competing with the other workers."""
_PICK_UP_SECONDS = 1


class Pool(Protocol):
    def size(self) -> int:
        """Return how many runs can advance at once."""

    def submit(self, work: Work, request: SegmentRequest, on_round: Callable[[Row], None]) -> Future[Outcome]:
        """A fault of the run is an outcome. The future raises only for one of the worker."""

    def is_death(self, error: BaseException) -> bool:
        """Tell whether a future's error means that its worker is gone, and not that it raised."""

    def check(self) -> None:
        """Raise a `RunError` if it is no use to wait for the futures."""

    def close(self) -> None: ...


class ThisProcess:
    def __init__(self, device: str) -> None:
        self._device = device
        self._loops = LoopCache()

    def size(self) -> int:
        return 1

    def submit(self, work: Work, request: SegmentRequest, on_round: Callable[[Row], None]) -> Future[Outcome]:
        def unpack() -> tuple[Setup, Link]:
            return work.setup, work.link

        return settled(
            self._loops.attempt(work.token, unpack, work.dataset, request.on(self._device), on_round)
        )

    def is_death(self, error: BaseException) -> bool:
        return False

    def check(self) -> None:
        """Its futures are done from the start."""

    def close(self) -> None:
        self._loops.clear()


class LocalWorkers:
    def __init__(self, count: int, devices: Sequence[str]) -> None:
        self._devices = devices
        self._count = count
        self._workers: list[_Worker] = []
        self._shared: dict[Dataset, object] = {}

    def size(self) -> int:
        return self._count

    def submit(self, work: Work, request: SegmentRequest, on_round: Callable[[Row], None]) -> Future[Outcome]:
        from joblib.externals.loky import BrokenProcessPool

        if isinstance(work.parcel, Failure):
            return settled(work.parcel)
        if work.dataset not in self._shared:
            # Only the data that a worker has last been sent stay.
            in_use = {worker.work.dataset for worker in self._workers if worker.work}
            self._shared = {data: sent for data, sent in self._shared.items() if data in in_use}
            self._shared[work.dataset] = shared(work.dataset)
        worker = self._idle_worker(work)
        try:
            return worker.submit(work, self._shared[work.dataset], request)
        except BrokenProcessPool:
            self._workers.remove(worker)
            return self.submit(work, request, on_round)

    def _idle_worker(self, work: Work) -> "_Worker":
        """Prefer the worker that holds this run's federation, and then one that holds no other run's."""
        idle = [worker for worker in self._workers if worker.future.done()]
        if idle:
            return max(idle, key=lambda worker: (worker.work is work, not worker.is_amid_a_run))
        taken = [worker.device for worker in self._workers]
        self._workers.append(_Worker(min(self._devices, key=taken.count)))
        return self._workers[-1]

    def is_death(self, error: BaseException) -> bool:
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        return isinstance(error, TerminatedWorkerError)

    def check(self) -> None:
        """A process that dies is replaced, so there is always one to wait for."""

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._shared.clear()


class _Worker:
    """One process with an executor of its own, since a death breaks the whole of an executor."""

    def __init__(self, device: str) -> None:
        # Unlike multiprocessing, loky does not run the user's script again in each worker. It must be
        # joblib's copy: the package loky takes over the start method that both register, which breaks the
        # user's later calls of joblib.Parallel (https://github.com/joblib/joblib/issues/1482).
        from joblib.externals.loky import ProcessPoolExecutor

        self.executor = ProcessPoolExecutor(1, initializer=_start, initargs=(os.getpid(),), env=ONE_THREAD)
        self.device = device
        self.work: Work | None = None
        self.future: Future[Outcome] = Future()

    @property
    def is_amid_a_run(self) -> bool:
        return not self.future.exception() and goes_on(self.future.result())

    def submit(self, work: Work, dataset: object, request: SegmentRequest) -> Future[Outcome]:
        # After an error, we cannot know what the process holds, nor that it is the same one.
        held = None if self.work is None or self.future.exception() else self.work
        news: dict[str, Any] = {}
        if held is not work:
            news["parcel"] = work.parcel
        if held is None or held.dataset is not work.dataset:
            news["dataset"] = dataset
        with processes.deaf_to_interrupts():
            self.future = self.executor.submit(_serve, work.token, news, request.on(self.device))
        self.work = work
        return self.future

    def kill(self) -> None:
        # Loky prints a traceback if it is shut down before its thread has picked up the last request.
        deadline = time.monotonic() + _PICK_UP_SECONDS
        while not (self.future.running() or self.future.done()) and time.monotonic() < deadline:
            time.sleep(0.001)
        self.executor.shutdown(kill_workers=True)


_held: dict[str, Any] = {}
"""In a worker: what it was last sent."""
_loops = LoopCache()


def _start(driver: int) -> None:
    from joblib.externals.loky import process_executor

    # Loky takes growth by 300 MB for a leak, and replaces the process. A larger run may need that much.
    # The copy in joblib 1.6 has no public setting for this. Loky 3.7 reads LOKY_MAX_MEMORY_LEAK_SIZE.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    processes.start_helper(driver)


def _serve(token: str, news: dict[str, Any], request: SegmentRequest) -> Outcome:
    _held.update(news)
    return _loops.attempt(token, lambda: pickle.loads(_held["parcel"]), _held["dataset"], request)
