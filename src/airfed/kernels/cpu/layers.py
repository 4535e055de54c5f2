"""How the kernels are told of a network, and the memory that they work in.

Samples go in *blocks* of one vector, a lane each. So every layer fills the lanes, however few channels it
has. The kernels check no index. They read and add zeros a little past the ends, for which the sizes here
leave room.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from airfed.kernels.cpu.alignment import aligned_zeros
from airfed.kernels.cpu.tiles import LANES

CONVOLUTION, DENSE, DROPOUT = range(3)
NO_BIAS = -1
MOST_IN_A_TILE = 9
"""No tile has more rows or columns."""


class Layer(NamedTuple):
    """A convolution with 2×2 max pooling and ReLU, a linear layer, or dropout."""

    kind: int
    inputs: int
    """Features of one sample. Images count as [channel, row, column]."""
    outputs: int
    """Likewise. For dropout, which works in place, it is the features of its mask."""
    source: int
    """Where the inputs begin in a block."""
    target: int
    weight: int = 0
    """Where it begins among the parameters, which lie as in PyTorch."""
    bias: int = NO_BIAS
    rectifies: int = 0
    channels: int = 0
    height: int = 0
    width: int = 0
    padding: int = 0
    filters: int = 0
    tall: int = 0
    wide: int = 0
    rows: int = 0
    """After pooling."""
    columns: int = 0


class Batch(NamedTuple):
    """Each array is [block, feature × lane], with all layers' features one after another."""

    values: np.ndarray
    gradients: np.ndarray
    winners: np.ndarray
    """Which position of each pooling window won, from 0 to 3."""


class Scratch(NamedTuple):
    """What a layer needs only while it works."""

    framed: np.ndarray
    """A block's images within their padding, as [row, column, channel, lane]."""
    rows: np.ndarray
    """A row for each sample."""
    places: np.ndarray
    """Where the patch of each pooling window's winner lies."""
    scales: np.ndarray
    """Its gradient."""
    patches: np.ndarray
    offsets: np.ndarray
    spare: np.ndarray


def as_records(layers: Sequence[Layer]) -> np.ndarray:
    return np.array(list(map(tuple, layers)), [(name, np.intp) for name in Layer._fields])


def block_size(features: int) -> int:
    """Return the room of some features in a block."""
    return features * LANES


def in_whole_blocks(samples: int) -> int:
    return math.ceil(samples / LANES) * LANES


def convolution(image: Sequence[int], kernel: Sequence[int], padding: int) -> Layer:
    """Return a first layer, for images [channel, row, column] and a weight [filter, channel, row, column]."""
    channels, height, width = image
    filters, _, tall, wide = kernel
    rows = (height + 2 * padding - tall + 1) // 2
    columns = (width + 2 * padding - wide + 1) // 2
    inputs = math.prod(image)
    sizes = {"channels": channels, "height": height, "width": width, "padding": padding}
    sizes |= {"filters": filters, "tall": tall, "wide": wide, "rows": rows, "columns": columns}
    return Layer(CONVOLUTION, inputs, filters * rows * columns, 0, block_size(inputs), **sizes)


def parameter_room(layers: Sequence[Layer], parameters: int, dtype: np.dtype) -> np.ndarray:
    """The last tile of a weight reaches past its last row."""
    longest_row = max(layer.channels * layer.tall * layer.wide or layer.inputs for layer in layers)
    return aligned_zeros(parameters + MOST_IN_A_TILE * (longest_row + 2 * LANES), dtype)


def batch_room(layers: Sequence[Layer], samples: int, dtype: np.dtype) -> Batch:
    """Linear layers take the blocks in pairs."""
    blocks = 2 * math.ceil(samples / (2 * LANES))
    size = layers[-1].target + block_size(layers[-1].outputs + MOST_IN_A_TILE)
    return Batch(
        *(aligned_zeros(blocks * size, kind).reshape(blocks, size) for kind in (dtype, dtype, np.int32))
    )


def scratch_room(layers: Sequence[Layer], samples: int, dtype: np.dtype) -> Scratch:
    sizes = np.max([_scratch_sizes(layer, samples) for layer in layers], axis=0)
    kinds = dict.fromkeys(Scratch._fields, dtype) | {"places": np.int32, "offsets": np.intp}
    return Scratch(*map(aligned_zeros, sizes, kinds.values()))


def _scratch_sizes(layer: Layer, samples: int) -> list[int]:
    sizes = dict.fromkeys(Scratch._fields, 4 * MOST_IN_A_TILE * LANES)
    if layer.kind == DENSE:
        sizes["rows"] = (samples + LANES) * (layer.inputs + 4 * LANES)
    if layer.kind == CONVOLUTION:
        frame = (layer.height + 2 * layer.padding) * (layer.width + 2 * layer.padding) * layer.channels
        patch = (layer.tall + 1) * ((layer.wide + 1) * layer.channels + LANES) + MOST_IN_A_TILE * LANES
        sizes["framed"] = sizes["rows"] = block_size(frame + 3 * LANES)
        sizes["places"] = sizes["scales"] = block_size(layer.outputs)
        sizes["patches"] = 4 * layer.filters * patch
        sizes["offsets"] = patch
        sizes["spare"] += (layer.tall + 2) * ((layer.wide + 2) * layer.channels + LANES)
    return list(sizes.values())
