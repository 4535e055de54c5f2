"""What the user should know to read a design."""

import math
from collections.abc import Iterator

from airfed.swarm.assessment import Assessment
from airfed.swarm.choice import ChosenDesign
from airfed.swarm.goals.solver import Solution
from airfed.swarm.violations import Constraint
from airfed.training.task import Task


def warnings_on(choice: ChosenDesign, task: Task) -> Iterator[str]:
    """Yield what concerns a run too."""
    if any(violation.constraint is Constraint.COMPUTING for violation in choice.violations):
        return
    if choice.solution:
        yield from _goal_notes(choice.solution, task)
    yield from _link_notes(choice.outcome.checked)
    yield from _learning_notes(choice, task)


def explanations_of(choice: ChosenDesign, task: Task) -> Iterator[str]:
    """Yield why a design lacks a prediction, which does not concern a run."""
    brief = choice.solution.verdict.brief if choice.solution else None
    if brief and brief.goal in ("time", "energy") and not brief.is_predicted:
        unit = "second" if brief.goal == "time" else "joule"
        yield (
            f'There is no exact predictor for this model and training, so the goal "{brief.goal}" is the '
            f"samples that arrive per {unit}."
        )
    if task.target_gap and choice.outcome.prediction is None:
        yield "The exact predictor needs plain full-batch steps on all followers, and a plain server."


def _goal_notes(solution: Solution, task: Task) -> Iterator[str]:
    brief = solution.verdict.brief
    outcome = solution.verdict.outcomes[0]
    if solution.verdict.violations:
        yield "No feasible design was found. This is the one that comes closest."
        return
    if brief.goal == "error-floor" and (outcome.floor is None or math.isinf(outcome.floor)):
        yield "The gap settled under no design that was tried, so none is known to have a lower error floor."
    if brief.seeks_the_target and outcome.rounds and outcome.rounds > task.rounds:
        yield f"The target takes {outcome.rounds:,} rounds, but rounds = {task.rounds:,} ends a run sooner."


def _link_notes(checked: Assessment) -> Iterator[str]:
    problem = checked.problem
    silent = [str(number) for number, chance in enumerate(checked.success.joint, 1) if chance < 0.01]
    if checked.nobody > 0.9:
        yield (
            f"In {checked.nobody:.0%} of rounds no update arrives: a packet of "
            f"{problem.packet / 8e3:.4g} kB must go up and down within {problem.radio_time:.4g} s. "
            "Raise the bandwidths or link.round_time."
        )
    elif silent and not problem.swarm.limits.arrival_confidence:
        yield (
            f"These followers arrive in under 1% of rounds, so their data hardly count: {', '.join(silent)}."
        )


def _learning_notes(choice: ChosenDesign, task: Task) -> Iterator[str]:
    outcome = choice.outcome
    checked = outcome.checked
    prediction = outcome.prediction
    if task.target_gap is None:
        return
    if choice.battery_rule == "theorem" and checked.problem.convergence is None:
        yield (
            f"Theorem 1 does not apply: {_why_no_theorem(task)}. "
            "Energy is planned for the experiment's rounds."
        )
    # A target that the batteries are held to, and that is missed, is a violation.
    if prediction is None or outcome.misses_the_target:
        return
    if prediction.rounds is None and prediction.floor is None:
        yield (
            f"The expected gap is still above the target after {prediction.followed:,} rounds, where the "
            "predictor stops."
        )
    elif prediction.rounds is None:
        yield f"The expected gap never reaches the target: it ends at {prediction.floor:.4g}."
    elif prediction.floor is not None and prediction.floor > task.target_gap:
        end = "grows without bound" if math.isinf(prediction.floor) else f"ends at {prediction.floor:.4g}"
        yield (
            f"The expected gap meets the target only in passing: it then rises again, and {end}. "
            f"Stop after round {prediction.rounds:,}."
        )


def _why_no_theorem(task: Task) -> str:
    if task.descent:
        least_curvature, _ = task.descent.problem.curvature
        if least_curvature == 0:
            return "the data matrix is singular"
    return 'it needs one plain full-batch step of "1/smoothness"'
