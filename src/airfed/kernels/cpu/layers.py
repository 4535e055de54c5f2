"""How the kernels are told of a network, and the memory that they work in.

Samples go in *blocks* of one vector, a lane each. So every layer fills the lanes, however few channels it
has. The kernels check no index. They read and add zeros a little past the ends, for which the sizes here
leave room.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from airfed.kernels.cpu.alignment import aligned_empty, aligned_zeros
from airfed.kernels.cpu.tiles import LANES

CONVOLUTION, UNPOOLED, TURNED, DENSE, DROPOUT = range(5)
NO_BIAS = -1
MOST_IN_A_TILE = 9
"""No tile has more rows or columns."""
BAND_PIXELS = 256
"""Summed at a time for a weight's gradient: few for the cache, yet worth adding up a tile's lanes."""


class Layer(NamedTuple):
    """A convolution with 2×2 max pooling and ReLU or without, a linear layer, or dropout."""

    kind: int
    inputs: int
    """Features of one sample. Images count as [channel, row, column]."""
    outputs: int
    """Likewise. For dropout, which works in place, it is the features of its mask."""
    source: int
    """Where the inputs begin in a block."""
    target: int
    weight: int = 0
    """Where it begins among the parameters, which are ordered as in PyTorch."""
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
    """Of the output."""
    columns: int = 0
    is_minimal: int = 0
    """Whether a convolution goes by minimal filtering."""


class Batch(NamedTuple):
    """Each array is [block, feature × lane], with all layers' features one after another."""

    values: np.ndarray
    gradients: np.ndarray
    winners: np.ndarray
    """Which position of each pooling window won, from 0 to 3, or -1 where ReLU gave zero."""


class Scratch(NamedTuple):
    """What a layer needs only while it works."""

    framed: np.ndarray
    """A block's images within their padding, as [row, column, channel, lane]."""
    rows: np.ndarray
    """A row for each sample."""
    places: np.ndarray
    """The offset of the patch of each pooling window's winner."""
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


def convolution(image: Sequence[int], kernel: Sequence[int], padding: int, *, pools: bool = True) -> Layer:
    """Return a first layer, for images [channel, row, column] and a weight [filter, channel, row, column]."""
    channels, height, width = image
    filters, _, tall, wide = kernel
    window = 2 if pools else 1
    rows = (height + 2 * padding - tall + 1) // window
    columns = (width + 2 * padding - wide + 1) // window
    inputs = math.prod(image)
    sizes = {"channels": channels, "height": height, "width": width, "padding": padding}
    sizes |= {"filters": filters, "tall": tall, "wide": wide, "rows": rows, "columns": columns}
    kind = CONVOLUTION if pools else UNPOOLED
    # With fewer channels or positions, the transforms would cost more than they save.
    is_large = min(channels, filters) >= 12 and window * window * rows * columns >= 16
    is_minimal = tall == wide == 3 and padding < 3 and is_large
    return Layer(
        kind, inputs, filters * rows * columns, 0, block_size(inputs), is_minimal=is_minimal, **sizes
    )


def turned(layer: Layer) -> Layer:
    """Return the convolution that carries another's gradient back. It stands just before that one."""
    growth = 2 * layer.padding - layer.tall + 1
    image = layer.filters, layer.height + growth, layer.width + growth
    kernel = layer.channels, layer.filters, layer.tall, layer.wide
    back = convolution(image, kernel, layer.tall - 1 - layer.padding, pools=False)
    return back._replace(kind=TURNED, is_minimal=layer.is_minimal, source=layer.target, target=layer.source)


def parameter_room(layers: Sequence[Layer], parameters: int, dtype: np.dtype) -> np.ndarray:
    """The last tile of a weight reaches past its last row."""
    longest_row = max(layer.channels * layer.tall * layer.wide or layer.inputs for layer in layers)
    return aligned_zeros(parameters + MOST_IN_A_TILE * (longest_row + 2 * LANES), dtype)


def batch_room(layers: Sequence[Layer], samples: int, dtype: np.dtype) -> Batch:
    """Linear layers take the blocks in pairs. The last tile of a layer reaches past its last feature."""
    blocks = 2 * math.ceil(samples / (2 * LANES))
    size = layers[-1].target + block_size(layers[-1].outputs + MOST_IN_A_TILE)
    return _batch(aligned_zeros, blocks, size, dtype)


def room_for_one(layer: Layer, samples: int, dtype: np.dtype) -> Batch:
    """For a pooled convolution alone, which reads nothing that it has not written."""
    return _batch(aligned_empty, math.ceil(samples / LANES), layer.target + block_size(layer.outputs), dtype)


def _batch(make: Callable[[int, Any], np.ndarray], blocks: int, size: int, dtype: np.dtype) -> Batch:
    return Batch(*(make(blocks * size, kind).reshape(blocks, size) for kind in (dtype, dtype, np.int8)))


def scratch_room(layers: Sequence[Layer], samples: int, dtype: np.dtype) -> Scratch:
    sizes = np.max([_scratch_sizes(layer, samples) for layer in layers], axis=0)
    kinds = dict.fromkeys(Scratch._fields, dtype) | {"places": np.int32, "offsets": np.intp}
    return Scratch(*map(aligned_zeros, sizes, kinds.values()))


def _scratch_sizes(layer: Layer, samples: int) -> list[int]:
    sizes = dict.fromkeys(Scratch._fields, 4 * MOST_IN_A_TILE * LANES)
    if layer.kind == DENSE:
        sizes["rows"] = (samples + LANES) * (layer.inputs + 4 * LANES)
    frame = (layer.height + 2 * layer.padding) * (layer.width + 2 * layer.padding) * layer.channels
    if layer.kind in (CONVOLUTION, UNPOOLED, TURNED):
        taps = layer.channels * layer.tall * layer.wide
        patch = (layer.tall + 1) * ((layer.wide + 1) * layer.channels + LANES) + MOST_IN_A_TILE * LANES
        band = MOST_IN_A_TILE * max(BAND_PIXELS, 4 * layer.columns)
        sizes["framed"] = sizes["rows"] = block_size(frame + MOST_IN_A_TILE * layer.channels + 3 * LANES)
        sizes["places"] = block_size(layer.outputs)
        sizes["scales"] = block_size(max(layer.outputs, band))
        sizes["patches"] = max(4 * layer.filters * patch, (layer.filters + MOST_IN_A_TILE) * taps)
        sizes["offsets"] = patch
        sizes["spare"] += (layer.tall + 2) * ((layer.wide + 2) * layer.channels + LANES)
    if layer.is_minimal:
        # The last window may reach a row past the frame.
        sizes["framed"] += block_size((layer.width + 2 * layer.padding) * layer.channels)
        sizes["rows"] += block_size(16 * (4 * layer.channels + 1))
        sizes["patches"] += 16 * (layer.filters + MOST_IN_A_TILE) * layer.channels
    return list(sizes.values())
