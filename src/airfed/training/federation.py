"""The devices, their data and their local training."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Shares
from airfed.training.grouped import GroupedNetwork
from airfed.training.models import Model, input_type
from airfed.training.one_by_one import OneByOne, as_vector, trained_parameters
from airfed.training.settings import Training
from airfed.training.steps import Feed, to_device
from airfed.training.together import Together


class Federation:
    """Trains the devices together where the network allows it, and else one by one."""

    def __init__(
        self,
        dataset: Dataset,
        shares: Shares,
        model: Model,
        training: Training,
        streams: Streams,
        threads: int,
        device: str = "cpu",
    ) -> None:
        self.dataset, self.shares, self.training, self.streams = dataset, shares, training, streams
        self.device = torch.device(device)
        self.threads, trainers = threads, threads if device == "cpu" else 1
        self._sizes = np.array([len(share) for share in shares])

        def build() -> nn.Module:
            with seeded(int(streams.generator("weights").integers(2**63))):
                return model.build(dataset)

        network = build()
        self.feed = Feed(dataset, input_type(network, dataset), self.device)
        self.initial_params = as_vector(trained_parameters(network)).to(self.device)
        self.trainer: Together | OneByOne
        if grouped := GroupedNetwork.of(network, torch.tensor(dataset.train.inputs[:2]).to(self.feed.dtype)):
            grouped.compiled &= device == "cpu"
            self.trainer = Together(grouped, list(network.state_dict()), self.feed, training, trainers)
        else:
            copies = [network, *(build() for _ in range(min(trainers, len(shares)) - 1))]
            self.trainer = OneByOne([copy.to(self.device) for copy in copies], self.feed, training)

    def weights(self, devices: Int[np.ndarray, " device"]) -> Float[Tensor, " device"]:
        """Return each one's share ρ_m of the data of `devices`."""
        return to_device(self._sizes[devices] / self._sizes[devices].sum(), self.device)

    def local_updates(
        self,
        params: Float[Tensor, " param"],
        index: int,
        devices: Int[np.ndarray, " device"],
        scale: float = 1,
    ) -> tuple[Float[Tensor, "device param"], float]:
        """Return the updates Δ_m of round `index`, and their mean loss. `scale` is the schedule's."""
        streams = [self.streams.at("batches", index, device) for device in devices]
        batches = [
            self.training.batches(self.shares[m], own) for m, own in zip(devices, streams, strict=True)
        ]
        updates, losses = self.trainer.train(
            params, batches, scale * float(self.training.learning_rate), streams
        )
        return updates, float(losses @ self.weights(devices))

    def merge_buffers(
        self, devices: Int[np.ndarray, " device"], arrived: Bool[np.ndarray, " device"]
    ) -> None:
        sizes = self._sizes[devices] * arrived
        self.trainer.merge_buffers(to_device(sizes / (sizes.sum() or 1), self.device))

    def evaluate(self, params: Float[Tensor, " param"]) -> dict[str, float]:
        """Return the accuracy and mean loss on the test set, or without one the training set's `loss`."""
        outputs = self.trainer.predict(params)
        targets = torch.tensor(self.feed.samples(test=True).targets, device=self.device)
        loss = float(self.feed.losses(outputs, targets).double().mean())
        if not self.dataset.classes:
            return {"test_loss" if self.dataset.test else "loss": loss}
        # The largest of several NaNs is an arbitrary class, which would pass for chance accuracy.
        hits = float((outputs.argmax(dim=1) == targets).double().mean())
        return {"test_accuracy": hits if math.isfinite(loss) else math.nan, "test_loss": loss}

    def state(self, params: Float[Tensor, " param"]) -> dict[str, np.ndarray]:
        """Return the network's state dictionary."""
        return {name: value.cpu().contiguous().numpy() for name, value in self.trainer.state(params).items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> Float[Tensor, " param"]:
        """Take up a state dictionary, and return its trained parameters."""
        return self.trainer.restore({name: torch.tensor(v, device=self.device) for name, v in state.items()})
