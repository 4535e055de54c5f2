"""The devices, their data and their local training."""

from collections.abc import Mapping

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from airfed.core.streams import Streams
from airfed.data.dataset import Dataset, Shares
from airfed.kernels.devices import read, upload
from airfed.models.catalogue import Model
from airfed.models.choice import choose_trainer
from airfed.models.trainer import Assignment, Scalar
from airfed.training.settings import Training
from airfed.training.task import ModelFacts


class Federation:
    """What the loop knows of the devices. A `Trainer` does their work."""

    def __init__(
        self,
        dataset: Dataset,
        shares: Shares,
        model: Model,
        facts: ModelFacts,
        training: Training,
        streams: Streams,
        threads: int,
        device: str = "cpu",
    ) -> None:
        self.dataset = dataset
        self.shares = shares
        self.training = training
        self.streams = streams
        self.threads = threads
        self.trainer, self.trainer_reason = choose_trainer(
            dataset, shares, model, facts, training, streams, threads, torch.device(device)
        )
        self.initial_params = self.trainer.initial_params
        self.device = self.initial_params.device
        """Least squares stays on the CPU, whatever was asked for."""
        self._sizes = np.array([len(share) for share in shares])

    def weights(self, devices: Int[np.ndarray, " device"]) -> Float[Tensor, " device"]:
        """Return each one's share ρ_m of the data of `devices`."""
        sizes = self._sizes[devices]
        return upload(sizes / sizes.sum(), self.device)

    def local_updates(
        self,
        params: Float[Tensor, " param"],
        index: int,
        devices: Int[np.ndarray, " device"],
        scale: float = 1,
    ) -> tuple[Float[Tensor, "device param"], Scalar]:
        """Return the updates Δ_m of round `index`, and their mean loss. `scale` is the schedule's."""
        rate = scale * float(self.training.learning_rate)
        streams = self.streams.at("batches", index)
        return self.trainer.train(
            params, Assignment(devices, self.weights(devices), rate, streams, self.training)
        )

    def merge_buffers(
        self, devices: Int[np.ndarray, " device"], arrived: Bool[np.ndarray | Tensor, " device"]
    ) -> None:
        self.trainer.merge_buffers(lambda: self.weights(devices) * upload(arrived, self.device))

    def evaluate(self, params: Float[Tensor, " param"]) -> dict[str, float]:
        return read(self.trainer.evaluate(params))

    def state(self, params: Float[Tensor, " param"]) -> dict[str, np.ndarray]:
        """Return the network's state dictionary."""
        return {name: value.cpu().contiguous().numpy() for name, value in self.trainer.state(params).items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> Float[Tensor, " param"]:
        """Take up a state dictionary, and return its trained parameters."""
        return self.trainer.restore(
            {name: torch.tensor(array, device=self.device) for name, array in state.items()}
        )
