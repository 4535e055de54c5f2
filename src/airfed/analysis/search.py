"""Carry a search out: tune each case, and then find its minimum on each reported seed.

All walks advance side by side, each asking for its next run when its last has ended. No step depends on
what else is stored, so a search that is started again retraces its runs and goes on.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airfed.analysis import targets
from airfed.analysis.search_plan import Entry, SearchPlan
from airfed.analysis.series import POOLED, Series
from airfed.analysis.stepping import Stepper
from airfed.core.text import as_data, finite
from airfed.engine.driver import make_room, run_jobs
from airfed.engine.jobs import Job
from airfed.engine.progress import Bars
from airfed.engine.resources import Resources
from airfed.engine.sweeps import warn_of_notes
from airfed.experiments.targets import TO_TARGET, spent
from airfed.store.provenance import Provenance
from airfed.store.run import Run
from airfed.store.searches import Attempt, CaseSearch, SearchRecord, SeedSearch, Trial


@dataclass
class _Walker:
    """A walk in progress."""

    course: "_Course"
    candidate: dict[str, Any]
    stepper: Stepper
    walk: SeedSearch

    @property
    def tried(self) -> dict[int, Attempt]:
        return {attempt.step: attempt for attempt in self.walk.attempts}

    @property
    def next_step(self) -> int | None:
        return None if self.walk.error else self.stepper.next_step(self.tried)

    @property
    def steps_left(self) -> int:
        return 0 if self.walk.error else self.stepper.steps_left(self.tried)


@dataclass
class _Course:
    """An entry in progress."""

    entry: Entry
    tuning: list[list[_Walker]] = field(default_factory=list)
    """For each candidate."""
    reported: list[_Walker] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    def trials(self) -> list[Trial]:
        return [
            Trial(settings=as_data(walkers[0].candidate), walks=[walker.walk for walker in walkers])
            for walkers in self.tuning
        ]

    def walkers(self, candidate: dict[str, Any], stepper: Stepper, seeds: Sequence[int]) -> list[_Walker]:
        return [_Walker(self, candidate, stepper, SeedSearch(seed=seed, attempts=[])) for seed in seeds]


def carry_out(plan: SearchPlan, out: Path, resources: Resources, *, progress: bool) -> SearchRecord:
    ends = [job for entry in plan.entries for job in entry.ends]
    warn_of_notes(ends)
    make_room(ends, out, resources)
    with Bars([], show=progress) as bars:
        conductor = _Conductor(plan, bars)
        first = conductor.begin()
        outlook = [ends[number % len(ends)] for number in range(conductor.runs_at_most)]
        runs = run_jobs(
            first,
            out,
            plan.sweep.folder,
            resources=resources,
            progress=bars,
            follow_up=conductor.follow_up,
            outlook=outlook,
        )
    record = conductor.record(runs)
    record.write(out)
    return record


class _Conductor:
    def __init__(self, plan: SearchPlan, bars: Bars) -> None:
        self._plan = plan
        self._bars = bars
        self._courses = [_Course(entry) for entry in plan.entries]
        self._asked: list[tuple[_Walker, int, Job]] = []
        """Who asked for each job, and at which step."""
        self.runs_at_most = 0

    def begin(self) -> list[Job]:
        walkers = []
        for course in self._courses:
            stepper = self._plan.stepper(course.entry, tuning=False)
            self.runs_at_most += len(self._plan.seeds) * stepper.steps_left({})
            walkers += self._tune(course) if len(course.entry.candidates) > 1 else self._report(course)
        return self._ask(walkers)

    def follow_up(self, number: int, run: Run) -> list[Job]:
        walker, step, job = self._asked[number]
        left_before = walker.steps_left
        # A swarm that cannot fly at this value misses the target. Any other failure says nothing of it.
        error = None if job.plan.refusal or run.status != "failed" else f"{job.point.source}: {run.error}"
        error = error or _lacking_cost(job, run, self._plan)
        attempts = [*walker.walk.attempts, _attempt(step, job, run, self._plan)]
        walker.walk = walker.walk.changed(attempts=attempts, error=error)
        self.runs_at_most -= left_before - 1 - walker.steps_left

        course = walker.course
        if course.reported:
            course.settings = run.settings
        elif all(other.next_step is None for walkers in course.tuning for other in walkers):
            return self._ask(self._report(course))
        return self._ask([walker])

    def record(self, runs: Sequence[Run]) -> SearchRecord:
        plan = self._plan
        versions = {repr(run.versions): run.versions for run in runs}
        return SearchRecord(
            experiment=Path(plan.sweep.source).stem,
            provenance=Provenance.of(plan.sweep),
            key=plan.key,
            values=plan.grid.values,
            metric=plan.goal.metric,
            target=plan.target,
            budget=budget.text if (budget := plan.settings.budget()) else None,
            is_airtime=all(Series({}, [run]).time_is_airtime for run in runs),
            baseline=plan.baseline,
            contenders=[self._case_search(course) for course in self._courses],
            versions=list(versions.values()),
        )

    def _case_search(self, course: _Course) -> CaseSearch:
        entry = course.entry
        return CaseSearch(
            case=entry.case.name if entry.case else None,
            point=as_data(entry.point),
            has_setting=entry.has_setting,
            starts_at_lowest=entry.starts_at_lowest,
            data=entry.ends[0].data,
            bottom=entry.steps[0],
            top=entry.steps[-1],
            trials=course.trials(),
            tuned=as_data(course.reported[0].candidate),
            walks=[walker.walk for walker in course.reported],
            settings=course.settings,
        )

    def _tune(self, course: _Course) -> list[_Walker]:
        stepper = self._plan.stepper(course.entry, tuning=True)
        seeds = self._plan.settings.tuning_seeds
        course.tuning = [course.walkers(candidate, stepper, seeds) for candidate in course.entry.candidates]
        walkers = [walker for walkers in course.tuning for walker in walkers]
        self.runs_at_most += sum(walker.steps_left for walker in walkers)
        return walkers

    def _report(self, course: _Course) -> list[_Walker]:
        merits = [_merit(trial, self._plan) for trial in course.trials()]
        best = course.entry.candidates[merits.index(min(merits)) if merits else 0]
        stepper = self._plan.stepper(course.entry, tuning=False)
        course.reported = course.walkers(best, stepper, self._plan.seeds)
        return course.reported

    def _ask(self, walkers: Sequence[_Walker]) -> list[Job]:
        jobs = []
        for walker in walkers:
            if (step := walker.next_step) is not None:
                jobs.append(self._plan.job(walker.course.entry, walker.candidate, walker.walk.seed, step))
                self._asked.append((walker, step, jobs[-1]))
        self._bars.extend([job.point for job in jobs], self.runs_at_most)
        return jobs


def _lacking_cost(job: Job, run: Run, plan: SearchPlan) -> str | None:
    budget = plan.settings.budget()
    cost = budget.cost if budget else TO_TARGET.get(plan.key)
    if cost and run.rows and not any(cost in row for row in run.rows):
        return f"{job.point.source}: this link records no {cost}. Give it a processor, or remove the case."
    return None


def _attempt(step: int, job: Job, run: Run, plan: SearchPlan) -> Attempt:
    goal, budget = plan.goal, plan.settings.budget()
    run = run._with_target(goal.target)
    series = Series({}, [run])
    final = run.final.get(goal.metric)
    met, energy = run.status in POOLED and goal.is_met(final), "total_energy_j"
    if budget or plan.settings.is_measured:
        first = run.to_target.get("rounds_to_target")
        met = first is not None and (not budget or budget.allows(spent(run.rows, budget.cost, int(first))))
        energy = "energy_to_target_j"
    return Attempt(
        step=step,
        run=run.folder.name,
        status=run.status,
        final=final,
        met=met and not _lacking_cost(job, run, plan),
        measured=targets.reading(run, plan.key, len(plan.seeds)) if plan.settings.is_measured else None,
        energy_j=finite(series.final(run, energy)),
        peak_power_w=finite(series.final(run, "peak_power_w")),
        notes=[*run.notes, job.plan.refusal] if job.plan.refusal else run.notes,
    )


def _merit(trial: Trial, plan: SearchPlan) -> tuple[int, float, float]:
    """Return a key that is lowest for the best candidate.

    That one misses the target on the fewest seeds, then needs least, then ends best.
    """
    reached = [walk.minimum for walk in trial.walks if walk.minimum]
    misses = len(trial.walks) - len(reached)
    values = [
        math.log(one.measured[0] or 1e-300) if one.measured else plan.grid.scale.numbers[one.step]
        for one in reached
    ]
    needed = statistics.mean(values) if reached else 0
    sign = -1 if plan.goal.is_accuracy else 1
    judged = reached or [attempt for walk in trial.walks for attempt in walk.attempts]
    scores = [sign * one.final for one in judged if one.final is not None and one.status in POOLED]
    if not scores:
        return misses, needed, math.inf
    return misses, needed, statistics.mean(scores) if reached else min(scores)
