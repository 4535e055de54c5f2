"""Carry the jobs of a sweep to their end, storing each as it goes."""

import collections
import contextlib
import functools
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from filelock import Timeout
from rich.text import Text

from airfed.core import memory
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.files import portable
from airfed.engine.jobs import Job
from airfed.engine.resources import Resources
from airfed.engine.segments import Outcome, SegmentRequest, Work
from airfed.engine.setup import set_up
from airfed.engine.watchers import Listener, Watcher
from airfed.engine.workers import Pool
from airfed.plugins.opened_files import merged
from airfed.plugins.plugin import plugins_in
from airfed.store.folder import RunFolder
from airfed.store.index import RunIndex, manifests_of
from airfed.store.records import Request
from airfed.store.run import Run, read_run
from airfed.store.state import Checkpoint, Failure, Row
from airfed.store.versions import differences

CHECKPOINT_SECONDS = 3.0
_CHECKPOINT_BYTES = 20e6
"""A larger checkpoint is stored less often in proportion, so that storing stays a small share of a run."""
ATTEMPTS = 3
"""Workers that may die or raise in a row on one run before it counts as their cause."""
_POLL_SECONDS = 0.2
_CHECK_SECONDS = 1.0
_WORKER_DIED = (
    f"Its worker died {ATTEMPTS} times. If memory ran out, use fewer workers; if a plug-in crashed, "
    "--workers 1 shows where."
)
_WORKER_RAISED = (
    "Its worker could not take it up or hand it back, for the reason below. On a cluster, each node needs "
    "the same airfed and libraries as this machine."
)


class Progress(Protocol):
    def advanced(self, job: int, rows: Sequence[Row]) -> None:
        """These are the latest rounds, which may not be stored yet."""

    def waiting(self, job: int, lock_file: str) -> None:
        """Another command is at work on this job."""

    def finished(self, job: int, run: Run) -> None: ...


FollowUp = Callable[[int, Run], Sequence[Job]]
"""Gets each job's number and run as it ends, and returns further jobs. These get the next numbers."""


def run_jobs(
    jobs: Sequence[Job],
    out: Path,
    experiment_folder: Path,
    *,
    resources: Resources,
    progress: Progress,
    follow_up: FollowUp = lambda number, run: (),
    outlook: Sequence[Job] = (),
    watchers: Sequence[Watcher] = (),
) -> list[Run]:
    """`outlook` holds jobs like those that will follow, so that there are enough workers for them."""
    with contextlib.ExitStack() as cleanup:
        return _Driver(
            list(jobs), out, experiment_folder, resources, progress, cleanup, follow_up, outlook, watchers
        ).run()


def make_room(jobs: Sequence[Job], out: Path, resources: Resources) -> None:
    """Refuse what the memory or the folder cannot take. It comes before `run_jobs`."""
    _make_output_folder(out)
    for job in jobs:
        # A run that is stored needs no memory, wherever it was trained.
        if not RunIndex(out, job.identity.name, job.identity.series).has_result(job.rounds):
            resources.require_memory_for(job)


def discard_stored(jobs: Sequence[Job], out: Path) -> None:
    """All seeds go, and at once. Else the old runs would later be pooled with the new ones."""
    names = {job.identity.name: job.identity.series for job in jobs}
    names |= {stored.name: stored.series for stored in manifests_of(set(names.values()), out)}
    for name, series in names.items():
        index = RunIndex(out, name, series)
        try:
            with index.lock.acquire(timeout=0):
                index.discard()
        except Timeout as error:
            raise InputError(f"{out}: another command is running this. Let it end first.") from error


def _make_output_folder(out: Path) -> None:
    if not (out / "runs").exists():
        for name in ("report.html", "metrics.csv", "search.html", "search.csv", "figures"):
            if (out / name).exists():
                raise InputError(
                    f"{out / name} is not airfed's, and would be overwritten. Name another folder."
                )
    try:
        (out / "runs" / ".locks").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The output folder {out} cannot be made: {error.strerror}. Name another."
        ) from error


@dataclass(frozen=True)
class _Lease:
    """A job whose folder this command has locked."""

    number: int
    folder: RunFolder
    request: Request
    lock: contextlib.ExitStack
    listeners: Sequence[Listener]

    def announce(self, rows: Sequence[Row]) -> None:
        for listener in self.listeners:
            listener(rows)


@dataclass
class _Active:
    """A job that a worker is training."""

    lease: _Lease
    work: Work
    checkpoint: Checkpoint | None
    failed_attempts: int = 0


@dataclass
class _Driver:
    """Holds the locks and does all the writing. The pool only trains. Jobs go by their number."""

    jobs: list[Job]
    out: Path
    experiment_folder: Path
    resources: Resources
    progress: Progress
    cleanup: contextlib.ExitStack
    follow_up: FollowUp
    outlook: Sequence[Job]
    watchers: Sequence[Watcher]
    queue: collections.deque[int] = field(default_factory=collections.deque)
    active: dict[Future[Outcome], _Active] = field(default_factory=dict)
    runs: dict[int, Run] = field(default_factory=dict)
    indices: dict[int, RunIndex] = field(default_factory=dict)
    """Kept from one attempt at the lock to the next, since a lock watches how long its holder is silent."""
    room: int = field(default_factory=lambda: memory.free_bytes())
    """The memory that was free before any run took some."""

    @functools.cached_property
    def pool(self) -> Pool:
        """Opened for the first unfinished run, so that a finished sweep starts no worker."""
        unfinished = [job for number, job in enumerate(self.jobs) if number not in self.runs]
        pool = self.resources.open_pool(self.outlook or unfinished)
        return self.cleanup.enter_context(contextlib.closing(pool))

    def run(self) -> list[Run]:
        # Shorter runs go first, so that longer ones can start from them.
        self.queue.extend(sorted(range(len(self.jobs)), key=lambda number: self.jobs[number].rounds))
        while self.queue or self.active:
            self._fill_pool()
            if self.queue and not self.active:
                time.sleep(_POLL_SECONDS)
            done = wait(self.active, timeout=_CHECK_SECONDS, return_when=FIRST_COMPLETED).done
            if self.active and not done:
                self.pool.check()
            for future in done:
                self._collect(future)
        return [self.runs[number] for number in range(len(self.jobs))]

    def _fill_pool(self) -> None:
        """Begin jobs while there is room. One that is locked keeps its place in the queue."""
        locked = []
        while self.queue and not (self.active and len(self.active) >= self.pool.size()):
            number = self.queue.popleft()
            try:
                self._begin(number)
            except Timeout:
                locked.append(number)
                self._tell_of_waiting(number)
        self.queue.extendleft(reversed(locked))

    def _tell_of_waiting(self, number: int) -> None:
        ours = (self.jobs[active.lease.number].identity for active in self.active.values())
        if self.jobs[number].identity not in ours:
            self.progress.waiting(number, self.indices[number].lock.lock_file)

    def _begin(self, number: int) -> None:
        job = self.jobs[number]
        index = self.indices.setdefault(number, RunIndex(self.out, job.identity.name, job.identity.series))
        lock = contextlib.ExitStack()
        lock.enter_context(index.lock.acquire(timeout=0))
        self.cleanup.push(lock)

        request = job.request(self.out, self.experiment_folder)
        opened = index.open(job.rounds, job.describe(request), request, inherit=not job.plan.refusal)
        listeners = [lock.enter_context(watcher(job)) for watcher in self.watchers]
        lease = _Lease(number, opened.folder, request, lock, listeners)
        if listeners:
            lease.announce(read_run(opened.folder, request).rows)
        if opened.finished:
            self._end(lease)
            return
        if job.plan.refusal:
            self._end(lease, Failure(job.plan.refusal))
            return
        experiment = job.point.experiment
        dataset = experiment.data.load()
        if dataset.digest != job.data_digest:
            self._end(lease, Failure("The data changed while the sweep ran. Run it again."))
            return
        work = Work(set_up(experiment, dataset), job.plan.link, dataset)
        self._submit(_Active(lease, work, opened.checkpoint))

    def _submit(self, active: _Active) -> None:
        side_by_side = min(self.pool.size(), len(self.jobs) - len(self.runs))
        job = self.jobs[active.lease.number]
        threads = self.resources.threads_within(self.room, side_by_side, job)
        has_plugins = any(plugins_in(job.point.experiment))
        size = active.checkpoint.size if active.checkpoint else 0
        seconds = CHECKPOINT_SECONDS * max(1, size / _CHECKPOINT_BYTES)
        request = SegmentRequest(active.checkpoint, threads, self.resources.processor, seconds, has_plugins)
        number = active.lease.number
        future = self.pool.submit(active.work, request, lambda row: self.progress.advanced(number, [row]))
        self.active[future] = active

    def _collect(self, future: Future[Outcome]) -> None:
        active = self.active.pop(future)
        if error := future.exception():
            self._try_again(active, error)
            return
        outcome = future.result()
        if isinstance(outcome, Failure):
            self._end(active.lease, outcome)
            return
        opened = merged(self.jobs[active.lease.number].opened, outcome.opened)
        opened = {portable(Path(path), self.experiment_folder): digest for path, digest in opened.items()}
        active.lease.folder.save(replace(outcome, opened=opened))
        active.lease.announce(outcome.rows)
        if outcome.status != "unfinished":
            self._end(active.lease)
            return
        active.checkpoint = outcome.checkpoint
        active.failed_attempts = 0
        self.progress.advanced(active.lease.number, outcome.rows)
        self._submit(active)

    def _try_again(self, active: _Active, error: BaseException) -> None:
        active.failed_attempts += 1
        if active.failed_attempts < ATTEMPTS:
            self._submit(active)
            return
        if self.pool.is_death(error):
            reason = f"{_WORKER_DIED}\n{error}"
        else:
            reason = f"{_WORKER_RAISED}\n{''.join(traceback.format_exception(error))}"
        # Ray colours its messages.
        self._end(active.lease, Failure(Text.from_ansi(reason).plain))

    def _end(self, lease: _Lease, failure: Failure | None = None) -> None:
        with lease.lock:
            if failure:
                lease.folder.fail(failure.reason)
            run = read_run(self.indices.pop(lease.number).settle(lease.folder), lease.request)
        self.runs[lease.number] = self._with_note_on_versions(run)
        self.progress.finished(lease.number, run)
        for job in self.follow_up(lease.number, self.runs[lease.number]):
            self.queue.append(len(self.jobs))
            self.jobs.append(job)

    def _with_note_on_versions(self, run: Run) -> Run:
        """The note is not stored, since it speaks of this command."""
        changed = differences(run.versions, self.resources.processor.recorded)
        if not (changed and run.rounds):
            return run
        note = (
            f"Stored rounds were used that were trained with {changed}. Their last digits may differ from "
            "a new run's. To train them again, add --force or name another output folder."
        )
        warnings.warn(note, AirfedWarning, stacklevel=1)
        return replace(run, notes=[*run.notes, note])
