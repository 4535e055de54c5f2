"""The gradient of a convolution's weights, summed over every position.

It serves convolutions without pooling. It also serves pooled ones of a few channels, such as a first layer:
their patches are too narrow for the sparse pass of `convolution_gradients.py` to pay.
"""

from typing import Any

import numpy as np

from airfed.kernels.cpu.convolution import find_tap_offsets, frame, pitch_of
from airfed.kernels.cpu.lanes import whole_vectors
from airfed.kernels.cpu.layers import BAND_PIXELS, CONVOLUTION, NO_BIAS, Batch, Scratch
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
from airfed.kernels.cpu.vectors import bare_inline, bare_part, from_bytes, load, store, total_of, where

_TAPS = tuple(range(9 if HAS_WIDE_REGISTERS else 3))
_FILTERS = (0, 1, 2)
"""The rows and the columns of a tile."""
_NARROWEST_PATCH = LANES if HAS_WIDE_REGISTERS else 5
"""From this many values in a row on, the sparse pass is quicker, even with half of its lanes idle."""


@bare_inline
def suits(layer: Any) -> bool:
    """Tell whether a pooled convolution is quicker here."""
    return layer.wide * layer.channels < _NARROWEST_PATCH


@bare_inline
def _spread(
    layer: Any, batch: Batch, block: int, samples: int, filters: range, rows: range, band: np.ndarray
) -> None:
    """Fill `band` [row, column, filter, lane] with the gradient before any pooling."""
    gradients, winners = batch.gradients[block], batch.winners[block]
    has_sample = load(LANE_NUMBERS, 0, LANES) < samples - block * LANES
    pools, columns = layer.kind == CONVOLUTION, layer.columns
    right = len(_FILTERS) * LANES
    down = 2 * columns * right
    for number in filters:
        source = layer.target + (number * layer.rows + rows.start) * columns * LANES
        at = (number - filters.start) * LANES
        for _ in rows:
            for _ in range(columns):
                pull = where(has_sample, load(gradients, source, LANES), 0)
                if pools:
                    winner = from_bytes(load(winners, source, LANES))
                    for corner in range(4):
                        store(
                            band,
                            at + corner // 2 * down + corner % 2 * right,
                            where(winner == corner, pull, 0),
                        )
                else:
                    store(band, at, pull)
                source += LANES
                at += 2 * right if pools else right
            at += down if pools else 0


@bare_inline
def _add_band(layer: Any, filters: range, rows: range, columns: int, scratch: Scratch, sums: Any) -> None:
    """Here rows and columns count before pooling. A tile's part past the last filter or tap is dropped."""
    right, down = layer.channels * LANES, pitch_of(layer) * LANES
    taps = layer.channels * layer.tall * layer.wide
    packed = times(_FILTERS, LANES)
    for tap in range(0, taps, len(_TAPS)):
        offsets = items_at(scratch.offsets, tap, _TAPS)
        tile = zero_tile(sums, _TAPS, _FILTERS)
        at = 0
        for row in rows:
            for column in range(columns):
                pixels = vectors_at(scratch.framed, row * down + column * right, offsets)
                tile = add_outer(tile, pixels, vectors_at(scratch.scales, at, packed))
                at += len(_FILTERS) * LANES
        store_tile(scratch.spare, 0, times(_TAPS, len(_FILTERS) * LANES), packed, tile)
        for number in filters:
            for j in range(min(len(_TAPS), taps - tap)):
                total = load(scratch.spare, (j * len(_FILTERS) + number - filters.start) * LANES, LANES)
                sums[np.uintp(layer.weight + number * taps + tap + j)] += total_of(total)


@bare_inline
def _add_to_bias(layer: Any, filters: range, pixels: int, band: np.ndarray, sums: Any) -> None:
    step = len(_FILTERS) * LANES
    for number in filters:
        start = (number - filters.start) * LANES
        total = load(band, start, LANES)
        for at in range(start + step, pixels * step, step):
            total = total + load(band, at, LANES)
        sums[layer.bias + number] += total_of(total)


@bare_part
def to_weights(layer: Any, batch: Batch, samples: int, scratch: Scratch, sums: np.ndarray) -> None:
    """Add the gradients of the weight and the bias to their places in `sums`."""
    taps = find_tap_offsets(layer, scratch.offsets)
    scratch.offsets[taps : taps + len(_TAPS)] = 0
    window = 2 if layer.kind == CONVOLUTION else 1
    columns = window * layer.columns
    height = max(1, BAND_PIXELS // (window * columns))
    for block in range(whole_vectors(samples)):
        frame(layer, batch.values[block], scratch.framed)
        for top in range(0, layer.rows, height):
            bottom = min(top + height, layer.rows)
            for first in range(0, layer.filters, len(_FILTERS)):
                filters = range(first, min(first + len(_FILTERS), layer.filters))
                _spread(layer, batch, block, samples, filters, range(top, bottom), scratch.scales)
                _add_band(layer, filters, range(window * top, window * bottom), columns, scratch, sums)
                if layer.bias != NO_BIAS:
                    _add_to_bias(layer, filters, window * (bottom - top) * columns, scratch.scales, sums)
