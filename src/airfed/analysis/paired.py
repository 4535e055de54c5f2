"""Student's paired test, and Holm's correction for making several."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

LEVEL = 0.05


@dataclass(frozen=True)
class Paired:
    """One case minus another, within each seed that both have. What cannot be known is NaN."""

    seeds: int = 0
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    """With `low`, the 95% interval."""
    p: float = math.nan
    """Two-sided."""
    p_adjusted: float = math.nan

    @property
    def is_significant(self) -> bool:
        return self.p_adjusted < LEVEL

    @property
    def has_side(self) -> bool:
        """Whether one may say that it is more or less. One seed has no test that could forbid it."""
        return self.is_significant or (self.seeds == 1 and self.difference != 0)


def paired_test(own: Mapping[int, float], other: Mapping[int, float], least_error: float = 0) -> Paired:
    """Values that lie on a grid can agree by rounding alone; `least_error` bounds the standard error then."""
    from scipy.special import stdtr, stdtrit

    differences = np.array([own[seed] - other[seed] for seed in own if seed in other])
    seeds = len(differences)
    if seeds < 2:
        return Paired(seeds, float(differences[0]) if seeds else math.nan)
    mean = float(differences.mean())
    error = max(float(differences.std(ddof=1)) / math.sqrt(seeds), least_error)
    margin = error * float(stdtrit(seeds - 1, 1 - LEVEL / 2))
    # Equal runs have no spread, and are no evidence of a difference.
    p = 2 * float(stdtr(seeds - 1, -abs(mean) / error)) if error else float(mean == 0)
    return Paired(seeds, mean, mean - margin, mean + margin, p)


def with_holm(tests: Sequence[Paired]) -> list[Paired]:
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
    return [None if math.isnan(value) else 1 + sum(other < value for other in values) for value in values]
