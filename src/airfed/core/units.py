"""Physical quantities: typed with a unit, held as SI floats."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, get_args

from pydantic_core import core_schema

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(.*)", re.DOTALL)
_DASHES = str.maketrans(dict.fromkeys("−–—‐‑", "-"))
JOULES_IN_A_WH = 3600.0
FLOAT_BITS = 32
"""The size of a value that is sent or processed without quantisation."""
_LARGEST = 1e30
"""Far beyond any radio, yet small enough that products of quantities stay finite."""


class Quantity(float):
    """A value in SI units that remembers how it was typed, for labels and stored settings."""

    text: str
    units: "Units"

    @property
    def unit(self) -> str:
        """The one that was typed."""
        return self.text.partition(" ")[2]

    def number_in(self, unit: str) -> float:
        if unit == self.unit:
            return float(self.text.partition(" ")[0])
        if unit in self.units.linear:
            return self / self.units.linear[unit]
        # The rounding of the SI value must not show: 1 mW is 0 dBm.
        return round(to_decibels(self / self.units.decibel[unit]), 10)


@dataclass(frozen=True, eq=False)
class Units:
    """The units of one dimension. Annotating a float field with it makes the field demand one."""

    example: str
    """The unit to propose when the user gave none."""
    linear: Mapping[str, float]
    """The size of each unit in SI."""
    decibel: Mapping[str, float] = field(default_factory=dict)
    """The SI value at 0 dB of each logarithmic unit. These are read in any letter case."""
    why: str = ""
    """Why a bare `{0}` would be ambiguous."""
    zero: bool = False
    signed: bool = False

    def parse(self, typed: object) -> Quantity:
        if isinstance(typed, Quantity):
            typed = typed.text
        # NFKC turns the thin spaces, micro signs and superscripts of pasted text into plain ones.
        text = unicodedata.normalize("NFKC", str(typed)).translate(_DASHES).strip()
        match = _QUANTITY.fullmatch(text)
        if match is None:
            raise ValueError(f'is not a number with a unit. Write it like "1 {self.example}".')
        number, unit = match.groups()
        if not unit:
            raise ValueError(f'needs a unit{self.why.format(number)}. Write "{number} {self.example}".')
        if unit.startswith(","):
            raise ValueError("holds a comma. Write a decimal point, and no thousands separator.")
        value = self._to_si(float(number), unit)
        if value <= 0 and not (self.signed or (self.zero and value == 0)):
            raise ValueError("must not be negative." if self.zero else "must be above zero.")
        if value and not 1 / _LARGEST <= abs(value) <= _LARGEST:
            raise ValueError(f"is outside the limits of {1 / _LARGEST:g} to {_LARGEST:g} in SI units.")
        # Rounding makes "0 dBm" and "1 mW" the same float, and hence the same run.
        quantity = Quantity(f"{value:.14g}")
        quantity.text, quantity.units = f"{number} {self._spelling(unit)}", self
        return quantity

    def _spelling(self, unit: str) -> str:
        return next((name for name in self.decibel if name.lower() == unit.lower()), unit)

    def _to_si(self, number: float, unit: str) -> float:
        unit = self._spelling(unit)
        if unit in self.linear:
            return number * self.linear[unit]
        if unit in self.decibel:
            return self.decibel[unit] * math.pow(10, min(max(number / 10, -100), 100))
        valid = ", ".join([*self.linear, *self.decibel])
        raise ValueError(f'has the unknown unit "{unit}". Use one of: {valid} (letter case matters).')

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            self.parse,
            serialization=core_schema.plain_serializer_function_ser_schema(_dump, info_arg=True),
        )


def _dump(quantity: Quantity, info: core_schema.SerializationInfo) -> float | str:
    return float(quantity) if info.context == "si" else quantity.text


def _prefixed(unit: str, prefixes: str) -> dict[str, float]:
    sizes = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9}
    return {unit: 1.0} | {prefix + unit: sizes[prefix] for prefix in prefixes}


_WATTS = Units("dBm", _prefixed("W", "muμnpk"), {"dBm": 1e-3, "dBW": 1.0}, why=", since {0} dBm is not {0} W")

Power = Annotated[float, _WATTS]
"""The type of a setting that is a power. The user writes "-5 dBm" or "0.3 mW", and the field holds watts."""
PowerOrZero = Annotated[float, replace(_WATTS, zero=True)]
TimePrice = Annotated[float, Units("J/s", _prefixed("J/s", "muμ") | _prefixed("W", "muμ"))]
HERTZ = Units("Hz", _prefixed("Hz", "kMG"))
Frequency = Annotated[float, HERTZ]
"""The type of a setting that is a frequency. The user writes "15 kHz", and the field holds hertz."""
FrequencyOrZero = Annotated[float, replace(HERTZ, zero=True)]
PowerDensity = Annotated[float, Units("dBm/Hz", _prefixed("W/Hz", "m"), {"dBm/Hz": 1e-3, "dBW/Hz": 1.0})]
Decibels = Annotated[
    float, Units("dB", {}, {"dB": 1.0, "dBi": 1.0}, why=", since {0} dB is not a ratio of {0}")
]
"""The type of a setting that is a ratio of two powers.

The user writes "20 dB", and the field holds the plain ratio, 100.
"""
SECONDS = Units("s", _prefixed("s", "muμ") | {"min": 60.0, "h": 3600.0})
Duration = Annotated[float, SECONDS]
"""The type of a setting that is a time. The user writes "5 ms", and the field holds seconds."""
DurationOrZero = Annotated[float, replace(SECONDS, zero=True)]
Delay = Annotated[float, Units("ns", _prefixed("s", "muμn"), zero=True)]
JOULES = Units("J", _prefixed("J", "mkM") | {"Wh": JOULES_IN_A_WH, "mWh": JOULES_IN_A_WH / 1000})
Energy = Annotated[float, JOULES]
Bits = Annotated[
    float,
    Units("kB", _prefixed("bit", "kMG") | {"B": 8.0, "kB": 8e3, "MB": 8e6, "KiB": 2.0**13, "MiB": 2.0**23}),
]
_ANGLES = {"rad": 1.0, "deg": math.pi / 180, "°": math.pi / 180}
Angle = Annotated[float, Units("rad", _ANGLES, signed=True)]
AngleSpread = Annotated[float, Units("deg", _ANGLES, zero=True)]
METRES = Units("m", _prefixed("m", "mk") | {"cm": 0.01})
Length = Annotated[float, METRES]
LengthOrZero = Annotated[float, replace(METRES, zero=True)]
Area = Annotated[float, Units("m^2", {"m^2": 1.0, "m2": 1.0, "cm^2": 1e-4, "cm2": 1e-4}, zero=True)]
Mass = Annotated[float, Units("kg", {"kg": 1.0, "g": 1e-3})]
MassDensity = Annotated[float, Units("kg/m^3", {"kg/m^3": 1.0, "kg/m3": 1.0})]
_SPEEDS = Units("m/s", {"m/s": 1.0, "km/h": 1 / 3.6})
PositiveSpeed = Annotated[float, _SPEEDS]
Speed = Annotated[float, replace(_SPEEDS, zero=True)]

DIMENSIONS: list[Units] = [
    get_args(quantity)[1]
    for quantity in (
        *(PowerOrZero, FrequencyOrZero, PowerDensity, Decibels, Duration, Delay, Energy),
        *(Bits, Angle, Length, Area, Mass, MassDensity, Speed, TimePrice),
    )
]


def to_decibels(ratio: float) -> float:
    return 10 * math.log10(ratio) if ratio > 0 else -math.inf


def typed(text: str) -> Any:
    """Mark a field's default as text that validation turns into a quantity."""
    return text
