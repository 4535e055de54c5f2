"""Run several devices' copies of a sequential network as one: grouped convolutions and batched products."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from airfed.training import compiled, pooled_convolution

_SPATIAL = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)


class GroupedNetwork:
    """A stack of convolution, pooling, activation, flatten and linear layers, for a group of devices."""

    @classmethod
    def of(cls, network: nn.Module, example: Float[Tensor, "sample ..."]) -> "GroupedNetwork | None":
        """Return None for a network that is anything but such a stack."""
        layers, x = _layers(network), example
        untied = len(network.state_dict()) == sum(weight.requires_grad for weight in network.parameters())
        hooked = any(any(getattr(part, name) for name in _HOOKS) for part in network.modules())
        hooked |= any(weight._backward_hooks for weight in network.parameters())
        if not untied or hooked or len({weight.dtype for weight in network.parameters()}) > 1:
            return None
        layers = copy.deepcopy(layers)
        for layer in layers:
            if not _is_plain(layer, x):
                return None
            vars(layer)["inplace"] = False
            with torch.no_grad():
                x = layer(x)
        return cls(nn.Sequential(*layers), example[:1]) if x.ndim == 2 else None

    def __init__(self, network: nn.Sequential, example: Float[Tensor, "1 ..."]) -> None:
        self.shapes = [parameter.shape for parameter in network.parameters()]
        self.layers: list[nn.Module] = []
        self.dense_from = 0
        """The first layer that sees flat features."""
        self.widest = example.numel()
        """The most activations that a layer makes of one sample."""
        for layer in network:
            with torch.no_grad():
                output = layer(example)
            if isinstance(layer, _SPATIAL) and not _covers_input(layer, example):
                self.dense_from = len(self.layers) + 1
            if isinstance(layer, nn.MaxPool2d) and self.layers and isinstance(self.layers[-1], nn.ReLU):
                # ReLU is monotonic, so pooling first gives the same result with a quarter of its work.
                self.layers.insert(-1, layer)
            elif not isinstance(layer, nn.Flatten):
                self.layers.append(layer)
            self.widest, example = max(self.widest, output.numel()), output
        if self.dense_from < len(self.layers) and isinstance(self.layers[self.dense_from], nn.ReLU):
            self.dense_from += bool(self.dense_from)
        blocks = [self.layers[at : at + 3] for at in range(0, self.dense_from, 3)]
        self.compiled = example.is_cpu and all(map(pooled_convolution.fits, blocks))
        """Whether our own kernels take the place of the grouped convolutions."""
        self.paddings = [
            int(layer.padding[0]) for layer in self.layers[: self.dense_from] if isinstance(layer, nn.Conv2d)
        ]
        self.compiled_whole = compiled.fits(self.layers[self.dense_from :])
        """Whether, if so, they can train the rest as well."""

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
        x, remaining = inputs, iter(weights)
        if self.dense_from:
            x = (_on_images_compiled if self.compiled else _on_images)(
                self.layers[: self.dense_from], x, remaining
            )
        x = x.flatten(2)
        for layer in self.layers[self.dense_from :]:
            x = _on_features(layer, x, remaining)
        return x


def _layers(network: nn.Module) -> list[nn.Module]:
    return (
        [inner for part in network for inner in _layers(part)]
        if type(network) is nn.Sequential
        else [network]
    )


def _is_plain(layer: nn.Module, inputs: Tensor) -> bool:
    """The types are exact, since a subclass may compute anything."""
    if type(layer) is nn.Conv2d:
        simple = layer.groups == 1 and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple)
        return simple and inputs.ndim == 4
    if type(layer) in _SPATIAL:
        return inputs.ndim == 4 and not getattr(layer, "return_indices", False)
    if type(layer) is nn.Flatten:
        return (layer.start_dim, layer.end_dim) == (1, -1)
    return type(layer) in _ACTIVATIONS or (type(layer) is nn.Linear and inputs.ndim == 2)


def _covers_input(layer: nn.Module, inputs: Tensor) -> bool:
    """Tell whether a convolution is a linear layer in disguise."""
    return isinstance(layer, nn.Conv2d) and layer.kernel_size == inputs.shape[2:] and layer.padding == (0, 0)


def _weight_and_bias(layer: nn.Conv2d | nn.Linear, weights: Iterator[Tensor]) -> list[Tensor]:
    return list(itertools.islice(weights, 1 if layer.bias is None else 2))


def _on_images_compiled(layers: Sequence[nn.Module], x: Tensor, weights: Iterator[Tensor]) -> Tensor:
    x = x.permute(0, 1, 3, 4, 2)
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            x = pooled_convolution.PooledConvolution.apply(x, next(weights), next(weights), layer.padding[0])
    return x.permute(0, 1, 4, 2, 3)


def _on_images(layers: Sequence[nn.Module], x: Tensor, weights: Iterator[Tensor]) -> Tensor:
    """Work on [batch, device × channel, row, column], in channels-last memory."""
    devices, x, late_bias = len(x), x.transpose(0, 1).flatten(1, 2), None
    for layer, following in zip(layers, [*layers[1:], None], strict=False):
        x = x.contiguous(memory_format=torch.channels_last)
        if isinstance(layer, nn.Conv2d):
            weight, *rest = (tensor.flatten(0, 1) for tensor in _weight_and_bias(layer, weights))
            bias = rest[0] if rest else None
            if devices > 1 and isinstance(following, nn.MaxPool2d):
                # A grouped convolution is slow to add its bias, which commutes with the maximum.
                bias, late_bias = None, bias
            x = functional.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, devices)
        else:
            x = layer(x) if late_bias is None else layer(x) + late_bias[:, None, None]
            late_bias = None
    return x.unflatten(1, (devices, -1)).transpose(0, 1)


def _on_features(layer: nn.Module, x: Tensor, weights: Iterator[Tensor]) -> Tensor:
    if not isinstance(layer, nn.Conv2d | nn.Linear):
        return layer(x)
    weight, *bias = _weight_and_bias(layer, weights)
    # With the weight on the left, its gradient comes out in its own layout and needs no transposing.
    product = torch.bmm(weight.flatten(2), x.transpose(1, 2)).transpose(1, 2)
    return product + bias[0][:, None] if bias else product
