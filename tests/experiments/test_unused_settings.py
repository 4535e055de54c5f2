"""Every accepted setting of a radio changes the result, and every refused one would not."""

import copy
import functools
import random
from pathlib import Path

import numpy as np
import pytest
from support import ANALOG, CLASSES, expand, in_rounds, random_updates

import airfed
from airfed import InputError, extend
from airfed.experiments.dotted import assign, covers
from airfed.radio.beamforming.settings import Array, Surface
from airfed.radio.channels import CHANNELS
from airfed.radio.fading import Fading
from airfed.radio.path_loss import PathLoss
from airfed.radio.port_rules import PORT_RULES
from airfed.radio.timeline import Sounding
from airfed.schemes.base import RadioLink
from airfed.schemes.catalogue import LINKS
from airfed.schemes.unused import require_used, unused_settings

DEVICES = 4
PLACES = {"positions": [[2, 1], [3, 1], [4, 2], [5, 3]], "reference_gain": "-3 dB"}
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
    "free space": {"path_loss.distances": ["2 m"], "noise_power": "-100 dBm"},
    "one sounded port": MOVING | {"sounding.every": 4},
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
    "noise_density": "-85 dBm/Hz",
    "noise_figure": "9 dB",
    "amplifier_efficiency": 0.5,
    "circuit_power": "1 mW",
    "path_loss.shadowing": "6 dB",
    "interferers": [{"position": [1, 1], "power": "-30 dBm"}],
    "allocation": "equal",
    "waterfall_threshold": "40 dB",
    "subcarriers": 2,
    "subcarrier_spacing": "30 kHz",
    "carrier": "900 MHz",
    "threshold": 0.5,
    "port_rule": "random",
    "port_rule.noise_limit": 1e-9,
    "port_rule.margin": "20 dB",
    "coherence": "run",
    "knowledge": 0.5,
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
    "groups": 2,
    "scaling": "peak",
    "step": 0.1,
    "bits": 2,
    "airtime": 2,
}
NEEDS_NO_TRIAL = {
    "kind",
    "criterion",  # It changes only what `noise_limit` is compared with.
    "weight",  # It needs a shared band, on which tests/networks tries it.
    "round_time",  # It is the round's `time_s`, which the loop sets.
    "gains",
    "distances",
    "positions",
    "areas",
    "disc",
    # These act on the whole round, and tests/networks tries them.
    "processor",
    "deadline",
    "battery",
    "downlink",
}
DRAWS_OTHER_NUMBERS = {"knowledge", "sounding.pilot_snr", "channel.correlation", "channel.spectrum"}
"""Where these are refused, they would change the random numbers, but not their distribution."""
NO_RESULTS = {"robust_share", "port_switches", "scheduled"}


def table_of(kind, *changes):
    """Much is truncated, and a digital packet takes many symbols, so that small changes show."""
    table = {"kind": kind, "max_power": "-40 dBm", "subcarriers": 4, "threshold": 0.95}
    table |= {"max_power": "-20 dBm", "airtime": 8, "bits": 12} if kind == "digital" else {}
    for key, value in (entry for change in changes for entry in copy.deepcopy(change).items()):
        assign(table, key, value)
    return table


def link_of(table):
    try:
        link = LINKS.make(table)
        link.check(DEVICES)
    except InputError:
        return None
    return link


@functools.lru_cache(maxsize=8)
def outcome(link, size, rounds):
    deliveries = in_rounds(link, *random_updates(DEVICES, size), rounds)
    metrics = [{key: one.metrics[key] for key in one.metrics.keys() - NO_RESULTS} for one in deliveries]
    return np.concatenate([one.update for one in deliveries]), metrics


def deliver_alike(one, other, size, rounds):
    (update, metrics), (other_update, other_metrics) = (outcome(link, size, rounds) for link in (one, other))
    is_close = np.allclose(update, other_update, rtol=0, atol=1e-5 * np.abs(update).max())
    return is_close and metrics == [pytest.approx(row, rel=1e-4, abs=0, nan_ok=True) for row in other_metrics]


def counts_senders_exactly(link):
    """Under one flat fade a round, the mean share of senders is the actual one, by which these divide."""
    return link.kind in ("broadband", "cotaf", "one-bit") and link.coherence == "round"


def schemes_for(context):
    """The analog schemes share nearly all their code, so most contexts try only two of them."""
    others = [kind for kind in ANALOG if kind != "tight-scaling"]
    drawn = others if context in ("one port", "blind") else random.Random(context).sample(others, 1)
    extra = ["ofdma"] if context in ("one port", "ports", "sounded", "placed", "scheduled") else []
    # Without noise, any channel carries a whole digital packet in its first symbol.
    return ["tight-scaling", "non-coherent", *drawn, *(["digital", *extra] if context != "no noise" else [])]


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_setting_changes_the_delivery_or_is_listed_as_unused(context):
    ignored, wrongly_listed = [], []
    for kind in schemes_for(context):
        base = link_of(table_of(kind, CONTEXTS[context]))
        for key, value in CHANGES.items() if base else ():
            link = link_of(table_of(kind, CONTEXTS[context], {key: value}))
            if link in (None, base) or (key == "senders" and counts_senders_exactly(base)):
                continue
            is_listed = any(covers(one.key, f"link.{key}") for one in unused_settings(link))
            is_alike = deliver_alike(base, link, size=48, rounds=2)
            # A short trial may truncate nothing, or end each packet in the same symbol.
            if is_alike and not is_listed and deliver_alike(base, link, size=400, rounds=10):
                ignored.append((kind, key))
            if is_listed and not is_alike and key not in DRAWS_OTHER_NUMBERS:
                wrongly_listed.append((kind, key))
    assert not ignored + wrongly_listed, f"ignored: {ignored}; wrongly listed: {wrongly_listed}"


def test_the_trials_cover_every_setting():
    tables = [(cls, "") for cls in LINKS.classes.values() if issubclass(cls, RadioLink)]
    tables += [(cls, "channel.") for cls in CHANNELS.classes.values() if issubclass(cls, Fading)]
    tables += [(cls, "port_rule.") for cls in PORT_RULES.classes.values()]
    tables += [(PathLoss, "path_loss."), (Sounding, "sounding."), (Array, "server."), (Surface, "surface.")]
    keys = {prefix + name for cls, prefix in tables for name in cls.model_fields.keys() - NEEDS_NO_TRIAL}
    assert [key for key in keys if not any(covers(key, tried) for tried in CHANGES)] == []


def points(link, overrides=None, **tables):
    link = {"kind": "over-the-air", "max_power": "0 dBm"} | link
    return expand({"data": "mnist-5k", "link": link, **tables}, overrides or {}, "mine.toml", Path())


PORTS = "link.channel.ports"
DIGITAL = {"link.kind": "digital"}
RULES = {"link.port_rule": ["robust", "accuracy"]}
FLUID = {"channel": {"ports": 10, "aperture": 2}, "port_rule": "robust"}
COUNT = {"scheduling": {"kind": "random", "count": 8}}


@pytest.mark.parametrize(
    ("link", "overrides", "tables", "message"),
    [
        (
            {"port_rule": "robust"},
            {},
            {},
            "toml: link.port_rule has no effect, since a device has one port. Set",
        ),
        (
            {"port_rule": "robust"},
            {"link.max_power": "1 W"},
            {"sweep": {"seed": [0, 1]}},
            "toml: link.port_rule",
        ),
        ({"surface": {"bits": 1}}, {}, {}, "there is no surface. Set link.surface.elements"),
        ({"kind": "digital", "senders": "own"}, {}, {}, '"digital" truncates nothing'),
        ({}, DIGITAL | {"link.threshold": 0.5}, {}, "link.threshold has no effect"),
        ({}, {"link": extend.Digital(max_power="1 W", senders="own")}, {}, "link.senders has no effect"),
        ({}, DIGITAL, {"sweep": {"link.threshold": [0.3, 0.5]}}, r"threshold = 0.5\): link.threshold has no"),
        ({"channel": {"ports": 1}}, {}, {"sweep": RULES}, "link.port_rule has no effect"),
        (FLUID, {PORTS: 1}, {"sweep": RULES}, "link.port_rule has no effect"),
        (
            {"threshold": 0.5},
            {},
            {"cases": {"A": {}, "D": DIGITAL | {"link.threshold": 0.5}}},
            r'case "D"\): link.threshold has no effect',
        ),
        (
            {"threshold": 0.5},
            {},
            {"cases": {"A": {"link.threshold": 0.5}, "D": DIGITAL}},
            "toml: link.threshold has no effect",
        ),
        (COUNT, {"training.participation": 0.25}, {}, "8 is more than the 5 devices that take part"),
        ({}, {"link": {"kind": "ideal"} | COUNT, "data.devices": 7}, {}, "8 is more than the 7 devices"),
    ],
)
def test_a_value_that_serves_no_point_is_refused(link, overrides, tables, message):
    with pytest.raises(InputError, match=message):
        points(link, overrides, **tables)


def own_rule(candidates):
    return candidates.kept.argmax(axis=2)


class OwnScheme(extend.Digital):
    pass


@pytest.mark.parametrize(
    ("link", "overrides", "tables"),
    [
        ({"kind": "digital", "threshold": 0.3, "senders": "expected"}, {}, {}),
        ({"port_rule": "robust"}, {}, {"sweep": {PORTS: [1, 10]}}),
        ({}, {}, {"sweep": {PORTS: [1, 10]} | RULES}),
        ({"port_rule": "robust"}, {"sweep": {}}, {"sweep": {PORTS: [1, 10]}}),
        ({"port_rule": "robust"}, {"cases": {}}, {"cases": {"Fluid": {PORTS: 10}}}),
        ({"port_rule": "robust"}, {}, {"search": {"lowest": PORTS, "values": [1, 2], "target": 0.5}}),
        ({"threshold": 0.5}, {}, {"cases": {"A": {}, "D": DIGITAL}}),
        (FLUID, {PORTS: 1}, {}),
        (FLUID | {"channel": {"ports": 1, "aperture": 2}}, {}, {}),
        (FLUID, {}, {"cases": {"Fluid": {}, "Fixed": {PORTS: 1, "link.port_rule": "hybrid"}}}),
        ({"threshold": 0.5, "senders": "own", "phase_error": "9 deg"}, DIGITAL, {}),
        (COUNT, {}, {"sweep": {"training.participation": [0.25, 1.0]}}),
        ({"kind": "digital", "threshold": 0.5, "channel": {"ports": 2}, "port_rule": own_rule}, {}, {}),
        ({"kind": OwnScheme, "threshold": 0.5, "round_time": "1 s"}, {}, {}),
    ],
)
def test_a_value_that_serves_some_point_or_is_left_over_from_one_is_accepted(link, overrides, tables):
    assert points(link, overrides, **tables)


def test_the_devices_that_take_part_are_counted_from_data_that_come_split():
    inputs, labels = CLASSES["data"]["train"]
    data = {"kind": "arrays", "train": [(inputs[start::4], labels[start::4]) for start in range(4)]}
    link = {"kind": "ideal", "scheduling": {"kind": "random", "count": 3}}
    with pytest.raises(InputError, match="3 is more than the 2 devices that take part"):
        airfed.run(CLASSES | {"data": data, "link": link}, {"training.participation": 0.5})


@pytest.mark.parametrize("command", [airfed.run, airfed.search, airfed.measure_link, airfed.trace])
def test_every_command_refuses_before_it_stores_anything(command):
    search = {"lowest": "link.max_power", "values": ["0 dBm", "9 dBm"], "target": 0.5}
    with pytest.raises(InputError, match=r"link\.phase_coherence has no effect"):
        command(CLASSES | {"search": search}, {"link.phase_coherence": "round"})
    assert not Path("results").exists()


def test_a_link_outside_an_experiment_is_judged_by_itself():
    require_used(extend.OverTheAir(max_power="1 W", channel={"ports": 1}, port_rule="robust"))
    with pytest.raises(InputError, match="a device has one port"):
        require_used(extend.OverTheAir(max_power="1 W", port_rule="robust"))
