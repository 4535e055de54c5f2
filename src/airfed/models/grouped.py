"""Local training of a stack of layers, for groups of devices at once."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from airfed.kernels.backend import Backend
from airfed.kernels.devices import upload
from airfed.kernels.graphs import repeated
from airfed.models.stack import Stack
from airfed.models.steps import Feed, LocalSgd, SampleTensors, side_by_side
from airfed.models.trainer import Assignment, Trained
from airfed.training.losses import STANDARD, as_compared

GROUP_VALUES = 1_200_000
"""In a group's widest layer, or in its weights: enough to fill the vector lanes, few enough for the cache."""
PASS_ACTIVATIONS = 2**21
"""Activations in one pass. Larger batches are cut up, which bounds the memory."""
LEG_STEPS = 64
"""A longer round goes in several legs, which bounds the size of a graph."""

Batches = list[Int[np.ndarray, " sample"]]
"""One device's samples for each of its steps."""


class StackTrainer:
    """What the trainers of a stack share. A stack has neither buffers nor frozen weights."""

    frozen_checksum: int | None = None

    def __init__(self, stack: Stack, params: Tensor, feed: Feed, threads: int) -> None:
        self.stack = stack
        self.initial_params = params
        self.feed = feed
        self.threads = threads
        self.shapes: Mapping[str, torch.Size] = {name: torch.Size(slot.shape) for name, slot in stack.slots}
        self.buffers: dict[str, Tensor] = {}

    def merge_buffers(self, buffers: object, weights: object) -> None:
        """There are none."""

    def state(self, params: Tensor) -> dict[str, Tensor]:
        return self.stack.state(params)

    def restore(self, state: Mapping[str, Tensor]) -> Tensor:
        return self.stack.restore(state)


class Grouped(StackTrainer):
    """Each group runs on one thread. The groups do not depend on the threads, so neither does the result."""

    name = "grouped"

    def __init__(self, stack: Stack, params: Tensor, feed: Feed, backend: Backend, threads: int) -> None:
        super().__init__(stack, params, feed, threads)
        self.backend = backend

    def train(self, starts: Tensor, assignment: Assignment, offsets: Tensor | None = None) -> Trained:
        devices = assignment.devices
        batches = [assignment.batches(device, self.feed.shares) for device in devices]
        size = self._group_size(len(devices), largest_batch=max(len(own[0]) for own in batches))
        updates = starts.new_empty(starts.shape)
        # A graph takes only tensors, so one without columns stands for no offsets.
        offset_rows = starts[:, :0] if offsets is None else offsets

        def train_group(first: int) -> Tensor:
            group = slice(first, first + size)
            weights, losses = self._train_group(
                starts[group], offset_rows[group], assignment, devices[group], batches[group]
            )
            torch.sub(weights, starts[group], out=updates[group])
            return losses

        losses = side_by_side(train_group, range(0, len(devices), size), self.threads)
        return Trained(updates, torch.cat(losses) @ assignment.weights, [])

    def _group_size(self, devices: int, largest_batch: int) -> int:
        values = max(largest_batch * self.stack.widest, len(self.initial_params))
        size = self.backend.room * GROUP_VALUES // values
        groups = math.ceil(devices / max(1, size))
        return math.ceil(devices / groups)

    def _train_group(
        self,
        starts: Tensor,
        offsets: Tensor,
        assignment: Assignment,
        devices: np.ndarray,
        batches: Sequence[Batches],
    ) -> tuple[Float[Tensor, "device param"], Float[Tensor, " device"]]:
        """Return each device's weights, and its mean loss."""
        room = self.backend.room * PASS_ACTIVATIONS // len(devices)
        stride = max(1, room // self.stack.widest)
        leg = _Leg(self.stack, self.feed.train, assignment.sgd, self.backend, stride)
        generators = [torch.Generator().manual_seed(assignment.model_seed(device)) for device in devices]
        mask_values = len(batches[0][0]) * sum(math.prod(layer.mask) for layer in self.stack.dropouts)
        length = min(LEG_STEPS, max(1, room // (mask_values or 1)))
        steps = np.array([len(own) for own in batches])

        send = functools.partial(upload, device=starts.device)
        rate = starts.new_full((), assignment.rate)
        # A copy, as a graph holds one: the layout in memory decides the order of some sums.
        weights = starts.clone(memory_format=torch.contiguous_format)
        constants = _unexpanded(starts), _unexpanded(offsets)
        velocity = torch.zeros_like(weights) if assignment.sgd.momentum else starts.new_zeros(())
        total = starts.new_zeros(len(devices), dtype=torch.float64)
        for first in range(0, steps.max(), length):
            part = [own[first : first + length] for own in batches]
            samples, shares = _padded(part)
            masks = self._masks(part, samples.shape, generators, starts.dtype)
            given = map(send, [torch.from_numpy(samples), torch.from_numpy(shares), *masks])
            weights, velocity, losses = repeated(leg, leg, *constants, weights, velocity, rate, *given)
            total += losses
        return weights, total / send(steps)

    def _masks(
        self,
        batches: Sequence[Batches],
        shape: tuple[int, ...],
        generators: Sequence[torch.Generator],
        dtype: torch.dtype,
    ) -> list[Float[Tensor, "step device batch ..."]]:
        masks = [torch.zeros(*shape, *layer.mask, dtype=dtype) for layer in self.stack.dropouts]
        for device, (own, generator) in enumerate(zip(batches, generators, strict=True)):
            for step, batch in enumerate(own):
                for mask, drawn in zip(
                    masks, self.stack.draw_masks(len(batch), generator, dtype), strict=True
                ):
                    mask[step, device, : len(batch)] = drawn
        return masks

    def predict(self, params: Tensor, inputs: Tensor, own_buffers: object = None) -> Tensor:
        stride = max(1, self.backend.room * PASS_ACTIVATIONS // self.stack.widest)

        def predict_part(part: Tensor) -> Tensor:
            return self.stack(params[None], part[None], self.backend)[0]

        return torch.cat(side_by_side(predict_part, inputs.split(stride), self.threads))


@dataclass(frozen=True)
class _Leg:
    """Some steps of a group. It reads no value and holds nothing of one run, so runs can share its graph."""

    stack: Stack
    table: SampleTensors
    sgd: LocalSgd
    backend: Backend
    stride: int
    """The samples of a device in one pass."""

    def __call__(
        self,
        anchors: Float[Tensor, "#device param"],
        offsets: Tensor,
        weights: Float[Tensor, "device param"],
        velocity: Tensor,
        rate: Float[Tensor, ""],
        samples: Int[Tensor, "step device batch"],
        shares: Float[Tensor, "step device batch"],
        *masks: Float[Tensor, "step device batch ..."],
    ) -> tuple[Tensor, Tensor, Float[Tensor, " device"]]:
        """Return the weights and the velocity after the steps, and the sum of their losses."""
        shares = shares.to(weights.dtype)
        # A device that has no batch left stands still.
        rates = rate * shares[..., :1].sign()
        total = weights.new_zeros(len(weights), dtype=torch.float64)
        for step in range(len(samples)):
            passes = zip(
                *(one[step].split(self.stride, dim=1) for one in (samples, shares, *masks)), strict=True
            )
            gradient = None
            for tensors in passes:
                losses, more = self._gradient(weights, *tensors)
                gradient = more if gradient is None else gradient.add_(more)
                total += losses
            assert gradient is not None
            if offsets.numel():
                gradient.add_(offsets)
            [direction] = self.sgd.directions([gradient], [weights], [anchors], [velocity])
            velocity = direction if self.sgd.momentum else velocity
            weights = weights.addcmul(direction, rates[step], value=-1)
        return weights, velocity, total

    @torch.enable_grad()
    def _gradient(
        self, weights: Tensor, samples: Tensor, shares: Tensor, *masks: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each device's loss, summed with `shares`, and its gradient."""
        weights = weights.detach().requires_grad_()
        inputs, targets = self.table.take(samples)
        outputs = self.stack(weights, inputs, self.backend, masks)
        each = STANDARD(*as_compared(outputs.flatten(0, 1), targets.flatten()))
        losses = (each.view(targets.shape) * shares).sum(dim=1)
        (gradient,) = torch.autograd.grad(losses.sum(), weights)
        return losses.detach(), gradient


def _unexpanded(rows: Float[Tensor, "device param"]) -> Float[Tensor, "#device param"]:
    """Return an expanded view as its one row, since a graph copies its inputs whole."""
    return rows[:1] if rows.stride(0) == 0 else rows


def _padded(batches: Sequence[Batches]) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples [step, device, batch] and each one's share of its batch, or zero for padding."""
    widest = max(len(batch) for own in batches for batch in own)
    samples = np.zeros((max(map(len, batches)), len(batches), widest), np.int64)
    shares = np.zeros(samples.shape)
    for device, own in enumerate(batches):
        for step, batch in enumerate(own):
            samples[step, device, : len(batch)] = batch
            shares[step, device, : len(batch)] = 1 / len(batch)
    return samples, shares
