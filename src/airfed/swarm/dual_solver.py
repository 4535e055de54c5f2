"""The paper's solver: sample averages, sigmoids, and the Lagrangian dual; Zeng et al., eqs. (19) to (25).

The paper leaves the details open. Ours: the objective is a share of the samples and each constraint a
probability or a share of its limit; a coordinate is maximised on a grid that closes in; and the answer is
the best point visited that meets the constraints on the samples.
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import expit

from airfed.core.streams import Streams
from airfed.swarm.channel import transmission_delay
from airfed.swarm.problem import Allocation, Problem

_SLOPE = 100
"""c̄ in units of a round's time or a battery: 1000/s at the paper's 0.1 s. Much less blurs the deadlines."""
_SUBGRADIENT_STEPS, _ELLIPSOID_STEPS = 60, 120

Oracle = Callable[[np.ndarray], np.ndarray]
"""Maximises the Lagrangian at some multipliers, and returns the subgradient (25)."""


def solve(problem: Problem, method: str, samples: int, seed: int) -> Allocation:
    sampled = _SampledProblem(problem, samples, seed)
    point, visited = sampled.start(), []

    def oracle(multipliers: np.ndarray) -> np.ndarray:
        nonlocal point
        point = sampled.ascend(point, multipliers)
        visited.append(sampled.within_caps(point))
        return sampled.evaluate(point[None])[1][0]

    (_subgradient if method == "dual-subgradient" else _ellipsoid)(
        oracle, sampled.evaluate(point[None])[1].shape[1]
    )
    values, slack = (
        np.concatenate(parts) for parts in zip(*(sampled.evaluate(one[None]) for one in visited), strict=True)
    )
    shortfall = np.maximum(-slack - 1e-9, 0).sum(axis=1)
    return sampled.allocation(visited[np.lexsort((-values, shortfall))[0]])


def _subgradient(oracle: Oracle, size: int) -> None:
    multipliers = np.full(size, 0.2)
    for step in range(1, _SUBGRADIENT_STEPS + 1):
        multipliers = np.maximum(multipliers - oracle(multipliers) / math.sqrt(step), 0)


def _ellipsoid(oracle: Oracle, size: int) -> None:
    centre, shape = np.full(size, 0.5), np.eye(size) * size
    calls = 0
    for _ in range(200 * _ELLIPSOID_STEPS):
        if centre.min() < 0:
            cut = -np.eye(size)[centre.argmin()]
        else:
            cut, calls = oracle(centre), calls + 1
        length = cut @ shape @ cut
        if length < 1e-14 or calls == _ELLIPSOID_STEPS:
            return
        axis = shape @ cut / math.sqrt(length)
        centre = centre - axis / (size + 1)
        shape = size**2 / (size**2 - 1) * (shape - 2 / (size + 1) * np.outer(axis, axis))


class _SampledProblem:
    """A point is (powers, leader's power, β, and bandwidths if they are shared), each over its limit."""

    def __init__(self, problem: Problem, samples: int, seed: int) -> None:
        self.problem, self.swarm, self.count = problem, problem.swarm, len(problem.samples)
        self.band = self.swarm.limits.total_uplink_bandwidth
        self.speed = self.swarm.airframe.best_speed()

        def draw(bandwidth: float) -> tuple[np.ndarray, np.ndarray]:
            generator = Streams(seed).generator("sample average")
            return problem.channel.draw(generator, samples, bandwidth, self.swarm.downlink_bandwidth)

        # The same draws at two bandwidths part the interference from the noise: 1/SINR is linear in it.
        self.even = problem.even_bandwidths[0]
        (up, self.down), (wider, _) = draw(self.even), draw(2 * self.even)
        self.up_loss = 1 / np.maximum(up, 1e-150)
        self.up_loss_slope = (1 / np.maximum(wider, 1e-150) - self.up_loss) / self.even

    def start(self) -> np.ndarray:
        return np.r_[np.ones(self.count + 1), 0.5, np.full(self.count * bool(self.band), 1 / self.count)]

    def _parts(self, points: np.ndarray) -> Iterator[np.ndarray]:
        powers, leader, share, bands = np.split(points, [self.count, self.count + 1, self.count + 2], axis=-1)
        yield from (self.swarm.max_power * powers, self.swarm.max_power * leader, share)
        yield self.band * bands if self.band else np.full_like(powers, self.even)

    def allocation(self, point: np.ndarray) -> Allocation:
        powers, leader, share, bands = (part.tolist() for part in self._parts(point))
        return Allocation(tuple(powers), leader[0], share[0], self.speed, tuple(bands))

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the smoothed objective (19) [point], and the slack of (20) to (22) and the caps."""
        problem, swarm, limits = self.problem, self.swarm, self.swarm.limits
        powers, leader, share, bands = self._parts(points[:, None])
        loss = self.up_loss + self.up_loss_slope * (bands - self.even) if self.band else self.up_loss
        up = transmission_delay(powers / loss, payload=problem.packet, bandwidth=bands) / swarm.round_time
        down = (
            transmission_delay(leader * self.down, payload=problem.packet, bandwidth=swarm.downlink_bandwidth)
            / swarm.round_time
        )
        objective = (expit(_SLOPE * (share - up)) * expit(_SLOPE * (1 - share - down))).mean(
            axis=1
        ) @ problem.samples
        rounds = np.array([min(problem.planned_rounds(value), 1e15) for value in objective])[:, None, None]
        base = problem.base_energy(self.speed)
        spent = (
            base[0] + leader * (1 - share) * swarm.round_time,
            base[1:] + powers * np.minimum(up, share) * swarm.round_time,
        )
        slack = [
            expit(_SLOPE * (1 - rounds * part / limits.energy)).mean(axis=1) - limits.energy_confidence
            for part in spent
        ]
        deadlines = np.minimum(problem.delay_limits / swarm.round_time, 1e300)
        slack.append(expit(_SLOPE * (deadlines - down)).mean(axis=1) - limits.control_confidence)
        if limits.total_power:
            slack.append(1 - (powers.sum(axis=2) + leader[:, 0]) / limits.total_power)
        if self.band:
            slack.append(1 - bands.sum(axis=2) / self.band)
        return objective / sum(problem.samples), np.concatenate(slack, axis=1)

    def ascend(self, point: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Maximise the Lagrangian (23) in one coordinate after the other, from the last maximiser."""
        for index, reach in itertools.product(range(len(point)), (1.0, 0.1)):
            tried = np.tile(point, (9, 1))
            steps = reach * np.array([0, -1, -0.45, -0.2, -0.07, 0.07, 0.2, 0.45, 1])
            tried[:, index] = np.clip(
                point[index] + steps * max(point[index], 0.3), 1e-3, 0.999 if index == self.count + 1 else 1
            )
            values, slack = self.evaluate(tried)
            point = tried[np.argmax(values + slack @ multipliers)]
        return point

    def within_caps(self, point: np.ndarray) -> np.ndarray:
        """Scale the powers and bandwidths to their caps, which multipliers meet only in the limit."""
        n, point, cap = self.count, point.copy(), self.swarm.limits.total_power
        if cap:
            point[n] = min(point[n], 0.999 * cap / self.swarm.max_power)
            point[:n] = np.minimum(point[:n] * (cap / self.swarm.max_power - point[n]) / point[:n].sum(), 1)
        if self.band:
            point[n + 2 :] /= point[n + 2 :].sum()
        return point
