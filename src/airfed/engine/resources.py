"""How a sweep's runs share the cores."""

import importlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from airfed.core import memory
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.threads import usable_cores
from airfed.engine.jobs import Job
from airfed.engine.processors import Processor
from airfed.engine.workers import LocalWorkers, Pool, ThisProcess
from airfed.kernels.choice import wants_plain

_WORKERS_PAY_FROM = 5e10
"""The effort of some ten seconds on one core. A smaller sweep would mostly wait for workers to start."""
_WORKER_BYTES = 3e8
"""What a further process takes with PyTorch loaded."""
_RESERVE_BYTES = 3e8
"""For Numba and its compiler, the report, and what the allocator keeps."""
_THREAD_BYTES = 8e7
"""A thread's stack, its own heap, and a chunk of the channel."""


@dataclass(frozen=True)
class Resources:
    """What the user asked for. None leaves the choice to us."""

    workers: int | None = None
    threads: int | None = None
    device: str = "cpu"
    ray: str | None = None
    tf32: bool = False

    def __post_init__(self) -> None:
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None:
                check_count(name, count, 1_024)
        wants_plain()
        processor = self.processor
        if self.ray and processor.device not in ("cpu", "cuda"):
            raise InputError(
                f'device = "{self.device}" cannot go with Ray, which deals out the GPUs. Use "cuda".'
            )
        if self.ray in (None, "local"):
            processor.available()

    @property
    def processor(self) -> Processor:
        return Processor(self.device, self.tf32)

    def open_pool(self, jobs: Sequence[Job]) -> Pool:
        if self.ray:
            from airfed.engine.cluster import RayWorkers

            return RayWorkers(self.ray, workers=self.workers, threads=self.threads or 1, device=self.device)
        worthwhile = self.device == "cpu" and sum(job.task.effort for job in jobs) > _WORKERS_PAY_FROM
        count = self.workers or (
            usable_cores() // (self.threads or 1) if worthwhile else self.processor.named
        )
        if self.device == "cpu" and count > 1:
            count = self._workers_that_fit(count, jobs)
        devices = self.processor.available()
        return LocalWorkers(count, devices) if min(count, len(jobs)) > 1 else ThisProcess(devices[0])

    def _workers_that_fit(self, wanted: int, jobs: Sequence[Job]) -> int:
        each = _WORKER_BYTES + max(
            _needed(job, self.threads or 1) + job.footprint.in_transfer for job in jobs
        )
        free = memory.free_bytes() - max(job.footprint.data for job in jobs)
        room = max(1, int(free // each))
        if self.workers and room < min(wanted, len(jobs)):
            message = f"The memory has room for {room} of the {wanted} workers, so no more are used."
            warnings.warn(message, AirfedWarning, stacklevel=1)
        return min(wanted, room)

    def require_memory_for(self, job: Job) -> None:
        """Only this machine's own memory is known."""
        is_here = self.device == "cpu" and self.ray in (None, "local")
        if is_here and job.footprint.on(1) > memory.NEVER_REFUSED:
            # So that it counts among what this process has taken. Its builds differ by gigabytes.
            importlib.import_module("torch")
            fix = "Use fewer devices, ports or local steps, smaller batches or a smaller model."
            memory.require_memory(_needed(job, self.threads or 1), f"{job.point.source}: a run", fix)

    def threads_each(self, runs: int) -> int:
        """The last runs of a sweep take over the idle cores. Threads do not change a run's numbers."""
        return self.threads or (1 if self.ray else max(1, usable_cores() // runs))

    def threads_within(self, room: float, runs: int, job: Job) -> int:
        """Return as many of those as the `room` in the memory holds, unless the user has named them."""
        if self.threads:
            return self.threads
        own = room / runs - (_WORKER_BYTES + job.footprint.in_transfer if runs > 1 else 0)
        counts = range(self.threads_each(runs), 1, -1)
        return next((count for count in counts if _needed(job, count) <= own), 1)


def _needed(job: Job, threads: int) -> float:
    return _RESERVE_BYTES + threads * _THREAD_BYTES + job.footprint.on(threads)


def check_count(name: str, value: int, limit: int) -> None:
    if not isinstance(value, int) or not 1 <= value <= limit:
        raise InputError(f"{name} = {value!r} must be a whole number from 1 to the limit of {limit:,}.")
