"""The default solver: probabilities by quadrature, a global search on a grid, and SLSQP from its best points.

The control constraints (15) are a floor on the leader's power. The energy constraints hold the whole number
φ, so they are met by iteration: solve for a given φ, and repeat with the φ of that answer until it stays.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from airfed.swarm.assessment import assess
from airfed.swarm.channel import transmission_delay
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.quadrature import ROUGH, SEARCH, FollowerLinks
from airfed.swarm.quantiles import control_floor, sure_uplink
from airfed.swarm.violations import energy_violations

_LEAST = 1e-6
"""The share of a budget that the open intervals (16) and (17) leave to anyone."""
_STARTS = 4
_STEP = 1e-6


def solve(problem: Problem) -> Allocation:
    """Return the best allocation, or if none is feasible, the best that comes closest to (15)."""
    search = _Search(problem)
    best = allocation = without_energy_limit(problem)
    for _ in range(50):
        checked = assess(problem, allocation)
        if not any(energy_violations(checked)):
            return allocation
        if checked.rounds * problem.base_energy(allocation.speed).max() >= problem.swarm.limits.energy:
            break
        sure = [sure_uplink(problem, who, band) for who, band in enumerate(allocation.bandwidths)]
        previous, allocation = (
            allocation,
            search.refine(allocation, _EnergyLimit(checked.rounds, np.array(sure)))[1],
        )
        if allocation == previous:
            break
    return best


@functools.lru_cache(maxsize=16)
def without_energy_limit(problem: Problem) -> Allocation:
    search = _Search(problem)
    return max(map(search.refine, search.starts()), key=lambda result: round(result[0], 9))[1]


@dataclass(frozen=True)
class _EnergyLimit:
    rounds: float
    sure_sinr: np.ndarray
    """Per watt, on each uplink, at the limit's confidence."""


class _Search:
    """Works on x = (powers and leader's power over the largest allowed, β, bandwidths over an even share)."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.count = problem, len(problem.samples)
        self.cap = problem.swarm.limits.total_power or math.inf
        self.top = min(problem.swarm.max_power, self.cap * (1 - _LEAST * self.count))
        self.floor = min(max(control_floor(problem), _LEAST * self.top), self.top)
        self.speed = problem.swarm.airframe.best_speed()
        self.even = np.array(problem.even_bandwidths)
        self.shared = problem.swarm.limits.total_uplink_bandwidth is not None
        self.shares = np.divide(problem.samples, sum(problem.samples))

    @functools.cached_property
    def links(self) -> list[FollowerLinks]:
        return [FollowerLinks(self.problem.channel, who, SEARCH) for who in range(self.count)]

    def starts(self) -> Iterator[Allocation]:
        """Yield the best points of a grid. Under a cap, whom to serve is a knapsack problem."""
        capped = self.cap < self.top * (self.count + 1)
        spare = self.cap - self.floor
        powers = leader_powers = np.array([self.top])
        if capped:
            powers = np.geomspace(min(self.top, spare), min(self.top, spare / self.count) / 4, 16)
            leader_powers = np.unique(
                [self.floor, *np.geomspace(max(self.floor, self.top / 100), self.top, 5)]
            )
        rough = [FollowerLinks(self.problem.channel, who, ROUGH) for who in range(self.count)]
        found = []
        # From the middle outwards, so that a flat objective leaves the even split.
        for share in sorted([0.02, *np.linspace(0.1, 0.9, 9), 0.98], key=lambda share: abs(share - 0.5)):
            values = np.array(
                [self._table(links, who, share, powers, leader_powers) for who, links in enumerate(rough)]
            )
            for leader_power, value in zip(leader_powers, values.transpose(1, 0, 2), strict=True):
                total, chosen = (
                    _knapsack(value, powers, self.cap - leader_power)
                    if capped
                    else (value.sum(), np.full(self.count, self.top))
                )
                found.append(
                    (
                        round(total, 9),
                        Allocation(tuple(chosen), leader_power, share, self.speed, tuple(self.even)),
                    )
                )
        found.sort(key=lambda entry: -entry[0])
        # Starts that serve different followers lie in different basins.
        basins: dict[bytes, Allocation] = {}
        for _, start in found:
            basins.setdefault(np.greater(start.powers, 0).tobytes(), start)
        yield from itertools.islice(basins.values(), _STARTS)

    def _table(
        self, links: FollowerLinks, who: int, share: float, powers: np.ndarray, leader_powers: np.ndarray
    ) -> np.ndarray:
        """Return a follower's part of the objective [leader's power, own power]."""
        problem, band, period = (
            self.problem,
            self.problem.swarm.downlink_bandwidth,
            self.problem.swarm.round_time,
        )
        up = [
            links.uplink(level, self.even[who])
            for level in problem.level(share * period, powers, self.even[who])
        ]
        down = [
            links.downlink(level, band) for level in problem.level((1 - share) * period, leader_powers, band)
        ]
        weights = self.shares[who] * np.outer(links.leader_weights, links.own_weights)
        return np.tensordot(np.array(down) * weights, np.array(up), ([1, 2], [1, 2]))

    def refine(self, start: Allocation, energy: _EnergyLimit | None = None) -> tuple[float, Allocation]:
        """Return the local optimum near `start`, and its objective as a share of the samples."""
        n = self.count
        bounds = [(_LEAST, 1.0)] * n + [(self.floor / self.top, 1.0), (1e-3, 1 - 1e-3)]
        bounds += [(1e-3, float(n))] * (n * self.shared)
        x = np.r_[
            np.divide([*start.powers, start.leader_power], self.top),
            start.uplink_share,
            start.bandwidths / self.even,
        ]
        x = np.clip(x[: len(bounds)], *np.transpose(bounds))
        slack = [lambda x: self.cap / self.top - x[: n + 1].sum()] * math.isfinite(self.cap)
        slack += [lambda x: n - x[n + 2 :].sum()] * self.shared
        if energy:
            slack.append(lambda x: self._energy_slack(x, energy))
        # SLSQP starts from a unit Hessian, so the objective is scaled to about one for each follower.
        scale = n / max(-self._loss(x, 1.0)[0], 1e-6)
        constraints = [{"type": "ineq", "fun": function} for function in slack]
        result = minimize(
            self._loss,
            x,
            (scale,),
            "SLSQP",
            jac=True,
            bounds=bounds,
            constraints=constraints,
            options={"ftol": 1e-9 * n, "maxiter": 100},
        )
        # SLSQP may end worse than it began, or a rounding error outside a constraint.
        ends = [
            self._within_caps(np.clip(result.x, *np.transpose(bounds))),
            *([] if energy else [self._within_caps(x)]),
        ]
        values = [-self._loss(end, 1.0)[0] for end in ends]
        return max(values), self._allocation(ends[int(np.argmax(values))])

    def _within_caps(self, x: np.ndarray) -> np.ndarray:
        n, x = self.count, x.copy()
        x[:n] *= min(1, (self.cap / self.top - x[n]) / x[:n].sum())
        if self.shared:
            x[n + 2 :] *= min(1, n / x[n + 2 :].sum())
        return x

    def _allocation(self, x: np.ndarray) -> Allocation:
        n = self.count
        powers = (self.top * np.where(x[: n + 1] > 1 - 1e-10, 1, x[: n + 1])).tolist()
        bandwidths = self.even * x[n + 2 :] if self.shared else self.even
        return Allocation(
            tuple(powers[:n]), powers[n], float(x[n + 1]), self.speed, tuple(bandwidths.tolist())
        )

    def _loss(self, x: np.ndarray, scale: float) -> tuple[float, np.ndarray]:
        """Return minus the objective, and its gradient. Being separable, all followers are nudged at once."""
        here, n = self._allocation(x), self.count
        stronger = replace(
            here,
            powers=tuple(np.add(here.powers, _STEP * self.top)),
            leader_power=here.leader_power + _STEP * self.top,
        )
        later = replace(here, uplink_share=here.uplink_share + _STEP)
        wider = replace(here, bandwidths=tuple(here.bandwidths + _STEP * self.even))
        value, gradient = 0.0, np.zeros(len(x))
        for who, links in enumerate(self.links):
            up, down = self._in_time(links, here, who)
            more_up, more_down = self._in_time(links, stronger, who)
            nudged = {
                who: more_up * down,
                n: up * more_down,
                n + 1: np.multiply(*self._in_time(links, later, who)),
            }
            if self.shared:
                nudged[n + 2 + who] = np.multiply(*self._in_time(links, wider, who))
            joint = links.mean(up * down)
            value += self.shares[who] * joint
            for index, chance in nudged.items():
                gradient[index] += self.shares[who] * (links.mean(chance) - joint) / _STEP
        return -scale * value, -scale * gradient

    def _in_time(self, links: FollowerLinks, at: Allocation, who: int) -> tuple[np.ndarray, np.ndarray]:
        up = self.problem.uplink_in_time(links, at.uplink_share, at.powers[who], at.bandwidths[who])
        return up, self.problem.downlink_in_time(links, at.uplink_share, at.leader_power)

    def _energy_slack(self, x: np.ndarray, limit: _EnergyLimit) -> np.ndarray:
        """Return what each battery has left in a round, in units of a round's largest radio energy."""
        problem, allocation = self.problem, self._allocation(x)
        delays = transmission_delay(
            limit.sure_sinr * allocation.powers,
            payload=problem.packet,
            bandwidth=np.array(allocation.bandwidths),
        )
        left = problem.swarm.limits.energy / limit.rounds - problem.round_energy(allocation, delays)
        return left / (self.top * problem.swarm.round_time) - 1e-6


def _knapsack(values: np.ndarray, powers: np.ndarray, budget: float) -> tuple[float, np.ndarray]:
    """Give each follower one of `powers` or none, for the most value [follower, power] within `budget`."""
    units = 40 * len(values)
    costs = np.append(np.minimum(np.ceil(powers / budget * units - 1e-9), units + 1).astype(int), 0)
    left = np.arange(units + 1) - costs[:, None]
    best, picks = np.zeros(units + 1), []
    for row in values:
        options = np.where(left >= 0, best[left.clip(0)] + np.append(row, 0)[:, None], -np.inf)
        picks.append(options.argmax(axis=0))
        best = options.max(axis=0)
    chosen = []
    for pick in reversed(picks):
        chosen.append(pick[units])
        units -= costs[chosen[-1]]
    return float(best[-1]), np.append(powers, 0)[chosen[::-1]]
