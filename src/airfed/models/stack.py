"""A network as a plain chain of layers, which many devices can run at once."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from airfed.kernels.backend import Backend
from airfed.kernels.plain.backend import Plain
from airfed.models.layers import Block, Dropout, Layer, Pass, Shape, Slot, Weighted

REFERENCE = Plain(torch.device("cpu"))


@dataclass(frozen=True)
class Stack:
    layers: tuple[Layer, ...]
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
            mask = torch.empty(samples, *layer.mask, dtype=dtype)
            masks.append(mask.bernoulli_(1 - layer.rate, generator=generator).div_(1 - layer.rate))
        return masks

    def state(self, params: Float[Tensor, " param"]) -> dict[str, Tensor]:
        return {
            name: params.narrow(0, slot.start, slot.size).view(slot.shape).clone()
            for name, slot in self.slots
        }

    def restore(self, state: Mapping[str, Tensor]) -> Float[Tensor, " param"]:
        return torch.cat([state[name].flatten() for name, _ in self.slots])


@functools.lru_cache(maxsize=256)
def shape_after(layer: Layer, shape: Shape) -> Shape:
    slots = [layer.weight, layer.bias] if isinstance(layer, Weighted) else []
    weights = {slot: torch.zeros(1, *slot.shape) for slot in slots if slot}
    return tuple(layer(torch.zeros(1, 1, *shape), Pass(weights, REFERENCE)).shape[2:])
