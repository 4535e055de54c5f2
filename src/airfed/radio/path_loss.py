"""The mean gain between each device and the server, directly and by way of a surface."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, PrivateAttr, TypeAdapter, model_validator

from airfed.core import units
from airfed.core.component import OR_NONE, Component, NonNegative
from airfed.core.errors import SettingError
from airfed.radio.positions import Area, Position, drawn_positions

Exponent = Annotated[NonNegative, Field(le=10)]

CARRIER = "3.5 GHz"
"""The default of `link.carrier`."""

_WAYS = ("gains", "distances", "positions", "areas")
_POWER_LAW = ("exponent", "reference_gain", "surface_exponent")
_CLOSEST = 0.01
"""[m]."""
_SPEED_OF_LIGHT = 299_792_458.0
"""[m/s]."""
# Those of arXiv 2011.10282: 915 MHz, 5 dBi at the server and the surface, and elements of λ/10.
_RIS_WAVELENGTH = 3e8 / 915e6
_RIS_ANTENNA_GAIN = 10**0.5
_RIS_EXPONENT = 3.76


def free_space_gain(carrier: float) -> float:
    """Return Friis's power gain between isotropic antennas one metre apart, at a carrier in hertz."""
    wavelength = _SPEED_OF_LIGHT / carrier
    return (wavelength / (4 * math.pi)) ** 2


class PathLoss(Component):
    """Each device's mean gain to the server, from one of `gains`, `distances`, `positions` and `areas`."""

    gains: tuple[units.Decibels, ...] = ()
    """Each device's mean power gain, which is negative for a loss. One entry serves all devices."""
    distances: tuple[units.Length, ...] = ()
    """Each device's distance from the server. One entry serves all devices."""
    exponent: Exponent = 3.0
    """The power gain falls with the distance to this power. The default is our assumption."""
    reference_gain: Annotated[units.Decibels | None, OR_NONE] = None
    """The power gain at a distance of one metre. Without it, that of free space at link.carrier."""
    positions: tuple[Position, ...] = ()
    """Each device's [x, y, z] in metres, or [x, y] on the ground. One entry serves all devices."""
    areas: tuple[Area, ...] = ()
    """Rectangles to which the devices are dealt in turn. The seed places each device within its own."""
    server: Position = (0.0, 0.0, 0.0)
    """The server's [x, y, z] in metres. It needs the devices' positions or areas."""
    surface: Position | None = None
    """The [x, y, z] of a reflecting surface in metres, from which the gain by way of it follows."""
    surface_exponent: Exponent = 2.0
    """The exponent of each of the two legs by way of the surface."""
    law: Literal["power", "ris-fl", "ris-fl-weak"] = "power"
    """How a gain follows from the positions: "power" uses the exponents and the reference gain. The other two
    are the laws of arXiv 2011.10282, before and after its code was changed in July 2021."""

    _carrier: float = PrivateAttr(TypeAdapter(units.Frequency).validate_python(CARRIER))

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if sum(bool(getattr(self, way)) for way in _WAYS) != 1:
            raise SettingError(
                "gains", "or distances, positions or areas must be given, and only one of them."
            )
        if self.gains and not (self.is_default("exponent") and self.is_default("reference_gain")):
            raise SettingError("gains", "are used as they are. Remove exponent and reference_gain.")
        if max(self.gains, default=0) > 1:
            raise SettingError("gains", 'must be 0 dB or less. Write a loss of 90 dB as "-90 dB".')
        for key in ("server", "surface", "law"):
            if not (self.has_positions or self.is_default(key)):
                raise SettingError(key, "needs the devices' positions or areas.")
        for key in _POWER_LAW:
            if self.law != "power" and not self.is_default(key):
                raise SettingError(key, f'has no effect, since the law "{self.law}" has its own. Remove it.')
        if self.surface is None and not self.is_default("surface_exponent"):
            raise SettingError("surface_exponent", "needs the surface's position, as `surface`.")
        return self

    @model_validator(mode="after")
    def _check_apart(self) -> Self:
        if self.surface and math.dist(self.server, self.surface) < _CLOSEST:
            raise SettingError("surface", "is at the server's position. Move one of them.")
        for name, position in {"server": self.server, "surface": self.surface}.items():
            if position and any(math.dist(position, device) < _CLOSEST for device in self.positions):
                raise SettingError("positions", f"put a device at the {name}'s position, {list(position)}.")
            if position and any(area.farthest_from(position) < _CLOSEST for area in self.areas):
                raise SettingError("areas", f"put a device at the {name}'s position, {list(position)}.")
        return self

    @property
    def has_positions(self) -> bool:
        return bool(self.positions or self.areas)

    @property
    def follows_carrier(self) -> bool:
        return not self.gains and self.law == "power" and self.reference_gain is None

    @property
    def gain_at_one_metre(self) -> float:
        return self.reference_gain or free_space_gain(self._carrier)

    def at_carrier(self, carrier: float) -> Self:
        tuned = self.model_copy()
        tuned._carrier = carrier
        return tuned

    def check(self, devices: int) -> None:
        [way] = (way for way in _WAYS if getattr(self, way))
        count = len(getattr(self, way))
        fits = count <= devices if self.areas else count in (1, devices)
        if not fits:
            raise SettingError(f"link.path_loss.{way}", f"has {count} entries for {devices} devices.")

    def placed(self, devices: int, seed: int) -> Self:
        """Return the same with the positions that a seed draws, in place of the areas."""
        positions = self.positions_of(np.arange(devices), seed).tolist()
        return self.model_copy(update={"areas": (), "positions": tuple(map(tuple, positions))})

    def positions_of(
        self, devices: Int[np.ndarray, " device"], seed: int | None
    ) -> Float[np.ndarray, "device 3"]:
        if self.positions:
            return _for_each(devices, np.array(self.positions))
        if seed is None:
            raise ValueError("The seed places the devices in their areas. Pass round_.streams.seed as well.")
        return drawn_positions(self.areas, devices, seed)

    def distances_of(
        self, devices: Int[np.ndarray, " device"], seed: int | None = None
    ) -> Float[np.ndarray, " device"] | None:
        if self.has_positions:
            return np.linalg.norm(self.positions_of(devices, seed) - self.server, axis=1)
        return _for_each(devices, np.array(self.distances, float)) if self.distances else None

    def of(
        self, devices: Int[np.ndarray, " device"], seed: int | None = None
    ) -> Float[np.ndarray, " device"]:
        """Return the power gain of the direct path. It stops at one, where a law would pass that."""
        distances = self.distances_of(devices, seed)
        if distances is None:
            return _for_each(devices, np.array(self.gains, float))
        if self.law == "power":
            gains = self.gain_at_one_metre * distances**-self.exponent
        else:
            gains = _RIS_ANTENNA_GAIN * (_RIS_WAVELENGTH / (4 * np.pi * distances)) ** _RIS_EXPONENT
        return np.minimum(gains, 1)

    def by_surface(
        self, devices: Int[np.ndarray, " device"], seed: int, elements: int
    ) -> Float[np.ndarray, " device"]:
        """Return the power gain by way of one element. All of them in phase give at most one.

        The surface must have a position.
        """
        surface = np.array(self.surface)
        legs = np.linalg.norm(self.positions_of(devices, seed) - surface, axis=1) * math.dist(
            surface, self.server
        )
        if self.law == "power":
            gains = self.gain_at_one_metre**2 * legs**-self.surface_exponent
        else:
            length = elements * _RIS_WAVELENGTH / 10
            strong = (_RIS_ANTENNA_GAIN * length * _RIS_WAVELENGTH / legs) ** 2 / (64 * np.pi**3)
            gains = strong if self.law == "ris-fl" else strong / (4 * np.pi) ** 2
        return np.minimum(gains, 1 / max(elements, 1) ** 2)


def _for_each(devices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A single value serves all devices."""
    if 1 < len(values) <= devices.max(initial=0):
        raise ValueError(
            f"path_loss has {len(values)} entries, but device {devices.max()} sends. A device's id is its "
            "place in the list, so list all of the experiment's devices."
        )
    return values[devices * (len(values) > 1)]
