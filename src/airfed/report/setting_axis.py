"""The values of a setting along a horizontal axis."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from airfed.analysis.labels import value_labels
from airfed.core.scales import scale_of
from airfed.report import style, words

_FEW_VALUES = 9
_LOGARITHMIC_FROM = 16
"""The ratio of the largest value to the smallest."""


class SettingAxis:
    """Numbers and quantities are placed by value. Names follow one another, in the order given."""

    def __init__(self, key: str, values: Sequence[Any]) -> None:
        distinct = list({repr(value): value for value in values}.values())
        self._scale = scale_of(distinct)
        self._names = value_labels(distinct)
        places = self._scale.numbers if self._scale else range(len(distinct))
        self._places = dict(zip(map(repr, distinct), places, strict=True))
        self.title = words.setting_title(key, self._scale.unit if self._scale else "")

    @property
    def is_numeric(self) -> bool:
        return self._scale is not None

    def place(self, value: Any) -> float:
        return self._places[repr(value)]

    def mark(self, ax: Axes) -> None:
        if self._scale is None:
            names = [style.literal(name, 24) for name in self._names]
            slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if sum(map(len, names)) > 36 else {}
            ax.set_xticks(range(len(names)), names, **slant)
            ax.set_xlim(-0.5, len(names) - 0.5)
            return
        numbers = sorted(set(self._scale.numbers))
        if not self._scale.in_decibels and 0 < _LOGARITHMIC_FROM * numbers[0] <= numbers[-1]:
            ax.set_xscale("log")
            if len(numbers) <= _FEW_VALUES:
                ax.set_xticks(numbers, [f"{number:g}" for number in numbers])
                ax.xaxis.set_minor_locator(NullLocator())
        elif all(isinstance(number, int) for number in numbers):
            ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
