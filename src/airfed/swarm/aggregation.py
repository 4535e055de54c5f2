"""The weights that the leader gives to the updates that arrive."""

import functools
from typing import Literal

import numpy as np

from airfed.swarm.assessment import Assessment
from airfed.theory.least_squares import WeightMoments

Aggregation = Literal["renormalised", "unnormalised", "unbiased"]


def boosts(aggregation: Aggregation, checked: Assessment) -> np.ndarray | None:
    """Return the factor on each arrival's weight ρ_i, or None for eq. (9), which rescales every round."""
    if aggregation == "renormalised":
        return None
    if aggregation == "unnormalised":
        return np.ones(checked.problem.count)
    return 1 / np.maximum(checked.success.joint, 1e-12)


@functools.lru_cache(maxsize=64)
def weight_moments(aggregation: Aggregation, checked: Assessment) -> WeightMoments:
    samples = np.array(checked.problem.samples, float)
    factors = boosts(aggregation, checked)
    if factors is None:
        return checked.arrivals.renormalised(samples)
    return checked.arrivals.fixed_weights(factors * samples / samples.sum())
