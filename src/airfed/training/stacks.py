"""Telling whether a network is a plain stack of layers that devices can run together."""

import copy

import torch
from jaxtyping import Float
from torch import Tensor, nn

SPATIAL = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)
_ACTIVATIONS = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def plain_layers(network: nn.Module, example: Float[Tensor, "sample ..."]) -> nn.Sequential | None:
    """Return a copy of a stack of convolution, pooling, activation, flatten and linear layers.

    Return None for any other network.
    """
    if _has_hooks(network) or not _has_plain_weights(network):
        return None
    layers = copy.deepcopy(_flattened(network))
    x = example
    for layer in layers:
        if not _is_plain(layer, x):
            return None
        vars(layer)["inplace"] = False
        with torch.no_grad():
            x = layer(x)
    return nn.Sequential(*layers) if x.ndim == 2 else None


def _has_hooks(network: nn.Module) -> bool:
    on_layers = any(getattr(part, hooks) for part in network.modules() for hooks in _HOOKS)
    return on_layers or any(weight._backward_hooks for weight in network.parameters())


def _has_plain_weights(network: nn.Module) -> bool:
    """Tell whether the state holds nothing but trained weights, each once and all of one type."""
    trained = sum(weight.requires_grad for weight in network.parameters())
    types = {weight.dtype for weight in network.parameters()}
    return len(network.state_dict()) == trained and len(types) <= 1


def _flattened(network: nn.Module) -> list[nn.Module]:
    if type(network) is not nn.Sequential:
        return [network]
    return [layer for part in network for layer in _flattened(part)]


def _is_plain(layer: nn.Module, inputs: Tensor) -> bool:
    """The types are exact, since a subclass may compute anything."""
    if type(layer) is nn.Conv2d:
        simple = layer.groups == 1 and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple)
        return simple and inputs.ndim == 4
    if type(layer) is nn.MaxPool2d:
        return inputs.ndim == 4 and not layer.return_indices
    if type(layer) is nn.AvgPool2d:
        return inputs.ndim == 4
    if type(layer) is nn.Flatten:
        return (layer.start_dim, layer.end_dim) == (1, -1)
    if type(layer) is nn.Linear:
        return inputs.ndim == 2
    return type(layer) in _ACTIVATIONS
