"""What devices make of noisy pilots and imperfect knowledge."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import CLASSES, RARE, carry, radio_link

import airfed
from airfed.extend import Round, Streams

SIGMAS = stats.norm.isf(RARE / 40)
FLAT = {"spectrum": "flat"}
STANDING = {"kind": "waves", "doppler": "0 Hz"}
TAPS = {"kind": "taps", "delays": ["0 us", "12 us"], "powers": ["0 dB", "-3 dB"]}


def pilots(snr):
    return {"sounding": {"every": 1, "pilot_snr": snr}, "coherence": "round"}


def known_and_true(link, devices):
    changes = {"link": {"subcarriers": 64} | link, "data.devices": devices}
    trace = airfed.trace(CLASSES, changes, symbols=1)
    return trace.known[0].reshape(devices, -1), trace.gains[0].reshape(devices, -1)


@pytest.mark.parametrize(
    "settings",
    [
        pilots("0 dB"),
        pilots("-9 dB") | {"channel": FLAT | {"ports": 16}},
        pilots("-6 dB") | {"channel": {"ports": 8, "rician_factor": 1, "spectrum": TAPS}},
        pilots("-9 dB") | {"channel": STANDING | FLAT | {"ports": 16}, "coherence": "symbol"},
        pilots("-9 dB") | {"channel": FLAT, "server": {"antennas": 2}, "surface": {"elements": 2}},
        pilots("-9 dB") | {"channel": FLAT, "server": {"antennas": 16, "combiner": "blind"}},
        {"knowledge": 0.7, "channel": FLAT | {"ports": 16}},
        {"knowledge": 0.7, "channel": STANDING | FLAT | {"ports": 16}},
    ],
)
def test_the_sum_arrives_without_bias_on_whichever_port_is_chosen(settings):
    link = radio_link("tight-scaling", subcarriers=8, noise_power="0 W", **settings)
    rounds = (Round(0, Streams(seed), np.arange(16)) for seed in range(120))

    sums = [carry(link, torch.ones(16, 8), torch.ones(16) / 16, one).update.mean().item() for one in rounds]

    # Normal, with the sample's own standard error. An estimate at unit power would give about 0.7.
    assert abs(np.mean(sums) - 1) < SIGMAS * stats.sem(sums) < 0.2


@pytest.mark.parametrize("spectrum", ["independent", "flat", TAPS])
def test_the_error_is_that_of_the_textbooks_estimate_at_one_pilot_power_on_every_spectrum(spectrum):
    link = pilots("-3 dB") | {"subcarriers": 6, "channel": {"ports": 3, "spectrum": spectrum}}

    known, true = known_and_true(link, devices=4_000)

    lags = 15e3 * np.subtract.outer(range(6), range(6))
    taps = (1 + 10**-0.3 * np.exp(-2j * np.pi * 12e-6 * lags)) / (1 + 10**-0.3)
    band = taps if spectrum is TAPS else {"independent": np.eye(6), "flat": np.ones((6, 6))}[spectrum]
    prior = np.kron(special.j0(2 * np.pi * 0.25 * np.subtract.outer(range(3), range(3))), band)
    expected = prior - prior @ np.linalg.solve(prior + 10**0.3 * np.eye(18), prior)
    error = true - known
    # Normal: a product of two of these Gaussians has a deviation below the root of their powers' product.
    spread = stats.norm.isf(RARE / 4_000) * np.sqrt(expected[0, 0].real / 4_000)
    assert abs(error.T @ error.conj() / 4_000 - expected).max() < spread * np.sqrt(expected[0, 0].real)
    assert abs(error.T @ known.conj() / 4_000).max() < spread


def test_an_array_hears_a_flat_channels_pilot_on_all_subcarriers():
    link = pilots("-10 dB") | {"channel": FLAT, "surface": {"elements": 1, "gain": "-200 dB"}}

    known, true = known_and_true(link, devices=1_000)

    # Normal: the mean of 1,000 exponential variables.
    assert np.mean(abs(true - known) ** 2) == pytest.approx(1 / (1 + 6.4), rel=SIGMAS / np.sqrt(1_000))


def test_the_pilots_of_a_file_have_their_snr_at_the_files_own_scale():
    np.save("h.npy", 1e-4 * np.random.default_rng(0).normal(size=(20_000, 2)) @ [1, 1j] / np.sqrt(2))
    channel = {"kind": "file", "path": "h.npy", "axes": ["snapshot"], "normalise": False}

    known, true = known_and_true(pilots("0 dB") | {"channel": channel, "subcarriers": 4}, devices=2_000)

    # Normal, as above.
    assert 1e8 * np.mean(abs(true - known) ** 2) == pytest.approx(1 / (1 + 4), rel=SIGMAS / np.sqrt(1_800))


def test_a_device_that_knows_nothing_cannot_invert_but_can_send_packets():
    def update(kind, knowledge):
        link = radio_link(kind, knowledge=knowledge)
        return carry(link, torch.ones(2, 640), torch.ones(2) / 2, Round(0, Streams(0), np.arange(2))).update

    assert not update("tight-scaling", 0).any()
    assert update("digital", 0).tolist() == pytest.approx([1] * 640)
