"""The look of every figure: a journal's column, legible in greyscale and with colour blindness."""

import contextlib
import io
import math
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from airfed.core.files import replace_file

COLUMN_INCHES, PAGE_INCHES = 3.5, 7.16

# Okabe and Ito's colours, and two of Tol's. Dashes and markers repeat what the colour says.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#000000",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#777777",
    "#882255",
    "#999933",
)
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvP<*>h"
LINES_IN_A_PANEL = len(_COLOURS)
_LEGEND_COLUMNS = 8

# Publishers refuse Type 3 fonts.
_FONTS: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42}
_RC: dict[Any, Any] = _FONTS | {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.2,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.use_mathtext": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "text.usetex": False,
    "text.parse_math": True,
}


class _ShownFigure(Figure):
    """Shows itself in a notebook, though it was made without pyplot and its global state."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", dpi=150)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Fonts are chosen on saving, so the user's own call needs our settings too."""
        with mpl.rc_context(_FONTS):
            super().savefig(*arguments, **options)


class _PlainNumbers(ticker.ScalarFormatter):
    """Only a power of ten beside the axis needs mathematics, whose parser took a third of a figure's time."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos).removeprefix(r"$\mathdefault{").removesuffix("}$")


@contextlib.contextmanager
def panels(
    count: int = 1,
    *,
    height: float = 2.5,
    legend: Mapping[str, dict[str, Any]] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure with its panels: one at column width, several across the page, or the user's own `ax`.

    `legend` has the look of each label.
    """
    if ax is not None:
        yield cast(Figure, ax.figure), [ax]
        _number_log_axis(ax.yaxis)
        if legend:
            ax.legend(handles=_handles(legend))
        return
    columns = count_columns(count)
    rows = math.ceil(count / columns)
    with mpl.rc_context(_RC):
        width = COLUMN_INCHES if columns == 1 else PAGE_INCHES
        figure = _ShownFigure(figsize=(width, height * rows), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
        for unused in axes[count:]:
            unused.remove()
        yield figure, axes[:count]
        if legend:
            _add_legend(figure, _handles(legend))
        for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
            _number_log_axis(axis)
            if axis.isDefault_majfmt and type(axis.get_major_formatter()) is ticker.ScalarFormatter:
                axis.set_major_formatter(_PlainNumbers())
                axis.isDefault_majfmt = True


def _handles(looks: Mapping[str, dict[str, Any]]) -> list[Line2D]:
    return [Line2D([], [], label=literal(label), **look) for label, look in looks.items()]


def _add_legend(figure: Figure, handles: list[Line2D]) -> None:
    """Put the legend below the panels, in as few rows as fit, and make the figure taller by its height."""
    row_counts = {math.ceil(len(handles) / columns) for columns in range(1, _LEGEND_COLUMNS + 1)}
    for rows in sorted(row_counts):
        figure.legends.clear()
        legend = figure.legend(handles=handles, loc="outside lower center", ncols=-(-len(handles) // rows))
        box = legend.get_window_extent()
        if box.width <= figure.bbox.width:
            break
    figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)


def _number_log_axis(axis: Axis) -> None:
    """Powers of ten alone would leave a short axis with one number, or none."""
    if axis.get_scale() != "log" or not axis.isDefault_majloc:
        return
    low, high = sorted(axis.get_view_interval())
    axis.set_minor_formatter(ticker.NullFormatter())
    if high > 1_000 * low:
        # Over many decades, the minor ticks tell nothing and take most of the drawing's time.
        axis.set_minor_locator(ticker.NullLocator())
    elif high < 100 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 10 * low else ticker.AutoLocator())
        with_powers = ticker.LogFormatterSciNotation(minor_thresholds=(math.inf, math.inf))
        axis.set_major_formatter("{x:g}" if low > 1e-4 and high < 1e5 else with_powers)


def count_columns(panels: int) -> int:
    return 3 if panels == 3 else min(panels, 2)


def line(index: int, variant: int | None = None) -> dict[str, Any]:
    """Return the look of a line. Variants of one line share its colour."""
    lap, colour = divmod(index, LINES_IN_A_PANEL)
    shape = colour + lap if variant is None else variant
    return {
        "color": _COLOURS[colour],
        "linestyle": _DASHES[shape % len(_DASHES)],
        "marker": _MARKERS[shape % len(_MARKERS)],
    }


def literal(text: str, width: int = 52) -> str:
    """Return text that matplotlib will not take for mathematics, wrapped to fit a column."""
    text = re.sub(r"(?<== )-(?=\d)", "\N{MINUS SIGN}", text)
    return textwrap.fill(text, width, max_lines=3, break_on_hyphens=False).replace("$", r"\$")


def render(figure: Figure, form: str, dpi: int = 300) -> bytes:
    buffer = io.BytesIO()
    with mpl.rc_context(_RC):
        # Without a date, a figure of the same runs has the same bytes.
        figure.savefig(
            buffer, format=form, dpi=dpi, metadata={"CreationDate": None} if form == "pdf" else None
        )
    return buffer.getvalue()


def save(figure: Figure, folder: Path, name: str) -> bytes:
    """Write a figure as PDF and PNG, and return the PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    with _laid_out_once(figure):
        replace_file(folder / f"{name}.pdf", render(figure, "pdf"))
        picture = render(figure, "png")
    replace_file(folder / f"{name}.png", picture)
    return picture


@contextlib.contextmanager
def _laid_out_once(figure: Figure) -> Iterator[None]:
    """Else each file would cost a layout and a blank drawing of its own, which is most of the time."""
    engine = figure.get_layout_engine()
    with mpl.rc_context(_RC | {"figure.autolayout": False, "figure.constrained_layout.use": False}):
        if engine:
            engine.execute(figure)
        figure.set_layout_engine(None)
    try:
        yield
    finally:
        figure.set_layout_engine(engine)
