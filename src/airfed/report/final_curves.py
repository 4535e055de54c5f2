"""The final value of a metric against a setting."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from airfed.analysis import targets
from airfed.analysis.finals import final_mean
from airfed.analysis.series import Curve, Series
from airfed.experiments.targets import TO_TARGET
from airfed.report import style, words
from airfed.report.arrangement import Line
from airfed.report.curves import draw_cross
from airfed.report.setting_axis import SettingAxis

_SHIFT = 0.6
"""The room that the lines of one name share on an axis of names."""


class OverSetting:
    """A diverged seed counts as chance accuracy. Under any other metric it leaves a gap in its line."""

    def __init__(self, y: str, x: str, bands: bool, lines: Sequence[Line]) -> None:
        self.y = y
        self.x = x
        self.bands = bands
        drawn = [series for line in lines for series in line.series]
        if x == "case":
            drawn.sort(key=lambda series: series.runs[0]._case_number)
        values = map(self._value, drawn)
        self._axis = SettingAxis(x, [value for value in values if value is not None])
        self._labels = list(dict.fromkeys(line.label for line in lines))
        self.is_numeric = self._axis.is_numeric
        self.x_title = "" if x == "case" else self._axis.title

    def means(self, line: Line) -> Curve:
        placed = [series for series in line.series if series.setting(self.x) is not None]
        points = sorted((self._place(series, line), *self._final(series)) for series in placed)
        return Curve(*np.array(points, float).reshape(-1, 4).T)

    def has_values(self, line: Line) -> bool:
        return any(
            self._is_crossed(series) or not math.isnan(self._final(series)[0]) for series in line.series
        )

    def draw(self, ax: Axes, line: Line, index: int) -> None:
        if self.x == "case" and len(self._labels) == 1:
            # With nothing else to distinguish, each case keeps its own colour.
            for series in line.series:
                self._draw(ax, replace(line, series=[series], look=style.line(series.runs[0]._case_number)))
        else:
            self._draw(ax, line)

    def _draw(self, ax: Axes, line: Line) -> None:
        scale = words.shown_scale(self.y)
        curve = self.means(line)
        if not len(curve):
            # The error-free link has no power, and is the same at every one.
            level = self._final(line.series[0])[0]
            ax.axhline(scale * level, label=line.label, **line.look).set_marker("")
            return
        look: dict[str, Any] = line.look if self.is_numeric else line.look | {"linestyle": ""}
        ax.plot(curve.x, scale * curve.y, label=line.label, **look)
        if self.bands:
            self._draw_intervals(ax, curve, line)
        for series in line.series:
            if self._is_crossed(series) and series.setting(self.x) is not None:
                draw_cross(ax, self._place(series, line), line.look["color"], height=int(self.y in TO_TARGET))

    def _is_crossed(self, series: Series) -> bool:
        return bool(targets.misses(series) if self.y in TO_TARGET else series.diverged)

    def mark_x(self, ax: Axes) -> None:
        self._axis.mark(ax)

    def _draw_intervals(self, ax: Axes, curve: Curve, line: Line) -> None:
        low, high = words.shown_scale(self.y) * np.array([curve.low, curve.high])
        if self.is_numeric and len(curve) > 1:
            ax.fill_between(curve.x, low, high, color=line.look["color"], alpha=0.15, linewidth=0)
        else:
            ax.vlines(curve.x, low, high, color=line.look["color"], linewidth=0.9)

    def _final(self, series: Series) -> tuple[float, float, float]:
        final = final_mean(series, self.y)
        return final.mean, final.low, final.high

    def _value(self, series: Series) -> Any:
        return series.name if self.x == "case" else series.setting(self.x)

    def _place(self, series: Series, line: Line) -> float:
        place = self._axis.place(self._value(series))
        if self.is_numeric:
            return place
        return place + _SHIFT * ((self._labels.index(line.label) + 0.5) / len(self._labels) - 0.5)
