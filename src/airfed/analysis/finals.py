"""The final values of all seeds, and what a seed counts as when it diverged."""

import math
from collections.abc import Sequence

from airfed.analysis import targets
from airfed.analysis.intervals import Reading, SampleMean, mean_of
from airfed.analysis.metrics import PRIVACY, STALENESS, domain_of, split_part
from airfed.analysis.series import Series
from airfed.core.errors import InputError, suggest
from airfed.experiments.targets import TO_TARGET
from airfed.store.run import Run
from airfed.store.state import RESULTS

_OWN_ACCURACIES = "mean_own_accuracy", "worst_own_accuracy"
_OF_GOSSIP = 'It needs network = "gossip"'
_SOURCES = {
    **dict.fromkeys(STALENESS, 'It needs network = "buffered".'),
    "disagreement": f"{_OF_GOSSIP}.",
    **dict.fromkeys(_OWN_ACCURACIES, f"{_OF_GOSSIP}, and data with classes."),
    **dict.fromkeys(("mean_own_loss", "worst_own_loss"), f"{_OF_GOSSIP}, and data without classes."),
    "interference_variance": 'It needs cells or devices that interfere, with network.band = "shared".',
}
_OF_PRIVACY = dict.fromkeys(PRIVACY, "It needs a table such as privacy = { clip = 0.5 }.")


def metrics_of(series: Sequence[Series]) -> set[str]:
    known = {
        name for one in series for frame in one.frames.values() for name in frame.select_dtypes("number")
    }
    # These have no numbers where every run diverged at once.
    known |= {name for one in series for run in one.runs for name in run.final}
    return known | {"test_error"} if "test_accuracy" in known else known


def is_of_a_network(metric: str) -> bool:
    """Tell whether only some kinds of network have it."""
    return metric in _SOURCES or bool(split_part(metric)[0])


def lacks(series: Series, metric: str) -> bool:
    """Tell whether its finished runs record no such metric, as a star has no staleness."""
    recorded = metrics_of([series]).union(*(frame.columns for frame in series.frames.values()))
    return bool(series.pooled) and metric not in TO_TARGET and metric not in recorded


def own_metrics(series: Sequence[Series]) -> list[str]:
    """Return the names of what the evaluations measured beside the accuracy and the loss."""
    return list(dict.fromkeys(name for one in series for name in one.runs[0]._data.metrics))


def require_metric(series: Sequence[Series], metric: str) -> None:
    known = metrics_of(series)
    if metric in TO_TARGET and not known & TO_TARGET.keys():
        raise InputError(f'"{metric}" needs a target. Write target = 0.9 at the top of the experiment.')
    if metric not in known:
        advice = (_SOURCES | _OF_PRIVACY).get(metric) or suggest(metric, known)
        raise InputError(f'These runs have no metric "{metric}". {advice}')


def finals_by_seed(series: Series, metric: str) -> dict[int, Reading]:
    """Return each seed that finished or diverged.

    If one of them has no value, none is returned, since the others would flatter their case.
    """
    if metric in TO_TARGET:
        return targets.readings(series, metric)
    ended = (run for run in series.runs if run.status in RESULTS)
    finals = {run.settings["seed"]: final_or_guess(series, run, metric) for run in ended}
    if any(map(math.isnan, finals.values())):
        return {}
    step = series.step(metric)
    return {seed: Reading.on_grid(finals[seed], step) for seed in sorted(finals)}


def final_or_guess(series: Series, run: Run, metric: str) -> float:
    """Return a seed's final value, by the rule below if it diverged."""
    is_guess = run.status == "diverged" and metric not in TO_TARGET
    return _value_if_diverged(series, metric) if is_guess else series.final(run, metric)


def final_mean(series: Series, metric: str) -> SampleMean:
    return mean_of(finals_by_seed(series, metric).values(), domain_of(metric))


def _value_if_diverged(series: Series, metric: str) -> float:
    """A diverged model guesses. For a loss or a cost, any value would be invented."""
    if metric in ("test_accuracy", "device_accuracy"):
        return series.chance
    if metric in _OWN_ACCURACIES and metric in metrics_of([series]):
        return series.chance
    return 1 - series.chance if metric == "test_error" else math.nan


def rule_for_diverged(series: Series, metric: str) -> str:
    if math.isnan(_value_if_diverged(series, metric)):
        return f"A diverged seed has no final {metric}, so its case gets no mean, gap or rank."
    return f"A diverged seed counts as chance accuracy, {100 * series.chance:.3g}%."
