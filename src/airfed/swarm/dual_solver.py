"""The paper's solver: sample averages, sigmoids, and the Lagrangian dual; Zeng et al., eqs. (19) to (25).

The paper leaves the details open. Ours: the objective is a share of the samples and each constraint a
probability or a share of its limit; a coordinate is maximised on a grid that closes in; and the answer is
the best point visited that meets the constraints on the samples.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from airfed.core.streams import Streams
from airfed.swarm.channel import transmission_delay
from airfed.swarm.footprint import require_dual_solver
from airfed.swarm.problem import Allocation, Problem

_SLOPE = 100
"""c̄ in units of a round's time or a battery: 1000/s at the paper's 0.1 s. Much less blurs the deadlines."""
_SUBGRADIENT_STEPS = 60
_ELLIPSOID_STEPS = 120
_MOVES = np.array([0, -1, -0.45, -0.2, -0.07, 0.07, 0.2, 0.45, 1])
"""What is tried along one coordinate, in units of the reach."""

Oracle = Callable[[np.ndarray], np.ndarray]
"""Maximises the Lagrangian at some multipliers, and returns the subgradient (25)."""


def solve(problem: Problem, method: str, samples: int, seed: int) -> Allocation:
    require_dual_solver(problem, samples, points_at_once=len(_MOVES))
    sampled = _SampledProblem(problem, samples, seed)
    point = sampled.start()
    visited = []

    def oracle(multipliers: np.ndarray) -> np.ndarray:
        nonlocal point
        point = sampled.ascend(point, multipliers)
        visited.append(sampled.within_caps(point))
        return sampled.evaluate(point[None]).slack[0]

    minimise_dual = _subgradient if method == "dual-subgradient" else _ellipsoid
    constraints = sampled.evaluate(point[None]).slack.shape[1]
    minimise_dual(oracle, constraints)

    outcomes = [sampled.evaluate(one[None]) for one in visited]
    values = np.concatenate([outcome.objective for outcome in outcomes])
    slack = np.concatenate([outcome.slack for outcome in outcomes])
    shortfall = np.maximum(-slack - 1e-9, 0).sum(axis=1)
    best = np.lexsort((-values, shortfall))[0]
    return sampled.allocation(visited[best])


def _subgradient(oracle: Oracle, size: int) -> None:
    multipliers = np.full(size, 0.2)
    for step in range(1, _SUBGRADIENT_STEPS + 1):
        multipliers = np.maximum(multipliers - oracle(multipliers) / math.sqrt(step), 0)


def _ellipsoid(oracle: Oracle, size: int) -> None:
    centre = np.full(size, 0.5)
    shape = np.eye(size) * size
    calls = 0
    for _ in range(200 * _ELLIPSOID_STEPS):
        if centre.min() < 0:
            cut = -np.eye(size)[centre.argmin()]
        else:
            cut = oracle(centre)
            calls += 1
        length = cut @ shape @ cut
        if length < 1e-14 or calls == _ELLIPSOID_STEPS:
            return
        axis = shape @ cut / math.sqrt(length)
        centre = centre - axis / (size + 1)
        shape = size**2 / (size**2 - 1) * (shape - 2 / (size + 1) * np.outer(axis, axis))


class _Outcome(NamedTuple):
    objective: Float[np.ndarray, " point"]
    """The smoothed (19), as a share of the samples."""
    slack: Float[np.ndarray, "point constraint"]
    """Of (20) to (22), of the least chance to arrive, and of the caps."""


class _Parts(NamedTuple):
    """Points in SI units. The last axis has the followers, or one entry."""

    powers: np.ndarray
    leader_power: np.ndarray
    share: np.ndarray
    bandwidths: np.ndarray


class _SampledProblem:
    """A point is (powers, leader's power, β, and bandwidths if they are shared), each over its limit."""

    def __init__(self, problem: Problem, samples: int, seed: int) -> None:
        self.problem = problem
        self.swarm = problem.swarm
        self.band = self.swarm.limits.total_uplink_bandwidth
        self.speed = self.swarm.airframe.best_speed()
        self.powers_at = slice(problem.count)
        self.leader_at = problem.count
        self.share_at = problem.count + 1
        self.bands_at = slice(problem.count + 2, None)

        def draw(bandwidth: float) -> tuple[np.ndarray, np.ndarray]:
            generator = Streams(seed).generator("sample average")
            return problem.channel.draw(generator, samples, bandwidth, self.swarm.downlink_bandwidth)

        # The same draws at two bandwidths part the interference from the noise: 1/SINR is linear in it.
        self.even = problem.even_bandwidths[0]
        up, self.down = draw(self.even)
        wider, _ = draw(2 * self.even)
        self.up_loss = 1 / np.maximum(up, 1e-150)
        self.up_loss_slope = (1 / np.maximum(wider, 1e-150) - self.up_loss) / self.even

    def start(self) -> np.ndarray:
        count = self.problem.count
        bands = np.full(count, 1 / count) if self.band else np.empty(0)
        return np.r_[np.ones(count + 1), 0.5, bands]

    def _parts(self, points: np.ndarray) -> _Parts:
        powers = self.swarm.max_power * points[..., self.powers_at]
        leader_power = self.swarm.max_power * points[..., self.leader_at, None]
        share = points[..., self.share_at, None]
        bands = self.band * points[..., self.bands_at] if self.band else np.full_like(powers, self.even)
        return _Parts(powers, leader_power, share, bands)

    def allocation(self, point: np.ndarray) -> Allocation:
        parts = self._parts(point)
        return Allocation(
            powers=tuple(parts.powers.tolist()),
            leader_power=parts.leader_power.item(),
            uplink_share=parts.share.item(),
            speed=self.speed,
            bandwidths=tuple(parts.bandwidths.tolist()),
        )

    def evaluate(self, points: Float[np.ndarray, "point coordinate"]) -> _Outcome:
        problem = self.problem
        limits = self.swarm.limits
        parts = self._parts(points[:, None])
        up, down = self._delays(parts)
        in_time = expit(_SLOPE * (parts.share - up)) * expit(_SLOPE * (1 - parts.share - down))
        # Computing is independent of the channel, so its chance needs no draws.
        in_time *= problem.punctuality
        objective = in_time.mean(axis=1) @ problem.samples

        slack = self._energy_slack(parts, up, objective)
        deadlines = np.minimum(problem.delay_limits / self.problem.radio_time, 1e300)
        slack.append(expit(_SLOPE * (deadlines - down)).mean(axis=1) - limits.control_confidence)
        if limits.arrival_confidence:
            slack.append(in_time.mean(axis=1) - limits.arrival_confidence)
        if limits.total_power:
            slack.append(1 - (parts.powers.sum(axis=2) + parts.leader_power[:, 0]) / limits.total_power)
        if self.band:
            slack.append(1 - parts.bandwidths.sum(axis=2) / self.band)
        return _Outcome(objective / sum(problem.samples), np.concatenate(slack, axis=1))

    def _delays(self, parts: _Parts) -> tuple[np.ndarray, np.ndarray]:
        """Return the delays up and down [point, sample, follower], as shares of the radio's time."""
        packet = self.problem.packet
        loss = self.up_loss
        if self.band:
            loss = loss + self.up_loss_slope * (parts.bandwidths - self.even)
        up = transmission_delay(parts.powers / loss, payload=packet, bandwidth=parts.bandwidths)
        down = transmission_delay(
            parts.leader_power * self.down, payload=packet, bandwidth=self.swarm.downlink_bandwidth
        )
        return up / self.problem.radio_time, down / self.problem.radio_time

    def _energy_slack(self, parts: _Parts, up: np.ndarray, objective: np.ndarray) -> list[np.ndarray]:
        """Return the slack of the leader's battery, and of the followers'."""
        limits = self.swarm.limits
        rounds = np.array([min(self.problem.planned_rounds(value), 1e15) for value in objective])
        base = self.problem.base_energy(self.speed)
        joules_a_watt = self.problem.radio_time / self.swarm.amplifier_efficiency
        leader = base[0] + parts.leader_power * (1 - parts.share) * joules_a_watt
        followers = base[1:] + parts.powers * np.minimum(up, parts.share) * joules_a_watt
        slack = []
        for spent in (leader, followers):
            lasts = expit(_SLOPE * (1 - rounds[:, None, None] * spent / limits.energy))
            slack.append(lasts.mean(axis=1) - limits.energy_confidence)
        return slack

    def ascend(self, point: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Maximise the Lagrangian (23) in one coordinate after the other, from the last maximiser."""
        for index, reach in itertools.product(range(len(point)), (1.0, 0.1)):
            moved = point[index] + reach * _MOVES * max(point[index], 0.3)
            highest = 0.999 if index == self.share_at else 1
            tried = np.tile(point, (len(_MOVES), 1))
            tried[:, index] = np.clip(moved, 1e-3, highest)
            outcome = self.evaluate(tried)
            point = tried[np.argmax(outcome.objective + outcome.slack @ multipliers)]
        return point

    def within_caps(self, point: np.ndarray) -> np.ndarray:
        """Scale the powers and bandwidths to their caps, which multipliers meet only in the limit."""
        point = point.copy()
        if cap := self.swarm.limits.total_power:
            point[self.leader_at] = min(point[self.leader_at], 0.999 * cap / self.swarm.max_power)
            spare = cap / self.swarm.max_power - point[self.leader_at]
            powers = point[self.powers_at]
            point[self.powers_at] = np.minimum(powers * spare / powers.sum(), 1)
        if self.band:
            point[self.bands_at] /= point[self.bands_at].sum()
        return point
