"""A draft's figures by the quick chances, and those of its close neighbours by their slopes."""

import functools
import math

import numpy as np

from airfed.swarm.channel import wrap
from airfed.swarm.goals.brief import Brief
from airfed.swarm.goals.chances import Chances, Knobs, QuickChannel
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.terms import Figures, Scalar
from airfed.theory.arrivals import Arrivals
from airfed.theory.slopes import Course, FixedWeights, RenormalisedWeights, Weights

_KNOB_STEP = 1e-6


class Estimate:
    """One draft at one jitter."""

    def __init__(self, brief: Brief, channel: QuickChannel, draft: SwarmDraft) -> None:
        self._brief = brief
        self._channel = channel
        self._knobs = np.array(Knobs.of(draft))
        self._chances = channel.chances(Knobs(*self._knobs))
        self._seeks_the_floor = brief.goal == "error-floor"
        self._courses: dict[int, Course] = {}

    def joint(self) -> np.ndarray:
        """Return each follower's chance to arrive."""
        return self._channel.likelihood @ self._chances.joint[0]

    def arriving(self) -> Scalar:
        return self._arriving(self._chances)[0]

    def _arriving(self, chances: Chances) -> np.ndarray:
        return (self._channel.likelihood @ chances.joint @ self._brief.problem.samples)[:, None]

    def last_log_gap(self) -> float:
        """Return ln gap at the horizon, of a draft that does not reach the target."""
        return math.log(self._to_the_target.gaps[-1])

    def rounds_to_target(self) -> float | None:
        """Return the rounds as a fraction, or None if the target is not reached within the horizon."""
        target = self._brief.learning.target
        assert target
        course = self._to_the_target
        if course.gaps[-1] > target:
            return None
        before, after = course.gaps[-2:]
        return len(course.gaps) - 1 - math.log(target / after) / math.log(before / after)

    def figures(self, rounds: float) -> Figures:
        figures = Figures(
            self.arriving(), self.joint(), self._chances.control[0], airtime=self._chances.airtime[0]
        )
        if not self._brief.is_predicted:
            return figures
        log_gap, log_last_gap = self._course(rounds).log_gap(np.array([[rounds], [math.inf]]))
        return figures._replace(log_gap=log_gap, log_floor=log_last_gap if self._seeks_the_floor else None)

    def figures_nearby(self, rounds: float, drafts: SwarmDraft, their_rounds: Scalar) -> Figures:
        """Return the figures of drafts and rounds that are a tiny step away from this one and `rounds`."""
        change = self._change_of_chances(drafts)
        near = Chances(*(value + step for value, step in zip(self._chances, change, strict=True)))
        joint = self._channel.likelihood @ near.joint
        figures = Figures(self._arriving(near), joint, near.control, airtime=near.airtime)

        def log_gap(here: float, there: Scalar | float) -> np.ndarray:
            course = self._course(rounds)
            slope = self._weights.slope(course.slope(here))
            return course.log_gap(there) + (slope * change.joint).sum(axis=(1, 2))[:, None]

        if self._brief.seeks_the_target:
            figures = figures._replace(log_gap=log_gap(rounds, their_rounds))
        if self._seeks_the_floor:
            figures = figures._replace(log_floor=log_gap(math.inf, math.inf))
        return figures

    def _course(self, rounds: float) -> Course:
        """Return the gap until just past `rounds`, or until it settles if the goal is the floor."""
        last = max(math.floor(rounds) + 1, self._brief.horizon if self._seeks_the_floor else 0)
        if last not in self._courses:
            self._courses[last] = self._follow(last)
        return self._courses[last]

    def _change_of_chances(self, drafts: SwarmDraft) -> Chances:
        """Vary each knob for all followers at once, since a follower's chances depend only on its own."""
        # A bearing may have passed through ±π.
        moves = wrap(np.array(Knobs.of(drafts)) - self._knobs)
        turned = np.flatnonzero(np.abs(moves).max(axis=(1, 2)) > 1e-12)
        knobs = self._knobs.repeat(1 + len(turned), axis=1)
        knobs[turned, 1 + np.arange(len(turned))] += _KNOB_STEP
        chances = self._channel.chances(Knobs(*knobs))
        slopes = [(values[1:] - values[0]) / _KNOB_STEP for values in chances]
        return Chances(*(np.einsum("kdf,k...f->d...f", moves[turned], slope) for slope in slopes))

    @functools.cached_property
    def _to_the_target(self) -> Course:
        return self._follow(self._brief.horizon, until=self._brief.learning.target or 0)

    def _follow(self, rounds: int, until: float = 0) -> Course:
        descent = self._brief.learning.descent
        assert descent
        return Course(descent.problem, self._brief.maps, self._weights.moments, rounds, until)

    @functools.cached_property
    def _weights(self) -> Weights:
        problem = self._brief.problem
        aggregation = self._brief.learning.aggregation
        arrivals = Arrivals(self._channel.likelihood, self._chances.joint[0])
        if aggregation == "renormalised":
            return RenormalisedWeights(arrivals, np.array(problem.samples, float))
        return FixedWeights(arrivals, problem.sample_shares, unbiased=aggregation == "unbiased")
