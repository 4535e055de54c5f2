"""The final values of all seeds, and what a seed counts as when it diverged."""

import math
from collections.abc import Sequence

import numpy as np

from airfed.analysis.intervals import Estimate, Reading, mean_of
from airfed.analysis.metrics import SHARES, direction, domain_of
from airfed.analysis.series import Series
from airfed.core.errors import InputError, suggest

_TIMES_THE_WORST = 2
"""A diverged seed must count as worse than any that finished. The factor is our choice."""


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


def finals_by_seed(series: Series, metric: str, beside: Sequence[Series] = ()) -> dict[int, Reading]:
    """Return each seed that finished or diverged, in a comparison with the series `beside` it.

    If one of them has no value, none is returned, since the others would flatter their case.
    """
    finals = {run.settings["seed"]: series.final(run, metric) for run in series.pooled}
    if diverged := [run.settings["seed"] for run in series.runs if run.status == "diverged"]:
        finals |= dict.fromkeys(diverged, _value_if_diverged(series, metric, beside))
    if any(map(math.isnan, finals.values())):
        return {}
    step = series.step(metric)
    return {seed: Reading.on_grid(finals[seed], step) for seed in sorted(finals)}


def final_mean(series: Series, metric: str, beside: Sequence[Series] = ()) -> Estimate:
    return mean_of(finals_by_seed(series, metric, beside).values(), domain_of(metric))


def _value_if_diverged(series: Series, metric: str, beside: Sequence[Series]) -> float:
    if metric in SHARES:
        return series.chance if metric == "test_accuracy" else 1 - series.chance
    if direction(metric) == 0:
        return math.nan
    recorded = np.concatenate([[], *(one.values(run, metric) for one in beside for run in one.pooled)])
    finite = recorded[np.isfinite(recorded)]
    return _TIMES_THE_WORST * float(finite.max()) if len(finite) else math.nan


def rule_for_diverged(series: Series, metric: str) -> str:
    if metric in SHARES and not math.isnan(series.chance):
        return f"A diverged seed counts as chance accuracy, {100 * series.chance:.3g}%."
    if metric in SHARES or direction(metric) == 0:
        return f"A case with a diverged seed is not compared, since no value of {metric} stands for that."
    return "A diverged seed counts as twice the worst value of any round, so a ratio's size says little."
