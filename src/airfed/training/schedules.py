"""How the devices' learning rate changes from round to round."""

import math
from typing import Annotated, ClassVar, Literal, Protocol

from pydantic import Field

from airfed.core.component import Component, Count, Positive
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.plugins.blame import refused_as
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin


class Schedule(Protocol):
    depends_on_rounds: ClassVar[bool]
    """Whether the factors may change with `rounds`, so that a longer run does not continue a shorter one."""

    def scale(self, index: int, rounds: int) -> float:
        """Return the factor on the learning rate in round `index` of `rounds`, counted from zero."""

    def check(self, rounds: int) -> None:
        """Refuse factors with which no run could train or resume."""


class _Formula(Component):
    depends_on_rounds: ClassVar[bool] = False

    def check(self, rounds: int) -> None:
        """Its settings allow only valid factors."""


class Constant(_Formula):
    """The same learning rate in every round."""

    kind: Literal["constant"] = "constant"

    def scale(self, index: int, rounds: int) -> float:
        return 1.0


class Stepwise(_Formula):
    """The learning rate is multiplied by `factor` after `every` rounds, again and again."""

    kind: Literal["step"] = "step"
    factor: Annotated[Positive, Field(le=1)]
    """What the learning rate is multiplied by."""
    every: Count = 1
    """Rounds between two such steps."""

    def scale(self, index: int, rounds: int) -> float:
        return self.factor ** (index // self.every)


class Cosine(_Formula):
    """The learning rate falls towards zero along half a cosine, over the experiment's rounds.

    It depends on `rounds`, so raising these trains a run anew.
    """

    depends_on_rounds = True

    kind: Literal["cosine"] = "cosine"

    def scale(self, index: int, rounds: int) -> float:
        return (1 + math.cos(math.pi * index / rounds)) / 2


class UserSchedule(Plugin):
    depends_on_rounds: ClassVar[bool] = True

    def scale(self, index: int, rounds: int) -> float:
        factor = self.target.scale(index, rounds)
        if not (hasattr(factor, "__float__") and 0 <= float(factor) < math.inf):
            raise SettingError(
                "training.schedule",
                f"must give a finite factor of 0 or more, but gives {factor!r:.40} at the index {index}.",
            )
        return float(factor)

    def check(self, rounds: int) -> None:
        key = "training.schedule"
        with refused_as(key, self.kind):
            first, again = ([self.scale(index, rounds) for index in range(rounds)] for _ in range(2))
        if first != again:
            raise SettingError(key, "must give the same factors again, or no run could resume.")
        if not any(first):
            raise SettingError(key, "gives 0 in every round, so nothing would be trained.")


SCHEDULES = Kinds("schedule", Constant, Stepwise, Cosine, plugin=WithMethod("scale", 2, UserSchedule))
