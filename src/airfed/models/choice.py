"""The one place that picks how a run's devices are trained."""

import math
from typing import NamedTuple

import torch
from torch import nn

from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Shares
from airfed.kernels.choice import HOST, backend_for, wants_plain
from airfed.kernels.graphs import can_capture
from airfed.models.catalogue import Linear, Model
from airfed.models.grouped import Grouped
from airfed.models.layers import Activation, Convolution, Dropout, Pooling, Reshape
from airfed.models.one_by_one import OneByOne
from airfed.models.probing import float_type, shape_lazy_layers
from airfed.models.quadratic import Quadratic
from airfed.models.recognising import Obstacle
from airfed.models.stack import Stack, rewritten
from airfed.models.steps import Feed, as_vector, trained_parameters
from airfed.models.tracing import is_static, trace
from airfed.models.trainer import Trainer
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
    if isinstance(model, Linear) and _is_small_least_squares(dataset, shares, facts, training):
        return TrainerChoice(Quadratic(dataset, shares, model.intercept, training))

    def build() -> nn.Module:
        with seeded(int(streams.generator("weights").integers(2**63))):
            network = model.build(dataset)
            if facts.is_lazy:
                shape_lazy_layers(network, dataset, facts.input_type)
        return network

    threads = backend.threads(threads)
    classifies = bool(dataset.classes)
    try:
        if facts.obstacle:
            raise Obstacle(facts.obstacle)
        network = build()
        traced = trace(network, dataset.input_shape, training.batch(max(map(len, shares))))
    except Obstacle as obstacle:
        # All threads share autocast's rounded weights, and each drops them while the others need them.
        on_one_thread = facts.uses_autocast or facts.keeps_records
        copies = [build() for _ in range(1 if on_one_thread else min(threads, len(shares)))]
        feed = Feed.of(dataset, shares, facts.input_type or float_type(copies[0]), device)
        renew = build if facts.keeps_records else None
        may_capture = can_capture(device) and not renew and is_static(build())
        trainer = OneByOne(copies, feed, facts.changing, renew, may_capture=may_capture)
        return TrainerChoice(trainer, f"The model {obstacle}.")

    stack = rewritten(traced, classifies=classifies)
    feed = Feed.of(dataset, shares, float_type(network), device)
    params = as_vector(trained_parameters(network)).to(device)
    grouped = Grouped(stack, params, feed, backend, threads)
    if backend is not HOST:
        return TrainerChoice(grouped, "AIRFED_BACKEND asks for plain PyTorch." if wants_plain() else None)
    if reason := _not_for_our_kernels(stack, classifies=classifies):
        return TrainerChoice(grouped, reason)
    from airfed.models.fused import Fused

    return TrainerChoice(Fused(stack, params, feed, threads))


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


def _is_small_least_squares(
    dataset: Dataset, shares: Shares, facts: ModelFacts, training: LocalTraining
) -> bool:
    if dataset.classes or not training.is_plain_descent(max(map(len, shares))):
        return False
    return len(shares) * facts.parameters**2 < _MOST_GRAM_VALUES
