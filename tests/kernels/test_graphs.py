"""Training as a graph. Without a GPU, a tape of PyTorch's operations stands in for a CUDA graph.

Like a graph, it freezes every value of Python and refuses to read a tensor.
"""

import collections
import copy
from unittest import mock

import numpy as np
import pytest
import torch
from plain_sgd import Built, Dropping, Given, make_federation, train_from_start
from support import Awkward, needs_gpu, numbers, run_classes
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import airfed
from airfed.kernels import choice, graphs
from airfed.models.reference import Reference


def capture_on_tape(work, inputs):
    tape = make_fx(lambda *given: work(*given))(*inputs)
    return torch.no_grad()(lambda: tape(*inputs))


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    monkeypatch.setenv("AIRFED_BACKEND", "torch")
    monkeypatch.setattr(graphs, "CAPTURES", {})
    monkeypatch.setattr(graphs, "_kept", collections.OrderedDict())
    monkeypatch.setattr(graphs, "_recent", collections.deque(maxlen=4))
    monkeypatch.setattr(graphs, "_refused", {})
    difference = Reference.difference

    def without_graphs(*given):
        """A model's trial runs on the CPU, which has graphs only in these tests."""
        with mock.patch.object(graphs, "CAPTURES", {}):
            return difference(*given)

    monkeypatch.setattr(Reference, "difference", without_graphs)
    yield
    choice._backend.cache_clear()


def count_graphs(device="cpu"):
    """Turn graphs on, and return the counts of captures and replays."""
    counts = collections.Counter()

    def capture(work, inputs):
        counts["captures"] += 1
        replay = (capture_on_tape if device == "cpu" else graphs.capture_on_gpu)(work, inputs)

        def counted():
            counts["replays"] += 1
            return replay()

        return counted

    graphs.CAPTURES[device] = capture
    return counts


DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
CHANGING = {"training.schedule": "cosine", "training.momentum": 0.5, "training.proximal": 0.1}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["lenet", Dropping])
def test_one_graph_serves_every_round_of_every_run(tiny, model, device):
    changes = CHANGING | {"model": model, "sweep": {"seed": [0, 1], "training.learning_rate": [0.1, 0.03]}}
    expected = airfed.run(tiny, changes, out="eager", device=device, workers=1)
    counts = count_graphs(device)

    found = airfed.run(tiny, changes, out="graph", device=device, workers=1)

    # The first of 16 rounds only makes the work known. The second replays it as a check.
    assert counts == {"captures": 1, "replays": 15}
    assert list(map(numbers, found.runs)) == list(map(numbers, expected.runs))
    assert [run.notes for run in found.runs] == [run.notes for run in expected.runs]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.out = (
            nn.Conv2d(1, 2, 3, padding=1),
            nn.BatchNorm2d(2),
            nn.Linear(1_568, 10),
        )

    def forward(self, x):
        return self.out((x + self.norm(self.conv(x))).flatten(1))


class Remembering(Residual):
    def forward(self, x):
        self.has_run = True
        return super().forward(x)


class Branching(Residual):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class MaxNorm(Residual):
    def forward(self, x):
        self.out.weight.data = torch.renorm(self.out.weight.data, p=2, dim=0, maxnorm=0.5)
        return super().forward(x)


class Noisy(Residual):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "captures"),
    [(Residual, 1), (Remembering, 0), (Branching, 0), (MaxNorm, 0), (Noisy, 0), (Awkward, 0)],
)
def test_any_other_model_gets_a_graph_only_if_that_freezes_nothing(tiny, model, captures, device):
    expected = airfed.run(tiny, CHANGING | {"model": model}, out="eager", device=device, threads=1).runs[0]
    counts = count_graphs(device)

    found = airfed.run(tiny, CHANGING | {"model": model}, out="graph", device=device, threads=1).runs[0]

    assert (found.trainer, counts["captures"], counts["replays"]) == ("one-by-one", captures, 10 * captures)
    assert numbers(found) == numbers(expected) and found.notes == expected.notes


@pytest.mark.parametrize("device", DEVICES)
def test_runs_that_share_a_network_do_not_share_its_graph(device):
    network = nn.Sequential(nn.Linear(6, 10), nn.BatchNorm1d(10))
    start = copy.deepcopy(network.state_dict())

    def build():
        network.load_state_dict(start)
        return network.cpu()

    def updates(momentum):
        federation = make_federation(Built(build), (6,), [9] * 4, 1, device, momentum=momentum)
        return train_from_start(federation)

    expected = [updates(0.0), updates(0.9)]
    counts = count_graphs(device)

    torch.testing.assert_close([updates(0.0), updates(0.9)], expected, rtol=0, atol=0)
    assert counts["captures"] == 2


def fails(work, inputs):
    raise RuntimeError("operation not permitted when stream is capturing")


def freezes_its_inputs(work, inputs):
    outputs = work(*inputs)
    return lambda: outputs


@pytest.mark.parametrize(("capture", "cause"), [(fails, "not permitted"), (freezes_its_inputs, "is off by")])
def test_a_graph_that_fails_its_first_use_is_replaced_with_a_warning(tiny, capture, cause):
    expected = airfed.run(tiny, out="eager").runs[0]
    graphs.CAPTURES["cpu"] = capture

    with pytest.warns(airfed.AirfedWarning, match=f"CUDA graph .* failed its first use.*{cause}") as warned:
        found = airfed.run(tiny, out="graph").runs[0]

    assert len(warned) == 1 and str(warned[0].message) in found.notes
    assert numbers(found) == numbers(expected)


def test_only_the_runs_that_lose_their_graph_get_the_note():
    captures = iter([fails, capture_on_tape])
    graphs.CAPTURES["cpu"] = lambda *given: next(captures)(*given)

    with pytest.warns(airfed.AirfedWarning, match="CUDA graph"):
        runs = run_classes({"sweep": {"seed": [0, 1], "training.momentum": [0.0, 0.5]}}, workers=1).runs

    noted = [run.point["training.momentum"] for run in runs if "CUDA graph" in str(run.notes)]
    assert noted == [0.0, 0.0]


def test_devices_with_unequal_steps_share_a_graph():
    model = Given(nn.Flatten(), nn.Linear(6, 10), nn.Tanh())

    def updates():
        federation = make_federation(model, (6,), [9, 2, 5], 1, local_epochs=1, batch_size=4)
        orders = [np.array(order) for order in ([0, 1, 2], [2, 0, 1], [1, 2, 0])]
        return [train_from_start(federation, 0, order) for order in orders]

    expected = updates()
    counts = count_graphs()

    torch.testing.assert_close(updates(), expected, rtol=0, atol=0)
    assert counts == {"captures": 1, "replays": 2}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("last", [nn.Tanh(), nn.BatchNorm1d(10)], ids=["grouped", "one-by-one"])
def test_a_graph_takes_new_starts_and_offsets_in_each_round(last, device):
    model = Given(nn.Linear(6, 10), last)

    def rounds():
        federation = make_federation(model, (6,), [5] * 3, 1, device, local_steps=2, proximal=0.5)
        shape = 3, 2, 3, len(federation.initial_params)
        drawn = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)
        return [federation.train(starts, 0, np.arange(3), offsets=offsets) for starts, offsets in drawn]

    expected = rounds()
    counts = count_graphs(device)

    torch.testing.assert_close(rounds(), expected, rtol=0, atol=0)
    assert counts["captures"] == 1 and counts["replays"] >= 2
