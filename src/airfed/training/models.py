"""The built-in networks, and the way in for the user's own."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pydantic import StrictBool

from airfed.core.component import Component, Surroundings
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import seeded
from airfed.data.dataset import Dataset
from airfed.plugins.blame import blaming
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    import torch
    from torch import nn

_TRIAL_SAMPLES = [0, -1, 0]
_INPUT_SHAPES = {"lenet": (1, 28, 28), "cifar-cnn": (3, 32, 32), "ris-cnn": (1, 28, 28)}


class Model(Protocol):
    def count_parameters(self, dataset: Dataset) -> int:
        """Return the number of trained parameters, and refuse data that the model cannot take."""

    def build(self, dataset: Dataset) -> nn.Module:
        """Return a fresh network. PyTorch's generator is seeded for the call."""


class LeNet(Component):
    """FAir-FL's MNIST network, with 44,426 parameters."""

    kind: Literal["lenet"] = "lenet"

    def count_parameters(self, dataset: Dataset) -> int:
        _require_shape(self.kind, dataset)
        return 44_426

    def build(self, dataset: Dataset) -> nn.Sequential:
        from torch import nn

        return nn.Sequential(
            *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 120, 4), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )


class CifarCnn(Component):
    """FAir-FL's CIFAR-10 network, with 541,094 parameters."""

    kind: Literal["cifar-cnn"] = "cifar-cnn"

    def count_parameters(self, dataset: Dataset) -> int:
        _require_shape(self.kind, dataset)
        return 541_094

    def build(self, dataset: Dataset) -> nn.Sequential:
        from torch import nn

        return nn.Sequential(
            *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(1024, 500), nn.ReLU(), nn.Linear(500, 10)),
        )


class RisCnn(Component):
    """The Fashion-MNIST network of arXiv 2011.10282, with BatchNorm and 21,880 parameters."""

    kind: Literal["ris-cnn"] = "ris-cnn"

    def count_parameters(self, dataset: Dataset) -> int:
        _require_shape(self.kind, dataset)
        return 21_880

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
        built = draft.construct()
        weights = built.state_dict() if isinstance(built, nn.Module) else None
        draft.former_name = draft.former_name.with_state(weights)
        return draft.finish(cls, given, built)

    def build(self, dataset: Dataset) -> nn.Module:
        import torch
        from torch import nn

        if isinstance(self.target, nn.Module):
            network = copy.deepcopy(self.target)
        else:
            network = call(self.kind, self.target, self.settings, self.folder)
        if not isinstance(network, nn.Module):
            raise self._refusal(f"must return an nn.Module, not a {type(network).__name__}.")
        if {weight.dtype for weight in network.parameters()} - {torch.float32, torch.float64}:
            raise self._refusal("must have float32 or float64 parameters.")
        if not all(map(torch.is_tensor, network.state_dict().values())):
            raise self._refusal("has extra state that is not a tensor. Keep it in a buffer.")
        self._check_outputs(self._trial_pass(network, dataset), dataset)
        return network

    def _trial_pass(self, network: nn.Module, dataset: Dataset) -> object:
        """Return the outputs for a few samples. The pass also gives lazy layers their shapes."""
        import torch

        from airfed.data.scaled_bytes import RefuseAsIndices

        inputs = torch.tensor(dataset.train.inputs[_TRIAL_SAMPLES]).to(input_type(network, dataset))
        network.cpu().eval()
        watch = RefuseAsIndices(inputs, self.kind) if dataset.scaled_bytes else contextlib.nullcontext()
        with blaming(self.kind), torch.no_grad(), watch:
            return network(inputs)

    def _check_outputs(self, outputs: object, dataset: Dataset) -> None:
        import torch

        shape_of_one = None
        if isinstance(outputs, torch.Tensor) and outputs.shape[:1] == (len(_TRIAL_SAMPLES),):
            shape_of_one = tuple(outputs.shape[1:])
        if dataset.classes:
            if shape_of_one is None or len(shape_of_one) != 1 or shape_of_one[0] < dataset.classes:
                raise self._refusal(
                    f"must return one tensor [batch, {dataset.classes}], with a score for each class."
                )
        elif shape_of_one not in ((), (1,)):
            raise self._refusal("must return one tensor [batch] or [batch, 1], since the task is regression.")

    def count_parameters(self, dataset: Dataset) -> int:
        with seeded(0):
            network = self.build(dataset)
        count = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
        if not count:
            raise self._refusal("has no parameters to train.")
        return count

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


def _require_shape(kind: str, dataset: Dataset) -> None:
    if dataset.input_shape != _INPUT_SHAPES[kind]:
        fitting = next(
            (name for name, shape in _INPUT_SHAPES.items() if shape == dataset.input_shape), "linear"
        )
        raise SettingError(
            "model.kind",
            f'= "{kind}" takes inputs of shape {_INPUT_SHAPES[kind]}, but those of the data are '
            f'{dataset.input_shape}. Write "{fitting}".',
        )
    if not 0 < dataset.classes <= 10:
        raise SettingError(
            "model.kind", f'= "{kind}" tells up to 10 classes apart. Write "linear", or your own.'
        )
