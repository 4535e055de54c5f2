"""The compiled convolution with pooling and ReLU, on arrays and as a function for autograd."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from airfed.kernels import convolution, convolution_gradients


def fits(layers: list[nn.Module]) -> bool:
    """Tell whether three layers are a plain convolution, 2×2 max pooling and ReLU."""
    match layers:
        case [
            nn.Conv2d(stride=(1, 1), dilation=(1, 1), padding=(above, beside)) as conv,
            nn.MaxPool2d() as pool,
            nn.ReLU(),
        ]:
            halves = (
                all(size in (2, (2, 2), [2, 2]) for size in (pool.kernel_size, pool.stride))
                and not pool.ceil_mode
            )
            return (
                halves
                and (pool.padding, pool.dilation) == (0, 1)
                and above == beside
                and conv.bias is not None
            )
    return False


def forward(
    images: Float[np.ndarray, "device batch row column channel"],
    weight: np.ndarray,
    bias: np.ndarray,
    padding: int,
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Return the output, and what `backward` needs."""
    x = np.ascontiguousarray(images)
    pooled = [
        (size + 2 * padding - taps + 1) // 2
        for size, taps in zip(x.shape[2:4], weight.shape[3:], strict=True)
    ]
    out, winners = (np.empty((*x.shape[:2], *pooled, weight.shape[1]), x.dtype) for _ in range(2))
    convolution.forward(x, weight, bias, padding, out, winners)
    return out, (x, weight, padding, winners)


def backward(
    saved: tuple[Any, ...], gradient: np.ndarray, to_images_too: bool
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the gradients of the images (or None), of the weight and of the bias."""
    (x, weight, padding, winners), gradient = saved, np.ascontiguousarray(gradient)
    to_weight, to_bias, to_images = np.empty_like(weight), np.empty(weight.shape[:2], weight.dtype), None
    convolution_gradients.to_weights(x, padding, winners, gradient, to_weight, to_bias)
    if to_images_too:
        to_images = np.empty_like(x)
        convolution_gradients.to_images(weight, padding, winners, gradient, to_images)
    return to_images, to_weight, to_bias


class PooledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
        out, ctx.saved = forward(
            images.detach().numpy(), weight.detach().numpy(), bias.detach().numpy(), padding
        )
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        found = backward(ctx.saved, gradients[0].numpy(), ctx.needs_input_grad[0])
        return *(None if part is None else torch.from_numpy(part) for part in found), None
