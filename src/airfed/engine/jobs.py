"""A point of a sweep, checked against its data and tied to its folder in the store."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.text import finite
from airfed.engine.tasks import describe_task
from airfed.experiments.sweep import Point
from airfed.links.base import Plan, plan_for
from airfed.store.folder import RESULTS, DamagedRun, Run, RunFolder, run_name
from airfed.store.state import Checkpoint
from airfed.training.settings import Cosine


@dataclass(frozen=True)
class Job:
    point: Point
    data_digest: str
    plan: Plan
    effort: float
    """Samples times parameters over all rounds: a rough measure of the time it takes."""

    @property
    def rounds(self) -> int:
        return self.point.experiment.rounds

    @property
    def name(self) -> str:
        identity = self.point.experiment.run_identity(self.data_digest)
        ends = self.plan.depends_on_rounds or isinstance(self.point.experiment.training.schedule, Cosine)
        return run_name(identity | ({"rounds": self.rounds} if ends else {}))

    def describe(self) -> dict[str, Any]:
        """Return the content of the run's settings file."""
        experiment = self.point.experiment
        si_settings = experiment.model_dump(mode="json", context="si", exclude={"rounds"})
        si_settings["data"].pop("path", None)
        si_settings["data"]["digest"] = self.data_digest
        settings = experiment.model_dump(mode="json", exclude={"rounds"})
        described = {"point": self.point.values, "settings": settings, "si_settings": si_settings}
        return described | {"design": finite(self.plan.design)}


@dataclass(frozen=True)
class Claim:
    """A locked run folder, with what is left to do in it."""

    job: Job
    folder: RunFolder
    finished: bool
    checkpoint: Checkpoint | None = None

    def result(self) -> Run:
        run = self.folder.read()
        assert run is not None
        return replace(run, point=self.job.point.values)


def prepare(point: Point) -> Job:
    """Load a point's data and refuse whatever would stop its run."""
    experiment = point.experiment
    try:
        dataset = experiment.data.load()
        task, link = describe_task(experiment, dataset), experiment.link
        return Job(point, dataset.digest, plan_for(link, task), task.effort)
    except InputError as error:
        raise InputError(f"{point.source}: {error}") from error


@contextlib.contextmanager
def claim(job: Job, out: Path) -> Iterator[Claim]:
    """Lock the job's folder and find where to start. Raises `filelock.Timeout` if another command has it."""
    # A run cannot be wound back, so one that is shorter than the stored run gets a folder of its own.
    for name in (job.name, f"{job.name}-{job.rounds}"):
        folder = RunFolder(out / "runs" / name)
        with FileLock(folder.lock_path, timeout=0):
            try:
                claimed = _open(job, folder)
            except DamagedRun as damage:
                message = f"{damage} The run starts again; its old files are in {folder.set_aside()}."
                warnings.warn(message, AirfedWarning, stacklevel=1)
                claimed = _open(job, folder)
            if claimed:
                yield claimed
                return
    raise InputError(f"{folder.path} holds a longer run than its name says. Move it away.")


def _open(job: Job, folder: RunFolder) -> Claim | None:
    """Return None if the folder's run is already past the job's last round."""
    run = folder.read()
    if run is None:
        folder.create(job.describe(), job.rounds, job.plan.notes)
        return Claim(job, folder, finished=False)
    stopped_early = run.status != "completed" and run.rounds <= job.rounds
    if run.status in RESULTS and (stopped_early or run.rounds == job.rounds):
        try:
            run.weights()
        except DamagedRun as damage:
            warnings.warn(f"{damage} The metrics are whole.", AirfedWarning, stacklevel=1)
        if run.settings["rounds"] != job.rounds:
            folder.retarget(job.rounds)
        return Claim(job, folder, finished=True)
    if folder.progress() >= job.rounds:
        return None
    if job.plan.design and run.settings["rounds"] != job.rounds:
        folder.describe(job.describe())
    return Claim(job, folder, finished=False, checkpoint=folder.resume())
