"""Run several devices' copies of a sequential network as one: grouped convolutions and batched products."""

import math
from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from airfed.training import compiled, pooled_convolution
from airfed.training.stacks import SPATIAL


class GroupedNetwork:
    """A plain stack of layers, for a group of devices. It holds no weights of its own."""

    def __init__(self, network: nn.Sequential, example: Float[Tensor, "1 ..."], *, may_compile: bool) -> None:
        self.shapes = [parameter.shape for parameter in network.parameters()]
        activations = _activations(network, example)
        self.widest = max(one.numel() for one in activations)
        """The most activations that a layer makes of one sample."""
        self.image_layers, self.feature_layers = _split(network, activations)

        blocks = [self.image_layers[start : start + 3] for start in range(0, len(self.image_layers), 3)]
        self.compiled = may_compile and all(map(pooled_convolution.fits, blocks))
        """Whether our own kernels take the place of the grouped convolutions."""
        self.compiled_whole = self.compiled and compiled.fits(self.feature_layers)
        """Whether they can train the rest as well."""
        self.paddings = [int(layer.padding[0]) for layer in self.image_layers if isinstance(layer, nn.Conv2d)]

    def replicate(self, params: Float[Tensor, " param"], devices: int) -> list[Tensor]:
        """Return a copy of each weight and bias for every device, shaped [device, ...]."""
        pieces = params.split([math.prod(shape) for shape in self.shapes])
        return [
            piece.view(shape).expand(devices, *shape).clone(memory_format=torch.contiguous_format)
            for piece, shape in zip(pieces, self.shapes, strict=True)
        ]

    def forward(
        self, weights: Sequence[Tensor], inputs: Float[Tensor, "device batch ..."]
    ) -> Float[Tensor, "device batch output"]:
        remaining = iter(weights)
        x = inputs
        if self.image_layers and self.compiled:
            x = _on_images_compiled(self.paddings, x, remaining)
        elif self.image_layers:
            x = _on_images(self.image_layers, x, remaining)
        x = x.flatten(2)
        for layer in self.feature_layers:
            x = _on_features(layer, x, remaining)
        return x


@torch.no_grad()
def _activations(network: nn.Sequential, example: Tensor) -> list[Tensor]:
    """Return the input of each layer, and the output of the last."""
    activations = [example]
    for layer in network:
        activations.append(layer(activations[-1]))
    return activations


def _split(network: nn.Sequential, inputs: Sequence[Tensor]) -> tuple[list[nn.Module], list[nn.Module]]:
    """Return the layers that work on images, and those that follow on flat features."""
    layers: list[nn.Module] = []
    on_images = 0
    for layer, its_input in zip(network, inputs, strict=False):
        if isinstance(layer, nn.Flatten):
            continue
        follows_relu = bool(layers) and isinstance(layers[-1], nn.ReLU)
        if isinstance(layer, nn.MaxPool2d) and follows_relu:
            # ReLU is monotonic, so pooling first gives the same result with a quarter of its work.
            layers.insert(-1, layer)
        else:
            layers.append(layer)
        if isinstance(layer, SPATIAL) and not _is_linear_in_disguise(layer, its_input):
            on_images = len(layers)
    # A ReLU after the last pooling completes that block.
    if 0 < on_images < len(layers) and isinstance(layers[on_images], nn.ReLU):
        on_images += 1
    return layers[:on_images], layers[on_images:]


def _is_linear_in_disguise(layer: nn.Module, inputs: Tensor) -> bool:
    """Tell whether a convolution covers its whole input."""
    return isinstance(layer, nn.Conv2d) and layer.kernel_size == inputs.shape[2:] and layer.padding == (0, 0)


def _weight_and_bias(layer: nn.Conv2d | nn.Linear, weights: Iterator[Tensor]) -> tuple[Tensor, Tensor | None]:
    weight = next(weights)
    return weight, None if layer.bias is None else next(weights)


def _on_images_compiled(paddings: Sequence[int], x: Tensor, weights: Iterator[Tensor]) -> Tensor:
    x = x.movedim(2, -1)
    for padding in paddings:
        weight, bias = next(weights), next(weights)
        x = pooled_convolution.PooledConvolution.apply(x, weight, bias, padding)
    return x.movedim(-1, 2)


def _on_images(layers: Sequence[nn.Module], x: Tensor, weights: Iterator[Tensor]) -> Tensor:
    """Work on [batch, device × channel, row, column], in channels-last memory."""
    devices = len(x)
    x = x.transpose(0, 1).flatten(1, 2)
    late_bias = None
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        x = x.contiguous(memory_format=torch.channels_last)
        if isinstance(layer, nn.Conv2d):
            weight, bias = _weight_and_bias(layer, weights)
            if bias is not None:
                bias = bias.flatten()
            if devices > 1 and isinstance(following, nn.MaxPool2d):
                # A grouped convolution is slow to add its bias, which commutes with the maximum.
                late_bias = bias
                bias = None
            x = functional.conv2d(
                x, weight.flatten(0, 1), bias, layer.stride, layer.padding, layer.dilation, devices
            )
            continue
        x = layer(x)
        if late_bias is not None:
            x = x + late_bias[:, None, None]
            late_bias = None
    return x.unflatten(1, (devices, -1)).transpose(0, 1)


def _on_features(layer: nn.Module, x: Tensor, weights: Iterator[Tensor]) -> Tensor:
    if not isinstance(layer, nn.Conv2d | nn.Linear):
        return layer(x)
    weight, bias = _weight_and_bias(layer, weights)
    # With the weight on the left, its gradient comes out in its own layout and needs no transposing.
    product = torch.bmm(weight.flatten(2), x.transpose(1, 2)).transpose(1, 2)
    return product if bias is None else product + bias[:, None]
