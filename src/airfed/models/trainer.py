"""What every way of local training offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int
from torch import Size, Tensor

from airfed.core.streams import Streams
from airfed.data.dataset import Shares
from airfed.models.steps import Feed, LocalSgd
from airfed.training.settings import LocalTraining

Scalar = float | Tensor
"""One number. It may still be on a GPU, where reading it would make the host wait."""


@dataclass(frozen=True)
class Assignment:
    """What the devices are to do in one round."""

    devices: Int[np.ndarray, " device"]
    """Stable ids."""
    weights: Float[Tensor, " device"]
    """Each one's share of their data."""
    rate: float
    streams: Streams
    """The round's. Each device has its own below them."""
    training: LocalTraining
    proximal: float = 0.0
    """The algorithm's, which adds to that of `training`."""
    wants_gradients: bool = False
    """Whether an optimiser other than SGD is to return each device's mean gradient."""
    own_buffers: Sequence[Mapping[str, Tensor]] = ()
    """Each device's personal ones, if there are any. They take the place of the server's."""

    @property
    def sgd(self) -> LocalSgd:
        training = self.training
        proximal = float(training.proximal + self.proximal)
        return LocalSgd(float(training.momentum), float(training.weight_decay), proximal)

    def batches(self, device: int, shares: Shares) -> list[Int[np.ndarray, " sample"]]:
        """Return a device's samples for each of its steps."""
        return self.training.batches(shares[device], self.streams.at(device), device)

    def augmenter(self, device: int) -> Callable[[Tensor], Tensor]:
        """Return what a device does to the inputs of each of its batches, in their order."""
        augment = self.training.augment
        if augment is None:
            return lambda inputs: inputs
        generator = self.streams.generator(device, "augment")
        return lambda inputs: augment(inputs, generator)

    def model_seed(self, device: int) -> int:
        """Return the seed of what a device's model draws, such as dropout's masks."""
        return int(self.streams.generator(device, "model").integers(2**63))


class Trained(NamedTuple):
    """The result of the devices' local steps."""

    updates: Float[Tensor, "device param"]
    """Δ_m: each device's last weights minus its own start."""
    loss: Scalar
    """The mean over the devices, by the assignment's weights."""
    buffers: list[dict[str, Tensor]]
    """Each device's, such as BatchNorm's statistics. The list is empty if the model has none."""
    gradients: Float[Tensor, "device param"] | None = None
    """Each device's mean over its steps, if the assignment wants them."""


def evaluation_seed(part: int) -> int:
    """Return the seed of what a model draws for a part of the test set. It is the same in every round."""
    return int(Streams(0).generator(part, "model").integers(2**63))


class Trainer(Protocol):
    name: str
    """Recorded with the run."""
    initial_params: Float[Tensor, " param"]
    shapes: Mapping[str, Size]
    """Of the trained parameters, by name and in their order in the vector."""
    frozen_checksum: int | None
    """Of the frozen weights, if there are any. They are in no `state`."""

    @property
    def feed(self) -> Feed: ...

    @property
    def buffers(self) -> Mapping[str, Tensor]:
        """The server's."""

    def train(
        self,
        starts: Float[Tensor, "device param"],
        assignment: Assignment,
        offsets: Float[Tensor, "device param"] | None = None,
    ) -> Trained:
        """Take each device's local steps. `Federation.train` describes `starts` and `offsets`."""

    def merge_buffers(
        self, buffers: Sequence[Mapping[str, Tensor]], weights: Float[Tensor, " device"]
    ) -> None:
        """Make their weighted mean the server's buffers. If all weights are zero, the old ones stay."""

    def predict(
        self, params: Float[Tensor, " param"], inputs: Tensor, own_buffers: Mapping[str, Tensor] | None = None
    ) -> Float[Tensor, "sample output"]:
        """Return the outputs in evaluation mode."""

    def state(self, params: Float[Tensor, " param"]) -> dict[str, Tensor]:
        """Return the network's state dictionary, without its frozen weights."""

    def restore(self, state: Mapping[str, Tensor]) -> Float[Tensor, " param"]:
        """Take up a state dictionary, and return its trained parameters."""
