"""Local training of a classifier by our kernels alone, with neither Python nor autograd between its steps."""

import math
import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from airfed.kernels.cpu import classifier
from airfed.kernels.cpu import layers as plans
from airfed.models.layers import Block, Convolution, Dropout, FullyConnected, Reshape, Shape, StackLayer
from airfed.models.stack import Stack
from airfed.models.steps import Feed, side_by_side
from airfed.models.trainer import Assignment, Trained

_EVALUATION_PIECE = 4 * classifier.PASS


class _Workspace(NamedTuple):
    state: classifier.SgdState
    batch: plans.Batch
    scratch: plans.Scratch


class Fused:
    """Each device is one piece of work on one thread, so the result does not depend on the threads."""

    name = "fused"

    def __init__(self, stack: Stack, params: Tensor, feed: Feed, threads: int) -> None:
        self.stack = stack
        self.initial_params = params
        self.feed = feed
        self.threads = threads
        self._plan = _plan(stack)
        self._records = plans.as_records(self._plan)
        self._workspaces: dict[int, _Workspace] = {}

    def train(self, starts: Tensor, assignment: Assignment, offsets: Tensor | None = None) -> Trained:
        start_rows = starts.numpy()
        offset_rows = start_rows[:, :0] if offsets is None else offsets.numpy()
        inputs = self.feed.train.inputs.flatten(1).numpy()
        labels = self.feed.train.targets.long().numpy()
        rule = classifier.Rule(assignment.rate, *assignment.sgd)
        updates = np.empty(start_rows.shape, start_rows.dtype)

        def train_device(row: int) -> float:
            device = assignment.devices[row]
            batches = assignment.batches(device, self.feed.shares)
            anchor = np.ascontiguousarray(start_rows[row])
            offset = np.ascontiguousarray(offset_rows[row])
            space = self._workspace(anchor)
            if rule.momentum:
                space.state.velocity.fill(0)

            def take(steps: list[np.ndarray], masks: np.ndarray) -> float:
                samples = np.concatenate(steps, dtype=np.intp)
                sizes = np.array(list(map(len, steps)), np.intp)
                given = classifier.Steps(samples, sizes, masks)
                return classifier.take_steps(
                    self._records, inputs, labels, given, rule, anchor, offset, *space
                )

            if self.stack.dropouts:
                generator = torch.Generator().manual_seed(assignment.model_seed(device))
                loss = sum(take([batch], self._masks(len(batch), generator)) for batch in batches)
            else:
                loss = take(batches, np.empty(0, anchor.dtype))
            np.subtract(space.state.weights[: len(anchor)], anchor, out=updates[row])
            return loss / len(batches)

        losses = side_by_side(train_device, range(len(updates)), self.threads)
        mean_loss = torch.tensor(losses, dtype=torch.float64) @ assignment.weights
        return Trained(torch.from_numpy(updates), mean_loss, [])

    def _masks(self, samples: int, generator: torch.Generator) -> np.ndarray:
        masks = self.stack.draw_masks(samples, generator, self.initial_params.dtype)
        return np.concatenate([mask.numpy().ravel() for mask in masks])

    def _workspace(self, params: np.ndarray) -> _Workspace:
        """Return this thread's, with `params` as its weights."""
        thread = threading.get_ident()
        if thread not in self._workspaces:
            plan, dtype = self._plan, params.dtype
            state = (plans.parameter_room(plan, len(params), dtype) for _ in classifier.SgdState._fields)
            self._workspaces[thread] = _Workspace(
                classifier.SgdState(*state),
                plans.batch_room(plan, classifier.PASS, dtype),
                plans.scratch_room(plan, classifier.PASS, dtype),
            )
        space = self._workspaces[thread]
        space.state.weights[: len(params)] = params
        return space

    def merge_buffers(self, buffers: object, weights: object) -> None:
        """A stack has none."""

    def evaluate(self, params: Tensor) -> dict[str, Tensor]:
        inputs = self.feed.test.inputs.flatten(1).numpy()
        weights = params.numpy()
        scores = np.empty((plans.in_whole_blocks(len(inputs)), self._plan[-1].outputs), inputs.dtype)

        def predict(start: int) -> None:
            samples = np.arange(start, min(start + _EVALUATION_PIECE, len(inputs)))
            state, batch, scratch = self._workspace(weights)
            out = scores[start:].reshape(-1)
            classifier.predict(self._records, inputs, samples, state.weights, batch, scratch, out)

        side_by_side(predict, range(0, len(inputs), _EVALUATION_PIECE), self.threads)
        return self.feed.scores(torch.from_numpy(scores[: len(inputs)]))

    def state(self, params: Tensor) -> dict[str, Tensor]:
        return self.stack.state(params)

    def restore(self, state: Mapping[str, Tensor]) -> Tensor:
        return self.stack.restore(state)


def _plan(stack: Stack) -> list[plans.Layer]:
    """Lay all layers' features one after another. A reshape moves none."""
    plan = []
    source = 0
    free = plans.block_size(math.prod(stack.input_shape))
    for layer, shape in zip(stack.layers, stack.shapes, strict=False):
        if isinstance(layer, Reshape):
            continue
        record = _record(layer, shape)._replace(source=source, target=free)
        if record.kind == plans.UNPOOLED or record.is_minimal:
            plan.append(plans.turned(record))
        plan.append(record)
        if not isinstance(layer, Dropout):
            source = free
        free += plans.block_size(record.outputs)
    return plan


def _record(layer: StackLayer, shape: Shape) -> plans.Layer:
    inputs = math.prod(shape)
    if isinstance(layer, Dropout):
        return plans.Layer(plans.DROPOUT, inputs, math.prod(layer.mask), 0, 0)
    if isinstance(layer, Block):
        record = plans.convolution(shape, layer.weight.shape, layer.padding)
    elif isinstance(layer, Convolution):
        record = plans.convolution(shape, layer.weight.shape, layer.padding[0], pools=False)
        record = record._replace(rectifies=layer.rectifies)
    else:
        assert isinstance(layer, FullyConnected)
        record = plans.Layer(plans.DENSE, inputs, layer.weight.shape[0], 0, 0, rectifies=layer.rectifies)
    return record._replace(weight=layer.weight.start, bias=layer.bias.start if layer.bias else plans.NO_BIAS)
