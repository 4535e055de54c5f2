"""The compiled convolution with pooling and ReLU, on arrays and as a function for autograd."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from airfed.kernels import convolution, convolution_gradients

Images = Float[np.ndarray, "device batch row column channel"]


@dataclass(frozen=True)
class Pass:
    """What the gradients need of a forward pass."""

    images: Images
    weight: np.ndarray
    padding: int
    winners: Images
    """Which position of each pooling window won."""


def fits(layers: list[nn.Module]) -> bool:
    """Tell whether three layers are a plain convolution, 2×2 max pooling and ReLU."""
    match layers:
        case [nn.Conv2d() as conv, nn.MaxPool2d() as pool, nn.ReLU()]:
            return _is_plain(conv) and _halves(pool)
    return False


def _is_plain(conv: nn.Conv2d) -> bool:
    is_dense = conv.stride == conv.dilation == (1, 1)
    return is_dense and conv.padding[0] == conv.padding[1] and conv.bias is not None


def _halves(pool: nn.MaxPool2d) -> bool:
    is_two_by_two = all(size in (2, (2, 2), [2, 2]) for size in (pool.kernel_size, pool.stride))
    return is_two_by_two and pool.padding == 0 and pool.dilation == 1 and not pool.ceil_mode


def forward(images: Images, weight: np.ndarray, bias: np.ndarray, padding: int) -> tuple[Images, Pass]:
    images = np.ascontiguousarray(images)
    devices, batch, rows, columns, _ = images.shape
    _, channels, _, tall, wide = weight.shape
    pooled_rows = (rows + 2 * padding - tall + 1) // 2
    pooled_columns = (columns + 2 * padding - wide + 1) // 2
    out = np.empty((devices, batch, pooled_rows, pooled_columns, channels), images.dtype)
    winners = np.empty_like(out)
    convolution.forward(images, weight, bias, padding, out, winners)
    return out, Pass(images, weight, padding, winners)


def to_weights(saved: Pass, gradient: Images) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of the weight and of the bias, from the output's, which must be contiguous."""
    to_weight = np.empty_like(saved.weight)
    to_bias = np.empty(saved.weight.shape[:2], saved.weight.dtype)
    convolution_gradients.to_weights(saved.images, saved.padding, saved.winners, gradient, to_weight, to_bias)
    return to_weight, to_bias


def to_images(saved: Pass, gradient: Images) -> Images:
    """Return the gradient of the input, from the output's, which must be contiguous."""
    found = np.empty_like(saved.images)
    convolution_gradients.to_images(saved.weight, saved.padding, saved.winners, gradient, found)
    return found


class PooledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
        out, ctx.saved = forward(
            images.detach().numpy(), weight.detach().numpy(), bias.detach().numpy(), padding
        )
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient = np.ascontiguousarray(gradients[0].numpy())
        to_weight, to_bias = map(torch.from_numpy, to_weights(ctx.saved, gradient))
        to_input = torch.from_numpy(to_images(ctx.saved, gradient)) if ctx.needs_input_grad[0] else None
        return to_input, to_weight, to_bias, None
