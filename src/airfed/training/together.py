"""Local training of a sequential network, for groups of devices at once."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from airfed.training import compiled
from airfed.training.grouped import GroupedNetwork
from airfed.training.settings import Training
from airfed.training.steps import Feed, Sgd, as_vector, side_by_side, to_device, trained_parameters
from airfed.training.trainer import Assignment

GROUP_ACTIVATIONS = 1_200_000
"""Activations in a group's widest layer: enough to fill the vector lanes, few enough for the cache."""
_PASS_ACTIVATIONS = 2**21
"""Activations in one pass. Larger batches are cut up, which bounds the memory."""
_GPU_ROOM = 64
"""How many times more of both a GPU takes."""


class Together:
    """Each group runs on one thread. The groups do not depend on the threads, so neither does the result."""

    name = "grouped"

    def __init__(
        self, original: nn.Module, network: GroupedNetwork, feed: Feed, training: Training, threads: int
    ) -> None:
        self.network = network
        self.feed = feed
        self.training = training
        self.threads = threads
        self.initial_params = as_vector(trained_parameters(original)).to(feed.device)
        self._names = list(original.state_dict())
        self._room = 1 if feed.device.type == "cpu" else _GPU_ROOM

    def train(self, params: Tensor, assignment: Assignment) -> tuple[Float[Tensor, "device param"], float]:
        updates, losses = self.train_on(
            params, assignment.batches(self.feed.shares, self.training), assignment.rate
        )
        return updates, float(losses @ assignment.weights)

    def train_on(
        self, params: Tensor, batches: Sequence[list[np.ndarray]], rate: float
    ) -> tuple[Float[Tensor, "device param"], Float[Tensor, " device"]]:
        """Return each device's update and mean loss, from the samples of each of its steps."""
        largest_batch = max(len(own[0]) for own in batches)
        group_size = max(1, self._room * GROUP_ACTIVATIONS // (largest_batch * self.network.widest))
        updates = params.new_empty(len(batches), len(params))

        def train_group(start: int) -> Tensor:
            group = slice(start, start + group_size)
            return self._train_group(params, batches[group], rate, out=updates[group])

        losses = side_by_side(train_group, range(0, len(batches), group_size), self.threads)
        return updates, torch.cat(losses)

    def _train_group(
        self, params: Tensor, batches: Sequence[list[np.ndarray]], rate: float, out: Tensor
    ) -> Tensor:
        weights = [weight.requires_grad_() for weight in self.network.replicate(params, len(batches))]
        sgd = Sgd(weights, self.training, rate)
        total = params.new_zeros(len(batches), dtype=torch.float64)
        stride = max(1, self._room * _PASS_ACTIVATIONS // (len(batches) * self.network.widest))
        for step in itertools.zip_longest(*batches, fillvalue=np.empty(0, int)):
            samples, own_shares = _padded(step)
            shares = to_device(own_shares, params.device).to(params.dtype)
            gradients: Sequence[Tensor] = ()
            for start in range(0, samples.shape[1], stride):
                part = slice(start, start + stride)
                losses, more = self._gradients(weights, samples[:, part], shares[:, part])
                gradients = [a + b for a, b in zip(gradients, more, strict=True)] if gradients else more
                total += losses
            all_have_a_batch = own_shares[:, 0].all()
            sgd.step(gradients, active=None if all_have_a_batch else shares[:, 0].sign())
        torch.cat([weight.detach().flatten(1) for weight in weights], dim=1, out=out).sub_(params)
        return total / to_device(np.array([len(own) for own in batches]), params.device)

    def _gradients(
        self, weights: list[Tensor], samples: np.ndarray, shares: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Return each device's loss, summed with `shares`, and the gradient of each weight."""
        network = self.network
        inputs, targets = self.feed.take(samples)
        if network.compiled_whole and self.feed.dataset.classes and samples.shape[1] in compiled.BATCHES:
            arrays = [weight.detach().numpy() for weight in weights]
            sums, found = compiled.gradients(
                network.paddings, arrays, inputs.numpy(), targets.numpy(), shares.numpy()
            )
            return torch.from_numpy(sums), list(map(torch.from_numpy, found))
        with torch.enable_grad():
            losses = self.feed.losses(network.forward(weights, inputs), targets)
            return (losses.detach() * shares).sum(dim=1), torch.autograd.grad(losses, weights, shares)

    def merge_buffers(self, sizes: np.ndarray) -> None:
        """Such a network has none."""

    def evaluate(self, params: Tensor) -> dict[str, float]:
        return self.feed.scores(self.predict(params))

    def predict(self, params: Tensor) -> Float[Tensor, "sample output"]:
        weights = self.network.replicate(params, 1)
        count = len(self.feed.samples(test=True))
        stride = max(1, self._room * _PASS_ACTIVATIONS // self.network.widest)

        def predict_part(start: int) -> Tensor:
            inputs, _ = self.feed.take(np.arange(start, min(start + stride, count)), test=True)
            return self.network.forward(weights, inputs[None])[0]

        return torch.cat(side_by_side(predict_part, range(0, count, stride), self.threads))

    def state(self, params: Tensor) -> dict[str, Tensor]:
        weights = self.network.replicate(params, 1)
        return {name: weight[0] for name, weight in zip(self._names, weights, strict=True)}

    def restore(self, state: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([state[name].flatten() for name in self._names])


def _padded(batches: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples [device, batch] and each one's share of its batch. Padding has a share of zero."""
    counts = np.array([len(batch) for batch in batches])[:, None]
    used = np.arange(counts.max()) < counts
    samples = np.zeros(used.shape, int)
    samples[used] = np.concatenate(batches)
    return samples, used / np.maximum(counts, 1)
