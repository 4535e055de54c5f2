"""Images in the layouts of other libraries, brought into PyTorch's [channel, row, column]."""

import math
import weakref
from dataclasses import replace

import numpy as np

from airfed.data.dataset import Dataset, Samples

Shape = tuple[int, ...]

_arranged: weakref.WeakKeyDictionary[Dataset, Dataset] = weakref.WeakKeyDictionary()
"""The runs of a sweep share one copy."""


def can_arrange(shape: Shape, wanted: Shape) -> bool:
    """A flat colour image cannot be arranged, since its channels may come first or last."""
    channels, *plane = wanted
    if shape in (wanted, (*plane, channels)):
        return True
    return channels == 1 and shape in (tuple(plane), (math.prod(plane),))


def arranged(dataset: Dataset, wanted: Shape) -> Dataset:
    if dataset.input_shape == wanted:
        return dataset
    channels, *plane = wanted

    def arrange(samples: Samples) -> Samples:
        channels_last = samples.inputs.reshape(len(samples), *plane, channels)
        return Samples(np.ascontiguousarray(np.moveaxis(channels_last, -1, 1)), samples.targets)

    if dataset not in _arranged:
        _arranged[dataset] = replace(dataset, train=arrange(dataset.train), test=arrange(dataset.test))
    return _arranged[dataset]


def with_channels_first(inputs: np.ndarray) -> dict[str, np.ndarray]:
    """Return the ways in which a convolution might take these inputs, each under the code that gives it."""
    ways = {"x[:, None]": inputs[:, None]}
    if inputs.ndim > 2:
        ways["numpy.moveaxis(x, -1, 1)"] = np.moveaxis(inputs, -1, 1)
    return ways
