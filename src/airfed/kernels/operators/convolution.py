"""PyTorch's convolution and its gradients, with channels last whatever layout the images come in.

The layers that follow keep that layout. The weights keep theirs, on which a model or an optimiser may rely.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from airfed.kernels.cpu.alignment import aligned_floats
from airfed.kernels.operators.images import (
    VECTOR,
    are_float_images,
    as_images,
    is_one_for_each,
    pixels_of,
    with_channels_last,
)


def forward(plain: Callable[..., Tensor], images: Tensor, weight: Tensor, bias: Any, *form: Any) -> Tensor:
    images = with_channels_last(images)
    if not _suits_minimal_filtering(images, weight, *form) or not is_one_for_each(bias, len(weight)):
        return plain(images, weight, bias, *form)
    outputs = _convolve(pixels_of(images), weight.numpy(force=True))
    return outputs if bias is None else outputs.add_(bias[:, None, None])


def backward(
    plain: Callable[..., Any], gradient: Tensor, images: Tensor, weight: Tensor, bias_shape: Any, *rest: Any
) -> Sequence[Tensor | None]:
    *form, (for_images, for_weight, for_bias) = rest
    gradient, images = with_channels_last(gradient), with_channels_last(images)
    if not _suits_minimal_filtering(images, weight, *form):
        return plain(gradient, images, weight, bias_shape, *rest)
    pulls = pixels_of(gradient)
    reversed_weights = weight.numpy(force=True).swapaxes(0, 1)[:, :, ::-1, ::-1]
    return (
        _convolve(pulls, reversed_weights) if for_images else None,
        _correlate(pixels_of(images), pulls) if for_weight else None,
        gradient.sum((0, 2, 3)) if for_bias else None,
    )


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
    if not (are_float_images(images) and are_float_images(weight)):
        return False
    samples, channels, height, width = images.shape
    filters = len(weight)
    if weight.shape[1:] != (channels, 3, 3) or channels % VECTOR or filters % VECTOR:
        return False
    # With fewer windows, transforming the weights would cost more than the products save.
    return min(height, width) > 1 and samples * height * width >= 4 * max(channels, filters) > 0


def _convolve(pixels: np.ndarray, weights: np.ndarray) -> Tensor:
    from airfed.kernels.cpu.winograd_channels_last import convolve

    outputs = aligned_floats(*pixels.shape[:3], len(weights))
    convolve(pixels, weights, outputs)
    return as_images(outputs)


def _correlate(pixels: np.ndarray, gradient: np.ndarray) -> Tensor:
    """Return the gradient of the weight."""
    from airfed.kernels.cpu.winograd_channels_last import correlate

    sums = np.empty((3, 3, pixels.shape[3], gradient.shape[3]), np.float32)
    correlate(pixels, gradient, sums)
    return torch.from_numpy(sums.transpose(3, 2, 0, 1))
