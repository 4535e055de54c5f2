"""Which constraint of which UAV an allocation breaks, and by how much."""

import math
from collections.abc import Iterator

import numpy as np

from airfed.swarm.problem import Assessment

_ROUNDING = 1 + 1e-9


def violations(checked: Assessment) -> list[str]:
    return [*_bounds(checked), *_control(checked), *energy_violations(checked)]


def _name(uav: int) -> str:
    return f"follower {uav}" if uav else "leader"


def _bounds(checked: Assessment) -> Iterator[str]:
    swarm, allocation = checked.problem.swarm, checked.allocation
    powers = (allocation.leader_power, *allocation.powers)
    amounts: list[tuple[str, float, float | None, str]]
    amounts = [(f"{_name(uav)}: power (16)", power, swarm.max_power, "W") for uav, power in enumerate(powers)]
    amounts += [
        ("swarm: speed (17)", allocation.speed, swarm.airframe.max_speed, "m/s"),
        ("swarm: total power", sum(powers), swarm.limits.total_power, "W"),
        (
            "swarm: total uplink bandwidth",
            sum(allocation.bandwidths),
            swarm.limits.total_uplink_bandwidth,
            "Hz",
        ),
    ]
    for what, amount, limit, unit in amounts:
        if limit is not None and amount > limit * _ROUNDING:
            yield f"{what} is {amount:.6g} {unit}, above the limit of {limit:.6g} {unit}."


def _control(checked: Assessment) -> Iterator[str]:
    needed, chances = checked.problem.swarm.limits.control_confidence, checked.success["control"]
    for who in np.flatnonzero(chances < needed):
        yield (
            f"{_name(int(who) + 1)}: control delay (15) of "
            f"{1e3 * checked.problem.delay_limits[who]:.4g} ms is met with "
            f"probability {math.floor(1e5 * chances[who]) / 1e5:g} at a leader's power of "
            f"{checked.allocation.leader_power:.4g} W, and needs {needed:g}."
        )


def energy_violations(checked: Assessment) -> Iterator[str]:
    problem, battery = checked.problem, checked.problem.swarm.limits.energy
    if math.isinf(checked.rounds):
        yield "swarm: energy (13) and (14) cannot be met, since nothing arrives and learning never ends."
        return
    without_radio = checked.rounds * problem.base_energy(checked.allocation.speed)
    # The longest uplink settles most cases, without the quantile that the exact energy needs.
    if (checked.rounds * problem.round_energy(checked.allocation, math.inf)).max() > battery:
        for uav in np.flatnonzero(checked.energy > battery):
            yield (
                f"{_name(int(uav))}: energy ({14 if uav else 13}) for {checked.rounds:.6g} rounds is "
                f"{checked.energy[uav]:.6g} J, above the battery's {battery:.6g} J. "
                f"Flight and computing alone take {without_radio[uav]:.6g} J."
            )
