"""The descent from a draft to the nearest optimum of a landscape."""

import contextlib
import functools
import math
import warnings
from dataclasses import replace

import numpy as np

from airfed.swarm.goals import terms
from airfed.swarm.goals.brief import Brief
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.estimate import Estimate
from airfed.swarm.goals.landscape import Landscape, ScoredDraft, best_of, merit
from airfed.swarm.goals.terms import Figures, Scalar
from airfed.swarm.goals.variables import Variables

_STEP = 1e-7
_TOLERANCE = 1e-6
_LAST_ITERATIONS = 6
"""A descent ends once the merit changes little over so many iterations."""
_PATIENCE = 40
"""Evaluations without a gain, after which a descent ends. SLSQP wanders where nothing is feasible."""
_AGAINST_ROUNDING = 1e-5
"""A margin on the caps, the radii and the separation."""
_ROUNDS_REACH = 4
"""One descent raises the rounds by at most this factor, since following them takes time."""
_PULL = 5
"""Towards whole rounds. It is far above what the goal could gain by staying short of them."""


def descend(landscape: Landscape, start: ScoredDraft, iterations: int) -> ScoredDraft:
    """Return a local optimum, with the rounds as a fraction."""
    if math.isinf(start.rounds):
        start = landscape.score(_with_least_floor(landscape, start.draft, iterations))
    if math.isinf(start.rounds):
        return start
    descent = _DraftDescent(landscape, start, _rounds_bounds(landscape.brief, start.rounds))
    best = descent.run(iterations, _little_change(landscape.brief))
    return best_of([best, landscape.score(descent.last)])[0]


def _little_change(brief: Brief) -> float:
    """The floor spans decades. Time and energy move by whole rounds, and are refined once those are set."""
    if brief.goal == "error-floor":
        return 5e-4
    return 5e-4 if brief.is_predicted else 2e-5


def _rounds_bounds(brief: Brief, rounds: float) -> tuple[float, float]:
    if brief.has_fixed_rounds:
        return rounds, rounds
    if brief.seeks_the_target:
        return 1, min(_ROUNDS_REACH * rounds, brief.horizon)
    return 1, _ROUNDS_REACH * rounds


def descend_to_whole(
    landscape: Landscape, start: ScoredDraft, rounds: int, offsets: np.ndarray, iterations: int
) -> ScoredDraft:
    """Return a local optimum with `rounds` rounds, or as near them as the constraints allow.

    `offsets` are added to the margins.
    """
    pull = _PULL if rounds < start.rounds else -_PULL
    bounds = (min(rounds, start.rounds), max(rounds, start.rounds))
    return _DraftDescent(landscape, start, bounds, offsets, pull).run(
        iterations, _little_change(landscape.brief) / 5
    )


def _with_least_floor(landscape: Landscape, start: SwarmDraft, iterations: int) -> SwarmDraft:
    """Return a draft from which the target may be within reach. Its batteries need to last one round."""
    brief = landscape.brief
    problem = replace(brief.problem, convergence=None, rounds=1)
    floor = Brief(problem, replace(brief.learning, target=None), "error-floor", brief.jitter_range)
    relaxed = Landscape(floor, landscape.free, landscape.flown)
    return descend(relaxed, relaxed.score(start), iterations).draft


class _Stalled(Exception):
    pass


class _DraftDescent:
    """SLSQP on (variables, ln rounds, bound). It lowers a bound on the cost at every jitter."""

    def __init__(
        self,
        landscape: Landscape,
        start: ScoredDraft,
        rounds_bounds: tuple[float, float],
        offsets: np.ndarray | float = 0,
        pull: float = 0,
    ) -> None:
        self._landscape = landscape
        self._brief = landscape.brief
        self._offsets = offsets
        self._pull = pull
        self._variables = Variables(self._brief, landscape.free, landscape.room, start.draft)
        self._start = np.append(self._variables.start, math.log(start.rounds))
        self._lower = np.append(self._variables.lower, math.log(rounds_bounds[0]))
        self._upper = np.append(self._variables.upper, math.log(rounds_bounds[1]))
        self._best = replace(start, merit=math.inf)
        self._last = self._start
        self._without_gain = 0
        self._evaluate = functools.lru_cache(maxsize=1)(self._evaluate_anew)
        _, self._start_values = self._evaluate(self._start.tobytes())
        self._is_cost = np.arange(len(self._start_values)) < len(landscape.channels)

    def run(self, iterations: int, little_change: float) -> ScoredDraft:
        """Return the best point on the way, which need not be SLSQP's last."""
        from scipy.optimize import Bounds, minimize

        merits = []

        def jacobian(point: np.ndarray) -> np.ndarray:
            self._last = self._inside(point)
            _, values = self._evaluate(self._last.tobytes())
            merits.append(self._merit(values))
            if len(merits) >= _LAST_ITERATIONS and np.ptp(merits[-_LAST_ITERATIONS:]) < little_change:
                raise _Stalled
            return self._jacobian(self._last)

        by_bound = np.append(np.zeros_like(self._start), 1)
        with warnings.catch_warnings(), contextlib.suppress(_Stalled):
            warnings.filterwarnings("ignore", "Values in x were outside bounds")
            minimize(
                lambda point: point[-1],
                np.append(self._start, -self._start_values[self._is_cost].min()),
                jac=lambda _: by_bound,
                method="SLSQP",
                bounds=Bounds(np.append(self._lower, -np.inf), np.append(self._upper, np.inf)),
                constraints={"type": "ineq", "fun": self._constraints, "jac": jacobian},
                options={"maxiter": iterations, "ftol": _TOLERANCE},
            )
        return replace(self._best, draft=self._within_radii(self._best.draft))

    @property
    def last(self) -> SwarmDraft:
        """Where SLSQP last stood. It nears an optimum from outside the constraints."""
        return self._within_radii(self._variables.draft(self._last[:-1]))

    def _within_radii(self, draft: SwarmDraft) -> SwarmDraft:
        room = self._landscape.room
        # A descent on the radio alone keeps the layout that it was given.
        return replace(draft, places=room.within_radii(draft.places)) if len(room.movers) else draft

    def _inside(self, point: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num(point[:-1]), self._lower, self._upper)

    def _constraints(self, point: np.ndarray) -> np.ndarray:
        if self._without_gain > _PATIENCE:
            raise _Stalled
        _, values = self._evaluate(self._inside(point).tobytes())
        return values + self._is_cost * point[-1]

    def _evaluate_anew(self, raw_point: bytes) -> tuple[list[Estimate], np.ndarray]:
        point = np.frombuffer(raw_point)
        draft = self._variables.draft(point[:-1])
        rounds = np.exp(point[-1:])
        estimates = self._landscape.estimates(draft)
        values = self._values(draft, rounds, [estimate.figures(rounds.item()) for estimate in estimates])
        found = ScoredDraft(draft, rounds.item(), self._merit(values))
        self._without_gain = 0 if found.merit < self._best.merit - _TOLERANCE else self._without_gain + 1
        if found.merit < self._best.merit:
            self._best = found
        return estimates, values

    def _merit(self, values: np.ndarray) -> float:
        negated_costs, margins = np.split(values, [len(self._landscape.channels)])
        return merit(-negated_costs, margins)

    def _jacobian(self, point: np.ndarray) -> np.ndarray:
        estimates, values = self._evaluate(point.tobytes())
        nearby = point + _STEP * np.eye(len(point))
        drafts = self._variables.draft(nearby[:, :-1])
        rounds = np.exp(point[-1:]).item()
        their_rounds = np.exp(nearby[:, -1:])
        figures = [estimate.figures_nearby(rounds, drafts, their_rounds) for estimate in estimates]
        slopes = (self._values(drafts, their_rounds, figures) - values) / _STEP
        return np.c_[slopes.T, self._is_cost]

    def _values(self, draft: SwarmDraft, rounds: Scalar, figures: list[Figures]) -> np.ndarray:
        """Return the negated cost at each jitter, and then all margins."""
        pull = self._pull * np.log(rounds)
        parts = [
            -terms.cost(self._brief, draft, rounds, one) - pull - self._miss_penalty(one) for one in figures
        ]
        parts += [terms.margins(self._brief, draft, rounds, one) + self._offsets for one in figures]
        parts.append(self._landscape.plain_margins(draft) - _AGAINST_ROUNDING)
        return np.concatenate(parts, axis=-1)

    def _miss_penalty(self, figures: Figures) -> np.ndarray | float:
        """Return a cost for missing the target widely.

        Where the round is too short for any packet, the gap has no slope that would lead SLSQP back.
        """
        target = self._brief.learning.target
        if target is None or figures.log_gap is None:
            return 0
        return np.maximum(figures.log_gap - math.log(target), 0) ** 2
