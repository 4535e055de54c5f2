"""The plug-ins of the stored runs. Release 0.1.0 named them by these bytes, so none may change."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

from airfed import extend


class Clipped(extend.RadioLink):
    limit: float = 0.5

    def aggregate(self, updates, weights, round_):
        clipped = updates.clamp(-self.limit, self.limit)
        sent = extend.superpose(extend.select_ports(self, clipped, round_), clipped, weights)
        return extend.receive(sent, extend.peak_scaling(sent))


def cheapest(candidates):
    return candidates.cost.argmin(axis=2)


def network(activation="Tanh"):
    layers = nn.Sequential(nn.Linear(3, 4), getattr(nn, activation)(), nn.Linear(4, 2)).double()
    for weight in layers.parameters():
        weight.data = (torch.arange(weight.numel()) * 7 % 16 - 8).double().view(weight.shape) / 16
    return layers


def configured_network():
    return network(json.loads(Path("activation.json").read_text()))


def samples():
    inputs = (np.arange(180).reshape(60, 3) ** 2 % 17 - 8) / 8
    return inputs, (inputs[:, 0] > inputs[:, 1]).astype(int)
