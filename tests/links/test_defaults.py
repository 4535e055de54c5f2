"""Under the default settings every scheme learns, all servers know the same, and ports never do harm."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ANALOG, in_rounds, make_round, radio_link, random_updates, rows_in

import airfed
from airfed import extend
from airfed.core.streams import Streams

TRUNCATING = ["over-the-air", "tight-scaling", "broadband", "cotaf", "error-feedback", "one-bit"]


@pytest.mark.filterwarnings("error::airfed.AirfedWarning")
@pytest.mark.parametrize("kind", ["ideal", *ANALOG, "non-coherent", "digital"])
def test_the_shortest_file_learns_with_no_warning(kind):
    link = {"kind": kind} if kind == "ideal" else {"kind": kind, "max_power": "-5 dBm"}
    # Only the length is cut. FAir-FL's own threshold diverges by round 10.
    rounds = 4 if kind == "regularised-inversion" else 12
    experiment = {"data": "mnist-5k", "link": link, "rounds": rounds, "evaluate_every": rounds}

    [run] = airfed.run(experiment, progress=False).runs

    assert (run.status, run.notes) == ("completed", [])
    assert run.final["test_accuracy"] > 0.3


def test_all_schemes_that_truncate_share_one_threshold_rule_and_server():
    def defaults(link):
        return link.threshold, link.port_rule.kind, link.senders, link.channel.kind

    assert {defaults(radio_link(kind)) for kind in TRUNCATING} == {
        (0.3, "fewest-truncated", "expected", "jakes")
    }


def test_without_noise_the_schemes_that_invert_deliver_one_sum():
    updates, weights = random_updates(5, 700)

    first, *others = (
        radio_link(kind, noise_power="0 W").aggregate(updates, weights, make_round(5)).update
        for kind in TRUNCATING[:4]
    )

    for other in others:
        torch.testing.assert_close(other, first)


@given(st.integers(0, 2**31), st.integers(1, 8), st.floats(0.01, 2))
def test_a_further_port_never_truncates_more_nor_costs_more_for_as_many(seed, subcarriers, threshold):
    gains = np.random.default_rng(seed).normal(0, 0.5**0.5, (5, 3, 6, subcarriers, 2)) @ [1, 1j]
    chunk = extend.Chunk(Streams(0).key(), range(5), np.arange(3), subcarriers)
    budget = extend.Budget(threshold, 1, 1, 1)

    def rank(port):
        powers = np.float32(port.real) ** 2 + np.float32(port.imag) ** 2
        kept = powers[powers >= budget.floor]
        return -len(kept), np.sum(1 / kept)

    for ports in range(1, 7):
        candidates = extend.Candidates.score(extend.Gains.of(gains[:, :, :ports]), budget, chunk, None)
        chosen = extend.FewestTruncated().choose(candidates).ports
        for at in np.ndindex(chosen.shape):
            assert rank(gains[at][chosen[at]]) == pytest.approx(min(map(rank, gains[at][:ports])), rel=1e-5)


@pytest.mark.parametrize("power", ["-70 dBm", "20 dBm"], ids=["noise decides", "truncation decides"])
@pytest.mark.parametrize("spectrum", ["independent", "flat"])
@pytest.mark.parametrize("kind", ["over-the-air", "tight-scaling", "broadband", "cotaf"])
def test_ports_lower_the_whole_error_at_any_power(kind, spectrum, power):
    updates, weights = random_updates(6, 64 * 1_000)

    def snr(ports):
        channel = {"ports": ports, "spectrum": spectrum, "aperture": 2.0}
        link = radio_link(kind, max_power=power, channel=channel, threshold=0.6)
        return link.aggregate(updates, weights, make_round(6)).metrics["snr_db"]

    # Normal: the least gain, of 0.25 dB, is five standard errors.
    assert snr(1) < snr(2) < snr(10)


@pytest.mark.parametrize("slots", [64, 640])
@pytest.mark.parametrize("coherence", ["symbol", "round"])
def test_broadband_keeps_its_limit_in_one_sense_with_one_port_and_with_two(coherence, slots):
    def noise(ports):
        link = radio_link("broadband", coherence=coherence, channel={"ports": ports, "spectrum": "flat"})
        deliveries = in_rounds(link, torch.ones(20, slots), torch.full((20,), 0.05), rounds=60)
        return np.mean([one.metrics["noise_variance"] for one in deliveries])

    # Normal: two ports gain over 2 dB, which is six standard errors.
    assert noise(2) < noise(1)


@pytest.mark.parametrize("kind", ["broadband", "one-bit"])
def test_a_scheduler_that_picks_the_best_channel_lowers_the_noise_by_its_gain(kind):
    held = {"coherence": "round", "channel": {"spectrum": "flat"}, "threshold": 1e-9}
    link = radio_link(kind, scheduling={"kind": "best", "count": 1}, **held)
    updates, weights = torch.ones(20, 64), torch.full((20,), 0.05)

    [delivery] = in_rounds(link, updates, weights)

    round_ = extend.Round(0, Streams(0).at("link", 0), np.arange(20))
    best = extend.select_ports(radio_link(kind, **held), updates, round_).power.max()
    assert delivery.metrics["noise_variance"] == pytest.approx(1e-8 / 2 / (1e-3 / 64 * float(best)), rel=1e-5)


@pytest.mark.parametrize("scaling", ["tight", "peak"])
def test_what_piles_up_in_a_lasting_fade_does_not_raise_error_feedbacks_noise(scaling):
    link = radio_link("error-feedback", scaling=scaling, coherence="run")

    early, late = extend.State(), extend.State()
    [first] = in_rounds(link, *random_updates(4, 640), state=early)
    *_, last = in_rounds(link, *random_updates(4, 640), rounds=30, state=late)

    once, piled = (rows_in(state["uplink"]["memory"]["residuals"], 4, 640) for state in (early, late))
    assert once.any()
    torch.testing.assert_close(piled, 30 * once)
    assert last.metrics["noise_variance"] == pytest.approx(first.metrics["noise_variance"])


def test_error_feedback_spends_its_limit():
    delivery = radio_link("error-feedback").aggregate(*random_updates(4, 640), make_round(4))

    assert delivery.metrics["peak_power_w"] == pytest.approx(1e-3)


def test_weights_of_both_signs_are_made_up_for_by_their_sizes():
    link = radio_link("tight-scaling", noise_power="0 W", threshold=1e-9)
    updates, _ = random_updates(2, 64)

    delivery = link.aggregate(updates, torch.tensor([1.0, -1.0]), make_round(2))

    torch.testing.assert_close(delivery.update, updates[0] - updates[1])
