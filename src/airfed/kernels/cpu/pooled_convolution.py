"""The pooled convolution as a function for autograd, for networks that have other layers too."""

import functools
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from airfed.kernels.cpu import convolution, convolution_gradients, layers
from airfed.kernels.cpu.lanes import give, take
from airfed.kernels.cpu.layers import Batch, Layer, Scratch
from airfed.kernels.cpu.vectors import bare_leaf


@bare_leaf
def _forward(
    plan: Any, weights: Any, images: Any, samples: Any, batch: Batch, scratch: Any, out: Any
) -> None:
    layer = plan[0]
    take(images, samples, layer.inputs, batch.values, layer.source, scratch.offsets)
    convolution.forward(layer, weights, batch, len(samples), scratch)
    give(batch.values, layer.target, layer.outputs, len(samples), out)


@bare_leaf
def _backward(
    plan: Any, weights: Any, gradient: Any, samples: Any, batch: Batch, scratch: Any, sums: Any, out: Any
) -> None:
    """An empty `out` asks for no gradient of the images."""
    layer = plan[0]
    take(gradient, samples, layer.outputs, batch.gradients, layer.target, scratch.offsets)
    convolution_gradients.to_weights(layer, batch, len(samples), scratch, sums)
    if len(out):
        convolution_gradients.to_inputs(layer, weights, batch, len(samples), scratch)
        give(batch.gradients, layer.source, layer.inputs, len(samples), out)


@functools.lru_cache(maxsize=256)
def _scratch(layer: Layer, dtype: np.dtype, _thread: int) -> Scratch:
    return layers.scratch_room([layer], 0, dtype)


def _rows(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().flatten(1).numpy()


class CpuPooledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
        devices, count, *image = images.shape
        layer = layers.convolution(image, weight.shape[1:], padding)._replace(bias=weight[0].numel())
        parameters = np.concatenate([_rows(weight), _rows(bias)], axis=1)
        dtype = parameters.dtype
        scratch = _scratch(layer, dtype, threading.get_ident())
        plan, samples = layers.as_records([layer]), np.arange(count)
        out = np.empty((devices, layers.in_whole_blocks(count) * layer.outputs), dtype)
        ctx.layer, ctx.shapes, ctx.passes = layer, (images.shape, weight.shape), []
        for own_parameters, own_images, own_out in zip(parameters, _rows(images), out, strict=True):
            weights = layers.parameter_room([layer], len(own_parameters), dtype)
            weights[: len(own_parameters)] = own_parameters
            batch = layers.room_for_one(layer, count, dtype)
            _forward(plan, weights, own_images, samples, batch, scratch, own_out)
            ctx.passes.append((weights, batch))
        return torch.from_numpy(out).view(devices, -1, layer.filters, layer.rows, layer.columns)[:, :count]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        layer = ctx.layer
        (devices, count, *image), weight_shape = ctx.shapes
        rows = _rows(gradients[0])
        scratch = _scratch(layer, rows.dtype, threading.get_ident())
        plan, samples = layers.as_records([layer]), np.arange(count)
        wants_images = ctx.needs_input_grad[0]
        sums = np.zeros((devices, layer.bias + layer.filters), rows.dtype)
        out = np.empty((devices, layers.in_whole_blocks(count) * layer.inputs * wants_images), rows.dtype)
        for device, (weights, batch) in enumerate(ctx.passes):
            _backward(plan, weights, rows[device], samples, batch, scratch, sums[device], out[device])
        to_weight, to_bias = torch.from_numpy(sums).split([layer.bias, layer.filters], dim=1)
        to_images = torch.from_numpy(out).view(devices, -1, *image)[:, :count] if wants_images else None
        return to_images, to_weight.reshape(weight_shape), to_bias, None
