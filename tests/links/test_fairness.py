"""Each consumer has randomness of its own, and a link's statistics mean what they say."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from scipy import stats
from support import RARE, SMALL, carry, make_round, radio_link, random_updates, run_small

import airfed
from airfed import extend
from airfed.engine.link_statistics import PEAK_OVER_DEVIATION
from airfed.links.contract import OVER_BUDGET
from airfed.schemes.catalogue import LINKS


def measure(link, symbols, devices=2):
    changes = {"link": {"subcarriers": 64} | link, "data.devices": devices}
    return airfed.measure_link(SMALL, changes, symbols=symbols, updates="gaussian", progress=False).iloc[0]


def coin(candidates):
    return (candidates.chunk.uniforms() < 0.5).astype(int)


@pytest.mark.parametrize("rule", ["random", coin])
def test_a_rule_that_tosses_a_coin_meets_a_weak_port_half_the_time(rule):
    np.save("h.npy", np.array([[1.4, 0.1], [0.1, 1.4]], complex))
    channel = {"kind": "file", "path": "h.npy", "axes": ["snapshot", "port"]}

    row = measure({"channel": channel, "port_rule": rule, "threshold": 0.5, "subcarriers": 1}, 5_000)

    # Binomial, over three rounds of 4,096 symbols of two devices.
    assert stats.binomtest(round(row["truncated_share"] * 24_576), 24_576, 0.5).pvalue > RARE


def test_a_rules_gaussians_tell_nothing_of_the_channel():
    def blind(candidates):
        return abs(candidates.chunk.gaussians(4)[..., 0]).argmax(axis=2)

    channel = {"kind": "independent", "ports": 4}

    row = measure({"channel": channel, "port_rule": blind, "threshold": 1, "subcarriers": 1}, 5_000)

    # Binomial: one Rayleigh port is below 1 with the chance 1 - 1/e.
    assert stats.binomtest(round(row["truncated_share"] * 24_576), 24_576, 1 - 1 / math.e).pvalue > RARE


def send(link, values, weights, round_, boost=1):
    sent = extend.superpose(extend.select_ports(link, values, round_), values, weights)
    return extend.receive(sent, extend.tight_scaling(sent) / boost)


def test_a_schemes_own_noise_is_not_the_receivers():
    class Private(extend.RadioLink):
        def aggregate(self, updates, weights, round_):
            own = round_.streams.generator("noise").standard_normal(updates.shape[1])
            return dataclasses.replace(send(self, updates, weights, round_), memory={"own": own})

    updates, weights = random_updates(3, 4_000)

    delivery = carry(radio_link(Private, noise_power="0 dBm"), updates, weights, make_round(3))

    received = (delivery.update - weights.float() @ updates).numpy()
    # Binomial: the signs of independent noises agree half the time.
    agreeing = int(np.sum(np.sign(received) == np.sign(delivery.memory["own"])))
    assert stats.binomtest(agreeing, 4_000, 0.5).pvalue > RARE
    built_in = radio_link("tight-scaling", noise_power="0 dBm").aggregate(updates, weights, make_round(3))
    torch.testing.assert_close(delivery.update, built_in.update)


class Twice(extend.RadioLink):
    anew: bool

    def aggregate(self, updates, weights, round_):
        later = dataclasses.replace(round_, streams=round_.streams.at("second")) if self.anew else round_
        return sum(send(self, updates, weights, one).update for one in (round_, later)) / 2


@pytest.mark.parametrize("anew", [True, False])
def test_two_transmissions_halve_the_noise(anew):
    updates, weights = random_updates(1, 20_000)
    steady = {"channel": {"rician_factor": 1e6}, "max_power": "-30 dBm"}

    once, twice = (
        carry(link, updates.sign(), weights, make_round(1)).metrics["aggregation_error"]
        for link in (radio_link("tight-scaling", **steady), radio_link(Twice, anew=anew, **steady))
    )

    # Normal: five standard errors.
    assert twice / once == pytest.approx(0.5, rel=0.05)


def test_a_function_that_sends_two_groups_gives_each_its_own_noise():
    inner = radio_link("broadband", noise_power="30 dBm")
    received = []

    def in_groups(updates, weights, round_):
        for ids in np.split(round_.devices, 2):
            group = dataclasses.replace(round_, devices=ids)
            received.append(inner.aggregate(updates[ids], weights[ids], group).update)
        return sum(received)

    carry(LINKS.make(in_groups), *random_updates(4, 4_000), make_round(4))

    assert stats.pearsonr(*received).pvalue > RARE


class Loud(extend.RadioLink):
    boost: float
    own_account: bool = False

    def aggregate(self, updates, weights, round_):
        delivery = send(self, updates, weights, round_, self.boost)
        return dataclasses.replace(delivery, notes=()) if self.own_account else delivery


@pytest.mark.parametrize("own_account", [True, False])
@pytest.mark.parametrize(("boost", "noted"), [(1, False), (100, True)])
def test_a_link_over_its_budget_gets_a_note(boost, noted, own_account):
    link = {"kind": Loud, "max_power": "0 dBm", "boost": boost, "own_account": own_account}

    assert (OVER_BUDGET in run_small({"link": link}).runs[0].notes) == noted


def test_one_loud_device_among_many_quiet_ones_gets_a_note():
    link = radio_link(Loud, boost=4, path_loss={"gains": ["-40 dB"] + ["0 dB"] * 19})

    assert OVER_BUDGET in carry(link, *random_updates(20, 640), make_round(20)).notes


@pytest.mark.parametrize(("symbols", "devices"), [(192, 2), (6_400, 2), (192, 30)])
def test_the_aggregation_error_is_the_noise_over_the_signal_at_any_number_of_symbols(symbols, devices):
    np.save("h.npy", np.ones(1, complex))
    link = {"channel": {"kind": "file", "path": "h.npy", "axes": ["snapshot"]}, "noise_power": "-20 dBm"}

    row = measure(link, symbols, devices)

    # With unit gains and β = 1, the noise is F N0 / 2P. The mean of the updates has the variance σ²/M.
    expected = 64 * 0.01 / 2 * devices * PEAK_OVER_DEVIATION**2
    # A ratio of two chi-squared means follows Fisher's F.
    law = stats.f(64 * symbols, 64 * symbols)
    assert law.ppf(RARE) < row["aggregation_error"] / expected < law.isf(RARE)


@pytest.mark.parametrize(("noise", "outage"), [("0 W", 0), ("1e-29 W", 0.25), ("1e-15 W", 0.25)])
def test_optimal_powers_outage_without_noise_is_none_and_with_a_trace_the_weakest_device(noise, outage):
    row = measure({"kind": "optimal-power", "noise_power": noise}, 200, devices=4)

    assert row["outage"] == pytest.approx(outage, abs=1e-4)
