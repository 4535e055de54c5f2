"""Buffers that training changes cost airtime and energy on a radio link."""

import math

import numpy as np
import pytest
import torch
from support import CLASSES, Awkward, run_classes
from torch import nn

import airfed
from airfed.experiments.experiment import DATA
from airfed.models.catalogue import MODELS

COSTS = ["channel_uses", "time_s", "energy_j"]
SPACING = 15e3


class Net(nn.Module):
    """With `tracks`, it has 12 statistics. It always has a constant buffer."""

    def __init__(self, tracks):
        super().__init__()
        self.norm, self.out = nn.BatchNorm1d(6, track_running_stats=tracks), nn.Linear(6, 3)
        self.register_buffer("constant", torch.ones(6))

    def forward(self, x):
        return self.out(self.norm(x * self.constant))


def run(tracks, **link):
    changes = {f"link.{key}": value for key, value in link.items()}
    [done] = run_classes(changes | {"model": {"kind": Net, "tracks": tracks}, "rounds": 2}).runs
    return done


def symbols_for(snr):
    """Of four subcarriers, for 12 values of 32 bits."""
    return math.ceil(12 * 32 / (4 * math.log2(1 + snr)))


@pytest.mark.parametrize(
    ("link", "snrs"),
    [
        # 10 µW on four subcarriers, over 10 nW of noise on each.
        ({}, [250] * 4),
        ({"kind": "digital", "airtime": 8}, [250] * 4),
        ({"path_loss": {"gains": ["0 dB", "-10 dB", "-20 dB", "-30 dB"]}}, [250, 25, 2.5, 0.25]),
        ({"server": {"antennas": 3}}, [750] * 4),
        ({"scheduling": {"kind": "random", "count": 1}}, [250]),
    ],
)
def test_each_sender_pays_for_its_statistics_at_the_shannon_rate(link, snrs):
    without, with_statistics = run(False, **link).rows[0], run(True, **link).rows[0]

    symbols = sum(map(symbols_for, snrs))
    added = [with_statistics[name] - without[name] for name in COSTS]
    assert added == pytest.approx([4 * symbols, symbols / SPACING, 1e-5 * symbols / SPACING], rel=1e-4)
    assert with_statistics["buffer_uses"] == 4 * symbols and "buffer_uses" not in without
    assert with_statistics["aggregation_error"] == pytest.approx(without["aggregation_error"], rel=1e-4)


def test_a_file_counts_with_its_own_power():
    np.save("h.npy", np.full(1, 0.1, complex))
    channel = {"kind": "file", "path": "h.npy", "axes": ["snapshot"], "normalise": False}

    assert run(True, channel=channel, threshold=0.01).rows[0]["buffer_uses"] == 4 * 4 * symbols_for(2.5)


def test_buffers_must_fit_into_the_round():
    assert run(False, channel=Timed, round_time="1 ms").status == "completed"
    with pytest.raises(airfed.InputError, match=r"link\.round_time .* for the model's buffers"):
        run(True, channel=Timed, round_time="1 ms")


class Timed:
    """A channel whose gain tells the time."""

    ports = 1

    def draw(self, chunk):
        gains = np.exp(20 * chunk.times - 0j)[:, None, None, None]
        return np.broadcast_to(gains, (len(gains), len(chunk.devices), 1, chunk.subcarriers))


def test_the_channel_moves_on_while_buffers_are_sent():
    first, second = run(True, channel=Timed).rows

    assert first["inversion_cost"] / second["inversion_cost"] == pytest.approx(
        math.exp(40 * first["time_s"]), rel=1e-4
    )
    with pytest.raises(airfed.InputError, match="buffers"):
        airfed.trace(CLASSES, {"link.channel": Timed, "model": {"kind": Net, "tracks": True}}, round=1)


def test_a_trace_refuses_a_time_that_depends_on_the_users_sparsifier():
    changes = {"link.channel": Timed, "link.sparsify": lambda owed, streams: owed[0] > 0}

    with pytest.raises(airfed.InputError, match="how many values your sparsifier chose"):
        airfed.trace(CLASSES, changes, round=1)


def test_only_changing_buffers_are_counted_before_a_run():
    images, network = DATA.make("mnist-5k").load(), Awkward()
    built_in = MODELS.make("ris-cnn")

    assert MODELS.make(lambda: network).examine(images).buffer_values == 2 * 4
    assert not network.norm.running_mean.any()
    known, found = (model.examine(images) for model in (built_in, MODELS.make(built_in.build(images))))
    assert (known.parameters, known.buffer_values) == (found.parameters, found.buffer_values)
