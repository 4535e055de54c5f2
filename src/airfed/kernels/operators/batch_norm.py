"""PyTorch's BatchNorm in training, for channels-last images."""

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
    have_channels_last,
    is_one_for_each,
    pixels_of,
)

Results = Sequence[Tensor | None]


def forward(plain: Callable[..., Results], images: Tensor, *arguments: Any) -> Results:
    weight, bias, running_mean, running_variance, is_training, momentum, epsilon = arguments
    if not (is_training and _suits(images, weight, bias, running_mean, running_variance)):
        return plain(images, *arguments)
    from airfed.kernels.cpu.batch_norm import normalise

    pixels = pixels_of(images)
    outputs = aligned_floats(*pixels.shape)
    values = pixels.reshape(-1, pixels.shape[-1])
    running = _or_all(0, running_mean, values), _or_all(1, running_variance, values)
    affine = _or_all(1, weight, values), _or_all(0, bias, values)
    saved = normalise(values, *affine, running, momentum, epsilon, outputs)
    return as_images(outputs), *map(torch.from_numpy, saved)


def backward(plain: Callable[..., Results], gradient: Tensor, images: Tensor, *arguments: Any) -> Results:
    weight, _running_mean, _running_variance, means, inverses, is_training, _epsilon, wanted = arguments
    if not (is_training and _suits(images, weight)):
        return plain(gradient, images, *arguments)
    from airfed.kernels.cpu.batch_norm import backward_pass

    pixels = pixels_of(images)
    to_pixels = aligned_floats(*pixels.shape)
    values = pixels.reshape(-1, pixels.shape[-1])
    saved = means.numpy(force=True), inverses.numpy(force=True)
    sums = backward_pass(pixels_of(gradient), values, _or_all(1, weight, values), *saved, to_pixels)
    results = as_images(to_pixels), *map(torch.from_numpy, sums)
    return tuple(one if is_wanted else None for one, is_wanted in zip(results, wanted, strict=True))


def _suits(images: Tensor, *of_channels: Tensor | None) -> bool:
    if not (are_float_images(images) and have_channels_last(images)):
        return False
    channels = images.shape[1]
    are_plain = all(is_one_for_each(values, channels) for values in of_channels)
    return are_plain and channels % VECTOR == 0 and images.numel() > channels


def _or_all(number: float, given: Tensor | None, values: np.ndarray) -> np.ndarray:
    if given is None:
        return np.full(values.shape[1], number, np.float32)
    return given.numpy(force=True)
