"""Which figures a report has: the experiment's own, and then the usual ones."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from airfed.analysis.conditions import own_loss
from airfed.analysis.finals import metrics_of, own_metrics
from airfed.analysis.metrics import TOTALS
from airfed.analysis.series import Series
from airfed.core.scales import scale_of
from airfed.experiments.figures import FigureSettings
from airfed.experiments.targets import TO_TARGET
from airfed.report import words

_SWEPT_FIGURES = 2
_ALIKE = 1.05
"""Two axes count as one where their ratio stays within this factor."""
_OF_LINKS = ("snr_db", "downlink/error", "arrivals", "epsilon")
_OF_NETWORKS = ("staleness", "disagreement", "worst_own_accuracy", "worst_own_loss")


def choose(series: Sequence[Series], metric: str, own: Sequence[FigureSettings]) -> list[FigureSettings]:
    taken = {(figure.y or metric, figure.x) for figure in own if figure.kind == "line"}
    names = {figure.name for figure in own}
    usual = [
        figure
        for figure in _usual(series, metric)
        if (figure.y, figure.x) not in taken and figure.name not in names
    ]
    return [*own, *usual]


def caption(figure: FigureSettings, metric: str, series: Sequence[Series]) -> str:
    if figure.caption is not None:
        return figure.caption
    y = figure.y or metric
    if figure.kind == "cdf":
        return f"Distribution of the {words.in_sentence(words.metric_title(y, series))}"
    if y in TO_TARGET:
        return words.metric_title(y, series)
    if figure.x in metrics_of(series):
        return f"{words.metric_title(y)} against {words.in_sentence(words.metric_title(figure.x, series))}"
    return f"Final {words.in_sentence(words.metric_title(y))} against {figure.x}"


def _usual(series: Sequence[Series], metric: str) -> Iterator[FigureSettings]:
    known = metrics_of(series)
    if metric not in known:
        return
    for key in _swept_numbers(series)[:_SWEPT_FIGURES]:
        yield _figure(metric, key)
    shown: list[str] = []
    for x in ("round", *TOTALS):
        if x in known and not any(_is_rescaled(series, x, earlier) for earlier in shown):
            shown.append(x)
            yield _figure(metric, x)
    if len(series) > 1 and (axis := axis_for_totals(series)):
        yield from (_figure(y, axis) for y in ("time_to_target_s", "energy_to_target_j") if y in known)
    has_one_loss = len({own_loss(one.runs[0].si_settings) for one in series}) == 1
    for y in (*own_metrics(series), *["train_loss"] * has_one_loss, *_OF_LINKS, *_OF_NETWORKS):
        if (
            y in known
            and y != metric
            and any(not np.isnan(one.values(run, y)).all() for one in series for run in one.runs)
        ):
            yield _figure(y, "round")


def axis_for_totals(series: Sequence[Series]) -> str | None:
    """Return what a value of the whole run is drawn against: a swept number, the case, or any swept key."""
    run = series[0].runs[0]
    keys = [*_swept_numbers(series), *["case"] * bool(run.case), *(key for key in run.point if key != "seed")]
    return keys[0] if keys else None


def _figure(y: str, x: str) -> FigureSettings:
    name = re.sub("[./]", "-", f"{y}-{x.removeprefix('total_')}")
    return FigureSettings.model_construct(y=y, x=x, name=name)


def _swept_numbers(series: Sequence[Series]) -> list[str]:
    """Return the swept settings that make a curve, those with most values first."""
    counts = {}
    for key in dict.fromkeys(key for one in series for key in one.runs[0].point if key != "seed"):
        scale = scale_of([one.setting(key) for one in series if one.setting(key) is not None])
        if scale and len(set(scale.numbers)) > 2:
            counts[key] = len(set(scale.numbers))
    return sorted(counts, key=lambda key: -counts[key])


def _is_rescaled(series: Sequence[Series], x: str, earlier: str) -> bool:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.concatenate(
            [one.values(run, x) / one.values(run, earlier) for one in series for run in one.runs]
        )
    ratios = ratios[np.isfinite(ratios)]
    return bool(len(ratios)) and ratios.max() <= _ALIKE * ratios.min()
