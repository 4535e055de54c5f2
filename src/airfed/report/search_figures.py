"""The figures of a search: what each case needs, and the runs that show it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from airfed.analysis.needs import Need, by_point
from airfed.core.errors import InputError
from airfed.report import search_words, style, words
from airfed.report.figures import MAX_PANELS
from airfed.report.setting_axis import SettingAxis

_ROW_INCHES = 0.2
_MOST_ROWS = 120


@dataclass(frozen=True)
class _Measure:
    """One panel's quantity."""

    title: str
    by_seed: Callable[[Need], dict[int, float]]
    mean: Callable[[Need], tuple[float, float]]
    rank: Callable[[Need], int | None]
    is_energy: bool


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


def _measures(needs: Sequence[Need], y: str | None) -> list[_Measure]:
    title = search_words.least_title(needs[0].record)
    least = _Measure(title, lambda one: one.least, lambda one: one.mean, lambda one: one.rank, False)
    energy = _Measure(
        "Energy spent there (J)",
        lambda one: one.energies,
        lambda one: one.energy,
        lambda one: one.energy_rank,
        True,
    )
    if y is None:
        return [least, energy] if any(need.energies for need in needs) else [least]
    if y not in ("least", "energy_j"):
        raise InputError(f'y = "{y}" must be "least" or "energy_j".')
    return [least if y == "least" else energy]


def _looks(needs: Sequence[Need]) -> dict[str, dict[str, Any]]:
    cases = dict.fromkeys(need.contender.case or "" for need in needs)
    return {case: style.line(number) for number, case in enumerate(cases)}


def _drawn_looks(needs: Sequence[Need]) -> dict[str, dict[str, Any]]:
    """A case without the searched setting has no line."""
    drawn = {need.contender.case for need in needs if need.contender.has_setting}
    return {case: look for case, look in _looks(needs).items() if case in drawn}


def _swept_axis(needs: Sequence[Need]) -> tuple[str, SettingAxis] | None:
    """Return the swept setting, if only one varies and it is a number."""
    points = [need.contender.point for need in needs]
    varied = [key for key in points[0] if any(point[key] != points[0][key] for point in points)]
    if len(varied) != 1:
        return None
    axis = SettingAxis(varied[0], [point[varied[0]] for point in points])
    return (varied[0], axis) if axis.is_numeric else None


def _draw_rows(ax: Axes, needs: Sequence[Need], measure: _Measure) -> None:
    """A row has the mean with its interval, a dot for each seed, and the rank at its end."""
    looks = _looks(needs)
    for row, need in enumerate(needs):
        look = looks[need.contender.case or ""]
        mean, margin = measure.mean(need)
        edge = ax.get_yaxis_transform()
        if math.isnan(mean) or not (need.contender.has_setting or measure.is_energy):
            ax.text(0.02, row, _why_empty(need), transform=edge, va="center", color="#555555", fontsize=7)
            continue
        values = list(measure.by_seed(need).values())
        ax.plot(
            values, [row + 0.3] * len(values), ".", color=look["color"], markersize=2.5, markeredgewidth=0
        )
        if need.is_bound and not measure.is_energy:
            ax.annotate("≤", (mean, row), (-9, 0), textcoords="offset points", va="center")
        elif mean - margin > 0 or not measure.is_energy:
            ax.hlines(row, mean - margin, mean + margin, color=look["color"])
        ax.plot(mean, row, look["marker"], color=look["color"], markersize=4)
        if measure.rank(need) and len(looks) > 1:
            ax.text(1.07, row, str(measure.rank(need)), transform=edge, va="center", ha="right")
    if len(looks) > 1:
        ax.text(1.07, 1, "Rank", transform=ax.transAxes, va="bottom", ha="right", fontsize=7)
    ax.set_yticks(range(len(needs)), [style.literal(need.label, 44) for need in needs])
    ax.set(ylim=(len(needs) - 0.5, -0.5), xlabel=style.literal(measure.title))
    ax.tick_params(axis="y", length=0)
    ax.margins(x=0.08)
    if measure.is_energy and 0 < 10 * ax.dataLim.x0 < ax.dataLim.x1:
        ax.set_xscale("log")
        ax.xaxis.set_minor_locator(NullLocator())


def _why_empty(need: Need) -> str:
    if not need.is_complete:
        return f"reached by {len(need.reached)} of {len(need.contender.walks)} seeds"
    return "needs none"


def _draw_lines(ax: Axes, needs: Sequence[Need], measure: _Measure, key: str, axis: SettingAxis) -> None:
    """A point that some seed did not reach is a gap, with a cross at the top. A bound is hollow."""
    for case, look in _looks(needs).items():
        own = [need for need in needs if (need.contender.case or "") == case and need.contender.has_setting]
        own.sort(key=lambda need: axis.place(need.contender.point[key]))
        places = np.array([axis.place(need.contender.point[key]) for need in own])
        means, margins = np.array([measure.mean(need) for need in own]).reshape(-1, 2).T
        is_bound = np.array([need.is_bound for need in own], bool)
        ax.plot(places, means, **look)
        ax.plot(places[is_bound], means[is_bound], look["marker"], color=look["color"], mfc="white")
        ax.fill_between(
            places, means - margins, means + margins, color=look["color"], alpha=0.15, linewidth=0
        )
        missed = places[[not need.is_complete for need in own]]
        for place in missed:
            edge = ax.get_xaxis_transform()
            ax.plot(place, 1, "X", color=look["color"], ms=7, transform=edge, clip_on=False)
    ax.set(xlabel=style.literal(axis.title), ylabel=style.literal(measure.title))
    axis.mark(ax)
    energies = [need.energy[0] for need in needs if need.energy[0] > 0]
    if measure.is_energy and energies:
        ax.set(yscale="log", ylim=(min(energies) / 3, 3 * max(energies)))


def plot_attempts(needs: Sequence[Need]) -> Figure:
    """Plot each reported run's final value. A line joins the runs of one seed."""
    record = needs[0].record
    points = list(by_point(needs).items())[:MAX_PANELS]
    looks = _looks(needs)
    scale = words.shown_scale(record.metric)
    if_diverged = 0 if record.metric == "test_accuracy" else math.nan
    options: dict[str, Any] = {"height": 2.3, "legend": _drawn_looks(needs), "sharex": True, "sharey": True}
    with style.panels(len(points), **options) as (figure, axes):
        for ax, (title, group) in zip(axes, points, strict=True):
            for need in (need for need in group if need.contender.has_setting):
                for walk in need.contender.walks:
                    attempts = sorted(walk.attempts, key=lambda attempt: attempt.step)
                    finals = [if_diverged if one.status == "diverged" else one.final for one in attempts]
                    tried = [record.numbers[attempt.step] for attempt in attempts]
                    look = looks[need.contender.case or ""]
                    ax.plot(tried, scale * np.array(finals, float), linewidth=0.5, markersize=2.5, **look)
            ax.axhline(scale * record.target, color="#555555", linewidth=0.8, zorder=1)
            x_title = words.setting_title(record.key, record.unit)
            ax.set(title=style.literal(title), xlabel=style.literal(x_title))
            ax.set_ylabel(words.metric_title(record.metric))
            if all(isinstance(value, int) for value in record.values):
                ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes[0].set_yscale("linear" if record.metric == "test_accuracy" else "log")
    return figure
