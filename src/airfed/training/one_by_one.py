"""Local training of any `nn.Module`, device by device, as plain PyTorch would run it."""

import queue
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from airfed.core.streams import Streams, seeded
from airfed.training.settings import Training
from airfed.training.steps import Feed, Sgd, side_by_side

_EVALUATION_BATCH = 250

Result = TypeVar("Result")


def trained_parameters(network: nn.Module) -> list[nn.Parameter]:
    """Return what travels over the link: tied weights once, and frozen ones not at all."""
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def as_vector(weights: Sequence[Tensor]) -> Float[Tensor, " param"]:
    return torch.cat([weight.detach().flatten() for weight in weights])


class OneByOne:
    """Holds a copy of the network for each thread, and the server's buffers, such as BatchNorm's."""

    def __init__(self, copies: list[nn.Module], feed: Feed, training: Training) -> None:
        self.copies, self.feed, self.training = copies, feed, training
        saved = copies[0].state_dict()
        self.buffers = {name: value.clone() for name, value in copies[0].named_buffers() if name in saved}
        self._unsaved = {
            name: value.clone() for name, value in copies[0].named_buffers() if name not in saved
        }
        """Buffers that are not persistent. No checkpoint holds them, so each device starts from these."""
        self._local_buffers: list[dict[str, Tensor]] = []
        self._draws = feed.device.type != "cpu"
        """Whether the network is known to use PyTorch's global generator, as dropout does."""

    def train(
        self, params: Tensor, batches: Sequence[list[np.ndarray]], rate: float, streams: Sequence[Streams]
    ) -> tuple[Float[Tensor, "device param"], Float[Tensor, " device"]]:
        updates = params.new_empty(len(batches), len(params))

        def train_device(network: nn.Module, row: int) -> tuple[Tensor, dict[str, Tensor]]:
            weights = self._load(network.train(), params)
            sgd, total = Sgd(weights, self.training, rate), params.new_zeros((), dtype=torch.float64)
            for batch in batches[row]:
                inputs, targets = self.feed.take(batch)
                with torch.enable_grad():
                    loss = self.feed.losses(network(inputs), targets).mean()
                    sgd.step(torch.autograd.grad(loss, weights, allow_unused=True))
                total += loss.detach()
            updates[row] = as_vector(weights) - params
            return total / len(batches[row]), {
                name: network.get_buffer(name).clone() for name in self.buffers
            }

        done = self._each(train_device, streams)
        self._local_buffers = [buffers for _, buffers in done]
        return updates, torch.stack([loss for loss, _ in done])

    def merge_buffers(self, shares: Float[Tensor, " device"]) -> None:
        """Average the buffers, free of errors. The shares sum to one, or to zero if nobody arrived."""
        for name, old in self.buffers.items():
            local = torch.stack([buffers[name] for buffers in self._local_buffers])
            # As changes, so that a constant stays exact even if it is infinite or a large integer.
            changes = torch.where(local == old, 0, local.double() - old.double())
            change = torch.tensordot(shares.double(), changes, 1)
            self.buffers[name] = (old + (change if old.is_floating_point() else change.round().long())).to(
                old
            )

    def predict(self, params: Tensor) -> Float[Tensor, "sample ..."]:
        count = len(self.feed.samples(test=True))
        parts = np.split(np.arange(count), range(_EVALUATION_BATCH, count, _EVALUATION_BATCH))

        @torch.no_grad()
        def predict_part(network: nn.Module, part: int) -> Tensor:
            outputs = network(self.feed.take(parts[part], test=True)[0])
            return outputs.reshape(len(parts[part]), -1)

        for network in self.copies:
            self._load(network.eval(), params)
        return torch.cat(self._each(predict_part, [Streams(0).at(part) for part in range(len(parts))]))

    def state(self, params: Tensor) -> dict[str, Tensor]:
        self._load(self.copies[0], params)
        return {name: value.clone() for name, value in self.copies[0].state_dict().items()}

    def restore(self, state: Mapping[str, Tensor]) -> Tensor:
        for network in self.copies:
            network.load_state_dict(state)
        self.buffers = {name: state[name] for name in self.buffers}
        return as_vector(trained_parameters(self.copies[0]))

    @torch.no_grad()
    def _load(self, network: nn.Module, params: Tensor) -> list[nn.Parameter]:
        weights = trained_parameters(network)
        for weight, values in zip(weights, params.split([one.numel() for one in weights]), strict=True):
            weight.copy_(values.view(weight.shape))
        for name, values in (self.buffers | self._unsaved).items():
            network.get_buffer(name).copy_(values)
        return weights

    def _each(self, work: Callable[[nn.Module, int], Result], streams: Sequence[Streams]) -> list[Result]:
        """Work on all threads, unless the network draws from the one generator that they would share."""
        if not self._draws:
            with seeded(0):
                before = torch.get_rng_state()
                results = self._on_threads(work, len(streams))
                self._draws = not torch.equal(before, torch.get_rng_state())
            if not self._draws:
                return results

        def with_own_seed(number: int) -> Result:
            with seeded(int(streams[number].generator("model").integers(2**63)), self.feed.device):
                return work(self.copies[0], number)

        return side_by_side(with_own_seed, range(len(streams)), threads=1)

    def _on_threads(self, work: Callable[[nn.Module, int], Result], count: int) -> list[Result]:
        free: queue.SimpleQueue[nn.Module] = queue.SimpleQueue()
        for network in self.copies:
            free.put(network)

        def with_free_copy(number: int) -> Result:
            network = free.get()
            try:
                return work(network, number)
            finally:
                free.put(network)

        return side_by_side(with_free_copy, range(count), len(self.copies))
