"""What a search will try, checked in full before its first run."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

from airfed.analysis.outcomes import Goal
from airfed.analysis.stepping import Stepper
from airfed.core.errors import AirfedWarning, InputError, suggest
from airfed.core.scales import is_number
from airfed.core.text import as_toml
from airfed.engine.jobs import Job, prepare
from airfed.engine.setup import least_squares
from airfed.experiments.axes import Axes, combinations
from airfed.experiments.cases import Case
from airfed.experiments.dotted import covers, look_up
from airfed.experiments.search import SearchGrid, SearchSettings
from airfed.experiments.sweep import Point, Sweep

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Entry:
    """One case at one swept point, with what it may be tuned over."""

    case: Case | None
    point: dict[str, Any]
    """Without the seed."""
    candidates: list[dict[str, Any]]
    steps: range
    """The places of the grid that it may try."""
    has_setting: bool
    starts_at_lowest: bool
    """Whether the setting can take no value below its first, as with one port."""
    ends: list[Job]
    """Each candidate at the ends of the grid."""


class SearchPlan:
    """Making one refuses a bad case, baseline, range or target."""

    def __init__(self, sweep: Sweep, baseline: str | None) -> None:
        if sweep.search is None:
            raise InputError(
                f"{sweep.source} has no [search] table. `airfed init ranking` writes an experiment with one."
            )
        self.sweep = sweep
        self.settings: SearchSettings = sweep.search
        self.key = self.settings.lowest
        self.grid: SearchGrid = self.settings.grid()
        self.baseline = self._baseline(self.settings.baseline if baseline is None else baseline)
        self._cases: list[Case | None] = [*sweep.cases] or [None]
        self._check_keys()

        self._checked: list[Point] = []
        # One file may sweep a setting for `run`, and search it too.
        axes = {key: values for key, values in sweep.axes.items() if key not in ("seed", self.key)}
        self._require_few_runs(len(combinations(axes)))
        self.entries = [self._entry(case, point) for case in self._cases for point in combinations(axes)]
        self.seeds = self._seeds()
        sweep.review(self._checked)
        self.target = self._target()
        self.goal = self._goal()
        self._warn_of_replaced_values()

    def job(self, entry: Entry, candidate: dict[str, Any], seed: int, step: int) -> Job:
        tried = candidate | self._at(self.grid.values[step]) | {"seed": seed}
        return replace(prepare(self.sweep.point(entry.case, entry.point, tried)), by_search=True)

    def stepper(self, entry: Entry, *, tuning: bool) -> Stepper:
        if not entry.has_setting:
            return Stepper(entry.steps[:1], bisects=False)
        return Stepper(entry.steps, self.grid.is_bisected, not tuning, self.goal.is_accuracy)

    def _at(self, value: Any) -> dict[str, Any]:
        return {} if self.settings.is_measured else {self.key: value}

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self.sweep.source}: {reason}")

    def _baseline(self, name: str | None) -> str | None:
        names = [case.name for case in self.sweep.cases]
        if name is not None and name not in names:
            advice = suggest(name, names) if names else "This experiment has no [cases]."
            raise self._refusal(f'the baseline "{name}" is not a case. {advice}')
        return next(iter(names), None) if name is None else name

    def _tuned_axes(self, case: Case | None) -> Axes:
        if case and case.tune is not None:
            return case.tune
        # The shared list must not turn a case into another scheme under its name.
        shared = self.settings.tuned_axes
        return {key: values for key, values in shared.items() if not (case and case.picks_component(key))}

    def _warn_of_replaced_values(self) -> None:
        replaced = [
            f'{key} in "{entry.case.name}"'
            for entry in self.entries
            if entry.case and entry.case.tune is None
            for key in entry.candidates[0]
            if entry.case.sets(key)
        ]
        if replaced:
            message = (
                f"{self.sweep.source}: search.tune replaces the cases' own "
                f"{', '.join(dict.fromkeys(replaced))}. A case with tune = {{}} keeps its values."
            )
            warnings.warn(message, AirfedWarning, stacklevel=5)

    def _steps(self, case: Case | None) -> range:
        if case is None or case.between is None:
            return range(len(self.grid.values))
        steps = self.grid.steps_between(case.between)
        if steps is None:
            ends = as_toml([self.grid.values[0], self.grid.values[-1]])
            raise self._refusal(
                f'cases."{case.name}".search.between = {as_toml(case.between)} must be two rising values of '
                f"the search's own grid, which spans {ends}."
            )
        return steps

    def _check_keys(self) -> None:
        if self.sweep.is_overridden(self.key):
            raise self._refusal(
                f"the override of {self.key} has no effect, since it is searched. Override search.between or "
                "search.values instead."
            )
        for case in self.sweep.cases:
            if self.key in case.changes:
                raise self._refusal(
                    f'the case "{case.name}" sets {self.key}, which is searched. Remove it there.'
                )
        for tuned in (key for case in self._cases for key in self._tuned_axes(case)):
            if tuned in ("seed", "target") or covers(self.key, tuned):
                raise self._refusal(
                    f"{tuned} cannot be tuned, since the search sets it. Remove it from tune."
                )
            if tuned in self.sweep.axes:
                raise self._refusal(f"{tuned} is both tuned and swept. Remove one.")

    def _require_few_runs(self, points: int) -> None:
        walks = len(self._cases) * len(self.sweep.axes.get("seed", [0]))
        for case in self._cases:
            walks += len(combinations(self._tuned_axes(case))) * len(self.settings.tuning_seeds)
        runs = points * walks * Stepper(self._steps(None), self.grid.is_bisected).steps_left({})
        if runs > MAX_RUNS:
            raise self._refusal(
                f"the search may take {runs:,} runs, past the limit of {MAX_RUNS:,}. Split it up."
            )

    def _entry(self, case: Case | None, swept: dict[str, Any]) -> Entry:
        candidates: dict[str, dict[str, Any]] = {}
        ends = []
        # A bisected setting is valid between two valid values. One from a list need not be.
        steps = self._steps(case)
        values = [
            self.grid.values[step] for step in ((steps[0], steps[-1]) if self.grid.is_bisected else steps)
        ]
        trials = [
            (candidate, [self.sweep.point(case, swept, candidate | self._at(value)) for value in values])
            for candidate in combinations(self._tuned_axes(case))
        ]
        idle = _without_effect(trials)
        for candidate, points in trials:
            self._checked += points
            unused = points[0].unused
            if case and case.tune and (lacking := case.tune.keys() & unused.keys()):
                raise InputError(f"{points[0].source}: {unused[min(lacking)]} The case's own tune lists it.")
            applied = {key: value for key, value in candidate.items() if key not in unused.keys() | idle}
            # Keys that this case lacks or ignores would make it try one thing several times.
            if candidates.setdefault(repr(applied), applied) is applied:
                ends += [prepare(point) for point in points]
        has_setting = any(self.key not in job.point.unused for job in ends)
        is_lowest = self._starts_at_lowest(case, swept, next(iter(candidates.values())), ends[0].point)
        return Entry(case, swept, list(candidates.values()), steps, has_setting, is_lowest, ends)

    def _starts_at_lowest(
        self, case: Case | None, swept: dict[str, Any], candidate: dict[str, Any], point: Point
    ) -> bool:
        """Tell whether the setting is a plain number, and any less than at this point is refused."""
        first = look_up(point.experiment.model_dump(mode="json"), self.key)
        if not is_number(first):
            return False
        less = first - 1 if isinstance(first, int) else math.nextafter(first, -math.inf)
        try:
            self.sweep.point(case, swept, candidate | {self.key: less})
        except InputError:
            return True
        return False

    def _seeds(self) -> list[int]:
        first = self.entries[0]
        tried = first.candidates[0] | self._at(self.grid.values[first.steps[0]])
        swept = [{"seed": seed} for seed in self.sweep.axes.get("seed", [])] or [{}]
        points = [self.sweep.point(first.case, first.point | seed, tried) for seed in swept]
        seeds = list(dict.fromkeys(point.experiment.seed for point in points))
        if shared := set(seeds) & set(self.settings.tuning_seeds):
            raise self._refusal(
                f"seed {min(shared)} is both reported and among search.tuning_seeds. A case that is tuned on "
                "a seed looks too good on it. Name other tuning_seeds."
            )
        return seeds

    def _target(self) -> float:
        own = {job.point.experiment.target for entry in self.entries for job in entry.ends}
        target = self.settings.target or (own.pop() if len(own) == 1 else None)
        if target is None:
            raise self._refusal("search.target is missing, and the experiment has no one `target` instead.")
        return target

    def _goal(self) -> Goal:
        metrics = {_metric(job) for entry in self.entries for job in entry.ends}
        if len(metrics) > 1:
            raise self._refusal(
                f"one target cannot serve both {' and '.join(sorted(metrics))}. Search them apart."
            )
        goal = Goal(metrics.pop(), self.target)
        if goal.is_accuracy and self.target > 1:
            raise self._refusal(f"search.target = {self.target:g} must be an accuracy up to 1, such as 0.9.")
        return goal


def _without_effect(trials: list[tuple[dict[str, Any], list[Point]]]) -> set[str]:
    """Return the tuned keys whose values all give one result. Only the default is never listed as unused."""
    listed: set[tuple[str, str]] = set()
    unlisted: set[tuple[str, str]] = set()
    for candidate, points in trials:
        for point in points:
            unused = {one.key for one in point.experiment.unused_settings() if one.causes}
            for key, value in candidate.items():
                (listed if key in unused else unlisted).add((key, repr(value)))
    return {key for key, _ in listed} - {key for key, _ in listed & unlisted}


def _metric(job: Job) -> str:
    experiment = job.point.experiment
    dataset = experiment.data.load()
    if dataset.classes:
        return "test_accuracy"
    if least_squares(experiment, dataset):
        return "loss_gap"
    return "test_loss" if dataset.test else "loss"
