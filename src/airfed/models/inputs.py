"""How a network takes its inputs, found by running it: as integers or as floats, and whether as indices."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from airfed.data.dataset import Dataset

Build = Callable[[], nn.Module]
"""Returns a new network."""

FEW_SAMPLES = [0, -1, 0]


def float_type(network: nn.Module) -> torch.dtype:
    return next((one.dtype for one in network.parameters() if one.is_floating_point()), torch.float32)


def input_type(network: nn.Module, dataset: Dataset) -> torch.dtype:
    """Integers stay integers, unless the network needs floats. This runs the network, so give it a spare."""
    floats = float_type(network)
    samples = dataset.train.inputs[FEW_SAMPLES]
    if samples.dtype.kind not in "iu":
        return floats
    with_integers = _working_modes(network, samples, torch.int64)
    # If both fail, the error to show is that of the likelier type.
    if not with_integers and not any(isinstance(part, nn.Embedding) for part in network.modules()):
        return floats
    return torch.int64 if with_integers >= _working_modes(network, samples, floats) else floats


def takes_indices(network: nn.Module, shape: tuple[int, ...]) -> bool:
    """Tell whether it needs integers, or casts its inputs to them. This runs the network too."""
    floats = float_type(network)
    ones = np.ones((len(FEW_SAMPLES), *shape))
    if not _working_modes(network, ones, floats):
        return bool(_working_modes(network, ones, torch.int64))
    # A cast shows as an integer tensor that rises by one whenever the inputs do.
    made = [_integers_made(network, torch.tensor(level * ones).to(floats)) for level in (1, 2, 3)]
    for low, middle, high in zip(*made, strict=False):
        if low.shape == middle.shape == high.shape:
            step = middle - low
            if step.equal(high - middle) and step.any() and step.abs().max() == 1:
                return True
    return False


def shape_lazy_layers(network: nn.Module, dataset: Dataset, dtype: torch.dtype | None) -> None:
    network.eval()
    with torch.no_grad():
        network(torch.tensor(dataset.train.inputs[FEW_SAMPLES]).to(dtype))
    network.train()


class Listening(TorchFunctionMode):
    """Hands the result of each call of PyTorch to a function."""

    def __init__(self, hear: Callable[[Any], object]) -> None:
        super().__init__()
        self._hear = hear

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._hear(result)
        return result


def _working_modes(network: nn.Module, samples: np.ndarray, dtype: torch.dtype) -> int:
    """Count in how many of evaluation and training the network runs."""
    count = 0
    for is_training in (False, True):
        with contextlib.suppress(Exception), torch.no_grad():
            network.train(is_training)
            network(torch.tensor(samples).to(dtype))
            count += 1
    return count


def _integers_made(network: nn.Module, inputs: Tensor) -> list[Tensor]:
    made = []

    def keep(result: object) -> None:
        if isinstance(result, Tensor) and not (result.is_floating_point() or result.is_complex()):
            made.append(result.long())

    network.eval()
    # An index may be out of range, but it has been seen by then.
    with contextlib.suppress(Exception), torch.no_grad(), Listening(keep):
        network(inputs)
    return made
