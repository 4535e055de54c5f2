"""A convolution with a square kernel and no pooling, and its gradients. Every position has one here."""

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
from airfed.kernels.cpu.layers import NO_BIAS, Batch, Scratch
from airfed.kernels.cpu.tiles import (
    HAS_WIDE_REGISTERS,
    LANES,
    add_outer,
    items_at,
    store_tile,
    times,
    vectors_at,
    zero_tile,
)
from airfed.kernels.cpu.vectors import bare_inline, bare_part, item, load, store, total_of, where

_FILTERS = tuple(range(4 if HAS_WIDE_REGISTERS else 3))
_TAPS = tuple(range(6 if HAS_WIDE_REGISTERS else 3))
"""The rows and the columns of a tile of the weight's gradient."""
_BAND_PIXELS = 128
"""Summed at a time: few enough for the cache, and enough to pay for adding up a tile's lanes."""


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


@bare_inline
def _add_band(layer: Any, gradients: np.ndarray, top: int, bottom: int, scratch: Scratch, sums: Any) -> None:
    """Add what some rows of a block give. A tile past the last filter or tap is worked out and dropped."""
    right, down = layer.channels * LANES, pitch_of(layer) * LANES
    columns, taps = layer.columns, layer.channels * layer.tall * layer.wide
    plane = layer.rows * columns * LANES
    for tap in range(0, taps, len(_TAPS)):
        offsets = items_at(scratch.offsets, tap, _TAPS)
        for first in range(0, layer.filters, len(_FILTERS)):
            count = min(len(_FILTERS), layer.filters - first)
            tile = zero_tile(sums, _FILTERS, _TAPS)
            for row in range(top, bottom):
                start = layer.target + first * plane + row * columns * LANES
                for column in range(columns):
                    pulls = vectors_at(gradients, start + column * LANES, times(_FILTERS, plane))
                    tile = add_outer(
                        tile, pulls, vectors_at(scratch.framed, row * down + column * right, offsets)
                    )
            store_tile(scratch.spare, 0, times(_FILTERS, len(_TAPS) * LANES), times(_TAPS, LANES), tile)
            for k in range(count):
                for j in range(min(len(_TAPS), taps - tap)):
                    total = total_of(load(scratch.spare, (k * len(_TAPS) + j) * LANES, LANES))
                    sums[layer.weight + (first + k) * taps + tap + j] += total


@bare_part
def to_weights(layer: Any, batch: Batch, samples: int, scratch: Scratch, sums: np.ndarray) -> None:
    """Add the gradients of the weight and the bias to their places in `sums`."""
    taps = find_tap_offsets(layer, scratch.offsets)
    scratch.offsets[taps : taps + len(_TAPS)] = 0
    band = max(1, _BAND_PIXELS // layer.columns)
    plane = layer.rows * layer.columns * LANES
    for block in range(whole_vectors(samples)):
        gradients = batch.gradients[block]
        frame(layer, batch.values[block], scratch.framed)
        for top in range(0, layer.rows, band):
            _add_band(layer, gradients, top, min(top + band, layer.rows), scratch, sums)
        if layer.bias == NO_BIAS:
            continue
        for number in range(layer.filters):
            start = layer.target + number * plane
            total = load(gradients, start, LANES)
            for at in range(start + LANES, start + plane, LANES):
                total = total + load(gradients, at, LANES)
            sums[layer.bias + number] += total_of(total)
