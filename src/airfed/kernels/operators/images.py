"""Batches of images as PyTorch indexes them, [sample, channel, row, column], with channels last in memory.

The operators work on them in NumPy where they can. Each call of PyTorch hands the interpreter lock to another
thread, and must then wait for it.
"""

import numpy as np
import torch
from torch import Tensor

VECTOR = 16
"""The floats in the widest register, so that the choice of a kernel does not depend on the processor."""


def are_float_images(images: Tensor) -> bool:
    return images.ndim == 4 and images.dtype == torch.float32


def have_channels_last(images: Tensor) -> bool:
    return images.is_contiguous(memory_format=torch.channels_last) and images.stride(1) == 1


def with_channels_last(images: Tensor) -> Tensor:
    """Any other tensor stays as it is."""
    if have_channels_last(images) or not are_float_images(images):
        return images
    return images.to(memory_format=torch.channels_last)


def pixels_of(images: Tensor) -> np.ndarray:
    """Return them as [sample, row, column, channel]."""
    return np.ascontiguousarray(images.numpy(force=True).transpose(0, 2, 3, 1))


def as_images(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels.transpose(0, 3, 1, 2))


def is_one_for_each(values: Tensor | None, channels: int) -> bool:
    """Tell whether a bias or the like is missing, or has a float for each channel, side by side."""
    if values is None:
        return True
    return values.shape == (channels,) and values.dtype == torch.float32 and values.is_contiguous()
