"""The settings `link.server` and `link.surface`."""

from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, PrivateAttr, model_validator

from airfed.core import units
from airfed.core.component import OR_NONE, Component, Count, NonNegative
from airfed.core.errors import SettingError
from airfed.radio.beamforming.combiners import COMBINERS, Combiner, MaxMin
from airfed.radio.beamforming.instances import MAX_ANTENNAS, MAX_BITS, MAX_ELEMENTS
from airfed.radio.beamforming.paths import Beams

SPACING = 0.5
"""Between fixed antennas or elements, and the least between movable ones, in wavelengths."""
STOPS_IN_A_WAVELENGTH = 10
MAX_MOVABLE = 16


class Aim(NamedTuple):
    """A beam that was chosen together with its devices. The server keeps to it while just these send."""

    devices: Int[np.ndarray, " device"]
    weights: Float[np.ndarray, " device"]
    beam: Beams | None


class Array(Component):
    """The server's antennas, on a line."""

    antennas: Annotated[Count, Field(le=MAX_ANTENNAS)] = 1
    """The number N of the server's antennas. Unless they can move, they lie half a wavelength apart."""
    combiner: Annotated[Combiner | MaxMin, COMBINERS] = MaxMin()
    """How the server adds up what its antennas receive."""
    aperture: Annotated[Annotated[NonNegative, Field(le=32)] | None, OR_NONE] = None
    """Lets the antennas move along a line of so many wavelengths, which needs the channel "waves" and the
    combiner "max-min". Without it, they are fixed.
    """

    _aim: Aim | None = PrivateAttr(None)
    _is_compared: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _check_movable(self) -> Self:
        if self.aperture is None:
            return self
        if self.antennas > MAX_MOVABLE:
            raise SettingError(
                "antennas", f"= {self.antennas} is past the limit of {MAX_MOVABLE} that can move."
            )
        if self.aperture < self.fixed_places[-1]:
            raise SettingError(
                "aperture",
                f"= {self.aperture:g} has no room for {self.antennas} antennas half a wavelength apart. "
                f"Write {self.fixed_places[-1]:g} or more.",
            )
        if not isinstance(self.combiner, MaxMin):
            raise SettingError("aperture", 'needs the combiner "max-min", for which the antennas move.')
        return self

    def aimed(self, aim: Aim) -> Self:
        aimed = self.model_copy()
        aimed._aim = aim
        return aimed

    def aim_at(self, devices: Int[np.ndarray, " device"]) -> Aim | None:
        """A scheme may send only some of the chosen devices at a time."""
        aim = self._aim
        return aim if aim and np.array_equal(aim.devices, devices) else None

    def compared(self) -> Self:
        """Return a server that has the metrics of a beam even with one antenna, to compare arrays with."""
        compared = self.model_copy()
        compared._is_compared = True
        return compared

    @property
    def is_compared(self) -> bool:
        return self._is_compared

    @property
    def fixed_places(self) -> Float[np.ndarray, " antenna"]:
        return SPACING * np.arange(self.antennas)

    @property
    def stops(self) -> Float[np.ndarray, " stop"]:
        """The places that an antenna can take."""
        if self.aperture is None:
            return self.fixed_places
        return np.arange(int(self.aperture * STOPS_IN_A_WAVELENGTH + 1e-9) + 1) / STOPS_IN_A_WAVELENGTH


class Surface(Component):
    """A surface whose elements each reflect with a phase that the server sets."""

    elements: Annotated[int, Field(strict=True, ge=0, le=MAX_ELEMENTS)] = 0
    """The number L of reflecting elements. Zero stands for no surface."""
    bits: Annotated[Annotated[Count, Field(le=MAX_BITS)] | None, OR_NONE] = None
    """Holds each element's phase to multiples of 2π/2^bits. Without it, any phase is possible."""
    phases: Literal["optimised", "random"] = "optimised"
    """Whether the phases are "optimised" together with the max-min combiner, or "random" as a control. Any
    other combiner gets those same phases.
    """
    gain: units.Decibels = units.typed("-20 dB")
    """The path gain by way of one element, over that of the direct path, for a surface without a position in
    link.path_loss. The default is our assumption.
    """
