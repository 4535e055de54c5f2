"""The built-in networks, and what every model offers."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from pydantic import StrictBool

from airfed.core.component import Component
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset
from airfed.models.layouts import arranged, can_arrange, image_shape
from airfed.models.user_model import UserModel
from airfed.training.task import Activations, ModelFacts

if TYPE_CHECKING:
    import torch
    from torch import nn

_CLASSES = 10


class Model(Protocol):
    def identity(self) -> dict[str, Any]: ...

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


def weights_seed(streams: Streams) -> int:
    """Return the seed under which a run builds its network."""
    return int(streams.generator("weights").integers(2**63))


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
    activations: ClassVar[Activations]

    def examine(self, dataset: Dataset, batches: Collection[int] = ()) -> ModelFacts:
        if not can_arrange(dataset.input_shape, self.input_shape):
            raise SettingError(
                "model.kind",
                f'= "{self.kind}" takes inputs of shape {self.input_shape}, but those of the data are '
                f"{dataset.input_shape}. {self._advice(dataset.input_shape)}",
            )
        if not 0 < dataset.classes <= _CLASSES:
            raise SettingError(
                "model.kind",
                f'= "{self.kind}" needs classes, and at most {_CLASSES}. Write "linear", or your own.',
            )
        return ModelFacts(
            self.parameters, self.buffers, takes_channels_last=True, activations=self.activations
        )

    def arrange(self, dataset: Dataset) -> Dataset:
        """Images may have their channels anywhere."""
        return arranged(dataset, self.input_shape)

    def count_operations(self, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
        return self.operations

    def _advice(self, shape: tuple[int, ...]) -> str:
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
    activations = Activations(36_000, 14_000)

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
    activations = Activations(215_000, 66_000)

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
    activations = Activations(45_000, 6_000)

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
        if len(dataset.input_names) > 1:
            names = " and ".join(dataset.input_names)
            raise SettingError("model.kind", f'= "linear" takes one input, but the data have {names}.')
        features = math.prod(dataset.input_shape)
        if self.intercept:
            features += 1
        return ModelFacts(
            features * max(1, dataset.classes), value_bytes=8 if dataset.train.inputs.dtype == float else 4
        )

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


class ResNet(StaticModel):
    """A residual network (arXiv 1512.03385) for images of any size, with any number of classes."""

    kind: Literal["resnet"] = "resnet"
    depth: Literal[8, 14, 18, 20, 32, 34, 44, 56, 110] = 20
    """The layers with weights. 18 and 34 have four stages of 64 to 512 channels, and the others three of 16
    to 64. All begin with a 3×3 convolution and no pooling, as is usual for CIFAR-10."""
    norm: Literal["group", "batch"] = "group"
    """GroupNorm with two groups, or BatchNorm, whose statistics cost airtime and suffer on non-IID data."""

    def examine(self, dataset: Dataset, batches: Collection[int] = ()) -> ModelFacts:
        if len(dataset.input_names) > 1 or not image_shape(dataset.input_shape):
            raise SettingError(
                "model.kind",
                f'= "resnet" takes images, but the inputs have the shape {dataset.input_shape}. Reshape them '
                'to [channel, row, column], or write "linear".',
            )
        if not dataset.classes:
            raise SettingError("model.kind", '= "resnet" needs classes. Write "linear", or your own.')
        with seeded(0):
            network = self.build(dataset)
        statistics = sum(buffer.numel() for buffer in network.buffers() if buffer.is_floating_point())
        parameters = sum(weight.numel() for weight in network.parameters())
        widths = self._widths
        # A block saves up to five tensors. Twice its width comes with a quarter of the pixels.
        widest = 4 * widths[0] * math.prod(self._image_shape(dataset)[1:])
        activations = Activations(widest * (2 + sum(5 * widths[0] / width for width in widths)), widest)
        return ModelFacts(
            parameters,
            statistics,
            takes_channels_last=True,
            activations=activations,
            obstacle="has residual connections",
        )

    def arrange(self, dataset: Dataset) -> Dataset:
        return arranged(dataset, self._image_shape(dataset))

    def build(self, dataset: Dataset) -> nn.Module:
        from torch import nn

        from airfed.models.resnet import ResidualNetwork

        norm = nn.BatchNorm2d if self.norm == "batch" else functools.partial(nn.GroupNorm, 2)
        return ResidualNetwork(self._image_shape(dataset)[0], self._widths, dataset.classes, norm)

    def count_operations(self, facts: ModelFacts, dataset: Dataset, batch: int) -> float:
        import torch

        from airfed.models.probing import measure_operations

        with seeded(0):
            return measure_operations(self.kind, self.build(dataset), self.arrange(dataset), 1, torch.float32)

    @property
    def _widths(self) -> list[int]:
        """Of each block."""
        blocks = {18: [2, 2, 2, 2], 34: [3, 4, 6, 3]}.get(self.depth, [(self.depth - 2) // 6] * 3)
        narrowest = 64 if len(blocks) == 4 else 16
        return [narrowest * 2**stage for stage, count in enumerate(blocks) for _ in range(count)]

    def _image_shape(self, dataset: Dataset) -> tuple[int, ...]:
        shape = image_shape(dataset.input_shape)
        assert shape
        return shape


MODELS = Kinds("model", LeNet, CifarCnn, RisCnn, ResNet, Linear, plugin=UserModel.make)
