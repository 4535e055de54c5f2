"""The calls that we know as layers. A module such as `nn.Conv2d` is traced down to one of these.

A reader takes a call's arguments, with the shape [batch, ...] in place of the input and a `Slot` for a
parameter.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from airfed.models.layers import (
    RELU,
    Activation,
    Convolution,
    Dropout,
    FullyConnected,
    Pair,
    Pooling,
    Reshape,
    Shape,
    Slot,
    StackLayer,
)

Reader = Callable[..., StackLayer | None]
"""None stands for a call that changes nothing."""


class Obstacle(Exception):
    """What keeps a network off a faster path. The message completes "The model ..."."""


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Obstacle(otherwise)


def _pair(size: int | Sequence[int]) -> Pair:
    sizes = [size] if isinstance(size, int) else size
    return sizes[0], sizes[-1]


def _require_parameters(weight: object, bias: object) -> None:
    are_slots = isinstance(weight, Slot) and isinstance(bias, Slot | None)
    _require(are_slots, "has a layer whose weights are not its parameters")


def _convolution(
    shape: Shape,
    weight: Slot,
    bias: Slot | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> StackLayer:
    _require_parameters(weight, bias)
    _require(len(shape) == 4, "convolves something other than a batch of images")
    _require(groups == 1, "has a convolution with groups")
    if padding == "same":
        spans = [gap * (size - 1) for gap, size in zip(_pair(dilation), weight.shape[2:], strict=True)]
        _require(not any(span % 2 for span in spans), "pads a convolution unevenly")
        padding = [span // 2 for span in spans]
    return Convolution(
        weight, bias, _pair(stride), _pair(0 if padding == "valid" else padding), _pair(dilation)
    )


def _linear(shape: Shape, weight: Slot, bias: Slot | None = None) -> StackLayer:
    _require_parameters(weight, bias)
    _require(len(shape) == len(weight.shape) == 2, "applies a linear layer to samples that are not flat")
    return FullyConnected(weight, bias)


def _pooling(shape: Shape, function: Callable[..., Any], *arguments: Any) -> StackLayer:
    _require(len(shape) == 4, "pools something other than a batch of images")
    return Pooling(function, arguments)


def _max_pool(
    shape: Shape,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> StackLayer:
    _require(not return_indices, "asks a pooling for its indices")
    sizes = map(_pair, (kernel_size, stride or kernel_size, padding, dilation))
    return _pooling(shape, torch.max_pool2d, *sizes, ceil_mode)


def _average_pool(
    shape: Shape,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> StackLayer:
    sizes = map(_pair, (kernel_size, stride or kernel_size, padding))
    return _pooling(shape, functional.avg_pool2d, *sizes, ceil_mode, count_include_pad, divisor_override)


def _adaptive_pool(shape: Shape, output_size: Any) -> StackLayer:
    return _pooling(shape, functional.adaptive_avg_pool2d, _pair(output_size))


def _dropout(shape: Shape, p: float = 0.5, training: bool = True, inplace: bool = False) -> StackLayer | None:
    _require(p < 1, "drops everything")
    return Dropout(p, shape[1:]) if training and p else None


def _channel_dropout(shape: Shape, *arguments: Any, **keywords: Any) -> StackLayer | None:
    _require(len(shape) == 4, "drops channels of something other than a batch of images")
    return _dropout((*shape[:2], 1, 1), *arguments, **keywords)


def _reshape(shape: Shape, *sizes: Any) -> StackLayer | None:
    wanted = list(sizes[0] if isinstance(sizes[0], Sequence) else sizes)
    if -1 in wanted:
        wanted[wanted.index(-1)] = math.prod(shape) // -math.prod(wanted)
    _require(wanted[0] == shape[0], "reshapes across the samples of a batch")
    return None if tuple(wanted) == shape else Reshape(tuple(wanted[1:]))


def _flatten(shape: Shape, start_dim: int = 0, end_dim: int = -1) -> StackLayer | None:
    start, stop = start_dim % len(shape), end_dim % len(shape) + 1
    return _reshape(shape, *shape[:start], math.prod(shape[start:stop]), *shape[stop:])


def _unsqueeze(shape: Shape, dim: int) -> StackLayer | None:
    at = dim % (len(shape) + 1)
    return _reshape(shape, *shape[:at], 1, *shape[at:])


def _squeeze(shape: Shape, dim: int) -> StackLayer | None:
    at = dim % len(shape)
    return _reshape(shape, *shape[:at], *shape[at + 1 :]) if shape[at] == 1 else None


def _over_features(function: Callable[..., Any]) -> Reader:
    def read(shape: Shape, dim: int | None = None, _stacklevel: int = 3, dtype: None = None) -> StackLayer:
        is_usual = len(shape) == 2 and dim in (None, 1, -1) and dtype is None
        _require(is_usual, "takes a softmax over something other than a sample's features")
        return Activation(function, (-1,))

    return read


def _plain(function: Callable[..., Any]) -> Reader:
    return lambda shape, inplace=False: Activation(function)


def _relu(shape: Shape, inplace: bool = False) -> StackLayer:
    return RELU


def _leaky_relu(shape: Shape, negative_slope: float = 0.01, inplace: bool = False) -> StackLayer:
    return Activation(functional.leaky_relu, (negative_slope,))


def _elu(shape: Shape, alpha: float = 1.0, inplace: bool = False) -> StackLayer:
    return Activation(functional.elu, (alpha,))


def _gelu(shape: Shape, approximate: str = "none") -> StackLayer:
    return Activation(_apply_gelu, (approximate,))


def _apply_gelu(x: torch.Tensor, approximate: str) -> torch.Tensor:
    return functional.gelu(x, approximate=approximate)


_BY_NAME: dict[str, Reader] = {
    "conv2d": _convolution,
    "linear": _linear,
    "max_pool2d": _max_pool,
    "avg_pool2d": _average_pool,
    "adaptive_avg_pool2d": _adaptive_pool,
    "dropout": _dropout,
    "dropout2d": _channel_dropout,
    "view": _reshape,
    "reshape": _reshape,
    "flatten": _flatten,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "contiguous": lambda shape: None,
    "relu": _relu,
    "relu_": _relu,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "gelu": _gelu,
    "silu": _plain(functional.silu),
    "tanh": _plain(torch.tanh),
    "sigmoid": _plain(torch.sigmoid),
    "softmax": _over_features(torch.softmax),
    "log_softmax": _over_features(torch.log_softmax),
}
READERS: dict[object, Reader] = {
    getattr(home, name): reader
    for name, reader in _BY_NAME.items()
    for home in (torch, functional)
    if hasattr(home, name)
}
"""By function, or by the name of a tensor's method."""
READERS.update(_BY_NAME.items())
