"""The one place that picks how a run's devices are trained."""

import copy
import math
from typing import NamedTuple

import torch
from torch import nn

from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Shares
from airfed.kernels.choice import HOST, backend_for, wants_plain
from airfed.kernels.graphs import can_capture
from airfed.training.grouped import Grouped
from airfed.training.layers import Activation, Convolution, Dropout, Pooling, Reshape
from airfed.training.models import Linear, Model, as_model_takes, input_type
from airfed.training.one_by_one import OneByOne
from airfed.training.quadratic import Quadratic
from airfed.training.recognising import Obstacle
from airfed.training.rewriting import require_equal, rewritten
from airfed.training.settings import Training
from airfed.training.stack import Stack
from airfed.training.steps import Feed, as_vector, trained_parameters
from airfed.training.tracing import is_static, trace
from airfed.training.trainer import Trainer

_MOST_GRAM_VALUES = 10**6
"""A Gram matrix for each device pays only while all of them are small."""
_MOST_FUSED_ACTIVATIONS = 400_000
"""Each takes some 800 bytes on each thread."""
_FUSED_FORMS = "they take ReLU after a convolution or a linear layer, and 2×2 max pooling next to such a ReLU"


class Pick(NamedTuple):
    trainer: Trainer
    reason: str | None = None
    """What kept the run off a faster trainer."""


def choose_trainer(
    dataset: Dataset,
    shares: Shares,
    model: Model,
    training: Training,
    streams: Streams,
    threads: int,
    device: torch.device,
) -> Pick:
    """Return the fastest trainer that can take this model. All give the same result, within rounding."""
    backend = backend_for(device)
    # A backend outlives its runs, and each run has notes of its own.
    backend.notes.clear()
    dataset = as_model_takes(model, dataset)
    if isinstance(model, Linear) and _is_small_least_squares(dataset, shares, model, training):
        return Pick(Quadratic(dataset, shares, model.intercept, training))

    def build() -> nn.Module:
        with seeded(int(streams.generator("weights").integers(2**63))):
            return model.build(dataset)

    def build_spare() -> nn.Module:
        """The user's function may give the same weights again, which a check must not change."""
        spare = build()
        is_shared = set(map(id, spare.parameters())) & set(map(id, network.parameters()))
        return copy.deepcopy(spare) if is_shared else spare

    network = build()
    feed = Feed.of(dataset, shares, input_type(network, dataset), device)
    threads = backend.threads(threads)
    classifies = bool(dataset.classes)
    try:
        spare = build_spare()
        traced = trace(spare, dataset.input_shape, training.batch(max(map(len, shares))))
        stack = rewritten(traced, classifies=classifies)
        require_equal(stack, spare, classifies=classifies)
    except Obstacle as obstacle:
        copies = [network, *(build() for _ in range(min(threads, len(shares)) - 1))]
        may_capture = can_capture(device) and is_static(build_spare())
        return Pick(OneByOne(copies, feed, may_capture=may_capture), f"The model {obstacle}.")

    params = as_vector(trained_parameters(network)).to(device)
    grouped = Grouped(stack, params, feed, backend, threads)
    if backend is not HOST:
        return Pick(grouped, "AIRFED_BACKEND asks for plain PyTorch." if wants_plain() else None)
    if reason := _not_for_our_kernels(stack, classifies=classifies):
        return Pick(grouped, reason)
    from airfed.training.fused import Fused

    return Pick(Fused(stack, params, feed, threads))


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


def _is_small_least_squares(dataset: Dataset, shares: Shares, model: Linear, training: Training) -> bool:
    if dataset.classes or not training.is_plain_descent(max(map(len, shares))):
        return False
    return len(shares) * model.count_parameters(dataset) ** 2 < _MOST_GRAM_VALUES
