"""From a swarm's allocation setting to the design that it flies."""

from dataclasses import dataclass, replace

from airfed.swarm.aggregation import Aggregation
from airfed.swarm.allocations import Allocator, Answer, Optimal
from airfed.swarm.assessment import assess
from airfed.swarm.goals.brief import Brief
from airfed.swarm.goals.solver import Solution, solve
from airfed.swarm.outcome import BatteryRule, Learning, Outcome, foresee, require_predictor
from airfed.swarm.problem import Problem
from airfed.swarm.settings import Swarm
from airfed.swarm.violations import Violation, energy_violations
from airfed.training.task import Task


@dataclass(frozen=True)
class ChosenDesign:
    given: Swarm
    """As the user described it. The outcome's own swarm has the round and the layout that were chosen."""
    answer: Answer
    outcome: Outcome
    violations: list[Violation]
    battery_rule: BatteryRule
    solution: Solution | None = None
    """Of the search for a goal."""


def choose(swarm: Swarm, allocator: Allocator, aggregation: Aggregation, task: Task) -> ChosenDesign:
    problem = Problem.of(swarm, task)
    learning = Learning.of(task, aggregation)
    if task.descent:
        require_predictor(task.descent)
    if allocator.battery_rounds == "theorem":
        problem = replace(problem, convergence=learning.convergence)
    answer, outcome = _allocate(problem, allocator, learning, task.seed)
    if isinstance(allocator, Optimal) and allocator.goes_beyond_the_paper:
        return _for_a_goal(outcome, allocator)
    return ChosenDesign(swarm, answer, outcome, list(outcome.violations()), allocator.battery_rounds)


def _allocate(
    problem: Problem, allocator: Allocator, learning: Learning, seed: int
) -> tuple[Answer, Outcome]:
    """Return an allocation whose batteries last the rounds that it needs, if the allocator finds one.

    The exact count is known only once there is an allocation. So the first one is planned for one round, and
    each further one for the rounds that the last needed.
    """
    is_predicted = allocator.battery_rounds == "exact" and learning.has_predictor and learning.target
    if is_predicted:
        problem = replace(problem, rounds=1)
    while True:
        answer = allocator.allocate(problem, seed)
        outcome = foresee(assess(problem, answer.allocation), learning, allocator.battery_rounds)
        checked = outcome.checked
        if not (is_predicted and checked.rounds > problem.rounds and any(energy_violations(checked))):
            return answer, outcome
        problem = replace(problem, rounds=int(checked.rounds))


def _for_a_goal(papers: Outcome, optimal: Optimal) -> ChosenDesign:
    problem = papers.checked.problem
    if papers.checked.predicted_rounds:
        problem = replace(problem, rounds=int(papers.checked.predicted_rounds))
    brief = Brief(problem, papers.learning, optimal.goal, optimal.jitter_range, optimal.deadline)
    solution = solve(brief, frozenset(optimal.free))
    outcome = solution.verdict.outcomes[0]
    paper = optimal.allocate(problem, seed=0)
    # The search starts from the paper's design, and the batteries constrain each of its steps.
    energy_bound = paper.energy_bound or brief.has_fixed_rounds
    answer = Answer(outcome.checked.allocation, solution.seconds, energy_bound)
    return ChosenDesign(
        problem.swarm, answer, outcome, solution.verdict.violations, brief.battery_rule, solution
    )
