"""A draft under the exact chances and the exact predictor, at each jitter that it must hold for."""

import functools
import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from airfed.swarm.aggregation import weight_moments
from airfed.swarm.assessment import assess
from airfed.swarm.goals import terms
from airfed.swarm.goals.brief import Brief, with_jitter
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.outcome import Outcome, foresee
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.violations import Constraint, Violation
from airfed.theory.least_squares import expected_gaps

_CHECKED_VARIANCES = 9
_AMPLE_BATTERY = 1.5


class Rank(NamedTuple):
    """Orders designs by one entry after the other. Lower is better."""

    too_close: int
    """UAVs that break the separation."""
    misses_the_target: bool
    shortfall: float
    """Zero if the other constraints are met."""
    cost: float
    last_log_gap: float
    """Decides among designs that take equal rounds."""


class Verdict:
    def __init__(self, brief: Brief, problem: Problem, allocation: Allocation) -> None:
        self.brief = brief
        self.draft = SwarmDraft.of(problem, allocation)
        variances = dict.fromkeys([problem.swarm.jitter_variance, *brief.variances(_CHECKED_VARIANCES)])
        self.outcomes = [
            foresee(assess(with_jitter(problem, variance), allocation), brief.learning, brief.battery_rule)
            for variance in variances
        ]
        """The first is at the swarm's own jitter."""

    @classmethod
    def of(cls, brief: Brief, draft: SwarmDraft) -> "Verdict":
        return cls(brief, draft.applied_to(brief.problem), draft.allocation(brief.problem.swarm))

    @functools.cached_property
    def worst(self) -> Outcome:
        return max(self.outcomes, key=lambda outcome: (self.cost(outcome), -outcome.checked.objective))

    def cost(self, outcome: Outcome) -> float:
        """Return what the goal makes least, or infinity."""
        goal = self.brief.goal
        if goal == "arrivals":
            return -outcome.checked.objective
        if not self.brief.is_predicted:
            return -(outcome.samples_per_second if goal == "time" else outcome.samples_per_joule)
        figure = outcome.time if goal == "time" else outcome.energy if goal == "energy" else outcome.floor
        return math.inf if figure is None else figure

    @functools.cached_property
    def violations(self) -> list[Violation]:
        """Each constraint's, at the first jitter at which it breaks."""
        found = list(self.outcomes[0].violations(self.brief.deadline))
        for outcome in reversed(self.outcomes[1:]):
            known = {violation.constraint for violation in found}
            where = f"At a jitter variance of {outcome.checked.problem.swarm.jitter_variance:.3g}"
            found += [
                replace(violation, message=f"{where}, {violation.message}")
                for violation in outcome.violations(self.brief.deadline)
                if violation.constraint not in known
            ]
        return found

    @functools.cached_property
    def rank(self) -> Rank:
        broken = [violation.constraint for violation in self.violations]
        misses_the_target = Constraint.TARGET in broken
        shortfall = 0.0
        if misses_the_target:
            # A gap that has not settled is still falling.
            shortfall = max(outcome.floor or 0 for outcome in self.outcomes if outcome.misses_the_target)
        elif set(broken) - {Constraint.SEPARATION}:
            rounds = min(max(outcome.checked.rounds for outcome in self.outcomes), 1e15)
            # Rounded, so that the goal decides among designs that miss alike.
            shortfall = 1 + round(np.maximum(-self.margins(rounds), 0).sum(), 3)
        rounds_needed = self.worst.rounds if self.brief.seeks_the_target else None
        return Rank(
            too_close=broken.count(Constraint.SEPARATION),
            misses_the_target=misses_the_target,
            shortfall=shortfall,
            cost=self.cost(self.worst),
            last_log_gap=self._log_gap(self.worst, rounds_needed) if rounds_needed else 0,
        )

    def margins(self, rounds: float) -> np.ndarray:
        """Return each constraint's margin at its worst jitter, if the swarm flies `rounds` rounds."""
        figures = [self._figures(outcome, rounds) for outcome in self.outcomes]
        return np.min(
            [terms.margins(self.brief, self.draft, np.array([rounds]), one) for one in figures], axis=0
        )

    def _figures(self, outcome: Outcome, rounds: float) -> terms.Figures:
        """Return the figures that the margins read."""
        checked = outcome.checked
        problem = checked.problem
        figures = terms.Figures(np.array([checked.objective]), checked.success.joint, checked.success.control)
        if self.brief.seeks_the_target:
            figures = figures._replace(log_gap=np.array([self._log_gap(outcome, int(rounds))]))
        # The quantiles take time, and matter only near the limit.
        at_most = rounds * problem.round_energy(checked.allocation, math.inf).max()
        if _AMPLE_BATTERY * at_most > problem.swarm.limits.energy:
            slot = checked.allocation.uplink_share * problem.radio_time
            figures = figures._replace(sure_airtime=np.minimum(checked.sure_delays / slot, 1))
        return figures

    def _log_gap(self, outcome: Outcome, rounds: int) -> float:
        learning = self.brief.learning
        assert learning.descent and outcome.prediction
        moments = weight_moments(learning.aggregation, outcome.checked)
        gaps = expected_gaps(learning.descent.problem, self.brief.maps, moments)
        gap = next(itertools.islice(gaps, min(rounds, outcome.prediction.followed), None))
        return math.log(max(gap, 1e-300))
