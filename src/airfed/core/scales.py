"""Typed values, such as those of a sweep, as numbers on one axis."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from airfed.core.units import DIMENSIONS, Quantity


@dataclass(frozen=True)
class Scale:
    numbers: list[float]
    unit: str
    """Empty for plain numbers."""

    @property
    def in_decibels(self) -> bool:
        return self.unit.startswith("dB")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def quantities(values: Sequence[Any]) -> list[Quantity] | None:
    """Return the values as quantities, if they are of one dimension."""
    if not values or not all(isinstance(value, str) for value in values):
        return None
    for units in DIMENSIONS:
        with contextlib.suppress(ValueError):
            return [units.parse(value) for value in values]
    return None


def scale_of(values: Sequence[Any]) -> Scale | None:
    """Return the values in one unit: decibels if any was typed so and none is zero, or else the first."""
    if values and all(map(is_number, values)):
        return Scale(list(values), "")
    parsed = quantities(values)
    if parsed is None:
        return None
    logarithmic = [one.unit for one in parsed if one.unit in one.units.decibel]
    linear = [one.unit for one in parsed if one.unit in one.units.linear]
    unit = logarithmic[0] if logarithmic and all(parsed) else linear[0]
    return Scale([one.number_in(unit) for one in parsed], unit)


def is_same(one: Any, other: Any) -> bool:
    """Tell whether two typed values are equal, whatever their units."""
    if pair := quantities([one, other]):
        return pair[0] == pair[1]
    return bool(one == other)
