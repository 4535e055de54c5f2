"""The description of a swarm."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple, Self

import numpy as np
from jaxtyping import Complex
from pydantic import Field, model_validator

from airfed.core import units
from airfed.core.component import Component, Count, NonNegative, Number
from airfed.core.errors import SettingError
from airfed.core.units import typed
from airfed.swarm.airframe import Airframe, Processor
from airfed.swarm.fluid import Antenna
from airfed.swarm.members import MAX_FOLLOWERS, Follower, Formation, Interferers, Leader, Variance

Confidence = Annotated[Number, Field(gt=0, lt=1)]
_CLOSEST = 0.01
"""[m]. Two UAVs that are closer are in one place."""


class _Placed(NamedTuple):
    name: str
    position: tuple[float, float]


class Limits(Component):
    """The constraints of the design. The confidences are our assumptions."""

    energy: units.Energy = typed("7000 J")
    """Each UAV's battery Ē; eqs. (13) and (14)."""
    energy_confidence: Confidence = 0.95
    control_confidence: Confidence = 0.9
    """ξ_C; eq. (15)."""
    total_power: units.Power | None = None
    """A cap on the sum of all radio powers, the leader's included."""
    total_uplink_bandwidth: units.Frequency | None = None
    """A band that the design shares out among the uplinks, in place of `uplink_bandwidth` each."""
    separation: units.Length | None = None
    """The least distance between two UAVs. By default it is the airframe's span."""


class Swarm(Component):
    """A leader and its followers (Zeng et al., arXiv 2002.08196). Defaults follow its Table I."""

    round_time: units.Duration = typed("0.1 s")
    packet: units.Bits | None = None
    """The size of a model on the air. By default a parameter takes 32 bits."""
    max_power: units.Power = typed("0.5 W")
    uplink_bandwidth: units.Frequency = typed("1 MHz")
    """Of each follower's own channel."""
    downlink_bandwidth: units.Frequency = typed("1 MHz")
    noise_density: units.PowerDensity = typed("-174 dBm/Hz")
    path_loss_exponent: Annotated[NonNegative, Field(le=10)] = 2.5
    rician_factor: Annotated[NonNegative, Field(le=2_000)] = 5.0
    """K, as a ratio and not in dB. The default is our assumption."""
    side_lobe_gain: units.Decibels = typed("-2 dB")
    antenna_steps: Annotated[Count, Field(le=32)] | None = None
    """M of the staircase (3), in place of the smooth lobe (2)."""
    antenna: Antenna = Antenna()
    """The fluid antenna on each follower. One port is the paper's swarm."""
    jitter_variance: Variance = 0.02
    """σ² of each UAV's heading [rad²]. The default is our assumption."""
    downlink_interferers: Interferers = ()
    airframe: Airframe = Airframe()
    processor: Processor = Processor()
    limits: Limits = Limits()
    leader: Leader = Leader()
    followers: Annotated[tuple[Follower, ...], Field(max_length=MAX_FOLLOWERS)] = ()
    formation: Formation | None = None
    """A shorthand in place of `followers`."""

    @property
    def members(self) -> tuple[Follower, ...]:
        """The followers, however they were given."""
        return self.formation.followers(self.leader) if self.formation else self.followers

    @property
    def uavs(self) -> tuple[Leader | Follower, ...]:
        return (self.leader, *self.members)

    @property
    def places(self) -> Complex[np.ndarray, " uav"]:
        """Each UAV's position [m] as x + jy, the leader's first."""
        return np.array([complex(*uav.position) for uav in self.uavs])

    @property
    def separation(self) -> float:
        """The least distance [m] between two UAVs."""
        return max(float(self.limits.separation or self.airframe.span), _CLOSEST)

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if bool(self.followers) == bool(self.formation):
            raise SettingError(
                "followers",
                "or a formation must be given, and not both. With a formation, write followers = [].",
            )
        for one, other in self._pairs_that_must_part():
            if math.dist(one.position, other.position) < _CLOSEST:
                raise SettingError(
                    "formation" if self.formation else "followers",
                    f"put {one.name} and {other.name} at the same position, {list(one.position)}. "
                    "Move one of them.",
                )
        return self

    def _pairs_that_must_part(self) -> Iterator[tuple[_Placed, _Placed]]:
        """Yield all pairs of UAVs, and each interferer with the UAVs that hear it."""
        members = self.members
        leader = _Placed("the leader", self.leader.position)
        followers = [_Placed(f"follower {number}", one.position) for number, one in enumerate(members, 1)]
        yield from itertools.combinations([leader, *followers], 2)
        for member in members:
            for source in member.interferers:
                yield leader, _Placed("an uplink interferer", source.position)
        for follower in followers:
            for source in self.downlink_interferers:
                yield follower, _Placed("a downlink interferer", source.position)
