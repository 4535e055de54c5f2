"""The types and the scale in which inputs are trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from airfed.data.dataset import Samples

_LARGEST_SCALE = 10
"""Of a feature's root mean square. The curvature of a loss grows with its square."""


def in_trained_types(raw: Samples, *, classify: bool) -> Samples:
    """Return a copy in types that PyTorch takes. Bytes are pixels, and are scaled to run from 0 to 1."""
    dtype = raw.inputs.dtype
    if dtype == np.uint8:
        inputs = np.divide(raw.inputs, np.float32(255), order="C")
    elif dtype.kind == "f":
        inputs = np.array(raw.inputs, np.float64 if dtype.itemsize > 4 else np.float32, order="C")
    else:
        inputs = np.array(raw.inputs, np.int64, order="C")
    return Samples(inputs, raw.targets.astype(np.int64 if classify else float))


def standardised(train: Samples, test: Samples) -> tuple[Samples, Samples]:
    """Use the training set's moments: of each feature in a vector, and else of all values together."""
    axis = 0 if train.inputs.ndim == 2 else None
    dtype = np.float64 if train.inputs.dtype == np.float64 else np.float32
    mean = train.inputs.mean(axis, np.float64).astype(dtype)
    is_constant = np.ptp(train.inputs, axis) == 0
    deviation = np.where(is_constant, 1, train.inputs.std(axis, np.float64)).astype(dtype)

    def scaled(samples: Samples) -> Samples:
        return Samples((samples.inputs.astype(dtype, copy=False) - mean) / deviation, samples.targets)

    return scaled(train), scaled(test)


def scale_problem(train: Samples, test: Samples, feature_names: Sequence[Any]) -> str:
    scales = _scales(train.inputs)
    if scales.max() > _LARGEST_SCALE:
        where = f' in the column "{feature_names[int(scales.argmax())]}"' if feature_names else ""
        problem = (
            f"has inputs of about {scales.max():,.0f}{where}. At that scale, training diverges or stalls "
            "with a usual learning rate. Write data.standardise = true, or false to use them as they are."
        )
        may_be_pixels = not feature_names and train.inputs.min() >= 0 and train.inputs.max() <= 255
        return f"{problem} Give pixels as uint8, or divide them by 255." if may_be_pixels else problem
    if test and (tested := _scales(test.inputs).max()) > _LARGEST_SCALE * max(1, scales.max()):
        return (
            f"has inputs of about {scales.max():.2g} in the training set, but {tested:,.0f} in the test set. "
            "Scale both alike, or write data.standardise = false to use them as they are."
        )
    return ""


def _scales(inputs: np.ndarray) -> np.ndarray:
    """Return the root mean square of each feature in a vector, and else of all values."""
    flat = inputs.reshape(len(inputs), -1)
    # In this form, no copy of the inputs is made.
    powers = np.einsum("sf,sf->f", flat, flat, dtype=np.float64) / len(flat)
    return np.sqrt(powers if inputs.ndim == 2 else powers.mean(keepdims=True))
