"""The exact check of any allocation."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from airfed.swarm.channel import EVERYONE, transmission_delay
from airfed.swarm.footprint import require_assessment
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.quadrature import EXACT, FollowerLinks, leader_nodes
from airfed.swarm.quantiles import sure_uplink
from airfed.theory.arrivals import Arrivals


@dataclass(frozen=True, eq=False)
class Success:
    """Each follower's chance to meet a deadline in a round in which it takes part."""

    uplink: Float[np.ndarray, " follower"]
    downlink: Float[np.ndarray, " follower"]
    joint: Float[np.ndarray, " follower"]
    """Both of those, and the deadline on its computing."""
    control: Float[np.ndarray, " follower"]


@dataclass(frozen=True, eq=False)
class Assessment:
    """An allocation under exact probabilities."""

    problem: Problem
    allocation: Allocation
    success: Success
    arrivals: Arrivals
    predicted_rounds: float | None = None
    """If given, the batteries must last these rounds in place of the paper's φ."""

    @property
    def objective(self) -> float:
        """Σ N_i P_i; eq. (18)."""
        return float(self.success.joint @ self.problem.samples)

    @property
    def arriving(self) -> float:
        """The samples that arrive in an average round, of the followers that are drawn."""
        return self.problem.participation * self.objective

    @property
    def nobody(self) -> float:
        """The chance that none of a round's followers arrives."""
        drawn = round(self.problem.participation * self.problem.count)
        if drawn == self.problem.count:
            return self.arrivals.nobody
        # all_late[k] is the chance that k of the followers seen so far, drawn at random, are all late.
        all_late = np.zeros((drawn + 1, len(self.arrivals.likelihood)))
        all_late[0] = 1
        for seen, late in enumerate(1 - self.arrivals.success.T, 1):
            is_drawn = np.minimum(np.arange(1, drawn + 1) / seen, 1)[:, None]
            all_late[1:] = is_drawn * late * all_late[:-1] + (1 - is_drawn) * all_late[1:]
        return float(self.arrivals.likelihood @ all_late[drawn])

    @property
    def rounds(self) -> float:
        """Those that the batteries must last."""
        if self.predicted_rounds is not None:
            return self.predicted_rounds
        return self.problem.planned_rounds(self.objective)

    @functools.cached_property
    def energy(self) -> Float[np.ndarray, " uav"]:
        """The least battery [J] with which each UAV meets (13) or (14), the leader's first."""
        return self.rounds * self.problem.round_energy(self.allocation, self.sure_delays)

    @functools.cached_property
    def sure_delays(self) -> Float[np.ndarray, " follower"]:
        return np.array([self._sure_delay(who) for who in range(self.problem.count)])

    def _sure_delay(self, who: int) -> float:
        """Return the time that an uplink keeps with the energy limit's confidence, if within its deadline."""
        if self.success.uplink[who] <= self.problem.swarm.limits.energy_confidence:
            return math.inf
        bandwidth = self.allocation.bandwidths[who]
        sinr = self.allocation.powers[who] * sure_uplink(self.problem, who, bandwidth)
        return float(transmission_delay(np.array(sinr), payload=self.problem.packet, bandwidth=bandwidth))


@functools.lru_cache(maxsize=64)
def assess(problem: Problem, allocation: Allocation) -> Assessment:
    require_assessment(problem)
    # One grid for the leader serves all followers, which are independent given its deviation.
    leader = leader_nodes(problem.channel, EVERYONE, EXACT)
    share = allocation.uplink_share
    rows = []
    given_leader = []
    for who in range(problem.count):
        control = problem.control_success(
            FollowerLinks(problem.channel, who, EXACT), allocation.leader_power, who
        )
        links = FollowerLinks(problem.channel, who, EXACT, leader)
        up = problem.uplink_in_time(links, share, allocation.powers[who], allocation.bandwidths[who])
        down = problem.downlink_in_time(links, share, allocation.leader_power)
        both = up * down * problem.punctuality[who]
        rows.append([links.mean(up), links.mean(down), links.mean(both), control])
        given_leader.append(np.minimum(both @ links.own_weights, 1))
    success = Success(*np.transpose(rows))
    return Assessment(problem, allocation, success, Arrivals(leader.weights, np.transpose(given_leader)))
