"""A convolution, 2×2 max pooling and ReLU in one pass.

The unpooled activations are never stored: the backward pass needs only each window's winner.
"""

from typing import Any

import numpy as np

from airfed.kernels.cpu.lanes import whole_vectors
from airfed.kernels.cpu.layers import NO_BIAS, Batch, Scratch
from airfed.kernels.cpu.tiles import (
    HAS_WIDE_REGISTERS,
    LANE_NUMBERS,
    LANES,
    add_outer,
    items_at,
    store_tile,
    times,
    vectors_at,
    zero_tile,
)
from airfed.kernels.cpu.vectors import bare_inline, bare_part, item, like, load, store, to_bytes, where

FOUR = (0, 1, 2, 3)
MANY, FEW = tuple(range(6)), tuple(range(4))
"""The filters in a tile."""
SIDE_BY_SIDE = 4 if HAS_WIDE_REGISTERS else 2
"""The positions in a tile, of a window's four: as many as leave registers for the factors."""
CACHED_VALUES = 6_000
"""What is worked on at a time, so that it stays in the first-level cache."""


@bare_inline
def pitch_of(layer: Any) -> int:
    """Return the values in a row of a padded image."""
    return (layer.width + 2 * layer.padding) * layer.channels


@bare_inline
def frame_size(layer: Any) -> int:
    return (layer.height + 2 * layer.padding) * pitch_of(layer)


@bare_inline
def framed_at(layer: Any, channel: int, row: int) -> int:
    """Return where a row of one channel begins in `Scratch.framed`."""
    return ((row + layer.padding) * pitch_of(layer) + layer.padding * layer.channels + channel) * LANES


@bare_part
def frame(layer: Any, block: np.ndarray, framed: np.ndarray) -> None:
    if layer.padding:
        framed[: frame_size(layer) * LANES] = 0
    width, step = layer.width, layer.channels * LANES
    for row in range(layer.height):
        for channel in range(layer.channels):
            source = layer.source + (channel * layer.height + row) * width * LANES
            target = framed_at(layer, channel, row)
            for column in range(width):
                store(framed, target + column * step, load(block, source + column * LANES, LANES))


@bare_part
def find_tap_offsets(layer: Any, offsets: np.ndarray) -> int:
    """Note the offset in the frame of the pixel under each value of a filter, and return their number."""
    taps = 0
    for channel in range(layer.channels):
        for i in range(layer.tall):
            for j in range(layer.wide):
                offsets[taps] = (i * pitch_of(layer) + j * layer.channels + channel) * LANES
                taps += 1
    return taps


@bare_inline
def _convolve(
    tile_rows: Any, weights: Any, first: int, taps: int, at: int, corners: Any, scratch: Any
) -> int:
    """Put four positions of some filters into `scratch.spare`, and return how many filters those are."""
    filters = times(tile_rows, taps)
    positions, packed = corners[:SIDE_BY_SIDE], times(FOUR[:SIDE_BY_SIDE], LANES)
    for corner in range(0, 4, SIDE_BY_SIDE):
        start = at + corners[corner]
        sums = zero_tile(weights, filters, positions)
        for tap in range(taps):
            pixels = vectors_at(scratch.framed, start + item(scratch.offsets, tap), positions)
            sums = add_outer(sums, items_at(weights, first + tap, filters), pixels)
        store_tile(scratch.spare, corner * LANES, times(tile_rows, 4 * LANES), packed, sums)
    return len(tile_rows)


@bare_inline
def takes_few(left: int) -> bool:
    """Tell whether the smaller tile wastes less on the filters that are `left`."""
    return left <= len(FEW) or left == 2 * len(FEW)


@bare_inline
def convolve_some(left: int, weights: Any, first: int, taps: int, at: int, corners: Any, scratch: Any) -> int:
    """Take the tile that wastes least on the filters that are `left`, and return how many of them it did."""
    if takes_few(left):
        return min(left, _convolve(FEW, weights, first, taps, at, corners, scratch))
    return min(left, _convolve(MANY, weights, first, taps, at, corners, scratch))


@bare_inline
def pool(window: Any, bias: Any) -> Any:
    """Return a window's output and its winner. The first of equals wins, as in PyTorch."""
    a, b, c, d = window
    numbers = load(LANE_NUMBERS, 0, LANES)
    top, upper = where(b > a, b, a), where(b > a, like(numbers, 1), 0)
    bottom, lower = where(d > c, d, c), where(d > c, like(numbers, 3), 2)
    best = where(bottom > top, bottom, top) + bias
    winner = where(bottom > top, lower, upper)
    return where(best > 0, best, 0), to_bytes(where(best > 0, winner, -1))


@bare_part
def forward(layer: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch) -> None:
    filters, rows, columns = layer.filters, layer.rows, layer.columns
    weight, bias, target = layer.weight, layer.bias, layer.target
    right, down = layer.channels * LANES, pitch_of(layer) * LANES
    corners = (0, right, down, down + right)
    taps = find_tap_offsets(layer, scratch.offsets)
    # The windows that all filters visit before any goes on. Each needs two more columns of the images.
    span = max(1, CACHED_VALUES // (2 * right * (layer.tall + 1)))

    for block in range(whole_vectors(samples)):
        values, winners = batch.values[block], batch.winners[block]
        frame(layer, values, scratch.framed)
        for row in range(rows):
            for left in range(0, columns, span):
                first = count = 0
                while first < filters:
                    start = weight + first * taps
                    for column in range(left, min(left + span, columns)):
                        at = 2 * (row * down + column * right)
                        count = convolve_some(filters - first, weights, start, taps, at, corners, scratch)
                        for k in range(count):
                            window = vectors_at(scratch.spare, 4 * k * LANES, times(FOUR, LANES))
                            output, winner = pool(window, bias_of(weights, bias, first + k))
                            to = target + (((first + k) * rows + row) * columns + column) * LANES
                            store(values, to, output)
                            store(winners, to, winner)
                    first += count


@bare_inline
def bias_of(weights: np.ndarray, bias: int, number: int) -> Any:
    return weights.dtype.type(0) if bias == NO_BIAS else item(weights, bias + number)
