import json
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import CASES, PAPER, RARE, make_round, random_updates

import airfed
from airfed.kernels.cpu.backend import Numba
from airfed.radio.gains import Chunk
from airfed.schemes.ideal import Ideal
from airfed.schemes.over_the_air import OverTheAir


def make_link(ports=4, channel="reference-port", **settings):
    defaults = {"max_power": "-5 dBm", "channel": {"kind": channel, "ports": ports}}
    return OverTheAir.model_validate(PAPER | defaults | settings)


def transcription(link, delta, rho, round_):
    """Equations (13) to (25) and (32) to (35), one symbol at a time, with complex signals."""
    (devices, d), F, P, N0, tau = (
        delta.shape,
        link.subcarriers,
        link.max_power,
        link.noise_power,
        link.threshold,
    )
    N = int(np.ceil(d / F))
    chunk = Chunk(round_.streams.key("fading"), range(N), round_.devices, F)
    channel = link.channel.draw(chunk).as_complex().astype(complex)
    real_noise = round_.streams.generator("noise").standard_normal(d)
    w = np.sqrt(N0 / 2) * (real_noise + 1j * np.random.default_rng(1).standard_normal(d))
    beta = np.abs(delta).max()

    def S(h):
        return sum(abs(gain) ** -2 for gain in h if abs(gain) >= tau)

    def gamma_bar(chosen):
        return np.sqrt(P) / beta * min(S(h) ** -0.5 if S(h) else np.inf for h in chosen)

    estimate, powers, robust_symbols, truncated = [], [], 0, 0
    for n in range(N):
        span = slice(n * F, min((n + 1) * F, d))
        ports = channel[n, :, :, : span.stop - span.start]
        robust = [min(ports[m], key=S) for m in range(devices)]
        accurate = [max(ports[m], key=lambda h: np.sum(abs(h) >= tau)) for m in range(devices)]
        use_robust = link.port_rule.kind == "robust"
        if link.port_rule.kind == "hybrid":
            g = gamma_bar(accurate)
            divisor = {"relative": g**2 * beta**2, "variance": g**2, "as-printed": g}[
                link.port_rule.criterion
            ]
            use_robust = N0 / (2 * divisor) > link.port_rule.noise_limit
        h = robust if use_robust else accurate
        gamma = gamma_bar(h)
        x = [gamma * rho[m] * (1 / h[m]) * (abs(h[m]) >= tau) * delta[m, span] for m in range(devices)]
        y = sum(h[m] * x[m] for m in range(devices)) + w[span]
        estimate.extend((y / gamma).real)
        powers.append([np.linalg.norm(signal) ** 2 for signal in x])
        robust_symbols += use_robust
        truncated += np.sum(np.abs(h) < tau)
    return np.array(estimate), np.array(powers), robust_symbols / N, truncated / delta.size


@pytest.mark.parametrize("channel", ["reference-port", "jakes"])
@pytest.mark.parametrize(
    "rule",
    [
        "robust",
        "accuracy",
        {"kind": "hybrid", "noise_limit": 6e-4},
        {"kind": "hybrid", "noise_limit": 2.5e-5, "criterion": "variance"},
        {"kind": "hybrid", "noise_limit": 3.5e-7, "criterion": "as-printed"},
    ],
)
def test_the_link_equals_the_papers_equations_on_the_same_draws(channel, rule):
    link = make_link(channel=channel, port_rule=rule, threshold=0.3, subcarriers=16)
    updates, weights = random_updates(5, 16 * 40 + 11)

    delivery = link.aggregate(updates, weights, make_round(5))
    estimate, powers, robust, truncated = transcription(
        link, updates.double().numpy(), weights.numpy(), make_round(5)
    )

    np.testing.assert_allclose(delivery.update, estimate, atol=1e-7)
    assert powers.max() <= link.max_power
    assert delivery.metrics["peak_power_w"] == pytest.approx(powers.max(), rel=1e-5, abs=0)
    assert delivery.metrics["energy_j"] == pytest.approx(powers.sum() / 15e3, rel=1e-5, abs=0)
    assert delivery.metrics["robust_share"] == pytest.approx(robust)
    assert delivery.metrics["truncated_share"] == pytest.approx(truncated)
    assert (delivery.metrics["channel_uses"], delivery.metrics["time_s"]) == (651, 41 / 15e3)
    assert isinstance(rule, str) or 0.1 < robust < 0.9, "the case must take both branches of (35)"


def test_a_lone_device_with_equal_values_transmits_at_exactly_its_limit():
    link = make_link()

    sent = link.aggregate(torch.full((1, 640), 0.2), torch.ones(1), make_round(1)).metrics

    assert (sent["peak_power_w"], sent["energy_j"] * 15e3 / 10) == pytest.approx(
        [link.max_power] * 2, rel=1e-5
    )


@given(st.integers(1, 6), st.integers(1, 300), st.integers(1, 9), st.floats(1e-3, 3), st.integers(0, 99))
def test_no_symbol_exceeds_the_power_limit(devices, size, ports, threshold, seed):
    link = make_link(ports, threshold=threshold, subcarriers=32)

    delivery = link.aggregate(*random_updates(devices, size, seed), make_round(devices, seed))

    assert delivery.metrics["peak_power_w"] <= link.max_power * (1 + 1e-6)
    assert delivery.update.isfinite().all()


@pytest.mark.parametrize("floor", [0.01, 0.1, 1])
def test_one_port_meets_the_closed_forms(floor):
    slots = 64 * 20_000

    sent = make_link(1, threshold=floor**0.5).aggregate(torch.ones(1, slots), torch.ones(1), make_round(1))

    truncated = round(sent.metrics["truncated_share"] * slots)
    assert stats.binomtest(truncated, slots, 1 - np.exp(-floor)).pvalue > RARE
    mean, second_moment = special.exp1(floor), special.expn(2, floor) / floor
    spread = np.sqrt((second_moment - mean**2) / slots)
    assert sent.metrics["inversion_cost"] / 64 == pytest.approx(mean, abs=5 * spread)
    # With one device, max S is S.
    expected_noise = 64 * mean * 1e-8 / (2 * 10**-3.5)
    assert sent.metrics["relative_noise"] == pytest.approx(expected_noise, rel=5 * spread / mean)


def test_the_recorded_noise_is_the_error_that_the_server_sees():
    updates, weights = random_updates(3, 200_000)
    noisy, clean = (
        make_link(threshold=0.3, port_rule="robust", noise_power=noise).aggregate(
            updates, weights, make_round(3)
        )
        for noise in ("-50 dBm", "0 W")
    )

    error = float((noisy.update - clean.update).square().mean())

    assert error == pytest.approx(noisy.metrics["noise_variance"], rel=0.02)


def test_the_link_command_agrees_with_the_reference_values(cli_json):
    expected = json.loads((CASES / "link.json").read_text())["points"]

    measured = cli_json("link", CASES / "link.toml", "--updates=gaussian")

    for got, want in zip(measured, expected, strict=True):
        assert got["point"] == want["point"]
        assert got["robust_share"] == pytest.approx(want["robust_share"], abs=0.02)
        for key in ("truncated_share", "inversion_cost", "relative_noise"):
            assert got[key] == pytest.approx(want[key], rel=0.01)


def test_link_statistics_need_no_data(tiny):
    missing = {"data": {"kind": "cifar10", "path": "nowhere"}}

    frame = airfed.measure_link(tiny, missing, symbols=10, updates="gaussian")

    assert frame["inversion_cost"].item() > 0


def test_without_noise_and_truncation_the_link_is_ideal():
    updates, weights = random_updates(4, 1000)

    delivery = make_link(noise_power="0 W", threshold=1e-9).aggregate(updates, weights, make_round(4))

    expected = sum(weight * update for weight, update in zip(weights, updates, strict=True))
    np.testing.assert_allclose(delivery.update, expected, atol=1e-7)
    np.testing.assert_allclose(Ideal().aggregate(updates, weights, make_round(4)).update, expected, atol=1e-7)


@pytest.mark.parametrize(("scale", "threshold"), [(0, 0.003), (1, 50)], ids=["zero updates", "all truncated"])
def test_when_nothing_is_sent_the_update_is_zero(scale, threshold):
    updates, weights = random_updates(3, 200)

    delivery = make_link(threshold=threshold).aggregate(scale * updates, weights, make_round(3))

    assert not delivery.update.any()
    assert delivery.metrics["energy_j"] == 0


def test_the_result_depends_on_neither_chunk_size_nor_threads(monkeypatch):
    link, (updates, weights) = make_link(threshold=0.3), random_updates(3, 5000)
    whole = link.aggregate(updates, weights, make_round(3))

    monkeypatch.setattr(Numba, "chunk_gains", 2500)
    chunked = link.aggregate(updates, weights, make_round(3, threads=3))

    assert torch.equal(whole.update, chunked.update)
    assert whole.metrics == chunked.metrics


def test_the_user_hears_when_a_rule_defeats_its_purpose():
    def notes(**settings):
        round_ = make_round(3)
        make_link(**settings).aggregate(*random_updates(3, 900), round_)
        return " ".join(round_.notes)

    assert "every subcarrier is truncated" in notes(port_rule="robust", subcarriers=1, threshold=0.5)
    assert "acts as a fixed antenna" in notes(port_rule="accuracy")
    assert notes() == ""


def test_a_hundred_ports_on_the_cifar_network_add_under_200_mb():
    link, (updates, weights) = make_link(100), random_updates(10, 541_094)
    link.aggregate(updates[:, :100], weights, make_round(10))

    tracemalloc.start()
    link.aggregate(updates, weights, make_round(10, threads=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 200e6
