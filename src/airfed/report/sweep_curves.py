"""The statistics of a link and the designs of a swarm, against the value that was swept."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from airfed.analysis.labels import joined, point_traits, spoken, value_labels
from airfed.core.errors import InputError, suggest
from airfed.core.scales import scale_of
from airfed.report import style
from airfed.report.setting_axis import SettingAxis

_TITLES = {
    "aggregation_error": "Aggregation error (relative MSE)",
    "snr_db": "SNR of the aggregate (dB)",
    "channel_snr_db": "Mean SNR of a subcarrier (dB)",
    "outage": "Outage",
    "beam_gain_db": "Gain of the beam (dB)",
    "time_to_target_s": "Time to the target (s)",
    "energy_to_target_j": "Energy to the target (J)",
    "samples_per_second": "Samples per second",
    "samples_per_joule": "Samples per joule",
    "objective": "Samples arriving in a round",
    "error_floor": "Error floor",
}
_INFEASIBLE: dict[str, Any] = {"color": "k", "marker": "x", "linestyle": "", "markersize": 6}
_MOST_LABELS = 12


class _Lines:
    """Means over the seeds, by line and by place on the axis. A setting that a case lacks is None."""

    def __init__(self, points: pd.DataFrame, metrics: pd.DataFrame, x: str | None) -> None:
        swept = {str(key): points[key].dropna().tolist() for key in points if key != "seed"}
        if not swept:
            raise InputError(
                """A plot needs a sweep, such as --set "sweep.link.max_power=['0.5 W', '1 W']"."""
            )
        self.key = x or max(swept, key=lambda key: _suitability(swept[key]))
        if self.key not in swept:
            raise InputError(f'"{x}" is not swept. {suggest(self.key, swept)}')
        self.axis = SettingAxis(self.key, swept[self.key])
        places = np.array([np.nan if one is None else self.axis.place(one) for one in points[self.key]])
        self.labels = dict(zip(places[~np.isnan(places)], value_labels(swept[self.key]), strict=True))

        others = points[list(swept)].drop(columns=self.key).to_dict("index").values()
        names = [joined(traits) for traits in point_traits(list(others))]
        groups = metrics.groupby([np.array(names), places], sort=False, dropna=False)
        # A seed that misses the target must not drop out of the mean.
        self._means = groups.mean().mask(groups.count().lt(groups.size(), axis=0))
        if "aggregation_error" in metrics:
            # As in a run, the error is averaged before its logarithm is taken.
            with np.errstate(divide="ignore"):
                self._means["snr_db"] = -10 * np.log10(self._means["aggregation_error"])
        self.lines = {name: self._means.loc[name].sort_index() for name in dict.fromkeys(names)}

        # A case keeps its colour although those before it may have no radio.
        numbers = {name: number for number, name in enumerate(points.attrs.get("cases", ()))}
        unjoined: dict[str, Any] = {} if self.axis.is_numeric else {"linestyle": ""}
        self._looks = {name: style.line(numbers.get(name, n)) | unjoined for n, name in enumerate(self.lines)}
        self.legend = dict(self._looks) if len(self._looks) > 1 else {}
        if "feasible" in metrics and not metrics["feasible"].all():
            self.legend["Not feasible"] = _INFEASIBLE

    def plot(self, metrics: Sequence[str], x: str | None = None, ax: Axes | None = None) -> Figure:
        """`x` is a metric that stands for the swept value."""
        height = 2.4 if self.axis.is_numeric else 3.0
        with style.panels(len(metrics), height=height, legend=self.legend, ax=ax) as (figure, axes):
            for own, metric in zip(axes, metrics, strict=True):
                self.draw(own, x, metric)
                own.set_xlabel(_TITLES[x] if x else style.literal(self.axis.title, 36))
                if x is None:
                    self.axis.mark(own)
                    # A point that never reaches the target shows as a gap, also at an end of the axis.
                    own.update_datalim([(place, 1) for place in self.labels], updatey=False)
                    own.autoscale_view()
        return figure

    def draw(self, ax: Axes, x: str | None, y: str) -> None:
        """Draw one metric against another, or against the swept value."""
        for name, line in self.lines.items():
            across = np.asarray(line[x] if x else line.index)
            values = line[y].to_numpy()
            if x is None and np.isnan(across).all():
                ax.axhline(values[0], label=style.literal(name), **self._looks[name]).set_marker("")
            else:
                ax.plot(across, values, label=style.literal(name), **self._looks[name])
            if "feasible" in line and (infeasible := line["feasible"].to_numpy() < 1).any():
                ax.plot(across[infeasible], values[infeasible], **_INFEASIBLE)
        ax.set_ylabel(_TITLES[y])
        if self._spans_widely(y):
            ax.set_yscale("log", nonpositive="mask")
        if x and self._spans_widely(x):
            ax.set_xscale("log", nonpositive="mask")

    def _spans_widely(self, metric: str) -> bool:
        values = self._means[metric]
        return not metric.endswith("_db") and values.max() > 20 * values[values > 0].min()


def _suitability(values: list[Any]) -> tuple[bool, bool, int]:
    """The horizontal axis should vary, and be a number with many values."""
    count = len(set(value_labels(values)))
    return count > 1, scale_of(values) is not None, count


def plot_link(statistics: pd.DataFrame, x: str | None, y: str | None, ax: Axes | None) -> Figure:
    points, metrics = statistics.select_dtypes(exclude="number"), statistics.filter(list(_TITLES))
    usual = [name for name in ("aggregation_error", "outage", "beam_gain_db") if name in metrics]
    if y not in (None, "snr_db", *usual):
        raise InputError(f'y = "{y}" must be one of: {", ".join(["snr_db", *usual])}.')
    panels = [y] if y else usual if ax is None else usual[:1]
    # The aggregate's SNR is the inverse of the error, so as `x` it would give each scheme the same line.
    if x not in ("snr_db", "channel_snr_db"):
        return _Lines(points, metrics, x).plot(panels, None, ax)
    lines = _Lines(points, metrics, _key_that_sets(statistics["channel_snr_db"], points))
    return lines.plot(panels, "channel_snr_db", ax)


def _key_that_sets(snr_db: pd.Series, points: pd.DataFrame) -> str:
    """Return the swept setting along which the SNR takes most values."""
    texts = points.map(repr).assign(_all="")
    keys = [key for key in points if key not in ("seed", "case")]
    counts = {
        key: snr_db.round(6).groupby([texts[other] for other in texts.drop(columns=key)]).nunique().max()
        for key in keys
    }
    if max(counts.values(), default=1) < 2:
        raise InputError('x = "snr_db" needs a sweep that changes the SNR, such as one of link.max_power.')
    return max(counts, key=counts.__getitem__)


def _of_designs(designs: Sequence[Mapping[str, Any]], x: str | None) -> tuple[_Lines, str, str]:
    """Return the lines, with the metrics of time and energy that they have."""
    points = [({"case": one["case"]} if one["case"] else {}) | one["point"] for one in designs]
    metrics = pd.DataFrame(map(dict, designs)).filter([*_TITLES, "feasible"]).astype(float)
    lines = _Lines(pd.DataFrame(points, dtype=object), metrics, x)
    if metrics["time_to_target_s"].notna().any():
        return lines, "time_to_target_s", "energy_to_target_j"
    return lines, "samples_per_second", "samples_per_joule"


def plot_designs(designs: Sequence[Mapping[str, Any]], x: str | None) -> Figure:
    lines, time, energy = _of_designs(designs, x)
    seeks_the_floor = any(one["goal"] and one["goal"]["name"] == "error-floor" for one in designs)
    return lines.plot([time, energy, "error_floor" if seeks_the_floor else "objective"])


def plot_trade_off(designs: Sequence[Mapping[str, Any]], x: str | None) -> Figure:
    lines, time, energy = _of_designs(designs, x)
    with style.panels(height=2.7, legend=lines.legend) as (figure, [ax]):
        lines.draw(ax, time, energy)
        ax.set_xlabel(_TITLES[time])
        ax.margins(0.15)
        if len(lines.labels) * len(lines.lines) <= _MOST_LABELS:
            ax.set_title(style.literal(f"Labels: {spoken(lines.key)}"), loc="left")
            _label_points(ax, lines, time, energy)
    return figure


def _label_points(ax: Axes, lines: _Lines, time: str, energy: str) -> None:
    """Points that coincide share a label."""
    ax.autoscale_view()
    to_axes = (ax.transScale + ax.transLimits).transform
    labels: dict[tuple[float, float], list[str]] = {}
    for line in lines.lines.values():
        for place, row in line[line.index.notna()].dropna(subset=[time, energy]).iterrows():
            spot = (row[time], row[energy])
            near = (one for one in labels if np.hypot(*(to_axes(one) - to_axes(spot))) < 0.05)
            labels.setdefault(next(near, spot), []).append(lines.labels[place])
    for spot, names in labels.items():
        text = style.literal(", ".join(dict.fromkeys(names)), 24)
        ax.annotate(text, spot, (4, 3), textcoords="offset points", size=6.5)
