"""The built-in networks, and the way in for the user's own."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

import numpy as np
from pydantic import StrictBool

from airfed.core.component import Component, ValidationContext
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import seeded
from airfed.data.dataset import Dataset, Samples
from airfed.plugins.blame import blaming
from airfed.plugins.building import Draft, call
from airfed.plugins.plugin import Plugin
from airfed.training.task import ModelFacts

if TYPE_CHECKING:
    import torch
    from torch import nn

_CLASSES = 10

_tried: dict[object, ModelFacts] = {}
"""The points of a sweep share the trial of their model."""
_arranged_data: weakref.WeakKeyDictionary[Dataset, Dataset] = weakref.WeakKeyDictionary()
"""The runs of a sweep share one copy."""


class Model(Protocol):
    def examine(self, dataset: Dataset, batches: Collection[int] = ()) -> ModelFacts:
        """Refuse data, or sizes of the devices' `batches`, on which the model cannot train."""

    def build(self, dataset: Dataset) -> nn.Module:
        """Return a fresh network in training mode. PyTorch's generator is seeded for the call."""

    def arrange(self, dataset: Dataset) -> Dataset:
        """Return the data in the layout that the network takes."""

    def input_type(self, network: nn.Module, dataset: Dataset) -> torch.dtype:
        """Return the type in which a `network` from `build` takes the inputs. This may run it."""

    def materialize(self, network: nn.Module, dataset: Dataset) -> None:
        """Give any lazy layers their shapes, so that stored weights can be loaded."""

    def count_operations(self, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
        """Return the floating-point operations of the forward and the backward pass of one sample.

        Only matrix products and convolutions count, with two operations for a multiply-add.
        """


class StaticModel(Component):
    """Its facts are known without running it, so that a design need not wait for PyTorch."""

    def arrange(self, dataset: Dataset) -> Dataset:
        return dataset

    def input_type(self, network: nn.Module, dataset: Dataset) -> torch.dtype:
        return next(network.parameters()).dtype

    def materialize(self, network: nn.Module, dataset: Dataset) -> None:
        """It has no lazy layers."""


class ImageNetwork(StaticModel):
    kind: str

    input_shape: ClassVar[tuple[int, int, int]]
    parameters: ClassVar[int]
    buffers: ClassVar[int] = 0
    """The values in the buffers that training changes."""
    operations: ClassVar[int]
    """Of training on one sample, as `Model.count_operations` defines them."""

    def examine(self, dataset: Dataset, batches: Collection[int] = ()) -> ModelFacts:
        if not _can_arrange(dataset.input_shape, self.input_shape):
            raise SettingError(
                "model.kind",
                f'= "{self.kind}" takes inputs of shape {self.input_shape}, but those of the data are '
                f"{dataset.input_shape}. {self._advice(dataset.input_shape)}",
            )
        if not 0 < dataset.classes <= _CLASSES:
            raise SettingError(
                "model.kind",
                f'= "{self.kind}" tells up to {_CLASSES} classes apart. Write "linear", or your own.',
            )
        return ModelFacts(self.parameters, self.buffers)

    def arrange(self, dataset: Dataset) -> Dataset:
        """Images may have their channels anywhere."""
        return _arranged(dataset, self.input_shape)

    def count_operations(self, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
        return self.operations

    def _advice(self, shape: tuple[int, ...]) -> str:
        if math.prod(shape) == math.prod(self.input_shape):
            return "Reshape them, so that each image has an axis for its channels, its rows and its columns."
        fitting = [
            network.kind for network in (LeNet(), CifarCnn()) if _can_arrange(shape, network.input_shape)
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

        from airfed.models.layers import PooledBlock

        return nn.Sequential(
            PooledBlock(1, 10, 5),
            *(nn.Conv2d(10, 20, 5), nn.BatchNorm2d(20), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Dropout(0.5), nn.Linear(50, 10)),
        )


class Linear(StaticModel):
    """Least squares, or softmax regression where the data have classes. It starts at zero."""

    kind: Literal["linear"] = "linear"
    intercept: StrictBool = True
    """Whether a constant is added to each output."""

    def examine(self, dataset: Dataset, batches: Collection[int] = ()) -> ModelFacts:
        features = math.prod(dataset.input_shape)
        if self.intercept:
            features += 1
        return ModelFacts(features * max(1, dataset.classes))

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

    def count_operations(self, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
        # One multiply-add for the output and one for the gradient, for each weight.
        return 4 * math.prod(dataset.input_shape) * max(1, dataset.classes)


@dataclass(frozen=True, eq=False)
class UserModel(Plugin):
    """Any `nn.Module`, or a class or function that makes one from the table's other keys."""

    is_copied: bool = True
    """Whether it gives the same tensors or modules again, so that each use needs a deep copy."""
    command: str = ""
    """The token of its command. A later one tries it anew, since not all that it uses is in its name."""

    @classmethod
    def make(cls, kind: Any, settings: Mapping[str, Any], context: ValidationContext) -> UserModel:
        from torch import nn

        from airfed.models.contents import share_state

        draft = Draft(kind, settings, context)
        given = draft.given
        if isinstance(given, nn.Module):
            draft.refuse_settings()
            return replace(draft.finish(cls, given), command=context.token)
        if not callable(given):
            raise draft.refusal("must be an nn.Module, or a function that makes one.")
        network = draft.construct()
        if not isinstance(network, nn.Module):
            raise draft.refusal(f"must return an nn.Module, not a {type(network).__name__}.")
        # Its layers and weights may come from a file, so the network that it builds is named too.
        model = draft.finish(cls, given, network)
        return replace(model, is_copied=share_state(network, draft.construct()), command=context.token)

    def build(self, dataset: Dataset) -> nn.Module:
        from airfed.models.contents import copy_of, give_buffers_own_memory

        network = copy_of(self._given()) if self.is_copied else self._given()
        # A network may freeze some of its layers in `train()`, and need not return itself from there.
        network.cpu().train()
        give_buffers_own_memory(network)
        return network

    def examine(self, dataset: Dataset, batches: Collection[int] = ()) -> ModelFacts:
        from airfed.models.trial import try_out

        data = dataset.digest, dataset.classes, dataset.scaled_bytes
        key = self.command, self.kind, self.naming.digest, data, 1 in batches
        if key not in _tried:
            if self.is_copied:
                self._require_true_copies()
            _tried[key] = try_out(self.kind, lambda: self.build(dataset), dataset, batches)
        return _tried[key]

    def arrange(self, dataset: Dataset) -> Dataset:
        """The user's network gets the data as they are."""
        return dataset

    def input_type(self, network: nn.Module, dataset: Dataset) -> torch.dtype:
        from airfed.models.probing import input_type

        return input_type(network, dataset)

    def materialize(self, network: nn.Module, dataset: Dataset) -> None:
        from airfed.models.probing import shape_lazy_layers

        with blaming(self.kind):
            shape_lazy_layers(network, dataset, self.input_type(network, dataset))

    def count_operations(self, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
        from airfed.models.probing import measure_operations, shape_lazy_layers

        with seeded(0):
            network = self.build(dataset)
            if facts.is_lazy:
                shape_lazy_layers(network, dataset, facts.input_type)
            return measure_operations(self.kind, network, dataset, batch, facts.input_type)

    def _given(self) -> nn.Module:
        from torch import nn

        if isinstance(self.target, nn.Module):
            return self.target
        return call(self.kind, self.target, self.settings, self.folder)

    def _require_true_copies(self) -> None:
        from airfed.models.contents import lost_in_a_copy
        from airfed.models.trial import refusal, refuse_ties

        with seeded(0):
            network = self._given()
        refuse_ties(self.kind, network)
        if loss := lost_in_a_copy(network):
            raise refusal(
                self.kind,
                f"{loss}. Each run needs a copy, since the network or a part of it exists already. Give a "
                "function that builds all of it anew, with a clone of any tensor from outside.",
            )


MODELS = Kinds("model", LeNet, CifarCnn, RisCnn, Linear, plugin=UserModel.make)


def _can_arrange(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """A flat colour image cannot be arranged, since its channels may come first or last."""
    channels, *plane = wanted
    if shape in (wanted, (*plane, channels)):
        return True
    return channels == 1 and shape in (tuple(plane), (math.prod(plane),))


def _arranged(dataset: Dataset, wanted: tuple[int, ...]) -> Dataset:
    """Bring images from the layouts of other libraries into PyTorch's [channel, row, column]."""
    if dataset.input_shape == wanted:
        return dataset
    channels, *plane = wanted

    def arrange(samples: Samples) -> Samples:
        channels_last = samples.inputs.reshape(len(samples), *plane, channels)
        return Samples(np.ascontiguousarray(np.moveaxis(channels_last, -1, 1)), samples.targets)

    if dataset not in _arranged_data:
        _arranged_data[dataset] = replace(dataset, train=arrange(dataset.train), test=arrange(dataset.test))
    return _arranged_data[dataset]
