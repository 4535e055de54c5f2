"""Linear layers with ReLU, for small batches. Activations are [device, feature, sample].

At these sizes a general matrix product spends much of its time on packing. The samples are padded to whole
vectors, and the weights are read where they lie.
"""

from typing import Any

import numpy as np

from airfed.kernels.vectors import inline, item, leaf, like, load, store, total_of, where

LANES = 16
_ROWS = 6
"""Rows in a tile of sums: as many as fit the registers of AVX2."""


@inline
def _tile(a: Any, starts: Any, step: int, b: Any, at: int, pitch: int, depth: int) -> Any:
    """Return Σ_k a[start + k step] b[at + k pitch], a vector for each start."""
    p0, p1, p2, p3, p4, p5 = starts
    s0 = s1 = s2 = s3 = s4 = s5 = like(load(b, at, LANES), 0)
    for k in range(depth):
        v, q = load(b, at + k * pitch, LANES), k * step
        s0, s1, s2 = s0 + item(a, p0 + q) * v, s1 + item(a, p1 + q) * v, s2 + item(a, p2 + q) * v
        s3, s4, s5 = s3 + item(a, p3 + q) * v, s4 + item(a, p4 + q) * v, s5 + item(a, p5 + q) * v
    return s0, s1, s2, s3, s4, s5


@inline
def _starts(base: int, row: int, rows: int, pitch: int) -> Any:
    """Past the last row, that row is repeated."""
    first, left = base + row * pitch, rows - 1 - row
    return (
        first,
        first + min(1, left) * pitch,
        first + min(2, left) * pitch,
        first + min(3, left) * pitch,
        first + min(4, left) * pitch,
        first + min(5, left) * pitch,
    )


@leaf
def forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, rectify: bool, out: np.ndarray) -> None:
    """Fill `out` with weight x + bias, for a weight [device, output, input]."""
    devices, inputs, samples = x.shape
    outputs = weight.shape[1]
    for m in range(devices):
        for at in range(0, samples, LANES):
            for o in range(0, outputs, _ROWS):
                starts = _starts(m * outputs * inputs, o, outputs, inputs)
                for k, total in enumerate(
                    _tile(weight, starts, 1, x, m * inputs * samples + at, samples, inputs)
                ):
                    if o + k < outputs:
                        y = total + bias[m, o + k]
                        store(out, (m * outputs + o + k) * samples + at, where(y > 0, y, 0) if rectify else y)


@leaf
def to_inputs(
    x: np.ndarray, weight: np.ndarray, gradient: np.ndarray, rectified: bool, out: np.ndarray
) -> None:
    """Fill the gradient of x or, if x came from a ReLU, of what went into that."""
    devices, inputs, samples = x.shape
    outputs = weight.shape[1]
    for m in range(devices):
        for i in range(0, inputs, _ROWS):
            starts = _starts(m * outputs * inputs, i, inputs, 1)
            for at in range(0, samples, LANES):
                sums = _tile(weight, starts, inputs, gradient, m * outputs * samples + at, samples, outputs)
                for k, total in enumerate(sums):
                    if i + k < inputs:
                        to = (m * inputs + i + k) * samples + at
                        store(out, to, where(load(x, to, LANES) > 0, total, 0) if rectified else total)


@leaf
def to_weights(x: np.ndarray, gradient: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> None:
    """Fill the gradients of the weight and the bias."""
    devices, inputs, samples = x.shape
    outputs = weight.shape[1]
    turned, spare = np.zeros((samples, LANES), x.dtype), np.empty(LANES, x.dtype)
    for m in range(devices):
        for o in range(outputs):
            row = (m * outputs + o) * samples
            total = load(gradient, row, LANES)
            for at in range(LANES, samples, LANES):
                total = total + load(gradient, row + at, LANES)
            bias[m, o] = total_of(total)
        for i in range(0, inputs, LANES):
            width = min(LANES, inputs - i)
            for lane in range(width):
                for n in range(samples):
                    turned[n, lane] = item(x, (m * inputs + i + lane) * samples + n)
            for o in range(0, outputs, _ROWS):
                starts = _starts(m * outputs * samples, o, outputs, samples)
                for k, total in enumerate(_tile(gradient, starts, 1, turned, 0, LANES, samples)):
                    if o + k < outputs and width == LANES:
                        store(weight, (m * outputs + o + k) * inputs + i, total)
                    elif o + k < outputs:
                        store(spare, 0, total)
                        for lane in range(width):
                            weight[m, o + k, i + lane] = spare[lane]


@leaf
def cross_entropy(scores: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return each device's loss, summed with shares [device, sample]. Its gradient replaces the scores."""
    devices, classes, _ = scores.shape
    losses, batch = np.zeros(devices), labels.shape[1]
    for m in range(devices):
        for n in range(batch):
            top, total, own = scores[m, 0, n], 0.0, scores[m, labels[m, n], n]
            for c in range(1, classes):
                top = max(top, scores[m, c, n])
            for c in range(classes):
                scores[m, c, n] = np.exp(scores[m, c, n] - top)
                total += scores[m, c, n]
            losses[m] += shares[m, n] * (np.log(total) + top - own)
            for c in range(classes):
                scores[m, c, n] = shares[m, n] * (scores[m, c, n] / total - (c == labels[m, n]))
        scores[m, :, batch:] = 0
    return losses
