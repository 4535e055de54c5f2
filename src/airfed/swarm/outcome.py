"""What an assessed allocation means to its operator: rounds, seconds and joules to the target."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from airfed.core.memory import require_memory
from airfed.swarm.aggregation import Aggregation, weight_moments
from airfed.swarm.assessment import Assessment
from airfed.swarm.problem import Convergence, Problem
from airfed.swarm.quadrature import ROUGH, FollowerLinks
from airfed.swarm.violations import Constraint, Violation, violations
from airfed.theory.least_squares import MAX_OPERATIONS, Prediction, predict
from airfed.training.task import Descent, Task

BatteryRounds = Literal["theorem", "exact"]
"""The rounds that a battery must last: the paper's φ, or those that the run needs."""
BatteryRule = BatteryRounds | Literal["target"]
"""A goal that is counted to the target needs all rounds until then, even if the experiment has fewer."""

_COPIES_OF_THE_MAPS = 4


@dataclass(frozen=True)
class Learning:
    """What the counts of rounds need to know of the learning job."""

    aggregation: Aggregation
    descent: Descent | None
    target: float | None
    convergence: Convergence | None
    rounds: int
    """Of the experiment."""

    @classmethod
    def of(cls, task: Task, aggregation: Aggregation) -> Self:
        return cls(aggregation, task.descent, task.target_gap, Convergence.of(task), task.rounds)

    @property
    def has_predictor(self) -> bool:
        return self.descent is not None and _can_follow_a_round(self.descent)


@dataclass(frozen=True, eq=False)
class Outcome:
    """A figure is None where it cannot be predicted, or the target is not reached."""

    checked: Assessment
    learning: Learning
    prediction: Prediction | None

    @property
    def rounds(self) -> int | None:
        return self.prediction.rounds if self.prediction else None

    @property
    def floor(self) -> float | None:
        return self.prediction.floor if self.prediction else None

    @property
    def round_time(self) -> float:
        return self.checked.problem.round_time

    @functools.cached_property
    def round_energy(self) -> float:
        """What all UAVs together spend in a round [J], on average."""
        problem = self.checked.problem
        allocation = self.checked.allocation
        slot = allocation.uplink_share * problem.radio_time
        uplinks = enumerate(zip(allocation.powers, allocation.bandwidths, strict=True))
        airtimes = [mean_airtime(problem, who, power, band, slot) for who, (power, band) in uplinks]
        return float(problem.mean_round_energy(allocation, np.array(airtimes)).sum())

    @property
    def time(self) -> float | None:
        return None if self.rounds is None else self.rounds * self.round_time

    @property
    def energy(self) -> float | None:
        return None if self.rounds is None else self.rounds * self.round_energy

    @property
    def samples_per_second(self) -> float:
        return self.checked.arriving / self.round_time

    @property
    def samples_per_joule(self) -> float:
        return self.checked.arriving / self.round_energy

    @property
    def misses_the_target(self) -> bool:
        """Whether the batteries are held to the rounds to a target that is never reached."""
        return self.checked.predicted_rounds == math.inf

    def violations(self, deadline: float | None = None) -> Iterator[Violation]:
        broken = violations(self.checked)
        has_radio_time = all(violation.constraint is not Constraint.COMPUTING for violation in broken)
        if self.misses_the_target and has_radio_time:
            yield Violation(Constraint.TARGET, self._why_unreached())
        for violation in broken:
            if not (self.misses_the_target and violation.constraint is Constraint.ENERGY):
                yield violation
        if deadline and self.time and self.time > deadline:
            yield Violation(
                Constraint.DEADLINE,
                f"swarm: the target takes {self.time:.6g} s, which is past link.allocation.deadline = "
                f"{deadline:.6g} s.",
            )

    def _why_unreached(self) -> str:
        assert self.prediction
        if self.floor is None:
            cause = f"is still above it after {self.prediction.followed:,} rounds, where the predictor stops"
        elif math.isinf(self.floor):
            cause = "grows without bound"
        else:
            cause = f"ends at an error floor of {self.floor:.4g}"
        return (
            f"swarm: training.target_gap = {self.learning.target:g} cannot be reached. "
            f"The expected gap {cause}. Raise the target, or give the links more time, power or band."
        )


@functools.lru_cache(maxsize=64)
def foresee(checked: Assessment, learning: Learning, rule: BatteryRule) -> Outcome:
    if learning.descent is None:
        return Outcome(checked, learning, None)
    prediction = predict_learning(checked, learning.aggregation, learning.descent, learning.target)
    if rule != "theorem" and learning.has_predictor and learning.target:
        rounds = math.inf if prediction.rounds is None else max(1, prediction.rounds)
        if rule == "exact":
            rounds = min(rounds, learning.rounds)
        checked = replace(checked, predicted_rounds=rounds)
    return Outcome(checked, learning, prediction)


@functools.lru_cache(maxsize=1_000)
def mean_airtime(problem: Problem, who: int, power: float, bandwidth: float, slot: float) -> float:
    """Return how long a follower sends on average [s]: the integral of its chance to be still sending."""
    from scipy.integrate import quad

    links = FollowerLinks(problem.channel, who, ROUGH)

    def still_sending(root: float) -> float:
        """In the fourth root of time, a link that ends early in its slot is not missed."""
        level = float(problem.level(root**4 * slot, power, bandwidth))
        return 4 * root**3 * (1 - links.mean(links.uplink(level, bandwidth)))

    # `full_output` keeps it from warning about the kinks in a fluid antenna's tables.
    share, *_ = quad(still_sending, 0, 1, epsabs=1e-6, epsrel=1e-3, full_output=True)
    return slot * min(share, 1.0)


def require_predictor(descent: Descent) -> None:
    if _can_follow_a_round(descent):
        followers = len(descent.shares)
        states = _states(descent)
        require_memory(
            8 * (_COPIES_OF_THE_MAPS * followers + 8) * states**2,
            f"The exact predictor for {followers} followers and {states - 1:,} parameters",
            "Use fewer features or followers. With mini-batches, the predictor is left out.",
        )


@functools.lru_cache(maxsize=64)
def predict_learning(
    checked: Assessment, aggregation: Aggregation, descent: Descent, target: float | None
) -> Prediction:
    """Return the exact prediction of the rounds to converge, under one allocation."""
    if not _can_follow_a_round(descent):
        return _before_any_round(descent, target)
    maps = descent.problem.update_maps(descent.shares, descent.rate, descent.steps)
    return predict(descent.problem, maps, weight_moments(aggregation, checked), target)


def _states(descent: Descent) -> int:
    return descent.problem.inputs.shape[1] + 1


def _can_follow_a_round(descent: Descent) -> bool:
    return len(descent.shares) * _states(descent) ** 3 <= MAX_OPERATIONS


def _before_any_round(descent: Descent, target: float | None) -> Prediction:
    gap = descent.problem.initial_gap
    is_met = target is not None and gap <= target
    return Prediction(rounds=0 if is_met else None, floor=None if gap else 0.0, followed=0)
