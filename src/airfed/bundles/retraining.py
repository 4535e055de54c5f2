"""Train runs of a bundle again, and compare them."""

import functools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from airfed.bundles import agreement
from airfed.bundles.selection import PlacedRun
from airfed.bundles.verification import CheckedRun
from airfed.core.errors import RunError
from airfed.core.files import unused
from airfed.core.groups import grouped
from airfed.engine.driver import make_room, run_jobs
from airfed.engine.jobs import Job, prepare
from airfed.engine.progress import Bars
from airfed.engine.resources import Resources
from airfed.engine.setup import set_up
from airfed.experiments.sweep import Sweep
from airfed.store.run import Run

_LEAST_SAMPLE = 3


def sample_of(runs: Sequence[PlacedRun]) -> list[PlacedRun]:
    """Draw as many from each case. An author who knew the sample would need only those runs to be true."""
    cases = grouped((run.case, run) for run in runs)
    each = math.ceil(_LEAST_SAMPLE / max(1, len(cases)))
    return [run for own in cases.values() for run in random.SystemRandom().sample(own, min(each, len(own)))]


@dataclass(frozen=True)
class Retrainer:
    sweep: Sweep
    scratch: Path
    resources: Resources
    progress: bool

    def check(self, sample: Sequence[PlacedRun]) -> Iterator[CheckedRun]:
        jobs = [prepare(one.point_in(self.sweep)) for one in sample]
        for one, job, retrained in zip(sample, jobs, self._train(jobs), strict=True):
            finding = agreement.compare(one.run, retrained, functools.partial(self._train_controls, job))
            metric = retrained._learning_metric
            finals = one.run.final.get(metric), retrained.final.get(metric)
            yield CheckedRun(
                job.point.label, finding.agreement, metric, *finals, finding.tolerance, finding.reason
            )

    def _train_controls(self, job: Job) -> list[Run]:
        return self._train([job, *(_nudged(job, 1 + sign * agreement.NUDGE) for sign in (-1, 1))])

    def _train(self, jobs: Sequence[Job]) -> list[Run]:
        # A new folder, so that a run is really trained again.
        out = unused(self.scratch / "results")
        make_room(jobs, out, self.resources)
        with Bars([job.point for job in jobs], show=self.progress) as bars:
            runs = run_jobs(jobs, out, self.sweep.folder, resources=self.resources, progress=bars)
        for job, run in zip(jobs, runs, strict=True):
            if run.status == "failed":
                raise RunError(f"{job.point.source} failed here, so nothing is verified:\n{run.error}")
        return runs


def _nudged(job: Job, factor: float) -> Job:
    experiment = job.point.experiment
    # A rate such as "1/smoothness" is a number only once the data are known.
    rate = factor * float(set_up(experiment, experiment.data.load()).training.learning_rate)
    training = experiment.training.model_copy(update={"learning_rate": rate})
    values = job.point.values | {"training.learning_rate": float(f"{rate:.6g}")}
    return prepare(
        replace(job.point, values=values, experiment=experiment.model_copy(update={"training": training}))
    )
