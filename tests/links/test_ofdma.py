"""Digital uplinks that send for as long as they need, against closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import RARE, Steady, in_rounds, radio_link, random_updates

from airfed import InputError, allocation

SIZE, BAND = 2_000, 64 * 15e3
BITS = 4 * SIZE + 32
GAINS = {"gains": ["-100 dB", "-110 dB", "-120 dB"]}
CELL = {"max_power": "0.1 W", "noise_density": "-174 dBm/Hz", "path_loss": GAINS}
BLOCK = {"coherence": "round", "channel": {"spectrum": "flat"}}


def at_snr(snr, devices=1):
    """With equal bands, each device has this mean SNR."""
    return {"max_power": f"{snr * 64e-8 / devices} W", "allocation": "equal"}


def send(kind="ofdma", devices=3, size=SIZE, rounds=1, **settings):
    return in_rounds(radio_link(kind, **settings), *random_updates(devices, size), rounds)


def test_without_fading_a_round_is_that_of_the_public_function():
    plan = allocation.shortest_round([1e-10, 1e-11, 1e-12], 0.1, BITS, 0, BAND, 10**-20.4)

    [sent] = send(channel=Steady, **CELL)

    assert sent.arrived.all() and sent.metrics["time_s"] == pytest.approx(plan.seconds)
    assert sent.metrics["energy_j"] == pytest.approx(3 * 0.1 * plan.seconds)
    assert sent.metrics["channel_uses"] == pytest.approx(BAND * plan.seconds)


@pytest.mark.parametrize("snr", [0.1, 3, 1_000])
def test_over_fast_rayleigh_fading_a_packet_has_the_ergodic_rate(snr):
    ergodic = math.exp(1 / snr) * special.exp1(1 / snr) / math.log(2)

    [sent] = send(devices=1, size=200_000, **at_snr(snr))

    assert sent.metrics["time_s"] == pytest.approx(800_032 / (BAND * ergodic), rel=0.015)


def test_it_rounds_as_digital_does_and_sees_its_fading():
    patient = {"airtime": 32, "max_power": "10 dBm"} | BLOCK
    [turns], [bands] = send("digital", 1, **patient), send("ofdma", 1, max_power=f"{0.01 / 32} W", **BLOCK)

    assert bands.rows.equal(turns.rows)
    # `digital` pays for whole symbols.
    assert bands.metrics["energy_j"] == pytest.approx(turns.metrics["energy_j"], abs=0.01 / 32 / 15e3)


def test_ports_sparsification_and_the_allocation_shorten_a_round_and_pilots_lengthen_it():
    def seconds(**changes):
        return np.mean([one.metrics["time_s"] for one in send(rounds=20, **CELL | BLOCK | changes)])

    plain = seconds()

    assert seconds(channel={"spectrum": "flat", "ports": 8}) < 0.9 * plain < 0.8 * seconds(allocation="equal")
    assert seconds(sparsify={"kind": "top-k", "share": 0.05}) < 0.15 * plain
    assert seconds(sounding={"every": 4}) == pytest.approx(1.25 * plain, rel=0.3)
    [steady], [sounded] = (
        send(channel=Steady, coherence="round", **CELL, sounding=one) for one in (None, {"every": 4})
    )
    assert sounded.metrics["time_s"] == pytest.approx(1.25 * steady.metrics["time_s"])
    assert sounded.metrics["energy_j"] == pytest.approx(steady.metrics["energy_j"])
    assert sounded.metrics["pilot_uses"] == pytest.approx(0.2 * sounded.metrics["channel_uses"])


@pytest.mark.parametrize(("snr", "lost"), [(1, 0.72147), (10, 0.23421), (100, 0.04499)])
def test_packet_errors_over_rayleigh_fading_follow_bessels_formula(snr, lost):
    x = 2 * math.sqrt(10**0.0023 / snr)
    settings = BLOCK | at_snr(snr, 500) | {"waterfall_threshold": "0.023 dB", "bits": 32}

    arrived = np.concatenate([one.arrived for one in send(devices=500, size=1, rounds=20, **settings)])

    assert 1 - x * special.k1(x) == pytest.approx(lost, abs=5e-6)
    assert stats.binomtest(int((~arrived).sum()), len(arrived), lost).pvalue > RARE


@pytest.mark.parametrize("kind", ["ofdma", "digital"])
def test_by_default_no_packet_is_lost_in_a_real_cell(kind):
    path_loss = {"law": "uma-nlos", "shadowing": "6 dB", "disc": {"radius": "500 m"}}

    deliveries = send(kind, 20, rounds=3, max_power="23 dBm", path_loss=path_loss)

    assert all(one.arrived.all() and one.metrics["peak_power_w"] < 0.2 for one in deliveries)
    assert not send("digital", 20, max_power="23 dBm", path_loss=path_loss, airtime=1)[0].arrived.all()


def test_turns_as_long_as_needed_add_up():
    rates = BAND * np.log2(1 + 0.1 * np.array([1e-10, 1e-11, 1e-12]) / (10**-20.4 * BAND))

    [sent] = send("digital", channel=Steady, airtime="needed", **CELL)

    assert (sent.metrics["time_s"], sent.metrics["energy_j"]) == pytest.approx(
        np.array([1, 0.1]) * sum(BITS / rates)
    )


@pytest.mark.parametrize("rule", ["shortest-round", "equal", "least-energy"])
def test_a_deadline_ends_the_round_and_leaves_out_the_weakest(rule):
    updates, weights = random_updates(3, SIZE)
    gains = {"gains": ["-100 dB", "-100 dB", "-140 dB"]}
    link = radio_link("ofdma", **CELL | {"path_loss": gains}, bits=32, deadline="30 ms", allocation=rule)

    [sent] = in_rounds(link, updates, weights)

    assert sent.arrived.tolist() == [True, True, False] and sent.metrics["time_s"] <= 0.03
    assert torch.allclose(
        sent.update.double(), weights[:2] @ updates[:2].double() / weights[:2].sum(), atol=1e-7
    )


def test_the_least_energy_takes_less_of_it_and_fills_a_deadline():
    cheap = {"kind": "least-energy", "time_price": "1 uW"}
    [fast], [slow] = send(**CELL), send(allocation=cheap, **CELL)
    deadline = slow.metrics["time_s"] / 2

    [bound] = send(allocation=cheap, deadline=f"{deadline} s", **CELL)

    assert slow.metrics["energy_j"] < bound.metrics["energy_j"] < fast.metrics["energy_j"]
    assert bound.arrived.all() and bound.metrics["time_s"] == pytest.approx(deadline, rel=2e-3)


def test_an_allocation_of_ones_own_is_timed_by_the_link():
    def two_best(demand):
        return demand.bandwidth / 2 * (demand.gains > demand.gains.min())

    def boasting(demand):
        return allocation.shortest_round(1, demand.powers, 1, demand.computing, BAND * np.array(1), 1e-30)

    [some] = send(channel=Steady, allocation=two_best, **CELL)
    [claimed], [equal] = (send(devices=1, max_power="0 dBm", allocation=one) for one in (boasting, "equal"))

    assert some.arrived.tolist() == [True, True, False]
    assert some.metrics["time_s"] == pytest.approx(
        BITS / (BAND / 2 * math.log2(1 + 1e-12 / (10**-20.4 * BAND / 2)))
    )
    assert claimed.metrics["time_s"] == pytest.approx(equal.metrics["time_s"])


@pytest.mark.parametrize(
    ("allocate", "message"),
    [
        (lambda demand: demand.bandwidth, "The bandwidths add up to 2880000 Hz, past 960000 Hz"),
        (lambda demand: [1, 2], "one number for each of the 3 devices"),
        (lambda demand: [1, -2, math.nan], "must lie from 0 to 960000, unlike -2"),
        (
            lambda demand: allocation.shortest_round(demand.gains, 1, 1e3, 0, BAND, 1e-20),
            "powers must lie from 0 to 0.1",
        ),
    ],
)
def test_an_allocation_that_passes_a_limit_is_refused(allocate, message):
    with pytest.raises(InputError, match=message):
        send(allocation=allocate, **CELL)
