"""The loss that the devices minimise, and that the model is tested by."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Protocol

from jaxtyping import Float

from airfed.core.component import Component
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.kernels.arrays import is_tensor
from airfed.plugins.functions import AsFunction
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor


class Loss(Protocol):
    @property
    def kind(self) -> str: ...

    def __call__(self, outputs: Tensor, targets: Tensor) -> Float[Tensor, " sample"]:
        """The arguments are those of `as_compared`."""


def as_compared(outputs: Float[Tensor, "sample output"], targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return scores and classes as they are, and those of a regression in one shape and type."""
    if targets.is_floating_point():
        return outputs.reshape(targets.shape), targets.to(outputs.dtype)
    return outputs, targets


class StandardLoss(Component):
    """The cross-entropy where the data have classes, and else the squared error."""

    kind: Literal["standard"] = "standard"

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn import functional

        if targets.is_floating_point():
            return (outputs - targets).square()
        return functional.cross_entropy(outputs, targets, reduction="none")


STANDARD = StandardLoss()


class UserLoss(Plugin):
    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Copies, since it may change them in place, and the accuracy and the metrics need them too.
        losses = self.target(outputs.clone(), targets.clone())
        if not (is_tensor(losses) and losses.shape == targets.shape and losses.is_floating_point()):
            found = (
                f"{losses.dtype} of the shape {tuple(losses.shape)}"
                if is_tensor(losses)
                else f"a {type(losses).__name__}"
            )
            raise SettingError(
                "training.loss",
                f"must return a tensor of floats with one loss for each sample. For {len(targets)} samples "
                f'it returns {found}. PyTorch\'s losses do so with reduction="none".',
            )
        return losses


LOCAL_LOSSES = Kinds("loss", StandardLoss, plugin=AsFunction(UserLoss, ("outputs", "targets")))
