"""The one place that picks how a run's devices are trained."""

import torch
from torch import nn

from airfed.core.streams import Streams, seeded
from airfed.data.dataset import Dataset, Shares
from airfed.training.grouped import GroupedNetwork
from airfed.training.models import Linear, Model, input_type
from airfed.training.one_by_one import OneByOne
from airfed.training.quadratic import Quadratic
from airfed.training.settings import Training
from airfed.training.stacks import plain_layers
from airfed.training.steps import Feed
from airfed.training.together import Together
from airfed.training.trainer import Trainer

_MOST_GRAM_VALUES = 10**6
"""A Gram matrix for each device pays only while all of them are small."""


def choose_trainer(
    dataset: Dataset,
    shares: Shares,
    model: Model,
    training: Training,
    streams: Streams,
    threads: int,
    device: torch.device,
) -> Trainer:
    """Return the fastest trainer that can take this model. All give the same result, within rounding."""
    if isinstance(model, Linear) and _is_small_least_squares(dataset, shares, model, training):
        return Quadratic(dataset, shares, model.intercept, training)

    def build() -> nn.Module:
        with seeded(int(streams.generator("weights").integers(2**63))):
            return model.build(dataset)

    network = build()
    feed = Feed(dataset, shares, input_type(network, dataset), device)
    on_cpu = device.type == "cpu"
    threads = threads if on_cpu else 1
    example = torch.tensor(dataset.train.inputs[:2]).to(feed.dtype)
    if layers := plain_layers(network, example):
        grouped = GroupedNetwork(layers, example[:1], may_compile=on_cpu)
        return Together(network, grouped, feed, training, threads)
    copies = [network, *(build() for _ in range(min(threads, len(shares)) - 1))]
    return OneByOne([copy.to(device) for copy in copies], feed, training)


def _is_small_least_squares(dataset: Dataset, shares: Shares, model: Linear, training: Training) -> bool:
    if dataset.classes or not training.is_plain_descent(max(map(len, shares))):
        return False
    return len(shares) * model.count_parameters(dataset) ** 2 < _MOST_GRAM_VALUES
