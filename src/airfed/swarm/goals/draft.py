"""All that a design may choose, as arrays."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Complex, Float
from pydantic import TypeAdapter

from airfed.core import units
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.settings import Swarm

_DIGITS = 8
"""A design is rounded before it is judged, so that its `settings` are short and give the same figures."""
_DECIMALS = 7
_DURATION: TypeAdapter[float] = TypeAdapter(units.Duration)
_ANGLE: TypeAdapter[float] = TypeAdapter(units.Angle)


@dataclass(frozen=True, eq=False)
class SwarmDraft:
    """In SI units, with the leader first. Leading axes hold many drafts, and broadcast."""

    radio_time: Float[np.ndarray, "*draft 1"]
    """The round without its computing, which no design changes."""
    uplink_share: Float[np.ndarray, "*draft 1"]
    powers: Float[np.ndarray, "*draft uav"]
    bandwidths: Float[np.ndarray, "*draft follower"]
    places: Complex[np.ndarray, "*draft uav"]
    boresights: Float[np.ndarray, "*draft uav"]
    """NaN for a UAV that points as it does by default, wherever it is."""

    @classmethod
    def of(cls, problem: Problem, allocation: Allocation) -> Self:
        swarm = problem.swarm
        return cls(
            radio_time=np.array([problem.radio_time]),
            uplink_share=np.array([allocation.uplink_share]),
            powers=np.array([allocation.leader_power, *allocation.powers]),
            bandwidths=np.array(allocation.bandwidths),
            places=swarm.places,
            boresights=np.array([uav.boresight for uav in swarm.uavs], float),
        )

    @property
    def default_aims(self) -> Float[np.ndarray, "*draft uav"]:
        """The leader points at the followers' centre, and they point at the leader."""
        leader = self.places[..., :1]
        followers = self.places[..., 1:]
        centre = followers.mean(axis=-1, keepdims=True)
        return np.angle(np.concatenate([centre - leader, leader - followers], axis=-1))

    @property
    def aims(self) -> Float[np.ndarray, "*draft uav"]:
        return np.where(np.isnan(self.boresights), self.default_aims, self.boresights)

    def allocation(self, swarm: Swarm) -> Allocation:
        """Return the radio's part, within the total caps even if another constraint cannot be met."""
        capped = _under(swarm.limits.total_power, self.powers)
        leader_power, *powers = (min(power, float(swarm.max_power)) for power in capped)
        band = swarm.limits.total_uplink_bandwidth
        bandwidths = tuple(_under(band, self.bandwidths) if band else self.bandwidths.tolist())
        share = _rounded(self.uplink_share.item())
        return Allocation(tuple(powers), leader_power, share, swarm.airframe.best_speed(), bandwidths)

    def applied_to(self, problem: Problem) -> Problem:
        """Return the problem with this round length and layout. What is unchanged stays as it was typed."""
        swarm = problem.swarm
        changes: dict[str, Any] = {}
        if self.radio_time.item() != problem.radio_time:
            seconds = problem.compute_time + _rounded(self.radio_time.item())
            changes["round_time"] = _DURATION.validate_python(f"{seconds:.14g} s")
        leader, *followers = (
            uav.model_copy(update=_differences(uav.position, uav.boresight, place, boresight))
            for uav, place, boresight in zip(swarm.uavs, self.places, self.boresights, strict=True)
        )
        changes["leader"] = leader
        if swarm.formation is None:
            changes["followers"] = tuple(followers)
        else:
            pinned: dict[str, Any] = {}
            # A formation would move with its leader.
            if (self.places != swarm.places).any():
                pinned["positions"] = tuple(follower.position for follower in followers)
            if followers[0].boresight is not None:
                pinned["boresights"] = tuple(follower.boresight for follower in followers)
            changes["formation"] = swarm.formation.model_copy(update=pinned)
        return replace(problem, swarm=swarm.model_copy(update=changes))


def _differences(
    position: tuple[float, float], given_boresight: float | None, place: complex, boresight: float
) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if place != complex(*position):
        changes["position"] = (round(float(place.real), _DECIMALS), round(float(place.imag), _DECIMALS))
    if not np.isnan(boresight) and boresight != given_boresight:
        within_a_turn = round(float(np.angle(np.exp(1j * boresight))), _DECIMALS)
        changes["boresight"] = _ANGLE.validate_python(f"{within_a_turn!r} rad")
    return changes


def _under(cap: float | None, amounts: np.ndarray) -> list[float]:
    """Return the amounts rounded, and scaled down if their sum could then pass the cap."""
    room = np.inf if cap is None else cap * (1 - 10.0 ** (1 - _DIGITS))
    return [_rounded(amount) for amount in amounts * min(1, room / amounts.sum())]


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
