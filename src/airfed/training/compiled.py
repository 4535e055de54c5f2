"""A classifier of pooled convolutions and linear layers, trained by our kernels alone.

With a small batch, autograd's fixed costs and general matrix products would take a third of the time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from torch import nn

from airfed.kernels import dense
from airfed.training import pooled_convolution

BATCHES = range(12, 257)
"""Fewer samples would leave the vectors empty, and for more the fixed costs do not matter."""

Features = Float[np.ndarray, "device feature lane"]
"""The linear kernels work across samples, so the batch comes last, padded to whole vectors."""


class Layer(NamedTuple):
    """A layer's weight and bias for each device, or their gradients."""

    weight: np.ndarray
    bias: np.ndarray

    @property
    def matrix(self) -> Float[np.ndarray, "device output input"]:
        """The weight as a linear layer's, even if it is a convolution's that covers its input."""
        return self.weight.reshape(*self.bias.shape, -1)


def fits(layers: Sequence[nn.Module]) -> bool:
    """Tell whether the layers after the convolutions are linear ones with ReLU between them."""
    are_linear = all(isinstance(one, nn.Linear | nn.Conv2d) and one.bias is not None for one in layers[::2])
    are_relu = all(isinstance(one, nn.ReLU) for one in layers[1::2])
    ends_linear = len(layers) % 2 == 1
    return are_linear and are_relu and ends_linear


def gradients(
    paddings: Sequence[int],
    weights: Sequence[np.ndarray],
    inputs: Float[np.ndarray, "device batch ..."],
    labels: Int[np.ndarray, "device batch"],
    shares: Float[np.ndarray, "device batch"],
) -> tuple[Float[np.ndarray, " device"], list[np.ndarray]]:
    """Return the cross-entropy, summed with `shares`, and its gradient for each weight and bias.

    There is a padding for each convolution. The linear layers follow them.
    """
    layers = [Layer(weight, bias) for weight, bias in zip(weights[::2], weights[1::2], strict=True)]
    convolutions, linear = layers[: len(paddings)], layers[len(paddings) :]

    images, passes = _convolve(convolutions, paddings, inputs)
    *seen, scores = _apply_linear(linear, _as_features(images))
    # This turns the scores into their gradient.
    losses = dense.cross_entropy(scores, labels, np.ascontiguousarray(shares))

    found, to_features = _linear_gradients(linear, seen, scores, to_inputs_too=bool(passes))
    if passes:
        found = _convolution_gradients(passes, _as_images(to_features, images.shape)) + found
    return losses, [part for layer in found for part in layer]


def _convolve(
    layers: Sequence[Layer], paddings: Sequence[int], images: np.ndarray
) -> tuple[Float[np.ndarray, "device batch ..."], list[pooled_convolution.Pass]]:
    if not layers:
        return images, []
    passes = []
    channels_last = np.moveaxis(images, 2, -1)
    for layer, padding in zip(layers, paddings, strict=True):
        channels_last, saved = pooled_convolution.forward(channels_last, layer.weight, layer.bias, padding)
        passes.append(saved)
    return np.moveaxis(channels_last, -1, 2), passes


def _as_features(images: Float[np.ndarray, "device batch ..."]) -> Features:
    devices, batch, *shape = images.shape
    lanes = math.ceil(batch / dense.LANES) * dense.LANES
    features = np.empty((devices, *shape, lanes), images.dtype)
    features[..., :batch] = np.moveaxis(images, 1, -1)
    features[..., batch:] = 0
    return features.reshape(devices, math.prod(shape), lanes)


def _as_images(
    features: Features, shape: tuple[int, ...]
) -> Float[np.ndarray, "device batch row column channel"]:
    devices, batch, channels, rows, columns = shape
    unpadded = features.reshape(devices, channels, rows, columns, -1)[..., :batch]
    return np.ascontiguousarray(unpadded.transpose(0, 4, 2, 3, 1))


def _apply_linear(layers: Sequence[Layer], features: Features) -> list[Features]:
    """Return the input of each layer, and the output of the last."""
    activations = [features]
    for number, layer in enumerate(layers, 1):
        has_relu = number < len(layers)
        output = np.empty((*layer.bias.shape, features.shape[-1]), features.dtype)
        dense.forward(activations[-1], layer.matrix, layer.bias, has_relu, output)
        activations.append(output)
    return activations


def _linear_gradients(
    layers: Sequence[Layer], inputs: Sequence[Features], gradient: Features, *, to_inputs_too: bool
) -> tuple[list[Layer], Features]:
    """Return each layer's gradients and, if asked for, the gradient of the first one's input."""
    found: list[Layer] = []
    for number in reversed(range(len(layers))):
        layer, its_input = layers[number], inputs[number]
        own = Layer(np.empty_like(layer.weight), np.empty_like(layer.bias))
        dense.to_weights(its_input, gradient, own.matrix, own.bias)
        found.insert(0, own)
        follows_relu = number > 0
        if follows_relu or to_inputs_too:
            to_input = np.empty_like(its_input)
            dense.to_inputs(its_input, layer.matrix, gradient, follows_relu, to_input)
            gradient = to_input
    return found, gradient


def _convolution_gradients(passes: Sequence[pooled_convolution.Pass], gradient: np.ndarray) -> list[Layer]:
    found: list[Layer] = []
    for number in reversed(range(len(passes))):
        found.insert(0, Layer(*pooled_convolution.to_weights(passes[number], gradient)))
        if number > 0:
            gradient = pooled_convolution.to_images(passes[number], gradient)
    return found
