"""How a sweep's runs share the cores."""

from collections.abc import Sequence
from dataclasses import dataclass

from airfed.core import memory
from airfed.core.errors import InputError
from airfed.core.threads import usable_cores
from airfed.engine.jobs import Job
from airfed.engine.processors import Processor
from airfed.engine.workers import LocalWorkers, Pool, ThisProcess
from airfed.kernels.choice import wants_plain

_WORKERS_PAY_FROM = 5e10
"""The effort of some ten seconds on one core. A smaller sweep would mostly wait for workers to start."""
_WORKER_BYTES = 5e8
"""What a worker takes with PyTorch and Numba loaded."""
_ESTIMATE_MARGIN = 1.5
"""On a round's memory, whose estimate errs low."""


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
        count = self.workers or (self._default_workers(jobs) if worthwhile else self.processor.named)
        devices = self.processor.available()
        return LocalWorkers(count, devices) if min(count, len(jobs)) > 1 else ThisProcess(devices[0])

    def _default_workers(self, jobs: Sequence[Job]) -> int:
        """Return as many as the cores and the memory have room for."""
        needed = _WORKER_BYTES + _ESTIMATE_MARGIN * max(job.peak_bytes for job in jobs)
        return min(usable_cores() // (self.threads or 1), int(memory.free_bytes() // needed))

    def require_memory_for(self, job: Job) -> None:
        """Only this machine's own memory is known."""
        if self.device == "cpu" and self.ray in (None, "local"):
            cure = "Use fewer devices in a round, fewer ports or local steps, or a smaller model."
            memory.require_memory(job.peak_bytes, f"{job.point.source}: a round", cure)

    def threads_each(self, runs: int) -> int:
        """The last runs of a sweep take over the idle cores. Threads do not change a run's numbers."""
        return self.threads or (1 if self.ray else max(1, usable_cores() // runs))


def check_count(name: str, value: int, limit: int) -> None:
    if not isinstance(value, int) or not 1 <= value <= limit:
        raise InputError(f"{name} = {value!r} must be a whole number from 1 to the limit of {limit:,}.")
