"""The built-in networks, and the way in for the user's own."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from pydantic import StrictBool

from airfed.core.component import Component, Surroundings
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import seeded
from airfed.data.dataset import Dataset
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin
from airfed.training.layouts import arranged, can_arrange

if TYPE_CHECKING:
    import torch
    from torch import nn

    from airfed.training.trial import Trial

_CLASSES = 10


class Model(Protocol):
    def count_parameters(self, dataset: Dataset) -> int:
        """Return the number of trained parameters, and refuse data that the model cannot take."""

    def build(self, dataset: Dataset) -> nn.Module:
        """Return a fresh network. PyTorch's generator is seeded for the call."""


class ImageNetwork(Component):
    kind: str

    input_shape: ClassVar[tuple[int, int, int]]
    parameters: ClassVar[int]
    buffers: ClassVar[int] = 0
    """The values in the buffers that training changes."""
    operations: ClassVar[int]
    """Of training on one sample, as `training.operations` counts them."""

    def count_parameters(self, dataset: Dataset) -> int:
        if not can_arrange(dataset.input_shape, self.input_shape):
            raise SettingError(
                "model.kind",
                f'= "{self.kind}" takes inputs of shape {self.input_shape}, but those of the data are '
                f"{dataset.input_shape}. {self._cure(dataset.input_shape)}",
            )
        if not 0 < dataset.classes <= _CLASSES:
            raise SettingError(
                "model.kind",
                f'= "{self.kind}" tells up to {_CLASSES} classes apart. Write "linear", or your own.',
            )
        return self.parameters

    def _cure(self, shape: tuple[int, ...]) -> str:
        if math.prod(shape) == math.prod(self.input_shape):
            return "Reshape them, so that each image has an axis for its channels, its rows and its columns."
        fitting = [
            network.kind for network in (LeNet(), CifarCnn()) if can_arrange(shape, network.input_shape)
        ]
        return f'Write "{fitting[0] if fitting else "linear"}".'


class LeNet(ImageNetwork):
    """FAir-FL's MNIST network, with 44,426 parameters."""

    kind: Literal["lenet"] = "lenet"

    input_shape = (1, 28, 28)
    parameters = 44_426
    operations = 1_517_040

    def build(self, dataset: Dataset) -> nn.Sequential:
        from torch import nn

        return nn.Sequential(
            *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 120, 4), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )


class CifarCnn(ImageNetwork):
    """FAir-FL's CIFAR-10 network, with 541,094 parameters."""

    kind: Literal["cifar-cnn"] = "cifar-cnn"

    input_shape = (3, 32, 32)
    parameters = 541_094
    operations = 19_027_248

    def build(self, dataset: Dataset) -> nn.Sequential:
        from torch import nn

        return nn.Sequential(
            *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(1024, 500), nn.ReLU(), nn.Linear(500, 10)),
        )


class RisCnn(ImageNetwork):
    """The Fashion-MNIST network of arXiv 2011.10282, with BatchNorm and 21,880 parameters."""

    kind: Literal["ris-cnn"] = "ris-cnn"

    input_shape = (1, 28, 28)
    parameters = 21_880
    buffers = 40
    operations = 2_595_000

    def build(self, dataset: Dataset) -> nn.Sequential:
        from torch import nn

        from airfed.training.pooled_block import PooledBlock

        return nn.Sequential(
            PooledBlock(1, 10, 5),
            *(nn.Conv2d(10, 20, 5), nn.BatchNorm2d(20), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Dropout(0.5), nn.Linear(50, 10)),
        )


class Linear(Component):
    """Least squares, or softmax regression where the data have classes. It starts at zero."""

    kind: Literal["linear"] = "linear"
    intercept: StrictBool = True
    """Whether a constant is added to each output."""

    def count_parameters(self, dataset: Dataset) -> int:
        features = math.prod(dataset.input_shape)
        if self.intercept:
            features += 1
        return features * max(1, dataset.classes)

    def build(self, dataset: Dataset) -> nn.Sequential:
        import torch
        from torch import nn

        dtype = torch.float64 if dataset.train.inputs.dtype == float else torch.float32
        layer = nn.Linear(
            math.prod(dataset.input_shape), max(1, dataset.classes), self.intercept, dtype=dtype
        )
        for parameter in layer.parameters():
            nn.init.zeros_(parameter)
        return nn.Sequential(nn.Flatten(), layer)


class UserModel(Plugin):
    """Any `nn.Module`, or a class or function that makes one from the table's other keys."""

    @classmethod
    def make(cls, kind: Any, settings: Mapping[str, Any], surroundings: Surroundings) -> UserModel:
        from torch import nn

        draft = Draft(kind, settings, surroundings)
        given = draft.given
        if isinstance(given, nn.Module):
            draft.refuse_settings()
            if any(weight._backward_hooks for weight in given.parameters()):
                raise draft.refusal("has gradient hooks, which a copy loses. Give a function that builds it.")
            return draft.finish(cls, given)
        if not callable(given):
            raise draft.refusal("must be an nn.Module, or a function that makes one.")
        # Its layers and weights may come from a file, so the network that it builds is named too.
        return draft.finish(cls, given, draft.construct())

    def build(self, dataset: Dataset) -> nn.Module:
        from torch import nn

        if isinstance(self.target, nn.Module):
            network = copy.deepcopy(self.target)
        else:
            network = call(self.kind, self.target, self.settings, self.folder)
        if not isinstance(network, nn.Module):
            raise self._refusal(f"must return an nn.Module, not a {type(network).__name__}.")
        self._trial(network, dataset).check_evaluation()
        return network

    def count_parameters(self, dataset: Dataset) -> int:
        count, _ = self.try_out(dataset)
        return count

    def try_out(self, dataset: Dataset, *, with_lone_samples: bool = False) -> tuple[int, list[str]]:
        """Return the number of trained parameters and any notes, and refuse what would stop the training."""
        with seeded(0):
            network = self.build(dataset)
            count = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
            if not count:
                raise self._refusal("has no parameters to train.")
            return count, self._trial(network, dataset).check_training(with_lone_samples=with_lone_samples)

    def _trial(self, network: nn.Module, dataset: Dataset) -> Trial:
        from airfed.training.trial import Trial

        return Trial(self.kind, network, dataset, input_type(network, dataset))

    def _refusal(self, reason: str) -> SettingError:
        return SettingError("model.kind", f'= "{self.kind}" {reason}')


def input_type(network: nn.Module, dataset: Dataset) -> torch.dtype:
    """Whole numbers stay whole for a network that looks them up. Other inputs take the weights' type."""
    import torch
    from torch import nn

    looks_up = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in network.modules())
    if looks_up and dataset.train.inputs.dtype.kind in "iu":
        return torch.int64
    return next((weight.dtype for weight in network.parameters()), torch.float32)


MODELS = Kinds("model", LeNet, CifarCnn, RisCnn, Linear, plugin=UserModel.make)


def as_model_takes(model: Model, dataset: Dataset) -> Dataset:
    """A built-in network takes images with their channels anywhere. The user's own gets them as they are."""
    if isinstance(model, ImageNetwork):
        return arranged(dataset, model.input_shape)
    return dataset
