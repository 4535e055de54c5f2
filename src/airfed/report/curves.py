"""Learning curves: the mean over seeds with its interval, and each run that did not finish."""

import collections
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from airfed.analysis.series import POOLED, Curve, Series
from airfed.report import style
from airfed.store.run import Run

MAX_PANELS = 24
_FEW_PANELS = 4

AXIS_LABELS = {
    "round": "Round",
    "total_channel_uses": "Channel uses",
    "total_time_s": "Time on the link (s)",
    "total_energy_j": "Energy of all devices (J)",
    "test_accuracy": "Test accuracy (%)",
    "test_loss": "Test loss",
    "train_loss": "Training loss",
    "loss": "Loss on all training data",
    "loss_gap": "Loss gap",
    "arrivals": "Updates that arrived",
    "snr_db": "SNR of the aggregate (dB)",
}
_LOGARITHMIC = ("train_loss", "test_loss", "loss", "loss_gap", "relative_noise", "noise_variance")

Panel = tuple[str, list[tuple[str, Series]]]
"""A title, and the label and series of each line."""


def arrange(series: Sequence[Series]) -> list[Panel]:
    """Put few series into one panel, and many into one panel for each value of their leading settings."""
    groups: dict[str, list[tuple[str, Series]]] = collections.defaultdict(list)
    for one in series:
        split = len(series) > style.LINES_IN_A_PANEL and len(one.parts) > 1
        if split:
            groups[", ".join(one.parts[:-1])].append((one.parts[-1], one))
        else:
            groups[""].append((one.label, one))
    size = style.LINES_IN_A_PANEL
    return [
        (title, lines[i : i + size]) for title, lines in groups.items() for i in range(0, len(lines), size)
    ]


def plot(panels: Sequence[Panel], y: str, x: str) -> Figure:
    panels = panels[:MAX_PANELS]
    legends = [_legend_labels(lines, y, x) for _, lines in panels]
    # Drawing one legend again for each of many panels would take longer than the curves do.
    share_legend = len(panels) > _FEW_PANELS and all(labels == legends[0] for labels in legends)
    legend_lines = max(sum(1 + len(label) // 36 for label, _ in lines) for _, lines in panels)
    height = 2.3 if share_legend else 2.3 + 0.15 * legend_lines
    with style.panels(len(panels), height=height, sharey=True) as (figure, axes):
        for ax, (title, lines), labels in zip(axes, panels, legends, strict=True):
            _draw_panel(ax, lines, y, x)
            ax.set_title(style.literal(title))
            if not share_legend:
                ax.legend(
                    _handles(labels), labels, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.4
                )
        if share_legend:
            figure.legend(_handles(legends[0]), legends[0], loc="outside upper center", ncols=2)
        if y == "test_accuracy":
            axes[0].set_ylim(0, 100)
        elif y in _LOGARITHMIC:
            _limit_to_learning(axes[0], [one for _, lines in panels for _, one in lines], y)
            _drop_crowded_ticks(axes[0])
    return figure


def _legend_labels(lines: Sequence[tuple[str, Series]], y: str, x: str) -> list[str]:
    labels = []
    for label, series in lines:
        has_values = any(len(series.curve(run, x, y)) or _has_cross(series, run, y, x) for run in series.runs)
        # The error-free link, for one, has no energy. It must not vanish without a word.
        labels.append(style.literal(label + _caveat(series) + ("" if has_values else " (no values here)")))
    return labels


def _handles(labels: Sequence[str]) -> list[Line2D]:
    return [Line2D([], [], **style.line(index)) for index in range(len(labels))]


def _draw_panel(ax: Axes, lines: Sequence[tuple[str, Series]], y: str, x: str) -> None:
    for index, (_, series) in enumerate(lines):
        _draw_series(ax, series, y, x, index)
    ax.set(xlabel=style.literal(AXIS_LABELS.get(x, x)), ylabel=style.literal(AXIS_LABELS.get(y, y)))
    if y in _LOGARITHMIC and ax.dataLim.y1 > 0:
        ax.set_yscale("log")
    if x == "round":
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    elif 0 < 1000 * ax.dataLim.x0 < ax.dataLim.x1:
        ax.set_xscale("log")


def _draw_series(ax: Axes, series: Series, y: str, x: str, index: int) -> None:
    look = style.line(index)
    scale = 100 if y == "test_accuracy" else 1
    mean = series.mean_curve(x, y)
    if len(mean):
        ax.plot(mean.x, scale * mean.y, markevery=_marks(mean, index), **look)
    if len(mean) and len(series.pooled) > 1:
        low, high = scale * (mean.y - mean.margin), scale * (mean.y + mean.margin)
        ax.fill_between(mean.x, low, high, color=look["color"], alpha=0.18, linewidth=0)
    for run in series.runs:
        if run.status in POOLED:
            continue
        curve = series.curve(run, x, y)
        width = 0.6 if len(series.runs) > 1 else None
        ax.plot(curve.x, scale * curve.y, markevery=_marks(curve, index), linewidth=width, **look)
        if _has_cross(series, run, y, x):
            # On the axis, since the value at which a run diverges is not finite.
            end = series.curve(run, x, "round").x[-1]
            edge = ax.get_xaxis_transform()
            ax.plot(end, 0, "X", color=look["color"], ms=7, transform=edge, clip_on=False, zorder=5)


def _has_cross(series: Series, run: Run, y: str, x: str) -> bool:
    is_measured = y in series.frames[run.settings["seed"]]
    return run.status == "diverged" and is_measured and len(series.curve(run, x, "round")) > 0


def _marks(curve: Curve, index: int) -> list[int]:
    """Return a few points to mark, staggered so that lines on top of each other stay apart."""
    stride = max(1, math.ceil(len(curve) / 8))
    return list(range(index % stride, len(curve), stride))


def _caveat(series: Series) -> str:
    counts = collections.Counter(run.status for run in series.runs if run.status != "completed")
    share = f"{{}} of {len(series.runs)} " if len(series.runs) > 1 else ""
    words = [
        ("✖ " if status == "diverged" else "") + share.format(n) + status for status, n in counts.items()
    ]
    return f" ({', '.join(words)})" if words else ""


def _limit_to_learning(ax: Axes, series: Sequence[Series], y: str) -> None:
    """Keep a diverging run from flattening all the others."""
    values = np.concatenate([one.mean_curve("round", y).y for one in series])
    if (values > 0).any():
        ax.set_ylim(values[values > 0].min() / 2, min(ax.get_ylim()[1], 10 * values.max()))


def _drop_crowded_ticks(ax: Axes) -> None:
    """Over many decades, the minor ticks tell nothing and take most of the drawing's time."""
    low, high = ax.get_ylim()
    if ax.get_yscale() == "log" and high > 1_000 * low:
        ax.yaxis.set_minor_locator(NullLocator())
