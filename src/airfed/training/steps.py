"""What the trainers of networks share: the samples as tensors, the loss, and the step of SGD."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from airfed.core.threads import map_threads
from airfed.data.dataset import Dataset, Samples, Shares
from airfed.training.settings import Training

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Feed:
    """A data set as the model takes it. A batch is always a copy, which the model may change."""

    dataset: Dataset
    shares: Shares
    dtype: torch.dtype
    """Of the model's inputs."""
    device: torch.device

    def take(self, indices: np.ndarray, *, test: bool = False) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets at `indices`. Without a test set, the training set stands in."""
        samples = self.samples(test)
        if self.device.type == "cpu":
            inputs, targets = (torch.from_numpy(part[indices]) for part in (samples.inputs, samples.targets))
        else:
            there = to_device(indices, self.device)
            inputs, targets = (part[there] for part in _resident(samples, self.device))
        return inputs.to(self.dtype).contiguous(), targets

    def samples(self, test: bool) -> Samples:
        return (test and self.dataset.test) or self.dataset.train

    def losses(self, outputs: Float[Tensor, "*sample output"], targets: Tensor) -> Float[Tensor, "*sample"]:
        if not self.dataset.classes:
            return (outputs.reshape(targets.shape) - targets.to(outputs.dtype)).square()
        flat = functional.cross_entropy(outputs.flatten(0, -2), targets.flatten(), reduction="none")
        return flat.view(targets.shape)

    def scores(self, outputs: Float[Tensor, "sample output"]) -> dict[str, float]:
        """Return the accuracy and the mean loss of the outputs for all test samples."""
        targets = torch.tensor(self.samples(test=True).targets, device=self.device)
        loss = float(self.losses(outputs, targets).double().mean())
        if not self.dataset.classes:
            return {"test_loss" if self.dataset.test else "loss": loss}
        # The largest of several NaNs is an arbitrary class, which would pass for chance accuracy.
        hits = float((outputs.argmax(dim=1) == targets).double().mean())
        return {"test_accuracy": hits if math.isfinite(loss) else math.nan, "test_loss": loss}


def trained_parameters(network: nn.Module) -> list[nn.Parameter]:
    """Return what travels over the link: tied weights once, and frozen ones not at all."""
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def as_vector(weights: Sequence[Tensor]) -> Float[Tensor, " param"]:
    return torch.cat([weight.detach().flatten() for weight in weights])


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True)


@functools.lru_cache(maxsize=2)
def _resident(samples: Samples, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(samples.inputs, device=device), torch.tensor(samples.targets, device=device)


class Sgd:
    """PyTorch's SGD with FedProx's pull, on one device's weights or on a group's, shaped [device, ...]."""

    def __init__(self, weights: Sequence[Tensor], training: Training, rate: float) -> None:
        self.weights = weights
        self.training = training
        self.rate = rate
        self.anchors = [weight.detach().clone() for weight in weights] if training.proximal else []
        self.velocities: dict[int, Tensor] = {}

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None], active: Tensor | None = None) -> None:
        """`active` [device] is zero for the devices of a group that have no batch left."""
        training = self.training
        for number, (weight, gradient) in enumerate(zip(self.weights, gradients, strict=True)):
            if gradient is None:
                continue
            if training.proximal:
                gradient = gradient.add(weight - self.anchors[number], alpha=training.proximal)
            if training.weight_decay:
                gradient = gradient.add(weight, alpha=training.weight_decay)
            if training.momentum:
                if number in self.velocities:
                    gradient = gradient.add(self.velocities[number], alpha=training.momentum)
                self.velocities[number] = gradient
            if active is not None:
                gradient = gradient * active.view(-1, *[1] * (gradient.ndim - 1))
            weight.sub_(gradient.to_dense(), alpha=self.rate)


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Work on each item with one thread, so that no sum depends on how many there are."""

    def on_one_thread(item: Item) -> Result:
        # OpenMP's thread count belongs to the calling thread, so each pool thread sets its own.
        if torch.get_num_threads() != 1:
            torch.set_num_threads(1)
        return function(item)

    with one_torch_thread():
        return map_threads(on_one_thread, items, threads)


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """Keep PyTorch's own threads from competing with ours."""
    before = torch.get_num_threads()
    if before == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
