"""From a swarm's allocation setting to the design that it flies."""

from dataclasses import dataclass

from airfed.swarm.aggregation import Aggregation
from airfed.swarm.allocations import Allocator, Answer, Fixed, Optimal
from airfed.swarm.assessment import assess
from airfed.swarm.goals.brief import Brief
from airfed.swarm.goals.solver import Solution, solve
from airfed.swarm.outcome import BatteryRounds, Learning, Outcome, foresee
from airfed.swarm.prediction import require_predictor
from airfed.swarm.problem import Problem
from airfed.swarm.settings import Swarm
from airfed.swarm.violations import Violation
from airfed.training.task import Task


@dataclass(frozen=True)
class Choice:
    given: Swarm
    """As the user described it. The outcome's own swarm has the round and the layout that were chosen."""
    answer: Answer
    outcome: Outcome
    violations: list[Violation]
    battery_rounds: BatteryRounds
    solution: Solution | None = None
    """Of the search for a goal."""


def choose(swarm: Swarm, allocator: Allocator, aggregation: Aggregation, task: Task) -> Choice:
    problem = Problem.of(swarm, task)
    learning = Learning.of(task, aggregation)
    if task.descent:
        require_predictor(task.descent)
    if isinstance(allocator, Optimal) and allocator.goes_beyond_the_paper:
        return _for_a_goal(problem, allocator, learning)
    answer = allocator.allocate(problem, task.seed)
    battery_rounds = allocator.battery_rounds if isinstance(allocator, Fixed) else "theorem"
    outcome = foresee(assess(problem, answer.allocation), learning, battery_rounds)
    return Choice(swarm, answer, outcome, list(outcome.violations()), battery_rounds)


def _for_a_goal(problem: Problem, optimal: Optimal, learning: Learning) -> Choice:
    brief = Brief(problem, learning, optimal.goal, optimal.jitter_range, optimal.deadline)
    solution = solve(brief, frozenset(optimal.free))
    outcome = solution.verdict.outcomes[0]
    paper = optimal.allocate(problem, seed=0)
    # The search starts from the paper's design, and then feels the batteries at every step.
    energy_bound = paper.energy_bound or brief.has_fixed_rounds
    answer = Answer(outcome.checked.allocation, solution.seconds, energy_bound)
    return Choice(problem.swarm, answer, outcome, solution.verdict.violations, brief.battery_rounds, solution)
