"""The channels beyond the paper's, each against its law."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import integrate, io, special, stats
from support import RARE, make_round

import airfed
from airfed import testing
from airfed.core.streams import Streams
from airfed.kernels.cpu.backend import Numba
from airfed.radio.channels import CHANNELS
from airfed.radio.gains import Chunk
from airfed.schemes import steps
from airfed.schemes.catalogue import LINKS
from airfed.schemes.ports import select_ports

KINDS = ["reference-port", "jakes", "block", "independent"]
TAPS = {"kind": "taps", "delays": ["0 ns", "2 us", "5 us"], "powers": ["0 dB", "-3 dB", "-10 dB"]}


def draw(channel, symbols=10_000, subcarriers=1):
    """Return gains [draw, port, subcarrier] of four devices."""
    chunk = Chunk(Streams(0).key(), range(symbols), np.arange(4), subcarriers)
    return np.concatenate(np.asarray(CHANNELS.make(channel).draw(chunk).as_complex())).astype(complex)


def covariance(gains):
    return gains.T @ gains.conj() / len(gains)


def assert_share(hits, chance):
    assert stats.binomtest(int(hits.sum()), hits.size, chance).pvalue > RARE


def ports_of(slots=64 * 3_000, devices=2, **settings):
    link = LINKS.make({"kind": "over-the-air", "max_power": "0 dBm", "port_rule": "strongest"} | settings)
    return select_ports(link, torch.ones(devices, slots), make_round(devices))


def test_jakes_on_a_plane_is_correlated_by_distance():
    places = np.array([(x, y) for y in (0, 0.3) for x in (0, 0.25, 0.5)])

    gains = draw({"kind": "jakes", "ports": 6, "rows": 2, "height": 0.3})[..., 0]

    distances = np.linalg.norm(places[:, None] - places, axis=2)
    np.testing.assert_allclose(covariance(gains), special.j0(2 * np.pi * distances), atol=0.025)


def test_block_correlation_follows_its_outage_integral_and_jakess_eigenvalues():
    channel, mu2 = {"kind": "block", "ports": 40, "aperture": 2}, 0.97
    gains = draw(channel)[..., 0]
    sizes = np.unique((covariance(gains).real > 0.5).argmax(axis=1), return_counts=True)[1]

    def all_below_one(size):
        def given(common):
            return np.exp(-common) * stats.ncx2.cdf(2 / (1 - mu2), 2, 2 * mu2 * common / (1 - mu2)) ** size

        return integrate.quad(given, 0, 4)[0]

    assert_share((np.abs(gains) ** 2).max(axis=1) < 1, np.prod([all_below_one(size) for size in sizes]))
    jakes = np.linalg.eigvalsh(special.j0(2 * np.pi * 2 * np.subtract.outer(range(40), range(40)) / 39))[::-1]
    assert len(sizes) == np.sum(jakes > 0.4) and np.abs(1 + (sizes - 1) * mu2 - jakes[: len(sizes)]).max() < 1


def test_independent_ports_multiply_their_outage():
    assert_share(
        (np.abs(draw({"kind": "independent", "ports": 5})) ** 2).max(axis=1) < 1, (1 - np.exp(-1)) ** 5
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_frequency_correlation_is_the_transform_of_the_delay_profile(kind):
    channel = {"kind": kind, "ports": 3}

    gains = draw(channel | {"spectrum": TAPS}, subcarriers=12)

    powers, lags = np.array([1, 10**-0.3, 0.1]), np.subtract.outer(range(12), range(12))
    expected = np.exp(-2j * np.pi * 15e3 * lags[..., None] * [0, 2e-6, 5e-6]) @ powers / powers.sum()
    np.testing.assert_allclose(covariance(gains[:, 2]), expected, atol=0.025)
    np.testing.assert_allclose(covariance(gains[..., 7]), covariance(draw(channel)[..., 0]), atol=0.035)


def test_flat_fading_is_flat_and_an_exponential_profile_has_its_delay_spread():
    flat = draw({"kind": "jakes", "spectrum": "flat"}, 5, 8)
    channel = CHANNELS.make({"kind": "jakes", "spectrum": {"kind": "exponential", "delay_spread": "1 us"}})
    delays, powers = channel.spectrum.profile()

    assert (flat == flat[..., :1]).all()
    assert np.sqrt(np.cov(delays, aweights=powers, ddof=0)) == pytest.approx(1e-6)


@pytest.mark.parametrize("spectrum", ["independent", TAPS])
@pytest.mark.parametrize(("factor", "chance"), [(1, 0.3457458), (10, 0.0991486)])
def test_rician_power_has_its_distribution_and_the_ray_its_phases(factor, chance, spectrum):
    gains = draw({"kind": "jakes", "ports": 3, "rician_factor": factor, "spectrum": spectrum}, subcarriers=2)[
        ..., 1
    ]

    assert_share(np.abs(gains[:, 2]) ** 2 < 0.5, chance)
    ray = np.exp(2j * np.pi * np.array([0, 0.25, 0.5]) * np.cos(np.pi / 3))
    np.testing.assert_allclose(gains.mean(axis=0), np.sqrt(factor / (factor + 1)) * ray, atol=0.02)


def test_a_channel_that_lasts_a_round_repeats_its_first_symbol():
    settings = {"slots": 64 * 5 + 9, "channel": {"kind": "jakes", "ports": 4}, "knowledge": 0.9}

    held, fresh = ports_of(coherence="round", **settings), ports_of(**settings)

    torch.testing.assert_close(held.power[:, :320], fresh.power[:, :64].repeat(1, 5))
    torch.testing.assert_close(held.mismatch[:, :320], fresh.mismatch[:, :64].repeat(1, 5))
    assert not fresh.power[:, :64].equal(fresh.power[:, 64:128])


@pytest.mark.parametrize("factor", [0, 3])
def test_imperfect_knowledge_leaves_the_true_channel_its_law_and_its_correlation(factor):
    ports = ports_of(channel={"kind": "jakes", "rician_factor": factor}, knowledge=0.8)

    true, product = ports.power * ports.mismatch.abs() ** 2, ports.power * ports.mismatch
    assert_share(true.numpy() < 0.5, stats.ncx2.cdf(factor + 1, 2, 2 * factor + 1e-12))
    assert product.mean().item() == pytest.approx((factor + 0.64) / (factor + 1), abs=0.008)
    assert ports.power.mean().item() == pytest.approx((factor + 0.64) / (factor + 1), abs=0.008)


def test_the_signal_meets_the_true_channel_and_perfect_knowledge_is_the_limit():
    def estimate(knowledge):
        link = {"kind": "over-the-air", "max_power": "1 W", "noise_power": "0 W", "threshold": 0.5}
        return LINKS.make(link | {"knowledge": knowledge, "senders": "own"}).aggregate(
            torch.ones(1, 200_000), torch.ones(1), make_round(1)
        )

    perfect, rough = estimate(1).update, estimate(0.8).update

    torch.testing.assert_close(estimate(1 - 1e-12).update, perfect, atol=1e-4, rtol=0)
    kept, floor = rough[rough != 0], 0.25 / 0.64
    assert_share((rough != 0).numpy(), np.exp(-floor))
    assert kept.mean().item() == pytest.approx(1, abs=0.008)
    assert kept.var().item() == pytest.approx(
        0.36 / 0.64 / 2 * special.exp1(floor) / np.exp(-floor), rel=0.03
    )


def test_the_threshold_acts_before_the_path_loss_and_the_cost_after_it():
    path_loss = {"distances": ["1 m", "10 m"], "exponent": 2, "reference_gain": "0 dB"}
    near, far = ports_of(), ports_of(path_loss=path_loss)

    costs = [
        steps.superpose(ports, torch.ones_like(ports.power), torch.ones(2)).cost for ports in (near, far)
    ]

    assert near.keep.equal(far.keep)
    torch.testing.assert_close(costs[1], costs[0] * torch.tensor([1, 100]))


def test_the_random_rule_gains_nothing_and_the_strongest_takes_the_most_power():
    channel = {"kind": "independent", "ports": 4}

    random, strongest = (
        ports_of(20_000, channel=channel, subcarriers=1, port_rule=r) for r in ("random", "strongest")
    )

    assert_share(random.power.numpy() < 1, 1 - np.exp(-1))
    assert_share(strongest.power.numpy() < 1, (1 - np.exp(-1)) ** 4)
    assert (
        stats.kstest(Chunk(Streams(0).key(), range(9_000), np.arange(3), 1).uniforms().ravel(), "uniform")[1]
        > RARE
    )


@pytest.mark.parametrize("kind", KINDS)
def test_everything_combines_and_keeps_the_contract_whatever_the_chunks(kind, monkeypatch):
    channel = {"kind": kind, "ports": 6, "spectrum": TAPS, "rician_factor": 2}
    settings = {"slots": 2_000, "channel": channel, "knowledge": 0.9, "port_rule": "random"}
    whole = ports_of(**settings)
    monkeypatch.setattr(Numba, "chunk_gains", 2_500)

    assert whole.power.equal(ports_of(**settings).power) and whole.mismatch.equal(
        ports_of(**settings).mismatch
    )
    testing.check_channel(channel)


def test_a_recorded_channel_is_read_alike_from_npy_and_mat_in_any_order():
    recorded = 1e-6 * draw({"kind": "jakes", "ports": 5}, 150, 16).reshape(200, 3, 5, 16)
    np.save("h.npy", recorded)
    io.savemat("h.mat", {"H": recorded.transpose(3, 2, 1, 0), "note": 1})
    axes = ["snapshot", "device", "port", "subcarrier"]
    files = [{"path": "h.npy", "axes": axes}, {"path": "h.mat", "axes": axes[::-1], "variable": "H"}]
    chunk = Chunk(Streams(0).key(), range(3_000), np.array([2, 0]), 16)

    npy, mat = (CHANNELS.make({"kind": "file"} | file).draw(chunk).as_complex() for file in files)

    np.testing.assert_allclose(npy, mat, rtol=1e-6)
    unit = recorded / np.sqrt(np.mean(np.abs(recorded) ** 2, axis=(0, 2, 3), keepdims=True))
    snapshots = np.abs(npy[:, 0, 0, 0, None] - unit[:, 2, 0, 0]).argmin(axis=1)
    np.testing.assert_allclose(npy, unit[snapshots][:, [2, 0]], rtol=1e-6)
    assert stats.chisquare(np.bincount(snapshots, minlength=200)).pvalue > RARE
    testing.check_channel({"kind": "file"} | files[0])


def test_a_changed_recording_is_another_run(tiny):
    channel = {"link.channel": {"kind": "file", "path": "h.npy", "axes": ["snapshot", "port"]}, "rounds": 1}
    runs = []
    for count in (50, 60):
        np.save("h.npy", draw({"kind": "jakes", "ports": 3}, count)[..., 0])
        runs += airfed.run(tiny, channel, out="out", progress=False).runs

    assert runs[0].folder != runs[1].folder and runs[0].status == "completed"
    assert airfed.load_results("out").table()["series"].nunique() == 2


@pytest.mark.parametrize(
    ("array", "axes", "cause"),
    [
        (np.ones((9, 2)), ["snapshot", "port"], "complex gains"),
        (np.ones((9, 2), complex), ["snapshot"], "has the shape"),
        (np.ones((9, 2), complex), ["snapshot", "device"], "holds 2 devices"),
        (np.ones((9, 2), complex), ["snapshot", "subcarrier"], "holds 2 subcarriers"),
        (np.full(9, np.nan, complex), ["snapshot"], "finite"),
        (None, ["snapshot"], "cannot be read"),
    ],
)
def test_a_recording_that_does_not_fit_is_refused(tiny, array, axes, cause):
    Path("h.npy").write_bytes(b"\x93NUMPY") if array is None else np.save("h.npy", array)

    with pytest.raises(airfed.InputError, match=cause):
        airfed.run(tiny, {"link.channel": {"kind": "file", "path": "h.npy", "axes": axes}})


def test_sionnas_channel_has_our_statistics_even_on_dense_ports():
    pytest.importorskip("sionna")
    from sionna.phy.channel.tr38901 import TDL

    channel, model = {"kind": "sionna", "ports": 200, "delay_spread": "2 us"}, TDL("A", 2e-6, 3.5e9)

    gains = draw(channel, 2_500, 8)

    jakes = special.j0(np.pi * np.subtract.outer(range(200), range(200)) / 199)
    np.testing.assert_allclose(covariance(gains[..., 3]), jakes, atol=0.05)
    lags = 15e3 * np.subtract.outer(range(8), range(8))[..., None]
    expected = np.exp(-2j * np.pi * lags * model.delays.numpy()) @ model.mean_powers.numpy()
    np.testing.assert_allclose(covariance(gains[:, 100]), expected, atol=0.05)
    assert_share(np.abs(gains[:, 100, 0]) ** 2 < 0.1, 1 - np.exp(-0.1))
    testing.check_channel(channel | {"ports": 4})
