"""Whole runs on a GPU: they follow the CPU's."""

import numpy as np
import pytest
from support import assert_follows, needs_gpu, numbers
from torch import nn

import airfed

pytestmark = needs_gpu


@pytest.mark.parametrize("name", ["quickstart", "rivals", "arrays", "swarm", "swarm-mnist"])
def test_bundled_experiments_follow_the_cpus(name):
    expected = airfed.run(name, {"rounds": 2}, out="cpu", workers=1)

    found = airfed.run(name, {"rounds": 2}, out="gpu", device="cuda")

    for one, wanted in zip(found.runs, expected.runs, strict=True):
        # The search for a beam magnifies rounding. The CPU's two backends differ by up to 2.4% in it.
        assert_follows(one, wanted, tolerance=0.1 if name == "arrays" else 1e-3)


def test_workers_that_share_a_gpu_change_no_bit(tiny):
    def run(workers):
        return airfed.run(tiny, {"sweep": {"seed": [0, 1]}}, out=str(workers), device="cuda", workers=workers)

    alone, shared = run(1), run(2)

    assert [one.status for one in shared.runs] == ["completed"] * 2
    assert list(map(numbers, shared.runs)) == list(map(numbers, alone.runs))


def test_tf32_changes_the_training_a_little_and_the_channel_not_at_all(tiny):
    changes = {"link.channel": {"kind": "jakes", "ports": 4}, "link.max_power": "20 dBm", "rounds": 1}

    [full] = airfed.run(tiny, changes, out="full", device="cuda").runs
    [rounded] = airfed.run(tiny, changes, out="tf32", device="cuda", tf32=True).runs

    assert rounded.versions["precision"] == "tf32" and rounded.notes == full.notes
    assert 0 < abs(rounded.rows[0]["train_loss"] / full.rows[0]["train_loss"] - 1) < 1e-3
    assert rounded.rows[0]["relative_noise"] == pytest.approx(full.rows[0]["relative_noise"], rel=1e-6)


class Words(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.words, self.middle, self.out = nn.Embedding(50, 32), middle, nn.Linear(32, 10)

    def forward(self, x):
        states = self.middle(self.words(x))
        return self.out((states[0] if isinstance(states, tuple) else states).mean(1))


def convolved(*layers):
    return nn.Sequential(nn.Conv2d(3, 8, 3), *layers, nn.Flatten(), nn.LazyLinear(10))


RNG = np.random.default_rng(0)
IMAGES, TEXTS = RNG.normal(size=(256, 3, 19, 19)).astype("f4"), RNG.integers(50, size=(256, 300))
MODELS = {
    "batch norm": (IMAGES, lambda: convolved(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 2))),
    "group norm": (IMAGES, lambda: convolved(nn.GroupNorm(2, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1))),
    "overlapping pooling": (IMAGES, lambda: convolved(nn.Tanh(), nn.MaxPool2d(3, 2))),
    "adaptive pooling": (IMAGES, lambda: convolved(nn.Tanh(), nn.AdaptiveAvgPool2d(7))),
    "upsampling": (IMAGES, lambda: convolved(nn.Upsample(scale_factor=2, mode="bilinear"))),
    "reflection": (IMAGES, lambda: convolved(nn.Conv2d(8, 4, 5, padding=2, padding_mode="reflect"))),
    "lstm": (TEXTS, lambda: Words(nn.LSTM(32, 32, batch_first=True))),
    "transformer": (TEXTS, lambda: Words(nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True))),
}


@pytest.mark.parametrize("name", MODELS)
def test_usual_layers_follow_the_cpus(name):
    inputs, model = MODELS[name]
    experiment = {
        "rounds": 3,
        "data": {"kind": "arrays", "train": (inputs, np.arange(256) % 10), "devices": 4},
        "model": model,
        "training": {"local_steps": 2, "batch_size": 16, "learning_rate": 0.01},
        "link": "ideal",
    }

    [found] = airfed.run(experiment, out="gpu", device="cuda").runs

    assert_follows(found, airfed.run(experiment, out="cpu", threads=1).runs[0])
