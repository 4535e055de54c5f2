"""The one place that picks how a run's devices are trained."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import nn

from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Shares
from airfed.kernels.choice import HOST, backend_for, wants_plain
from airfed.kernels.graphs import can_capture
from airfed.models.catalogue import Linear, Model, weights_seed
from airfed.models.grouped import Grouped
from airfed.models.layers import Activation, Convolution, Dropout, Pooling, Reshape
from airfed.models.one_by_one import OneByOne
from airfed.models.probing import float_type, ready
from airfed.models.quadratic import Quadratic
from airfed.models.recognising import Obstacle
from airfed.models.stack import Stack, rewritten
from airfed.models.steps import Feed, as_vector, trained_parameters
from airfed.models.tracing import is_static, trace
from airfed.models.trainer import Trainer
from airfed.training.losses import UserLoss
from airfed.training.optimisers import UserOptimiser
from airfed.training.settings import LocalTraining
from airfed.training.task import ModelFacts

_MOST_GRAM_VALUES = 10**6
"""A Gram matrix for each device pays only while all of them are small."""
_MOST_FUSED_ACTIVATIONS = 400_000
"""Each takes some 800 bytes on each thread."""
_FUSED_FORMS = "they take ReLU after a convolution or a linear layer, and 2×2 max pooling next to such a ReLU"


class TrainerChoice(NamedTuple):
    trainer: Trainer
    reason: str | None = None
    """What kept the run off a faster trainer."""


def choose_trainer(
    dataset: Dataset,
    shares: Shares,
    model: Model,
    facts: ModelFacts,
    training: LocalTraining,
    streams: Streams,
    threads: int,
    device: torch.device,
) -> TrainerChoice:
    """Return the fastest trainer that can take this model. All give the same result, within rounding."""
    backend = backend_for(device)
    # A backend outlives its runs, and each run has notes of its own.
    backend.notes.clear()
    dataset = model.arrange(dataset)
    steps = training.plain_steps(max(map(len, shares)))
    is_small = len(shares) * facts.parameters**2 < _MOST_GRAM_VALUES
    if isinstance(model, Linear) and not dataset.classes and steps and is_small:
        return TrainerChoice(Quadratic(dataset, shares, model.intercept, steps))

    def build() -> nn.Module:
        with seeded(weights_seed(streams)):
            return ready(model.build(dataset), dataset, facts)

    def one_by_one(reason: str) -> TrainerChoice:
        count = 1 if facts.needs_one_thread or backend is not HOST else min(threads, len(shares))
        first = build()
        copies = itertools.chain([first], (build() for _ in range(count - 1)))
        feed = Feed.of(dataset, shares, facts.input_type or float_type(first), device, training.loss)
        renew = build if facts.keeps_records else None
        is_fixed = not (renew or _beyond_sgd(training) or _needs_autograd(training))
        may_capture = can_capture(device) and is_fixed and is_static(build())
        trainer = OneByOne(
            copies,
            feed,
            facts.changing,
            renew,
            may_capture=may_capture,
            channels_last=facts.takes_channels_last,
            evaluation_batch=facts.activations.evaluation_batch,
        )
        return TrainerChoice(trainer, reason)

    threads = backend.threads(threads)
    classifies = bool(dataset.classes)
    if reason := _needs_autograd(training):
        return one_by_one(reason)
    try:
        if facts.obstacle:
            raise Obstacle(facts.obstacle)
        network = build()
        traced = trace(network, dataset.input_shape, training.batch(max(map(len, shares))))
    except Obstacle as obstacle:
        return one_by_one(f"The model {obstacle}.")

    stack = rewritten(traced, classifies=classifies)
    feed = Feed.of(dataset, shares, float_type(network), device)
    params = as_vector(trained_parameters(network)).to(device)
    if backend is HOST:
        reason = _not_for_our_kernels(stack, classifies=classifies)
    elif wants_plain():
        reason = "AIRFED_BACKEND asks for plain PyTorch."
    if backend is HOST and not reason:
        from airfed.models.fused import Fused

        return TrainerChoice(Fused(stack, params, feed, threads))
    if beyond := _beyond_sgd(training):
        return one_by_one(f"{reason or ''} Only the fused kernels take {beyond}.".strip())
    return TrainerChoice(Grouped(stack, params, feed, backend, threads), reason)


def _needs_autograd(training: LocalTraining) -> str | None:
    if isinstance(training.loss, UserLoss):
        return "The loss is your own."
    return "The optimiser is your own." if isinstance(training.optimiser, UserOptimiser) else None


def _beyond_sgd(training: LocalTraining) -> str | None:
    if not training.uses_sgd:
        return "Adam"
    return "augmentation" if training.augment else None


def _not_for_our_kernels(stack: Stack, *, classifies: bool) -> str | None:
    if not classifies:
        return "The task is regression."
    for layer in stack.layers:
        if isinstance(layer, Convolution) and not _suits_our_kernel(layer):
            return "The model has a convolution with a stride, a dilation, or an unusual kernel or padding."
        if isinstance(layer, Activation | Pooling):
            name = layer.function.__name__.removeprefix("_apply_")
            return f"The model uses `{name}` where the fused kernels cannot: {_FUSED_FORMS}."
    if sum(map(math.prod, stack.shapes)) > _MOST_FUSED_ACTIVATIONS:
        return f"The model makes more than {_MOST_FUSED_ACTIVATIONS:,} activations of one sample."
    *_, last = (layer for layer in stack.layers if not isinstance(layer, Reshape))
    if isinstance(last, Dropout):
        return "The model ends in dropout."
    return None


def _suits_our_kernel(layer: Convolution) -> bool:
    *_, tall, wide = layer.weight.shape
    return layer.is_plain and layer.padding[0] < tall == wide
