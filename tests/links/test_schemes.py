"""The baseline schemes: what defines each, and the power that each really sends."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from support import ANALOG, RARE, make_round, radio_link, random_updates, rows_in

import airfed
from airfed import testing
from airfed.papers import bundled
from airfed.radio.gains import Chunk
from airfed.schemes import steps
from airfed.schemes.catalogue import LINKS
from airfed.schemes.ports import select_ports
from airfed.schemes.power_control import denoising_factor

P, N0, F = 1e-3, 1e-8, 64
QUIET = {"noise_power": "0 W"}


def test_every_built_in_link_is_tested_here():
    assert {*ANALOG, "non-coherent", "digital", "ofdma", "ideal", "swarm"} == LINKS.classes.keys()


@pytest.mark.parametrize("kind", [*ANALOG, "non-coherent", "digital", "ofdma"])
def test_each_scheme_keeps_the_contract_on_a_plain_and_a_harsh_channel(kind):
    channel = {"kind": "jakes", "ports": 3, "rician_factor": 1, "spectrum": "flat"}
    path_loss = {"distances": ["1 m", "2 m", "3 m", "1 m", "2 m"]}

    testing.check_link({"kind": kind, "max_power": "0 dBm"})
    testing.check_link(
        {"kind": kind, "max_power": "0 dBm", "channel": channel, "knowledge": 0.9, "path_loss": path_loss}
    )
    assert not radio_link(kind).aggregate(torch.zeros(3, 100), torch.ones(3) / 3, make_round(3)).update.any()


def test_the_ideal_link_and_the_swarm_keep_the_contract():
    testing.check_link("ideal")
    testing.check_link(bundled.points("swarm", {"link.allocation": "even-split"})[0].experiment.link)


def transmitted(link, updates, weights, monkeypatch):
    """Return the power [symbol, device] of the signals x = γ ρ v / h, rebuilt from the channel itself."""
    calls, receive, round_ = [], steps.receive, make_round(len(updates))
    monkeypatch.setattr(steps, "receive", lambda *given: calls.append(given) or receive(*given))
    delivery = link.aggregate(updates, weights, round_)
    [(sent, scaling, *divisor)] = calls
    symbols = updates.shape[1] // F
    h = link.channel.draw(Chunk(round_.streams.key("fading"), range(symbols), round_.devices, F)).as_complex()
    h = np.take_along_axis(h, (np.abs(h) ** 2).sum(axis=3).argmax(axis=2)[..., None, None], 2)[:, :, 0]
    gamma = np.broadcast_to(np.asarray(scaling), symbols)[:, None, None] ** -0.5
    values = (sent.weights[:, None] * sent.values).numpy().reshape(-1, symbols, F).swapaxes(0, 1)
    true = h * np.sqrt(link.path_loss.of(round_.devices))[:, None]
    x = gamma * values * (np.abs(h) >= link.threshold) / true
    # These signals, and nothing stronger, must be what the server's estimate comes from.
    y = (true * x).sum(axis=1).real + np.sqrt(N0 / 2) * round_.streams.generator("noise").standard_normal(
        (symbols, F)
    )
    divisor = divisor[0].numpy() if divisor else np.ones(symbols * F)
    estimate = (y / gamma[:, 0]).ravel() / np.where(divisor > 0, divisor, np.inf)
    if link.kind == "one-bit":
        estimate = link.step * np.sign(estimate)
    np.testing.assert_allclose(delivery.update, estimate, rtol=1e-3, atol=1e-6)
    power = (np.abs(x) ** 2).sum(axis=2)
    assert delivery.metrics["energy_j"] == pytest.approx(power.sum() / 15e3, rel=1e-4, abs=0)
    return power


@pytest.mark.parametrize("ports", [1, 4])
@pytest.mark.parametrize("kind", ANALOG)
def test_each_schemes_real_power_keeps_to_its_budget(kind, ports, monkeypatch):
    link = radio_link(
        kind,
        channel={"kind": "jakes", "ports": ports},
        port_rule="strongest",
        senders="own",
        path_loss={"gains": ["0 dB", "-3 dB", "-10 dB"]},
    )

    power = transmitted(link, *random_updates(3, F * 3_000), monkeypatch) / P

    if kind == "regularised-inversion":
        assert 0.99 < power.mean(axis=0).max() <= 1 + 1e-4
    elif kind in ("broadband", "one-bit"):
        assert power.mean(axis=0).max() == pytest.approx(1, rel=1e-4)
    elif kind == "tight-scaling":
        np.testing.assert_allclose(power.max(axis=1), 1, rtol=1e-4)
    else:
        assert 0 < (power.mean(axis=0) if kind in ("cotaf", "optimal-power") else power).max() <= 1.01


def test_broadband_drops_its_share_and_divides_by_those_that_sent():
    weights = torch.tensor([0.1, 0.3, 0.6])

    delivery = radio_link("broadband", threshold=0.5, senders="own", **QUIET).aggregate(
        torch.ones(3, 50_000), weights, make_round(3)
    )

    dropped = round(delivery.metrics["truncated_share"] * 150_000)
    assert stats.binomtest(dropped, 150_000, 1 - np.exp(-0.25)).pvalue > RARE
    assert set(delivery.update.round(decimals=5).tolist()) == {0, 1}


def test_cotafs_noise_shrinks_with_the_updates():
    updates, weights = torch.full((1, F * 500), 0.1), torch.ones(1)

    large, small = (
        radio_link("cotaf", senders="own").aggregate(scale * updates, weights, make_round(1))
        for scale in (1, 0.1)
    )

    gain = 500 * P * 0.3**2 / (F * 500 * 0.01)
    sent = large.update[large.update != 0]
    assert sent.var().item() == pytest.approx(N0 / 2 / gain, rel=0.05)
    torch.testing.assert_close(small.update, 0.1 * large.update)


def test_optimal_power_control_meets_its_reference_and_no_search_beats_it():
    gains = np.array([0.2, 0.5, 1, 2])

    def error(eta):
        powers = np.minimum(1, eta / gains**2)
        return (np.sum((np.sqrt(powers / eta) * gains - 1) ** 2) + 0.1 / eta) / 16

    eta = denoising_factor(torch.tensor(gains[[2, 0, 3, 1], None] ** 2), 0.1).item()

    assert (eta, error(eta)) == pytest.approx((0.3104082, 0.0464744), abs=1e-7)
    assert error(eta) <= optimize.minimize_scalar(error, bounds=(0.01, 4)).fun + 1e-12


def test_the_optimal_power_link_has_that_error_on_those_gains():
    class Fixed:
        ports = 1

        def draw(self, chunk):
            return np.array([0.2, 0.5, 1, 2])[:, None, None] * np.ones((len(chunk.symbols), 4, 1, F))

    link = radio_link("optimal-power", max_power="64 W", noise_power="0.2 W", channel=Fixed, senders="own")
    updates = torch.from_numpy(np.random.default_rng(0).choice([-1.0, 1.0], (4, 200_000)))

    delivery = link.aggregate(updates, torch.full((4,), 0.25), make_round(4))

    assert (delivery.update - updates.mean(0)).square().mean().item() == pytest.approx(0.0464744, rel=0.015)
    assert delivery.metrics["outage"] == 0.5


def test_with_error_feedback_what_was_sent_and_what_is_kept_make_the_total():
    link, memory, sent, total = radio_link("error-feedback", threshold=0.8, **QUIET), {}, 0, 0
    for index, devices in enumerate([[0, 1], [3, 1], [0, 2], [1, 3], [2, 0]]):
        updates, _ = random_updates(2, 500, index)
        round_ = replace(make_round(2, index), devices=np.array(devices), memory=memory)

        delivery = link.aggregate(updates, torch.full((2,), 0.5), round_)

        memory, sent, total = delivery.memory, sent + delivery.update, total + updates.mean(0)
    kept = rows_in(memory["residuals"], 4, 500)
    torch.testing.assert_close(sent + kept.sum(0) / 2, total)
    assert 0.3 < (kept != 0).float().mean() < 0.6


def test_one_bit_without_noise_is_the_true_vote():
    updates, weights = random_updates(5, 1_000)

    delivery = radio_link("one-bit", threshold=1e-9, step=0.5, **QUIET).aggregate(
        updates, weights, make_round(5)
    )

    assert delivery.update.tolist() == [
        0.5 if np.sum(column > 0) >= 3 else -0.5 for column in updates.numpy().T
    ]


def test_a_digital_link_with_ample_rate_is_ideal_and_its_rounding_has_no_bias():
    updates, weights = random_updates(4, 20_000)
    ideal = weights.float() @ updates

    exact, coarse = (
        radio_link("digital", bits=bits, airtime=5).aggregate(updates, weights, make_round(4))
        for bits in (32, 2)
    )

    torch.testing.assert_close(exact.update, ideal)
    error = coarse.update - ideal
    assert error.abs().max() > 0.01 and stats.linregress(ideal, error).pvalue > RARE
    assert stats.ttest_1samp(error, 0).pvalue > RARE


@pytest.mark.parametrize("airtime", [0.5, 4])
def test_a_digital_packet_is_late_when_the_shannon_rate_says_so_and_spends_within_budget(airtime):
    settings = {"coherence": "round", "channel": {"kind": "jakes", "spectrum": "flat"}, "airtime": airtime}
    devices, size, width, symbols = 8, F * 50, F, int(50 * airtime)
    round_ = make_round(devices, seed=1)
    power = P / max(1, airtime)
    h = radio_link("digital", **settings).channel.draw(
        Chunk(round_.streams.key("fading"), range(1), round_.devices, 1)
    )
    noise = power / width * np.median(h.power) / (2 ** ((size + 32) / (width * symbols)) - 1)
    link = radio_link("digital", bits=1, noise_power=f"{noise} W", **settings)

    delivery = link.aggregate(*random_updates(devices, size), round_)

    needed = np.ceil(
        (size + 32) / (width * np.log2(1 + power / width * h.power.ravel().astype(float) / noise))
    )
    assert delivery.arrived.tolist() == (needed <= symbols).tolist() and delivery.arrived.sum() == devices / 2
    assert delivery.metrics["energy_j"] == pytest.approx(
        np.minimum(needed, symbols).sum() * power / 15e3, rel=1e-12, abs=0
    )
    assert delivery.metrics["time_s"] == pytest.approx(devices * symbols / 15e3)
    assert delivery.metrics["channel_uses"] == devices * symbols * width
    assert delivery.metrics["energy_j"] <= devices * 50 * P / 15e3 and delivery.metrics["peak_power_w"] <= P


@pytest.mark.parametrize("kind", [*ANALOG, "digital"])
def test_tiny_path_gains_give_the_result_of_the_rescaled_problem(kind):
    channel = {"kind": "jakes", "ports": 3}
    tiny = radio_link(
        kind, channel=channel, path_loss={"gains": ["-120 dB"]}, noise_power="1e-20 W", max_power="1 mW"
    )

    near, far = (
        link.aggregate(*random_updates(3, 900), make_round(3))
        for link in (radio_link(kind, channel=channel), tiny)
    )

    torch.testing.assert_close(far.update, near.update)
    assert far.metrics.get("snr_db") == pytest.approx(near.metrics.get("snr_db"), abs=1e-3)


@pytest.mark.parametrize("kind", [*ANALOG, "digital"])
def test_when_nothing_gets_through_the_model_stays(kind):
    link = radio_link(kind, threshold=50, **({"noise_power": "1 kW"} if kind == "digital" else {}))

    assert not link.aggregate(*random_updates(3, 200), make_round(3)).update.any()


def test_the_link_command_measures_and_plots_every_scheme(cli_json):
    powers = '--set=sweep.link.max_power=["-20 dBm", "0 dBm"]'

    rows = cli_json("link", "rivals", powers, "--symbols=200", "--out=out")

    assert len(rows) == 18 and Path("out/link.pdf").exists()
    for weak, strong in zip(rows[:9], rows[9:], strict=True):
        assert weak["aggregation_error"] >= strong["aggregation_error"] > 0 and 0 <= strong["outage"] < 0.1


def test_the_measured_error_is_that_of_truncation_and_the_plot_shows_it(tiny):
    sweep = {"link.channel.ports": 1, "link.noise_power": "0 W", "sweep.link.threshold": [0.3, 1]}

    frame = airfed.measure_link(tiny, sweep | {"link.senders": "own"}, symbols=3_000, updates="gaussian")

    assert list(frame["aggregation_error"]) == pytest.approx(1 - np.exp([-0.09, -1]), rel=0.04)
    drawn = airfed.plot_link(frame).axes[1].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, np.c_[[0.3, 1], frame["outage"]])


@pytest.mark.parametrize("amplitudes", [[1.9, 0.4, 0.4], [0.01, 1, 1], [1, 1, 0.4]])
def test_an_average_budget_holds_for_each_of_unequal_recorded_devices(amplitudes):
    np.save("h.npy", np.random.default_rng(0).normal(size=(500, 3, F, 2)) @ [1, 1j] * np.c_[amplitudes])
    link = radio_link(
        "broadband", channel={"kind": "file", "path": "h.npy", "axes": ["snapshot", "device", "subcarrier"]}
    )
    updates, weights = random_updates(3, F * 500)

    sent = steps.superpose(select_ports(link, updates, make_round(3)), updates, weights)

    assert (sent.load / steps.average_scaling(sent)).mean(0).max().item() == pytest.approx(P)


def test_imperfect_knowledge_scales_with_a_recording_and_lowers_the_snr():
    recorded, (updates, weights) = (
        np.random.default_rng(0).normal(size=(500, F, 2)) @ [1, 1j],
        random_updates(3, 9_000),
    )

    def deliver(scale, knowledge):
        np.save(f"{scale}.npy", scale * recorded)
        channel = {
            "kind": "file",
            "path": f"{scale}.npy",
            "axes": ["snapshot", "subcarrier"],
            "normalise": False,
        }
        link = radio_link("tight-scaling", channel=channel, knowledge=knowledge, **QUIET)
        return link.aggregate(updates, weights, make_round(3))

    torch.testing.assert_close(deliver(1e-6, 0.9).update, deliver(1, 0.9).update)
    assert (
        deliver(1, 1).metrics["snr_db"]
        > deliver(1, 0.9).metrics["snr_db"]
        > deliver(1, 0.5).metrics["snr_db"]
    )
