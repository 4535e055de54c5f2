"""The UAVs: their positions, boresights and control gains, and shorthands for many of them."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from airfed.core import units
from airfed.core.component import Component, Count, NonNegative, Number
from airfed.core.errors import SettingError
from airfed.core.units import typed
from airfed.radio.positions import Coordinate

MAX_FOLLOWERS = 200
MAX_INTERFERERS = 50
_RAZUMIKHIN_FACTOR = 1.01

Gain = Annotated[Number, Field(ge=1e-4, le=1e4)]


class ControlGains(Component):
    """The gains with which a follower keeps its distance, from which its control delay follows.

    The error e in its distance obeys ë = -a e - b ė(t - τ), where τ is the delay of the leader's broadcast.
    This law is our assumption, since the paper states none.
    """

    position_gain: Gain
    """How hard the follower accelerates against an error in its distance: the a of the law, in 1/s²."""
    velocity_gain: Gain
    """How hard the follower accelerates against an error in its speed, of which it learns late: the b of the
    law, in 1/s."""

    def razumikhin_delay(self) -> float:
        """Return the delay [s] below which Lyapunov-Razumikhin proves stability, even if it varies."""
        from scipy.linalg import solve_continuous_lyapunov

        prompt = np.array([[0, 1], [-self.position_gain, 0]])
        delayed = np.array([[0, 0], [0, -self.velocity_gain]])
        p = solve_continuous_lyapunov((prompt + delayed).T, -np.eye(2))
        terms = [p @ delayed @ part for part in (prompt, delayed)]
        bound = 2 * _RAZUMIKHIN_FACTOR * p + sum(term @ np.linalg.solve(p, term.T) for term in terms)
        return float(1 / np.linalg.eigvalsh(bound)[-1])

    def exact_margin(self) -> float:
        """Return the constant delay [s] at which the loop turns unstable."""
        return math.pi / (self.velocity_gain + math.sqrt(self.velocity_gain**2 + 4 * self.position_gain))


def _pair(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("must be [x, y] in metres. All UAVs fly at one altitude.")
    return value


Position = Annotated[tuple[Coordinate, Coordinate], BeforeValidator(_pair)]
Variance = Annotated[NonNegative, Field(le=100)]


class Interferer(Component):
    """A transmitter outside the swarm, which always sends and does not jitter."""

    position: Position
    """Where it is, as [x, y] in metres."""
    boresight: units.Angle
    """Where its antenna points, as an angle from +x towards +y. The antenna has the same lobes as the
    swarm's."""
    power: units.PowerOrZero
    """Its transmit power."""


Interferers = Annotated[tuple[Interferer, ...], Field(max_length=MAX_INTERFERERS)]


class Leader(Component):
    """The UAV that collects the followers' models, averages them and broadcasts the result."""

    position: Position = (0.0, 0.0)
    """Where it flies, as [x, y] in metres."""
    boresight: units.Angle | None = None
    """Where its antenna points, as an angle from +x towards +y. Without it, the antenna points at the
    followers' centre."""
    radius: units.LengthOrZero | None = None
    """How far a design may move it from `position`, if `allocation.free` holds "leader.position". Without it,
    that is about twice its distance to the farthest follower."""
    jitter_variance: Variance | None = None
    """The variance of its own jitter, in rad², in place of the swarm's."""


class _FollowerTraits(Component):
    control_delay: units.Duration | None = None
    """The longest delay τ of the leader's broadcast with which the follower still flies stably. Without it or
    `control_gains`, the control loop sets no limit."""
    control_gains: ControlGains | None = None
    """The gains of the follower's control loop, from which the delay is derived in place of
    `control_delay`."""
    interferers: Interferers = ()
    """The transmitters outside the swarm that share the follower's uplink channel, and are heard at the
    leader."""
    jitter_variance: Variance | None = None
    """The variance of the follower's own jitter, in rad², in place of the swarm's."""
    radius: units.LengthOrZero = typed("0 m")
    """How far a design may move the follower from its position, if `allocation.free` holds
    "followers.position"."""

    @model_validator(mode="after")
    def _one_source_of_delay(self) -> Self:
        if self.control_delay and self.control_gains:
            raise SettingError("control_delay", "is derived from control_gains. Give only one of the two.")
        return self


class Follower(_FollowerTraits):
    """A UAV that trains on its own data and sends its model to the leader."""

    position: Position
    """Where it flies, as [x, y] in metres."""
    boresight: units.Angle | None = None
    """Where its antenna points, as an angle from +x towards +y. Without it, the antenna points at the
    leader."""

    def delay_limit(self) -> float:
        if self.control_gains:
            return self.control_gains.razumikhin_delay()
        return self.control_delay or math.inf


class Formation(_FollowerTraits):
    """Identical followers in a pattern, which is laid out for a leader that flies towards +x.

    All of them share its control delay or gains, its interferers, its jitter and its radius.
    """

    shape: Literal["vee", "line", "grid", "ring"]
    """The pattern. A vee of 60 degrees, a line and a square grid trail the leader, and a ring surrounds
    it."""
    count: Annotated[Count, Field(le=MAX_FOLLOWERS)]
    """The number of followers, which must equal the number of devices that hold the data."""
    spacing: units.Length
    """The distance between neighbours. For a ring, it is the radius."""
    positions: tuple[Position, ...] | None = None
    """Each follower's [x, y] in metres, in place of the pattern's. A design that moves the followers gives
    them in its `settings`."""
    boresights: tuple[units.Angle, ...] | None = None
    """Where each follower's antenna points, as an angle from +x towards +y. Without them, all point at the
    leader."""

    @model_validator(mode="after")
    def _one_entry_each(self) -> Self:
        for name in ("positions", "boresights"):
            entries = getattr(self, name)
            if entries is not None and len(entries) != self.count:
                raise SettingError(name, f"has {len(entries)} entries for {self.count} followers.")
        return self

    def followers(self, leader: Leader) -> tuple[Follower, ...]:
        traits = {name: getattr(self, name) for name in _FollowerTraits.model_fields}
        positions = self.positions or self._pattern(leader)
        boresights = self.boresights or (None,) * self.count
        return tuple(
            Follower(position=position, boresight=boresight, **traits)
            for position, boresight in zip(positions, boresights, strict=True)
        )

    def _pattern(self, leader: Leader) -> list[tuple[float, float]]:
        x, y = leader.position
        places = (self.spacing * self._place(number) for number in range(self.count))
        return [(x + place.real, y + place.imag) for place in places]

    def _place(self, number: int) -> complex:
        if self.shape == "line":
            return complex(-1 - number)
        if self.shape == "vee":
            return (1 + number // 2) * complex(-math.sqrt(3), (-1) ** number) / 2
        if self.shape == "ring":
            angle = 2 * math.pi * number / self.count
            return complex(-math.cos(angle), math.sin(angle))
        abreast = math.ceil(math.sqrt(self.count))
        row, column = divmod(number, abreast)
        return complex(-1 - row, column - (abreast - 1) / 2)
