"""Series as they stand at a target, or at a budget."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from airfed.analysis.intervals import Reading
from airfed.analysis.series import Series
from airfed.core.errors import InputError
from airfed.experiments import targets
from airfed.experiments.targets import TO_TARGET, CostLimit
from airfed.store.run import Run

CENSORING = "A seed that misses the target is censored: its case gets no mean or gap, and ranks last."


def with_target(series: Series, target: float | None) -> Series:
    """Without a target, the runs keep their own."""
    if target is None:
        return series
    return replace(series, runs=[run._with_target(target) for run in series.runs])


def judged(series: Series) -> list[Run]:
    """Return the runs that have ended, in whatever way. A failure may well be that of a slow drop."""
    return [run for run in series.runs if run.status != "unfinished"]


def misses(series: Series) -> int:
    return sum(run.to_target.get("rounds_to_target") is None for run in judged(series))


def reading(run: Run, metric: str, seeds: int) -> Reading | None:
    """Return a cost to the target, which may have been passed in any round since the evaluation before."""
    first, value = run.to_target.get("rounds_to_target"), run.to_target.get(metric)
    if first is None or value is None or math.isnan(value):
        return None
    first = int(first)
    before = max((row["round"] for row in run.rows[: first - 1] if run._learning_metric in row), default=0)

    def spent(rounds: int) -> float:
        return targets.spent(run.rows, TO_TARGET[metric], rounds)

    period = _period(run)
    # A few seeds may agree on a round by chance. Unlike an error of rounding, that averages out.
    margin = (value - spent(max(0, first - period))) / 2 / math.sqrt(seeds)
    earliest = spent(min(first, before - before % period + period))
    return Reading(value, max(earliest - margin, earliest / 2), value + margin)


def _period(run: Run) -> int:
    """Return the rounds from one change of the evaluated model to the next."""
    network = run.settings.get("network", {})
    return network["every"] if network.get("kind") == "tiers" else 1


def readings(series: Series, metric: str) -> dict[int, Reading]:
    """The mean of only those seeds that get there would flatter a series, so a single miss leaves none."""
    found = {run.settings["seed"]: reading(run, metric, len(judged(series))) for run in judged(series)}
    reached = {seed: one for seed, one in sorted(found.items()) if one}
    return reached if len(reached) == len(found) else {}


def at_budget(series: Sequence[Series], limit: CostLimit) -> list[tuple[Series, str]]:
    """Return each series as if its runs had stopped at the budget, or else why it has no values."""
    stopped = []
    for one in series:
        runs, reasons = zip(
            *(_stopped(run, one.values(run, limit.total), limit) for run in one.runs), strict=True
        )
        reason = next(filter(None, reasons), "")
        if reason:
            runs = tuple(replace(run, rows=[], rounds=0, status="unfinished") for run in runs)
        stopped.append((replace(one, runs=list(runs)), reason))
    if all(reason for _, reason in stopped):
        causes = "; ".join(f"{one.label} {reason}" for one, reason in stopped[:3])
        raise InputError(f"No case has a value at {limit.text}: {causes}.")
    return stopped


def _stopped(run: Run, totals: np.ndarray, limit: CostLimit) -> tuple[Run, str]:
    """A run is cut back to its last evaluation within the budget."""
    if run.status == "unfinished":
        return run, ""
    if run.status == "failed" and limit.allows(totals).all():
        return run, "has a run that failed before"
    if np.isnan(totals).all():
        return run, f"records no {limit.cost}"
    affordable = int(np.count_nonzero(limit.allows(totals)))
    if affordable == len(totals):
        has_room = limit.allows(totals[-1] + np.diff(totals, prepend=0)[-1])
        if run.status == "completed" and has_room:
            return run, f"ends at {limit.total} = {totals[-1]:.3g}, so it needs more rounds"
        return run, ""
    evaluated = [row["round"] for row in run.rows if run._learning_metric in row] or [len(totals)]
    if evaluated[0] > affordable:
        return run, f"is first evaluated at {limit.total} = {totals[evaluated[0] - 1]:.3g}"
    last = max(number for number in evaluated if number <= affordable)
    return replace(run, rows=run.rows[:last], rounds=last, status="completed"), ""
