"""A convolution, 2×2 max pooling and ReLU in one pass, for images in channels-last memory.

The unpooled activations are never stored: the backward pass needs only each window's winner.

Images are [device, sample, row, column, channel] and weights [device, output, channel, row, column].
"""

from typing import Any

import numpy as np

from airfed.kernels.vectors import inline, item, leaf, like, load, store, where

LANES = 8


@inline
def _copy(source: np.ndarray, start: int, target: np.ndarray, at: int, count: int) -> None:
    whole = count - count % LANES
    for i in range(0, whole, LANES):
        store(target, at + i, load(source, start + i, LANES))
    for i in range(whole, count):
        target.flat[at + i] = item(source, start + i)


@leaf
def frame(images: np.ndarray, first: int, count: int, padding: int, frames: np.ndarray, inward: bool) -> None:
    """Copy images into the middle of their zero-padded frames, or back."""
    _, _, rows, columns, channels = images.shape
    line, pitch = columns * channels, (columns + 2 * padding) * channels
    if padding == 0:
        rows, line = 1, rows * line
    for n in range(count):
        for row in range(rows):
            outer = ((first + n) * rows + row) * line
            inner = n * frames.shape[1] + (row + padding) * pitch + padding * channels
            if inward:
                _copy(images, outer, frames, inner, line)
            else:
                _copy(frames, inner, images, outer, line)


@inline
def blank_frames(images: np.ndarray, padding: int, count: int) -> np.ndarray:
    _, _, rows, columns, channels = images.shape
    return np.zeros((count, (rows + 2 * padding) * (columns + 2 * padding) * channels + LANES), images.dtype)


@inline
def _pool(a: Any, b: Any, c: Any, d: Any, bias: Any) -> Any:
    """Return a window's output, and its winner (0 to 3) or -1. The first of equals wins, as in PyTorch."""
    top, bottom = where(b > a, b, a), where(d > c, d, c)
    upper, lower = where(b > a, like(a, 1), 0), where(d > c, like(a, 3), 2)
    best = where(bottom > top, bottom, top) + bias
    return where(best > 0, best, 0), where(best > 0, where(bottom > top, lower, upper), -1)


@leaf
def forward(
    images: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    padding: int,
    out: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Fill `out`, and `winners` (of the same shape) for the backward pass."""
    devices, samples, _, width, channels = images.shape
    _, outputs, _, tall, wide = weight.shape
    rows, columns = out.shape[2], out.shape[3]
    pitch, taps, tiles = (width + 2 * padding) * channels, tall * wide * channels, -(-outputs // LANES)
    offsets = np.array([i * pitch + j for i in range(tall) for j in range(wide * channels)])
    packed, shift = np.zeros((tiles, taps, LANES), images.dtype), np.zeros(tiles * LANES, images.dtype)
    # Two samples at a time make eight independent sums, which hide the latency of a multiply-add.
    x, size = blank_frames(images, padding, 2), rows * columns * outputs
    y, other = np.empty((4, size + LANES), images.dtype), x.shape[1]
    for m in range(devices):
        shift[:outputs] = bias[m]
        for o, c, i, j in np.ndindex(weight.shape[1:]):
            packed[o // LANES, (i * wide + j) * channels + c, o % LANES] = weight[m, o, c, i, j]
        for first in range(m * samples, (m + 1) * samples, 2):
            count = min(2, (m + 1) * samples - first)
            frame(images, first, count, padding, x, True)
            for row, column, tile in np.ndindex(rows, columns, tiles):
                offset = load(shift, tile * LANES, LANES)
                a = b = c0 = d = e = f = g = h = like(offset, 0)
                corner = 2 * (row * pitch + column * channels)
                for tap in range(taps):
                    w, p = load(packed, (tile * taps + tap) * LANES, LANES), corner + item(offsets, tap)
                    a, b = a + w * item(x, p), b + w * item(x, p + channels)
                    c0, d = c0 + w * item(x, p + pitch), d + w * item(x, p + pitch + channels)
                    p += other
                    e, f = e + w * item(x, p), f + w * item(x, p + channels)
                    g, h = g + w * item(x, p + pitch), h + w * item(x, p + pitch + channels)
                # Lanes past the last output spill into the next pixel, which is written later.
                at = (row * columns + column) * outputs + tile * LANES
                pooled = _pool(a, b, c0, d, offset) + _pool(e, f, g, h, offset)
                for plane in range(4):
                    store(y, plane * y.shape[1] + at, pooled[plane])
            for n in range(count):
                _copy(y, 2 * n * y.shape[1], out, (first + n) * size, size)
                _copy(y, (2 * n + 1) * y.shape[1], winners, (first + n) * size, size)
