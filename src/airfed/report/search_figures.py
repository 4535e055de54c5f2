"""The figures of a search: what each case needs, and the runs that show it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from airfed.analysis.intervals import Estimate
from airfed.analysis.needs import Need, by_point, has_unlike_limits
from airfed.core.errors import InputError
from airfed.report import search_words, style, words
from airfed.report.figures import MAX_PANELS
from airfed.report.setting_axis import SettingAxis

_ROW_INCHES = 0.2
_MOST_ROWS = 120
_PANELS = {"least": "minimum", "peak_power_w": "peak", "energy_j": "energy"}
_COST_TITLES = {"peak": "Peak power (dBm)", "energy": "Energy (J)"}


def plot_needs(needs: Sequence[Need], y: str | None, ax: Axes | None) -> Figure:
    measures = _measures(needs, y or ("least" if ax is not None else None))
    swept = _swept_axis(needs)
    if swept is None and len(needs) > _MOST_ROWS:
        raise InputError(f"{len(needs)} rows do not fit a figure. Plot the data frame of `table()` instead.")
    legend = _drawn_looks(needs) if swept else None
    height = 2.3 if swept else 0.65 + _ROW_INCHES * len(needs)
    with style.panels(len(measures), height=height, legend=legend, ax=ax, sharey=not swept) as (figure, axes):
        for own, measure in zip(axes, measures, strict=True):
            if swept:
                _draw_lines(own, needs, measure, *swept)
            else:
                _draw_rows(own, needs, measure)
    return figure


def _measures(needs: Sequence[Need], y: str | None) -> list[str]:
    if y is None:
        peak = ["peak"] if has_unlike_limits(needs) else []
        energy = ["energy"] if any(need.energy.readings for need in needs) else []
        return ["minimum", *peak, *energy]
    if y not in _PANELS:
        raise InputError(f'y = "{y}" must be "least", "peak_power_w" or "energy_j".')
    return [_PANELS[y]]


def _title(needs: Sequence[Need], measure: str) -> str:
    return style.literal(_COST_TITLES.get(measure) or search_words.minimum_title(needs))


def _shown(values: Sequence[float], measure: str) -> np.ndarray:
    return np.array([words.in_dbm(value) if measure == "peak" else value for value in values])


def _mean_and_ends(need: Need, measure: str) -> np.ndarray:
    """A bound has no interval."""
    estimate = need.measure(measure).estimate
    estimate = Estimate(mean=estimate.mean) if need.is_bound else estimate
    return _shown([estimate.mean, estimate.low, estimate.high], measure)


def _label(need: Need, label: str, needs: Sequence[Need]) -> str:
    return f"{label} (average limit)" if need.limit_kind == "average" and has_unlike_limits(needs) else label


def _looks(needs: Sequence[Need]) -> dict[str, dict[str, Any]]:
    cases = dict.fromkeys(need.contender.case or "" for need in needs)
    return {case: style.line(number) for number, case in enumerate(cases)}


def _drawn_looks(needs: Sequence[Need]) -> dict[str, dict[str, Any]]:
    """A case without the searched setting has no line."""
    looks = _looks(needs)
    drawn = {need.contender.case: need for need in needs if need.contender.has_setting}
    return {_label(need, need.name, needs): looks[case] for case, need in drawn.items() if case}


def _swept_axis(needs: Sequence[Need]) -> tuple[str, SettingAxis] | None:
    """Return the swept setting, if only one varies and it is a number."""
    points = [need.contender.point for need in needs]
    varied = [key for key in points[0] if any(point[key] != points[0][key] for point in points)]
    if len(varied) != 1:
        return None
    axis = SettingAxis(varied[0], [point[varied[0]] for point in points])
    return (varied[0], axis) if axis.is_numeric else None


def _draw_rows(ax: Axes, needs: Sequence[Need], measure: str) -> None:
    """A row has the mean with its interval, a dot for each seed, and the rank at its end."""
    looks = _looks(needs)
    has_ranks = len(looks) > 1 and any(need.measure(measure).rank for need in needs)
    edge = ax.get_yaxis_transform()
    for row, need in enumerate(needs):
        look = looks[need.contender.case or ""]
        own = need.measure(measure)
        if not own.readings:
            reason = "needs none" if need.is_complete else search_words.minimum_cell(need)
            ax.text(0.02, row, reason, transform=edge, va="center", color="#555555", fontsize=7)
            continue
        values = _shown([reading.value for reading in own.readings.values()], measure)
        ax.plot(
            values, [row + 0.3] * len(values), ".", color=look["color"], markersize=2.5, markeredgewidth=0
        )
        mean, low, high = _mean_and_ends(need, measure)
        if need.is_bound and measure == "minimum":
            ax.annotate("≤", (mean, row), (-9, 0), textcoords="offset points", va="center")
        ax.hlines(row, low, high, color=look["color"])
        ax.plot(mean, row, look["marker"], color=look["color"], markersize=4)
        if has_ranks and own.rank:
            ax.annotate(str(own.rank), (1, row), (10, 0), edge, "offset points", va="center", ha="right")
    if has_ranks:
        ax.annotate("Rank", (1, 1), (10, 0), "axes fraction", "offset points", ha="right", fontsize=7)
    labels = [style.literal(_label(need, need.label, needs), 44) for need in needs]
    ax.set_yticks(range(len(needs)), labels)
    ax.set(ylim=(len(needs) - 0.5, -0.5), xlabel=_title(needs, measure))
    ax.tick_params(axis="y", length=0)
    ax.margins(x=0.08)
    if measure == "energy" and 0 < 10 * ax.dataLim.x0 < ax.dataLim.x1:
        ax.set_xscale("log")


def _draw_lines(ax: Axes, needs: Sequence[Need], measure: str, key: str, axis: SettingAxis) -> None:
    """A point that some seed did not reach is a gap, with a cross at the top. A bound is hollow."""
    for case, look in _looks(needs).items():
        own = [need for need in needs if (need.contender.case or "") == case and need.contender.has_setting]
        own.sort(key=lambda need: axis.place(need.contender.point[key]))
        places = np.array([axis.place(need.contender.point[key]) for need in own])
        means, lows, highs = np.array([_mean_and_ends(need, measure) for need in own]).reshape(-1, 3).T
        is_bound = np.array([need.is_bound for need in own], bool)
        ax.plot(places, means, **look)
        ax.plot(places[is_bound], means[is_bound], look["marker"], color=look["color"], mfc="white")
        ax.fill_between(places, lows, highs, color=look["color"], alpha=0.15, linewidth=0)
        missed = places[[not need.is_complete for need in own]]
        for place in missed:
            edge = ax.get_xaxis_transform()
            ax.plot(place, 1, "X", color=look["color"], ms=7, transform=edge, clip_on=False)
    ax.set(xlabel=style.literal(axis.title), ylabel=_title(needs, measure))
    axis.mark(ax)
    if measure == "energy" and ax.dataLim.y0 > 0:
        ax.set_yscale("log")


def plot_attempts(needs: Sequence[Need]) -> Figure:
    """Plot each reported run's final value. A line joins a seed's runs, and a cross marks a divergence."""
    record = needs[0].record
    points = list(by_point(needs).items())[:MAX_PANELS]
    looks = _looks(needs)
    scale = words.shown_scale(record.metric)
    options: dict[str, Any] = {"height": 2.3, "legend": _drawn_looks(needs), "sharex": True, "sharey": True}
    with style.panels(len(points), **options) as (figure, axes):
        for ax, (title, group) in zip(axes, points, strict=True):
            for need in (need for need in group if need.contender.has_setting):
                for walk in need.contender.walks:
                    attempts = sorted(walk.attempts, key=lambda attempt: attempt.step)
                    tried = np.array([need.scale.numbers[attempt.step] for attempt in attempts])
                    diverged = np.array([attempt.status == "diverged" for attempt in attempts])
                    finals = np.where(diverged, np.nan, np.array([one.final for one in attempts], float))
                    look = looks[need.contender.case or ""]
                    ax.plot(tried, scale * finals, linewidth=0.5, markersize=2.5, **look)
                    on_axis: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
                    ax.plot(tried[diverged], np.zeros(diverged.sum()), "X", color=look["color"], **on_axis)
            ax.axhline(scale * record.target, color="#555555", linewidth=0.8, zorder=1)
            x_title = words.setting_title(record.key, needs[0].scale.unit)
            ax.set(title=style.literal(title), xlabel=style.literal(x_title))
            ax.set_ylabel(words.metric_title(record.metric))
            if all(isinstance(value, int) for value in record.values):
                ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes[0].set_yscale("linear" if record.metric == "test_accuracy" else "log")
    return figure
