"""Fading in time, held to Jakes's closed forms and to the sum as it is written."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from support import RARE, SMALL

import airfed
from airfed import testing
from airfed.core.streams import Streams
from airfed.radio.channels import CHANNELS
from airfed.radio.gains import Chunk
from airfed.radio.timeline import Clock

DEVICES = 20_000
SIGMAS = stats.norm.isf(RARE / 40)
"""Of the normal law, for a test that holds twenty means."""


def waves(**settings):
    return CHANNELS.make({"kind": "waves", "spectrum": "flat"} | settings)


def chunk_at(step, symbols, devices=DEVICES, start=0.0, subcarriers=1):
    keys = Streams(0)
    address = keys.key("round"), range(symbols), np.arange(devices), subcarriers
    return Chunk(*address, run_key=keys.key("run"), clock=Clock(start, step))


def traced(link, round=0, symbols=4, devices=4):
    changes = {"link": {"kind": "over-the-air", "max_power": "0 dBm"} | link, "data.devices": devices}
    return airfed.trace(SMALL, changes, round=round, symbols=symbols)


def test_the_correlation_is_the_product_of_jakes_in_time_and_in_space():
    gains = waves(ports=4, aperture=0.9, doppler="50 Hz").draw(chunk_at(3e-3, 5)).as_complex()[..., 0]

    found = (gains * gains[0, :, :1].conj()).mean(axis=1)

    in_time = special.j0(2 * np.pi * 50 * 3e-3 * np.arange(5))
    in_space = special.j0(2 * np.pi * np.linspace(0, 0.9, 4))
    # Normal: each product has a variance of about one, and the devices are independent.
    np.testing.assert_allclose(found, np.outer(in_time, in_space), atol=SIGMAS / np.sqrt(DEVICES))


def test_a_device_that_moves_along_its_antenna_meets_what_the_port_ahead_met():
    channel = waves(ports=5, aperture=1.0, doppler="100 Hz", heading="0 deg", rician_factor=2)

    gains = channel.draw(chunk_at(0.25 / 100, 2, devices=9, start=1e4, subcarriers=3)).as_complex()

    np.testing.assert_allclose(gains[1, :, :-1], gains[0, :, 1:], atol=1e-5)
    assert not np.allclose(gains[1], gains[0], atol=0.1)


@pytest.mark.parametrize(("power", "bias"), [(0.1, 0.004), (1, 0.006)])
def test_fades_are_as_deep_as_rayleighs(power, bias):
    gains = waves(spectrum="independent").draw(chunk_at(0, 1, devices=1_000, subcarriers=128))

    share = np.mean(gains.power < power)

    # Binomial, beside the bias of a sum of only 64 waves.
    chance = 1 - np.exp(-power)
    assert abs(share - chance) < bias + SIGMAS * np.sqrt(chance * (1 - chance) / gains.power.size)


@pytest.mark.parametrize("paths", [1, 7, 64])
def test_the_kernel_is_the_plain_sum_late_in_a_long_run(paths):
    channel = waves(ports=3, aperture=2.0, doppler="500 Hz", paths=paths, spectrum="independent")
    chunk = chunk_at(1e-3, 4, devices=2, start=86_400.0, subcarriers=5)
    phases, slopes, shifts = (part[None, :, None] for part in channel._scene(chunk).waves)

    turns = (
        phases + slopes * np.array([0, 1, 2])[:, None, None] + shifts * chunk.times[:, None, None, None, None]
    )

    expected = np.exp(2j * np.pi * turns).sum(axis=4) / np.sqrt(paths)
    np.testing.assert_allclose(channel.draw(chunk).as_complex(), expected, atol=3e-6)


def test_each_tap_fades_by_itself_and_the_band_is_correlated_by_their_delays():
    taps = {"kind": "taps", "delays": ["0 us", "10 us"], "powers": ["0 dB", "0 dB"]}

    gains = waves(spectrum=taps).draw(chunk_at(0, 1, subcarriers=6)).as_complex()[0, :, 0]

    expected = (1 + np.exp(-2j * np.pi * 10e-6 * 15e3 * np.arange(6))) / 2
    # Normal, as above.
    np.testing.assert_allclose(
        (gains * gains[:, :1].conj()).mean(0), expected, atol=SIGMAS / np.sqrt(DEVICES)
    )


def test_the_waves_keep_the_contract_and_follow_the_run_not_the_round():
    testing.check_channel({"kind": "waves", "ports": 3, "doppler": "20 Hz", "rician_factor": 1})
    chunk = chunk_at(1e-3, 3, devices=2)

    gains = waves().draw(chunk).real

    assert np.array_equal(gains, waves().draw(replace(chunk, key=Streams(1).key())).real)
    assert not np.array_equal(gains, waves().draw(replace(chunk, run_key=Streams(1).key())).real)


def test_a_device_that_stands_meets_the_same_gains_in_every_round():
    link = {"channel": {"kind": "waves", "ports": 3, "doppler": "0 Hz"}}

    first, later = traced(link), traced(link, round=7)

    assert np.array_equal(first.gains, later.gains) and np.array_equal(first.gains[0], first.gains[3])
    assert later.times[0] > first.times[0] == 0


def test_by_default_a_device_walks():
    wavelength = 299_792_458 / 3.5e9

    assert waves().doppler == round(5 / 3.6 / wavelength)


def test_the_correlation_reaches_across_rounds():
    channel = {"kind": "waves", "doppler": "20 Hz"}
    link = {"channel": channel, "round_time": "5 ms", "subcarriers": 512}

    first, later = (traced(link, round, symbols=1, devices=40).gains for round in (1, 3))

    # Normal: each subcarrier is a tap of its own.
    found = np.mean(later * first.conj())
    assert abs(found - special.j0(2 * np.pi * 20 * 10e-3)) < SIGMAS / np.sqrt(first.size)


def test_a_held_round_keeps_the_gains_of_its_first_moment():
    link = {"channel": {"kind": "waves", "ports": 2, "doppler": "300 Hz"}, "round_time": "1 ms"}

    held = traced(link | {"coherence": "round"}, round=2)

    assert np.array_equal(held.gains[3], traced(link, round=2).gains[0])


def test_imperfect_knowledge_knows_the_moving_line_of_sight():
    channel = {"kind": "waves", "doppler": "1.5 kHz", "rician_factor": 1e6}

    trace = traced({"channel": channel, "knowledge": 0.1})

    np.testing.assert_allclose(trace.gains, trace.known, atol=0.01)
    assert not np.allclose(trace.gains[0], trace.gains[3], atol=0.1)


def test_imperfect_knowledge_blurs_what_is_known_and_not_the_waves():
    link = {"channel": {"kind": "waves"}, "subcarriers": 4_096}

    blurred = traced(link | {"knowledge": 0.6})

    assert np.array_equal(blurred.gains, traced(link).gains)
    # Normal.
    tolerance = SIGMAS / np.sqrt(blurred.known[0].size)
    assert np.mean(blurred.gains * blurred.known.conj()) == pytest.approx(0.36, abs=tolerance)
    assert np.mean(abs(blurred.known) ** 2) == pytest.approx(0.36, abs=tolerance)


def test_too_many_waves_are_refused_at_once():
    with pytest.raises(airfed.InputError, match=r"paths = 4096 makes 67,108,864 waves.*flat"):
        traced({"channel": {"kind": "waves", "paths": 4_096}, "subcarriers": 4_096})
