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
        allocation = quadrature_solver.solve(problem)
        bound = allocation != quadrature_solver.without_energy_limit(problem)
    else:
        allocation, bound = (
            dual_solver.solve(problem, optimal.solver, optimal.samples, optimal.sample_seed),
            True,
        )
    return Answer(allocation, time.perf_counter() - began, bound)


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
        def for_each(name: str, values: tuple[float, ...]) -> tuple[float, ...]:
            count = len(problem.samples)
            if len(values) not in (1, count):
                raise SettingError(
                    f"link.allocation.{name}", f"has {len(values)} entries for {count} followers."
                )
            return tuple(map(float, values)) * (count // len(values))

        powers, bands = (
            for_each("powers", self.powers),
            for_each("bandwidths", self.bandwidths or problem.even_bandwidths),
        )
        return Answer(
            Allocation(powers, float(self.leader_power), self.uplink_share, float(self.speed), bands)
        )


class EvenSplit(Component):
    """A baseline: full power, or equal parts of a cap, and half the round for the uplink."""

    kind: Literal["even-split"] = "even-split"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        *powers, leader = _under_cap(problem, np.ones(len(problem.samples) + 1))
        return Answer(
            Allocation(
                tuple(powers), leader, 0.5, problem.swarm.airframe.best_speed(), problem.even_bandwidths
            )
        )


class RandomSchedule(Component):
    """The paper's first baseline: the optimal powers, and a uniform β drawn from the seed."""

    kind: Literal["random-schedule"] = "random-schedule"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        best, share = Optimal().allocate(problem, seed), Streams(seed).generator("schedule").uniform()
        return replace(best, allocation=replace(best.allocation, uplink_share=share))


class RandomPower(Component):
    """The paper's second baseline: the optimal β, and uniform powers drawn from the seed."""

    kind: Literal["random-power"] = "random-power"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        best = Optimal().allocate(problem, seed)
        *powers, leader = _under_cap(
            problem, Streams(seed).generator("powers").uniform(size=len(problem.samples) + 1)
        )
        return replace(best, allocation=replace(best.allocation, powers=tuple(powers), leader_power=leader))


def _under_cap(problem: Problem, shares_of_max: np.ndarray) -> list[float]:
    powers = problem.swarm.max_power * shares_of_max
    return (powers * min(1, (problem.swarm.limits.total_power or np.inf) / powers.sum())).tolist()


ALLOCATIONS = Kinds("allocation", Optimal, Fixed, EvenSplit, RandomSchedule, RandomPower)
