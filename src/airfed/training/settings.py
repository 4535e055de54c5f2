"""The settings of local training, and the mini-batches that follow from them."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Int
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from airfed.core.component import (
    OFF_AT_ZERO,
    OR_NONE,
    Component,
    Count,
    NonNegative,
    Positive,
    off_as,
)
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams


def _either(expected: str) -> WrapValidator:
    """Give a union one message in place of one for each member."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"must be {expected}.") from None

    return WrapValidator(validate)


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


SCHEDULES = Kinds("schedule", Constant, Stepwise, Cosine)


class LocalTraining(Component):
    """What the devices do in a round: stochastic gradient descent, as in FAir-FL, eqs. (10) and (11)."""

    local_steps: Annotated[Count, Field(le=10_000)] = 5
    """Mini-batch steps E on each device in a round. The default is our assumption."""
    batch_size: Annotated[Count | Literal["full"], _either('a whole number above zero, or "full"')] = 64
    """Samples B in a step. A device with fewer uses all of its own."""
    learning_rate: Annotated[
        Positive | Literal["1/smoothness"], _either('a number above zero, or "1/smoothness"')
    ] = 0.1
    """Step size λ. For least squares, "1/smoothness" is one over the largest eigenvalue of 2X'X/N."""
    target_gap: Annotated[Positive | None, OR_NONE] = None
    """For least squares: the summed squared error above its minimum that counts as converged. It never
    stops a run."""
    local_epochs: Annotated[Count, Field(le=1_000)] | None = None
    """Passes over a device's data in a round, in place of `local_steps`. A last batch of one sample joins
    the one before."""
    schedule: Annotated[Constant | Stepwise | Cosine, SCHEDULES, off_as(Constant)] = Constant()
    """How the learning rate changes from round to round."""
    momentum: Annotated[NonNegative, Field(lt=1), OFF_AT_ZERO] = 0.0
    """As in PyTorch's SGD. It starts afresh in each round."""
    weight_decay: Annotated[NonNegative, OFF_AT_ZERO] = 0.0
    """As in PyTorch's SGD."""
    proximal: Annotated[NonNegative, OFF_AT_ZERO] = 0.0
    """FedProx's μ, which adds μ/2 ‖w - w_global‖² to each device's loss."""

    @model_validator(mode="after")
    def _check_one_length(self) -> Self:
        if self.local_epochs and not self.is_default("local_steps"):
            raise SettingError("local_steps", "has no effect beside local_epochs. Remove one of the two.")
        return self

    def batch(self, held: int) -> int:
        return held if self.batch_size == "full" else min(self.batch_size, held)

    def samples_processed(self, held: int) -> int:
        return self.local_epochs * held if self.local_epochs else self.local_steps * self.batch(held)

    def count_steps(self, held: int) -> int:
        if not self.local_epochs:
            return self.local_steps
        return self.local_epochs * (len(_cuts(held, self.batch(held))) + 1)

    def is_plain_descent(self, most_held: int) -> bool:
        plain = {"local_steps", "batch_size", "learning_rate", "target_gap"}
        return self.batch(most_held) == most_held and self.identity().keys() <= plain

    def batches(self, share: Int[np.ndarray, " own"], streams: Streams) -> list[Int[np.ndarray, " sample"]]:
        """Return a device's samples for each step of a round, each batch drawn without replacement."""
        size = self.batch(len(share))
        if size == len(share):
            return [share] * (self.local_epochs or self.local_steps)
        generator = streams.generator()
        if not self.local_epochs:
            return [generator.choice(share, size, False) for _ in range(self.local_steps)]
        batches = []
        for _ in range(self.local_epochs):
            batches += np.split(generator.permutation(share), _cuts(len(share), size))
        return batches


def _cuts(held: int, size: int) -> range:
    """A last batch of one sample joins the one before, since BatchNorm cannot take it."""
    return range(size, held - (size > 1), size)
