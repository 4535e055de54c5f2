"""`measure_link` and `trace` agree with a run of the same experiment, or refuse."""

import math

import numpy as np
import pytest
from scipy import stats
from support import CLASSES, RARE, run_classes

import airfed
from airfed import extend

FLAT = {"spectrum": "flat"}
UNEQUAL = {"data.partition": {"kind": "dirichlet", "alpha": 1}, "training.participation": 0.75}


def measure(changes, **options):
    return airfed.measure_link(CLASSES, changes, progress=False, threads=1, **options)


def with_link(**settings):
    return {f"link.{key}": value for key, value in settings.items()}


def test_the_link_gets_the_updates_weights_and_devices_of_the_runs_first_round():
    class Telling(extend.TightScaling):
        def aggregate(self, updates, weights, round_):
            seen = [round_.index, round_.devices.tolist(), weights.tolist(), updates.tolist()]
            return extend.Delivery(weights @ updates, np.ones(len(updates), bool), notes=repr(seen))

    changes = UNEQUAL | with_link(kind=Telling) | {"rounds": 1}
    [run] = run_classes(changes).runs

    with pytest.warns(airfed.AirfedWarning) as told:
        measure(changes, symbols=30)

    assert [str(one.message) for one in told] == list(run.notes)


@pytest.mark.parametrize("kind", ["over-the-air", "non-coherent", "error-feedback", "one-bit"])
def test_the_error_is_that_of_a_runs_first_round_on_a_channel_without_chance(kind):
    np.save("h.npy", np.ones(1, complex))
    channel = {"kind": "file", "path": "h.npy", "axes": ["snapshot"]}
    best = {"kind": "best", "count": 1, "by": "norm"}
    link = with_link(kind=kind, channel=channel, noise_power="0 W", scheduling=best)
    [run] = run_classes(link | {"rounds": 1}).runs

    row = measure(link, symbols=1).iloc[0]

    assert row["aggregation_error"] == pytest.approx(run.rows[0]["aggregation_error"], rel=1e-4)
    assert row["snr_db"] == pytest.approx(run.rows[0]["snr_db"], abs=1e-3)
    assert row["aggregation_error"] > 0.01 and row["scheduled_share"] == 0.25


@pytest.mark.parametrize("updates", ["real", "gaussian"])
@pytest.mark.parametrize("coherence", ["round", "run"])
def test_a_packet_is_lost_as_often_as_one_rayleigh_fade_is_too_weak(coherence, updates):
    link = with_link(kind="digital", bits=32, airtime=8, coherence=coherence, channel=FLAT, subcarriers=1)

    row = measure(link | {"link.max_power": "-26 dBm"}, symbols=4_200, updates=updates).iloc[0]

    # Four bits a channel use need an SNR of 15, and the mean is 24 dB over a turn eight times as long.
    lost = 1 - math.exp(-15 / (10**2.4 / 8))
    packets = 4 * int(row["rounds_sent"])
    assert stats.binomtest(round(row["outage"] * packets), packets, lost).pvalue > RARE
    assert 0.5 < row["outage_margin"] / (2 * math.sqrt(lost * (1 - lost) / packets)) < 2


@pytest.mark.parametrize(
    ("coherence", "symbols", "rounds"),
    [("symbol", 1, 3), ("symbol", 61, 11), ("symbol", None, 500), ("round", 1, 30)],
)
def test_symbols_are_sent_in_whole_rounds(coherence, symbols, rounds):
    # 21 parameters take six symbols.
    assert measure({"link.coherence": coherence}, symbols=symbols)["rounds_sent"].item() == rounds


def test_links_with_memory_are_marked_in_the_table(cli_json, tiny):
    cases = '{plain={}, feedback={"link.kind"="error-feedback"}, '
    cases += 'sparse={"link.sparsify"={kind="random", share=0.1}}}'

    rows = cli_json("link", tiny, "--symbols=1", f"--set=cases={cases}", "--out=out")

    assert [row["first_round_only"] for row in rows] == [False, True, True]
    assert rows[2]["aggregation_error"] > 0.8 and rows[0]["point"] == {}


def test_a_scheme_that_keeps_its_memory_in_the_state_is_marked_too(tiny):
    class Remembering(extend.OverTheAir):
        def aggregate(self, updates, weights, round_):
            round_.state["last"] = updates.mean()
            return super().aggregate(updates, weights, round_)

    cases = {
        "state": {"link.kind": Remembering},
        "scheduled": {"link.scheduling": {"kind": "random", "count": 2}},
    }

    assert airfed.measure_link(tiny, {"cases": cases}, symbols=1)["first_round_only"].tolist() == [
        True,
        False,
    ]


def test_gaussian_updates_need_no_data_for_a_built_in_network(tiny):
    missing = {"data": {"kind": "mnist", "path": "nowhere", "devices": 2}}

    assert airfed.measure_link(tiny, missing, symbols=1, updates="gaussian")["inversion_cost"].item() > 0
    with pytest.raises(airfed.InputError, match="nowhere"):
        airfed.measure_link(tiny, missing, symbols=1)


def test_unknown_and_useless_updates_are_refused():
    with pytest.raises(airfed.InputError, match='"real" or "gaussian"'):
        measure({}, updates="normal")
    with pytest.raises(airfed.InputError, match="all zero"):
        zeros = {"kind": "arrays", "train": (np.ones((40, 2)), np.zeros(40)), "devices": 2}
        measure({"data": zeros, "data.task": "regression"})


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ({"port_rule": {"kind": "hybrid", "criterion": "variance"}}, "largest update"),
        ({"kind": "tight-scaling", "server": {"antennas": 2}}, "beam"),
        ({"port_rule": "sticky", "scheduling": {"kind": "random", "count": 2}}, "who sent before"),
    ],
)
def test_a_trace_refuses_what_only_training_can_tell(link, cause):
    with pytest.raises(airfed.InputError, match=cause):
        airfed.trace(CLASSES, with_link(channel={"ports": 3}, **link), round=1)
