"""The mean gain between each device and a receiver, directly and by way of a surface."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, PrivateAttr, TypeAdapter, model_validator

from airfed.core import units
from airfed.core.component import OFF_AT_ONE, OR_NONE, Component, NonNegative
from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.radio import laws
from airfed.radio.positions import Area, Disc, Position, drawn_positions

Exponent = Annotated[NonNegative, Field(le=10)]

CARRIER = "3.5 GHz"
"""The default of `link.carrier`."""

_WAYS = ("gains", "distances", "positions", "areas", "disc")
_RIS_LAWS = ("ris-fl", "ris-fl-weak")
_MOST_SHADOWING_DB = 30
_CLOSEST = 0.01
"""[m]."""
# Those of arXiv 2011.10282: 915 MHz, 5 dBi at the server and the surface, and elements of λ/10.
_RIS_WAVELENGTH = 3e8 / 915e6
_RIS_ANTENNA_GAIN = 10**0.5
_RIS_EXPONENT = 3.76


def free_space_gain(carrier: float) -> float:
    """Return Friis's power gain between isotropic antennas one metre apart, at a carrier in hertz."""
    wavelength = laws.SPEED_OF_LIGHT / carrier
    return (wavelength / (4 * math.pi)) ** 2


class PathLoss(Component):
    """Each device's mean gain to the server, from `gains`, `distances`, `positions`, `areas` or `disc`."""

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
    disc: Disc | None = None
    """A ring around the server, in which the seed places the devices."""
    server: Position = (0.0, 0.0, 0.0)
    """The server's [x, y, z] in metres. It needs the devices' positions, areas or disc. Under 3GPP's urban
    laws, a server without a height has the standard's: 25 m in UMa, and 10 m in UMi."""
    surface: Position | None = None
    """The [x, y, z] of a reflecting surface in metres, from which the gain by way of it follows."""
    surface_exponent: Exponent = 2.0
    """The exponent of each of the two legs by way of the surface."""
    law: laws.Law = "power"
    """How the loss follows from the distance. "power" uses the exponent and the reference gain. The next four
    are the urban macro and micro cells of 3GPP TR 38.901, with and without a line of sight. "macro" is
    128.1 + 37.6 log10(d/km). The last two are those of arXiv 2011.10282, before and after its code was
    changed in July 2021. Your own is a function (distances, carrier) of metres and hertz that returns dB."""
    shadowing: Annotated[units.Decibels, OFF_AT_ONE] = units.typed("0 dB")
    """The standard deviation of log-normal shadowing, which the seed draws once for each device."""

    _carrier: float = PrivateAttr(TypeAdapter(units.Frequency).validate_python(CARRIER))
    _pinned_seed: int | None = PrivateAttr(None)
    _receiver: tuple[float, ...] | None = PrivateAttr(None)
    """Where the gains lead, if not to the server."""
    _at_the_server: str | None = PrivateAttr(None)

    @model_validator(mode="before")
    @classmethod
    def _raise_the_mast(cls, table: Any) -> Any:
        if not isinstance(table, Mapping) or table.get("distances") or table.get("gains"):
            return table
        urban = _urban(table.get("law"))
        server = table.get("server", (0, 0))
        if urban and isinstance(server, list | tuple | np.ndarray) and len(server) == 2:
            return {**table, "server": (*server, urban.mast)}
        return table

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if sum(bool(getattr(self, way)) for way in _WAYS) != 1:
            raise SettingError(
                "gains", "or distances, positions, areas or disc must be given, and only one of them."
            )
        for key in ("exponent", "reference_gain", "law", "shadowing"):
            if self.gains and not self.is_default(key):
                raise SettingError("gains", f"are used as they are. Remove {key}.")
        if max(self.gains, default=0) > 1:
            raise SettingError("gains", 'must be 0 dB or less. Write a loss of 90 dB as "-90 dB".')
        for key in ("server", "surface", *["law"] * self.has_ris_law):
            if not (self.has_positions or self.is_default(key)):
                raise SettingError(key, "needs the devices' positions, areas or disc.")
        for key in ("exponent", "reference_gain", *["surface_exponent"] * self.has_ris_law):
            if self.law != "power" and not self.is_default(key):
                name = getattr(self.law, "kind", self.law)
                raise SettingError(key, f'has no effect, since the law "{name}" has its own. Remove it.')
        if self.surface is None and not self.is_default("surface_exponent"):
            raise SettingError("surface_exponent", "needs the surface's position, as `surface`.")
        if not 0 <= units.to_decibels(self.shadowing) <= _MOST_SHADOWING_DB:
            raise SettingError(
                "shadowing", f"must be a standard deviation from 0 to {_MOST_SHADOWING_DB} dB."
            )
        return self

    @model_validator(mode="after")
    def _check_heights(self) -> Self:
        if self.has_positions:
            self.check_senders("positions", [z for _, _, z in self.positions])
            self.check_senders("areas", [area.z for area in self.areas])
            self.check_senders("disc.height", [self._disc_height] if self.disc else [])
            self.check_receivers("server", [self.server])
        return self

    def check_senders(self, key: str, heights: Sequence[float]) -> None:
        lowest, highest = laws.DEVICE_HEIGHTS
        if _urban(self.law) and not all(lowest <= height <= highest for height in heights):
            raise SettingError(
                key,
                f'must put each device {lowest} to {highest} m above the ground, where "{self.law}" '
                f"holds. The usual height z is {lowest} m.",
            )

    def check_receivers(self, key: str, positions: Sequence[Sequence[float]]) -> None:
        if _urban(self.law) and any(self._in_space(one)[2] < laws.DEVICE_HEIGHTS[0] for one in positions):
            raise SettingError(key, f'is too low for "{self.law}". Write [x, y] for its usual height.')

    @model_validator(mode="after")
    def _check_apart(self) -> Self:
        if self.surface and math.dist(self.server, self.surface) < _CLOSEST:
            raise SettingError("surface", "is at the server's position. Move one of them.")
        if self.surface and (way := self._way_with_a_device_at(self.surface)):
            raise SettingError(way, f"put a device at the surface's position, {list(self.surface)}.")
        self._at_the_server = self._way_with_a_device_at(self.server)
        return self

    def _way_with_a_device_at(self, position: Sequence[float]) -> str | None:
        if any(math.dist(position, device) < _CLOSEST for device in self.positions):
            return "positions"
        return "areas" if any(area.farthest_from(position) < _CLOSEST for area in self.areas) else None

    def check_server(self) -> None:
        """It waits until the server is known to receive, which under gossip it does not."""
        if way := self._at_the_server:
            raise SettingError(
                f"link.path_loss.{way}", f"put a device at the server's position, {list(self.server)}."
            )

    @property
    def has_positions(self) -> bool:
        return bool(self.positions) or self.has_drawn_positions

    @property
    def has_drawn_positions(self) -> bool:
        return bool(self.areas or self.disc)

    @property
    def has_ris_law(self) -> bool:
        return self.law in _RIS_LAWS

    @property
    def needs_a_mast(self) -> bool:
        return self.law == "macro" or _urban(self.law) is not None

    @property
    def follows_carrier(self) -> bool:
        if self.gains or self.has_ris_law or self.reference_gain is not None:
            return False
        return self.law != "macro" or self.surface is not None

    @property
    def _disc_height(self) -> float:
        if self.disc and self.disc.height is not None:
            return self.disc.height
        return laws.DEVICE_HEIGHTS[0] if _urban(self.law) else 0.0

    @property
    def gain_at_one_metre(self) -> float:
        return self.reference_gain or free_space_gain(self._carrier)

    def at_carrier(self, carrier: float) -> Self:
        lowest, highest = laws.CARRIERS
        if _urban(self.law) and not lowest <= carrier <= highest:
            raise SettingError("law", f'= "{self.law}" holds from 0.5 to 100 GHz. Change link.carrier.')
        tuned = self.model_copy()
        tuned._carrier = carrier
        return tuned

    def check(self, devices: int) -> None:
        for way in ("gains", "distances", "positions", "areas"):
            count = len(getattr(self, way))
            if not (count <= devices if self.areas else count in (0, 1, devices)):
                raise SettingError(f"link.path_loss.{way}", f"has {count} entries for {devices} devices.")
        if isinstance(self.law, laws.UserLaw):
            self.of(np.arange(devices), seed=0)

    def placed(self, seed: int) -> Self:
        """Return the same with the positions and the shadowing of this seed, under any other."""
        pinned = self.model_copy()
        pinned._pinned_seed = seed
        return pinned

    def seen_from(self, position: Sequence[float]) -> Self:
        """Return the same for a receiver elsewhere, to which the shadowing is independent."""
        receiver = self._in_space(position)
        if receiver == (self._receiver or self.server):
            return self
        moved = self.model_copy()
        moved._receiver = None if receiver == self.server else receiver
        return moved

    def _in_space(self, position: Sequence[float]) -> tuple[float, ...]:
        """Without a height, a receiver has the server's."""
        return tuple(map(float, (*position, self.server[2])[:3]))

    def positions_of(
        self, devices: Int[np.ndarray, " device"], seed: int | None
    ) -> Float[np.ndarray, "device 3"]:
        if self.positions:
            return _for_each(devices, np.array(self.positions))
        if self.disc is None:
            return drawn_positions(self.areas, devices, self._seed(seed))
        on_the_ground = self.disc.offsets(devices, self._seed(seed)) + self.server[:2]
        return np.c_[on_the_ground, np.full(len(devices), self._disc_height)]

    def _seed(self, given: int | None) -> int:
        seed = given if self._pinned_seed is None else self._pinned_seed
        if seed is None:
            raise ValueError("The seed places and shadows the devices. Pass round_.streams.seed as well.")
        return seed

    def distances_of(
        self, devices: Int[np.ndarray, " device"], seed: int | None = None
    ) -> Float[np.ndarray, " device"] | None:
        if self.has_positions:
            return self._distances_from(self.positions_of(devices, seed))
        return _for_each(devices, np.array(self.distances, float)) if self.distances else None

    def of(
        self, devices: Int[np.ndarray, " device"], seed: int | None = None
    ) -> Float[np.ndarray, " device"]:
        """Return the power gain of the direct path. It stops at one, where a law would pass that."""
        if self.has_positions:
            return self.from_points(self.positions_of(devices, seed), devices, seed)
        distances = self.distances_of(devices, seed)
        if distances is None:
            return _for_each(devices, np.array(self.gains, float))
        return self._shadowed(self._by_law(distances), devices, seed)

    def from_points(
        self, points: Float[np.ndarray, "point 3"], ids: Int[np.ndarray, " point"], seed: int | None, *of: str
    ) -> Float[np.ndarray, " point"]:
        """As `of`. Senders other than the devices name what they are, to get shadowing of their own."""
        return self._shadowed(self._by_law(self._distances_from(points), points[:, 2]), ids, seed, *of)

    def _distances_from(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - (self._receiver or self.server), axis=1).clip(min=_CLOSEST)

    def _shadowed(self, gains: np.ndarray, ids: np.ndarray, seed: int | None, *of: str) -> np.ndarray:
        if self.shadowing > 1:
            receiver = [repr(self._receiver)] if self._receiver else []
            generator = Streams(self._seed(seed)).generator("shadowing", *of, *receiver)
            gains = gains * self.shadowing ** generator.standard_normal(ids.max(initial=0) + 1)[ids]
        return np.minimum(gains, 1)

    def _by_law(self, distances: np.ndarray, heights: np.ndarray | None = None) -> np.ndarray:
        if self.law == "power":
            return self.gain_at_one_metre * distances**-self.exponent
        if self.has_ris_law:
            return _RIS_ANTENNA_GAIN * (_RIS_WAVELENGTH / (4 * np.pi * distances)) ** _RIS_EXPONENT
        if isinstance(self.law, laws.UserLaw):
            loss = self.law.loss(distances, self._carrier)
        elif not (urban := _urban(self.law)):
            loss = laws.macro_loss(distances)
        elif heights is not None:
            loss = urban.loss(distances, self._carrier, (self._receiver or self.server)[2], heights)
        else:
            loss = urban.loss(distances, self._carrier, urban.mast, laws.DEVICE_HEIGHTS[0])
        return 10 ** (-loss / 10)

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
        if not self.has_ris_law:
            gains = self.gain_at_one_metre**2 * legs**-self.surface_exponent
        else:
            length = elements * _RIS_WAVELENGTH / 10
            strong = (_RIS_ANTENNA_GAIN * length * _RIS_WAVELENGTH / legs) ** 2 / (64 * np.pi**3)
            gains = strong if self.law == "ris-fl" else strong / (4 * np.pi) ** 2
        return np.minimum(gains, 1 / max(elements, 1) ** 2)


def _urban(law: object) -> laws.UrbanLaw | None:
    return laws.URBAN_LAWS.get(law) if isinstance(law, str) else None


def _for_each(devices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A single value serves all devices."""
    if 1 < len(values) <= devices.max(initial=0):
        raise ValueError(
            f"path_loss has {len(values)} entries, but device {devices.max()} sends. A device's id is its "
            "place in the list, so list all of the experiment's devices."
        )
    return values[devices * (len(values) > 1)]
