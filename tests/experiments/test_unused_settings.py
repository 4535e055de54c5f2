"""Every accepted setting of a radio changes the result, and every refused one would not."""

import copy
import random

import numpy as np
import pytest
from support import ANALOG, CLASSES, in_rounds, random_updates

import airfed
from airfed import InputError, extend
from airfed.core.component import Component
from airfed.experiments.dotted import assign, covers, look_up
from airfed.experiments.sweep import expand
from airfed.links.catalogue import LINKS
from airfed.links.radio import RadioLink
from airfed.links.unused import require_used, unused_settings
from airfed.radio.channels import CHANNELS
from airfed.radio.port_rules import PORT_RULES

DEVICES = 4
SCHEMES = [*ANALOG, "digital", "non-coherent"]
PLACES = {"positions": [[2, 1], [3, 1], [4, 2], [5, 3]], "reference_gain": "10 dB"}
HELD = {"coherence": "round", "channel.spectrum": "flat"}
MOVING = {"channel.kind": "waves", "channel.doppler": "300 Hz", "channel.paths": 8}

CONTEXTS = {
    "one port": {},
    "ports": {"channel.ports": 4},
    "strongest": {"channel.ports": 4, "port_rule": "strongest"},
    "sticky": {"channel.ports": 4, "port_rule": "sticky"},
    "robust": {"channel.ports": 4, "port_rule": "robust"},
    "hybrid": {"channel.ports": 4, "port_rule": {"kind": "hybrid", "noise_limit": 1e9}},
    "no noise": {"channel.ports": 4, "port_rule": "hybrid", "noise_power": "0 W"},
    "independent": {"channel.kind": "independent", "channel.ports": 4},
    "block": {"channel.kind": "block", "channel.ports": 4},
    "one block": {"channel.kind": "block"},
    "sight": {"channel.rician_factor": 2},
    "sight on ports": {"channel.kind": "independent", "channel.ports": 4, "channel.rician_factor": 2},
    "standing": MOVING | {"channel.ports": 4, "channel.doppler": "0 Hz"},
    "moving": MOVING | {"channel.ports": 4},
    "moving in sight": MOVING | {"channel.rician_factor": 2},
    "sounded": MOVING | {"channel.ports": 2, "sounding.every": 4},
    "turned": {"phase_error": "10 deg"},
    "one subcarrier": {"subcarriers": 1},
    "placed": HELD | {"path_loss": PLACES},
    "scheduled": HELD | {"scheduling": {"kind": "best", "count": 2}},
    "array": HELD | {"server.antennas": 3},
    "array in sight": HELD | {"server.antennas": 3, "channel.rician_factor": 2},
    "blind": HELD | {"server": {"antennas": 3, "combiner": "blind"}},
    "surface": HELD | {"surface.elements": 4},
    "random surface": HELD | {"surface": {"elements": 4, "phases": "random"}},
    "placed surface": HELD | {"surface.elements": 4, "path_loss": PLACES | {"surface": [3, 3, 1]}},
}

CHANGES = {
    "max_power": "-35 dBm",
    "noise_power": "-45 dBm",
    "subcarriers": 2,
    "subcarrier_spacing": "30 kHz",
    "threshold": 1.3,
    "port_rule": "random",
    "port_rule.noise_limit": 1e-9,
    "port_rule.margin": "20 dB",
    "coherence": "run",
    "knowledge": 0.5,
    "round_time": "1 s",
    "sounding.every": 2,
    "sounding.switch_time": "10 us",
    "sounding.pilot_snr": "0 dB",
    "phase_error": "30 deg",
    "phase_coherence": "round",
    "timing_error": "4 us",
    "packing": "complex",
    "senders": "own",
    "peak_limit": "-60 dBm",
    "channel.ports": 3,
    "channel.aperture": 2,
    "channel.spectrum": {"kind": "exponential", "delay_spread": "2 us"},
    "channel.rician_factor": 5,
    "channel.ray_angle": "10 deg",
    "channel.rows": 2,
    "channel.height": 2,
    "channel.correlation": 0.5,
    "channel.doppler": "900 Hz",
    "channel.paths": 4,
    "channel.heading": "10 deg",
    "path_loss.exponent": 2,
    "path_loss.reference_gain": "0 dB",
    "path_loss.server": [1, 0, 1],
    "path_loss.surface": [4, 4, 1],
    "path_loss.surface_exponent": 1,
    "path_loss.law": "ris-fl",
    "server.antennas": 2,
    "server.combiner": "matched",
    "server.aperture": 2,
    "surface.elements": 2,
    "surface.bits": 1,
    "surface.phases": "random",
    "surface.gain": "0 dB",
    "scheduling": {"kind": "random", "count": 3},
    "sparsify": {"kind": "random", "share": 0.5},
    "scaling": "peak",
    "step": 0.1,
    "bits": 2,
    "airtime": 2,
}
NEEDS_NO_TRIAL = {
    "kind",
    "criterion",  # It changes only what `noise_limit` is compared with.
    "gains",
    "distances",
    "positions",
    "areas",
}
DRAWS_OTHER_NUMBERS = {"knowledge", "channel.correlation", "channel.spectrum"}
"""Where these are refused, they would change the random numbers, but not their distribution."""
ABOUT_THE_RULE = {"robust_share", "port_switches"}


def table_of(kind, *changes):
    """Much is truncated, and a digital packet takes many symbols, so that small changes show."""
    table = {"kind": kind, "max_power": "-40 dBm", "subcarriers": 4, "threshold": 0.8}
    table |= {"airtime": 16, "bits": 8} if kind == "digital" else {}
    for key, value in (entry for change in changes for entry in copy.deepcopy(change).items()):
        assign(table, key, value)
    return table


def outcome(table):
    """Return the link, and what it delivers in two rounds. Both are None if it refuses its settings."""
    try:
        link = LINKS.make(table)
        link.check(DEVICES)
    except InputError:
        return None, None
    deliveries = in_rounds(link, *random_updates(DEVICES, 48), rounds=2)
    metrics = [np.ravel(one.metrics[key]) for one in deliveries for key in sorted(one.metrics.keys() - ABOUT_THE_RULE)]
    return link, np.concatenate([*(one.update.numpy() for one in deliveries), *metrics])


def schemes_for(context):
    """Two schemes of each sort go through all contexts, and the others through a third of them."""
    others = [kind for kind in SCHEMES if kind not in ("tight-scaling", "digital", "non-coherent")]
    chosen = others if context in ("one port", "blind") else random.Random(context).sample(others, 1)
    return ["tight-scaling", "digital", "non-coherent", *chosen]


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_setting_changes_the_delivery_or_is_listed_as_unused(context):
    ignored, wrongly_listed = [], []
    for kind in schemes_for(context):
        base = table_of(kind, CONTEXTS[context])
        _, before = outcome(base)
        for key, value in CHANGES.items() if before is not None else ():
            link, after = outcome(table_of(kind, CONTEXTS[context], {key: value}))
            if link is None or look_up(base, key) == value:
                continue
            is_same = before.shape == after.shape and np.allclose(before, after, rtol=1e-5, atol=0, equal_nan=True)
            is_listed = any(covers(one.key, f"link.{key}") for one in unused_settings(link))
            if is_same and not is_listed:
                ignored.append((kind, key))
            if is_listed and not (is_same or key in DRAWS_OTHER_NUMBERS):
                wrongly_listed.append((kind, key))
    assert not ignored + wrongly_listed, f"ignored: {ignored}; wrongly listed: {wrongly_listed}"
