"""The description of a swarm."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple, Self

import numpy as np
from jaxtyping import Complex
from pydantic import Field, model_validator

from airfed.core import units
from airfed.core.component import (
    OFF_AT_ONE,
    OFF_AT_ZERO,
    OR_NONE,
    Component,
    Count,
    NonNegative,
    Number,
    Positive,
)
from airfed.core.errors import SettingError
from airfed.core.units import typed
from airfed.radio.path_loss import free_space_gain
from airfed.swarm.fluid import Antenna
from airfed.swarm.hardware import Airframe
from airfed.swarm.members import MAX_FOLLOWERS, Follower, Formation, Interferers, Leader, Variance
from airfed.training.processor import DeviceProcessor, ExponentialDelay

Confidence = Annotated[Number, Field(gt=0, lt=1)]
_CLOSEST = 0.01
"""[m]. Two UAVs that are closer are in one place."""
_SAFE_DISTANCE = 5.0
"""[m]. It leaves room for errors of position and for the rotors' downwash."""
_FREE_SPACE_EXPONENT = 2


class _Placed(NamedTuple):
    name: str
    position: tuple[float, float]


class Limits(Component):
    """The limits that a swarm's design must keep."""

    energy: units.Energy = typed("200 kJ")
    """What each UAV's battery holds for flight, computing and radio together. The default is our assumption,
    and the paper has 7000 J."""
    energy_confidence: Confidence = 0.95
    """The least chance with which each battery must last the planned rounds. The default is our
    assumption."""
    control_confidence: Confidence = 0.9
    """The least chance with which the leader's broadcast must reach each follower within its control delay.
    The default is our assumption."""
    arrival_confidence: Annotated[NonNegative, Field(lt=1), OFF_AT_ZERO] = 0.25
    """The least chance with which each follower must arrive in a round, so that all data count. The default
    is our assumption. The paper has 0, which lets a design leave followers out."""
    total_power: units.Power | None = None
    """A cap on the sum of all UAVs' transmit powers, the leader's included. The paper has no such cap."""
    total_uplink_bandwidth: units.Frequency | None = None
    """One band that the design shares out among the uplinks, in place of `uplink_bandwidth` for each. The
    paper has no such band."""
    separation: units.Length | None = None
    """The least distance between any two UAVs, the leader included. Without it, that is 5 m or twice the
    width of the airframe, whichever is more, which is our assumption. It is never below that width."""


class Swarm(Component):
    """A leader and its followers, with their radios, airframes and limits (Zeng et al., arXiv 2002.08196)."""

    round_time: Annotated[units.Duration | None, OR_NONE] = None
    """The length of a whole round: the computing, the followers' uplinks and the leader's broadcast. Without
    it, the radio gets the paper's 0.1 s beside the computing, or more if a packet would then need more than
    the paper's 1.6 bit/s/Hz."""
    packet: units.Bits | None = None
    """The size of one model on the air, where a kB is 1000 bytes. Without it, each parameter takes 32 bits,
    which is our assumption. Where an algorithm sends more than the model in either direction, the packets of
    both grow in proportion."""
    max_power: units.Power = typed("0.5 W")
    """The most transmit power of each UAV. The default is the paper's."""
    uplink_bandwidth: units.Frequency = typed("1 MHz")
    """The width of each follower's own channel to the leader. The default is the paper's."""
    downlink_bandwidth: units.Frequency = typed("1 MHz")
    """The width of the channel on which the leader broadcasts to all followers. The default is the
    paper's."""
    noise_density: units.PowerDensity = typed("-174 dBm/Hz")
    """The power density of the noise at every receiver. The default is the paper's."""
    carrier: units.Frequency = typed("2.4 GHz")
    """The carrier frequency, which sets the loss of free space. The default is our assumption."""
    reference_gain: Annotated[units.Decibels | None, OR_NONE] = None
    """The path gain at 1 m, in place of that of free space at the `carrier`. The paper has "0 dB"."""
    path_loss_exponent: Annotated[NonNegative, Field(le=10)] = 2.5
    """How fast a signal weakens with distance: the path gain falls as d^-α. The default is the paper's."""
    rician_factor: Annotated[NonNegative, Field(le=2_000)] = 5.0
    """The power of the direct ray over that of the scattered ones, K, as a ratio and not in dB. The default
    is our assumption."""
    side_lobe_gain: units.Decibels = typed("-2 dB")
    """The gain of an antenna outside its main lobe, which reaches 1 rad to either side of the boresight. The
    default is the paper's."""
    antenna_steps: Annotated[Count, Field(le=32)] | None = None
    """The number of steps M of a staircase that replaces the smooth main lobe, as in the paper's eq. (3). We
    count its steps from 0, so the first has the full gain."""
    antenna: Antenna = Antenna()
    """The fluid antenna on each follower. With one port, it is the paper's fixed antenna."""
    jitter_variance: Variance = 0.02
    """The variance σ², in rad², of the random angle by which each UAV is turned in a round. The default is
    our assumption."""
    downlink_interferers: Interferers = ()
    """The transmitters outside the swarm that disturb the leader's broadcast at every follower."""
    airframe: Airframe = Airframe()
    """The multirotor that every UAV is, which sets the power of flight."""
    processor: DeviceProcessor = DeviceProcessor()
    """The followers' computers. The leader has the fastest of their clocks, which is our assumption."""
    deadline: Annotated[units.Duration | None, OR_NONE] = None
    """The part of a round that the followers have for training. One that is not done by then is left out of
    the round. Without it, that is the time of the slowest follower."""
    amplifier_efficiency: Annotated[Positive, Field(le=1), OFF_AT_ONE] = 1.0
    """The share of the power that a UAV's amplifier radiates, of what it draws."""
    circuit_power: Annotated[units.PowerOrZero, OFF_AT_ZERO] = typed("0 W")
    """What each UAV's radio draws beside its amplifier, throughout the uplinks and the broadcast."""
    limits: Limits = Limits()
    """The batteries, and the other limits that the design must keep."""
    leader: Leader = Leader()
    """The UAV that collects the followers' models, averages them and broadcasts the result."""
    followers: Annotated[tuple[Follower, ...], Field(max_length=MAX_FOLLOWERS)] = ()
    """The UAVs that hold the data, one for each device and in the same order. Without these or a
    `formation`, they fly in a vee at twice the least separation, which is our assumption."""
    formation: Formation | None = None
    """Many identical followers in a pattern, in place of a list of `followers`."""

    @property
    def members(self) -> tuple[Follower, ...]:
        """The followers, however they were given."""
        return self.formation.followers(self.leader) if self.formation else self.followers

    @property
    def uavs(self) -> tuple[Leader | Follower, ...]:
        """The leader, and then the followers."""
        return (self.leader, *self.members)

    @property
    def places(self) -> Complex[np.ndarray, " uav"]:
        """Each UAV's position [m] as x + jy, the leader's first."""
        return np.array([complex(*uav.position) for uav in self.uavs])

    @property
    def separation(self) -> float:
        """The least distance [m] between two UAVs."""
        span = self.airframe.span
        return float(max(self.limits.separation or max(_SAFE_DISTANCE, 2 * span), span, _CLOSEST))

    def with_followers_for(self, devices: int) -> Self:
        """Return the swarm itself, or with the default formation if it names no followers."""
        if self.followers or self.formation:
            return self
        if devices > MAX_FOLLOWERS:
            raise SettingError(
                "data.devices",
                f"= {devices:,} is more than the {MAX_FOLLOWERS} followers that a swarm may have.",
            )
        vee = Formation.model_validate(
            {"shape": "vee", "count": devices, "spacing": f"{2 * self.separation} m"}
        )
        swarm = self.model_copy(update={"formation": vee})
        swarm._require_distinct_places()
        return swarm

    def path_gain(self, distance: np.ndarray) -> np.ndarray:
        """Return the mean power gain between isotropic antennas, at distances in metres."""
        if self.reference_gain:
            return np.minimum(self.reference_gain * distance**-self.path_loss_exponent, 1)
        # Within the first metre, the steeper law would gain on free space.
        exponent = np.where(distance < 1, _FREE_SPACE_EXPONENT, self.path_loss_exponent)
        return np.minimum(free_space_gain(self.carrier) * distance**-exponent, 1)

    @model_validator(mode="after")
    def _check_path_loss(self) -> Self:
        if self.reference_gain is None:
            if self.path_loss_exponent < _FREE_SPACE_EXPONENT:
                raise SettingError(
                    "path_loss_exponent",
                    "below 2 would lose less than free space. Raise it, or give the reference_gain that was "
                    "measured with it.",
                )
        elif self.reference_gain > 1:
            raise SettingError("reference_gain", 'is a gain, so write a loss as negative, such as "-40 dB".')
        elif not self.is_default("carrier"):
            raise SettingError("carrier", "has no effect beside reference_gain. Remove one of the two.")
        return self

    @model_validator(mode="after")
    def _check_stragglers(self) -> Self:
        if not isinstance(self.processor.stragglers, ExponentialDelay):
            raise SettingError(
                "processor.stragglers", 'must be "exponential" here, since a design needs their law.'
            )
        if self.processor.has_stragglers and not self.deadline:
            raise SettingError(
                "deadline", "must say how long a round waits for stragglers, since it is fixed ahead."
            )
        return self

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if self.followers and self.formation:
            raise SettingError(
                "followers", "and a formation cannot both be given. With a formation, write followers = []."
            )
        self._require_distinct_places()
        return self

    def _require_distinct_places(self) -> None:
        for one, other in self._pairs_that_must_part():
            if math.dist(one.position, other.position) < _CLOSEST:
                raise SettingError(
                    "formation" if self.formation else "followers",
                    f"put {one.name} and {other.name} at the same position, {list(one.position)}. "
                    "Move one of them.",
                )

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
