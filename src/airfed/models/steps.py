"""What the trainers of networks share: the samples as tensors, the loss, and the step of SGD."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from airfed.core.streams import seeded
from airfed.core.threads import map_threads
from airfed.data.dataset import Dataset, Samples, Shares
from airfed.kernels.devices import resident
from airfed.training.losses import STANDARD, Loss, StandardLoss, as_compared

Item = TypeVar("Item")
Result = TypeVar("Result")
Tensors = list[Tensor] | tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class SampleTensors:
    """Samples as the model takes them, on its device."""

    inputs: Tensor
    targets: Tensor
    """Whole numbers for classes, and floats in a regression."""

    def take(self, indices: Int[Tensor, "*sample"]) -> tuple[Tensor, Tensor]:
        """Return copies of the inputs and the targets, which the model may change."""
        inputs = self.inputs.index_select(0, indices.flatten())
        return inputs.unflatten(0, indices.shape), self.targets[indices]


_tables: weakref.WeakKeyDictionary[Samples, dict[object, SampleTensors]] = weakref.WeakKeyDictionary()
"""They last as long as their samples, so the runs of a sweep send these to a GPU once."""


@dataclass(frozen=True)
class Feed:
    train: SampleTensors
    test: SampleTensors
    """Without a test set, the training set stands in."""
    has_test_set: bool
    shares: Shares
    loss: Loss

    @classmethod
    def of(
        cls, dataset: Dataset, shares: Shares, dtype: torch.dtype, device: torch.device, loss: Loss = STANDARD
    ) -> Self:
        def table(samples: Samples) -> SampleTensors:
            target_type = torch.int64 if dataset.classes else torch.float64
            known = _tables.setdefault(samples, {})
            key = dtype, device, target_type
            if key not in known:
                inputs = resident(samples.inputs, dtype, device)
                known[key] = SampleTensors(inputs, resident(samples.targets, target_type, device))
            return known[key]

        return cls(
            table(dataset.train), table(dataset.test or dataset.train), bool(dataset.test), shares, loss
        )

    def losses(self, outputs: Float[Tensor, "sample output"], targets: Tensor) -> Float[Tensor, " sample"]:
        return self.loss(*as_compared(outputs, targets))

    @torch.no_grad()
    def test_losses(self, outputs: Float[Tensor, "sample output"], targets: Tensor) -> Tensor:
        """The user's loss may draw random numbers, and must give a model the same score each time."""
        if isinstance(self.loss, StandardLoss):
            return self.losses(outputs, targets)
        with seeded(0, outputs.device):
            return self.losses(outputs, targets)

    @torch.no_grad()
    def scores(self, outputs: Float[Tensor, "sample output"]) -> dict[str, Tensor]:
        """Return the accuracy and the mean loss of the outputs for all test samples."""
        targets = self.test.targets
        loss = self.test_losses(outputs, targets).double().mean()
        if targets.is_floating_point():
            return {"test_loss" if self.has_test_set else "loss": loss}
        hits = (outputs.argmax(dim=1) == targets).double().mean()
        # The largest of several NaNs is an arbitrary class, which would pass for chance accuracy.
        return {"test_accuracy": hits.where(loss.isfinite(), math.nan), "test_loss": loss}


def trained_parameters(network: nn.Module) -> list[nn.Parameter]:
    """Return what travels over the link: tied weights once, and frozen ones not at all."""
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


@torch.no_grad()
def as_vector(weights: Sequence[Tensor]) -> Float[Tensor, " param"]:
    # Of a single tensor, the operator returns a view.
    return torch.ops.aten.flatten_dense_tensors([*weights, weights[0].new_empty(0)])


class LocalSgd(NamedTuple):
    """PyTorch's SGD with FedProx's proximal term."""

    momentum: float
    weight_decay: float
    proximal: float

    def directions(
        self, gradients: Tensors, weights: Tensors, anchors: Tensors, velocities: Tensors
    ) -> Tensors:
        """Return what a step descends along, which is also the next `velocities`. `anchors` is the start."""
        if self.proximal:
            gradients = torch._foreach_add(
                gradients, torch._foreach_sub(weights, anchors), alpha=self.proximal
            )
        if self.weight_decay:
            gradients = torch._foreach_add(gradients, weights, alpha=self.weight_decay)
        if self.momentum:
            gradients = torch._foreach_add(gradients, velocities, alpha=self.momentum)
        return gradients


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
