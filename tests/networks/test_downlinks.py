"""What the devices start from, and what that costs."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from support import RARE, Steady, numbers, radio_link, regression, run_small

import airfed
from airfed import InputError, extend
from airfed.links.clock import begin_round, end_round
from airfed.links.state import State

N0, BAND = 1e-8, 64 * 15e3


def broadcasts(models, devices, listeners=None, **settings):
    """Return what the devices have in each round, with its metrics."""
    link, state, found = radio_link("tight-scaling", **settings), State(), []
    for index, model in enumerate(models):
        round_ = begin_round(0, index, listeners or len(devices), state, 1)
        rows = link.downlink.transmit(model, np.array(devices), link, round_.scope("downlink"))
        found.append((rows.double(), end_round(round_, link.radio).metrics))
    return found


@pytest.mark.parametrize(("packing", "symbols"), [("real", 100), ("complex", 50)])
def test_the_analog_noise_is_that_of_the_servers_energy_over_the_models_norm(packing, symbols):
    model = torch.linspace(-1, 3, 6_400)
    settings = {"channel": Steady, "path_loss": {"gains": ["-10 dB", "-30 dB"]}, "packing": packing}

    [(rows, metrics)] = broadcasts(
        [model], [0, 1], downlink={"kind": "analog", "max_power": "2 W"}, circuit_power="0.1 W", **settings
    )

    variances = N0 / 2 * float(model.square().sum()) / (2 * symbols) / np.array([0.1, 0.001])
    for row, variance in zip(rows, variances, strict=True):
        assert stats.kstest((row - model) / math.sqrt(variance), "norm").pvalue > RARE
    assert metrics["time_s"] == metrics["downlink_time_s"] == pytest.approx(symbols / 15e3)
    assert metrics["server_energy_j"] == pytest.approx(2 * symbols / 15e3)
    assert metrics["radio_energy_j"] == pytest.approx(2.2 * symbols / 15e3)


def test_below_the_threshold_a_device_keeps_its_last_value():
    downlink = {"kind": "analog", "max_power": "1 W", "noise_power": "0 W", "threshold": 0.8}

    *_, (rows, _) = broadcasts(
        [torch.full((10_000,), value) for value in (1.0, 2.0, 3.0)], [0], downlink=downlink
    )

    heard = math.exp(-0.64)
    counts = [int((rows == value).sum()) for value in (3, 2, 1)]
    expected = 10_000 * np.array([heard, (1 - heard) * heard, (1 - heard) ** 2])
    assert stats.chisquare(counts, expected).pvalue > RARE


def test_equal_quadratic_devices_settle_at_the_variance_of_the_closed_form():
    """Each of the coordinates is an AR(1) process, which contracts by q = 0.9⁵ in a round."""
    size, devices, optimum, q = 200, 10, 100.0, 0.9**5
    clients = [(np.eye(size), np.full(size, optimum))] * devices
    # With α² = P symbols/‖w‖², this power gives s² = 1.
    power = N0 / 2 * size * optimum**2
    link = {"kind": "tight-scaling", "max_power": "1e9 W", "subcarriers": size, "channel": Steady}
    link["downlink"] = {"kind": "analog", "max_power": f"{power} W"}
    experiment = regression(clients, learning_rate=0.1 * size / 2) | {"link": link, "rounds": 330}

    [run] = airfed.run(experiment, progress=False).runs

    expected = (1 - q) ** 2 / (devices * (1 - q**2))
    assert expected == pytest.approx(0.025747, abs=5e-7)
    # The mean of 60,000 correlated squares has a standard error of 0.83%.
    assert np.mean([row["loss_gap"] for row in run.rows[30:]]) / (size * devices) == pytest.approx(
        expected, rel=0.042
    )


def test_the_digital_copy_is_common_and_catches_up_at_the_rate_of_the_worst_listener():
    goal = torch.linspace(-1, 1, 1_000) ** 3
    settings = {"channel": Steady, "path_loss": {"gains": ["-10 dB", "-20 dB", "-50 dB"]}}
    downlink = {"kind": "digital", "max_power": "1 W", "bits": 3}

    found = broadcasts([0 * goal, goal, goal, goal], [0, 1], listeners=3, downlink=downlink, **settings)

    errors = [float((rows - goal).abs().max()) for rows, _ in found]
    assert all(rows[0].equal(rows[1]) for rows, _ in found) and len(found[1][0].unique()) == 8
    assert errors[1] <= 2 / 7 and errors[3] <= (2 / 7) ** 3
    seconds = 3_032 / (BAND * math.log2(1 + 1e-5 / (64 * N0)))
    assert (found[0][1]["time_s"], found[0][1]["energy_j"]) == pytest.approx((seconds, seconds))


@pytest.mark.parametrize(
    "downlink",
    [
        {"kind": "analog", "max_power": "1e12 W", "threshold": 1e-9},
        {"kind": "digital", "max_power": "1 W", "bits": 32},
    ],
)
def test_a_perfect_downlink_changes_the_costs_and_nothing_else(downlink):
    [free], [paid] = (run_small({"link.downlink": one}).runs for one in ("error-free", downlink))

    assert paid.final == pytest.approx(free.final, rel=1e-5)
    assert paid.rows[0]["downlink_time_s"] > 0 == free.rows[0]["downlink_time_s"]
    assert paid.rows[0]["uplink_time_s"] == pytest.approx(free.rows[0]["time_s"])


def test_scaffolds_control_takes_airtime_too_and_a_wider_band_less():
    changes = {"link.downlink": {"kind": "analog", "max_power": "1 W"}, "link.subcarriers": 1}

    plain, scaffold = run_small(changes | {"sweep.training.algorithm": ["fedavg", "scaffold"]}).runs
    [wide] = run_small(changes | {"link.downlink.subcarriers": 3}).runs

    assert scaffold.rows[0]["downlink_time_s"] == pytest.approx(2 * plain.rows[0]["downlink_time_s"])
    assert wide.rows[0]["downlink_time_s"] == pytest.approx(plain.rows[0]["downlink_time_s"] / 3)


def test_a_downlink_of_ones_own_delivers_and_charges():
    def slow(values, devices, link, round_):
        round_.charge(extend.Cost("downlink", seconds=1 / link.subcarriers))
        return values.expand(len(devices), -1).numpy()

    def late(values, devices, link, round_):
        return torch.tensor(slow(values, devices, link, round_))

    [plain], [own], [wrong] = (run_small({"link.downlink": one}).runs for one in ("error-free", late, slow))

    assert numbers(own)[2] == numbers(plain)[2] and own.rows[0]["downlink_time_s"] == 0.5
    assert "What the downlink delivers must be a tensor" in wrong.error


def test_a_downlink_without_its_kind_is_told_so():
    with pytest.raises(InputError, match='Write kind = "analog" or "digital"'):
        run_small({"link.downlink.max_power": "43 dBm"})
