"""The order of an image's axes, for the built-in networks."""

import math
import weakref
from dataclasses import replace

import numpy as np

from airfed.data.dataset import MOST_CHANNELS, Dataset, Samples

_arranged_data: weakref.WeakKeyDictionary[Dataset, Dataset] = weakref.WeakKeyDictionary()
"""The runs of a sweep share one copy."""


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return an image's [channel, row, column], or None if these are no images."""
    if len(shape) == 2:
        return 1, *shape
    if len(shape) != 3:
        return None
    has_channels_last = shape[-1] <= MOST_CHANNELS < shape[0]
    return (shape[-1], *shape[:2]) if has_channels_last else shape


def can_arrange(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """A flat colour image cannot be arranged, since its channels may come first or last."""
    channels, *plane = wanted
    if shape in (wanted, (*plane, channels)):
        return True
    return channels == 1 and shape in (tuple(plane), (math.prod(plane),))


def arranged(dataset: Dataset, wanted: tuple[int, ...]) -> Dataset:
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
