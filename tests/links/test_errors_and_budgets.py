"""Over random combinations, a link's metrics hold its whole error, and each scheme keeps its budget."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ANALOG, in_rounds, radio_link, random_updates, run_classes

import airfed
from airfed import extend
from airfed.schemes import steps
from airfed.schemes.catalogue import LINKS

DEVICES = 4
CHANNELS = [{}, {"kind": "independent"}, {"rician_factor": 2.0}, {"kind": "waves", "doppler": "300 Hz"}]
SPECTRA = ["independent", "flat", {"kind": "exponential", "delay_spread": "2 us"}]


@st.composite
def radios(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    kind = one_of(*ANALOG, "non-coherent", "digital")
    link = {"max_power": f"{draw(st.integers(-60, 20))} dBm", "subcarriers": one_of(1, 8, 64)}
    link["channel"] = one_of(*CHANNELS) | {"ports": one_of(1, 3), "spectrum": one_of(*SPECTRA)}
    link["coherence"] = one_of("symbol", "round")
    link["path_loss"] = one_of(None, {"gains": ["0 dB", "-3 dB", "-10 dB", "-20 dB"]})
    link["scheduling"] = one_of("all", "all", {"kind": "best", "count": 2, "by": "norm"})
    link["sparsify"] = one_of("none", "none", {"kind": "random", "share": 0.5})
    link["peak_limit"] = one_of(None, None, "-25 dBm")
    link |= one_of({}, {"knowledge": 0.8})
    if kind in ANALOG:
        link["threshold"] = one_of(0.01, 0.3, 1.0)
        link["senders"] = "expected" if kind == "error-feedback" else one_of("expected", "own", "actual")
        link["packing"] = one_of("real", "complex")
        link["port_rule"] = one_of("fewest-truncated", "hybrid", "strongest")
        link |= one_of({}, {"phase_error": "20 deg"}, {"server": {"antennas": 2, "combiner": "matched"}})
    return radio_link(kind, **link)


def uneven_updates(size, seed):
    """A few values are far larger than the rest, as in a real model."""
    updates, weights = random_updates(DEVICES, size, seed)
    return (20 * updates) ** 3, weights


def error_from_outside(delivered, true):
    delivered, true = np.asarray(delivered, float), np.asarray(true, float)
    return np.sum((delivered - true) ** 2) / np.sum(true**2)


@settings(max_examples=200)
@given(radios(), st.integers(20, 300), st.integers(0, 99))
def test_the_metrics_hold_the_error_that_is_measured_from_outside(link, size, seed):
    updates, weights = uneven_updates(size, seed)
    true = weights.numpy() @ updates.numpy()
    if link.kind == "one-bit":
        true = link.step * np.sign(np.sign(updates.numpy()).sum(0))

    for delivery in in_rounds(link, updates, weights, rounds=2):
        error = error_from_outside(delivery.update, true)

        assert delivery.metrics["aggregation_error"] == pytest.approx(error, rel=1e-3, abs=1e-9)
        assert 10 ** (-delivery.metrics["snr_db"] / 10) == pytest.approx(error, rel=1e-3, abs=1e-9)


@settings(max_examples=200)
@given(radios(), st.integers(20, 300), st.integers(0, 99))
def test_each_device_keeps_its_budget_in_each_round(link, size, seed):
    with mock.patch.object(steps, "charge_transmission", wraps=steps.charge_transmission) as costs:
        deliveries = in_rounds(link, *uneven_updates(size, seed), rounds=2)

    limit = link.max_power * (1 + 1e-4)
    symbols = math.ceil(size / link.subcarriers)
    for delivery in deliveries:
        assert delivery.metrics["energy_j"] <= DEVICES * limit * symbols / link.subcarrier_spacing
        assert link.usage.limit == "average" or delivery.metrics["peak_power_w"] <= limit
    # test_schemes.py holds these powers [symbol, device] to the signals themselves.
    for call in costs.call_args_list:
        assert call.args[2].power.mean(0).max() <= limit


class Clipped(extend.OverTheAir):
    def aggregate(self, updates, weights, round_):
        return super().aggregate(updates.clamp(-0.01, 0.01), weights, round_)


def halved(updates, weights, round_):
    return radio_link("broadband").aggregate(updates, weights, round_).update / 2


@pytest.mark.parametrize("link", [{"kind": Clipped, "max_power": "30 dBm"}, halved])
def test_what_the_users_code_does_around_a_radio_counts_as_error(link):
    updates, weights = random_updates(DEVICES, 200)

    [delivery] = in_rounds(LINKS.make(link), updates, weights)

    error = error_from_outside(delivery.update, weights.float() @ updates)
    assert delivery.metrics["aggregation_error"] == pytest.approx(error, rel=1e-4)
    assert error > 0.2


def test_a_run_records_the_error_of_its_first_step():
    def weights_after_a_round(link):
        [run] = run_classes({"rounds": 1, "link": link}).runs
        return np.concatenate([one.ravel() for one in run.weights().values()]), run.rows[0]

    start, _ = weights_after_a_round(lambda updates, weights, round_: torch.zeros(updates.shape[1]))
    true, _ = weights_after_a_round("ideal")
    noisy, row = weights_after_a_round({"kind": "broadband", "max_power": "-40 dBm"})

    assert row["aggregation_error"] == pytest.approx(
        error_from_outside(noisy - start, true - start), rel=1e-3
    )


def test_a_swarm_records_an_error_in_just_those_rounds_that_lose_an_update():
    rows = airfed.run("swarm", {"rounds": 30, "link.allocation": "even-split"}, progress=False).metrics()

    is_lossy = rows["arrivals"] < 5
    assert 0 < is_lossy.sum() < 30
    assert list(rows["aggregation_error"] > 1e-10) == list(is_lossy)
