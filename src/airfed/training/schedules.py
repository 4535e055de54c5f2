"""How the devices' learning rate changes from round to round."""

import math
from typing import Annotated, Literal, Protocol

from pydantic import Field

from airfed.core.component import Component, Count, Positive
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.plugins.blame import refused_as
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin


class Schedule(Protocol):
    def scale(self, index: int, rounds: int) -> float:
        """Return the factor on the learning rate in round `index` of `rounds`, counted from zero."""


class Constant(Component):
    """The same learning rate in every round."""

    kind: Literal["constant"] = "constant"

    def scale(self, index: int, rounds: int) -> float:
        return 1.0


class Stepwise(Component):
    """The learning rate is multiplied by `factor` after `every` rounds, again and again."""

    kind: Literal["step"] = "step"
    factor: Annotated[Positive, Field(le=1)]
    """What the learning rate is multiplied by."""
    every: Count = 1
    """Rounds between two such steps."""

    def scale(self, index: int, rounds: int) -> float:
        return self.factor ** (index // self.every)


class Cosine(Component):
    """The learning rate falls towards zero along half a cosine, over the experiment's rounds.

    It depends on `rounds`, so raising these trains a run anew.
    """

    kind: Literal["cosine"] = "cosine"

    def scale(self, index: int, rounds: int) -> float:
        return (1 + math.cos(math.pi * index / rounds)) / 2


class UserSchedule(Plugin):
    def scale(self, index: int, rounds: int) -> float:
        factor = self.target.scale(index, rounds)
        if not (hasattr(factor, "__float__") and 0 <= float(factor) < math.inf):
            raise SettingError(
                "training.schedule",
                f"must give a finite factor of 0 or more, but gives {factor!r:.40} at the index {index}.",
            )
        return float(factor)


SCHEDULES = Kinds("schedule", Constant, Stepwise, Cosine, plugin=WithMethod("scale", 2, UserSchedule))


def depends_on_rounds(schedule: Schedule) -> bool:
    """The user's may, so a longer run does not continue a shorter one."""
    return not isinstance(schedule, Constant | Stepwise)


def check_schedule(schedule: Schedule, rounds: int) -> None:
    if not isinstance(schedule, UserSchedule):
        return
    with refused_as("training.schedule", schedule.kind):
        first, again = ([schedule.scale(index, rounds) for index in range(rounds)] for _ in range(2))
    if first != again:
        raise SettingError("training.schedule", "must give the same factors again, or no run could resume.")
    if not any(first):
        raise SettingError("training.schedule", "gives 0 in every round, so nothing would be trained.")
