"""The solver's gaps and their slopes, against the predictor and against differences."""

import itertools
import math

import numpy as np
import pytest

from airfed.theory.arrivals import Arrivals
from airfed.theory.least_squares import LeastSquares, expected_gaps, predict
from airfed.theory.slopes import Course, FixedWeights, RenormalisedWeights

SAMPLES = np.array([20.0, 30.0, 50.0])
LIKELIHOOD = np.array([0.2, 0.5, 0.3])
WEIGHTS = {
    "renormalised": lambda arrivals: RenormalisedWeights(arrivals, SAMPLES),
    "unnormalised": lambda arrivals: FixedWeights(arrivals, SAMPLES / 100, unbiased=False),
    "unbiased": lambda arrivals: FixedWeights(arrivals, SAMPLES / 100, unbiased=True),
}


def regression(features):
    """With 3 features the course leaps over rounds, and with 12 it takes one at a time."""
    rng = np.random.default_rng(features)
    problem = LeastSquares(rng.normal(size=(100, features)), rng.normal(size=100))
    maps = problem.update_maps(np.split(np.arange(100), [20, 50]), 0.3 / problem.curvature[1], 2)
    return problem, maps, rng.uniform(0.3, 0.95, (3, 3))


@pytest.mark.parametrize("features", [3, 12])
def test_the_course_is_the_predictors(features):
    problem, maps, success = regression(features)
    arrivals = Arrivals(LIKELIHOOD, success)
    exact = arrivals.renormalised(SAMPLES)
    quick = RenormalisedWeights(arrivals, SAMPLES).moments
    gaps = list(itertools.islice(expected_gaps(problem, maps, exact), 12))
    assert Course(problem, maps, quick, 11).gaps == pytest.approx(gaps, rel=1e-6)
    assert Course(problem, maps, quick, 5_000).gaps[-1] == pytest.approx(
        predict(problem, maps, exact, None).floor
    )
    assert len(Course(problem, maps, quick, 11, until=1.001 * gaps[2]).gaps) == 3


@pytest.mark.parametrize("rounds", [1, 4.3, math.inf])
@pytest.mark.parametrize("features", [3, 12])
@pytest.mark.parametrize("aggregation", WEIGHTS)
def test_the_slope_is_that_of_the_gap(aggregation, features, rounds):
    problem, maps, success = regression(features)

    def follow(chances):
        weights = WEIGHTS[aggregation](Arrivals(LIKELIHOOD, chances))
        return weights, Course(problem, maps, weights.moments, 200)

    weights, course = follow(success)
    slope = weights.slope(course.slope(rounds))
    for step in 1e-3 * np.random.default_rng(0).normal(size=(2, 3, 3)):
        rise = follow(success + step)[1].log_gap(rounds) - follow(success - step)[1].log_gap(rounds)
        assert np.vdot(slope, step) == pytest.approx(rise / 2, rel=2e-3)
