"""The value with which a run ends, and what a seed counts as when it diverged."""

import math
from collections.abc import Sequence

import numpy as np

from airfed.analysis.series import CUMULATIVE, Series
from airfed.core.errors import InputError, suggest
from airfed.store.run import EVALUATION, Run

SHARES = ("test_accuracy", "test_error")
"""Shown in percent."""
LOSSES = ("train_loss", "test_loss", "loss", "loss_gap")
TOTALS = tuple(f"total_{name}" for name in CUMULATIVE)

_LOWER_IS_BETTER = ("test_error", *LOSSES, *TOTALS, *CUMULATIVE, "peak_power_w")
_TIMES_THE_WORST = 2
"""A diverged seed must count as worse than any that finished. The factor is our choice."""


def direction(metric: str) -> int:
    """Return 1 if more is better, -1 if less is, and 0 if that is not known."""
    if metric == "test_accuracy":
        return 1
    return -1 if metric in _LOWER_IS_BETTER else 0


def metrics_of(series: Sequence[Series]) -> set[str]:
    known = {
        name for one in series for frame in one.frames.values() for name in frame.select_dtypes("number")
    }
    # These have no numbers where every run diverged at once.
    known |= {name for one in series for run in one.runs for name in run.final}
    return known | {"test_error"} if "test_accuracy" in known else known


def require_metric(series: Sequence[Series], metric: str) -> None:
    known = metrics_of(series)
    if metric not in known:
        raise InputError(f'These runs have no metric "{metric}". {suggest(metric, known)}')


def final_value(series: Series, run: Run, metric: str) -> float:
    """Return the last round's value, or NaN. The peak power is the largest of all rounds."""
    if metric in EVALUATION:
        final = run.final.get(metric)
        return math.nan if final is None else final
    values = series.values(run, metric)
    if not len(values):
        return math.nan
    return float(values.max() if metric == "peak_power_w" else values[-1])


def finals_by_seed(series: Series, metric: str, if_diverged: float) -> dict[int, float]:
    """Return each seed that has a result. One that failed or is unfinished has none."""
    finals = {run.settings["seed"]: final_value(series, run, metric) for run in series.pooled}
    finals |= {run.settings["seed"]: if_diverged for run in series.runs if run.status == "diverged"}
    return {seed: finals[seed] for seed in sorted(finals) if not math.isnan(finals[seed])}


def value_if_diverged(metric: str, rivals: Sequence[Series]) -> float:
    """Return what a diverged seed counts as among `rivals`, or NaN if no value would be fair."""
    if metric in SHARES:
        return float(metric == "test_error")
    if direction(metric) == 0:
        return math.nan
    recorded = np.concatenate([[], *(one.values(run, metric) for one in rivals for run in one.pooled)])
    finite = recorded[np.isfinite(recorded)]
    return _TIMES_THE_WORST * float(finite.max()) if len(finite) else math.nan


def rule_for_diverged(metric: str) -> str:
    if metric in SHARES:
        return "A diverged seed counts as an accuracy of 0."
    if direction(metric) == 0:
        return f"A case with a diverged seed is not compared, since no value of {metric} stands for that."
    return (
        "A diverged seed counts as twice the worst value that a finished run at that point had in any round, "
        "so the size of such a difference says little."
    )
