"""The one 95% interval behind every mean, difference and ratio, with its test.

It is Student's interval over the seeds, with two changes:

- Values on a grid, such as accuracies or the steps of a search, can agree by rounding alone. So the variance
  Δ²/12 of a quantiser with the step Δ is added to that of the mean. More seeds do not lower it, since they
  may all round the same way.
- Powers, energies, times and losses spread by factors. So the interval is taken of their logarithms, which
  makes the mean a geometric one, and a paired difference a ratio.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

LEVEL = 0.05


class Reading(NamedTuple):
    """One seed's value, and the ends of the grid's cell that it stands for."""

    value: float
    low: float
    high: float

    @classmethod
    def on_grid(cls, value: float, step: float = 0) -> "Reading":
        return cls(value, value - step / 2, value + step / 2)


@dataclass(frozen=True)
class Domain:
    """The values that a quantity can take."""

    lowest: float = -math.inf
    highest: float = math.inf
    is_logarithmic: bool = False


POSITIVE = Domain(0, is_logarithmic=True)


@dataclass(frozen=True)
class SampleMean:
    """A mean over seeds, with its interval. What cannot be known is NaN."""

    seeds: int = 0
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    """Two-sided, against a difference of 0 or a ratio of 1."""
    p_adjusted: float = math.nan
    is_ratio: bool = False

    @property
    def margin(self) -> float:
        """The distance to the further end of the interval."""
        return max(self.mean - self.low, self.high - self.mean)

    @property
    def sign(self) -> int:
        return int(np.sign(self.mean - 1 if self.is_ratio else self.mean))

    @property
    def is_significant(self) -> bool:
        return self.p_adjusted < LEVEL

    def in_decibels(self) -> "SampleMean":
        if not self.is_ratio:
            return SampleMean()
        with np.errstate(divide="ignore"):
            mean, low, high = (10 * np.log10([self.mean, self.low, self.high])).tolist()
        return replace(self, mean=mean, low=low, high=high, is_ratio=False)


def student(readings: Float[np.ndarray, "3 seed ..."], domain: Domain) -> Float[np.ndarray, "4 ..."]:
    """Return the mean, both ends of its interval, and the p-value. One seed gives only the mean."""
    from scipy.special import stdtr, stdtrit

    seeds = readings.shape[1]
    if seeds == 1:
        return np.array([readings[0, 0], *np.full((3, *readings.shape[2:]), np.nan)])
    # A zero has no logarithm.
    is_logarithmic = domain.is_logarithmic & (readings > 0).all(axis=(0, 1))
    with np.errstate(all="ignore"):
        values, lows, highs = np.where(is_logarithmic, np.log(readings), readings)
        middles = (lows + highs) / 2
        step = (highs - lows).max(axis=0)
        error = np.sqrt(middles.var(axis=0, ddof=1) / seeds + step**2 / 12)
        centre = middles.mean(axis=0)
        margin = stdtrit(seeds - 1, 1 - LEVEL / 2) * error
        p = np.where(centre == 0, 1, 2 * stdtr(seeds - 1, -abs(centre) / error))
        found = np.array([values.mean(axis=0), centre - margin, centre + margin])
        found = np.where(is_logarithmic, np.exp(found), found)
    # A loss of the user's may be negative.
    lowest = -math.inf if (readings[0] < domain.lowest).any() else domain.lowest
    return np.array([found[0], *found[1:].clip(lowest, domain.highest), p])


def mean_of(readings: Iterable[Reading], domain: Domain) -> SampleMean:
    table = np.array(list(readings), float)
    return SampleMean(len(table), *student(table.T, domain).tolist()) if len(table) else SampleMean()


def paired(own: Mapping[int, Reading], other: Mapping[int, Reading], domain: Domain) -> SampleMean:
    """Return one case minus another, or over it on a logarithmic domain, within each seed that both have."""
    pairs = [(own[seed], other[seed]) for seed in own if seed in other]
    # Sums of the same numbers in another order are no evidence of a difference.
    pairs = [(a, a if math.isclose(a.value, b.value) else b) for a, b in pairs]
    if domain.is_logarithmic and all(a.low > 0 and b.low > 0 for a, b in pairs):
        ratios = (Reading(a.value / b.value, a.low / b.high, a.high / b.low) for a, b in pairs)
        return replace(mean_of(ratios, POSITIVE), is_ratio=True)
    span = domain.highest - domain.lowest
    differences = (Reading(a.value - b.value, a.low - b.high, a.high - b.low) for a, b in pairs)
    return mean_of(differences, Domain(-span, span))


def mean_and_margin(values: Iterable[float]) -> tuple[float, float]:
    estimate = mean_of(map(Reading.on_grid, values), Domain())
    return estimate.mean, estimate.margin


def with_holm(tests: Sequence[SampleMean]) -> list[SampleMean]:
    """Adjust the p-values, so that the chance of any false alarm among all tests stays at the level."""
    made = sorted((test.p, number) for number, test in enumerate(tests) if not math.isnan(test.p))
    adjusted = list(tests)
    highest = 0.0
    for rank, (p, number) in enumerate(made):
        highest = max(highest, min(1.0, p * (len(made) - rank)))
        adjusted[number] = replace(tests[number], p_adjusted=highest)
    return adjusted


def ranks(values: Sequence[float]) -> list[int | None]:
    """Return 1 for the lowest. Equal values share a rank, and NaN has none."""
    below = [sum(other < value and not math.isclose(other, value) for other in values) for value in values]
    return [None if math.isnan(value) else 1 + count for value, count in zip(values, below, strict=True)]
