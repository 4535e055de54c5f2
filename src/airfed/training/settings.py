"""The settings of local training, and the mini-batches that follow from them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Int
from pydantic import Field, StrictStr, model_validator

from airfed.core.component import (
    OFF_AT_ZERO,
    OFF_IF_FALSY,
    OR_NONE,
    Component,
    Count,
    NonNegative,
    Positive,
    off_as,
    one_message,
)
from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.training.augmentation import AUGMENTATIONS, Augmentation
from airfed.training.losses import LOCAL_LOSSES, STANDARD, Loss, StandardLoss
from airfed.training.optimisers import OPTIMISERS, Decay, DeviceAdam, DeviceSgd, UserOptimiser
from airfed.training.schedules import SCHEDULES, Constant, Schedule

StepCount = Annotated[Count, Field(le=10_000)]


class LocalTraining(Component):
    """What the devices do in a round: by default SGD, as in FAir-FL, eqs. (10) and (11)."""

    local_steps: Annotated[
        StepCount | tuple[StepCount, ...],
        one_message("must be a whole number from 1 to 10,000, or a list with one for each device."),
    ] = 5
    """Mini-batch steps E in a round, on all devices or on each. The default is our assumption."""
    batch_size: Annotated[
        Count | Literal["full"], one_message('must be a whole number above zero, or "full".')
    ] = 64
    """Samples B in a step. A device with fewer uses all of its own."""
    learning_rate: Annotated[
        Positive | Literal["1/smoothness"], one_message('must be a number above zero, or "1/smoothness".')
    ] = 0.1
    """Step size λ. For least squares, "1/smoothness" is one over the largest eigenvalue of 2X'X/N."""
    target_gap: Annotated[Positive | None, OR_NONE] = None
    """For least squares: the summed squared error above its minimum that counts as converged. It never
    stops a run."""
    local_epochs: Annotated[Count, Field(le=1_000)] | None = None
    """Passes over a device's data in a round, in place of `local_steps`. A last batch of one sample joins
    the one before."""
    optimiser: Annotated[DeviceSgd | DeviceAdam | UserOptimiser, OPTIMISERS, off_as(DeviceSgd)] = DeviceSgd()
    """The devices' optimiser. It starts afresh in each round."""
    schedule: Annotated[Schedule, SCHEDULES, off_as(Constant)] = Constant()
    """How the learning rate changes from round to round."""
    momentum: Annotated[Decay, OFF_AT_ZERO] = 0.0
    """As in PyTorch's SGD. It starts afresh in each round."""
    weight_decay: Annotated[NonNegative, OFF_AT_ZERO] = 0.0
    """As in PyTorch's SGD, Adam or AdamW."""
    proximal: Annotated[NonNegative, OFF_AT_ZERO] = 0.0
    """FedProx's μ, which adds μ/2 ‖w - w_global‖² to each device's loss."""
    loss: Annotated[Loss, LOCAL_LOSSES, off_as(StandardLoss)] = STANDARD
    """What the devices minimise. It is the loss on the test set too."""
    augment: Annotated[Annotated[Augmentation, AUGMENTATIONS] | None, OR_NONE] = None
    """A random change to the inputs, drawn anew for each batch."""
    personal: Annotated[tuple[StrictStr, ...], OFF_IF_FALSY] = ()
    """Patterns such as "head.*" for the parameters and buffers that stay on their device."""

    @model_validator(mode="before")
    @classmethod
    def _take_the_optimisers_defaults(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        given = table.get("optimiser")
        kind = given.get("kind") if isinstance(given, Mapping) else given
        optimiser = OPTIMISERS.classes.get(kind) if isinstance(kind, str) else None
        return {**getattr(optimiser, "defaults", {}), **table}

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        if self.local_epochs and not self.is_default("local_steps"):
            raise SettingError("local_steps", "has no effect beside local_epochs. Remove one of the two.")
        for key in ("momentum", "weight_decay"):
            if getattr(self, key) and key not in self.optimiser.takes:
                raise SettingError(
                    key,
                    f'has no effect on the optimiser "{self.optimiser.kind}". Write {key} = 0, and give the '
                    "optimiser's own settings in its table or function.",
                )
        own_rate = self.optimiser.own_rate
        if own_rate not in (None, self.learning_rate) and "learning_rate" not in self.model_fields_set:
            raise SettingError(
                "learning_rate",
                f'must be given. Its default is {self.learning_rate}, but that of "{self.optimiser.kind}" is '
                f"{own_rate}.",
            )
        return self

    @property
    def uses_sgd(self) -> bool:
        """Whether it is the built-in one, whose steps are known."""
        return isinstance(self.optimiser, DeviceSgd)

    @property
    def sets_the_rate(self) -> bool:
        return "learning_rate" in self.model_fields_set or not isinstance(self.schedule, Constant)

    def batch(self, held: int) -> int:
        return held if self.batch_size == "full" else min(self.batch_size, held)

    def samples_processed(self, held: int, device: int) -> int:
        if self.local_epochs:
            return self.local_epochs * held
        return self.count_steps(held, device) * self.batch(held)

    def count_steps(self, held: int, device: int) -> int:
        if self.local_epochs:
            return self.local_epochs * (len(_cuts(held, self.batch(held))) + 1)
        return self.local_steps if isinstance(self.local_steps, int) else self.local_steps[device]

    def plain_steps(self, most_held: int) -> int | None:
        """Return the steps of each device, if all take the same steps of plain gradient descent."""
        plain = {"local_steps", "batch_size", "learning_rate", "target_gap"}
        is_plain = self.batch(most_held) == most_held and self.identity().keys() <= plain
        return self.local_steps if is_plain and isinstance(self.local_steps, int) else None

    def batches(
        self, share: Int[np.ndarray, " own"], streams: Streams, device: int
    ) -> list[Int[np.ndarray, " sample"]]:
        """Return a device's samples for each step of a round, each batch drawn without replacement."""
        size = self.batch(len(share))
        steps = self.count_steps(len(share), device)
        if size == len(share):
            return [share] * steps
        generator = streams.generator()
        if not self.local_epochs:
            return [generator.choice(share, size, False) for _ in range(steps)]
        batches = []
        for _ in range(self.local_epochs):
            batches += np.split(generator.permutation(share), _cuts(len(share), size))
        return batches


def _cuts(held: int, size: int) -> range:
    """A last batch of one sample joins the one before, since BatchNorm cannot take it."""
    return range(size, held - (size > 1), size)
