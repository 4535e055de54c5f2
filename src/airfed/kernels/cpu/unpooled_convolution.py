"""A convolution with a square kernel and no pooling, and the gradient of its images."""

from typing import Any

import numpy as np

from airfed.kernels.cpu.convolution import (
    FOUR,
    bias_of,
    convolve_some,
    find_tap_offsets,
    frame,
    pitch_of,
)
from airfed.kernels.cpu.lanes import whole_vectors
from airfed.kernels.cpu.layers import Batch, Scratch
from airfed.kernels.cpu.tiles import (
    LANES,
    times,
)
from airfed.kernels.cpu.vectors import bare_part, item, load, store, where


@bare_part
def forward(layer: Any, weights: np.ndarray, blocks: np.ndarray, samples: int, scratch: Scratch) -> None:
    filters, rows, columns = layer.filters, layer.rows, layer.columns
    right, down = layer.channels * LANES, pitch_of(layer) * LANES
    neighbours = times(FOUR, right)
    taps = find_tap_offsets(layer, scratch.offsets)
    for block in range(whole_vectors(samples)):
        values = blocks[block]
        frame(layer, values, scratch.framed)
        for row in range(rows):
            for column in range(0, columns, len(FOUR)):
                at = row * down + column * right
                first = 0
                while first < filters:
                    start = layer.weight + first * taps
                    count = convolve_some(filters - first, weights, start, taps, at, neighbours, scratch)
                    for k in range(count):
                        bias = bias_of(weights, layer.bias, first + k)
                        to = layer.target + (((first + k) * rows + row) * columns + column) * LANES
                        for j in range(min(len(FOUR), columns - column)):
                            output = load(scratch.spare, (k * len(FOUR) + j) * LANES, LANES) + bias
                            store(
                                values,
                                to + j * LANES,
                                where(output > 0, output, 0) if layer.rectifies else output,
                            )
                    first += count


@bare_part
def to_inputs(
    layer: Any, turned: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch
) -> None:
    """This gradient is a convolution too, with each kernel reversed and with filters and channels swapped."""
    size = layer.tall * layer.wide
    source = layer.weight
    for number in range(layer.filters):
        for channel in range(layer.channels):
            last = (channel * layer.filters + number + 1) * size - 1
            for k in range(size):
                scratch.patches[last - k] = item(weights, source + k)
            source += size
    forward(turned, scratch.patches, batch.gradients, samples, scratch)
