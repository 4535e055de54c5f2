"""Turning a traced stack into an equal one that our kernels can take."""

from dataclasses import replace

from airfed.models.layers import (
    HALVING,
    LOG_SOFTMAX,
    RELU,
    Block,
    Convolution,
    Dense,
    Dropout,
    Layer,
    Reshape,
    Shape,
)
from airfed.models.stack import Stack


def rewritten(stack: Stack, *, classifies: bool) -> Stack:
    layers: list[Layer] = []
    for layer, shape in zip(stack.layers, stack.shapes, strict=False):
        if isinstance(layer, Convolution) and _covers(layer, shape):
            layers += [Dense(layer.weight, layer.bias), Reshape((layer.weight.shape[0], 1, 1))]
        else:
            layers.append(layer)
    if classifies and layers[-1] == LOG_SOFTMAX:
        # The cross-entropy takes it again, which changes nothing.
        layers.pop()
    return replace(stack, layers=tuple(_fused(_reordered(layers))))


def _covers(layer: Convolution, image: Shape) -> bool:
    return layer.weight.shape[1:] == image and layer.padding == (0, 0) and layer.dilation == (1, 1)


def _reordered(layers: list[Layer]) -> list[Layer]:
    """Move each pooling, and then each ReLU, as far to the front as it commutes."""
    ordered: list[Layer] = []
    for layer in layers:
        place = len(ordered)
        while place and _commutes(ordered[place - 1], layer):
            place -= 1
        ordered.insert(place, layer)
    return ordered


def _commutes(before: Layer, layer: Layer) -> bool:
    """A maximum commutes with whatever rises with each value, and is the same all over its window."""
    if layer == HALVING:
        return before == RELU or (isinstance(before, Dropout) and before.mask[1:] == (1, 1))
    return layer == RELU and isinstance(before, Dropout | Reshape)


def _fused(layers: list[Layer]) -> list[Layer]:
    fused: list[Layer] = []
    for layer in layers:
        match fused[-2:]:
            case [*_, Dense() | Convolution() as last] if layer == RELU:
                fused[-1] = replace(last, rectifies=True)
            case [Convolution() as first, second] if (second, layer) == (HALVING, RELU) and first.is_plain:
                fused[-2:] = [Block(first.weight, first.bias, first.padding[0])]
            case _:
                fused.append(layer)
    return fused
