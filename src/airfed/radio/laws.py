"""Laws of path loss that give decibels: those of 3GPP TR 38.901, Table 7.4.1-1, and the user's own."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import numpy as np
from jaxtyping import Float
from pydantic import PlainSerializer, WrapValidator

from airfed.core.errors import SettingError, suggest
from airfed.core.kinds import Kinds
from airfed.plugins.blame import blaming
from airfed.plugins.functions import AsFunction
from airfed.plugins.plugin import Plugin

SPEED_OF_LIGHT = 299_792_458.0
"""[m/s]."""
DEVICE_HEIGHTS = (1.5, 22.5)
"""[m], between which the standard's laws hold. The first is its usual one."""
CARRIERS = (0.5e9, 100e9)
"""[Hz], likewise."""
_ENVIRONMENT_HEIGHT = 1.0
"""[m]. In UMa, the standard draws a greater one for some devices above 13 m."""

Metres = Float[np.ndarray, " device"]
Loss = Float[np.ndarray, " device"]
"""[dB]."""


@dataclass(frozen=True)
class UrbanLaw:
    """The coefficients of one scenario. Slopes are in dB for each decade."""

    mast: float
    """The server's usual height [m]."""
    offset: float
    slope: float
    breakpoint_slope: float
    blocked: tuple[float, float, float, float] | None = None
    """Without a line of sight: the offset, the slopes in distance and carrier, and the dB a metre up."""

    def loss(self, distances: Metres, carrier: float, mast: float, heights: Metres | float) -> Loss:
        """`distances` are in three dimensions."""
        rise = mast - heights
        on_the_ground = np.sqrt(np.maximum(distances**2 - rise**2, 0))
        effective_heights = (mast - _ENVIRONMENT_HEIGHT) * (heights - _ENVIRONMENT_HEIGHT)
        breakpoint_ = 4 * effective_heights * carrier / SPEED_OF_LIGHT
        log_distance, log_carrier = np.log10(distances), np.log10(carrier / 1e9)
        near = self.slope * log_distance
        far = 40 * log_distance - self.breakpoint_slope * np.log10(breakpoint_**2 + rise**2)
        in_sight = self.offset + 20 * log_carrier + np.where(on_the_ground < breakpoint_, near, far)
        if self.blocked is None:
            return in_sight
        offset, slope, carrier_slope, height_gain = self.blocked
        blocked = offset + slope * log_distance + carrier_slope * log_carrier
        return np.maximum(in_sight, blocked - height_gain * (heights - DEVICE_HEIGHTS[0]))


URBAN_LAWS = {
    "uma-los": UrbanLaw(25, 28, 22, 9),
    "uma-nlos": UrbanLaw(25, 28, 22, 9, blocked=(13.54, 39.08, 20, 0.6)),
    "umi-los": UrbanLaw(10, 32.4, 21, 9.5),
    "umi-nlos": UrbanLaw(10, 32.4, 21, 9.5, blocked=(22.4, 35.3, 21.3, 0.3)),
}


def macro_loss(distances: Metres) -> Loss:
    return 128.1 + 37.6 * np.log10(distances / 1000)


class UserLaw(Plugin):
    def loss(self, distances: Metres, carrier: float) -> Loss:
        with blaming("link.path_loss.law"):
            loss = np.asarray(self.target(distances.copy(), float(carrier)), float)
        if loss.shape != distances.shape or not np.isfinite(loss).all():
            raise SettingError("link.path_loss.law", "must return a finite loss in dB for each distance.")
        if loss.size and loss.max() < 1 and loss.any():
            raise SettingError(
                "link.path_loss.law",
                f"must return losses in dB, such as 100. Its {loss.max():.3g} looks like a gain.",
            )
        return loss


LawName = Literal["power", "uma-los", "uma-nlos", "umi-los", "umi-nlos", "macro", "ris-fl", "ris-fl-weak"]
_OWN_LAWS = Kinds("path-loss law", plugin=AsFunction(UserLaw, ("distances", "carrier")))


def _name_or_plugin(given: Any, _as_name: Any, info: Any) -> Any:
    name = given.get("kind") if isinstance(given, dict) and len(given) == 1 else given
    if not isinstance(name, str) or ":" in name:
        return _OWN_LAWS.build(given, info)
    if name not in get_args(LawName):
        raise ValueError(f"is not a known law. {suggest(name, get_args(LawName))}")
    return name


def _dump(law: Any, info: Any) -> Any:
    return law if isinstance(law, str) else law.model_dump(mode=info.mode, context=info.context)


Law = Annotated[LawName, WrapValidator(_name_or_plugin), PlainSerializer(_dump)]
"""A name, or else a `UserLaw`."""
