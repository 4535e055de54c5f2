"""The figures of a search: what each case needs, and the runs that show it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from airfed.analysis.intervals import SampleMean
from airfed.analysis.minima import CaseResult, by_point, has_mixed_limits
from airfed.core.errors import InputError
from airfed.report import search_words, style, words
from airfed.report.curves import draw_cross
from airfed.report.figures import MAX_PANELS
from airfed.report.setting_axis import SettingAxis

_ROW_INCHES = 0.2
_MOST_ROWS = 120
_PANELS = {"least": "minimum", "peak_power_w": "peak", "energy_j": "energy"}
_COST_TITLES = {"peak": "Peak power (dBm)", "energy": "Energy (J)"}


def plot_minima(results: Sequence[CaseResult], y: str | None, ax: Axes | None) -> Figure:
    measures = _measures(results, y or ("least" if ax is not None else None))
    swept = _swept_axis(results)
    if swept is None and len(results) > _MOST_ROWS:
        raise InputError(f"{len(results)} rows do not fit a figure. Plot `table()` yourself instead.")
    legend = _drawn_looks(results) if swept else None
    height = 2.3 if swept else 0.65 + _ROW_INCHES * len(results)
    with style.panels(len(measures), height=height, legend=legend, ax=ax, sharey=not swept) as (figure, axes):
        for own, measure in zip(axes, measures, strict=True):
            if swept:
                _draw_lines(own, results, measure, *swept)
            else:
                _draw_rows(own, results, measure)
    return figure


def _measures(results: Sequence[CaseResult], y: str | None) -> list[str]:
    if y is None:
        peak = ["peak"] if has_mixed_limits(results) else []
        is_other = results[0].record.key != "energy_to_target_j"
        energy = ["energy"] if is_other and any(result.energy.readings for result in results) else []
        return ["minimum", *peak, *energy]
    if y not in _PANELS:
        raise InputError(f'y = "{y}" must be "least", "peak_power_w" or "energy_j".')
    return [_PANELS[y]]


def _title(results: Sequence[CaseResult], measure: str) -> str:
    return style.literal(_COST_TITLES.get(measure) or search_words.minimum_title(results))


def _shown(values: Sequence[float], measure: str) -> np.ndarray:
    return np.array([words.in_dbm(value) if measure == "peak" else value for value in values])


def _mean_and_ends(result: CaseResult, measure: str) -> np.ndarray:
    """A bound has no interval."""
    estimate = result.measure(measure).estimate
    estimate = SampleMean(mean=estimate.mean) if result.is_bound else estimate
    return _shown([estimate.mean, estimate.low, estimate.high], measure)


def _label(result: CaseResult, label: str, results: Sequence[CaseResult]) -> str:
    is_marked = result.limit_kind == "average" and has_mixed_limits(results)
    return f"{label} (average limit)" if is_marked else label


def _looks(results: Sequence[CaseResult]) -> dict[str | None, dict[str, Any]]:
    cases = dict.fromkeys(result.search.case for result in results)
    return {case: style.line(number) for number, case in enumerate(cases)}


def _drawn_looks(results: Sequence[CaseResult]) -> dict[str, dict[str, Any]]:
    """A case without the searched setting has no line."""
    looks = _looks(results)
    drawn = {result.search.case: result for result in results if result.search.has_setting}
    return {_label(result, result.name, results): looks[case] for case, result in drawn.items() if case}


def _swept_axis(results: Sequence[CaseResult]) -> tuple[str, SettingAxis] | None:
    """Return the swept setting, if only one varies and it is a number."""
    points = [result.search.point for result in results]
    varied = [key for key in points[0] if any(point[key] != points[0][key] for point in points)]
    if len(varied) != 1:
        return None
    axis = SettingAxis(varied[0], [point[varied[0]] for point in points])
    return (varied[0], axis) if axis.is_numeric else None


def _draw_rows(ax: Axes, results: Sequence[CaseResult], measure: str) -> None:
    """A row has the mean with its interval, a dot for each seed, and the rank at its end."""
    looks = _looks(results)
    has_ranks = len(looks) > 1 and any(result.measure(measure).rank for result in results)
    edge = ax.get_yaxis_transform()
    for row, result in enumerate(results):
        look = looks[result.search.case]
        own = result.measure(measure)
        if not own.readings:
            reason = "needs none" if result.is_complete else search_words.minimum_cell(result)
            ax.text(0.02, row, reason, transform=edge, va="center", color="#555555", fontsize=7)
            continue
        values = _shown([reading.value for reading in own.readings.values()], measure)
        ax.plot(values, [row + 0.3] * len(values), ".", color=look["color"], ms=2.5, markeredgewidth=0)
        mean, low, high = _mean_and_ends(result, measure)
        if result.is_bound and measure == "minimum":
            ax.annotate("≤", (mean, row), (-9, 0), textcoords="offset points", va="center")
        ax.hlines(row, low, high, color=look["color"])
        ax.plot(mean, row, look["marker"], color=look["color"], markersize=4)
        if has_ranks and own.rank:
            ax.annotate(str(own.rank), (1, row), (10, 0), edge, "offset points", va="center", ha="right")
    if has_ranks:
        ax.annotate("Rank", (1, 1), (10, 0), "axes fraction", "offset points", ha="right", fontsize=7)
    labels = [style.literal(_label(result, result.label, results), 44) for result in results]
    ax.set_yticks(range(len(results)), labels)
    ax.set(ylim=(len(results) - 0.5, -0.5), xlabel=_title(results, measure))
    ax.tick_params(axis="y", length=0)
    ax.margins(x=0.08)
    if measure == "energy" and 0 < 10 * ax.dataLim.x0 < ax.dataLim.x1:
        ax.set_xscale("log")


def _draw_lines(ax: Axes, results: Sequence[CaseResult], measure: str, key: str, axis: SettingAxis) -> None:
    """A point that some seed did not reach is a gap, with a cross at the top. A bound is hollow."""
    for case, look in _looks(results).items():
        own = [result for result in results if result.search.case == case and result.search.has_setting]
        own.sort(key=lambda result: axis.place(result.search.point[key]))
        places = np.array([axis.place(result.search.point[key]) for result in own])
        means, lows, highs = np.array([_mean_and_ends(result, measure) for result in own]).reshape(-1, 3).T
        is_bound = np.array([result.is_bound for result in own], bool)
        ax.plot(places, means, **look)
        ax.plot(places[is_bound], means[is_bound], look["marker"], color=look["color"], mfc="white")
        ax.fill_between(places, lows, highs, color=look["color"], alpha=0.15, linewidth=0)
        for place in places[[not result.is_complete for result in own]]:
            draw_cross(ax, place, look["color"], height=1)
    ax.set(xlabel=style.literal(axis.title), ylabel=_title(results, measure))
    axis.mark(ax)
    if (measure == "energy" or results[0].record.is_measured) and ax.dataLim.y0 > 0:
        ax.set_yscale("log")


def plot_attempts(results: Sequence[CaseResult]) -> Figure:
    """Plot each reported run's final value. A line joins a seed's runs, and a cross marks a divergence."""
    record = results[0].record
    points = list(by_point(results).items())[:MAX_PANELS]
    looks = _looks(results)
    scale = words.shown_scale(record.metric)
    x_title = style.literal(words.setting_title(record.key, results[0].scale.unit))
    options: dict[str, Any] = {"height": 2.3, "legend": _drawn_looks(results), "sharex": True, "sharey": True}
    with style.panels(len(points), **options) as (figure, axes):
        for ax, (title, group) in zip(axes, points, strict=True):
            for result in (result for result in group if result.search.has_setting):
                for walk in result.search.walks:
                    attempts = sorted(walk.attempts, key=lambda attempt: attempt.step)
                    tried = np.array([result.scale.numbers[attempt.step] for attempt in attempts])
                    diverged = np.array([attempt.status == "diverged" for attempt in attempts])
                    finals = np.where(diverged, np.nan, np.array([one.final for one in attempts], float))
                    look = looks[result.search.case]
                    ax.plot(tried, scale * finals, linewidth=0.5, markersize=2.5, **look)
                    for place in tried[diverged]:
                        draw_cross(ax, place, look["color"])
            ax.axhline(scale * record.target, color="#555555", linewidth=0.8, zorder=1)
            ax.set(title=style.literal(title, 36), xlabel=x_title, ylabel=words.metric_title(record.metric))
            ax.tick_params(labelbottom=True, labelleft=True)
            if all(isinstance(value, int) for value in record.values):
                ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes[0].set_yscale("linear" if record.metric == "test_accuracy" else "log")
    return figure
