"""Local training of a classifier by our kernels, without autograd. SGD needs no Python between its steps."""

import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from airfed.kernels.cpu import classifier
from airfed.kernels.cpu import layers as plans
from airfed.models.grouped import StackTrainer
from airfed.models.layers import Block, Convolution, Dropout, FullyConnected, Reshape, Shape, StackLayer
from airfed.models.optimising import Backward, OptimiserSteps, weights_of
from airfed.models.stack import Stack
from airfed.models.steps import Feed, side_by_side
from airfed.models.trainer import Assignment, Trained

_EVALUATION_PIECE = 8 * classifier.PASS
_STAND_STILL = classifier.Rule(0.0, 0.0, 0.0, 0.0)


class _Batches(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    steps: classifier.Steps


class _Workspace(NamedTuple):
    state: classifier.SgdState
    batch: plans.Batch
    scratch: plans.Scratch


class Fused(StackTrainer):
    """Each device is one piece of work on one thread, so the result does not depend on the threads."""

    name = "fused"

    def __init__(self, stack: Stack, params: Tensor, feed: Feed, threads: int) -> None:
        super().__init__(stack, params, feed, threads)
        self._plan = _plan(stack)
        self._records = plans.as_records(self._plan)
        self._zeros = np.zeros_like(params.numpy())
        self._workspaces: dict[int, _Workspace] = {}

    def train(self, starts: Tensor, assignment: Assignment, offsets: Tensor | None = None) -> Trained:
        start_rows = starts.numpy()
        offset_rows = start_rows[:, :0] if offsets is None else offsets.numpy()
        updates = np.empty(start_rows.shape, start_rows.dtype)
        gradients = starts.new_empty(starts.shape) if assignment.wants_gradients else None
        rule = classifier.Rule(assignment.rate, *assignment.sgd)

        def train_device(row: int) -> float:
            device = assignment.devices[row]
            batches = assignment.batches(device, self.feed.shares)
            anchor = np.ascontiguousarray(start_rows[row])
            offset = np.ascontiguousarray(offset_rows[row])
            space = self._workspace(anchor)
            if rule.momentum:
                space.state.velocity.fill(0)
            steps = self._steps(batches, assignment, device)
            if assignment.training.uses_sgd:
                loss = sum(
                    classifier.take_steps(self._records, *one, rule, anchor, offset, *space) for one in steps
                )
            else:
                weights = torch.from_numpy(space.state.weights[: len(anchor)])
                given = weights_of([weights], torch.from_numpy(anchor), torch.from_numpy(offset))
                optimiser = OptimiserSteps(given, assignment)
                loss = sum(float(optimiser.take(self._backward(one, weights, space))) for one in steps)
                if gradients is not None:
                    gradients[row] = optimiser.mean_gradient
            np.subtract(space.state.weights[: len(anchor)], anchor, out=updates[row])
            return loss / len(batches)

        losses = side_by_side(train_device, range(len(updates)), self.threads)
        mean_loss = torch.tensor(losses, dtype=torch.float64) @ assignment.weights
        return Trained(torch.from_numpy(updates), mean_loss, [], gradients)

    def _steps(self, batches: list[np.ndarray], assignment: Assignment, device: int) -> Iterator[_Batches]:
        """Yield all steps at once, unless Python has work to do between them."""
        train, training = self.feed.train, assignment.training
        inputs, labels = train.inputs.flatten(1).numpy(), train.targets.numpy()
        masks = np.empty(0, inputs.dtype)
        if training.uses_sgd and not (self.stack.dropouts or training.augment):
            yield _Batches(inputs, labels, _as_steps(batches, masks))
            return
        generator = torch.Generator().manual_seed(assignment.model_seed(device))
        augment = assignment.augmenter(device)
        for batch in batches:
            if self.stack.dropouts:
                masks = self._masks(len(batch), generator)
            if training.augment:
                own, targets = train.take(torch.from_numpy(batch.astype(np.int64)))
                rows = augment(own).flatten(1).contiguous().numpy()
                yield _Batches(rows, targets.numpy(), _as_steps([np.arange(len(batch))], masks))
            else:
                yield _Batches(inputs, labels, _as_steps([batch], masks))

    def _backward(self, step: _Batches, weights: Tensor, space: _Workspace) -> Backward:
        """A step of size zero, with an offset of zero, leaves the gradient in the workspace."""
        zeros = self._zeros

        def backward() -> float:
            loss = classifier.take_steps(self._records, *step, _STAND_STILL, zeros, zeros, *space)
            weights.grad = torch.from_numpy(space.state.gradient[: len(zeros)])
            return loss

        return backward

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

    def predict(self, params: Tensor, inputs: Tensor, own_buffers: object = None) -> Tensor:
        rows = inputs.flatten(1).numpy()
        weights = params.numpy()
        scores = np.empty((plans.in_whole_blocks(len(rows)), self._plan[-1].outputs), rows.dtype)

        def predict_part(start: int) -> None:
            samples = np.arange(start, min(start + _EVALUATION_PIECE, len(inputs)))
            state, batch, scratch = self._workspace(weights)
            out = scores[start:].reshape(-1)
            classifier.predict(self._records, rows, samples, state.weights, batch, scratch, out)

        side_by_side(predict_part, range(0, len(inputs), _EVALUATION_PIECE), self.threads)
        return torch.from_numpy(scores[: len(inputs)])


def _as_steps(batches: list[np.ndarray], masks: np.ndarray) -> classifier.Steps:
    sizes = np.array(list(map(len, batches)), np.intp)
    return classifier.Steps(np.concatenate(batches, dtype=np.intp), sizes, masks)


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
