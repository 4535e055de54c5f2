"""3×3 convolutions of many channels by minimal filtering, F(2×2, 3×3) of Lavin and Gray (arXiv 1509.09308).

The four outputs of a *window* follow from 4×4 inputs with 16 products in place of 36. Kernels and inputs are
transformed, multiplied at each of the 16 *spots*, summed over the channels, and transformed back.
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
    frame_size,
    framed_at,
    pitch_of,
    pool,
    takes_few,
)
from airfed.kernels.cpu.lanes import whole_vectors
from airfed.kernels.cpu.layers import CONVOLUTION, Batch, Scratch
from airfed.kernels.cpu.tiles import LANES, add_outer, items_at, store_tile, times, vectors_at, zero_tile
from airfed.kernels.cpu.vectors import bare_inline, bare_part, from_bytes, load, pasted, store, where

SPOTS = 16
_GROUP = len(FOUR) * LANES
"""Four windows are worked on at once."""


@bare_inline
def of_kernel(g0: Any, g1: Any, g2: Any) -> Any:
    half = np.float32(0.5)
    return g0, half * (g0 + g2 + g1), half * (g0 + g2 - g1), g2


@bare_inline
def of_inputs(d0: Any, d1: Any, d2: Any, d3: Any) -> Any:
    return d0 - d2, d1 + d2, d2 - d1, d1 - d3


@bare_inline
def of_products(m0: Any, m1: Any, m2: Any, m3: Any) -> Any:
    return m0 + m1 + m2, m1 - m2 - m3


@bare_part
def _transform_kernels(layer: Any, weights: Any, start: int, steps: Any, out: np.ndarray) -> None:
    """Fill `out` [filter, spot, channel]. `steps` say how far each index moves in `weights`."""
    per_filter, per_channel, per_tap = steps
    channels, column = layer.channels, times((0, 3, 6), per_tap)
    for number in range(layer.filters):
        for channel in range(channels):
            at = start + number * per_filter + channel * per_channel
            left = of_kernel(*items_at(weights, at, column))
            middle = of_kernel(*items_at(weights, at + per_tap, column))
            right = of_kernel(*items_at(weights, at + 2 * per_tap, column))
            for i in range(4):
                row = of_kernel(left[i], middle[i], right[i])
                for j in range(4):
                    out[np.uintp((number * SPOTS + 4 * i + j) * channels + channel)] = row[j]


@bare_inline
def _spot_pitch(layer: Any) -> int:
    """An odd number of vectors, so that the spots do not compete for the same sets of the cache."""
    return layer.channels * _GROUP + LANES


@bare_inline
def _transform_inputs(layer: Any, row: int, column: int, slot: int, scratch: Scratch) -> None:
    """Put a window's into `scratch.rows` [spot, channel, slot, lane]."""
    right, down, pitch = layer.channels * LANES, pitch_of(layer) * LANES, _spot_pitch(layer)
    across, downwards = times(FOUR, right), times(FOUR, 4 * pitch)
    for channel in range(layer.channels):
        at = 2 * (row * down + column * right) + channel * LANES
        a = of_inputs(*vectors_at(scratch.framed, at, across))
        b = of_inputs(*vectors_at(scratch.framed, at + down, across))
        c = of_inputs(*vectors_at(scratch.framed, at + 2 * down, across))
        d = of_inputs(*vectors_at(scratch.framed, at + 3 * down, across))
        to = channel * _GROUP + slot * LANES
        for j in range(4):
            store_tile(scratch.rows, to + j * pitch, downwards, (0,), of_inputs(a[j], b[j], c[j], d[j]))


@bare_inline
def _multiply(tile_rows: Any, layer: Any, first: int, scratch: Scratch) -> int:
    """Fill `scratch.scales` [filter, slot, spot, lane] for some filters, and return how many those are."""
    channels, slots = layer.channels, FOUR[:SIDE_BY_SIDE]
    filters, pitch = times(tile_rows, SPOTS * channels), (SPOTS + 1) * LANES
    for spot in range(SPOTS):
        for slot in range(0, 4, SIDE_BY_SIDE):
            kernels, inputs = (first * SPOTS + spot) * channels, spot * _spot_pitch(layer) + slot * LANES
            sums = zero_tile(scratch.rows, filters, slots)
            for channel in range(channels):
                vectors = vectors_at(scratch.rows, inputs + channel * _GROUP, times(slots, LANES))
                sums = add_outer(sums, items_at(scratch.patches, kernels + channel, filters), vectors)
            to = spot * LANES + slot * pitch
            store_tile(scratch.scales, to, times(tile_rows, 4 * pitch), times(slots, pitch), sums)
    return len(tile_rows)


@bare_inline
def _outputs(products: np.ndarray, filter_in_tile: int, slot: int) -> Any:
    at, across = (4 * filter_in_tile + slot) * (SPOTS + 1) * LANES, times(FOUR, LANES)
    a = of_products(*vectors_at(products, at, across))
    b = of_products(*vectors_at(products, at + 4 * LANES, across))
    c = of_products(*vectors_at(products, at + 8 * LANES, across))
    d = of_products(*vectors_at(products, at + 12 * LANES, across))
    top_left, bottom_left = of_products(a[0], b[0], c[0], d[0])
    top_right, bottom_right = of_products(a[1], b[1], c[1], d[1])
    return top_left, top_right, bottom_left, bottom_right


@bare_inline
def _keep(layer: Any, outputs: Any, bias: Any, place: Any, values: np.ndarray, winners: np.ndarray) -> None:
    number, row, column = place
    rows, columns = layer.rows, layer.columns
    plane = layer.target + number * rows * columns * LANES
    if layer.kind == CONVOLUTION:
        output, winner = pool(outputs, bias)
        store(values, plane + (row * columns + column) * LANES, output)
        store(winners, plane + (row * columns + column) * LANES, winner)
        return
    for corner in range(4):
        y, x = 2 * row + corner // 2, 2 * column + corner % 2
        if y < rows and x < columns:
            output = outputs[corner] + bias
            store(
                values,
                plane + (y * columns + x) * LANES,
                where(output > 0, output, 0) if layer.rectifies else output,
            )


@bare_part
def _convolve_frame(
    layer: Any, weights: Any, values: np.ndarray, winners: np.ndarray, scratch: Scratch
) -> None:
    pools = layer.kind == CONVOLUTION
    columns = layer.columns if pools else (layer.columns + 1) // 2
    windows = columns * (layer.rows if pools else (layer.rows + 1) // 2)
    for start in range(0, windows, len(FOUR)):
        held = min(len(FOUR), windows - start)
        for slot in range(held):
            _transform_inputs(layer, (start + slot) // columns, (start + slot) % columns, slot, scratch)
        first = 0
        while first < layer.filters:
            left = layer.filters - first
            if takes_few(left):
                count = _multiply(FEW, layer, first, scratch)
            else:
                count = _multiply(MANY, layer, first, scratch)
            for slot in range(held):
                row, column = divmod(start + slot, columns)
                for k in range(min(count, left)):
                    bias = bias_of(weights, layer.bias, first + k)
                    _keep(
                        layer,
                        _outputs(scratch.scales, k, slot),
                        bias,
                        (first + k, row, column),
                        values,
                        winners,
                    )
            first += count


@pasted
def forward(layer: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch) -> None:
    _transform_kernels(
        layer, weights, layer.weight, (9 * layer.channels, np.intp(9), np.intp(1)), scratch.patches
    )
    for block in range(whole_vectors(samples)):
        frame(layer, batch.values[block], scratch.framed)
        _convolve_frame(layer, weights, batch.values[block], batch.winners[block], scratch)


@bare_inline
def _frame_winners(layer: Any, turned: Any, gradients: Any, winners: Any, framed: np.ndarray) -> None:
    """Put the gradient before pooling into the frame, which has zeros all around."""
    right, down = turned.channels * LANES, pitch_of(turned) * LANES
    for row in range(layer.rows):
        for number in range(layer.filters):
            source = layer.target + (number * layer.rows + row) * layer.columns * LANES
            at = framed_at(turned, number, 2 * row)
            for column in range(layer.columns):
                pull = load(gradients, source + column * LANES, LANES)
                winner = from_bytes(load(winners, source + column * LANES, LANES))
                for corner in range(4):
                    to = at + corner // 2 * down + (2 * column + corner % 2) * right
                    store(framed, to, where(winner == corner, pull, 0))


@bare_part
def to_inputs(
    layer: Any, turned: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch
) -> None:
    """Fill the gradient of the images: a convolution with each kernel reversed."""
    _transform_kernels(
        turned, weights, layer.weight + 8, (np.intp(9), 9 * layer.channels, np.intp(-1)), scratch.patches
    )
    scratch.framed[: frame_size(turned) * LANES] = 0
    for block in range(whole_vectors(samples)):
        gradients, winners = batch.gradients[block], batch.winners[block]
        if layer.kind == CONVOLUTION:
            _frame_winners(layer, turned, gradients, winners, scratch.framed)
        else:
            frame(turned, gradients, scratch.framed)
        _convolve_frame(turned, weights, gradients, winners, scratch)
