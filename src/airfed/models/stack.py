"""A network as a plain chain of layers that many devices run at once, and its rewriting for our kernels."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from airfed.kernels.backend import Backend
from airfed.kernels.plain.backend import Plain
from airfed.models.layers import (
    HALVING,
    LOG_SOFTMAX,
    RELU,
    Block,
    Convolution,
    Dropout,
    FullyConnected,
    Pass,
    Reshape,
    Shape,
    Slot,
    StackLayer,
    Weighted,
)

REFERENCE = Plain(torch.device("cpu"))


@dataclass(frozen=True)
class Stack:
    layers: tuple[StackLayer, ...]
    input_shape: Shape
    slots: tuple[tuple[str, Slot], ...]
    """Each parameter's name and place, in the order of the vector."""

    def __call__(
        self,
        params: Float[Tensor, "device param"],
        inputs: Float[Tensor, "device batch ..."],
        backend: Backend,
        masks: Sequence[Tensor] | None = None,
    ) -> Float[Tensor, "device batch ..."]:
        slots = [slot for _, slot in self.slots]
        pieces = params.split([slot.size for slot in slots], dim=1)
        weights = {slot: piece.unflatten(1, slot.shape) for slot, piece in zip(slots, pieces, strict=True)}
        pass_ = Pass(weights, backend, None if masks is None else iter(masks))
        x = inputs
        for layer in self.layers:
            x = layer(x, pass_)
        return x

    @functools.cached_property
    def shapes(self) -> list[Shape]:
        """Of each layer's input, and of the last one's output."""
        shapes = [self.input_shape]
        for layer in self.layers:
            shapes.append(shape_after(layer, shapes[-1]))
        return shapes

    @functools.cached_property
    def widest(self) -> int:
        """The most activations that a layer makes of one sample. A block's count before they are pooled."""
        outputs = zip(self.layers, self.shapes[1:], strict=True)
        sizes = (math.prod(shape) * (4 if isinstance(layer, Block) else 1) for layer, shape in outputs)
        return max(math.prod(self.input_shape), *sizes)

    @property
    def dropouts(self) -> list[Dropout]:
        return [layer for layer in self.layers if isinstance(layer, Dropout)]

    def draw_masks(self, samples: int, generator: torch.Generator, dtype: torch.dtype) -> list[Tensor]:
        """Return the factors of one pass: the very ones that the module itself would draw on the CPU."""
        masks = []
        for layer in self.dropouts:
            # Only here, so that a network without dropout need not load Numba.
            from airfed.kernels.cpu.twister import draw_mask

            kept = 1 - layer.rate
            masks.append(draw_mask((samples, *layer.mask), kept, generator).to(dtype).div_(kept))
        return masks

    def state(self, params: Float[Tensor, " param"]) -> dict[str, Tensor]:
        return {
            name: params.narrow(0, slot.start, slot.size).view(slot.shape).clone()
            for name, slot in self.slots
        }

    def restore(self, state: Mapping[str, Tensor]) -> Float[Tensor, " param"]:
        return torch.cat([state[name].flatten() for name, _ in self.slots])


@functools.lru_cache(maxsize=256)
def shape_after(layer: StackLayer, shape: Shape) -> Shape:
    slots = [layer.weight, layer.bias] if isinstance(layer, Weighted) else []
    weights = {slot: torch.zeros(1, *slot.shape) for slot in slots if slot}
    return tuple(layer(torch.zeros(1, 1, *shape), Pass(weights, REFERENCE)).shape[2:])


def rewritten(stack: Stack, *, classifies: bool) -> Stack:
    """Return an equal stack in the forms that our kernels take."""
    layers: list[StackLayer] = []
    for layer, shape in zip(stack.layers, stack.shapes, strict=False):
        if isinstance(layer, Convolution) and _covers(layer, shape):
            layers += [FullyConnected(layer.weight, layer.bias), Reshape((layer.weight.shape[0], 1, 1))]
        else:
            layers.append(layer)
    if classifies and layers[-1] == LOG_SOFTMAX:
        # The cross-entropy takes it again, which changes nothing.
        layers.pop()
    return replace(stack, layers=tuple(_fused(_reordered(layers))))


def _covers(layer: Convolution, image: Shape) -> bool:
    return layer.weight.shape[1:] == image and layer.padding == (0, 0) and layer.dilation == (1, 1)


def _reordered(layers: list[StackLayer]) -> list[StackLayer]:
    """Move each pooling, and then each ReLU, as far to the front as it commutes."""
    ordered: list[StackLayer] = []
    for layer in layers:
        place = len(ordered)
        while place and _commutes(ordered[place - 1], layer):
            place -= 1
        ordered.insert(place, layer)
    return ordered


def _commutes(before: StackLayer, layer: StackLayer) -> bool:
    """A maximum commutes with whatever rises with each value, and is the same all over its window."""
    if layer == HALVING:
        return before == RELU or (isinstance(before, Dropout) and before.mask[1:] == (1, 1))
    return layer == RELU and isinstance(before, Dropout | Reshape)


def _fused(layers: list[StackLayer]) -> list[StackLayer]:
    fused: list[StackLayer] = []
    for layer in layers:
        match fused[-2:]:
            case [*_, FullyConnected() | Convolution() as last] if layer == RELU:
                fused[-1] = replace(last, rectifies=True)
            case [Convolution() as first, second] if (second, layer) == (HALVING, RELU) and first.is_plain:
                fused[-2:] = [Block(first.weight, first.bias, first.padding[0])]
            case _:
                fused.append(layer)
    return fused
