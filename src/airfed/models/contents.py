"""What a network holds, in its state dictionary and beside it, and what it shares with its copies.

The user's own objects are never run, so no run sees another.
"""

import collections
import copy
import functools
import inspect
import itertools
import random
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from airfed.core.errors import first_line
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
            # `torch.compile` stores attributes of its own on a network.
            is_code = inspect.isroutine(value) or type(value).__module__.startswith("torch._dynamo")
            lists_weights = isinstance(part, nn.RNNBase) and name.startswith("_flat_weight")
            if name not in inherited and not is_code and not lists_weights:
                yield f"{path}.{name}".lstrip("."), value


@torch.enable_grad()
def copy_of(network: nn.Module) -> nn.Module:
    copied = copy.deepcopy(network)
    for weight in copied.parameters():
        # TorchScript's copy would pass its gradients on to the original.
        if not weight.is_leaf:
            weight.detach_().requires_grad_()
    return copied


def give_buffers_own_memory(network: nn.Module) -> None:
    """An expanded buffer, such as a transformer's positions, cannot be written to."""
    for buffer in network.buffers():
        if not nn.parameter.is_lazy(buffer) and buffer.layout == torch.strided and 0 in buffer.stride():
            buffer.data = buffer.data.contiguous()


def share_state(one: nn.Module, other: nn.Module) -> bool:
    return not _places_of_state(one).isdisjoint(_places_of_state(other))


def overlapping(network: nn.Module) -> tuple[str, str] | None:
    """Return the names of a trained parameter and of another tensor that holds some of the same values."""
    by_memory = collections.defaultdict(list)
    for name, tensor in tensors_of(network).items():
        by_memory[_memory(tensor)].append((name, tensor))
    for group in by_memory.values():
        for (name, one), (other_name, other) in itertools.combinations(group, 2):
            if (one.requires_grad or other.requires_grad) and _overlap(one, other):
                return name, other_name
    return None


def lost_in_a_copy(network: nn.Module) -> str | None:
    """Return what keeps a deep copy from training as the network itself would."""
    if has_gradient_hooks(network):
        return "has gradient hooks, which a copy loses"
    try:
        copied = copy_of(network)
    except Exception as error:  # The user's objects may fail in any way.
        cause = first_line(error)
        return f"cannot be copied ({cause})"
    parts = [part for part in network.modules() if tensors_of(part)] + [*tensors_of(network).values()]
    for function in _functions_in(copied):
        hasher = CodeHasher(own_package="")
        hasher.outline(function)
        if any(map(hasher.has_seen, parts)):
            return f"holds the function `{function.__name__}`, which in a copy still uses the original"
    return None


def _functions_in(network: nn.Module) -> Iterator[FunctionType]:
    """Hooks are among them. A deep copy shares a function, and so all that it closes over."""
    for part in network.modules():
        yield from (leaf for leaf in tree_leaves(vars(part)) if isinstance(leaf, FunctionType))


def _places_of_state(network: nn.Module) -> set[int]:
    """PyTorch's own layers have no state beside their tensors, so networks may share a ReLU."""
    own_parts = (part for part in network.modules() if not type(part).__module__.startswith("torch.nn."))
    return {*map(id, own_parts), *map(_memory, tensors_of(network).values())}


def _memory(tensor: Tensor) -> int:
    has_values = not nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided and tensor.numel()
    return tensor.untyped_storage().data_ptr() if has_values else id(tensor)


def _overlap(one: Tensor, other: Tensor) -> bool:
    """Views of one vector, as `vector_to_parameters` leaves them, share a storage but no value."""
    first, second = sorted((one, other), key=Tensor.storage_offset)
    reach = sum((size - 1) * stride for size, stride in zip(first.shape, first.stride(), strict=True))
    if first.storage_offset() + reach < second.storage_offset():
        return False
    marks = torch.zeros(one.untyped_storage().nbytes(), dtype=torch.bool)
    marks.as_strided(one.shape, one.stride(), one.storage_offset()).fill_(True)
    return bool(marks.as_strided(other.shape, other.stride(), other.storage_offset()).any())
