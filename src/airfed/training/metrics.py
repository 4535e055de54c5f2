"""What is measured in each evaluated round, beside the accuracy and the loss."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Int
from pydantic import StrictStr

from airfed.core.component import Component
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import seeded
from airfed.kernels.arrays import on_host
from airfed.plugins.functions import AsFunction, argument_names
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor

OWN_SCORES = ("mean_own_accuracy", "worst_own_accuracy", "mean_own_loss", "worst_own_loss")
"""Those of the devices' own models, where a network keeps any."""


class Predictions(NamedTuple):
    """Of some test samples, on the CPU. The outputs and targets are as a loss gets them."""

    outputs: Tensor
    targets: Tensor
    losses: Tensor
    devices: Int[np.ndarray, " sample"]
    """The device that each sample belongs to."""

    @property
    def hits(self) -> np.ndarray:
        return on_host(self.outputs.argmax(dim=1) == self.targets)


class Metric(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs_classes(self) -> bool: ...

    @property
    def is_per_device(self) -> bool:
        """Whether it takes the devices' own test data, in place of the test set."""

    @property
    def kind(self) -> str: ...

    def identity(self) -> dict[str, Any]: ...

    def __call__(self, predictions: Predictions) -> float: ...


class _BuiltInMetric(Component):
    needs_classes: ClassVar[bool] = True
    is_per_device: ClassVar[bool] = True

    kind: str

    @property
    def name(self) -> str:
        return self.kind


class MacroF1(_BuiltInMetric):
    """The mean F1 score of the classes that occur in the test set or are predicted."""

    is_per_device = False

    kind: Literal["macro_f1"] = "macro_f1"

    def __call__(self, predictions: Predictions) -> float:
        targets = on_host(predictions.targets)
        predicted = on_host(predictions.outputs.argmax(dim=1))
        occurrences = np.bincount(np.concatenate([targets, predicted]))
        hits = np.bincount(targets[predictions.hits], minlength=len(occurrences))
        return float(np.mean(2 * hits[occurrences > 0] / occurrences[occurrences > 0]))


class DeviceAccuracy(_BuiltInMetric):
    """The accuracy of each device on its own test data, averaged with equal weights."""

    kind: Literal["device_accuracy"] = "device_accuracy"

    def __call__(self, predictions: Predictions) -> float:
        return float(_mean_of_each_device(predictions.hits, predictions.devices).mean())


class WorstTenPercent(_BuiltInMetric):
    """The mean accuracy of the worst tenth of the devices, rounded up, each on its own test data."""

    kind: Literal["worst_10_percent"] = "worst_10_percent"

    def __call__(self, predictions: Predictions) -> float:
        accuracies = np.sort(_mean_of_each_device(predictions.hits, predictions.devices))
        return float(accuracies[: math.ceil(len(accuracies) / 10)].mean())


class DeviceLoss(_BuiltInMetric):
    """The loss of each device on its own test data, averaged with equal weights."""

    needs_classes = False

    kind: Literal["device_loss"] = "device_loss"

    def __call__(self, predictions: Predictions) -> float:
        return float(_mean_of_each_device(on_host(predictions.losses), predictions.devices).mean())


def _mean_of_each_device(values: np.ndarray, devices: np.ndarray) -> np.ndarray:
    """A client that came without test samples is left out."""
    counts = np.bincount(devices)
    return np.bincount(devices, values)[counts > 0] / counts[counts > 0]


class MetricName(Component):
    name: StrictStr | None = None


class UserMetric(Plugin):
    needs_classes = False

    @property
    def name(self) -> str:
        assert isinstance(self.beside, MetricName)
        return self.beside.name or re.split("[:.]", self.kind)[-1]

    @property
    def is_per_device(self) -> bool:
        return "devices" in argument_names(self.target)

    def __call__(self, predictions: Predictions) -> float:
        import torch

        # Copies, since the next metric gets the same predictions.
        devices = {"devices": torch.tensor(predictions.devices)} if self.is_per_device else {}
        with seeded(0):
            value = self.target(predictions.outputs.clone(), predictions.targets.clone(), **devices)
        number = on_host(value) if hasattr(value, "__float__") else None
        if number is None or number.size != 1 or number.dtype.kind not in "biuf":
            found = (
                f"a {type(value).__name__}" if number is None else f"{number.size} values of {number.dtype}"
            )
            raise SettingError(
                "metrics", f'has "{self.kind}", which must return one real number, not {found}.'
            )
        return float(number.item())


METRICS = Kinds(
    "metric",
    MacroF1,
    DeviceAccuracy,
    WorstTenPercent,
    DeviceLoss,
    plugin=AsFunction(UserMetric, ("outputs", "targets"), optional="devices", beside=MetricName),
)
