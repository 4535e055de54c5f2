"""Turning a traced stack into an equal one that our kernels can take, and holding that to the module."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from airfed.core.streams import seeded
from airfed.training.layers import (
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
from airfed.training.recognising import Obstacle
from airfed.training.stack import REFERENCE, Stack
from airfed.training.steps import as_vector

_TRIAL_SAMPLES = 3
_TOLERANCE = 1e-9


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


def require_equal(stack: Stack, network: nn.Module, *, classifies: bool) -> None:
    """Compare the outputs and the gradients in float64, in both modes. This changes the network."""

    def signature(outputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        outputs = outputs.log_softmax(-1) if classifies else outputs
        gradients = torch.autograd.grad(outputs.sin().sum(), parameters)
        return as_vector([outputs, *gradients])

    with seeded(0), torch.enable_grad():
        inputs = torch.randn(_TRIAL_SAMPLES, *stack.input_shape, dtype=torch.float64)
        weights = list(network.double().parameters())
        for weight in weights:
            # Weights that begin at zero would hide a difference.
            weight.detach().add_(torch.randn_like(weight), alpha=weight[0].numel() ** -0.5)
        params = as_vector(weights)[None].requires_grad_()
        drawn = stack.draw_masks(_TRIAL_SAMPLES, torch.default_generator.clone_state(), torch.float64)

        for masks in ([mask[None] for mask in drawn], None):
            found = signature(stack(params, inputs[None], REFERENCE, masks), [params])
            try:
                expected = signature(network.train(masks is not None)(inputs.clone()), weights)
            except Exception as error:  # The user's code may fail in any way.
                cause = str(error).partition("\n")[0]
                raise Obstacle(f"cannot be checked against its trace ({cause})") from error
            if found.shape != expected.shape or not (found - expected).norm() <= _TOLERANCE * expected.norm():
                raise Obstacle("gives other numbers than its trace")
