"""A figure of series: its panels, scales, limits and legend."""

import collections
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from airfed.analysis import targets
from airfed.analysis.finals import is_of_a_network, lacks, metrics_of, own_metrics, require_metric
from airfed.analysis.metrics import ERRORS, LOSSES, PRIVACY, SHARES, split_part
from airfed.analysis.series import Curve, Series, distinct
from airfed.core.errors import AirfedWarning, InputError, suggest
from airfed.core.groups import grouped
from airfed.experiments.figures import PlotSettings
from airfed.experiments.targets import TO_TARGET
from airfed.report import gallery, inset, style, words
from airfed.report.arrangement import Line, Panel, arrange, settings_of
from airfed.report.curves import OverRounds
from airfed.report.distributions import Distribution
from airfed.report.final_curves import OverSetting

MAX_PANELS = 24

_LOGARITHMIC = (*LOSSES, *ERRORS, *PRIVACY, "test_error")
_LOGARITHMIC_FROM = 100
"""The ratio of the largest final value to the smallest."""

_TIMES = {"total_time_s", "time_to_target_s"}
_PLAIN = {"linestyle": "", "marker": ""}

Drawer = OverRounds | OverSetting | Distribution


def _warn(message: str) -> None:
    warnings.warn(message, AirfedWarning, stacklevel=4)


def plot(
    series: Sequence[Series],
    settings: PlotSettings,
    y: str,
    ax: Axes | None = None,
    tell: Callable[[str], None] = _warn,
) -> Figure:
    require_metric(series, y)
    metrics, keys = metrics_of(series), settings_of(series)
    is_total = y in TO_TARGET and settings.kind == "line"
    if is_total and settings.x == "round" and (x := gallery.axis_for_totals(series)):
        settings = settings.model_copy(update={"x": x})
    if settings.x in TO_TARGET or (is_total and settings.x in metrics):
        raise InputError(
            "A cost to the target is one value for a run. Draw it as y, against a setting or the case."
        )
    if settings.x not in metrics | keys:
        advice = suggest(settings.x, metrics | {key for one in series for key in one.traits})
        raise InputError(f'These runs have no metric "{settings.x}", and no such setting. {advice}')
    if ax is not None and settings.panels:
        raise InputError("ax takes one panel. Leave panels out, and pick the runs for each with `where`.")
    is_setting = settings.x in keys and settings.x not in metrics
    panels = arrange(series, settings, one_panel=ax is not None)
    if len(panels) > MAX_PANELS:
        tell(f"Only {MAX_PANELS} of {len(panels)} panels are drawn. `Results.where` picks runs for others.")
    panels = panels[:MAX_PANELS]
    drawer: Drawer = OverRounds(y, settings.x, settings.bands)
    if settings.kind == "cdf":
        drawer = Distribution.of(y, own_metrics(series))
    elif is_setting:
        drawer = OverSetting(y, settings.x, settings.bands, _lines(panels))
    if absent := _absent(_lines(panels), drawer, y):
        tell(f"Not drawn, since they have no values on these axes: {'; '.join(absent)}.")
    return draw(panels, drawer, settings, ax)


def _absent(lines: Sequence[Line], drawer: Drawer, metric: str) -> list[str]:
    """The error-free link, for one, has no energy. But nobody looks for a star's staleness."""
    absent = []
    for label, alike in grouped((line.label, line) for line in lines).items():
        is_expected = is_of_a_network(metric) and all(
            lacks(one, metric) for line in alike for one in line.series
        )
        if not (is_expected or any(map(drawer.has_values, alike))):
            absent.append(label or alike[0].series[0].label)
    return absent


def draw(panels: Sequence[Panel], drawer: Drawer, settings: PlotSettings, ax: Axes | None = None) -> Figure:
    lines = _lines(panels)
    legend = _legend_looks(lines, drawer) if settings.legend else None
    has_names_on_x = isinstance(drawer, OverSetting) and not drawer.is_numeric
    height = (2.3 if len(panels) <= 3 else 2.0) + (0.5 if has_names_on_x else 0)
    canvas = style.panels(len(panels), height=height, legend=legend, ax=ax, sharex=True, sharey=True)
    with canvas as (figure, axes):
        for own, panel in zip(axes, panels, strict=True):
            for index, line in enumerate(panel.lines):
                drawer.draw(own, line, index)
            _mark_target(own, panel, drawer.y)
            if panel.title:
                own.set_title(style.literal(panel.title))
        _scale(axes, lines, drawer, settings)
        _title_axes(axes, drawer, settings, [one for line in lines for one in line.series])
        if _wants_inset(axes[0], drawer, settings):
            scale = words.shown_scale(drawer.y)
            for own, panel in zip(axes, panels, strict=True):
                means = [(line, drawer.means(line)) for line in panel.lines]
                shown = [(line, _scaled(curve, scale, settings.bands)) for line, curve in means]
                inset.add(own, shown, is_asked_for=bool(settings.inset))
    return figure


def _scaled(curve: Curve, scale: float, bands: bool) -> Curve:
    low, high = (curve.low, curve.high) if bands else (curve.y, curve.y)
    return Curve(curve.x, scale * curve.y, scale * low, scale * high)


def _mark_target(ax: Axes, panel: Panel, y: str) -> None:
    runs = [series.runs[0] for line in panel.lines for series in line.series]
    for target in filter(None, {run.settings.get("target") for run in runs if run._learning_metric == y}):
        ax.axhline(words.shown_scale(y) * target, color="#555555", linewidth=0.6, zorder=1)


def _lines(panels: Sequence[Panel]) -> list[Line]:
    return [line for panel in panels for line in panel.lines]


def _scale(axes: Sequence[Axes], lines: Sequence[Line], drawer: Drawer, settings: PlotSettings) -> None:
    """All panels share their axes, so the first one's limits serve for all."""
    first = axes[0]
    for ax in axes:
        drawer.mark_x(ax)
    if settings.xscale == "log" and min(ax.dataLim.x0 for ax in axes) < 0:
        raise InputError(f'xscale = "log" cannot show the values of {drawer.x} that lie below zero.')
    if settings.xscale and settings.xscale != first.get_xscale():
        first.set_xscale(settings.xscale)
    values = [value for line in lines for value in drawer.means(line).y if not math.isnan(value)]
    is_wide = isinstance(drawer, OverSetting) and 0 < _LOGARITHMIC_FROM * min(values, default=0) < max(values)
    _, plain = split_part(drawer.y)
    suits_log = plain in _LOGARITHMIC or (is_wide and (drawer.y == "test_error" or drawer.y not in SHARES))
    # Rounding can take a gap below zero. A loss of the user's may really be there.
    suits_log = suits_log and (drawer.y == "loss_gap" or min(values, default=0) >= 0)
    has_positive = any(ax.dataLim.y1 > 0 for ax in axes)
    first.set_yscale(settings.yscale or ("log" if suits_log and has_positive else "linear"))
    if isinstance(drawer, OverRounds):
        drawer.limit_y(first, lines)
    if drawer.y in SHARES:
        low, high = first.get_ylim()
        first.set_ylim(max(low, 0), min(high, 100))
    if isinstance(drawer, Distribution) and first.get_yscale() == "linear":
        first.set_ylim(-0.02, 1.02)
    if settings.xlim:
        first.set_xlim(*settings.xlim)
    if settings.ylim:
        first.set_ylim(*settings.ylim)


def _title_axes(
    axes: Sequence[Axes], drawer: Drawer, settings: PlotSettings, series: Sequence[Series]
) -> None:
    """Only the outer panels are titled. The user's own titles may hold mathematics, such as $P$."""
    usual = drawer.x_title if isinstance(drawer, OverSetting) else words.metric_title(drawer.x, series)
    x_title = style.literal(usual) if settings.xlabel is None else settings.xlabel
    y_title = (
        style.literal(words.metric_title(drawer.y, series)) if settings.ylabel is None else settings.ylabel
    )
    columns = style.count_columns(len(axes))
    for number, ax in enumerate(axes):
        if number % columns == 0:
            ax.set_ylabel(y_title)
        if number + columns >= len(axes):
            ax.set_xlabel(x_title)
            ax.tick_params(labelbottom=True)


def _wants_inset(ax: Axes, drawer: Drawer, settings: PlotSettings) -> bool:
    if settings.inset is not None:
        return settings.inset
    shares_x = drawer.x == "round" or (isinstance(drawer, OverSetting) and drawer.is_numeric)
    return drawer.y == "test_accuracy" and shares_x and ax.get_yscale() == "linear" and not settings.ylim


def _legend_looks(lines: Sequence[Line], drawer: Drawer) -> dict[str, dict[str, Any]]:
    by_label = grouped((line.label, line) for line in lines)
    timed = [line for line in lines if line.series[0].records("time_s")]
    on_the_air = {line.label for line in timed if line.series[0].time_is_airtime}
    if not {drawer.x, drawer.y} & _TIMES or on_the_air == {line.label for line in timed}:
        on_the_air = set()
    looks = {}
    for label, alike in by_label.items():
        if not any(map(drawer.has_values, alike)):
            continue
        series = distinct([one for line in alike for one in line.series])
        # A CDF has no crosses to explain.
        cross = "" if isinstance(drawer, Distribution) else "✖ "
        is_to_target = bool({drawer.x, drawer.y} & TO_TARGET.keys())
        text = label + (_misses(series, cross) if is_to_target else _caveat(series, cross))
        if label in on_the_air:
            text += " (airtime only)"
        if label:
            looks[text] = alike[0].look
        elif text:
            # On an axis of cases, each has a colour of its own, and the remark is on none of them.
            looks[text.strip()] = _PLAIN if drawer.x == "case" else alike[0].look
    return looks


def _misses(series: Sequence[Series], cross: str) -> str:
    missed, ended = sum(map(targets.misses, series)), sum(len(targets.judged(one)) for one in series)
    return f" ({cross}{missed} of {ended} miss the target)" if missed else ""


def _caveat(series: Sequence[Series], cross: str) -> str:
    runs = [run for one in series for run in one.runs]
    counts = collections.Counter(run.status for run in runs if run.status != "completed")
    phrases = []
    for status, count in counts.items():
        mark = cross if status == "diverged" else ""
        phrases.append(f"{mark}{count} of {len(runs)} {status}" if len(runs) > 1 else f"{mark}{status}")
    return f" ({', '.join(phrases)})" if phrases else ""
