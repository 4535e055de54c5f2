"""The best design for a goal.

Each subset of the free variables is solved in turn, the smaller ones first. A subset starts from the answers
of those below it, and keeps them among its candidates. So freeing a variable never gives a worse design, and
none is worse than the paper's.
"""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from airfed.swarm.allocations import Optimal
from airfed.swarm.goals.brief import Brief, Free
from airfed.swarm.goals.descent import descend, descend_to_whole
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.landscape import Landscape, ScoredDraft, best_of
from airfed.swarm.goals.room import Room
from airfed.swarm.goals.starts import (
    LayoutScan,
    lone_followers,
    scan_radio,
    switched_followers,
    turned_leader,
    with_senders,
)
from airfed.swarm.goals.verdict import Rank, Verdict
from airfed.swarm.problem import Problem

_RADIO: frozenset[Free] = frozenset({"round_time"})
_FIRST_STEPS = 8
_MORE_STEPS = 24
_WITHIN_REACH = 0.5
_SAME_OPTIMUM = 1e-4
_WHOLE = 1e-6
_NEARLY_WHOLE = 0.02
_SPARES = (2e-5, 3e-4, 5e-3)
"""The safety margin of each further try."""
_SLIGHT_RADIO = 0.05
"""Of the flight's power."""


@dataclass(frozen=True)
class Solution:
    verdict: Verdict
    paper: Verdict
    """The paper's design, by the same goal."""
    free: frozenset[Free]
    seconds: float


@dataclass(frozen=True)
class Effort:
    """How many starts of each kind are tried, and how many of them are followed to the end."""

    known: int = 2
    scanned: int = 2
    beside_followers: int = 3
    switched: int = 2
    turned: int = 0
    finalists: int = 2
    iterations: int = 100
    """Of one descent, at most."""


@functools.lru_cache(maxsize=64)
def solve(brief: Brief, free: frozenset[Free]) -> Solution:
    brief.check(free)
    Room(brief.problem.swarm, free).require()
    began = time.perf_counter()
    with _one_thread():
        verdict = _best(brief, free)
    return Solution(verdict, _paper(brief), free, time.perf_counter() - began)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Threads change the rounding, and so the number of cores would choose among the local optima."""
    # The limit reaches only a BLAS that is loaded, and SciPy has its own.
    import scipy.optimize  # noqa: F401

    with threadpool_limits(1, user_api="blas"):
        yield


@functools.lru_cache(maxsize=16)
def _paper(brief: Brief) -> Verdict:
    return Verdict(brief, brief.problem, Optimal().allocate(brief.problem, seed=0).allocation)


@functools.lru_cache(maxsize=64)
def _best(brief: Brief, free: frozenset[Free]) -> Verdict:
    below = [_best(brief, free - {name}) for name in sorted(free)] or [_paper(brief)]
    below = sorted(dict.fromkeys(below), key=_rank)
    best = _improved(brief, free, below)
    if brief.deadline and best.violations:
        # If any design keeps the deadline, the fastest does.
        fastest = _best(replace(brief, goal="time", deadline=None), free)
        best = _improved(brief, free, sorted([best, Verdict.of(brief, fastest.draft)], key=_rank))
    return best


def _improved(brief: Brief, free: frozenset[Free], known: list[Verdict]) -> Verdict:
    """Return the best of the known designs, which come best first, and of those found from them."""
    effort = _effort_for(brief, free, known[0])
    if free <= _RADIO:
        landscape = Landscape(brief, free, brief.problem)
        found = _best_radio(landscape, known[0].draft, effort)
    else:
        landscape = Landscape(brief, free, _with_one_port(brief.problem))
        found = _best_layout(landscape, [verdict.draft for verdict in known], effort)
        if brief.problem.swarm.antenna.ports > 1:
            landscape = Landscape(brief, free & _RADIO, found.draft.applied_to(brief.problem))
            found = _best_radio(landscape, found.draft, Effort())
    return min([known[0], *_in_whole_rounds(landscape, found, effort.iterations)], key=_rank)


def _rank(verdict: Verdict) -> Rank:
    return verdict.rank


def _with_one_port(problem: Problem) -> Problem:
    """A fluid antenna's tables hold for one layout, and take too long to make for each one that is tried."""
    antenna = problem.swarm.antenna.model_copy(update={"ports": 1})
    return replace(problem, swarm=problem.swarm.model_copy(update={"antenna": antenna}))


def _best_radio(landscape: Landscape, start: SwarmDraft, effort: Effort) -> ScoredDraft:
    scanned = scan_radio(landscape, _with_everyone(landscape, start))
    alone = lone_followers(landscape, scanned.draft, effort.switched)
    return _best_from(landscape, [landscape.score(start), scanned, *alone], effort)


def _best_layout(landscape: Landscape, known: list[SwarmDraft], effort: Effort) -> ScoredDraft:
    parted = [replace(draft, places=landscape.room.parted(draft.places)) for draft in known]
    # A layout that was found for a fixed round may suit a free one best.
    crossed = [replace(parted[0], places=draft.places, boresights=draft.boresights) for draft in parted[1:]]
    starts = best_of(map(landscape.score, parted + crossed), effort.known)

    everyone = _with_everyone(landscape, known[0])
    scan = LayoutScan(landscape)
    starts += scan.best(everyone, effort.scanned)
    starts += scan.beside_followers(everyone, effort.beside_followers)
    return _best_from(landscape, starts, effort)


def _with_everyone(landscape: Landscape, draft: SwarmDraft) -> SwarmDraft:
    problem = landscape.brief.problem
    return with_senders(problem, draft, np.ones(problem.count, bool))


def _best_from(landscape: Landscape, starts: list[ScoredDraft], effort: Effort) -> ScoredDraft:
    first, *others = _after_first_steps(landscape, starts, effort.finalists)
    best = _challenged(landscape, descend(landscape, first, effort.iterations), others, effort)
    variants = switched_followers(landscape, best.draft, effort.switched)
    variants += turned_leader(landscape, best.draft, effort.turned)
    return _challenged(landscape, best, _after_first_steps(landscape, variants, 1), effort)


def _after_first_steps(landscape: Landscape, starts: list[ScoredDraft], count: int) -> list[ScoredDraft]:
    distinct = {start.merit: start for start in starts}.values()
    return best_of((_tried(landscape, start) for start in distinct), count)


def _tried(landscape: Landscape, start: ScoredDraft) -> ScoredDraft:
    """SLSQP may spend all its first steps outside the constraints, so a start without gain gets more."""
    found = descend(landscape, start, _FIRST_STEPS)
    has_gained = found.merit < start.merit - _SAME_OPTIMUM
    return found if has_gained else descend(landscape, start, _MORE_STEPS)


def _challenged(
    landscape: Landscape, best: ScoredDraft, challengers: list[ScoredDraft], effort: Effort
) -> ScoredDraft:
    """Follow each challenger to its end, unless it is far behind or stands where the best does."""
    for start in challengers:
        if start.merit < best.merit + _WITHIN_REACH and abs(start.merit - best.merit) > _SAME_OPTIMUM:
            [best] = best_of([best, descend(landscape, start, effort.iterations)])
    return best


def _in_whole_rounds(landscape: Landscape, found: ScoredDraft, iterations: int) -> Iterator[Verdict]:
    """Yield exact verdicts on the optimum, and on its neighbours for the whole rounds on either side.

    The quick chances err a little. Each descent therefore shifts their margins to agree with the exact ones
    at its start.
    """
    brief = landscape.brief
    first = Verdict.of(brief, found.draft)
    yield first
    if math.isinf(found.rounds):
        return
    fewer = math.floor(found.rounds + _WHOLE)
    more = math.ceil(found.rounds - _WHOLE)
    rounds_cost_nothing = brief.goal == "error-floor" or not brief.is_predicted
    if rounds_cost_nothing and first.margins(more).min() > 0:
        return
    wholes = {fewer, more}
    if brief.goal == "time" and brief.is_predicted and "round_time" not in landscape.free:
        # The descent has made the rounds least already.
        wholes = {fewer if found.rounds - fewer < _NEARLY_WHOLE else more, more}
    for rounds in sorted(wholes):
        verdict = first
        for spare in _SPARES:
            offsets = verdict.margins(rounds) - landscape.margins(verdict.draft, rounds) - spare
            whole = descend_to_whole(
                landscape, replace(found, draft=verdict.draft), rounds, offsets, iterations
            )
            if abs(whole.rounds - rounds) > _NEARLY_WHOLE:
                break
            verdict = Verdict.of(brief, whole.draft)
            yield verdict
            if verdict.margins(rounds).min() >= 0:
                break


def _effort_for(brief: Brief, free: frozenset[Free], known: Verdict) -> Effort:
    """`known` is the best design of the smaller subsets."""
    effort = Effort()
    layout_variables = len(free - {"round_time"})
    if {"round_time", "leader.position"} <= free:
        # Beside a follower, the round can be many times shorter. Only a descent shows which is best.
        finalists = 5 if layout_variables == 1 else 3
        effort = replace(effort, beside_followers=max(5, brief.problem.count // 3), finalists=finalists)
    if layout_variables and _gains_little(brief, free, known):
        slight = Effort(known=1, scanned=0, beside_followers=0, switched=0, finalists=1, iterations=10)
        if layout_variables > 1:
            return slight
        return replace(slight, scanned=1, beside_followers=3, finalists=2, iterations=30)
    if layout_variables > 1:
        # The smaller subsets have settled who sends.
        effort = replace(effort, switched=0)
    if brief.goal in ("arrivals", "error-floor"):
        # These want every follower heard, so the leader's lobe must suit all of them at once.
        effort = replace(effort, beside_followers=1, turned=2, finalists=2)
    return effort


def _gains_little(brief: Brief, free: frozenset[Free], known: Verdict) -> bool:
    """Tell whether the round is fixed, and the target is reached as soon as if no packet were lost."""
    if (
        brief.goal not in ("time", "energy")
        or not brief.is_predicted
        or "round_time" in free
        or known.violations
    ):
        return False
    radio_is_slight = brief.problem.swarm.max_power < _SLIGHT_RADIO * brief.flight_power
    rounds = known.worst.rounds
    without_losses = brief.without_losses.rounds
    return bool(
        (brief.goal == "time" or radio_is_slight) and rounds and without_losses and rounds <= without_losses
    )
