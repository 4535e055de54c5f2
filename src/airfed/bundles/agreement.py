"""Whether two trainings of one run differ by no more than rounding can explain.

Training amplifies rounding: on another processor, a round's metrics may differ in their first digit within
ten rounds. No fixed tolerance fits that, so each run's own is measured. It is trained three more times:
unchanged, and with the learning rate moved by `NUDGE` either way. Their spread sets the tolerance.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from airfed.store.run import EVALUATION, Run
from airfed.store.state import Row

Agreement = Literal["equal bits", "within rounding", "mismatch"]

NUDGE = 1e-4
"""Relative. It exceeds one round's rounding error, and changes no result by itself."""
_SPREADS, _LEAST_TOLERANCE = 5, 5e-3
"""Our choice, from trainings under two instruction sets and two backends."""
_LOOK_BACK = 2
"""An evaluation settles, so its early spreads do not count later. But one alone may be small by chance."""
_UNAMPLIFIED = 1e-4
"""The most that rounding can change in a round that follows on equal bits."""
_NOT_REPEATABLE = (
    "two trainings here differ from each other. The experiment has randomness that its seed does not fix, "
    "such as a plug-in's own generator."
)


class Finding(NamedTuple):
    agreement: Agreement
    reason: str | None = None
    """For a mismatch."""
    tolerance: float | None = None
    """Of the final accuracy or loss, where the bits differ."""


class _Difference(NamedTuple):
    round_index: int
    reason: str


def compare(bundled: Run, retrained: Run, train_controls: Callable[[], Sequence[Run]]) -> Finding:
    """`train_controls` returns the unchanged repeat first."""
    if bundled.status == retrained.status and _rows(bundled) == _rows(retrained):
        return Finding("equal bits")
    # Equal bits in the first round show the same arithmetic. Other hardware may differ by more at once.
    if (sudden := _first_difference(bundled, retrained)) and sudden.round_index > 0:
        return Finding("mismatch", sudden.reason)
    local = [retrained, *train_controls()]
    if _first_difference(local[1], retrained):
        return Finding("mismatch", _NOT_REPEATABLE)
    # A run that stops early is evaluated in its last round, which the others need not be.
    end_alike = len({(run.status, run.rounds) for run in (bundled, *local)}) == 1
    rounds = min(run.rounds - (run.status != "completed" and not end_alike) for run in (bundled, *local))
    claimed, *trained = (_rows(run)[:rounds] for run in (bundled, *local))
    _, reason = min(_excesses(claimed, trained), default=(0, None))
    if not reason and _ending(bundled) not in map(_ending, local):
        reason = f"it is {_ending(bundled)} in the bundle, and {_ending(retrained)} here."
    is_judged = rounds == retrained.rounds and retrained.status != "diverged"
    tolerance = _final_tolerance(retrained._learning_metric, trained) if is_judged else None
    return Finding("mismatch" if reason else "within rounding", reason, tolerance)


def _final_tolerance(metric: str, trained: Sequence[Sequence[Row]]) -> float:
    """Return the tolerance of the last value, in the metric's own unit."""
    evaluated = [index for index, row in enumerate(trained[0]) if metric in row]
    curves = [[rows[index].get(metric) for index in evaluated] for rows in trained]
    return float(_tolerances(metric, curves)[-1] * abs(trained[0][-1][metric]))


def _first_difference(one: Run, other: Run) -> _Difference | None:
    """Return the first round whose bits differ, if by more than rounding that nothing has amplified yet."""
    for index, (theirs, ours) in enumerate(zip(_rows(one), _rows(other), strict=False)):
        if theirs != ours:
            pairs = {metric: (theirs.get(metric), ours.get(metric)) for metric in theirs | ours}
            large = (metric for metric, pair in pairs.items() if _distance(*pair) > _UNAMPLIFIED)
            metric = next(large, None)
            return None if metric is None else _Difference(index, _in_words(metric, index, *pairs[metric]))
    return None


def _excesses(claimed: Sequence[Row], trained: Sequence[Sequence[Row]]) -> Iterator[_Difference]:
    """Yield the first round in which each metric is past its tolerance. The first training is compared."""
    for metric in dict.fromkeys(name for row in (*claimed, *trained[0]) for name in row):
        indices = [index for index, row in enumerate(claimed) if metric in row or metric in trained[0][index]]
        theirs, *ours = ([rows[index].get(metric) for index in indices] for rows in (claimed, *trained))
        for at in np.flatnonzero(_distances(theirs, ours[0]) > _tolerances(metric, ours))[:1]:
            yield _Difference(indices[at], _in_words(metric, indices[at], theirs[at], ours[0][at]))


def _tolerances(metric: str, trainings: Sequence[list[Any]]) -> Float[np.ndarray, " round"]:
    """The errors may begin to grow sooner in one training than in another, so later spreads count too.

    The first value has only its own. It shows that the code, the data and the channel are the same.
    """
    spread = np.max([_distances(*pair) for pair in itertools.combinations(trainings, 2)], axis=0)
    from_here_on = np.maximum.accumulate(spread[::-1])[::-1]
    look_back = _LOOK_BACK if metric in EVALUATION else len(spread)
    largest = from_here_on[(np.arange(len(spread)) - look_back).clip(min=0)]
    largest[0] = spread[0]
    return _LEAST_TOLERANCE + _SPREADS * largest


def _distances(first: list[Any], second: list[Any]) -> Float[np.ndarray, " round"]:
    """A metric that takes negative values is measured against its range, since it may pass close to zero."""
    numbers = [value for value in second if isinstance(value, int | float)]
    scale = max(map(abs, numbers)) if min(numbers, default=0) < 0 else 0
    return np.array([_distance(one, other, scale) for one, other in zip(first, second, strict=True)], float)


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


def _ending(run: Run) -> str:
    """Rounding may move the round in which a run diverges."""
    return f"completed after {run.rounds} rounds" if run.status == "completed" else run.status


def _in_words(metric: str, index: int, *values: Any) -> str:
    theirs, ours = (
        f"{one:.6g}" if isinstance(one, float) else "missing" if one is None else one for one in values
    )
    return f"{metric} in round {index + 1} is {theirs} in the bundle, and {ours} here."
