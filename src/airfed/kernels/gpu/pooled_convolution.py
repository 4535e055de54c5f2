"""The Triton convolution as a function for autograd."""

from typing import Any, NamedTuple

import torch
import triton
from jaxtyping import Float
from torch import Tensor

from airfed.kernels.gpu import convolution

Images = Float[Tensor, "device sample row column channel"]


class _Tile(NamedTuple):
    pixels: int
    taps: int


# Chosen so that registers hardly spill. Tuning at run time would change the order of the sums.
_FORWARD = _TO_IMAGES = _Tile(pixels=64, taps=32)
_TO_WEIGHTS = _Tile(pixels=16, taps=64)
_SPAN = 256
"""Pooled pixels in one partial sum of the weights' gradient."""
_OPTIONS = {"num_warps": 4, "num_stages": 1}


def _tile_width(channels: int) -> int:
    return 16 if channels <= 16 else 32


class GpuPooledConvolution(torch.autograd.Function):
    """For square kernels in float32. `precision` is that of `tl.dot`."""

    @staticmethod
    def forward(
        ctx: Any, images: Images, weight: Tensor, bias: Tensor, padding: int, precision: str
    ) -> Images:
        images, weight, bias = images.contiguous(), weight.contiguous(), bias.contiguous()
        devices, samples, height, width, channels = images.shape
        _, filters, _, side, _ = weight.shape
        rows, columns = ((size + 2 * padding - side + 1) // 2 for size in (height, width))
        out = images.new_empty(devices, samples, rows, columns, filters)
        winners = torch.empty_like(out, dtype=torch.int8)
        ctx.sizes = height, width, channels, filters, side, padding
        ctx.precision = precision
        ctx.save_for_backward(images, weight, winners)

        pixels = samples * rows * columns
        tile = _FORWARD.pixels, _tile_width(filters), _FORWARD.taps
        grid = triton.cdiv(pixels, _FORWARD.pixels), devices, triton.cdiv(filters, _tile_width(filters))
        tensors = images, weight, bias, out, winners
        convolution.forward[grid](
            *tensors, pixels, images[0].numel(), *ctx.sizes, *tile, precision, **_OPTIONS
        )
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Images) -> tuple[Tensor | None, ...]:
        gradient = gradients[0].contiguous()
        to_images = _to_images(ctx, gradient) if ctx.needs_input_grad[0] else None
        return to_images, *_to_weights(ctx, gradient), None, None


def _to_weights(ctx: Any, gradient: Images) -> tuple[Tensor, Tensor]:
    images, weight, winners = ctx.saved_tensors
    devices, filters = weight.shape[:2]
    pixels = winners[0].numel() // filters
    taps = weight[0, 0].numel()
    spans = triton.cdiv(pixels, _SPAN)
    partial = images.new_empty(devices, spans, filters * (taps + 1))

    tile = _TO_WEIGHTS.pixels, _tile_width(filters), _TO_WEIGHTS.taps, _SPAN
    tiles = triton.cdiv(taps + 1, _TO_WEIGHTS.taps) * triton.cdiv(filters, _tile_width(filters))
    convolution.to_weights[spans, devices, tiles](
        images,
        gradient,
        winners,
        partial,
        pixels,
        images[0].numel(),
        *ctx.sizes,
        *tile,
        ctx.precision,
        **_OPTIONS,
    )
    to_weight, to_bias = partial.sum(1).split([filters * taps, filters], dim=1)
    return to_weight.view(weight.shape), to_bias


def _to_images(ctx: Any, gradient: Images) -> Images:
    images, weight, winners = ctx.saved_tensors
    devices, *_, channels = images.shape
    pixels = images[0].numel() // channels
    out = torch.empty_like(images)

    tile = _TO_IMAGES.pixels, _tile_width(channels), _TO_IMAGES.taps
    grid = triton.cdiv(pixels, _TO_IMAGES.pixels), devices, triton.cdiv(channels, _tile_width(channels))
    convolution.to_images[grid](
        weight,
        gradient,
        winners,
        out,
        pixels,
        winners[0].numel(),
        *ctx.sizes,
        *tile,
        ctx.precision,
        **_OPTIONS,
    )
    return out
