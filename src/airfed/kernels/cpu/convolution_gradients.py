"""The backward pass of the pooled convolution.

Only the winner of a pooling window has a gradient, so this pass visits one position in four. The winners
differ from sample to sample. So here each sample has a row of its own, in channels-last order, and a vector
runs along a patch of it. Both gradients are sums of scaled patches, of which a *strip* at a time is added up
in registers.
"""

from typing import Any

import numpy as np

from airfed.kernels.cpu import weight_gradient
from airfed.kernels.cpu.convolution import CACHED_VALUES, frame, frame_size, framed_at, pitch_of
from airfed.kernels.cpu.lanes import to_lanes, to_rows, whole_vectors
from airfed.kernels.cpu.layers import NO_BIAS, Batch, Scratch
from airfed.kernels.cpu.tiles import (
    EACH_LANE,
    LANE_NUMBERS,
    LANES,
    add_outer,
    add_tile,
    items_at,
    times,
    vectors_at,
    zero_tile,
)
from airfed.kernels.cpu.vectors import (
    bare_inline,
    bare_part,
    from_bytes,
    item,
    like,
    load,
    store,
    total_of,
    where,
)

_ONE = (0,)
_LONG, _MIDDLE, _SHORT = tuple(range(9)), tuple(range(5)), tuple(range(3))
"""The strips of the weight's gradient. One of them fits the usual kernels with nothing to spare."""
_EVEN = tuple(range(8))
"""It and the long one serve the images' gradient. With fewer sums, each would wait for its last term."""


@bare_inline
def _row_pitch(layer: Any) -> int:
    """An odd number of vectors, so that the samples' rows do not compete for the same sets of the cache."""
    return ((whole_vectors(frame_size(layer)) + 1) | 1) * LANES


@bare_part
def _find_patch_offsets(rows: int, values: int, pitch: int, strip: int, offsets: np.ndarray) -> int:
    """Note the offset of each vector of a patch, and return their number, rounded up to whole strips."""
    run = whole_vectors(values)
    vectors = (rows * run + strip - 1) // strip * strip
    for v in range(vectors):
        offsets[v] = v // run * pitch + v % run * LANES if v < rows * run else 0
    return vectors


@bare_part
def _list_winners(layer: Any, batch: Batch, block: int, held: int, steps: Any, scratch: Scratch) -> None:
    """Fill `places` and `scales` as [window, filter, lane]. `steps` say how far each index moves a place."""
    per_lane, per_row, per_column, per_filter, down, right = steps
    gradients, winners = batch.gradients[block], batch.winners[block]
    filters, rows, columns = layer.filters, layer.rows, layer.columns
    lanes = load(LANE_NUMBERS, 0, LANES)
    source = layer.target
    for number in range(filters):
        for row in range(rows):
            for column in range(columns):
                winner = from_bytes(load(winners, source, LANES))
                corner = lanes * per_lane + (row * per_row + column * per_column + number * per_filter)
                place = corner + where(winner > 1, like(lanes, down), 0)
                place = where((winner & 1) > 0, place + right, place)
                is_active = (winner > -1) & (lanes < held)
                target = ((row * columns + column) * filters + number) * LANES
                store(scratch.places, target, place)
                store(scratch.scales, target, where(is_active, load(gradients, source, LANES), 0))
                source += LANES


@bare_inline
def _add_image_patches(strip: Any, layer: Any, held: int, vectors: int, scratch: Scratch) -> None:
    """Add a block's patches to `scratch.patches` [filter, vector, lane]."""
    filters, windows = layer.filters, layer.rows * layer.columns
    # The next window of a row needs two more columns of each sample.
    group = max(1, CACHED_VALUES // (LANES * 2 * layer.channels * (layer.tall + 1)) - 1)
    for first in range(0, windows, group):
        for v in range(0, vectors, len(strip)):
            offsets = items_at(scratch.offsets, v, strip)
            for number in range(filters):
                sums = zero_tile(scratch.rows, _ONE, strip)
                for window in range(first, min(first + group, windows)):
                    start = (window * filters + number) * LANES
                    for k in range(start, start + held):
                        patch = vectors_at(scratch.rows, item(scratch.places, k), offsets)
                        sums = add_outer(sums, (item(scratch.scales, k),), patch)
                add_tile(scratch.patches, (number * vectors + v) * LANES, _ONE, times(strip, LANES), sums)


@bare_inline
def _add_to_bias(layer: Any, scales: np.ndarray, sums: np.ndarray) -> None:
    for number in range(layer.filters):
        total = load(scales, number * LANES, LANES)
        for window in range(1, layer.rows * layer.columns):
            total = total + load(scales, (window * layer.filters + number) * LANES, LANES)
        sums[layer.bias + number] += total_of(total)


@bare_part
def to_weights(layer: Any, batch: Batch, samples: int, scratch: Scratch, sums: np.ndarray) -> None:
    """Add the gradients of the weight and the bias to their places in `sums`."""
    if weight_gradient.suits(layer):
        weight_gradient.to_weights(layer, batch, samples, scratch, sums)
        return
    channels, pitch, row_pitch = layer.channels, pitch_of(layer), _row_pitch(layer)
    run = whole_vectors(layer.wide * channels)
    needed = layer.tall * run
    strip = len(_SHORT) if needed in (1, 2, 3, 6) else len(_MIDDLE) if needed % 5 == 0 else len(_LONG)
    vectors = _find_patch_offsets(layer.tall, layer.wide * channels, pitch, strip, scratch.offsets)
    scratch.patches[: layer.filters * vectors * LANES] = 0

    for block in range(whole_vectors(samples)):
        held = min(LANES, samples - block * LANES)
        frame(layer, batch.values[block], scratch.framed)
        to_rows(scratch.framed, 0, frame_size(layer), scratch.rows, 0, row_pitch)
        _list_winners(
            layer, batch, block, held, (row_pitch, 2 * pitch, 2 * channels, 0, pitch, channels), scratch
        )
        if strip == len(_SHORT):
            _add_image_patches(_SHORT, layer, held, vectors, scratch)
        elif strip == len(_MIDDLE):
            _add_image_patches(_MIDDLE, layer, held, vectors, scratch)
        else:
            _add_image_patches(_LONG, layer, held, vectors, scratch)
        if layer.bias != NO_BIAS:
            _add_to_bias(layer, scratch.scales, sums)

    target = np.uintp(layer.weight)
    for number in range(layer.filters):
        for channel in range(channels):
            for i in range(layer.tall):
                source = (number * vectors + i * run) * LANES + channel
                for j in range(layer.wide):
                    sums[target] += item(scratch.patches, source + j * channels)
                    target += np.uintp(1)


@bare_part
def _shift_kernels(layer: Any, weights: np.ndarray, vectors: int, strip: int, scratch: Scratch) -> None:
    """Lay each kernel out within a whole window's patch, once for each winner.

    `scratch.patches` becomes [strip, filter, winner, vector, lane].
    """
    channels, padded = layer.channels, scratch.spare
    run = whole_vectors((layer.wide + 1) * channels)
    pitch = run * LANES + channels
    padded[: (layer.tall + 2) * pitch] = 0
    source = layer.weight
    for number in range(layer.filters):
        for channel in range(channels):
            for i in range(1, layer.tall + 1):
                for j in range(1, layer.wide + 1):
                    padded[np.uintp(i * pitch + j * channels + channel)] = item(weights, source)
                    source += 1
        row = along = 0
        for v in range(vectors):
            target = ((v // strip * layer.filters + number) * 4 * strip + v % strip) * LANES
            for winner in range(4):
                at = (row + 1 - winner // 2) * pitch + (1 - winner % 2) * channels + along * LANES
                # Past the patch, the strip is filled from the top row, which holds zeros.
                vector = load(padded, at if row <= layer.tall else 0, LANES)
                store(scratch.patches, target + winner * strip * LANES, vector)
            row, along = (row + 1, 0) if along + 1 == run else (row, along + 1)


@bare_inline
def _add_kernel_patches(strip: Any, layer: Any, held: int, vectors: int, scratch: Scratch) -> None:
    """Add to each sample's row. All filters of a window are summed in registers first."""
    filters, rows, columns = layer.filters, layer.rows, layer.columns
    right, down, row_pitch = 2 * layer.channels, 2 * pitch_of(layer), _row_pitch(layer)
    packed = times(strip, LANES)
    group = max(16, CACHED_VALUES // (4 * len(packed) * LANES))
    for v in range(0, vectors, len(packed)):
        offsets = items_at(scratch.offsets, v, strip)
        kernels = scratch.patches[v * filters * 4 * LANES :]
        for first in range(0, filters, group):
            count = min(group, filters - first)
            for row in range(rows):
                for column in range(columns):
                    start = ((row * columns + column) * filters + first) * LANES
                    for lane in range(held):
                        sums = zero_tile(kernels, _ONE, packed)
                        for number in range(count):
                            k = start + number * LANES + lane
                            patch = vectors_at(kernels, item(scratch.places, k), packed)
                            sums = add_outer(sums, (item(scratch.scales, k),), patch)
                        corner = lane * row_pitch + row * down + column * right
                        add_tile(scratch.rows, corner, _ONE, offsets, sums)


@bare_part
def to_inputs(layer: Any, weights: np.ndarray, batch: Batch, samples: int, scratch: Scratch) -> None:
    """Fill the gradient of the images."""
    channels, row_pitch = layer.channels, _row_pitch(layer)
    patch_width = (layer.wide + 1) * channels
    needed = (layer.tall + 1) * whole_vectors(patch_width)
    strip = len(_LONG) if -needed % len(_LONG) < -needed % len(_EVEN) else len(_EVEN)
    vectors = _find_patch_offsets(layer.tall + 1, patch_width, pitch_of(layer), strip, scratch.offsets)
    _shift_kernels(layer, weights, vectors, strip, scratch)
    size = strip * LANES

    for block in range(whole_vectors(samples)):
        held = min(LANES, samples - block * LANES)
        _list_winners(layer, batch, block, held, (0, 0, 0, 4 * size, 2 * size, size), scratch)
        scratch.rows[: LANES * row_pitch] = 0
        if strip == len(_LONG):
            _add_kernel_patches(_LONG, layer, held, vectors, scratch)
        else:
            _add_kernel_patches(_EVEN, layer, held, vectors, scratch)
        to_lanes(scratch.rows, times(EACH_LANE, row_pitch), frame_size(layer), scratch.framed, 0)
        _unframe(layer, scratch.framed, batch.gradients[block])


@bare_inline
def _unframe(layer: Any, framed: np.ndarray, block: np.ndarray) -> None:
    width, step = layer.width, layer.channels * LANES
    for row in range(layer.height):
        for channel in range(layer.channels):
            source = framed_at(layer, channel, row)
            target = layer.source + (channel * layer.height + row) * width * LANES
            for column in range(width):
                store(block, target + column * LANES, load(framed, source + column * step, LANES))
