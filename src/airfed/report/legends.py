"""One legend a figure, below its panels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from airfed.report import style

_ROW_INCHES = 0.14
_LETTER_INCHES = 0.052
_HANDLE_INCHES = 0.45
_WRAP = 52


class Legend:
    def __init__(self, looks: Mapping[str, dict[str, Any]], panels: int) -> None:
        self._labels = [style.literal(label, _WRAP) for label in looks]
        self._handles = [Line2D([], [], **look) for look in looks.values()]
        width = style.COLUMN_INCHES if panels == 1 else style.PAGE_INCHES
        longest = min(_WRAP, max(map(len, looks), default=0))
        fitting = max(1, int((width - 0.1) / (_HANDLE_INCHES + _LETTER_INCHES * longest)))
        self._rows = math.ceil(len(looks) / fitting)
        self._columns = math.ceil(len(looks) / max(1, self._rows))

    @property
    def height(self) -> float:
        """In inches."""
        wrapped = sum(label.count("\n") for label in self._labels)
        return _ROW_INCHES * (self._rows + wrapped / max(1, self._columns))

    def put_below(self, figure: Figure, axes: Sequence[Axes]) -> None:
        if not self._labels:
            return
        if len(axes) > 1:
            figure.legend(self._handles, self._labels, loc="outside lower center", ncols=self._columns)
            return
        # The only panel owns the legend, where users look for it. The layout leaves it the figure's foot.
        foot = (self.height + 0.08) / figure.get_figheight()
        figure.set_layout_engine("constrained", rect=(0, foot, 1, 1 - foot))
        legend = axes[0].legend(
            self._handles,
            self._labels,
            loc="lower center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=figure.transFigure,
            borderaxespad=0.1,
            ncols=self._columns,
        )
        legend.set_in_layout(False)

    def put_inside(self, ax: Axes) -> None:
        if self._labels:
            ax.legend(self._handles, self._labels)
