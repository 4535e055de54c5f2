"""The default solver: a global search on tables of the probabilities, and SLSQP from its best points.

The energy constraints (13) and (14) hold the number of rounds φ, which falls as the objective rises. They
are met by iteration. No feasible allocation needs fewer rounds than the best one without batteries, so all
of them keep the budgets that last that long. The best one within those budgets gives a higher such bound,
and so on, until an answer lasts its own φ or nothing is left for the radio.
"""

from collections.abc import Sequence
from dataclasses import replace

from airfed.swarm.assessment import assess
from airfed.swarm.budgets import Budgets
from airfed.swarm.footprint import require_default_solver
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.refinement import refine
from airfed.swarm.search import find_starts
from airfed.swarm.tables import GRIDS_AT_ONCE, ChanceTable
from airfed.swarm.violations import energy_violations


def solve(problem: Problem) -> tuple[Allocation, bool]:
    """Return the best allocation, and whether the batteries shaped it.

    If no battery lasts, it is the best without batteries. If (15) or the least chance to arrive cannot be
    met, it is the best of those that come closest.
    """
    require_default_solver(problem, GRIDS_AT_ONCE)
    budgets = Budgets.without_batteries(problem)
    tables = [ChanceTable(problem, who) for who in range(problem.count)]
    relaxed = _best_within(budgets, tables)
    checked = assess(problem, relaxed)
    rounds = 0.0
    while any(energy_violations(checked)):
        rounds = max(checked.rounds, rounds + 1)
        lasting = budgets.lasting(rounds)
        if lasting is None:
            return relaxed, False
        checked = assess(problem, _best_within(lasting, tables))
    return checked.allocation, checked.allocation != relaxed


def _best_within(budgets: Budgets, tables: Sequence[ChanceTable]) -> Allocation:
    """The least chance to arrive seldom binds, and the search is quicker without it."""
    problem = budgets.problem
    best = _search(budgets, tables)
    least_chance = problem.swarm.limits.arrival_confidence
    if assess(problem, best).success.joint.min() >= least_chance:
        return best
    return _search(replace(budgets, least_chance=least_chance), tables)


def _search(budgets: Budgets, tables: Sequence[ChanceTable]) -> Allocation:
    refined = [refine(start, budgets, tables) for start in find_starts(budgets, tables)]
    return max(refined, key=lambda one: one.value).allocation
