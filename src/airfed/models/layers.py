"""The layers of a traced network. Each works on several devices' activations [device, batch, ...] at once.

A layer holds no weights, only their places in the vector of parameters. Equal layers compare equal.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from airfed.kernels.backend import Backend
from airfed.kernels.choice import backend_for

Shape = tuple[int, ...]
"""Of one sample."""
Pair = tuple[int, int]


class Slot(NamedTuple):
    """Where a weight or a bias is stored in the vector of parameters."""

    start: int
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Pass:
    """What the layers need beside their input."""

    weights: Mapping[Slot, Tensor]
    """Each is [device, ...]."""
    backend: Backend
    masks: Iterator[Tensor] | None = None
    """The factors of each dropout layer in turn. An evaluation has none."""


class StackLayer(Protocol):
    def __hash__(self) -> int: ...

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor: ...


@dataclass(frozen=True)
class Weighted:
    weight: Slot
    bias: Slot | None

    def _weights(self, pass_: Pass) -> tuple[Tensor, Tensor | None]:
        return pass_.weights[self.weight], pass_.weights[self.bias] if self.bias else None


@dataclass(frozen=True)
class Convolution(Weighted):
    stride: Pair
    padding: Pair
    dilation: Pair
    rectifies: bool = False

    @property
    def is_plain(self) -> bool:
        return self.stride == self.dilation == (1, 1) and self.padding[0] == self.padding[1]

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor:
        weight, bias = self._weights(pass_)
        geometry = self.stride, self.padding, self.dilation
        flat_bias = None if bias is None else bias.flatten()
        out = functional.conv2d(_as_channels(x), weight.flatten(0, 1), flat_bias, *geometry, groups=len(x))
        return _by_device(out.relu() if self.rectifies else out, len(x))


@dataclass(frozen=True)
class Block(Weighted):
    """A convolution with 2×2 max pooling and ReLU, for which each backend has a kernel."""

    padding: int

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor:
        return pass_.backend.pooled_convolution(x, *self._weights(pass_), self.padding)


@dataclass(frozen=True)
class FullyConnected(Weighted):
    """A linear layer on all features of a sample, and ReLU if it `rectifies`."""

    rectifies: bool = False

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor:
        weight, bias = self._weights(pass_)
        # With the weight on the left, its gradient comes out in its own layout and needs no transposing.
        out = torch.bmm(weight.flatten(2), x.flatten(2).transpose(1, 2)).transpose(1, 2)
        if bias is not None:
            out = out + bias[:, None]
        return out.relu() if self.rectifies else out


@dataclass(frozen=True)
class Dropout:
    rate: float
    mask: Shape
    """That of a sample or, where whole channels are dropped, (channels, 1, 1)."""

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor:
        return x if pass_.masks is None else x * next(pass_.masks)


@dataclass(frozen=True)
class Reshape:
    shape: Shape

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor:
        return x.reshape(*x.shape[:2], *self.shape)


@dataclass(frozen=True)
class Activation:
    """A function of each value alone, or of each sample's features."""

    function: Callable[..., Tensor]
    arguments: tuple[Any, ...] = ()

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor:
        return self.function(x, *self.arguments)


@dataclass(frozen=True)
class Pooling:
    """A function of each channel alone."""

    function: Callable[..., Tensor]
    arguments: tuple[Any, ...]

    def __call__(self, x: Tensor, pass_: Pass) -> Tensor:
        return _by_device(self.function(_as_channels(x), *self.arguments), len(x))


RELU = Activation(torch.relu)
LOG_SOFTMAX = Activation(torch.log_softmax, (-1,))
HALVING = Pooling(torch.max_pool2d, ((2, 2), (2, 2), (0, 0), (1, 1), False))


def _as_channels(x: Tensor) -> Tensor:
    """Return [batch, device × channel, row, column], in channels-last memory."""
    return x.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)


def _by_device(x: Tensor, devices: int) -> Tensor:
    return x.unflatten(1, (devices, -1)).transpose(0, 1)


class PooledBlock(nn.Conv2d):
    """The kernel of `Block`, without padding, as a module for a network that cannot be traced as a whole."""

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            # A tracer's stand-in has no device.
            return torch.max_pool2d(super().forward(input), 2).relu()
        bias = None if self.bias is None else self.bias[None]
        [pooled] = backend_for(input.device).pooled_convolution(input[None], self.weight[None], bias, 0)
        # The next convolution is fastest in this layout.
        return pooled.contiguous(memory_format=torch.channels_last)
