"""The design problem (12) to (17) of Zeng et al."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from airfed.core.errors import SettingError
from airfed.core.units import FLOAT_BITS
from airfed.swarm.channel import SwarmChannel, Values, required_sinr
from airfed.swarm.quadrature import FollowerLinks, Grid
from airfed.swarm.settings import Swarm
from airfed.theory.least_squares import theorem_rounds
from airfed.training.task import Task

_PAPERS_RADIO_TIME = 0.1
_PAPERS_BITS_PER_HERTZ = 1.6
"""Its 10 kB go up and down in that time, on 1 MHz."""
_NEXT_TO_NO_TIME = 1e-12


@dataclass(frozen=True)
class Allocation:
    """What the design chooses, in SI units. The tuples have an entry for each follower."""

    powers: tuple[float, ...]
    leader_power: float
    uplink_share: float
    """β, the uplinks' share of the radio's time."""
    speed: float
    bandwidths: tuple[float, ...]


@dataclass(frozen=True)
class Convergence:
    """What Theorem 1 needs to know of the learning job."""

    condition: float
    """μ/U."""
    reduction: float
    """ε over the initial loss."""

    @classmethod
    def of(cls, task: Task) -> "Convergence | None":
        """Return None where the theorem does not apply."""
        descent = task.descent
        if not (descent and task.target_gap and descent.steps == 1):
            return None
        least, most = descent.problem.curvature
        if not (least > 0 and math.isclose(descent.rate * most, 1, rel_tol=1e-3)):
            return None
        return cls(least / most, task.target_gap / max(descent.problem.initial_loss, task.target_gap))

    def rounds(self, arriving_share: float) -> float:
        return theorem_rounds(arriving_share, self.condition, self.reduction)


@dataclass(frozen=True)
class Problem:
    """A swarm and its learning job. Equal problems are solved once."""

    swarm: Swarm
    samples: tuple[int, ...]
    packet: float
    compute_energy: tuple[float, ...]
    """[J] a round, the leader's first."""
    rounds: int
    """That the batteries must last, unless Theorem 1 counts them."""
    convergence: Convergence | None = None
    """If given, the batteries must last the rounds of Theorem 1."""
    compute_time: float = 0.0
    """[s] a round: the followers' training, and then the leader's averaging."""
    participation: float = 1.0
    """The share of the followers that is drawn for each round."""
    spare_time: tuple[float, ...] = ()
    """[s] from the end of each follower's work to the deadline, if there is one."""

    @classmethod
    def of(cls, swarm: Swarm, task: Task) -> "Problem":
        count = swarm.formation.count if swarm.formation else len(swarm.followers)
        if count != len(task.samples):
            raise SettingError(
                "link.formation.count" if swarm.formation else "link.followers",
                f"gives {count} followers, but the data are split over {len(task.samples)} devices. "
                "Change the followers, or how the data are split.",
            )
        message = float(swarm.packet * task.message_ratio if swarm.packet else FLOAT_BITS * task.parameters)
        # The design has one size of packet for both directions.
        packet = message * max(1, task.broadcast_ratio / task.message_ratio)
        processor = swarm.processor
        averaging = processor.averaging_cycles(task, message)
        training = processor.training_cycles(task)
        clocks = processor.clocks(count, task.seed)
        cycles, clocks = np.append(averaging, training), np.append(clocks.max(), clocks)
        done = cycles.copy()
        if swarm.deadline and processor.takes_time:
            done[1:] = np.minimum(training, swarm.deadline * clocks[1:])
        energy = tuple(processor.energy(done, clocks).tolist())
        leaders_time, *followers_times = processor.seconds(cycles, clocks).tolist()
        spare = tuple(swarm.deadline - seconds for seconds in followers_times) if swarm.deadline else ()
        if spare and max(spare) < 0:
            raise SettingError(
                "link.deadline",
                f"= {swarm.deadline:g} s is met by no follower: the fastest computes for "
                f"{min(followers_times):.4g} s. Raise it, or train on fewer samples in a round.",
            )
        seconds = (swarm.deadline or max(followers_times)) + leaders_time
        drawn = max(1, round(task.participation * count)) / count
        return cls(swarm, task.samples, packet, energy, task.rounds, None, seconds, drawn, spare)

    @functools.cached_property
    def punctuality(self) -> Float[np.ndarray, " follower"]:
        """Each follower's chance to have trained by the deadline."""
        if not self.spare_time:
            return np.ones(self.count)
        return self.swarm.processor.stragglers.chance_within(np.array(self.spare_time))

    @property
    def round_time(self) -> float:
        """[s] from one start to the next."""
        return float(self.swarm.round_time or self.compute_time + self.radio_time)

    @functools.cached_property
    def radio_time(self) -> float:
        """[s] that the computing leaves to the uplinks and the broadcast; the paper's T."""
        if self.swarm.round_time:
            # A round that is too short is assessed all the same: nothing arrives.
            return max(self.swarm.round_time - self.compute_time, _NEXT_TO_NO_TIME)
        seconds_per_symbol = 1 / self.even_bandwidths[0] + 1 / self.swarm.downlink_bandwidth
        return max(_PAPERS_RADIO_TIME, self.packet / _PAPERS_BITS_PER_HERTZ * seconds_per_symbol)

    @property
    def count(self) -> int:
        """Of the followers."""
        return len(self.samples)

    @functools.cached_property
    def sample_shares(self) -> Float[np.ndarray, " follower"]:
        return np.divide(self.samples, sum(self.samples))

    @functools.cached_property
    def working(self) -> Float[np.ndarray, " uav"]:
        """Each UAV's chance to compute and send in a round, the leader's first."""
        return np.append(1.0, np.full(self.count, self.participation))

    @functools.cached_property
    def channel(self) -> SwarmChannel:
        return SwarmChannel(self.swarm)

    @functools.cached_property
    def delay_limits(self) -> Float[np.ndarray, " follower"]:
        return np.array([one.delay_limit() for one in self.swarm.members])

    @property
    def even_bandwidths(self) -> tuple[float, ...]:
        shared = self.swarm.limits.total_uplink_bandwidth
        each = shared / self.count if shared else self.swarm.uplink_bandwidth
        return (float(each),) * self.count

    def level(self, deadline: Values, power: Values, bandwidth: Values) -> np.ndarray:
        """Return the SINR per watt that gets a packet through by a deadline."""
        return required_sinr(deadline, payload=self.packet, bandwidth=bandwidth) / np.maximum(power, 1e-40)

    def uplink_level(self, share: Values, power: Values, bandwidth: Values) -> np.ndarray:
        """Return the SINR per watt that an uplink needs, at the split β = `share`."""
        return self.level(share * self.radio_time, power, bandwidth)

    def downlink_level(self, share: Values, leader_power: Values) -> np.ndarray:
        slot = share * self.radio_time
        return self.level(self.radio_time - slot, leader_power, self.swarm.downlink_bandwidth)

    def planned_rounds(self, objective: float) -> float:
        """Return φ: the rounds that the batteries must last, if so many samples arrive."""
        if self.convergence is None:
            return self.rounds
        return self.convergence.rounds(objective / sum(self.samples))

    def flight_energy(self, speed: float) -> float:
        return self.swarm.airframe.flight_power(speed) * self.round_time

    def base_energy(self, speed: float) -> Float[np.ndarray, " uav"]:
        """Return what a round costs without the amplifiers [J], the leader's first."""
        return np.add(self.compute_energy, self.flight_energy(speed)) + self.circuit_energy

    @property
    def circuit_energy(self) -> float:
        return self.swarm.circuit_power * self.radio_time

    def radio_energy(self, allocation: Allocation, uplink_delay: Values) -> Float[np.ndarray, "*round uav"]:
        """Return what each UAV radiates; eqs. (13) and (14). A late uplink stops at its deadline."""
        slot = allocation.uplink_share * self.radio_time
        followers = np.multiply(allocation.powers, np.minimum(uplink_delay, slot))
        leader = allocation.leader_power * (self.radio_time - slot)
        return np.insert(followers, 0, leader, axis=-1)

    def round_energy(self, allocation: Allocation, uplink_delay: Values) -> Float[np.ndarray, " uav"]:
        sending = self.radio_energy(allocation, uplink_delay) / self.swarm.amplifier_efficiency
        return self.base_energy(allocation.speed) + sending

    def mean_round_energy(self, allocation: Allocation, airtimes: np.ndarray) -> Float[np.ndarray, " uav"]:
        """Return `round_energy` on average. A follower does not work unless drawn, nor send if late."""
        sending = self.radio_energy(allocation, airtimes) / self.swarm.amplifier_efficiency
        work = self.compute_energy + np.append(1, self.punctuality) * sending
        return self.flight_energy(allocation.speed) + self.circuit_energy + self.working * work

    def uplink_in_time(self, links: FollowerLinks, share: float, power: float, bandwidth: float) -> Grid:
        """Return the chance that a follower's uplink meets its deadline, given both deviations."""
        return links.uplink(float(self.uplink_level(share, power, bandwidth)), bandwidth)

    def downlink_in_time(self, links: FollowerLinks, share: float, leader_power: float) -> Grid:
        return links.downlink(float(self.downlink_level(share, leader_power)), self.swarm.downlink_bandwidth)

    def control_success(self, links: FollowerLinks, leader_power: float, who: int) -> float:
        band = self.swarm.downlink_bandwidth
        level = float(self.level(self.delay_limits[who], leader_power, band))
        return links.mean(links.downlink(level, band))
