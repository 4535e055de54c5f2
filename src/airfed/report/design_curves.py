"""The designs of a sweep: against the value that was swept, and their energy against their time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from airfed.analysis.labels import joined, point_traits, spoken, value_labels
from airfed.core.errors import InputError
from airfed.report import style
from airfed.report.legends import Legend
from airfed.report.setting_axis import SettingAxis, horizontal_key

_TO_TARGET = {"time_to_target_s": "Time to the target (s)", "energy_to_target_j": "Energy to the target (J)"}
_BY_SAMPLES = {"samples_per_second": "Samples per second", "samples_per_joule": "Samples per joule"}
_ARRIVING = {"objective": "Samples arriving in a round"}
_FLOOR = {"error_floor": "Error floor"}
_INFEASIBLE: dict[str, Any] = {"color": "k", "marker": "x", "linestyle": "", "markersize": 6}
_MOST_LABELS = 12


class _Curves:
    """The designs' figures by line and by place on the axis, averaged over seeds."""

    def __init__(self, designs: Sequence[Mapping[str, Any]], x: str | None) -> None:
        points = [({"case": one["case"]} if one["case"] else {}) | one["point"] for one in designs]
        keys = [key for key in (points[0] if points else ()) if key != "seed"]
        if not keys:
            raise InputError(
                """A plot of designs needs a sweep, such as --set 'sweep.link.max_power=["0.5 W", "1 W"]'."""
            )
        swept = {key: [point[key] for point in points] for key in keys}
        x = self.key = horizontal_key(swept, x)
        self.axis = SettingAxis(x, swept[x])
        places = [self.axis.place(value) for value in swept[x]]
        self.labels = dict(zip(places, value_labels(swept[x]), strict=True))

        others = [{key: point[key] for key in keys if key != x} for point in points]
        names = [joined(traits) for traits in point_traits(others)]
        columns = [*_TO_TARGET, *_BY_SAMPLES, *_ARRIVING, *_FLOOR, "feasible"]
        figures = pd.DataFrame(
            [[one[key] for key in columns] for one in designs], columns=columns, dtype=float
        )
        # A seed that misses the target must not drop out of the mean.
        groups = figures.groupby([np.array(names), np.array(places)], sort=False)
        means = groups.mean().mask(groups.count().lt(groups.size(), axis=0))
        self.lines = {name: means.loc[name].sort_index() for name in dict.fromkeys(names)}
        self.costs = _TO_TARGET if figures["time_to_target_s"].notna().any() else _BY_SAMPLES
        seeks_the_floor = any(one["goal"] and one["goal"]["name"] == "error-floor" for one in designs)
        self.panels = self.costs | (_FLOOR if seeks_the_floor else _ARRIVING)

        unjoined: dict[str, Any] = {} if self.axis.is_numeric else {"linestyle": ""}
        self.looks = {name: style.line(index) | unjoined for index, name in enumerate(self.lines)}
        self._has_infeasible = not figures["feasible"].all()

    def legend(self, panels: int) -> Legend:
        looks = dict(self.looks) if len(self.looks) > 1 else {}
        if self._has_infeasible:
            looks["Not feasible"] = _INFEASIBLE
        return Legend(looks, panels)

    def draw(self, ax: Axes, x: str | None, y: str) -> None:
        """Draw one figure against another, or against the swept value."""
        for name, line in self.lines.items():
            across = line[x].to_numpy() if x else line.index.to_numpy()
            values = line[y].to_numpy()
            ax.plot(across, values, **self.looks[name])
            infeasible = line["feasible"].to_numpy() < 1
            if infeasible.any():
                ax.plot(across[infeasible], values[infeasible], **_INFEASIBLE)
        if self._spans_widely(y):
            ax.set_yscale("log", nonpositive="mask")
        if x and self._spans_widely(x):
            ax.set_xscale("log", nonpositive="mask")

    def _spans_widely(self, figure: str) -> bool:
        values = pd.concat(line[figure] for line in self.lines.values())
        return bool(values.max() > 20 * values[values > 0].min())


def plot_sweep(designs: Sequence[Mapping[str, Any]], x: str | None) -> Figure:
    curves = _Curves(designs, x)
    legend = curves.legend(len(curves.panels))
    height = 2.3 if curves.axis.is_numeric else 3.0
    with style.panels(len(curves.panels), height=height, legend_height=legend.height) as (figure, axes):
        for ax, (key, title) in zip(axes, curves.panels.items(), strict=True):
            curves.draw(ax, None, key)
            ax.set(xlabel=style.literal(curves.axis.title, 36), ylabel=title)
            curves.axis.mark(ax)
            # A point that never reaches the target shows as a gap, also at an end of the axis.
            ax.update_datalim([(place, 1) for place in curves.labels], updatey=False)
            ax.autoscale_view()
        legend.put_below(figure, axes)
    return figure


def plot_trade_off(designs: Sequence[Mapping[str, Any]], x: str | None) -> Figure:
    curves = _Curves(designs, x)
    time, energy = curves.costs
    legend = curves.legend(1)
    with style.panels(height=2.7, legend_height=legend.height) as (figure, [ax]):
        curves.draw(ax, time, energy)
        ax.set(xlabel=curves.costs[time], ylabel=curves.costs[energy])
        ax.margins(0.15)
        if len(curves.labels) * len(curves.lines) <= _MOST_LABELS:
            ax.set_title(style.literal(f"Labels: {spoken(curves.key)}"), loc="left")
            _label_points(ax, curves, time, energy)
        legend.put_below(figure, [ax])
    return figure


def _label_points(ax: Axes, curves: _Curves, time: str, energy: str) -> None:
    """Points that lie on one another share a label."""
    ax.autoscale_view()
    to_axes = ax.transScale + ax.transLimits
    labels: dict[tuple[float, float], list[str]] = {}
    for line in curves.lines.values():
        for place, row in line.dropna(subset=[time, energy]).iterrows():
            spot = (row[time], row[energy])
            near = (
                one for one in labels if np.hypot(*(to_axes.transform(one) - to_axes.transform(spot))) < 0.05
            )
            labels.setdefault(next(near, spot), []).append(curves.labels[place])
    for spot, names in labels.items():
        text = style.literal(", ".join(dict.fromkeys(names)), 24)
        ax.annotate(text, spot, (4, 3), textcoords="offset points", size=6.5)
