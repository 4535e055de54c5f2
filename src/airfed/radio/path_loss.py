"""The mean gain between each device and the server."""

from typing import Annotated, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, model_validator

from airfed.core import units
from airfed.core.component import Component, NonNegative
from airfed.core.errors import SettingError


class PathLoss(Component):
    """A gain or a distance for each device, or a single one for all."""

    gains: tuple[units.Decibels, ...] = ()
    distances: tuple[units.Length, ...] = ()
    exponent: Annotated[NonNegative, Field(le=10)] = 3.0
    reference_gain: units.Decibels = units.typed("0 dB")
    """At one metre."""

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if bool(self.gains) == bool(self.distances):
            raise SettingError("gains", "or distances must be given, and not both.")
        if self.gains and not (self.is_default("exponent") and self.is_default("reference_gain")):
            raise SettingError("gains", "are used as they are. Remove exponent and reference_gain.")
        return self

    def check(self, devices: int) -> None:
        if len(self.gains or self.distances) not in (1, devices):
            key = "gains" if self.gains else "distances"
            raise SettingError(
                f"link.path_loss.{key}", f"has {len(getattr(self, key))} entries for {devices} devices."
            )

    def distances_of(self, devices: Int[np.ndarray, " device"]) -> Float[np.ndarray, " device"] | None:
        if not self.distances:
            return None
        return _for_each(devices, np.array(self.distances, float))

    def of(self, devices: Int[np.ndarray, " device"]) -> Float[np.ndarray, " device"]:
        gains = np.array(
            self.gains or self.reference_gain * np.array(self.distances) ** -self.exponent, float
        )
        return _for_each(devices, gains)


def _for_each(devices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A single value serves all devices."""
    return values[devices * (len(values) > 1)]
