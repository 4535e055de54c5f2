"""A classifier of pooled convolutions and linear layers, trained by our kernels alone.

With a small batch, autograd's fixed costs and general matrix products would take a third of the time.
"""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from torch import nn

from airfed.kernels import dense
from airfed.training import pooled_convolution

BATCHES = range(12, 257)
"""Fewer samples would leave the vectors empty, and for more the fixed costs do not matter."""


def fits(layers: Sequence[nn.Module]) -> bool:
    """Tell whether the layers after the convolutions are linear ones with ReLU between them."""
    linear = all(isinstance(one, nn.Linear | nn.Conv2d) and one.bias is not None for one in layers[::2])
    return linear and len(layers) % 2 == 1 and all(isinstance(one, nn.ReLU) for one in layers[1::2])


def gradients(
    paddings: Sequence[int],
    weights: Sequence[np.ndarray],
    inputs: Float[np.ndarray, "device batch ..."],
    labels: Int[np.ndarray, "device batch"],
    shares: Float[np.ndarray, "device batch"],
) -> tuple[Float[np.ndarray, " device"], list[np.ndarray]]:
    """Return the cross-entropy, summed with `shares`, and its gradient for each weight and bias."""
    pairs = list(zip(weights[::2], weights[1::2], strict=True))
    x, passes = np.moveaxis(inputs, 2, -1) if paddings else inputs, []
    for padding, (weight, bias) in zip(paddings, pairs, strict=False):
        x, saved = pooled_convolution.forward(x, weight, bias, padding)
        passes.append(saved)
    devices, batch, *shape = (x := np.moveaxis(x, -1, 2) if paddings else x).shape
    samples = -(-batch // dense.LANES) * dense.LANES
    by_feature = np.empty((devices, *shape, samples), x.dtype)
    by_feature[..., :batch], by_feature[..., batch:] = np.moveaxis(x, 1, -1), 0
    layers, linear = [by_feature.reshape(devices, math.prod(shape), samples)], pairs[len(paddings) :]
    for weight, bias in linear:
        out = np.empty((*bias.shape, samples), x.dtype)
        dense.forward(layers[-1], weight.reshape(*bias.shape, -1), bias, len(layers) < len(linear), out)
        layers.append(out)
    gradient, found = layers.pop(), []
    losses = dense.cross_entropy(gradient, labels, np.ascontiguousarray(shares))
    for weight, bias in reversed(linear):
        x, to_weight, to_bias = layers.pop(), np.empty_like(weight), np.empty_like(bias)
        dense.to_weights(x, gradient, to_weight.reshape(*bias.shape, -1), to_bias)
        found += [to_bias, to_weight]
        if layers or passes:
            onward, gradient = gradient, np.empty_like(x)
            dense.to_inputs(x, weight.reshape(*bias.shape, -1), onward, bool(layers), gradient)
    if passes:
        gradient = gradient.reshape(by_feature.shape)[..., :batch].transpose(0, 4, 2, 3, 1)
    while passes:
        gradient, to_weight, to_bias = pooled_convolution.backward(passes.pop(), gradient, bool(passes))
        found += [to_bias, to_weight]
    return losses, found[::-1]
