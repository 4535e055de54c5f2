"""The default solver: a global search on tables of the probabilities, and SLSQP from its best points.

The energy constraints (13) and (14) hold the number of rounds φ, which falls as the objective rises. They
are met by iteration. No feasible allocation needs fewer rounds than the best one without batteries, so all
of them keep the budgets that last that long. The best one within those budgets gives a higher such bound,
and so on, until an answer lasts its own φ or nothing is left for the radio.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from airfed.swarm import full_power
from airfed.swarm.assessment import assess
from airfed.swarm.budgets import Budgets
from airfed.swarm.footprint import require_default_solver
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.refinement import refine
from airfed.swarm.search import find_starts
from airfed.swarm.tables import GRIDS_AT_ONCE, ChanceTable
from airfed.swarm.violations import energy_violations


@dataclass(frozen=True)
class Solution:
    allocation: Allocation
    energy_bound: bool = False
    """Whether the batteries shaped it."""
    revised: bool = False
    """Whether release 0.1.0 may have chosen otherwise."""


def solve(problem: Problem) -> Solution:
    """Return the best allocation.

    If no battery lasts, it is the best without batteries. If (15) cannot be met, it is the best of those that
    come closest.
    """
    require_default_solver(problem, GRIDS_AT_ONCE)
    budgets = Budgets.without_batteries(problem)
    tables = [ChanceTable(problem, who) for who in range(problem.count)]
    relaxed = _without_batteries(budgets, tables)
    checked = assess(problem, relaxed.allocation)
    rounds = 0.0
    while any(energy_violations(checked)):
        rounds = max(checked.rounds, rounds + 1)
        lasting = budgets.lasting(rounds)
        if lasting is None:
            return relaxed
        checked = assess(problem, _best_within(lasting, tables))
    if checked.allocation == relaxed.allocation:
        return relaxed
    return Solution(checked.allocation, energy_bound=True, revised=True)


def _without_batteries(budgets: Budgets, tables: Sequence[ChanceTable]) -> Solution:
    if budgets.is_shared:
        return Solution(_best_within(budgets, tables), revised=True)
    coarse = full_power.from_coarse_scan(budgets, tables)
    if fine := full_power.from_fine_scan(coarse, budgets, tables):
        return Solution(fine, revised=True)
    return Solution(coarse)


def _best_within(budgets: Budgets, tables: Sequence[ChanceTable]) -> Allocation:
    refined = [refine(start, budgets, tables) for start in find_starts(budgets, tables)]
    return max(refined, key=lambda one: one.value).allocation
