"""Learning curves: the mean over seeds with its interval, and each run that did not finish."""

import collections
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from airfed.analysis.series import POOLED, Curve, Series
from airfed.report import style

MAX_PANELS = 24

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
    legend_inches = 0.15 * max(sum(1 + len(label) // 36 for label, _ in lines) for _, lines in panels)
    with style.panels(len(panels), height=2.3 + legend_inches, sharey=True) as (figure, axes):
        for ax, (title, lines) in zip(axes, panels, strict=True):
            _draw_panel(ax, lines, y, x)
            ax.set_title(style.literal(title))
        if y == "test_accuracy":
            axes[0].set_ylim(0, 100)
        elif y in _LOGARITHMIC:
            _limit_to_learning(axes[0], [one for _, lines in panels for _, one in lines], y)
    return figure


def _draw_panel(ax: Axes, lines: Sequence[tuple[str, Series]], y: str, x: str) -> None:
    handles, labels = [], []
    for index, (label, series) in enumerate(lines):
        is_shown = _draw_series(ax, series, y, x, index)
        # The error-free link, for one, has no energy. It must not vanish without a word.
        handles.append(Line2D([], [], visible=is_shown, **style.line(index)))
        labels.append(style.literal(label + _caveat(series) + ("" if is_shown else " (no values here)")))
    ax.set(xlabel=style.literal(AXIS_LABELS.get(x, x)), ylabel=style.literal(AXIS_LABELS.get(y, y)))
    ax.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.4)
    if y in _LOGARITHMIC and ax.dataLim.y1 > 0:
        ax.set_yscale("log")
    if x == "round":
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    elif 0 < 1000 * ax.dataLim.x0 < ax.dataLim.x1:
        ax.set_xscale("log")


def _draw_series(ax: Axes, series: Series, y: str, x: str, index: int) -> bool:
    """Return whether the series has anything to show on these axes."""
    look = style.line(index)
    scale = 100 if y == "test_accuracy" else 1
    mean = series.mean_curve(x, y)
    if len(mean):
        ax.plot(mean.x, scale * mean.y, markevery=_marks(mean, index), **look)
    if len(mean) and len(series.pooled) > 1:
        low, high = scale * (mean.y - mean.margin), scale * (mean.y + mean.margin)
        ax.fill_between(mean.x, low, high, color=look["color"], alpha=0.18, linewidth=0)
    shown = len(mean) > 0
    for run in series.runs:
        if run.status in POOLED:
            continue
        curve = series.curve(run, x, y)
        width = 0.6 if len(series.runs) > 1 else None
        ax.plot(curve.x, scale * curve.y, markevery=_marks(curve, index), linewidth=width, **look)
        shown |= len(curve) > 0
        end = series.curve(run, x, "round")
        if run.status == "diverged" and len(end) and y in series.frames[run.settings["seed"]]:
            # On the axis, since the value at which a run diverges is not finite.
            edge = ax.get_xaxis_transform()
            ax.plot(end.x[-1], 0, "X", color=look["color"], ms=7, transform=edge, clip_on=False, zorder=5)
            shown = True
    return shown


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
