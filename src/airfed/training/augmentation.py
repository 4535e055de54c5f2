"""Random changes to the inputs of each training batch. Test samples stay as they are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Protocol, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from airfed.core.component import Component
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import GLOBAL_GENERATORS, seeded
from airfed.data.dataset import MOST_CHANNELS
from airfed.kernels.arrays import is_tensor
from airfed.kernels.devices import upload
from airfed.kernels.operators.replacing import replaced
from airfed.plugins.functions import AsFunction
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor


class Augmentation(Protocol):
    def __call__(self, inputs: Tensor, generator: np.random.Generator) -> Tensor:
        """Return a batch of the same shape and type."""


class CropFlip(Component):
    """Each image is padded with zeros, cropped to its size at a random place, and mirrored half the time."""

    kind: Literal["crop-flip"] = "crop-flip"
    padding: Annotated[int, Field(strict=True, ge=0)] = 4
    """The pixels that are added on each side."""
    flip: StrictBool = True
    """Whether images are mirrored. Digits and letters should not be."""

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if not (self.padding or self.flip):
            raise SettingError("padding", '= 0 without flip changes nothing. Write augment = "none".')
        return self

    def __call__(self, inputs: Tensor, generator: np.random.Generator) -> Tensor:
        from torch.nn import functional

        self._require_images(tuple(inputs.shape[1:]))
        count, *_, height, width = inputs.shape
        tops, lefts = generator.integers(2 * self.padding + 1, size=(2, count, 1))
        is_mirrored = self.flip & (generator.random((count, 1)) < 0.5)
        rows = tops + np.arange(height)
        columns = lefts + np.where(is_mirrored, np.arange(width)[::-1], np.arange(width))
        places = rows[:, :, None] * (width + 2 * self.padding) + columns[:, None]
        padded = functional.pad(inputs.reshape(count, -1, height, width), [self.padding] * 4).flatten(2)
        index = upload(places.reshape(count, 1, -1), inputs.device).expand(-1, padded.shape[1], -1)
        return padded.gather(2, index).view(inputs.shape)

    def _require_images(self, shape: tuple[int, ...]) -> None:
        if len(shape) not in (2, 3) or min(shape[-2:]) <= MOST_CHANNELS:
            raise SettingError(
                "training.augment",
                f'= "crop-flip" takes images [channel, row, column] or [row, column], but the inputs have '
                f"the shape {shape}.",
            )
        if self.padding >= min(shape[-2:]):
            raise SettingError(
                "training.augment.padding", f"= {self.padding} could crop all of an image away."
            )


class UserAugmentation(Plugin):
    def __call__(self, inputs: Tensor, generator: np.random.Generator) -> Tensor:
        """The user's function draws from the global generators, as torchvision's transforms do."""
        with GLOBAL_GENERATORS, replaced({}), seeded(int(generator.integers(2**63)), inputs.device):
            changed = self.target(inputs)
        if not (is_tensor(changed) and changed.shape == inputs.shape):
            found = (
                f"the shape {tuple(changed.shape)}" if is_tensor(changed) else f"a {type(changed).__name__}"
            )
            raise SettingError(
                "training.augment",
                f"must return a tensor of its batch's shape {tuple(inputs.shape)}, but returns {found}.",
            )
        return changed.detach().to(inputs)


AUGMENTATIONS = Kinds("augmentation", CropFlip, plugin=AsFunction(UserAugmentation, ("inputs",)))
