"""Local training of any `nn.Module`, device by device, as plain PyTorch would run it."""

import functools
import sys
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from airfed.kernels.devices import upload
from airfed.kernels.graphs import Work, repeated
from airfed.models.contents import tensors_of, untrained_names
from airfed.models.copies import Copies
from airfed.models.frozen import checksum, frozen_weights
from airfed.models.grouped import LEG_STEPS
from airfed.models.optimising import OptimiserSteps, SgdSteps, pieces, weights_of
from airfed.models.probing import Build
from airfed.models.steps import Feed, as_vector, trained_parameters
from airfed.models.trainer import Assignment, Trained, evaluation_seed


class OneByOne:
    """Holds a copy of the network for each thread, and the server's buffers, such as BatchNorm's.

    A frozen parameter counts as a buffer if it is among the `changing`. The others may be a large backbone,
    so all copies share them. `renew` builds a new network for each piece of work, so that no attribute
    passes from one to the next.
    """

    name = "one-by-one"

    def __init__(
        self,
        copies: Iterable[nn.Module],
        feed: Feed,
        changing: Collection[str],
        renew: Build | None,
        *,
        may_capture: bool = False,
        channels_last: bool = False,
        evaluation_batch: int = sys.maxsize,
    ) -> None:
        self.device = feed.train.inputs.device
        self._evaluation_batch = evaluation_batch
        self._may_capture = may_capture
        self._run = uuid.uuid4()
        """Names the graph, which holds this run's data and settings. Runs may share a network."""
        self.feed = feed
        networks = iter(copies)
        first = next(networks)
        frozen = frozen_weights(first, changing)
        self._frozen = {name: checksum([weight]) for name, weight in frozen.items()}
        self.frozen_checksum = checksum(frozen.values()) if frozen else None
        first.to(self.device)
        self._memory = [tensor.detach() for tensor in _dense_tensors(first)]
        self.initial_params = as_vector(trained_parameters(first))
        self.shapes: Mapping[str, torch.Size] = {
            name: weight.shape for name, weight in first.named_parameters() if weight.requires_grad
        }
        saved = self._saved(first)
        self.buffers = {name: saved[name].clone() for name in untrained_names(first) if name in saved}
        all_copies = [first]
        # One at a time, so that no more than two hold frozen weights of their own.
        for network in networks:
            network.to(self.device)
            for name in self._frozen:
                network.get_parameter(name).data = first.get_parameter(name).data
            network.load_state_dict(saved, strict=False)
            all_copies.append(network)
        renewed = functools.partial(self._renewed, renew) if renew else None
        self.copies = Copies(all_copies, self.device, renewed, channels_last=channels_last)

    def train(self, starts: Tensor, assignment: Assignment, offsets: Tensor | None = None) -> Trained:
        batches = [assignment.batches(device, self.feed.shares) for device in assignment.devices]
        sizes = [tuple(map(len, own)) for own in batches]
        # One graph must serve all devices.
        suits_a_graph = self._may_capture and len(set(sizes)) == 1 and len(sizes[0]) <= LEG_STEPS
        gradients = starts.new_empty(starts.shape) if assignment.wants_gradients else None
        updates = starts.new_empty(starts.shape)
        losses = starts.new_empty(len(batches), dtype=torch.float64)
        rate = starts.new_full((), assignment.rate)
        # A graph takes only tensors, so one without columns stands for no offsets.
        offset_rows = starts[:, :0] if offsets is None else offsets

        def train_device(network: nn.Module, row: int) -> dict[str, Tensor]:
            work: Work = functools.partial(
                self._descend, network, assignment, assignment.devices[row], sizes[row]
            )
            samples = upload(np.concatenate(batches[row], dtype=np.int64), self.device)
            # No graph can take a new seed. The first device of a run shows whether the network needs one.
            if suits_a_graph and self.copies.draws is False and self._keeps_its_memory():
                work = functools.partial(repeated, (self._run, assignment.sgd, sizes[row]), work)
            own = assignment.own_buffers[row] if assignment.own_buffers else {}
            given = starts[row], offset_rows[row], rate, samples, *{**self.buffers, **own}.values()
            updates[row], losses[row], *buffers = work(*given)
            if gradients is not None:
                gradients[row] = buffers.pop()
            return dict(zip(self.buffers, buffers, strict=True))

        own_buffers = self.copies.each(train_device, list(map(assignment.model_seed, assignment.devices)))
        return Trained(updates, losses @ assignment.weights, own_buffers if self.buffers else [], gradients)

    def _keeps_its_memory(self) -> bool:
        """A graph holds addresses, which a line such as `weight.data = ...` in `forward` makes stale."""
        addresses = [tensor.data_ptr() for tensor in _dense_tensors(self.copies.networks[0])]
        return addresses == [tensor.data_ptr() for tensor in self._memory]

    def _descend(
        self,
        network: nn.Module,
        assignment: Assignment,
        device: int,
        sizes: Sequence[int],
        start: Tensor,
        offset: Tensor,
        rate: Tensor,
        samples: Tensor,
        *buffers: Tensor,
    ) -> list[Tensor]:
        """Return one device's update, its mean loss, its buffers and any mean gradient."""
        tensors = self._load(network, start, buffers)
        weights = weights_of(tensors, start, offset)
        uses_sgd = assignment.training.uses_sgd
        steps = SgdSteps(weights, assignment.sgd, rate) if uses_sgd else OptimiserSteps(weights, assignment)
        augment = assignment.augmenter(device)

        @torch.enable_grad()
        def backward(inputs: Tensor, targets: Tensor) -> Tensor:
            _clear_gradients(tensors)
            # The model may change its inputs in place, and an optimiser may evaluate a batch again.
            outputs = network(inputs if uses_sgd else inputs.clone())
            # A `squeeze()` in the model drops the axis of a batch of one.
            loss = self.feed.losses(outputs.reshape(len(targets), -1), targets).mean()
            # `autograd.grad` would skip the hooks on accumulated gradients, and reentrant checkpoints.
            loss.backward()
            return loss.detach()

        total = start.new_zeros((), dtype=torch.float64)
        for batch in samples.split(list(sizes)):
            inputs, targets = self.feed.train.take(batch)
            total += steps.take(functools.partial(backward, augment(inputs), targets))
        _clear_gradients(tensors)
        held = tensors_of(network, remove_duplicate=False)
        results = [as_vector(tensors) - start, total / len(sizes)]
        results += [held[name].data.clone() for name in self.buffers]
        if isinstance(steps, OptimiserSteps) and assignment.wants_gradients:
            results.append(steps.mean_gradient)
        return results

    def merge_buffers(self, buffers: Sequence[Mapping[str, Tensor]], weights: Tensor) -> None:
        shares = weights / weights.sum().clamp_min(1e-30)
        for name in buffers[0]:
            self.buffers[name] = _mean(
                self.buffers[name], torch.stack([own[name] for own in buffers]), shares
            )

    def predict(
        self, params: Tensor, inputs: Tensor, own_buffers: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        parts = inputs.split(self._evaluation_batch)
        buffers = {**self.buffers, **(own_buffers or {})}

        @torch.no_grad()
        def predict_part(network: nn.Module, part: int) -> Tensor:
            # For each part, since a pass may change the state and any copy may get the next part.
            self._load(network, params, buffers.values())
            network.eval()
            return network(parts[part].clone()).reshape(len(parts[part]), -1)

        seeds = list(map(evaluation_seed, range(len(parts))))
        return torch.cat(self.copies.each(predict_part, seeds))

    def state(self, params: Tensor) -> dict[str, Tensor]:
        network = self.copies.networks[0]
        self._load(network, params, self.buffers.values())
        self._require_still_frozen()
        return {name: value.clone() for name, value in self._saved(network).items()}

    def _saved(self, network: nn.Module) -> dict[str, Tensor]:
        return {name: value for name, value in network.state_dict().items() if name not in self._frozen}

    def _require_still_frozen(self) -> None:
        """A model may wait longer than its trial lasts."""
        for name, expected in self._frozen.items():
            weights = [network.get_parameter(name) for network in self.copies.networks]
            distinct = {weight.data_ptr(): weight for weight in weights}.values()
            is_unfrozen = any(weight.grad is not None for weight in weights)
            if is_unfrozen or any(checksum([weight]) != expected for weight in distinct):
                raise ValueError(
                    f'The model has changed or unfrozen its frozen parameter "{name}". Keep it in a buffer, '
                    "or let it require a gradient from the start."
                )

    def restore(self, state: Mapping[str, Tensor]) -> Tensor:
        for network in self.copies.networks:
            network.train()
            network.load_state_dict(state, strict=False)
        self.buffers = {name: state[name] for name in self.buffers}
        return as_vector([state[name] for name in self.shapes])

    @torch.no_grad()
    def _load(self, network: nn.Module, params: Tensor, buffers: Iterable[Tensor]) -> list[Tensor]:
        """Return the trained weights. The mode comes first, since `eval()` may have folded them together."""
        network.train()
        held = tensors_of(network, remove_duplicate=False)
        weights = [held[name] for name in self.shapes]
        targets = [*weights, *(held[name] for name in self.buffers)]
        torch._foreach_copy_(targets, [*pieces(params, weights), *buffers])
        return weights

    def _renewed(self, build: Build, old: nn.Module) -> nn.Module:
        self._require_still_frozen()
        new = build().to(self.device)
        new.load_state_dict(old.state_dict())
        return new


def _mean(old: Tensor, local: Tensor, shares: Float[Tensor, " device"]) -> Tensor:
    """Return the weighted mean of the devices' values of a buffer, or the `old` if none arrived."""
    wide = torch.promote_types(old.dtype, torch.float64)
    has_arrived = shares.view(-1, *[1] * old.ndim) > 0
    # As changes, so that a constant stays exact even if it is a large integer. A minimum may begin infinite.
    origin = old.masked_fill(old.isinf() & has_arrived.any(), 0)
    changes = torch.where(has_arrived & (local != origin), local.to(wide) - origin.to(wide), 0)
    change = torch.tensordot(shares.to(wide), changes, 1)
    if not (old.is_floating_point() or old.is_complex()):
        change = change.round().long()
    return (origin + change).to(old)


def _clear_gradients(weights: Iterable[Tensor]) -> None:
    for weight in weights:
        weight.grad = None


def _dense_tensors(network: nn.Module) -> list[Tensor]:
    return [one for one in (*network.parameters(), *network.buffers()) if one.layout == torch.strided]
