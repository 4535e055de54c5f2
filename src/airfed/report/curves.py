"""Learning curves: the mean over seeds with its interval, and each run that did not finish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from airfed.analysis.series import POOLED, Curve, Series
from airfed.report import words
from airfed.report.arrangement import Line
from airfed.store.run import Run

_CROSS_SPACING = 0.06
"""As a share of the axes' height."""


@dataclass(frozen=True)
class OverRounds:
    """Draws one metric against another, round by round."""

    y: str
    x: str
    bands: bool = True

    def means(self, line: Line) -> Curve:
        return line.series[0].mean_curve(self.x, self.y)

    def has_values(self, line: Line) -> bool:
        series = line.series[0]
        return any(
            len(series.curve(run, self.x, self.y)) or self._has_cross(series, run) for run in series.runs
        )

    def draw(self, ax: Axes, line: Line, index: int) -> None:
        series = line.series[0]
        scale = words.shown_scale(self.y)
        mean = self.means(line)
        if len(mean):
            ax.plot(mean.x, scale * mean.y, markevery=marks(mean, index), label=line.label, **line.look)
        if self.bands and len(mean) and len(series.pooled) > 1:
            low, high = scale * mean.low, scale * mean.high
            ax.fill_between(mean.x, low, high, color=line.look["color"], alpha=0.18, linewidth=0)
        for run in series.runs:
            if run.status in POOLED:
                continue
            curve = series.curve(run, self.x, self.y)
            width = 0.6 if len(series.runs) > 1 else None
            ax.plot(curve.x, scale * curve.y, markevery=marks(curve, index), linewidth=width, **line.look)
            if self._has_cross(series, run):
                draw_cross(ax, series.curve(run, self.x, "round").x[-1], line.look["color"])

    def mark_x(self, ax: Axes) -> None:
        if self.x == "round":
            ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        elif 0 < 1000 * ax.dataLim.x0 < ax.dataLim.x1:
            ax.set_xscale("log")

    def limit_y(self, ax: Axes, lines: Sequence[Line]) -> None:
        if ax.get_yscale() == "log":
            # A diverging run must not flatten all the others.
            values = words.shown_scale(self.y) * np.concatenate([self.means(line).y for line in lines])
            if (values > 0).any():
                low, high = ax.get_ylim()
                ax.set_ylim(max(low, values[values > 0].min() / 2), min(high, 10 * values.max()))
        elif words.shown_scale(self.y) == 100:
            ax.set_ylim(0, 100)

    def _has_cross(self, series: Series, run: Run) -> bool:
        measured = "test_accuracy" if self.y == "test_error" else self.y
        is_measured = measured in series.frames[run.settings["seed"]]
        return run.status == "diverged" and is_measured and len(series.curve(run, self.x, "round")) > 0


def draw_cross(ax: Axes, x: float, colour: str, height: int = 0) -> None:
    """Mark a missing value, such as a divergence, on the lower or the upper edge."""
    # Several cases may miss a target at one point, and none may hide another.
    taken = sum(line.get_gid() == f"missed at {x}" for line in ax.lines)
    look: dict[str, Any] = {
        "color": colour,
        "ms": 7,
        "clip_on": False,
        "zorder": 5,
        "gid": f"missed at {x}" if height else None,
    }
    ax.plot(x, height - _CROSS_SPACING * taken, "X", transform=ax.get_xaxis_transform(), **look)


def marks(curve: Curve, index: int) -> list[int]:
    """Return a few points to mark, staggered so that lines on top of each other stay apart."""
    stride = max(1, math.ceil(len(curve) / 8))
    return list(range(index % stride, len(curve), stride))
