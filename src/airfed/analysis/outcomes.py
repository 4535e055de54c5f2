"""How each series ended, and how fast it reached a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from airfed.analysis import targets
from airfed.analysis.finals import final_mean, own_metrics
from airfed.analysis.intervals import Domain, SampleMean, mean_of
from airfed.analysis.series import Series, distinct, used_point
from airfed.core.groups import grouped
from airfed.experiments.targets import TO_TARGET, learning_metric, meets

COSTS = ("total_energy_j", "peak_power_w", "total_channel_uses", "total_time_s")

_LEARNT_ABOVE = 0.2
"""An accuracy below this gives no default target."""


@dataclass(frozen=True)
class Goal:
    """The metric that measures learning, and the value that counts as reached."""

    metric: str
    target: float | None
    """None where there is none, or where the series have different ones."""
    is_chosen: bool = True
    """Whether the user has named the target."""

    @classmethod
    def choose(cls, series: Sequence[Series], target: float | None) -> "Goal":
        """Without a target, take the experiment's, or 95% of the best accuracy rounded down to 5%."""
        runs = [run for one in series for run in one.runs]
        metric = learning_metric({metric for run in runs for metric in run.final})
        own = {run.settings.get("target") for run in runs} - {None}
        if target is not None or own:
            return cls(metric, own.pop() if target is None and len(own) == 1 else target)
        if metric == "loss_gap":
            gaps = (run.settings["training"].get("target_gap") for run in runs)
            return cls(metric, next(filter(None, gaps), None), is_chosen=False)
        best = max((run.final.get("test_accuracy") or 0 for run in runs), default=0)
        return cls(
            metric, math.floor(0.95 * best * 20) / 20 if best > _LEARNT_ABOVE else None, is_chosen=False
        )

    @property
    def is_accuracy(self) -> bool:
        return self.metric == "test_accuracy"

    def is_met(self, value: float | None) -> bool:
        return meets(self.metric, value, self.target)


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
    if series.runs[0].settings.get("privacy"):
        row["epsilon"] = series.largest_epsilon
    row["seconds_per_round"] = _median([run.seconds_per_round for run in series.runs])
    row |= {cost: series.mean(cost).mean for cost in COSTS}
    row["peak_over_limit_db"] = series.peak_over_limit
    if series.runs[0].case:
        row |= {"case": series.case, **{key: used_point(series.runs[0])[key] for key in series.point}}
    return row


def to_target(series: Series, metric: str) -> SampleMean:
    if metric != "rounds_to_target":
        return final_mean(series, metric)
    return mean_of(targets.readings(series, metric).values(), Domain(1, series.runs[0].settings["rounds"]))


def _speed(series: Series, goal: Goal) -> dict[str, Any]:
    series = targets.with_target(series, goal.target)
    rounds = to_target(series, "rounds_to_target")
    speed: dict[str, Any] = {
        "target": series.runs[0].settings.get("target"),
        "reached_target": len(targets.judged(series)) - targets.misses(series),
        "rounds_to_target": rounds.mean,
        "rounds_margin": rounds.margin,
    }
    counted = {metric for run in series.runs for metric in run.to_target}
    speed |= {metric: to_target(series, metric).mean for metric in TO_TARGET if metric in counted}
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
