"""Which constraint of which UAV an allocation breaks, and by how much."""

import enum
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from airfed.swarm.assessment import Assessment
from airfed.swarm.problem import Problem
from airfed.swarm.settings import Swarm

_ROUNDING = 1 + 1e-9


class Constraint(enum.Enum):
    POWER = enum.auto()
    SPEED = enum.auto()
    TOTAL_POWER = enum.auto()
    TOTAL_BANDWIDTH = enum.auto()
    COMPUTING = enum.auto()
    CONTROL = enum.auto()
    ARRIVAL = enum.auto()
    ENERGY = enum.auto()
    SEPARATION = enum.auto()
    """Only a design that moves the UAVs changes this one."""
    TARGET = enum.auto()
    DEADLINE = enum.auto()


@dataclass(frozen=True)
class Violation:
    constraint: Constraint
    message: str


@functools.lru_cache(maxsize=64)
def violations(checked: Assessment) -> tuple[Violation, ...]:
    problem = checked.problem
    if problem.round_time <= problem.compute_time:
        # Whatever else fails then only follows from this.
        return (_too_short_a_round(problem), *_separation(problem.swarm))
    return (
        *_separation(problem.swarm),
        *_bounds(checked),
        *_control(checked),
        *_arrival(checked),
        *energy_violations(checked),
    )


def kinds_of(broken: Iterable[Violation]) -> list[str]:
    return list(dict.fromkeys(violation.constraint.name.lower() for violation in broken))


def name_of(uav: int) -> str:
    return f"follower {uav}" if uav else "leader"


def _too_short_a_round(problem: Problem) -> Violation:
    return Violation(
        Constraint.COMPUTING,
        f"swarm: computing takes {problem.compute_time:.4g} s, which leaves nothing of link.round_time = "
        f"{problem.round_time:.4g} s for the radio. Raise or remove link.round_time, raise "
        "link.processor.clock, or train on fewer samples in a round.",
    )


def _bounds(checked: Assessment) -> Iterator[Violation]:
    swarm = checked.problem.swarm
    allocation = checked.allocation
    powers = (allocation.leader_power, *allocation.powers)
    for uav, power in enumerate(powers):
        yield from _excess(Constraint.POWER, f"{name_of(uav)}: power (16)", power, swarm.max_power, "W")
    yield from _excess(
        Constraint.SPEED, "swarm: speed (17)", allocation.speed, swarm.airframe.max_speed, "m/s"
    )
    yield from _excess(
        Constraint.TOTAL_POWER, "swarm: total power", sum(powers), swarm.limits.total_power, "W"
    )
    yield from _excess(
        Constraint.TOTAL_BANDWIDTH,
        "swarm: total uplink bandwidth",
        sum(allocation.bandwidths),
        swarm.limits.total_uplink_bandwidth,
        "Hz",
    )


def _excess(
    constraint: Constraint, what: str, amount: float, limit: float | None, unit: str
) -> Iterator[Violation]:
    if limit is not None and amount > limit * _ROUNDING:
        yield Violation(constraint, f"{what} is {amount:.6g} {unit}, above the limit of {limit:.6g} {unit}.")


def _control(checked: Assessment) -> Iterator[Violation]:
    needed = checked.problem.swarm.limits.control_confidence
    for who, chance in enumerate(checked.success.control):
        if chance < needed:
            milliseconds = 1e3 * checked.problem.delay_limits[who]
            yield Violation(
                Constraint.CONTROL,
                f"{name_of(who + 1)}: control delay (15) of {milliseconds:.4g} ms is met with probability "
                f"{_rounded_down(chance):g} at a leader's power of {checked.allocation.leader_power:.4g} W, "
                f"and needs {needed:g}.",
            )


def _arrival(checked: Assessment) -> Iterator[Violation]:
    needed = checked.problem.swarm.limits.arrival_confidence
    for who, chance in enumerate(checked.success.joint):
        if chance < needed:
            is_slow = checked.problem.punctuality[who] < needed
            advice = "Raise link.deadline" if is_slow else "Give its links more time, power or band"
            yield Violation(
                Constraint.ARRIVAL,
                f"{name_of(who + 1)}: arrives with probability {_rounded_down(chance):g}, below "
                f"link.limits.arrival_confidence = {needed:g}. {advice}, or lower the limit.",
            )


def _rounded_down(chance: float) -> float:
    """A near miss must not read as enough."""
    return math.floor(1e5 * chance) / 1e5


def energy_violations(checked: Assessment) -> Iterator[Violation]:
    problem = checked.problem
    battery = problem.swarm.limits.energy
    if math.isinf(checked.rounds):
        yield Violation(
            Constraint.ENERGY,
            "swarm: energy (13) and (14) cannot be met, since nothing arrives and learning never ends.",
        )
        return
    # The longest uplink settles most cases, without the quantile that the exact energy needs.
    at_most = checked.rounds * problem.round_energy(checked.allocation, math.inf)
    if at_most.max() <= battery:
        return
    without_radio = checked.rounds * problem.base_energy(checked.allocation.speed)
    for uav in np.flatnonzero(checked.energy > battery):
        equation = 14 if uav else 13
        yield Violation(
            Constraint.ENERGY,
            f"{name_of(int(uav))}: energy ({equation}) for {checked.rounds:.6g} rounds is "
            f"{checked.energy[uav]:.6g} J, above the battery's {battery:.6g} J. "
            f"Flight and computing alone take {without_radio[uav]:.6g} J.",
        )


def _separation(swarm: Swarm) -> Iterator[Violation]:
    """Name each follower that is too close to an earlier UAV, with the nearest: there may be 20,000 pairs."""
    least = swarm.separation
    if least == swarm.airframe.span:
        limit = f"the airframe's span of {least:.6g} m. Move them apart."
    else:
        limit = f"link.limits.separation = {least:.6g} m. Move them apart, or lower the limit."
    places = swarm.places
    for uav in range(1, len(places)):
        distances = np.abs(places[:uav] - places[uav])
        nearest = int(distances.argmin())
        if distances[nearest] * _ROUNDING < least:
            neighbour = name_of(nearest) if nearest else "the leader"
            yield Violation(
                Constraint.SEPARATION,
                f"{name_of(uav)}: separation from {neighbour} is {distances[nearest]:.6g} m, below {limit}",
            )
