"""Where the devices stand. All lengths are in metres."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import BeforeValidator, Field, model_validator

from airfed.core import units
from airfed.core.component import Component, Number
from airfed.core.errors import SettingError
from airfed.core.streams import Streams


def _with_height(value: Any) -> Any:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) not in (2, 3):
        raise ValueError("must be [x, y, z] in metres, or [x, y] on the ground.")
    return [*np.asarray(value, object).tolist(), 0.0][:3]


def _ends(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("must be two ends in metres, such as [-20, 0].")
    return value


Coordinate = Annotated[Number, Field(ge=-1e7, le=1e7)]
Position = Annotated[tuple[Coordinate, Coordinate, Coordinate], BeforeValidator(_with_height)]
Ends = Annotated[tuple[Coordinate, Coordinate], BeforeValidator(_ends)]


class Area(Component):
    """A level rectangle, in which devices are placed uniformly at random."""

    x: Ends
    """Its two ends along x in metres, such as [-20, 0]."""
    y: Ends
    """Its two ends along y in metres."""
    z: Coordinate = 0.0
    """Its height in metres."""

    def farthest_from(self, position: Sequence[float]) -> float:
        return max(math.dist(position, corner) for corner in itertools.product(self.x, self.y, [self.z]))


class Disc(Component):
    """A level ring around the server, in which devices are placed uniformly at random."""

    radius: units.Length
    """Its outer radius, along the ground."""
    inner: units.LengthOrZero = units.typed("10 m")
    """Its inner radius. The default is the least distance of 3GPP's urban laws."""
    height: units.LengthOrZero | None = None
    """The devices' height. Without it, that is 1.5 m under 3GPP's urban laws, and else zero."""

    @model_validator(mode="after")
    def _check_radii(self) -> Self:
        if self.inner > self.radius:
            raise SettingError("inner", f"= {self.inner:g} m is more than the radius. Lower it.")
        return self

    def offsets(self, devices: Int[np.ndarray, " device"], seed: int) -> Float[np.ndarray, "device 2"]:
        """Return each device's [x, y] from the centre."""
        area, turn, _ = _uniforms(devices, seed).T
        radii = np.sqrt(self.inner**2 + area * (self.radius**2 - self.inner**2))
        return radii[:, None] * np.c_[np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)]


def _uniforms(devices: Int[np.ndarray, " device"], seed: int) -> Float[np.ndarray, "device 3"]:
    """A device's depend on its id and the seed alone."""
    return Streams(seed).generator("positions").random((devices.max(initial=0) + 1, 3))[devices]


def drawn_positions(
    areas: Sequence[Area], devices: Int[np.ndarray, " device"], seed: int
) -> Float[np.ndarray, "device 3"]:
    shares = _uniforms(devices, seed)
    ends = np.array([[area.x, area.y, (area.z, area.z)] for area in areas])[devices % len(areas)]
    return ends[..., 0] + shares * (ends[..., 1] - ends[..., 0])
