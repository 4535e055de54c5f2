"""Local training of any `nn.Module`, device by device, as plain PyTorch would run it."""

import functools
import queue
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from airfed.core.streams import Streams, seeded
from airfed.kernels.devices import generator_state, upload
from airfed.kernels.graphs import Work, repeated
from airfed.training.grouped import LEG_STEPS
from airfed.training.steps import Feed, Sgd, as_vector, side_by_side, trained_parameters
from airfed.training.trainer import Assignment

_EVALUATION_BATCH = 250

Result = TypeVar("Result")
Piece = Callable[[nn.Module, int], Result]
"""Does the piece of work of some number on a copy of the network."""


class OneByOne:
    """Holds a copy of the network for each thread, and the server's buffers, such as BatchNorm's."""

    name = "one-by-one"

    def __init__(self, copies: list[nn.Module], feed: Feed, *, may_capture: bool) -> None:
        self.device = feed.train.inputs.device
        self.copies = [network.to(self.device) for network in copies]
        for network in self.copies:
            _give_buffers_own_memory(network)
        self._may_capture = may_capture
        self._run = uuid.uuid4()
        """Names the graph, which holds this run's data and settings. Runs may share a network."""
        self._memory = [tensor.detach() for tensor in _dense_tensors(copies[0])]
        self.feed = feed
        self.initial_params = as_vector(trained_parameters(copies[0]))
        saved = copies[0].state_dict()
        buffers = {name: value.clone() for name, value in copies[0].named_buffers()}
        self.buffers = {name: value for name, value in buffers.items() if name in saved}
        self._unsaved = {name: value for name, value in buffers.items() if name not in saved}
        """Buffers that are not persistent. No checkpoint holds them, so each device starts from these."""
        self._local_buffers: list[dict[str, Tensor]] = []
        self._draws: bool | None = None
        """Whether the network uses PyTorch's global generator, as dropout does. None until it has run."""

    def train(self, params: Tensor, assignment: Assignment) -> tuple[Float[Tensor, "device param"], Tensor]:
        batches = [assignment.batches(device, self.feed.shares) for device in assignment.devices]
        sizes = [tuple(map(len, own)) for own in batches]
        # One graph must serve all devices.
        suits_a_graph = self._may_capture and len(set(sizes)) == 1 and len(sizes[0]) <= LEG_STEPS
        updates = params.new_empty(len(batches), len(params))
        losses = params.new_empty(len(batches), dtype=torch.float64)
        rate = params.new_full((), assignment.rate)

        def train_device(network: nn.Module, row: int) -> dict[str, Tensor]:
            work: Work = functools.partial(self._descend, network, assignment.sgd, sizes[row])
            samples = upload(np.concatenate(batches[row], dtype=np.int64), self.device)
            # No graph can take a new seed. The first device of a run shows whether the network needs one.
            if suits_a_graph and self._draws is False and self._keeps_its_memory():
                work = functools.partial(repeated, (self._run, sizes[row]), work)
            updates[row], losses[row], *buffers = work(params, rate, samples, *self.buffers.values())
            return dict(zip(self.buffers, buffers, strict=True))

        self._local_buffers = self._each(train_device, list(map(assignment.model_seed, assignment.devices)))
        return updates, losses @ assignment.weights

    def _keeps_its_memory(self) -> bool:
        """A graph holds addresses, which a line such as `weight.data = ...` in `forward` makes stale."""
        addresses = [tensor.data_ptr() for tensor in _dense_tensors(self.copies[0])]
        return addresses == [tensor.data_ptr() for tensor in self._memory]

    def _descend(
        self,
        network: nn.Module,
        sgd: Sgd,
        sizes: Sequence[int],
        params: Tensor,
        rate: Tensor,
        samples: Tensor,
        *buffers: Tensor,
    ) -> list[Tensor]:
        """Return one device's update, its mean loss and its buffers."""
        weights = self._load(network.train(), params, buffers)
        anchors = _pieces(params, weights)
        velocities: dict[int, Tensor] = {}
        total = params.new_zeros((), dtype=torch.float64)
        for batch in samples.split(list(sizes)):
            inputs, targets = self.feed.train.take(batch)
            with torch.enable_grad():
                # A `squeeze()` in the model drops the axis of a batch of one.
                outputs = network(inputs).reshape(len(batch), -1)
                loss = self.feed.train.losses(outputs, targets).mean()
                gradients = torch.autograd.grad(loss, weights, allow_unused=True)
            total += loss.detach()
            for number, gradient in enumerate(gradients):
                if gradient is None:
                    continue
                weight = weights[number].detach()
                direction = sgd.direction(
                    gradient.to_dense(), weight, anchors[number], velocities.get(number)
                )
                weight.addcmul_(direction, rate, value=-1)
                if sgd.momentum:
                    velocities[number] = direction
        held = _buffers_of(network)
        own_buffers = (held[name].clone() for name in self.buffers)
        return [as_vector(weights) - params, total / len(sizes), *own_buffers]

    def merge_buffers(self, sizes: Callable[[], Tensor]) -> None:
        shares = sizes()
        shares = shares / shares.sum().clamp_min(1e-30)
        for name, old in self.buffers.items():
            local = torch.stack([buffers[name] for buffers in self._local_buffers])
            # As changes, so that a constant stays exact even if it is infinite or a large integer.
            wide = torch.promote_types(old.dtype, torch.float64)
            changes = torch.where(local == old, 0, local.to(wide) - old.to(wide))
            change = torch.tensordot(shares.to(wide), changes, 1)
            if not (old.is_floating_point() or old.is_complex()):
                change = change.round().long()
            self.buffers[name] = (old + change).to(old)

    def evaluate(self, params: Tensor) -> dict[str, Tensor]:
        parts = self.feed.test.inputs.split(_EVALUATION_BATCH)

        @torch.no_grad()
        def predict_part(network: nn.Module, part: int) -> Tensor:
            return network(parts[part].clone()).reshape(len(parts[part]), -1)

        for network in self.copies:
            self._load(network.eval(), params, self.buffers.values())
        seeds = [int(Streams(0).generator(part, "model").integers(2**63)) for part in range(len(parts))]
        return self.feed.scores(torch.cat(self._each(predict_part, seeds)))

    def state(self, params: Tensor) -> dict[str, Tensor]:
        self._load(self.copies[0], params, self.buffers.values())
        return {name: value.clone() for name, value in self.copies[0].state_dict().items()}

    def restore(self, state: Mapping[str, Tensor]) -> Tensor:
        for network in self.copies:
            network.load_state_dict(state)
        self.buffers = {name: state[name] for name in self.buffers}
        return as_vector(trained_parameters(self.copies[0]))

    @torch.no_grad()
    def _load(self, network: nn.Module, params: Tensor, buffers: Iterable[Tensor]) -> list[nn.Parameter]:
        weights = trained_parameters(network)
        for weight, values in zip(weights, _pieces(params, weights), strict=True):
            weight.copy_(values)
        held = _buffers_of(network)
        for name, values in (dict(zip(self.buffers, buffers, strict=True)) | self._unsaved).items():
            held[name].copy_(values)
        return weights

    def _each(self, piece: Piece[Result], seeds: Sequence[int]) -> list[Result]:
        """Work on all threads, unless the network draws from the one generator that they would share."""

        def with_own_seed(number: int) -> Result:
            with seeded(seeds[number], self.device):
                before = generator_state(self.device)
                result = piece(self.copies[0], number)
                self._draws = self._draws or generator_state(self.device) != before
            return result

        numbers = range(len(seeds))
        done: list[Result] = []
        if self._draws is None:
            # The first piece alone tells of dropout, so no work is thrown away.
            done = side_by_side(with_own_seed, numbers[:1], threads=1)
            numbers = numbers[1:]
        if not self._draws:
            with seeded(0, self.device):
                before = generator_state(self.device)
                results = self._on_threads(piece, numbers)
                # A network may draw for some inputs only.
                self._draws = generator_state(self.device) != before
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


def _buffers_of(network: nn.Module) -> dict[str, Tensor]:
    """TorchScript has no `get_buffer`."""
    return dict(network.named_buffers(remove_duplicate=False))


def _dense_tensors(network: nn.Module) -> list[Tensor]:
    return [one for one in (*network.parameters(), *network.buffers()) if one.layout == torch.strided]


def _give_buffers_own_memory(network: nn.Module) -> None:
    """An expanded buffer, such as a transformer's positions, cannot be written to."""
    for buffer in network.buffers():
        if buffer.layout == torch.strided and 0 in buffer.stride():
            buffer.data = buffer.data.contiguous()


def _pieces(params: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    pieces = params.split([weight.numel() for weight in weights])
    return [piece.view(weight.shape) for piece, weight in zip(pieces, weights, strict=True)]
