"""What a design is asked for."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from airfed.core.errors import SettingError
from airfed.core.memory import require_memory
from airfed.swarm.outcome import BatteryRule, Learning
from airfed.swarm.problem import Problem
from airfed.theory.least_squares import Prediction, WeightMoments, most_rounds, predict

Goal = Literal["arrivals", "time", "energy", "error-floor"]
Free = Literal["round_time", "leader.position", "boresights", "followers.position"]

_MOST_FOLLOWERS_FOR_A_GOAL = 60
_COPIES_OF_A_COURSE = 6
_MOST_BITS_PER_HERTZ = 100


@dataclass(frozen=True)
class Brief:
    """A swarm, its learning job and its goal. Equal briefs are solved once."""

    problem: Problem
    learning: Learning
    goal: Goal
    jitter_range: tuple[float, float] | None = None
    deadline: float | None = None

    @property
    def battery_rule(self) -> BatteryRule:
        if self.seeks_the_target:
            return "target"
        return "theorem" if self.problem.convergence else "exact"

    @property
    def is_predicted(self) -> bool:
        """Whether the goal is judged by the exact predictor, and not by the samples that arrive."""
        return self.goal != "arrivals" and self.learning.has_predictor

    @property
    def figure(self) -> str:
        """The key of the design's figure that the goal makes best."""
        if self.goal == "time":
            return "time_to_target_s" if self.is_predicted else "samples_per_second"
        if self.goal == "energy":
            return "energy_to_target_j" if self.is_predicted else "samples_per_joule"
        return "error_floor" if self.goal == "error-floor" else "objective"

    @property
    def seeks_the_target(self) -> bool:
        return self.is_predicted and self.learning.target is not None

    @property
    def has_fixed_rounds(self) -> bool:
        """Whether the batteries must last the problem's rounds, whatever the design."""
        return not self.seeks_the_target and self.problem.convergence is None

    @functools.cached_property
    def maps(self) -> np.ndarray:
        descent = self.learning.descent
        assert descent
        return descent.problem.update_maps(descent.shares, descent.rate, descent.steps)

    @functools.cached_property
    def flight_power(self) -> float:
        """[W], at the speed of least power, which suits every goal."""
        airframe = self.problem.swarm.airframe
        return airframe.flight_power(airframe.best_speed())

    @property
    def radio_time_bounds(self) -> tuple[float, float]:
        """A radio time too short for any packet, and one that drains the battery."""
        swarm = self.problem.swarm
        shortest = self.problem.packet / swarm.downlink_bandwidth / _MOST_BITS_PER_HERTZ
        longest = max(swarm.limits.energy / self.flight_power, 4 * shortest)
        given = self.problem.radio_time
        if self.problem.round_time <= self.problem.compute_time:
            return shortest, longest
        return min(shortest, given), max(longest, given)

    @functools.cached_property
    def horizon(self) -> int:
        """The rounds for which a search follows the gap."""
        return min(most_rounds(self.maps), 200 + 3 * self.without_losses.followed)

    @functools.cached_property
    def without_losses(self) -> Prediction:
        descent = self.learning.descent
        assert descent
        shares = self.problem.sample_shares
        weights = WeightMoments(shares, np.outer(shares, shares))
        return predict(descent.problem, self.maps, weights, self.learning.target)

    def variances(self, count: int) -> list[float]:
        """Return `count` jitter variances over the range, with evenly spaced deviations."""
        if self.jitter_range is None:
            return [self.problem.swarm.jitter_variance]
        low, high = self.jitter_range
        between = np.linspace(low**0.5, high**0.5, count)[1:-1] ** 2
        return list(dict.fromkeys([low, *between.tolist(), high]))

    def check(self, free: frozenset[Free]) -> None:
        """Refuse what no search could answer."""
        swarm = self.problem.swarm
        if self.problem.count > _MOST_FOLLOWERS_FOR_A_GOAL:
            raise SettingError(
                "link.allocation",
                "with a goal, free variables or a jitter range is limited to "
                f"{_MOST_FOLLOWERS_FOR_A_GOAL} followers, and there are {self.problem.count}.",
            )
        if "followers.position" in free and not any(follower.radius for follower in swarm.members):
            key = "link.formation.radius" if swarm.formation else "link.followers.0.radius"
            raise SettingError(
                "link.allocation.free",
                f'holds "followers.position", but no follower has room to move. Give a radius, such as '
                f'{key} = "5 m".',
            )
        if self.jitter_range and not self.jitter_range[0] <= swarm.jitter_variance <= self.jitter_range[1]:
            raise SettingError(
                "link.allocation.jitter_range",
                f"must include link.jitter_variance = {swarm.jitter_variance:g}, in which the swarm flies.",
            )
        if self.jitter_range and all(uav.jitter_variance is not None for uav in swarm.uavs):
            raise SettingError(
                "link.allocation.jitter_range", "has no effect, since every UAV has its own jitter_variance."
            )
        self._check_goal()
        if "round_time" in free and self.goal in ("arrivals", "error-floor") and not self.deadline:
            bound = "give a deadline, " if self.seeks_the_target else ""
            raise SettingError(
                "link.allocation.free",
                f'holds "round_time", but the goal "{self.goal}" puts no price on time, so the round would '
                f'grow until the batteries are empty. Choose the goal "time" or "energy", {bound}or set '
                "link.round_time yourself.",
            )
        if self.is_predicted:
            self._check_course()

    def _check_goal(self) -> None:
        if self.goal == "error-floor" and not self.is_predicted:
            raise SettingError(
                "link.allocation.goal",
                '= "error-floor" needs the exact predictor, which is for plain full-batch steps of a small '
                'linear regression. Here, "arrivals" comes closest.',
            )
        if self.goal in ("time", "energy") and self.is_predicted and not self.seeks_the_target:
            raise SettingError(
                "link.allocation.goal", f'= "{self.goal}" is counted to a target. Give training.target_gap.'
            )
        if self.deadline and not self.seeks_the_target:
            raise SettingError(
                "link.allocation.deadline",
                'needs the exact predictor, training.target_gap, and a goal other than "arrivals".',
            )

    def _check_course(self) -> None:
        descent = self.learning.descent
        assert descent
        start = descent.problem.initial_gap
        if self.learning.target and start <= self.learning.target:
            raise SettingError(
                "training.target_gap",
                f"is met before the first round, where the gap is {start:.6g}. Lower it.",
            )
        if self.goal == "error-floor" and self.without_losses.floor is None:
            followed = self.without_losses.followed
            raise SettingError(
                "link.allocation.goal",
                f'= "error-floor" is not known here: the gap still falls after {followed:,} rounds, where '
                "the predictor stops. Scale the features alike, or choose another goal.",
            )
        require_memory(
            8 * _COPIES_OF_A_COURSE * self.horizon * self.maps[0].size,
            f"Following the gap of {len(self.maps[0]) - 1:,} parameters over {self.horizon:,} rounds",
            "Use fewer features.",
        )


def with_jitter(problem: Problem, variance: float) -> Problem:
    if variance == problem.swarm.jitter_variance:
        return problem
    return replace(problem, swarm=problem.swarm.model_copy(update={"jitter_variance": variance}))
