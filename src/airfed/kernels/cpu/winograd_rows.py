"""Pooled 5×5 convolutions, by minimal filtering along the rows: F(2, 5) at the points 0, ±1, ±2 and ∞.

Two outputs side by side follow from six inputs with 6 products in place of 10. `winograd.py` has the terms.
"""

from typing import Any

import numpy as np

from airfed.kernels.cpu.convolution import (
    FEW,
    FOUR,
    MANY,
    SIDE_BY_SIDE,
    bias_of,
    frame,
    pitch_of,
    pool,
    takes_few,
)
from airfed.kernels.cpu.lanes import whole_vectors
from airfed.kernels.cpu.layers import Batch, Scratch
from airfed.kernels.cpu.tiles import LANES, add_outer, items_at, store_tile, times, vectors_at, zero_tile
from airfed.kernels.cpu.vectors import bare_inline, bare_part, store

_FIVE, _SPOTS = tuple(range(5)), tuple(range(6))
_ROWS = FOUR[:SIDE_BY_SIDE]
"""The rows of outputs in a tile: those of one window, or of two."""
_PER_ROW = len(_SPOTS) * LANES
"""The products of one filter in one row."""


@bare_inline
def _of_kernel(g0: Any, g1: Any, g2: Any, g3: Any, g4: Any) -> Any:
    even, odd = (g0 + g2 + g4) * (-1 / 6), (g1 + g3) * (-1 / 6)
    far_even, far_odd = (g0 + 4 * g2 + 16 * g4) * (1 / 24), (g1 + 4 * g3) * (1 / 12)
    return g0 * 0.25, even + odd, even - odd, far_even + far_odd, far_even - far_odd, g4 * 1.0


@bare_inline
def _of_inputs(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> Any:
    even, odd = d4 - 4 * d2, d3 - 4 * d1
    far_even, far_odd = d4 - d2, 2 * (d3 - d1)
    first, last = 4 * (d0 - d2) + far_even, d5 - d3 - 2 * far_odd
    return first, even + odd, even - odd, far_even + far_odd, far_even - far_odd, last


@bare_inline
def _of_products(m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any) -> Any:
    return m0 + (m1 + m2) + (m3 + m4), m5 + (m1 - m2) + 2 * (m3 - m4)


@bare_inline
def _transform_kernels(layer: Any, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` [filter, spot, row, channel]."""
    channels, source = layer.channels, layer.weight
    for number in range(layer.filters):
        for channel in range(channels):
            for row in range(5):
                kernel = _of_kernel(*items_at(weights, source, _FIVE))
                for spot in range(len(_SPOTS)):
                    at = ((number * len(_SPOTS) + spot) * 5 + row) * channels + channel
                    out[np.uintp(at)] = kernel[spot]
                source += 5


@bare_inline
def _spot_pitch(layer: Any) -> int:
    return ((2 * layer.rows + 4) * layer.channels | 1) * LANES


@bare_inline
def _transform_inputs(layer: Any, column: int, scratch: Scratch) -> None:
    """Put those of a column of windows into `scratch.rows` [spot, row, channel, lane]."""
    right, down = layer.channels * LANES, pitch_of(layer) * LANES
    across, spots = times(_SPOTS, right), times(_SPOTS, _spot_pitch(layer))
    for row in range(2 * layer.rows + 4):
        for channel in range(0, right, LANES):
            pixels = vectors_at(scratch.framed, row * down + 2 * column * right + channel, across)
            store_tile(scratch.rows, row * right + channel, spots, (0,), _of_inputs(*pixels))


@bare_inline
def _multiply(tile_rows: Any, layer: Any, first: int, top: int, scratch: Scratch) -> int:
    """Fill `scratch.scales` [filter, row, spot, lane] for some filters, and return how many those are."""
    taps, down = 5 * layer.channels, layer.channels * LANES
    filters, rows = times(tile_rows, len(_SPOTS) * taps), times(_ROWS, down)
    places = times(tile_rows, len(_ROWS) * _PER_ROW), times(_ROWS, _PER_ROW)
    for spot in range(len(_SPOTS)):
        kernels, inputs = (first * len(_SPOTS) + spot) * taps, spot * _spot_pitch(layer) + top * down
        sums = zero_tile(scratch.rows, filters, rows)
        for tap in range(taps):
            vectors = vectors_at(scratch.rows, inputs + tap * LANES, rows)
            sums = add_outer(sums, items_at(scratch.patches, kernels + tap, filters), vectors)
        store_tile(scratch.scales, spot * LANES, places[0], places[1], sums)
    return len(tile_rows)


@bare_inline
def _window(products: np.ndarray, filter_in_tile: int, row_in_tile: int) -> Any:
    at, spots = (filter_in_tile * len(_ROWS) + row_in_tile) * _PER_ROW, times(_SPOTS, LANES)
    top_left, top_right = _of_products(*vectors_at(products, at, spots))
    bottom_left, bottom_right = _of_products(*vectors_at(products, at + _PER_ROW, spots))
    return top_left, top_right, bottom_left, bottom_right


@bare_part
def forward(layer: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch) -> None:
    filters, rows, columns, bias, target = layer.filters, layer.rows, layer.columns, layer.bias, layer.target
    _transform_kernels(layer, weights, scratch.patches)
    for block in range(whole_vectors(samples)):
        values, winners = batch.values[block], batch.winners[block]
        frame(layer, values, scratch.framed)
        for column in range(columns):
            _transform_inputs(layer, column, scratch)
            for top in range(0, 2 * rows, len(_ROWS)):
                first = 0
                while first < filters:
                    left = filters - first
                    if takes_few(left):
                        count = _multiply(FEW, layer, first, top, scratch)
                    else:
                        count = _multiply(MANY, layer, first, top, scratch)
                    for row in range(top, min(top + len(_ROWS), 2 * rows), 2):
                        for number in range(first, first + min(count, left)):
                            window = _window(scratch.scales, number - first, row - top)
                            output, winner = pool(window, bias_of(weights, bias, number))
                            to = target + ((number * rows + row // 2) * columns + column) * LANES
                            store(values, to, output)
                            store(winners, to, winner)
                    first += count
