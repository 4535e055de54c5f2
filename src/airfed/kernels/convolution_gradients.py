"""The backward pass of the pooled convolution.

Only the winner of a pooling window has a gradient, and only if it is positive. So this pass visits about one
position in eight. Both gradients are sums of scaled patches, which one routine adds up in registers.
"""

from typing import Any

import numpy as np

from airfed.kernels.convolution import LANES, blank_frames, frame
from airfed.kernels.vectors import inline, item, leaf, like, load, store, summing_leaf

_STRIP = 5
"""Vectors of a patch that are held in registers at a time."""
_BLOCK_VALUES = 4_000
"""Input values that are worked on at a time, so that they stay in the first-level cache."""


@inline
def _add_patches(
    source: Any, strip: Any, at: Any, scale: Any, begin: int, end: int, out: Any, to: int, places: Any
) -> None:
    """Add one strip of the patches of `source` that start at at[begin:end], scaled, to `out`."""
    s0, s1, s2, s3, s4 = strip
    a = b = c = d = e = like(load(out, to, LANES), 0)
    for n in range(begin, end):
        p, g = item(at, n), item(scale, n)
        a, b = a + g * load(source, p + s0, LANES), b + g * load(source, p + s1, LANES)
        c, d = c + g * load(source, p + s2, LANES), d + g * load(source, p + s3, LANES)
        e = e + g * load(source, p + s4, LANES)
    for k, total in enumerate((a, b, c, d, e)):
        store(out, to + places[k], load(out, to + places[k], LANES) + total)


@inline
def _strip(offsets: np.ndarray, v: int) -> Any:
    return (
        item(offsets, v),
        item(offsets, v + 1),
        item(offsets, v + 2),
        item(offsets, v + 3),
        item(offsets, v + 4),
    )


@inline
def _packed(v: int) -> Any:
    return v * LANES, (v + 1) * LANES, (v + 2) * LANES, (v + 3) * LANES, (v + 4) * LANES


@inline
def _patch_offsets(rows: int, values: int, pitch: int) -> tuple[np.ndarray, int]:
    """Return where each vector of a patch lies, in whole strips, and the padded length of its rows."""
    run = -(-values // LANES)
    offsets = np.zeros(-(-rows * run // _STRIP) * _STRIP, np.intp)
    for v in range(rows * run):
        offsets[v] = v // run * pitch + v % run * LANES
    return offsets, run * LANES


@inline
def _corners(samples: int, frame_size: int, rows: int, columns: int, pitch: int, channels: int) -> np.ndarray:
    """Return where each pooling window of a block of frames starts."""
    corners = np.empty((samples, rows, columns), np.intp)
    for n, row, column in np.ndindex(corners.shape):
        corners[n, row, column] = n * frame_size + 2 * (row * pitch + column * channels)
    return corners


@leaf
def to_weights(
    images: np.ndarray,
    padding: int,
    winners: np.ndarray,
    gradient: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
) -> None:
    """Fill the gradients of the weight and the bias."""
    devices, samples, _, width, channels = images.shape
    _, outputs, _, tall, wide = weight.shape
    rows, columns, pitch = winners.shape[2], winners.shape[3], (width + 2 * padding) * channels
    offsets, run = _patch_offsets(tall, wide * channels, pitch)
    block = min(samples, max(1, _BLOCK_VALUES // images[0, 0].size))
    x, sums = blank_frames(images, padding, block), np.empty((outputs, len(offsets) * LANES), images.dtype)
    corners = _corners(block, x.shape[1], rows, columns, pitch, channels)
    shifts = np.array([0, 0, channels, pitch, pitch + channels])
    at, scale = np.empty(corners.size, np.intp), np.empty(corners.size, images.dtype)
    for m in range(devices):
        sums[:], bias[m] = 0, 0
        for first in range(m * samples, (m + 1) * samples, block):
            held = min(block, (m + 1) * samples - first)
            frame(images, first, held, padding, x, True)
            for o in range(outputs):
                count, source = np.uintp(0), first * rows * columns * outputs + o
                for k in range(held * rows * columns):
                    winner = np.intp(item(winners, source + k * outputs))
                    at[count] = item(corners, k) + item(shifts, winner + 1)
                    scale[count] = item(gradient, source + k * outputs)
                    count += np.uintp(winner >= 0)
                bias[m, o] += _total(scale, np.intp(count))
                for v in range(0, len(offsets), _STRIP):
                    _add_patches(
                        x,
                        _strip(offsets, v),
                        at,
                        scale,
                        0,
                        np.intp(count),
                        sums,
                        o * sums.shape[1],
                        _packed(v),
                    )
        for o, c, i, j in np.ndindex(weight.shape[1:]):
            weight[m, o, c, i, j] = sums[o, i * run + j * channels + c]


@summing_leaf
def _total(values: np.ndarray, count: int) -> Any:
    total = values.dtype.type(0)
    for n in range(count):
        total += item(values, n)
    return total


@leaf
def to_images(
    weight: np.ndarray, padding: int, winners: np.ndarray, gradient: np.ndarray, images: np.ndarray
) -> None:
    """Fill the gradient of the images.

    Each kernel is laid out four times within the patch that a whole window covers. So all outputs of a window
    are summed in registers, and memory is written once.
    """
    devices, samples, _, width, channels = images.shape
    _, outputs, _, tall, wide = weight.shape
    rows, columns, pitch = winners.shape[2], winners.shape[3], (width + 2 * padding) * channels
    offsets, run = _patch_offsets(tall + 1, (wide + 1) * channels, pitch)
    block, strip = min(samples, max(1, _BLOCK_VALUES // images[0, 0].size)), _STRIP * LANES
    # One strip of all kernels lies together, and stays in the cache while all windows use it.
    shifted = np.zeros((len(offsets) // _STRIP, outputs, 4, strip), images.dtype)
    dx = blank_frames(images, padding, block)
    corners = _corners(block, dx.shape[1], rows, columns, pitch, channels)
    at, scale = np.empty(corners.size * outputs, np.intp), np.empty(corners.size * outputs, images.dtype)
    ends = np.zeros(corners.size + 1, np.intp)
    for m in range(devices):
        for c, i, j, winner in np.ndindex(channels, tall, wide, 4):
            part, place = divmod((i + winner // 2) * run + (j + winner % 2) * channels + c, strip)
            for o in range(outputs):
                shifted[part, o, winner, place] = weight[m, o, c, i, j]
        for first in range(m * samples, (m + 1) * samples, block):
            held, count = min(block, (m + 1) * samples - first), np.uintp(0)
            for k in range(held * rows * columns):
                source = (first * rows * columns + k) * outputs
                for o in range(outputs):
                    winner = np.intp(item(winners, source + o))
                    at[count], scale[count] = (4 * o + winner) * strip, item(gradient, source + o)
                    count += np.uintp(winner >= 0)
                ends[k + 1] = count
            dx[:] = 0
            for part in range(len(shifted)):
                kernels, places = shifted[part], _strip(offsets, part * _STRIP)
                for k in range(held * rows * columns):
                    _add_patches(
                        kernels,
                        _packed(0),
                        at,
                        scale,
                        item(ends, k),
                        item(ends, k + 1),
                        dx,
                        item(corners, k),
                        places,
                    )
            frame(images, first, held, padding, dx, False)
