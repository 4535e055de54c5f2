"""Ways to choose the powers, the time split and the speed."""

import functools
import time
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Protocol

import numpy as np
from pydantic import Field

from airfed.core import units
from airfed.core.component import Component, Count, Number
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams
from airfed.swarm.problem import Allocation, Problem


@dataclass(frozen=True)
class Answer:
    allocation: Allocation
    seconds: float = 0.0
    """The solver's time."""
    energy_bound: bool = False
    """Whether the energy limit may have shaped the answer."""
    revised: bool = False
    """Whether release 0.1.0 may have chosen otherwise."""


class Allocator(Protocol):
    def allocate(self, problem: Problem, seed: int) -> Answer: ...


class Optimal(Component):
    """The solution of the design problem (12) to (17)."""

    kind: Literal["optimal"] = "optimal"
    solver: Literal["quadrature", "dual-subgradient", "dual-ellipsoid"] = "quadrature"
    """The dual solvers are the paper's."""
    samples: Annotated[Count, Field(le=100_000)] = 1_000
    """K, for the dual solvers."""
    sample_seed: Annotated[int, Field(strict=True, ge=0)] = 0
    """Sets those samples. It is apart from the experiment's seed, so that all seeds fly one design."""

    def allocate(self, problem: Problem, seed: int) -> Answer:
        return _solve(self, problem)


@functools.lru_cache(maxsize=256)
def _solve(optimal: Optimal, problem: Problem) -> Answer:
    from airfed.swarm import dual_solver, quadrature_solver

    problem.channel.fading.exceeds(np.ones((1, 1)), np.ones((1, 1)), 1.0)  # Loads the kernel, untimed.
    began = time.perf_counter()
    if optimal.solver == "quadrature":
        solution = quadrature_solver.solve(problem)
        seconds = time.perf_counter() - began
        return Answer(solution.allocation, seconds, solution.energy_bound, solution.revised)
    allocation = dual_solver.solve(problem, optimal.solver, optimal.samples, optimal.sample_seed)
    return Answer(allocation, time.perf_counter() - began, energy_bound=True)


class Fixed(Component):
    """An allocation that you give."""

    kind: Literal["fixed"] = "fixed"
    powers: tuple[units.PowerOrZero, ...]
    """One for each follower, or a single one for all."""
    leader_power: units.PowerOrZero
    uplink_share: Annotated[Number, Field(gt=0, lt=1)]
    speed: units.Speed
    bandwidths: tuple[units.Frequency, ...] | None = None
    """Of each uplink, if not the link's."""

    def allocate(self, problem: Problem, seed: int) -> Answer:
        allocation = Allocation(
            powers=_for_each("powers", self.powers, problem.count),
            leader_power=float(self.leader_power),
            uplink_share=self.uplink_share,
            speed=float(self.speed),
            bandwidths=_for_each("bandwidths", self.bandwidths or problem.even_bandwidths, problem.count),
        )
        return Answer(allocation)


def _for_each(name: str, values: tuple[float, ...], count: int) -> tuple[float, ...]:
    if len(values) == 1:
        return (float(values[0]),) * count
    if len(values) != count:
        raise SettingError(f"link.allocation.{name}", f"has {len(values)} entries for {count} followers.")
    return tuple(map(float, values))


class EvenSplit(Component):
    """A baseline: full power, or equal parts of a cap, and half the round for the uplink."""

    kind: Literal["even-split"] = "even-split"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        *powers, leader_power = _under_cap(problem, np.ones(problem.count + 1))
        speed = problem.swarm.airframe.best_speed()
        return Answer(Allocation(tuple(powers), leader_power, 0.5, speed, problem.even_bandwidths))


class RandomSchedule(Component):
    """The paper's first baseline: the optimal powers, and a uniform β drawn from the seed."""

    kind: Literal["random-schedule"] = "random-schedule"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        best = Optimal().allocate(problem, seed)
        share = Streams(seed).generator("schedule").uniform()
        return replace(best, allocation=replace(best.allocation, uplink_share=share))


class RandomPower(Component):
    """The paper's second baseline: the optimal β, and uniform powers drawn from the seed."""

    kind: Literal["random-power"] = "random-power"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        best = Optimal().allocate(problem, seed)
        drawn = Streams(seed).generator("powers").uniform(size=problem.count + 1)
        *powers, leader_power = _under_cap(problem, drawn)
        allocation = replace(best.allocation, powers=tuple(powers), leader_power=leader_power)
        return replace(best, allocation=allocation)


def _under_cap(problem: Problem, shares_of_max: np.ndarray) -> list[float]:
    powers = problem.swarm.max_power * shares_of_max
    cap = problem.swarm.limits.total_power or np.inf
    return (powers * min(1, cap / powers.sum())).tolist()


ALLOCATIONS = Kinds("allocation", Optimal, Fixed, EvenSplit, RandomSchedule, RandomPower)
