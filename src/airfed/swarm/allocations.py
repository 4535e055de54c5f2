"""Ways to choose the powers, the time split and the speed."""

import functools
import time
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Protocol, Self, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from airfed.core import units
from airfed.core.component import OR_NONE, Component, Count, Number
from airfed.core.errors import SettingError, suggest
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams
from airfed.swarm.goals.brief import Free, Goal
from airfed.swarm.members import Variance
from airfed.swarm.outcome import BatteryRounds
from airfed.swarm.problem import Allocation, Problem


@dataclass(frozen=True)
class Answer:
    allocation: Allocation
    seconds: float = 0.0
    """The solver's time."""
    energy_bound: bool = False
    """Whether the energy limit may have shaped the answer."""


class Allocator(Protocol):
    @property
    def battery_rounds(self) -> BatteryRounds: ...

    def allocate(self, problem: Problem, seed: int) -> Answer: ...


class _Allocation(Component):
    kind: str
    battery_rounds: BatteryRounds = "exact"
    """The rounds that the batteries must last. "exact" is the experiment's `rounds`, or fewer if the exact
    predictor meets `training.target_gap` sooner. "theorem" is the paper's count, where Theorem 1 applies."""


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _known_variable(name: Any) -> Any:
    if name in ("powers", "leader_power", "uplink_share", "speed", "bandwidths"):
        raise ValueError("needs no entry. The powers, the split and the speed are always free.")
    if name not in get_args(Free):
        raise ValueError(f"is an unknown free variable. {suggest(str(name), get_args(Free))}")
    return name


def _in_order(names: tuple[Free, ...]) -> tuple[Free, ...]:
    """The order in which they were typed must not rename a run."""
    return tuple(name for name in get_args(Free) if name in names)


def _low_and_high(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("must be the least and the most jitter variance in rad², such as [0.01, 0.05].")
    return value


FreeVariable = Annotated[Free, BeforeValidator(_known_variable)]
FreeVariables = Annotated[tuple[FreeVariable, ...], BeforeValidator(_one_or_many), AfterValidator(_in_order)]
JitterRange = Annotated[tuple[Variance, Variance], BeforeValidator(_low_and_high)]


class Optimal(_Allocation):
    """The best design: for the most arriving samples, as in the paper, or for a goal of yours."""

    kind: Literal["optimal"] = "optimal"
    solver: Literal["quadrature", "dual-subgradient", "dual-ellipsoid"] = "quadrature"
    """How the paper's problem is solved. "quadrature" is our method, which integrates the chances, and the
    two dual solvers are the paper's, which sample them."""
    samples: Annotated[Count, Field(le=100_000)] = 1_000
    """How many draws of the channel a dual solver works on. The default is the paper's."""
    sample_seed: Annotated[int, Field(strict=True, ge=0)] = 0
    """The seed of a dual solver's draws. It is apart from the experiment's seed, so that all seeds fly one
    design."""
    goal: Goal = "arrivals"
    """What the design makes best: the samples that arrive in a round, as in the paper; the time or the energy
    until `training.target_gap` is met; or the gap at which learning settles."""
    free: FreeVariables = ()
    """What the design may change beside the powers, the time split, the speed and the shares of a total band,
    which are always free."""
    jitter_range: Annotated[JitterRange | None, OR_NONE] = None
    """The least and the most jitter variance, in rad², for which every limit must hold. The design is then
    the best in its worst case."""
    deadline: Annotated[units.Duration | None, OR_NONE] = None
    """The time within which `training.target_gap` must be met. It needs the exact predictor, and a goal other
    than "arrivals"."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.jitter_range and self.jitter_range[0] > self.jitter_range[1]:
            raise SettingError("jitter_range", "must give the least variance first.")
        if self.solver != "quadrature" and self.goes_beyond_the_paper:
            raise SettingError(
                "solver",
                f'= "{self.solver}" solves only the paper\'s problem. Remove it, or else goal, free, '
                "jitter_range and deadline.",
            )
        if self.battery_rounds == "theorem" and self.goal != "arrivals":
            raise SettingError(
                "battery_rounds", f'= "theorem" is for the paper\'s goal. With "{self.goal}", write "exact".'
            )
        return self

    @property
    def goes_beyond_the_paper(self) -> bool:
        return bool(self.goal != "arrivals" or self.free or self.jitter_range or self.deadline)

    def allocate(self, problem: Problem, seed: int) -> Answer:
        """Return the solution of the paper's problem, from which the search for any other goal starts."""
        return _solve(
            Optimal(solver=self.solver, samples=self.samples, sample_seed=self.sample_seed), problem
        )


@functools.lru_cache(maxsize=256)
def _solve(optimal: Optimal, problem: Problem) -> Answer:
    from airfed.swarm import dual_solver, quadrature_solver

    problem.channel.fading.exceeds(np.ones((1, 1)), np.ones((1, 1)), 1.0)  # Loads the kernel, untimed.
    began = time.perf_counter()
    if optimal.solver == "quadrature":
        allocation, energy_bound = quadrature_solver.solve(problem)
    else:
        allocation = dual_solver.solve(problem, optimal.solver, optimal.samples, optimal.sample_seed)
        energy_bound = True
    return Answer(allocation, time.perf_counter() - began, energy_bound)


class Fixed(_Allocation):
    """An allocation that you give, which is checked against the limits but not changed."""

    kind: Literal["fixed"] = "fixed"
    powers: tuple[units.PowerOrZero, ...]
    """The followers' transmit powers: one for each, or a single one for all."""
    leader_power: units.PowerOrZero
    """The power of the leader's broadcast."""
    uplink_share: Annotated[Number, Field(gt=0, lt=1)]
    """The share β of the radio's time that the uplinks get. The leader's broadcast gets the rest."""
    speed: units.Speed
    """The speed at which the swarm flies, which sets the power of flight and nothing else."""
    bandwidths: tuple[units.Frequency, ...] | None = None
    """The width of the uplinks: one for each, or a single one for all. Without it, each has
    `uplink_bandwidth`, or an equal part of `limits.total_uplink_bandwidth`."""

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


class EvenSplit(_Allocation):
    """A baseline: full power, or equal parts of a cap, and half the radio's time for the uplink."""

    kind: Literal["even-split"] = "even-split"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        *powers, leader_power = _under_cap(problem, np.ones(problem.count + 1))
        speed = problem.swarm.airframe.best_speed()
        return Answer(Allocation(tuple(powers), leader_power, 0.5, speed, problem.even_bandwidths))


class RandomSchedule(_Allocation):
    """The paper's first baseline: the optimal powers, with a uniform time split drawn from the seed."""

    kind: Literal["random-schedule"] = "random-schedule"

    def allocate(self, problem: Problem, seed: int) -> Answer:
        best = Optimal().allocate(problem, seed)
        share = Streams(seed).generator("schedule").uniform()
        return replace(best, allocation=replace(best.allocation, uplink_share=share))


class RandomPower(_Allocation):
    """The paper's second baseline: the optimal time split, with uniform powers drawn from the seed."""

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
