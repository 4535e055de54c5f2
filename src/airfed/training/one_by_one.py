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
from airfed.training.steps import Feed, Sgd, as_vector, side_by_side, to_device, trained_parameters
from airfed.training.trainer import Assignment

_EVALUATION_BATCH = 250

Result = TypeVar("Result")
Piece = Callable[[nn.Module, int], Result]
"""Does the piece of work of some number on a copy of the network."""


class OneByOne:
    """Holds a copy of the network for each thread, and the server's buffers, such as BatchNorm's."""

    name = "one-by-one"

    def __init__(self, copies: list[nn.Module], feed: Feed, training: Training) -> None:
        self.copies = copies
        self.feed = feed
        self.training = training
        self.initial_params = as_vector(trained_parameters(copies[0]))
        saved = copies[0].state_dict()
        buffers = {name: value.clone() for name, value in copies[0].named_buffers()}
        self.buffers = {name: value for name, value in buffers.items() if name in saved}
        self._unsaved = {name: value for name, value in buffers.items() if name not in saved}
        """Buffers that are not persistent. No checkpoint holds them, so each device starts from these."""
        self._local_buffers: list[dict[str, Tensor]] = []
        self._draws: bool | None = None if feed.device.type == "cpu" else True
        """Whether the network uses PyTorch's global generator, as dropout does. None until it has run."""

    def train(self, params: Tensor, assignment: Assignment) -> tuple[Float[Tensor, "device param"], float]:
        batches = assignment.batches(self.feed.shares, self.training)
        updates = params.new_empty(len(batches), len(params))
        losses = params.new_empty(len(batches), dtype=torch.float64)

        def train_device(network: nn.Module, row: int) -> dict[str, Tensor]:
            weights = self._load(network.train(), params)
            sgd = Sgd(weights, self.training, assignment.rate)
            total = params.new_zeros((), dtype=torch.float64)
            for batch in batches[row]:
                inputs, targets = self.feed.take(batch)
                with torch.enable_grad():
                    loss = self.feed.losses(network(inputs), targets).mean()
                    sgd.step(torch.autograd.grad(loss, weights, allow_unused=True))
                total += loss.detach()
            updates[row] = as_vector(weights) - params
            losses[row] = total / len(batches[row])
            return {name: network.get_buffer(name).clone() for name in self.buffers}

        streams = [assignment.streams.at(device) for device in assignment.devices]
        self._local_buffers = self._each(train_device, streams)
        return updates, float(losses @ assignment.weights)

    def merge_buffers(self, sizes: np.ndarray) -> None:
        """They travel beside the link, free of errors."""
        shares = to_device(sizes / (sizes.sum() or 1), self.feed.device)
        for name, old in self.buffers.items():
            local = torch.stack([buffers[name] for buffers in self._local_buffers])
            # As changes, so that a constant stays exact even if it is infinite or a large integer.
            changes = torch.where(local == old, 0, local.double() - old.double())
            change = torch.tensordot(shares, changes, 1)
            if not old.is_floating_point():
                change = change.round().long()
            self.buffers[name] = (old + change).to(old)

    def evaluate(self, params: Tensor) -> dict[str, float]:
        count = len(self.feed.samples(test=True))
        parts = np.split(np.arange(count), range(_EVALUATION_BATCH, count, _EVALUATION_BATCH))

        @torch.no_grad()
        def predict_part(network: nn.Module, part: int) -> Tensor:
            inputs, _ = self.feed.take(parts[part], test=True)
            return network(inputs).reshape(len(inputs), -1)

        for network in self.copies:
            self._load(network.eval(), params)
        streams = [Streams(0).at(part) for part in range(len(parts))]
        return self.feed.scores(torch.cat(self._each(predict_part, streams)))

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

    def _each(self, piece: Piece[Result], streams: Sequence[Streams]) -> list[Result]:
        """Work on all threads, unless the network draws from the one generator that they would share."""

        def with_own_seed(number: int) -> Result:
            with seeded(int(streams[number].generator("model").integers(2**63)), self.feed.device):
                before = torch.get_rng_state()
                result = piece(self.copies[0], number)
                self._draws = self._draws or _has_drawn_since(before)
            return result

        numbers = range(len(streams))
        done: list[Result] = []
        if self._draws is None:
            # The first piece alone tells of dropout, so no work is thrown away.
            done = side_by_side(with_own_seed, numbers[:1], threads=1)
            numbers = numbers[1:]
        if not self._draws:
            with seeded(0):
                before = torch.get_rng_state()
                results = self._on_threads(piece, numbers)
                # A network may draw for some inputs only.
                self._draws = _has_drawn_since(before)
            if not self._draws:
                return done + results
        return done + side_by_side(with_own_seed, numbers, threads=1)

    def _on_threads(self, piece: Piece[Result], numbers: range) -> list[Result]:
        free: queue.SimpleQueue[nn.Module] = queue.SimpleQueue()
        for network in self.copies:
            free.put(network)

        def with_free_copy(number: int) -> Result:
            network = free.get()
            try:
                return piece(network, number)
            finally:
                free.put(network)

        return side_by_side(with_free_copy, numbers, len(self.copies))


def _has_drawn_since(state: Tensor) -> bool:
    return not torch.equal(state, torch.get_rng_state())
