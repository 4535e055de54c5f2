"""How each series ended, and how fast it reached a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from airfed.analysis.finals import final_mean, own_metrics
from airfed.analysis.intervals import Domain, Reading, SampleMean, mean_of
from airfed.analysis.series import Series, distinct, used_point
from airfed.core.groups import grouped
from airfed.store.run import Run

COSTS = ("total_energy_j", "peak_power_w", "total_channel_uses", "total_time_s")

_LEARNT_ABOVE = 0.2
"""An accuracy below this gives no default target."""


@dataclass(frozen=True)
class Goal:
    """The metric that measures learning, and the value that counts as reached."""

    metric: str
    target: float | None

    @classmethod
    def choose(cls, series: Sequence[Series], target: float | None) -> "Goal":
        """Without a target, take the experiment's gap, or 95% of the best accuracy rounded down to 5%."""
        runs = [run for one in series for run in one.runs]
        measured = {metric for run in runs for metric in run.final}
        if "loss_gap" in measured:
            gaps = (run.settings["training"].get("target_gap") for run in runs)
            return cls("loss_gap", target or next(filter(None, gaps), None))
        if measured and "test_accuracy" not in measured:
            return cls("test_loss" if "test_loss" in measured else "loss", target)
        best = max((run.final.get("test_accuracy") or 0 for run in runs), default=0)
        if target is None and best > _LEARNT_ABOVE:
            target = math.floor(0.95 * best * 20) / 20
        return cls("test_accuracy", target)

    @property
    def is_accuracy(self) -> bool:
        return self.metric == "test_accuracy"

    def first_round(self, run: Run) -> int | None:
        """Return the first evaluated round at which a run meets the target."""
        return next((row["round"] for row in run.rows if self.is_met(row.get(self.metric))), None)

    def is_met(self, value: float | None) -> bool:
        if value is None or self.target is None:
            return False
        return value >= self.target if self.is_accuracy else value <= self.target


def outcomes(series: Sequence[Series], goal: Goal) -> pd.DataFrame:
    return pd.DataFrame([_outcome(one, goal) for one in distinct(series)])


def _outcome(series: Series, goal: Goal) -> dict[str, Any]:
    row: dict[str, Any] = {
        "series": series.label,
        "seeds": len(series.runs),
        "pooled": len(series.pooled),
        "diverged": series.diverged,
        "outcome": _statuses(series),
    }
    final = series.mean(goal.metric)
    row |= {goal.metric: final.mean, "margin": final.margin, "low": final.low, "high": final.high}
    if goal.is_accuracy:
        row["accuracy_with_diverged_as_chance"] = final_mean(series, goal.metric).mean
    row |= {metric: series.mean(metric).mean for metric in own_metrics([series]) if metric not in row}
    row |= _speed(series, goal)
    # The SNR tells why a series diverged, but must not mix with that of seeds which did not.
    snrs = [series.final(run, "snr_db") for run in series.pooled or series.runs]
    row["snr_db"] = float(pd.Series(snrs).mean())
    row["seconds_per_round"] = _median([run.seconds_per_round for run in series.runs])
    row |= {cost: series.mean(cost).mean for cost in COSTS}
    row["peak_over_limit_db"] = series.peak_over_limit
    if series.runs[0].case:
        row |= {"case": series.case, **{key: used_point(series.runs[0])[key] for key in series.point}}
    return row


def rounds_to_target(series: Series, goal: Goal) -> SampleMean:
    """The mean of only those seeds that get there would flatter a series, so a single miss leaves none."""
    readings = []
    for run in series.pooled:
        first = goal.first_round(run)
        if first is None:
            return SampleMean()
        # The target may have been met in any round since the evaluation before.
        before = max((row["round"] for row in run.rows[: first - 1] if goal.metric in row), default=0)
        readings.append(Reading(first, before + 0.5, first + 0.5))
    return mean_of(readings, Domain(1, series.runs[0].settings["rounds"]))


def _speed(series: Series, goal: Goal) -> dict[str, Any]:
    rounds = rounds_to_target(series, goal)
    speed: dict[str, Any] = {
        "target": goal.target,
        "reached_target": sum(goal.first_round(run) is not None for run in series.pooled),
        "rounds_to_target": rounds.mean,
        "rounds_margin": rounds.margin,
    }
    if goal.metric == "loss_gap" and goal.target and len(series.pooled) > 1:
        # The predictor speaks of the round at which the expected gap crosses, so this mean is arithmetic.
        gaps = pd.DataFrame([series.values(run, goal.metric) for run in series.pooled]).mean(skipna=False)
        speed["mean_reaches_target"] = min(gaps.index[gaps <= goal.target] + 1, default=math.nan)
    return speed


def _median(values: list[float | None]) -> float:
    known = [value for value in values if value is not None]
    return float(np.median(known)) if known else math.nan


def _statuses(series: Series) -> str:
    ends = grouped((run.status, run.rounds) for run in series.runs)
    phrases = []
    for status, rounds in sorted(ends.items()):
        count = f"{len(rounds)} " if len(series.runs) > 1 else ""
        span = str(min(rounds)) if min(rounds) == max(rounds) else f"{min(rounds)}-{max(rounds)}"
        when = f"{span} rounds" if status == "completed" else f"at round {span}"
        phrases.append(f"{count}{status} {when}")
    return "; ".join(phrases)
