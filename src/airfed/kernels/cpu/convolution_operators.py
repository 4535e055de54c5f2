"""PyTorch's convolution and its gradients, with channels last whatever layout the images come in.

The layers that follow keep that layout. The weights keep theirs, on which a model or an optimiser may rely.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from airfed.kernels.cpu.alignment import aligned_empty, aligned_zeros
from airfed.kernels.cpu.operators import Operator

_VECTOR = 16
"""The floats in the widest register, so that the choice of a kernel does not depend on the processor."""
_BLOCK = 48
"""The windows that are transformed at a time: whole tiles on any processor, and few enough for the cache."""
_SPOTS = 16


def _convolution(
    plain: Callable[..., Tensor], images: Tensor, weight: Tensor, bias: Any, *form: Any
) -> Tensor:
    images = _with_channels_last(images)
    if not _suits_minimal_filtering(images, weight, *form) or not _is_plain_bias(bias, weight):
        return plain(images, weight, bias, *form)
    outputs = _convolve(images, weight.permute(2, 3, 1, 0))
    return outputs if bias is None else outputs.add_(bias[:, None, None])


def _convolution_backward(
    plain: Callable[..., Any], gradient: Tensor, images: Tensor, weight: Tensor, bias_shape: Any, *rest: Any
) -> Sequence[Tensor | None]:
    *form, (for_images, for_weight, for_bias) = rest
    gradient, images = _with_channels_last(gradient), _with_channels_last(images)
    if not _suits_minimal_filtering(images, weight, *form):
        return plain(gradient, images, weight, bias_shape, *rest)
    return (
        _convolve(gradient, weight.permute(2, 3, 0, 1).contiguous().flip(0, 1)) if for_images else None,
        _correlate(images, gradient) if for_weight else None,
        gradient.sum((0, 2, 3)) if for_bias else None,
    )


def _relu_backward(
    plain: Callable[..., Tensor], gradient: Tensor, outputs: Tensor, threshold: float
) -> Tensor:
    """A pooling's gradient may come with channels first, and two layouts at once are ten times as slow."""
    if outputs.is_contiguous(memory_format=torch.channels_last):
        gradient = _with_channels_last(gradient)
    return plain(gradient, outputs, threshold)


CONVOLUTIONS: dict[str, Operator] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "threshold_backward": _relu_backward,
}


def _are_float_images(images: Tensor) -> bool:
    return images.ndim == 4 and images.dtype == torch.float32


def _with_channels_last(images: Tensor) -> Tensor:
    return images.to(memory_format=torch.channels_last) if _are_float_images(images) else images


def _is_plain_bias(bias: Tensor | None, weight: Tensor) -> bool:
    return bias is None or (bias.shape, bias.dtype) == (weight.shape[:1], weight.dtype)


def _suits_minimal_filtering(
    images: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    _output_padding: list[int],
    groups: int,
) -> bool:
    """The kernels check no index, so PyTorch gets whatever is amiss, and raises its own error."""
    if is_transposed or {*stride, *padding, *dilation, groups} != {1}:
        return False
    if not (_are_float_images(images) and _are_float_images(weight)):
        return False
    samples, channels, height, width = images.shape
    filters = len(weight)
    if weight.shape[1:] != (channels, 3, 3) or channels % _VECTOR or filters % _VECTOR:
        return False
    # With fewer windows, transforming the weights would cost more than the products save.
    return min(height, width) > 1 and samples * height * width >= 4 * max(channels, filters) > 0


def _pixels(images: Tensor) -> np.ndarray:
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _spots(channels: int) -> tuple[np.ndarray, int, int]:
    """Odd numbers of vectors, so that neither windows nor spots compete for the same sets of the cache."""
    per_window = channels | _VECTOR
    per_spot = _BLOCK * per_window | _VECTOR
    return aligned_zeros(_SPOTS * per_spot, np.float32), per_spot, per_window


def _convolve(images: Tensor, weights: Tensor) -> Tensor:
    """`weights` are [row, column, channel, filter]."""
    from airfed.kernels.cpu import channels_last

    *_, channels, filters = weights.shape
    kernels = aligned_empty(_SPOTS * (channels * filters + _VECTOR), np.float32).reshape(_SPOTS, -1)
    channels_last.transform_kernels(weights.detach().contiguous().numpy(), kernels)
    outputs = images.new_empty(len(images), *images.shape[2:], filters)
    inputs, products = (channels_last.Spots(*_spots(count)) for count in (channels, filters))
    channels_last.convolve(_pixels(images), kernels, _BLOCK, inputs, products, outputs.numpy())
    return outputs.permute(0, 3, 1, 2)


def _correlate(images: Tensor, gradient: Tensor) -> Tensor:
    """Return the gradient of the weight."""
    from airfed.kernels.cpu import channels_last

    channels, filters = images.shape[1], gradient.shape[1]
    kernels = aligned_zeros(_SPOTS * (channels * filters + _VECTOR), np.float32).reshape(_SPOTS, -1)
    inputs, pulls = (channels_last.Spots(*_spots(count)) for count in (channels, filters))
    channels_last.correlate(_pixels(images), _pixels(gradient), _BLOCK, inputs, pulls, kernels)
    sums = images.new_empty(3, 3, channels, filters)
    channels_last.gather_gradient(kernels, sums.numpy())
    return sums.permute(3, 2, 0, 1)
