"""The mean gains, against the link budget's formulas."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from support import RARE, radio_link

from airfed import InputError, extend
from airfed.radio.path_loss import PathLoss

FIRST = np.arange(1)


def path_loss_of(path_loss, **settings):
    return radio_link("over-the-air", path_loss=path_loss, **settings).path_loss


@pytest.mark.parametrize(("settings", "gigahertz"), [({}, 3.5), ({"carrier": "28 GHz"}, 28)])
def test_the_first_metre_of_each_leg_loses_what_free_space_takes(settings, gigahertz):
    path_loss = path_loss_of({"positions": [[100, 0]], "surface": [100, 10]}, **settings)

    first_metre = 32.45 + 20 * math.log10(gigahertz)
    legs = 20 * math.log10(10 * math.hypot(100, 10))
    assert -10 * np.log10(path_loss.of(FIRST)) == pytest.approx(first_metre + 60, abs=0.01)
    assert -10 * np.log10(path_loss.by_surface(FIRST, 0, 16)) == pytest.approx(
        2 * first_metre + legs, abs=0.01
    )


def test_links_that_share_a_path_loss_keep_their_own_carriers():
    shared = PathLoss(distances=["10 m"])

    low, high = (path_loss_of(shared, carrier=carrier) for carrier in ("1 GHz", "10 GHz"))

    assert low.of(FIRST) / high.of(FIRST) == pytest.approx(100)


@pytest.mark.parametrize(
    ("path_loss", "counts"),
    [
        ({"distances": ["10 m"]}, True),
        ({"distances": ["10 m"], "reference_gain": "-30 dB"}, False),
        ({"gains": ["-90 dB"]}, False),
    ],
)
def test_the_carrier_tells_runs_apart_only_where_it_sets_the_loss(path_loss, counts):
    low, high = (radio_link("digital", path_loss=path_loss, carrier=one) for one in ("1 GHz", "2 GHz"))

    assert (low.identity() != high.identity()) == counts


def test_no_path_gain_passes_one():
    near = path_loss_of({"positions": [[0.5, 0]], "surface": [0, 0.5], "reference_gain": "0 dB"})

    assert near.of(FIRST) == 1 and 16**2 * near.by_surface(FIRST, 0, 16) == 1
    with pytest.raises(InputError, match='Write a loss of 90 dB as "-90 dB"'):
        path_loss_of({"gains": ["90 dB"]})


@pytest.mark.parametrize(
    ("settings", "dbm"),
    [
        # kTB at 290 K, and the noise figure.
        ({"path_loss": {"distances": ["100 m"]}}, 10 * math.log10(1.380649e-20 * 290 * 15e3) + 7),
        ({"path_loss": {"positions": [[30, 40]]}, "subcarrier_spacing": "150 kHz"}, -115.2),
        ({"path_loss": {"distances": ["100 m"]}, "noise_power": "-50 dBm"}, -50),
        ({"path_loss": {"gains": ["-3 dB"]}}, -50),
    ],
)
def test_a_physical_path_loss_meets_thermal_noise(settings, dbm):
    link = extend.TightScaling(max_power="23 dBm", **settings)

    assert 10 * math.log10(link.noise_power / 1e-3) == pytest.approx(dbm, abs=0.06)


def decibels(path_loss, devices=FIRST, seed=0):
    return -10 * np.log10(path_loss.of(devices, seed))


@pytest.mark.parametrize("gigahertz", [0.7, 3.5, 28])
@pytest.mark.parametrize("law", ["uma-los", "uma-nlos", "umi-los", "umi-nlos"])
def test_the_urban_laws_equal_sionnas_on_both_sides_of_the_breakpoint(law, gigahertz):
    tr38901 = pytest.importorskip("sionna.phy.channel.tr38901")
    scenario, mast = (tr38901.UMaScenario, 25) if "uma" in law else (tr38901.UMiScenario, 10)
    positions = np.array([[x, 3, z] for x in np.geomspace(10, 5_000, 12) for z in (1.5, 4, 12)])
    array = tr38901.PanelArray(1, 1, "single", "V", "omni", gigahertz * 1e9, precision="double")
    theirs = scenario(gigahertz * 1e9, "low", array, array, "uplink", precision="double")
    devices, server = torch.tensor(positions)[None], torch.tensor([[[0, 0, mast]]]).double()
    outdoors = torch.zeros(devices.shape[:2], dtype=torch.bool)
    theirs.set_topology(
        devices, server, 0 * devices, 0 * server, 0 * devices, outdoors, los="nlos" not in law
    )

    ours = path_loss_of({"law": law, "positions": positions.tolist()}, carrier=f"{gigahertz} GHz")

    assert decibels(ours, np.arange(36)) == pytest.approx(theirs.basic_pathloss.ravel().numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("law", "loss"),
    [
        ("uma-los", 28 + 22 * 2 + 20 * math.log10(3.5)),
        ("uma-nlos", 13.54 + 39.08 * 2 + 20 * math.log10(3.5)),
        ("umi-los", 32.4 + 21 * 2 + 20 * math.log10(3.5)),
        ("umi-nlos", 22.4 + 35.3 * 2 + 21.3 * math.log10(3.5)),
        ("macro", 128.1 - 37.6),
        (lambda distances, carrier: 40 * np.log10(distances) + carrier / 1e9, 83.5),
    ],
)
def test_each_law_gives_its_loss_at_a_hundred_metres(law, loss):
    assert decibels(path_loss_of({"law": law, "distances": ["100 m"]})) == pytest.approx(loss)


def test_a_disc_is_filled_evenly_and_shadowing_is_log_normal_once_for_each_device():
    table = {"law": "umi-nlos", "disc": {"radius": "200 m", "inner": "50 m"}, "server": [30, 0]}
    plain, shadowed = path_loss_of(table), path_loss_of(table | {"shadowing": "7.82 dB"})
    devices = np.arange(20_000)

    x, y, z = plain.positions_of(devices, 0).T
    shadows = decibels(shadowed, devices) - decibels(plain, devices)

    assert plain.server == (30, 0, 10) and (z == 1.5).all()
    # Kolmogorov-Smirnov tests.
    assert stats.kstest((x - 30) ** 2 + y**2, stats.uniform(50**2, 200**2 - 50**2).cdf).pvalue > RARE
    assert stats.kstest(np.arctan2(y, x - 30), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > RARE
    assert stats.kstest(shadows, stats.norm(0, 7.82).cdf).pvalue > RARE
    assert (shadowed.of(np.array([7, 3]), 0) == shadowed.of(devices, 0)[[7, 3]]).all()
    assert shadowed.placed(0).of(FIRST, 1) == shadowed.of(FIRST, 0) != shadowed.of(FIRST, 1)


def test_no_shadow_lifts_a_gain_past_one():
    assert path_loss_of({"distances": ["0.01 m"], "shadowing": "20 dB"}).of(np.arange(50), 0).max() == 1


@pytest.mark.parametrize(
    ("settings", "dbm_a_hertz"),
    [
        ({"noise_density": "-170 dBm/Hz", "noise_figure": "9 dB"}, -161),
        ({"noise_density": "-174 dBm/Hz", "path_loss": {"distances": ["100 m"]}}, -174),
        ({"noise_figure": "5 dB"}, -169),
    ],
)
def test_the_noise_is_density_times_spacing_times_figure(settings, dbm_a_hertz):
    link = radio_link("ofdma", subcarrier_spacing="30 kHz", **settings)

    assert link.noise_power == pytest.approx(1e-3 * 10 ** (dbm_a_hertz / 10) * 30e3, rel=1e-9, abs=0)
    assert radio_link(**link.model_dump(mode="json")).identity() == link.identity()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise_figure": "7 dB", "noise_power": "-90 dBm"}, "noise_power follows from noise_density"),
        ({"noise_figure": "-7 dB"}, "must be 0 dB or more"),
        ({"path_loss": {"law": "uma_nlos", "distances": ["1 m"]}}, 'Did you mean "uma-nlos"'),
        ({"path_loss": {"law": "uma-los", "positions": [[50, 0]]}}, "The usual height z is 1.5 m"),
        ({"path_loss": {"law": "uma-los", "positions": [[50, 0, 2]], "server": [0, 0, 0]}}, "too low"),
        (
            {"path_loss": {"law": "uma-los", "distances": ["50 m"]}, "carrier": "3.5 MHz"},
            "from 0.5 to 100 GHz",
        ),
        ({"path_loss": {"law": "macro", "distances": ["50 m"], "exponent": 2}}, "has no effect"),
        ({"path_loss": {"gains": ["-90 dB"], "shadowing": "6 dB"}}, "Remove shadowing"),
        ({"path_loss": {"distances": ["50 m"], "shadowing": "-6 dB"}}, "standard deviation from 0"),
        ({"path_loss": {"disc": {"radius": "5 m"}}}, "inner = 10 m is more than the radius"),
        ({"path_loss": {"law": lambda d, carrier: d**-3, "distances": ["50 m"]}}, "looks like a gain"),
        ({"path_loss": {"law": lambda d, carrier: -d, "distances": ["50 m"]}}, "looks like a gain"),
    ],
)
def test_a_budget_that_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        radio_link("ofdma", **settings).check(3)
