"""The constraints (13) to (17) and the total caps, as bounds on what the default solver may spend.

Control (15) is a floor on the leader's power. Once the number of rounds is given, a battery is a ceiling
on its UAV's power.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.special import lambertw

from airfed.swarm.channel import Values
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.quantiles import control_floor, sure_uplink

LEAST = 1e-6
"""The share of a budget that the open intervals (16) and (17) leave to anyone."""


@dataclass(frozen=True, eq=False)
class Budgets:
    """All in SI units."""

    problem: Problem
    max_power: float
    """Of any one UAV."""
    leader_floor: float
    """The minimum power that meets (15), or `max_power` if none does."""
    total_power: float
    """Infinite without a cap."""
    total_band: float | None
    speed: float
    radio_energy: Float[np.ndarray, " uav"]
    """What each UAV may radiate in one round, the leader's first."""
    least_chance: float = 0.0
    """With which each follower must arrive."""

    @classmethod
    def without_batteries(cls, problem: Problem) -> Self:
        swarm = problem.swarm
        total_power = swarm.limits.total_power or math.inf
        max_power = min(swarm.max_power, total_power * (1 - LEAST * problem.count))
        return cls(
            problem=problem,
            max_power=max_power,
            leader_floor=min(control_floor(problem), max_power),
            total_power=total_power,
            total_band=swarm.limits.total_uplink_bandwidth,
            speed=swarm.airframe.best_speed(),
            radio_energy=np.full(problem.count + 1, math.inf),
        )

    def lasting(self, rounds: float) -> Self | None:
        """Return the budgets with which all batteries last `rounds`, or None if the radio gets nothing."""
        # The margin keeps rounding from carrying an answer past the limit.
        each_round = self.problem.swarm.limits.energy / rounds * (1 - 1e-12)
        left = each_round - self.problem.base_energy(self.speed)
        radio_energy = left * self.problem.swarm.amplifier_efficiency
        return replace(self, radio_energy=radio_energy) if radio_energy.min() > 0 else None

    @property
    def power_is_scarce(self) -> bool:
        return self.total_power < self.max_power * (self.problem.count + 1)

    @property
    def is_shared(self) -> bool:
        """Whether what one UAV gets is taken from the others."""
        return self.power_is_scarce or self.total_band is not None

    @property
    def has_batteries(self) -> bool:
        return bool(np.isfinite(self.radio_energy).all())

    @property
    def least_share(self) -> float:
        """The least β, below which the broadcast would drain the leader even at its floor."""
        all_the_time = self.leader_floor * self.problem.radio_time
        return 1 - self.radio_energy[0] / all_the_time if all_the_time > self.radio_energy[0] else 0.0

    def leader_ceiling(self, share: Values) -> np.ndarray:
        """Return the most power that the leader may have at the split β = `share`; eq. (13)."""
        broadcast = (1 - share) * self.problem.radio_time
        return np.clip(self.radio_energy[0] / broadcast, self.leader_floor, self.max_power)

    def slot_ceiling(self, who: int, share: float) -> float:
        """Return the most power with which a follower may send until its deadline; eq. (14)."""
        slot = share * self.problem.radio_time
        return min(self.max_power, self.radio_energy[1 + who] / slot)

    def early_ceiling(self, who: int, bandwidth: Values, sure_sinr: Values) -> np.ndarray:
        """Return the most power that a follower may have, given that it stops once its packet is through.

        With the SINR per watt γ that it reaches with the confidence of (14), the energy is
        p S / (B log2(1 + pγ)). That equals the budget E where y = pγ solves y = a ln(1 + y), with
        a = EγB / (S ln 2). For a ≤ 1, no power is low enough.
        """
        energy = self.radio_energy[1 + who] * (1 - 1e-7)
        a = energy * sure_sinr * bandwidth / (self.problem.packet * math.log(2))
        # Lambert's W is ill-conditioned at a = 1.
        solvable = a > 1.001
        a = np.where(solvable, a, 2.0)
        sinr = -a * lambertw(-np.exp(-1 / a) / a, -1).real - 1
        return np.where(solvable, np.minimum(sinr / sure_sinr, self.max_power), 0.0)

    def enforce(self, allocation: Allocation) -> Allocation:
        """Return a nearby allocation that keeps every budget, by exact probabilities."""
        share = float(max(allocation.uplink_share, self.least_share))
        leader_power = float(np.clip(allocation.leader_power, self.leader_floor, self.leader_ceiling(share)))
        bands = np.array(allocation.bandwidths)
        if self.total_band:
            bands *= min(1, self.total_band / bands.sum())
        powers = np.array(allocation.powers)
        for who, band in enumerate(bands.tolist()):
            ceiling = self.slot_ceiling(who, share)
            if powers[who] > ceiling:
                early = float(self.early_ceiling(who, band, sure_uplink(self.problem, who, band)))
                powers[who] = min(powers[who], max(ceiling, early))
        if self.power_is_scarce:
            powers *= min(1, (self.total_power - leader_power) / powers.sum())
        return Allocation(tuple(powers.tolist()), leader_power, share, self.speed, tuple(bands.tolist()))
