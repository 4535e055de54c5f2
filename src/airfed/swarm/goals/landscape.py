"""A goal over the quick chances."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from airfed.swarm.goals import terms
from airfed.swarm.goals.brief import Brief, Free, with_jitter
from airfed.swarm.goals.chances import QuickChannel
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.estimate import Estimate
from airfed.swarm.goals.room import Room
from airfed.swarm.problem import Problem

_SEARCHED_VARIANCES = 3
_PENALTY = 100
"""On a broken constraint. It is far above what the goal could gain by that."""
_UNREACHED = 1e6


@dataclass(frozen=True, eq=False)
class ScoredDraft:
    draft: SwarmDraft
    rounds: float
    """That the batteries must last, as a fraction. Infinite if the target is out of reach."""
    merit: float
    """The cost, with a penalty on broken constraints."""


def best_of(candidates: Iterable[ScoredDraft], count: int = 1) -> list[ScoredDraft]:
    return sorted(candidates, key=lambda found: found.merit)[:count]


class Landscape:
    """`flown` gives the channel. It differs from the brief's problem only for fluid antennas."""

    def __init__(self, brief: Brief, free: frozenset[Free], flown: Problem) -> None:
        self.brief = brief
        self.free = free
        self.flown = flown
        self.room = Room(brief.problem.swarm, free)
        self.channels = [
            QuickChannel(
                with_jitter(flown, variance),
                counts_airtime=brief.goal == "energy",
                counts_rare_losses=brief.goal == "error-floor",
            )
            for variance in brief.variances(_SEARCHED_VARIANCES)
        ]

    def estimates(self, draft: SwarmDraft) -> list[Estimate]:
        return [Estimate(self.brief, channel, draft) for channel in self.channels]

    def score(self, draft: SwarmDraft) -> ScoredDraft:
        """Return the draft as it is, with the rounds that it needs."""
        estimates = self.estimates(draft)
        rounds = max(map(self._rounds_needed, estimates))
        if math.isinf(rounds):
            return ScoredDraft(
                draft, rounds, _UNREACHED + max(estimate.last_log_gap() for estimate in estimates)
            )
        at_rounds = np.array([rounds])
        figures = [estimate.figures(rounds) for estimate in estimates]
        costs = [terms.cost(self.brief, draft, at_rounds, one) for one in figures]
        margins = [terms.margins(self.brief, draft, at_rounds, one) for one in figures]
        margins.append(self.plain_margins(draft))
        return ScoredDraft(draft, rounds, merit(np.concatenate(costs), np.concatenate(margins)))

    def plain_margins(self, draft: SwarmDraft) -> np.ndarray:
        """Return the margins that need no channel: of the caps, the radii and the separation."""
        return np.concatenate(
            [terms.cap_margins(self.brief, draft), self.room.margins(draft.places)], axis=-1
        )

    def _rounds_needed(self, estimate: Estimate) -> float:
        if self.brief.has_fixed_rounds:
            return self.brief.problem.rounds
        if self.brief.seeks_the_target:
            return max(1, estimate.rounds_to_target() or math.inf)
        return max(1, terms.fractional_theorem_rounds(self.brief, estimate.arriving()).item())

    def margins(self, draft: SwarmDraft, rounds: float) -> np.ndarray:
        """Return each constraint's margin at its worst jitter."""
        figures = [estimate.figures(rounds) for estimate in self.estimates(draft)]
        return np.min([terms.margins(self.brief, draft, np.array([rounds]), one) for one in figures], axis=0)


def merit(costs: np.ndarray, margins: np.ndarray) -> float:
    return float(costs.max() + _PENALTY * np.maximum(-margins, 0).sum())
