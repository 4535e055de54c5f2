"""The design problem (12) to (17) of Zeng et al., and the exact check of any allocation."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from airfed.core.errors import SettingError
from airfed.swarm.channel import EVERYONE, SwarmChannel, required_sinr, transmission_delay
from airfed.swarm.quadrature import EXACT, FollowerLinks, leader_nodes
from airfed.swarm.settings import Swarm
from airfed.theory.arrivals import Arrivals
from airfed.theory.least_squares import theorem_rounds
from airfed.training.task import Task

_BITS_IN_A_NUMBER = 32


@dataclass(frozen=True)
class Allocation:
    powers: tuple[float, ...]
    leader_power: float
    uplink_share: float
    """β."""
    speed: float
    bandwidths: tuple[float, ...]


@dataclass(frozen=True)
class Problem:
    """A swarm and its learning job. Equal problems are solved once."""

    swarm: Swarm
    samples: tuple[int, ...]
    packet: float
    compute_energy: tuple[float, ...]
    """[J] a round, the leader's first."""
    rounds: int
    convergence: tuple[float, float] | None
    """μ/U, and ε over the initial loss, where Theorem 1 applies."""

    @classmethod
    def of(cls, swarm: Swarm, task: Task) -> "Problem":
        count = swarm.formation.count if swarm.formation else len(swarm.followers)
        if count != len(task.samples):
            raise SettingError(
                "link.formation.count" if swarm.formation else "link.followers",
                f"gives {count} followers, but the data are split over {len(task.samples)} devices. "
                "Change the followers, or data.devices or data.device_column.",
            )
        packet = swarm.packet or _BITS_IN_A_NUMBER * task.parameters
        sample = swarm.processor.sample_size or _BITS_IN_A_NUMBER * task.features
        energy = swarm.processor.energy(np.append(count * packet, np.multiply(task.processed, sample)))
        convergence = None
        if task.descent and task.target_gap and task.descent.steps == 1:
            least, most = task.descent.problem.curvature
            if least > 0 and math.isclose(task.descent.rate * most, 1, rel_tol=1e-3):
                convergence = (
                    least / most,
                    task.target_gap / max(task.descent.problem.initial_loss, task.target_gap),
                )
        return cls(swarm, task.samples, float(packet), tuple(energy.tolist()), task.rounds, convergence)

    @functools.cached_property
    def channel(self) -> SwarmChannel:
        return SwarmChannel(self.swarm)

    @functools.cached_property
    def delay_limits(self) -> Float[np.ndarray, " follower"]:
        return np.array([one.delay_limit() for one in self.swarm.members])

    @property
    def even_bandwidths(self) -> tuple[float, ...]:
        band, count = self.swarm.limits.total_uplink_bandwidth, len(self.samples)
        return (float(band / count if band else self.swarm.uplink_bandwidth),) * count

    def level(self, deadline: Any, power: Any, bandwidth: Any) -> np.ndarray:
        """Return the SINR per watt that gets a packet through by a deadline."""
        return required_sinr(deadline, payload=self.packet, bandwidth=bandwidth) / np.maximum(power, 1e-40)

    def planned_rounds(self, objective: float) -> float:
        """Return φ: by Theorem 1 where it applies, and else the experiment's rounds."""
        if self.convergence is None:
            return self.rounds
        return theorem_rounds(objective / sum(self.samples), *self.convergence)

    def flight_energy(self, speed: float) -> float:
        return self.swarm.airframe.flight_power(speed) * self.swarm.round_time

    def base_energy(self, speed: float) -> Float[np.ndarray, " uav"]:
        """Return what a round costs without the radio [J], the leader's first."""
        return np.add(self.compute_energy, self.flight_energy(speed))

    def radio_energy(self, allocation: Allocation, uplink_delay: Any) -> Float[np.ndarray, "*round uav"]:
        """Return what sending costs each UAV; eqs. (13) and (14). A late uplink stops at its deadline."""
        slot = allocation.uplink_share * self.swarm.round_time
        followers = np.multiply(allocation.powers, np.minimum(uplink_delay, slot))
        return np.insert(followers, 0, allocation.leader_power * (self.swarm.round_time - slot), axis=-1)

    def round_energy(self, allocation: Allocation, uplink_delay: Any) -> Float[np.ndarray, " uav"]:
        return self.base_energy(allocation.speed) + self.radio_energy(allocation, uplink_delay)

    def in_time(
        self, links: FollowerLinks, allocation: Allocation, who: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the chances that a follower's uplink and downlink meet their deadlines, on its grid."""
        slot, up, down = (
            allocation.uplink_share * self.swarm.round_time,
            allocation.bandwidths[who],
            self.swarm.downlink_bandwidth,
        )
        return (
            links.uplink(float(self.level(slot, allocation.powers[who], up)), up),
            links.downlink(
                float(self.level(self.swarm.round_time - slot, allocation.leader_power, down)), down
            ),
        )

    def control_success(self, links: FollowerLinks, leader_power: float, who: int) -> float:
        band = self.swarm.downlink_bandwidth
        return links.mean(links.downlink(float(self.level(self.delay_limits[who], leader_power, band)), band))


def level_met(chance: Callable[[float], float], confidence: float, guess: float) -> float:
    """Return the highest level that a link reaches with the given confidence, erring low."""
    from scipy.optimize import brentq

    def surplus(log_level: float) -> float:
        return chance(math.exp(log_level)) - confidence

    low = high = math.log(guess)
    while surplus(low) < 0 and low > -300:
        low, high = low - 2, low
    while surplus(high) >= 0 and high < 300:
        low, high = high, high + 2
    return (
        math.exp(brentq(surplus, low, high, xtol=1e-7) - 1e-6) if -300 < low < high < 300 else math.exp(low)
    )


@dataclass(frozen=True, eq=False)
class Success:
    """Each follower's chance to meet a deadline in one round."""

    uplink: Float[np.ndarray, " follower"]
    downlink: Float[np.ndarray, " follower"]
    joint: Float[np.ndarray, " follower"]
    """Both of those."""
    control: Float[np.ndarray, " follower"]


@dataclass(frozen=True, eq=False)
class Assessment:
    """An allocation under exact probabilities."""

    problem: Problem
    allocation: Allocation
    success: Success
    arrivals: Arrivals

    @property
    def objective(self) -> float:
        """Σ N_i P_i; eq. (18)."""
        return float(self.success.joint @ self.problem.samples)

    @property
    def rounds(self) -> float:
        return self.problem.planned_rounds(self.objective)

    @functools.cached_property
    def energy(self) -> Float[np.ndarray, " uav"]:
        """The least battery [J] with which each UAV meets (13) or (14), the leader's first."""
        problem, allocation = self.problem, self.allocation
        delays = np.full(len(problem.samples), math.inf)
        for who in np.flatnonzero(self.success.uplink > problem.swarm.limits.energy_confidence):
            sinr = allocation.powers[who] * sure_uplink(problem, int(who), allocation.bandwidths[who])
            delays[who] = transmission_delay(
                np.array(sinr), payload=problem.packet, bandwidth=allocation.bandwidths[who]
            )
        return self.rounds * problem.round_energy(allocation, delays)


def typical_level(problem: Problem, who: int, bandwidth: float) -> float:
    channel = problem.channel
    interference = max(channel.uplink.strength[who].sum(), channel.downlink.strength[who].sum())
    return float(channel.path_gain[who] / (interference + channel.noise_density * bandwidth))


@functools.lru_cache(maxsize=1_000)
def sure_uplink(problem: Problem, who: int, bandwidth: float) -> float:
    """Return the SINR per watt that an uplink reaches with the confidence of the energy limit."""
    links = FollowerLinks(problem.channel, who, EXACT)
    return level_met(
        lambda level: links.mean(links.uplink(level, bandwidth)),
        problem.swarm.limits.energy_confidence,
        typical_level(problem, who, bandwidth),
    )


@functools.lru_cache(maxsize=64)
def assess(problem: Problem, allocation: Allocation) -> Assessment:
    # One grid for the leader serves all followers, which are independent given its deviation.
    leader = leader_nodes(problem.channel, EVERYONE, EXACT)
    rows, given_leader = [], []
    for who in range(len(problem.samples)):
        links = FollowerLinks(problem.channel, who, EXACT, leader)
        up, down = problem.in_time(links, allocation, who)
        control = problem.control_success(
            FollowerLinks(problem.channel, who, EXACT), allocation.leader_power, who
        )
        rows.append([links.mean(up), links.mean(down), links.mean(up * down), control])
        given_leader.append(np.minimum((up * down) @ links.own_weights, 1))
    success = Success(*np.transpose(rows))
    return Assessment(problem, allocation, success, Arrivals(leader[1], np.transpose(given_leader)))
