"""What a network holds: its tensors, and the values that are not in its state dictionary."""

import functools
import inspect
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from airfed.plugins.hashing import CodeHasher

_GENERATORS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator
_MANY_STEPS = 10**9


def tensors_of(network: nn.Module, *, remove_duplicate: bool = True) -> dict[str, Tensor]:
    """Return its parameters and buffers by name."""
    parameters = network.named_parameters(remove_duplicate=remove_duplicate)
    return dict(itertools.chain(parameters, network.named_buffers(remove_duplicate=remove_duplicate)))


def untrained_names(network: nn.Module) -> list[str]:
    """Return those of the buffers and frozen parameters in its state dictionary."""
    saved = network.state_dict()
    trained = {name for name, weight in network.named_parameters() if weight.requires_grad}
    return [name for name in tensors_of(network) if name in saved and name not in trained]


def has_gradient_hooks(network: nn.Module) -> bool:
    return any(one._backward_hooks or one._post_accumulate_grad_hooks for one in network.parameters())


def shapes_of(network: nn.Module) -> dict[str, object]:
    """Return the shape and type of each tensor in its state dictionary, or None for a lazy one."""
    return {
        name: None if nn.parameter.is_lazy(tensor) else (tensor.shape, tensor.dtype)
        for name, tensor in network.state_dict().items()
    }


def attributes_of(network: nn.Module) -> dict[str, Any]:
    """Return an outline of each value that it holds beside its state dictionary."""
    return {name: CodeHasher(own_package="").outline(value) for name, value in _unsaved(network)}


def is_generator(network: nn.Module, name: str) -> bool:
    return isinstance(dict(_unsaved(network))[name], _GENERATORS)


def wind_forward(network: nn.Module, names: Iterable[str]) -> None:
    """Enlarge those of these attributes that are numbers, so that a late schedule acts now."""
    for name in names:
        *path, last = name.split(".")
        part = functools.reduce(getattr, path, network)
        value = getattr(part, last)
        if isinstance(value, int | float | Tensor):
            setattr(part, last, value + _MANY_STEPS)


def _unsaved(network: nn.Module) -> Iterator[tuple[str, object]]:
    saved = network.state_dict()
    yield from ((name, buffer) for name, buffer in network.named_buffers() if name not in saved)
    for path, weight in network.named_parameters():
        yield from ((f"{path}.{name}", value) for name, value in vars(weight).items())
    inherited = vars(nn.Module())
    for path, part in network.named_modules():
        for name, value in vars(part).items():
            # `torch.compile` keeps books of its own on a network.
            is_code = inspect.isroutine(value) or type(value).__module__.startswith("torch._dynamo")
            lists_weights = isinstance(part, nn.RNNBase) and name.startswith("_flat_weight")
            if name not in inherited and not is_code and not lists_weights:
                yield f"{path}.{name}".lstrip("."), value
