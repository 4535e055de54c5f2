"""The optimisers on the devices. Each starts afresh in each round."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from airfed.core.component import Component, NonNegative, Positive, ValidationContext
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.plugins.building import parameters_of
from airfed.plugins.functions import AsFunction
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor, optim

Decay = Annotated[NonNegative, Field(lt=1)]


class DeviceSgd(Component):
    """`torch.optim.SGD`, with `training.momentum` and `training.weight_decay`."""

    takes: ClassVar[tuple[str, ...]] = ("momentum", "weight_decay")
    """The keys of `training` that it uses beside the learning rate."""
    defaults: ClassVar[dict[str, float]] = {}
    """For keys of `training` that are left out, where they differ from those of SGD."""
    own_rate: ClassVar[float | None] = None
    """A default learning rate that `defaults` does not pass on to `training`."""

    kind: Literal["sgd"] = "sgd"


class DeviceAdam(Component):
    """`torch.optim.Adam`, with `training.weight_decay`. Its default `training.learning_rate` is 0.001."""

    takes: ClassVar[tuple[str, ...]] = ("weight_decay",)
    defaults: ClassVar[dict[str, float]] = {"learning_rate": 0.001}
    own_rate: ClassVar[float | None] = None

    kind: Literal["adam"] = "adam"
    beta_1: Decay = 0.9
    """The share of the mean gradient that is kept from one step to the next."""
    beta_2: Decay = 0.999
    """The share of the mean square that is kept from one step to the next."""
    epsilon: Positive = 1e-8
    """It keeps the divisor above zero."""

    def build(self, weights: Sequence[Tensor], rate: float, weight_decay: float) -> optim.Optimizer:
        from torch import optim

        cls = optim.Adam if self.kind == "adam" else optim.AdamW
        # The fused step walks through a weight and its gradient in the order of their memory.
        is_fused = all(weight.is_contiguous() and not weight.is_meta for weight in weights)
        return cls(weights, rate, (self.beta_1, self.beta_2), self.epsilon, weight_decay, fused=is_fused)


class DeviceAdamW(DeviceAdam):
    """`torch.optim.AdamW`. As there, the default learning rate is 0.001 and the default weight decay 0.01."""

    defaults = DeviceAdam.defaults | {"weight_decay": 0.01}

    kind: Literal["adamw"] = "adamw"  # type: ignore[assignment]


class UserOptimiser(Plugin):
    takes: ClassVar[tuple[str, ...]] = ()

    @property
    def own_rate(self) -> float | None:
        """Its default for the second argument, as the classes of `torch.optim` have one."""
        arguments = parameters_of(self.target)
        default = arguments[1].default if len(arguments) > 1 else None
        return default if isinstance(default, int | float) else None

    def build(self, weights: Sequence[Tensor], rate: float, weight_decay: float) -> Any:
        optimiser = self.target(list(weights), rate)
        if not callable(getattr(optimiser, "step", None)):
            raise SettingError(
                "training.optimiser",
                f"must return a torch optimiser, not a {type(optimiser).__name__}. Write, for example, "
                "`return torch.optim.RMSprop(parameters, learning_rate)`.",
            )
        return optimiser


def _own_optimiser(kind: Any, settings: Mapping[str, Any], context: ValidationContext) -> Plugin:
    for key in settings.keys() & {"lr", "learning_rate"}:
        raise SettingError(key, "belongs in training.learning_rate.")
    return AsFunction(UserOptimiser, ("parameters", "learning_rate"), builds_classes=False)(
        kind, settings, context
    )


OPTIMISERS = Kinds("optimiser", DeviceSgd, DeviceAdam, DeviceAdamW, plugin=_own_optimiser)
