"""A magnified view of where curves end on top of each other."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from airfed.analysis.series import Curve
from airfed.report.arrangement import Line

_TOGETHER = 0.025
"""Ends that are closer than this share of the height cannot be distinguished."""
_NEAR = 0.08
_LEAST_ZOOM = 3
_LAST_PART = 0.3
"""Of the width."""
_WIDTH, _HEIGHT = 0.42, 0.36
_CORNERS = ((0.55, 0.12), (0.55, 0.3), (0.55, 0.45), (0.14, 0.6), (0.55, 0.6))
_ROOM_FOR_TICKS = 0.09


def add(ax: Axes, curves: Sequence[tuple[Line, Curve]], *, is_asked_for: bool) -> None:
    """Draw an inset if it shows more and covers no line. `curves` are in the units of the axes."""
    placed = [(line, curve, _in_axes(ax, curve.x, curve.y)) for line, curve in curves if len(curve) > 1]
    placed = [one for one in placed if _is_inside(one[2][-1])]
    ends = np.array([points[-1, 1] for _, _, points in placed])
    gaps = np.abs(ends[:, None] - ends)
    crowds = (gaps < (_NEAR if is_asked_for else _TOGETHER)).sum(axis=1)
    if not len(ends) or (crowds.max() < 2 and not is_asked_for):
        return
    members = [one for one, gap in zip(placed, gaps[crowds.argmax()], strict=True) if gap < _NEAR]
    rightmost = max(points[-1, 0] for _, _, points in members)
    shown = [_tail(points, rightmost) for _, _, points in members]
    # The intervals are shown too, or the inset would magnify chance.
    edges = (
        _in_axes(ax, curve.x, y)[part]
        for (_, curve, _), part in zip(members, shown, strict=True)
        for y in (curve.y, curve.low, curve.high)
    )
    window = np.concatenate(list(edges))
    window = window[np.isfinite(window).all(axis=1)]
    height = np.ptp(window[:, 1])
    covered, corner = min((_covered(ax, corner), corner) for corner in _CORNERS)
    are_equal = np.ptp([points[-1, 1] for _, _, points in members]) == 0
    if not height or (not is_asked_for and (covered or are_equal or height * _LEAST_ZOOM > _HEIGHT)):
        return

    inset = ax.inset_axes((*corner, _WIDTH, _HEIGHT), xscale=ax.get_xscale(), yscale=ax.get_yscale())
    for (line, curve, _), part in zip(members, shown, strict=True):
        inset.plot(curve.x[part], curve.y[part], markevery=max(1, part.sum() // 5), **line.look)
        band = curve.x[part], curve.low[part], curve.high[part]
        inset.fill_between(*band, color=line.look["color"], alpha=0.18, linewidth=0)
    inset.tick_params(labelsize=6, length=2, pad=1)
    inset.spines[:].set(visible=True, linewidth=0.5)
    inset.yaxis.set(major_locator=MaxNLocator(4), major_formatter="{x:g}")
    inset.minorticks_off()
    if ax.get_xscale() == "linear":
        inset.xaxis.set_major_locator(MaxNLocator(3, integer=bool(np.all(members[0][1].x % 1 == 0))))
    else:
        ticks = members[0][1].x[shown[0]]
        inset.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.indicate_inset_zoom(inset, edgecolor="#555555", linewidth=0.5)


def _tail(points: np.ndarray, rightmost: float) -> np.ndarray:
    """Mark a curve's last points: at least two, and none from before it came near its end."""
    is_far = ~(np.abs(points[:, 1] - points[-1, 1]) <= _NEAR)
    is_settled = np.cumsum(is_far[::-1])[::-1] == 0
    tail = is_settled & (points[:, 0] >= rightmost - _LAST_PART)
    tail[-2:] = True
    return tail


def _in_axes(ax: Axes, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # Reading the limits brings the transform up to date.
    ax.get_xlim(), ax.get_ylim()
    return (ax.transData + ax.transAxes.inverted()).transform(np.c_[x, y])


def _is_inside(point: np.ndarray) -> bool:
    return bool(((point >= 0) & (point <= 1.001)).all())


def _covered(ax: Axes, corner: tuple[float, float]) -> int:
    """Count the lines that an inset at this corner, with its tick labels, would hide."""
    left, bottom = corner
    room = Bbox.from_extents(
        left - _ROOM_FOR_TICKS, bottom - _ROOM_FOR_TICKS, left + _WIDTH, bottom + _HEIGHT
    )
    box = room.transformed(ax.transAxes)
    paths = [line.get_transform().transform_path(line.get_path()) for line in ax.lines]
    return sum(path.intersects_bbox(box, filled=False) for path in paths if len(path) > 1)
