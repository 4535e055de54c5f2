"""Carry the jobs of a sweep to their end, storing each as it goes."""

import collections
import contextlib
import functools
import time
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from filelock import Timeout

from airfed.core.errors import InputError
from airfed.engine.jobs import Claim, Job, claim
from airfed.engine.resources import Resources
from airfed.engine.tasks import set_up
from airfed.engine.workers import Outcome, Pool, Stretch, Work
from airfed.store.folder import Run
from airfed.store.state import Checkpoint

CHECKPOINT_SECONDS = 3.0
ATTEMPTS = 3
"""Workers that may be lost in a row on one run before it counts as their cause."""


class Progress(Protocol):
    def advanced(self, job: int, rounds: int) -> None: ...

    def waiting(self, job: int) -> None:
        """Another command is at work on this job."""

    def finished(self, job: int) -> None: ...


def run_jobs(jobs: Sequence[Job], out: Path, *, resources: Resources, progress: Progress) -> list[Run]:
    for name in () if (out / "runs").exists() else ("report.html", "metrics.csv", "figures"):
        if (out / name).exists():
            raise InputError(f"{out / name} is not airfed's, and would be overwritten. Name another folder.")
    try:
        (out / "runs" / ".locks").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The output folder {out} cannot be made: {error.strerror}. Name another."
        ) from error
    with contextlib.ExitStack() as cleanup:
        return _Driver(jobs, out, resources, progress, cleanup).run()


@dataclass
class _Active:
    number: int
    claim: Claim
    lock: contextlib.ExitStack
    work: Work
    checkpoint: Checkpoint | None
    losses: int = 0


class _Driver:
    """Holds the locks and does all the writing. The pool only trains."""

    def __init__(
        self,
        jobs: Sequence[Job],
        out: Path,
        resources: Resources,
        progress: Progress,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.jobs, self.out, self.resources, self.progress, self.cleanup = (
            jobs,
            out,
            resources,
            progress,
            cleanup,
        )
        self.queue = collections.deque(range(len(jobs)))
        self.active: dict[futures.Future[Outcome], _Active] = {}
        self.runs: dict[int, Run] = {}

    @functools.cached_property
    def pool(self) -> Pool:
        """Opened for the first unfinished run, so that a finished sweep starts no worker."""
        unfinished = [job for number, job in enumerate(self.jobs) if number not in self.runs]
        return self.cleanup.enter_context(contextlib.closing(self.resources.open_pool(unfinished)))

    def run(self) -> list[Run]:
        while self.queue or self.active:
            for _ in range(len(self.queue)):
                if self.active and len(self.active) >= self.pool.size():
                    break
                self._begin(self.queue.popleft())
            if self.queue and not self.active:
                time.sleep(0.2)
            for future in futures.wait(self.active, 1, futures.FIRST_COMPLETED).done:
                self._collect(self.active.pop(future), future)
        return [self.runs[number] for number in range(len(self.jobs))]

    def _begin(self, number: int) -> None:
        job, lock = self.jobs[number], self.cleanup.enter_context(contextlib.ExitStack())
        try:
            claimed = lock.enter_context(claim(job, self.out))
        except Timeout:
            if all(other.claim.job.name != job.name for other in self.active.values()):
                self.progress.waiting(number)
            self.queue.append(number)
            return
        if claimed.finished or job.plan.refusal:
            self._end(number, claimed, lock, None if claimed.finished else job.plan.refusal)
            return
        dataset = job.point.experiment.data.load()
        if dataset.digest != job.data_digest:
            self._end(number, claimed, lock, "The data changed while the sweep ran. Run it again.")
            return
        work = Work(set_up(job.point.experiment, dataset), job.plan.link, dataset)
        self._submit(_Active(number, claimed, lock, work, claimed.checkpoint))

    def _submit(self, active: _Active) -> None:
        side_by_side = min(self.pool.size(), len(self.jobs) - len(self.runs))
        threads = self.resources.threads_each(side_by_side)
        stretch = Stretch(active.checkpoint, threads, self.resources.device, CHECKPOINT_SECONDS)
        on_round = functools.partial(self.progress.advanced, active.number)
        self.active[self.pool.submit(active.work, stretch, on_round)] = active

    def _collect(self, active: _Active, future: futures.Future[Outcome]) -> None:
        active.losses = active.losses + 1 if future.exception() else 0
        if 0 < active.losses < ATTEMPTS:
            self._submit(active)
            return
        outcome = _lost(future) if active.losses else future.result()
        if isinstance(outcome, str):
            self._end(active.number, active.claim, active.lock, outcome)
            return
        active.claim.folder.save(outcome, active.claim.job.rounds)
        if outcome.status != "unfinished":
            self._end(active.number, active.claim, active.lock, None)
            return
        active.checkpoint = outcome.checkpoint
        self.progress.advanced(active.number, outcome.checkpoint.round)
        self._submit(active)

    def _end(self, number: int, claimed: Claim, lock: contextlib.ExitStack, error: str | None) -> None:
        with lock:
            if error:
                claimed.folder.fail(error)
            run = claimed.result()
        self.runs[number] = replace(run, status="failed", error=error) if error else run
        self.progress.finished(number)


def _lost(future: futures.Future[Outcome]) -> str:
    return (
        f"Its worker died {ATTEMPTS} times. If memory ran out, use fewer workers; if a plug-in crashed, "
        f"--workers 1 shows where.\n{future.exception()}"
    )
