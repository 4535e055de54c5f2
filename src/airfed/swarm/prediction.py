"""The exact predictor of the rounds to converge, for a swarm under one allocation."""

import functools

from airfed.swarm.aggregation import Aggregation, weight_moments
from airfed.swarm.assessment import Assessment
from airfed.theory.least_squares import Prediction, predict
from airfed.training.task import Descent


@functools.lru_cache(maxsize=64)
def predict_learning(
    checked: Assessment, aggregation: Aggregation, descent: Descent, target: float | None
) -> Prediction:
    maps = descent.problem.update_maps(descent.shares, descent.rate, descent.steps)
    return predict(descent.problem, maps, weight_moments(aggregation, checked), target)
