"""Linear layers with ReLU, for small batches.

At these sizes a general matrix product spends much of its time on packing. Here the weights are read in
place.
"""

from typing import Any, NamedTuple

import numpy as np

from airfed.kernels.cpu.convolution import bias_of
from airfed.kernels.cpu.lanes import to_rows, whole_vectors
from airfed.kernels.cpu.layers import NO_BIAS, Batch, Scratch
from airfed.kernels.cpu.tiles import (
    HAS_WIDE_REGISTERS,
    LANES,
    add_outer,
    add_tile,
    items_at,
    store_tile,
    times,
    vectors_at,
    zero_tile,
)
from airfed.kernels.cpu.vectors import bare_inline, bare_part, like, load, store, total_of, where

_ROWS = tuple(range(8 if HAS_WIDE_REGISTERS else 6))
"""The rows of a tile, which has two columns."""
_DEPTH = 128
"""Terms that are summed at a time, so that their vectors stay in the first-level cache."""


class _Matrix(NamedTuple):
    """Where a matrix is stored in a flat array."""

    start: int
    down: int
    right: int


@bare_inline
def _add_tile(sums: Any, rows_left: int, out: np.ndarray, at: int, down: int, pair: Any, spare: Any) -> None:
    if rows_left >= len(_ROWS):
        add_tile(out, at, times(_ROWS, down), pair, sums)
        return
    store_tile(spare, 0, times(_ROWS, 2 * LANES), (0, LANES), sums)
    for row in range(rows_left):
        add_tile(out, at + row * down, (0,), pair, vectors_at(spare, 2 * row * LANES, (0, LANES)))


@bare_inline
def _add_terms(
    sums: Any, a: Any, a_at: int, a_steps: Any, b: Any, b_at: int, b_steps: Any, terms: int
) -> Any:
    rows, pair = times(_ROWS, a_steps.down), (0, b_steps.right)
    for k in range(terms):
        numbers = items_at(a, a_at + k * a_steps.right, rows)
        sums = add_outer(sums, numbers, vectors_at(b, b_at + k * b_steps.down, pair))
    return sums


@bare_part
def _add_product(
    weights: Any, weight: Any, blocks: Any, source: Any, target: Any, shape: Any, spare: Any
) -> None:
    """Add weight × source to target. Both are stored in `blocks`, and their columns are vectors."""
    rows, depth, columns = shape
    for first in range(0, depth, _DEPTH):
        terms = min(_DEPTH, depth - first)
        for row in range(0, rows, len(_ROWS)):
            a_at = weight.start + row * weight.down + first * weight.right
            for column in range(0, columns, 2):
                b_at = source.start + first * source.down + column * source.right
                sums = zero_tile(weights, _ROWS, (0, 1))
                sums = _add_terms(sums, weights, a_at, weight, blocks, b_at, source, terms)
                at = target.start + row * target.down + column * target.right
                _add_tile(sums, rows - row, blocks, at, target.down, (0, target.right), spare)


@bare_inline
def _paired_blocks(samples: int) -> int:
    return (whole_vectors(samples) + 1) // 2 * 2


@bare_part
def forward(layer: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch) -> None:
    values, blocks, size = batch.values, _paired_blocks(samples), batch.values.shape[1]
    zero = like(load(values, 0, LANES), 0)
    for block in range(blocks):
        for output in range(layer.outputs):
            store(
                values,
                block * size + layer.target + output * LANES,
                zero + bias_of(weights, layer.bias, output),
            )
    weight = _Matrix(layer.weight, layer.inputs, 1)
    source, target = _Matrix(layer.source, LANES, size), _Matrix(layer.target, LANES, size)
    _add_product(
        weights, weight, values, source, target, (layer.outputs, layer.inputs, blocks), scratch.spare
    )
    if layer.rectifies:
        _keep_where_positive(layer, values, values, blocks)


@bare_inline
def _keep_where_positive(layer: Any, values: np.ndarray, kept: np.ndarray, blocks: int) -> None:
    for block in range(blocks):
        start = block * values.shape[1] + layer.target
        for at in range(start, start + layer.outputs * LANES, LANES):
            store(kept, at, where(load(values, at, LANES) > 0, load(kept, at, LANES), 0))


@bare_part
def through_relu(layer: Any, batch: Batch, samples: int) -> None:
    """Turn the gradient of the output into that of the product. It comes before the other two."""
    if layer.rectifies:
        _keep_where_positive(layer, batch.values, batch.gradients, _paired_blocks(samples))


@bare_part
def to_inputs(layer: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch) -> None:
    gradients, blocks, size = batch.gradients, _paired_blocks(samples), batch.gradients.shape[1]
    for block in range(blocks):
        gradients[block, layer.source : layer.source + layer.inputs * LANES] = 0
    turned = _Matrix(layer.weight, 1, layer.inputs)
    source, target = _Matrix(layer.target, LANES, size), _Matrix(layer.source, LANES, size)
    _add_product(
        weights, turned, gradients, source, target, (layer.inputs, layer.outputs, blocks), scratch.spare
    )


@bare_part
def to_weights(layer: Any, batch: Batch, samples: int, scratch: Scratch, sums: np.ndarray) -> None:
    """Add the gradients of the weight and the bias to their places in `sums`."""
    inputs, outputs, blocks = layer.inputs, layer.outputs, whole_vectors(samples)
    gradients, rows, size = batch.gradients, scratch.rows, batch.gradients.shape[1]
    pitch = ((whole_vectors(inputs) + 2) | 1) * LANES
    for block in range(blocks):
        to_rows(batch.values[block], layer.source, inputs, rows, block * LANES * pitch, pitch)
    for sample in range(samples):
        # A tile that reaches past the end of a weight's row thus adds zeros to the next.
        rows[sample * pitch + inputs : (sample + 1) * pitch] = 0

    gradient, sample_rows = _Matrix(layer.target, LANES, 1), _Matrix(0, pitch, LANES)
    for first in range(0, inputs, _DEPTH):
        for output in range(0, outputs, len(_ROWS)):
            for column in range(first, min(first + _DEPTH, inputs), 2 * LANES):
                tile = zero_tile(sums, _ROWS, (0, 1))
                for block in range(blocks):
                    a_at = block * size + gradient.start + output * LANES
                    b_at = block * LANES * pitch + column
                    held = min(LANES, samples - block * LANES)
                    tile = _add_terms(tile, gradients, a_at, gradient, rows, b_at, sample_rows, held)
                at = layer.weight + output * inputs + column
                _add_tile(tile, outputs - output, sums, at, inputs, (0, LANES), scratch.spare)

    if layer.bias != NO_BIAS:
        for output in range(outputs):
            total = load(gradients, layer.target + output * LANES, LANES)
            for block in range(1, blocks):
                total = total + load(gradients, block * size + layer.target + output * LANES, LANES)
            sums[layer.bias + output] += total_of(total)
