"""Each trainer, network, algorithm and link follows the CPU's run, on a stand-in GPU and on any real one."""

import collections
import contextlib

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from support import assert_follows, needs_gpu, numbers
from torch import nn

import airfed
from airfed.algorithms.catalogue import ALGORITHMS
from airfed.kernels import choice, graphs
from airfed.networks.catalogue import NETWORKS
from airfed.schemes.catalogue import LINKS

IMAGES = np.random.default_rng(0).normal(size=(96, 1, 6, 6)).astype("f4")
CLASSES = IMAGES[:, 0, 0, :3].argmax(1)
BASE = {
    "rounds": 3,
    "data": {"kind": "arrays", "train": (IMAGES, CLASSES), "test": (IMAGES, CLASSES), "devices": 4},
    "model": "linear",
    "training": {"local_steps": 2, "batch_size": 8, "learning_rate": 0.05},
    "link": {"kind": "tight-scaling", "max_power": "10 dBm", "subcarriers": 16},
}


def chain():
    return nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(8, 3)
    )


def normalised():
    return nn.Sequential(nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(32, 3))


def without_buffers():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.GroupNorm(1, 2), nn.Flatten(), nn.Linear(32, 3))


def noisy():
    return nn.Sequential(normalised(), nn.Dropout(0.2))


REGRESSION = {"data.train": (IMAGES, IMAGES[:, 0, 0, 0]), "data.test": (IMAGES, IMAGES[:, 0, 0, 0])}
DIGITAL = {"link.kind": "digital", "link.bits": 32}
SGD = {"training.momentum": 0.5, "training.weight_decay": 0.01, "training.proximal": 0.1}
TRAINERS = {
    "least-squares": REGRESSION | {"training.batch_size": "full"},
    "grouped": {"model": chain} | SGD,
    "one-by-one": {"model": without_buffers} | SGD,
}
BY_NETWORK = {
    "star": {},
    "buffered": {
        "network": {"kind": "buffered", "size": 2},
        "link.processor": {"stragglers": {"delay": "1 s"}},
    },
    "tiers": {"network": {"kind": "tiers", "edges": 2, "every": 2}},
    "gossip": {"network": "gossip"},
}
BY_ALGORITHM = {
    kind: {"training.algorithm": {"kind": kind} | ({"alpha": 0.5} if kind == "feddyn" else {})}
    for kind in ALGORITHMS.classes
}
OTHERS = {
    "buffers": {"model": normalised},
    "adam": {"model": normalised, "training.optimiser": "adam", "training.server": "yogi"},
    "personal": {"model": normalised, "training.personal": ["1.*"], "data.device_test_share": 0.25},
    "resnet": {"model": {"kind": "resnet", "depth": 8}, "link": "ideal", "rounds": 2},
    "shared band": {"network": {"kind": "tiers", "edges": 2, "band": "shared"}},
    "digital gossip": {"network": "gossip"} | DIGITAL,
    "buffer of turns": BY_NETWORK["buffered"] | DIGITAL,
    "sparse": {"link.sparsify": {"kind": "top-k", "share": 0.5}, "training.participation": 0.5} | DIGITAL,
    "downlink": {"link.downlink": {"kind": "analog", "max_power": "20 dBm"}},
    "privacy": {"privacy": {"clip": 0.1}},
    "groups": {
        "attack": {"kind": "sign-flip", "share": 0.25},
        "link.groups": 4,
        "training.aggregator": "median",
    },
}
CASES = OTHERS | {kind: {"link.kind": kind} for kind in sorted(LINKS.classes.keys() - {"ideal", "swarm"})}
CASES |= {"least-squares": TRAINERS["least-squares"]}
CASES |= {
    f"{trainer}, {name}": TRAINERS[trainer] | changes
    for trainer in ("grouped", "one-by-one")
    for name, changes in (BY_NETWORK | BY_ALGORITHM).items()
}


@pytest.fixture(params=["stand-in", pytest.param("real", marks=needs_gpu)])
def gpu(request, monkeypatch):
    """Yields a context manager, within which the device "cuda" is there."""
    if request.param == "stand-in" and torch.cuda.is_available():
        pytest.skip("the stand-in is for PyTorch without a GPU")
    monkeypatch.setattr(graphs, "_kept", collections.OrderedDict())
    monkeypatch.setattr(graphs, "_refused", {})
    yield fake_cuda if request.param == "stand-in" else contextlib.nullcontext
    choice._backend.cache_clear()


def run(changes, device):
    return airfed.run(BASE, changes, out=device, device=device, workers=1, progress=False).runs[0]


def test_no_network_is_left_out():
    assert BY_NETWORK.keys() == NETWORKS.classes.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_run_follows_the_cpus(name, gpu):
    expected = run(CASES[name], "cpu")

    with gpu():
        found = run(CASES[name], "cuda")

    assert_follows(found, expected)
    assert found.versions["device"] == "cuda"
    assert (trainer := name.partition(",")[0]) not in TRAINERS or found.trainer == trainer


def test_dropout_draws_from_the_gpus_generator_and_resumes_to_the_same_bits(gpu):
    with gpu():
        whole = airfed.run(BASE, {"model": noisy}, out="whole", device="cuda", progress=False).runs[0]
        run({"model": noisy, "rounds": 1}, "cuda")
        resumed = run({"model": noisy}, "cuda")

    assert whole.status == "completed" and numbers(resumed) == numbers(whole)


def test_the_stand_in_enforces_the_rules_of_a_gpu():
    with fake_cuda():
        there = torch.ones(2, device="cuda")
        with pytest.raises(RuntimeError, match="one device"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
