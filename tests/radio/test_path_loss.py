"""The mean gains, against the link budget's formulas."""

import math

import numpy as np
import pytest
from support import radio_link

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
