"""The exact predictor of the rounds to converge, for a swarm under one allocation."""

import functools

import numpy as np

from airfed.core.memory import require_memory
from airfed.swarm.aggregation import Aggregation, weight_moments
from airfed.swarm.assessment import Assessment
from airfed.theory.least_squares import MAX_OPERATIONS, Prediction, predict
from airfed.training.task import Descent

_COPIES_OF_THE_MAPS = 4


def require_predictor(descent: Descent) -> None:
    if can_follow_a_round(descent):
        followers = len(descent.shares)
        states = _states(descent)
        require_memory(
            8 * (_COPIES_OF_THE_MAPS * followers + 8) * states**2,
            f"The exact predictor for {followers} followers and {states - 1:,} parameters",
            "Use fewer features or followers. With mini-batches, the predictor is left out.",
        )


@functools.lru_cache(maxsize=64)
def predict_learning(
    checked: Assessment, aggregation: Aggregation, descent: Descent, target: float | None
) -> Prediction:
    if not can_follow_a_round(descent):
        return _before_any_round(descent, target)
    maps = descent.problem.update_maps(descent.shares, descent.rate, descent.steps)
    return predict(descent.problem, maps, weight_moments(aggregation, checked), target)


def _states(descent: Descent) -> int:
    return descent.problem.inputs.shape[1] + 1


def can_follow_a_round(descent: Descent) -> bool:
    return len(descent.shares) * _states(descent) ** 3 <= MAX_OPERATIONS


def _before_any_round(descent: Descent, target: float | None) -> Prediction:
    gap = descent.problem.gap(np.zeros_like(descent.problem.solution))
    is_met = target is not None and gap <= target
    return Prediction(rounds=0 if is_met else None, floor=None if gap else 0.0, followed=0)
