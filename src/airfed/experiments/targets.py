"""Targets and budgets: what a run has spent when it first meets a target, and limits on what it may spend."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from airfed.core import units
from airfed.core.errors import InputError, suggest

Rows = Sequence[Mapping[str, Any]]

BATTERY = "battery_to_target_wh"
TO_TARGET = {
    "rounds_to_target": "round",
    "time_to_target_s": "time_s",
    "energy_to_target_j": "energy_j",
    BATTERY: "spent_wh",
}
"""Each with the metric that it counts."""

_BUDGETS = {"total_time_s": units.SECONDS, "total_energy_j": units.JOULES}
_COUNTED_BUDGETS = ("total_channel_uses", "round")


def learning_metric(measured: Collection[str]) -> str:
    """Return the one of these to which a target applies."""
    ranked = ("loss_gap", "test_accuracy", "test_loss", "loss")
    return next((metric for metric in ranked if metric in measured), "test_accuracy")


def meets(metric: str, value: float | None, target: float | None) -> bool:
    if value is None or target is None:
        return False
    return value >= target if metric == "test_accuracy" else value <= target


def first_round(rows: Rows, metric: str, target: float | None) -> int | None:
    """Return the first evaluated round that meets the target."""
    return next((row["round"] for row in rows if meets(metric, row.get(metric), target)), None)


def spent(rows: Rows, cost: str, rounds: int) -> float:
    """Return what the first rounds took. For the batteries of a swarm, that is the most of any UAV."""
    if cost == "round" or not rounds:
        return rounds
    if cost == TO_TARGET[BATTERY]:
        return max(rows[rounds - 1][cost])
    # The store has None for a value that is not finite.
    return sum(math.nan if (value := row.get(cost, 0)) is None else value for row in rows[:rounds])


def to_target(rows: Rows, metric: str, target: float) -> dict[str, float | None]:
    """Return those of `TO_TARGET` that these rounds count. They are None if the target is never met."""
    first = first_round(rows, metric, target)
    counted = {name: cost for name, cost in TO_TARGET.items() if any(cost in row for row in rows)}
    return {name: None if first is None else spent(rows, cost, first) for name, cost in counted.items()}


class CostLimit(NamedTuple):
    """A budget, such as "total_time_s=30 s"."""

    total: str
    amount: float
    """In SI units."""
    text: str
    """The amount in words."""

    @classmethod
    def parse(cls, given: object) -> Self:
        if isinstance(given, Mapping) and len(given) == 1:
            [given] = (f"{total}={amount}" for total, amount in given.items())
        total, sign, amount = (part.strip() for part in str(given).partition("="))
        if not sign:
            raise InputError('must be a total and its amount, such as "total_time_s=30 s".')
        if total in _BUDGETS:
            try:
                quantity = _BUDGETS[total].parse(amount.strip("\"'"))
            except ValueError as error:
                raise InputError(f"has an amount that {error}") from error
            return cls(total, float(quantity), quantity.text)
        if total not in _COUNTED_BUDGETS:
            raise InputError(f"names no total. {suggest(total, [*_BUDGETS, *_COUNTED_BUDGETS])}")
        try:
            count = float(amount)
        except ValueError:
            count = math.nan
        if not 0 < count < math.inf:
            raise InputError(f"needs a plain number above zero, as in {total}=100.")
        return cls(total, count, f"{count:,.12g} {'rounds' if total == 'round' else 'channel uses'}")

    @property
    def cost(self) -> str:
        """The metric of one round."""
        return self.total.removeprefix("total_")

    def allows(self, amount: Any) -> Any:
        """Thirty rounds of 0.1 s are within 3 s, whatever their sum rounds to."""
        return amount <= self.amount * (1 + 1e-9)
