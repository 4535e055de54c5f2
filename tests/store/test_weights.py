"""A checkpoint gives its arrays back in the order in which they were saved."""

from pathlib import Path

import pytest
import torch
from support import run_classes, run_small
from torch import nn

import airfed
from airfed.models.catalogue import CifarCnn, LeNet, RisCnn
from airfed.store import migrations


class Backwards(nn.Module):
    """Neither the alphabet nor the order of the calls gives the order of its state."""

    def __init__(self):
        super().__init__()
        self.second = nn.Linear(4, 3)
        self.first = nn.Linear(6, 4)
        self.unit = nn.ReLU()

    def forward(self, inputs):
        return self.second(self.unit(self.first(inputs)))


class Tangled(nn.Module):
    """It has buffers between its parameters, and tied and frozen weights."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(6, 6).requires_grad_(False)
        self.norm = nn.BatchNorm1d(6)
        self.tied = nn.Linear(6, 6)
        self.again = nn.Linear(6, 6)
        self.again.weight = self.tied.weight
        self.head = nn.Linear(6, 3)
        self.register_buffer("offset", torch.ones(6))
        self.scale = nn.Parameter(torch.ones(6))

    def forward(self, inputs):
        return self.head(self.again(self.tied(self.norm(self.stem(self.scale * inputs + self.offset)))))


def deep():
    return nn.Sequential(*(nn.Linear(6, 6) for _ in range(11)), nn.BatchNorm1d(6), nn.Linear(6, 3))


@pytest.mark.parametrize("network", [Backwards, Tangled, deep])
def test_the_weights_keep_their_order_when_resumed_and_when_opened_without_the_code(network):
    short = run_classes({"model": network, "link": "ideal", "rounds": 1}).runs[0]
    resumed = run_classes({"model": network, "link": "ideal", "rounds": 2}).runs[0]

    opened = airfed.load_results("out").runs
    names = list(network().state_dict())

    assert resumed.rows[0] == short.rows[0]
    assert [list(run.weights()) for run in (short, resumed)] == [names] * 2
    stored = [name for name in names if not name.startswith("stem.")]
    assert [list(run.weights(frozen=False)) for run in opened] == [stored] * 2


def test_least_squares_gives_the_order_of_its_network():
    [run] = run_small().runs

    assert run.trainer == "least-squares"
    assert list(run.weights()) == list(run.model().state_dict())


@pytest.mark.parametrize("network", [deep(), *(model().build(None) for model in (LeNet, CifarCnn, RisCnn))])
def test_without_a_stored_order_a_chain_of_layers_still_gets_its_own(network):
    state = {name: value.numpy() for name, value in network.state_dict().items()}

    assert [name for name, _ in sorted(sorted(state.items()), key=migrations._usual_place)] == list(state)


def test_an_edited_partition_costs_the_split_but_not_the_model():
    source = "from numpy import array_split\ndef shares(y, n, rng):\n    return array_split(range({}), n)"
    Path("mine.py").write_text(source.format(8))
    run_small({"data.partition": "mine:shares"})
    [run] = airfed.load_results("out").runs
    assert [len(share) for share in run.dataset().shares] == [2] * 4

    Path("mine.py").write_text(source.format(12))

    with pytest.raises(airfed.InputError, match="split is not known"):
        run.dataset()
    assert list(run.model().state_dict()) == list(run.weights())
