"""Whether two trainings of one run differ by no more than rounding can explain.

Training amplifies rounding: on another processor, a round's metrics may differ in their first digit within ten
rounds. No fixed tolerance fits that, so each run's own is measured. It is trained twice more, with the learning
rate moved by `NUDGE` either way, and the spread of the three trainings sets the tolerance.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from airfed.store.run import Run
from airfed.store.state import Row

NUDGE = 1e-4
"""Relative. It is above the error of rounding in one round, so that the spread grows no later than that error."""
_SPREADS = 5
_WINDOW = 10
"""A round's tolerance rests on the largest spread of so many evaluations, up to that round."""
_LEAST_TOLERANCE = 5e-3
_ROUNDING = 1e-4
"""What may follow on rounds with equal bits, in which there is no error yet to amplify."""


class Difference(NamedTuple):
    round: int
    metric: str
    bundled: Any
    retrained: Any

    def __str__(self) -> str:
        bundled, retrained = ("no value" if one is None else _shown(one) for one in self[2:])
        return f"{self.metric} in round {self.round} is {bundled} in the bundle, and {retrained} here."


def has_equal_bits(bundled: Run, retrained: Run) -> bool:
    return bundled.status == retrained.status and _rows(bundled) == _rows(retrained)


def sudden_difference(bundled: Run, retrained: Run) -> Difference | None:
    """Return a large difference that directly follows rounds with equal bits. Rounding makes none such."""
    for index, (theirs, ours) in enumerate(zip(_rows(bundled), _rows(retrained), strict=False)):
        if theirs != ours:
            pairs = ((name, theirs.get(name), ours.get(name)) for name in theirs | ours)
            large = (pair for pair in pairs if index and _distance(*pair[1:]) > _ROUNDING)
            return next((Difference(index + 1, *pair) for pair in large), None)
    return None


def excess_difference(bundled: Run, retrained: Run, controls: Sequence[Run]) -> Difference | None:
    """Return the first difference that is past the tolerance which the `controls` give."""
    # A run that stops early is evaluated in its last round, which the others need not be.
    rounds = min(run.rounds - (run.status != "completed") for run in (bundled, retrained, *controls))
    theirs, ours, *others = (_rows(run)[:rounds] for run in (bundled, retrained, *controls))
    found = []
    for metric in dict.fromkeys(name for row in theirs + ours for name in row):
        indices = [index for index in range(rounds) if metric in theirs[index] | ours[index]]
        claimed, *local = ([rows[index].get(metric) for index in indices] for rows in (theirs, ours, *others))
        excess = _distances(claimed, local[0]) > _tolerances(local)
        found += [
            Difference(indices[at] + 1, metric, claimed[at], local[0][at]) for at in excess.nonzero()[0]
        ]
    return min(found, key=lambda one: one.round, default=None)


def _tolerances(trainings: Sequence[list[Any]]) -> Float[np.ndarray, " round"]:
    spread = np.max([_distances(*pair) for pair in itertools.combinations(trainings, 2)], axis=0)
    recent = [spread[max(0, end - _WINDOW) : end].max() for end in range(1, len(spread) + 1)]
    return _LEAST_TOLERANCE + _SPREADS * np.array(recent)


def _distances(first: list[Any], second: list[Any]) -> Float[np.ndarray, " round"]:
    """A metric that takes both signs is measured against its range, since it may pass close to zero."""
    numbers = [value for value in second if isinstance(value, int | float)]
    scale = max(map(abs, numbers)) if min(numbers, default=0) < 0 else 0
    return np.array([_distance(one, other, scale) for one, other in zip(first, second, strict=True)])


def _distance(one: Any, other: Any, scale: float = 0) -> float:
    """Return a relative difference. It is one for values that cannot be compared."""
    if one == other:
        return 0
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return max(map(_distance, one, other))
    if isinstance(one, int | float) and isinstance(other, int | float) and math.isfinite(one - other):
        return abs(one - other) / max(abs(one), abs(other), scale)
    return 1


def _rows(run: Run) -> list[Row]:
    """The wall time is no result."""
    return [{name: value for name, value in row.items() if name != "seconds"} for row in run.rows]


def _shown(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
