"""BatchNorm of values [pixel, channel] in training, and its gradients."""

from typing import Any

import numpy as np
from numpy import float32 as f32

from airfed.kernels.cpu.tiles import LANES
from airfed.kernels.cpu.vectors import inline, leaf, like, load, store

_PIXELS = 64
"""Summed at a time in float32. Their sums are added in float64."""


@inline
def _means(factors: np.ndarray, shifts: np.ndarray, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return [2, channel]: the means of f and of f × (value - centre), where f is factor - shift."""
    pixels, channels = values.shape
    part, means = np.empty(2 * channels, f32), np.zeros((2, channels))
    for first in range(0, pixels, _PIXELS):
        end = min(first + _PIXELS, pixels) * channels
        for c in range(0, channels, LANES):
            shift, centre = load(shifts, c, LANES), load(centres, c, LANES)
            plain = products = like(centre, 0)
            for at in range(first * channels + c, end, channels):
                factor = load(factors, at, LANES) - shift
                plain, products = plain + factor, products + factor * (load(values, at, LANES) - centre)
            store(part, c, plain)
            store(part, channels + c, products)
        for c in range(channels):
            means[0, c] += part[c] * (1 / pixels)
            means[1, c] += part[channels + c] * (1 / pixels)
    return means


@leaf
def normalise(
    values: Any, weight: Any, bias: Any, running: Any, momentum: float, epsilon: float, out: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `out`, move the `running` means and variances, and return the means and the inverse deviations."""
    pixels, channels = values.shape
    # Squares around a value near the mean lose no digits, and a few pixels give one.
    centres = np.zeros(channels, f32)
    for k in range(8):
        for c in range(channels):
            centres[c] += values[k * (pixels - 1) // 7, c] / f32(8)
    gaps, squares = _means(values, centres, values, centres)
    inverses, scales = np.empty(channels, f32), np.empty(channels, f32)
    running_means, running_variances = running
    for c in range(channels):
        mean, variance = centres[c] + gaps[c], abs(squares[c] - gaps[c] ** 2)
        centres[c], inverses[c] = mean, 1 / np.sqrt(variance + epsilon)
        scales[c] = weight[c] * inverses[c]
        running_means[c] += momentum * (mean - running_means[c])
        running_variances[c] += momentum * (variance * pixels / (pixels - 1) - running_variances[c])
    for pixel in range(0, pixels * channels, channels):
        for c in range(0, channels, LANES):
            centred = load(values, pixel + c, LANES) - load(centres, c, LANES)
            store(out, pixel + c, centred * load(scales, c, LANES) + load(bias, c, LANES))
    return centres, inverses


@leaf
def backward_pass(gradient: Any, values: Any, weight: Any, means: Any, inverses: Any, out: Any) -> Any:
    """Fill `out` with the gradient of the values, and return those of the weight and the bias.

    `inverses` are those of the channels' deviations.
    """
    pixels, channels = values.shape
    pulls, products = _means(gradient, np.zeros(channels, f32), values, means)
    scales, slopes, offsets, to_weight, to_bias = [np.empty(channels, f32) for _ in range(5)]
    for c in range(channels):
        scales[c], slopes[c], offsets[c] = weight[c] * inverses[c], products[c] * inverses[c] ** 2, pulls[c]
        to_weight[c], to_bias[c] = pixels * products[c] * inverses[c], pixels * pulls[c]
    for pixel in range(0, pixels * channels, channels):
        for c in range(0, channels, LANES):
            centred = load(values, pixel + c, LANES) - load(means, c, LANES)
            through_moments = centred * load(slopes, c, LANES) + load(offsets, c, LANES)
            pull = load(gradient, pixel + c, LANES) - through_moments
            store(out, pixel + c, pull * load(scales, c, LANES))
    return to_weight, to_bias
