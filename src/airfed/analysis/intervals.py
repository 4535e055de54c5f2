"""Means over seeds, with their 95% Student-t intervals."""

import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float


def mean_and_margin(values: Iterable[float | None]) -> tuple[float, float]:
    """Return the mean and the half-width of its interval. One value leaves that NaN, and none leaves both."""
    array = np.array(list(values), float)
    if not len(array):
        return math.nan, math.nan
    mean, margin = means_and_margins(array)
    return float(mean), float(margin)


def means_and_margins(values: Float[np.ndarray, "seed ..."]) -> tuple[np.ndarray, np.ndarray]:
    means = values.mean(axis=0)
    seeds = len(values)
    if seeds < 2:
        return means, np.full_like(means, np.nan)
    from scipy.special import stdtrit

    return means, values.std(axis=0, ddof=1) / math.sqrt(seeds) * stdtrit(seeds - 1, 0.975)
