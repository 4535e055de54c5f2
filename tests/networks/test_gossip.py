"""Gossip, against FedAvg, the spectra of its graphs and closed forms."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLASSES,
    Steady,
    expand,
    fixed_messages,
    models_of,
    regression,
    resumes_to_the_same_bits,
    run_classes,
    unstored,
)
from torch import nn

from airfed import InputError, extend
from airfed.engine.jobs import prepare
from airfed.links.state import State
from airfed.networks.graphs import graph_of

DIGITAL = {"kind": "digital", "max_power": "0 dBm", "subcarriers": 4}
NOISELESS = CLASSES["link"] | {"noise_power": "0 W", "threshold": 1e-9}
LINE = {"positions": [[0, 0], [10, 0], [20, 0], [30, 0]], "reference_gain": "0 dB", "exponent": 2}


def gossip(graph="ring", **settings):
    return {"network": {"kind": "gossip", "graph": graph, **settings}}


def mixing(graph):
    matrix = np.diag(graph.own_weights)
    for device, neighbours in enumerate(graph.neighbours):
        matrix[device, neighbours] = graph.weight
    return matrix


@pytest.mark.parametrize(
    ("name", "devices", "second"), [("ring", 8, 0.7445208), ("ring", 20, 0.9522256), ("torus", 20, 0.6928964)]
)
def test_the_mixing_matrix_has_its_second_eigenvalue(name, devices, second):
    eigenvalues = np.linalg.eigvalsh(mixing(graph_of(name, devices, None, reuses=True)))

    assert eigenvalues[[0, -2, -1]] == pytest.approx([-second, second, 1], abs=1e-7)


def test_a_ring_takes_the_fewest_slots():
    graphs = [graph_of("ring", devices, None, reuses=True) for devices in range(2, 15)]

    assert [len(graph.by_slot()) for graph in graphs] == [2, 3, 4, 5, 3, 4, 4, 3, 4, 4, 3, 4, 4]
    assert all(
        graph.slots[one] not in graph.slots[[one - 1, one - 2]] for graph in graphs[1:] for one in range(3)
    )


@given(st.integers(2, 25), st.integers(0, 999))
def test_any_connected_graph_mixes_and_no_slot_has_a_conflict(devices, seed):
    generator = np.random.default_rng(seed)
    pairs = [(device, generator.integers(device)) for device in range(1, devices)]
    pairs += [tuple(generator.choice(devices, 2, replace=False)) for _ in range(seed % 9)]

    graph = graph_of(tuple(pairs), devices, None, reuses=True)

    matrix = mixing(graph)
    assert np.allclose(matrix.sum(1), 1) and (matrix == matrix.T).all()
    assert np.abs(np.linalg.eigvalsh(matrix)[:-1]).max() < 1
    for slot in graph.by_slot():
        busy = [one for device in slot for one in (device, *graph.neighbours[device])]
        assert len(busy) == len(set(busy))


@pytest.mark.parametrize("sends", ["difference", "model"])
@pytest.mark.parametrize("link", ["ideal", NOISELESS, DIGITAL | {"bits": 32, "airtime": "needed"}])
def test_a_complete_graph_without_noise_equals_fedavg(link, sends):
    own = unstored(CLASSES, gossip("complete", step=1, sends=sends) | {"link": link})

    np.testing.assert_allclose(models_of(own), models_of(unstored(CLASSES, {"link": "ideal"})), atol=1e-5)
    assert own[-1].metrics["disagreement"] < 1e-9


def test_it_equals_a_plain_loop_over_the_devices_and_the_mean_goes_by_the_samples():
    targets, samples = np.array([1.0, -2, 5, 3, 0]), np.array([1, 2, 3, 4, 5])
    clients = [
        (np.ones((count, 1)), np.full(count, target)) for target, count in zip(targets, samples, strict=True)
    ]
    pairs = [[0, 1], [1, 2], [2, 3], [1, 4], [3, 2]]

    rounds = unstored(regression(clients, local_steps=1), gossip(pairs, step=0.8, decay=3) | {"rounds": 8})

    laplacian = np.diag([1.0, 3, 2, 1, 1])
    for one, other in pairs:
        laplacian[one, other] = laplacian[other, one] = -1
    matrix = np.eye(5) - 2 * laplacian / np.linalg.eigvalsh(laplacian)[[1, -1]].sum()
    models = np.zeros(5)
    for index, done in enumerate(rounds):
        models = models + 0.2 * (targets - models)
        models = models + 0.8 / (1 + index / 3) * (matrix @ models - models)
        assert done.model.item() == pytest.approx(samples @ models / 15)
        assert done.metrics["disagreement"] == pytest.approx(models.var())


def unit_noise(updates, weights, round_, weight):
    """The neighbours' weighted sum then has noise of the variance one."""
    noise = round_.streams.generator("noise").standard_normal(updates.shape[1])
    return weights @ updates + torch.as_tensor(noise).to(updates) / (weight * len(updates))


def noisy_ring(size, rounds, state=None, **settings):
    link = {"kind": unit_noise, "weight": graph_of("ring", 8, None, reuses=True).weight}
    changes = gossip(**settings) | {"link": link, "rounds": rounds}
    return unstored(fixed_messages(np.zeros((8, size))), changes, state)


@pytest.mark.parametrize(("step", "settled"), [(1, 1.4241264), (0.5, 0.4515974)])
def test_the_disagreement_of_plain_noisy_gossip_settles_at_its_closed_form(step, settled):
    rounds = noisy_ring(1_500, 60, step=step, sends="model")

    # Normal, with over 50,000 independent values: five standard errors.
    assert np.mean([done.metrics["disagreement"] for done in rounds[25:]]) / 1_500 == pytest.approx(
        settled, rel=0.03
    )


def test_with_differences_the_noise_adds_up_in_each_sum_and_the_run_says_so():
    state = State()

    rounds = noisy_ring(1_500, 9, state, step=1)

    others = mixing(graph_of("ring", 8, None, reuses=True)) * (1 - np.eye(8))
    errors = state["sums"].numpy() - others @ state["copies"].numpy()
    assert errors.var() == pytest.approx(9, rel=5 * (2 / errors.size) ** 0.5)
    assert "add up" in rounds[0].notes[0] and not any("add up" in note for note in noisy_ring(4, 1)[0].notes)


@pytest.mark.parametrize(("band", "slots"), [("shared", 3), ("separate", 6)])
def test_each_slot_over_the_air_is_charged_once(band, slots):
    changes = {"data.devices": 6, "rounds": 1, "link.circuit_power": "1 W"}

    [own], [star] = unstored(CLASSES, changes | gossip(band=band)), unstored(CLASSES, changes)

    for name in ("time_s", "channel_uses"):
        assert own.metrics[name] == pytest.approx(slots * star.metrics[name])
    # Each device sends twice and listens once.
    assert own.metrics["energy_j"] == pytest.approx(3 * star.metrics["energy_j"], rel=1e-4)
    assert own.metrics["snr_db"] == pytest.approx(-10 * math.log10(own.metrics["aggregation_error"]))
    assert not any("/" in name for name in own.metrics)


def test_with_positions_the_senders_of_one_slot_interfere():
    link = NOISELESS | {"path_loss": LINE}

    shared, separate = (
        unstored(CLASSES, gossip("10 m", band=one) | {"link": link}) for one in ("shared", "separate")
    )

    assert shared[0].metrics["aggregation_error"] > 0.01 > 1e-9 > separate[0].metrics["aggregation_error"]


def test_a_digital_device_sends_once_at_the_rate_of_its_worst_neighbour():
    link = DIGITAL | {"channel": Steady, "path_loss": LINE, "noise_power": "1e-7 W", "bits": 8}
    link["interferers"] = [{"position": [-10, 0], "power": "0.1 mW"}]

    [done] = unstored(CLASSES, gossip("10 m", band="shared") | {"link": link, "rounds": 1})

    def seconds(listener, others=0.0):
        sinr = 1e-5 / (4e-7 + 1e-4 / (10 + 10 * listener) ** 2 + others)
        return (21 * 8 + 32) / (60e3 * math.log2(1 + sinr))

    # The two ends share a slot, and each is 20 m from the other's neighbour.
    ends, inner = [seconds(1, 1e-3 / 400), seconds(2, 1e-3 / 400)], [seconds(0), seconds(1)]
    assert done.metrics["time_s"] == pytest.approx(max(ends) + sum(inner))
    assert done.metrics["energy_j"] == pytest.approx(1e-3 * sum(ends + inner))
    assert done.metrics["channel_uses"] == pytest.approx(60e3 * done.metrics["time_s"])
    [heard] = unstored(
        CLASSES, gossip("10 m", band="shared") | {"link": link | {"circuit_power": "1 W"}, "rounds": 1}
    )
    # A sender's circuits are on, and so are those of its one or two neighbours.
    assert heard.metrics["energy_j"] - done.metrics["energy_j"] == pytest.approx(
        2 * sum(ends) + 3 * sum(inner)
    )


def test_a_fixed_turn_takes_the_stars_time_and_a_late_packet_is_not_sent():
    link = DIGITAL | {"channel": Steady, "airtime": 2}
    experiment = fixed_messages(np.arange(12.0).reshape(3, 4))

    [star], [own], [late] = (
        unstored(experiment, changes | {"rounds": 1})
        for changes in ({"link": link}, gossip() | {"link": link}, gossip() | {"link": link | {"bits": 32}})
    )

    for name in ("time_s", "channel_uses", "peak_power_w", "arrivals"):
        assert own.metrics[name] == pytest.approx(star.metrics[name])
    assert late.metrics["arrivals"] == 0 and late.metrics["disagreement"] == pytest.approx(4 * 32 / 3)


def test_the_values_that_a_plan_chooses_are_stored_and_name_the_run():
    placed = {"link.path_loss": LINE, "rounds": 1}

    chosen, given, steady = (
        run_classes(placed | gossip(**settings)).runs[0]
        for settings in ({}, {"step": 0.5, "decay": 30, "band": "separate"}, {"decay": "none"})
    )

    assert chosen.folder == given.folder != steady.folder and steady.settings["network"]["decay"] is None
    assert chosen.settings["network"].items() >= {"step": 0.5, "decay": 30, "band": "separate"}.items()


@pytest.mark.parametrize(
    "sparsify", ["none", {"kind": "top-k", "share": 0.3}, {"kind": "random", "share": 0.3}]
)
def test_compression_keeps_the_mean_and_still_reaches_consensus(sparsify):
    first = torch.as_tensor(np.random.default_rng(0).normal(size=(4, 10)))
    experiment = fixed_messages(first)
    experiment["training"]["algorithm"] = lambda received, cohort, round_: first * (round_.index == 0)

    rounds = unstored(experiment, gossip() | {"link": DIGITAL | {"sparsify": sparsify}, "rounds": 120})

    np.testing.assert_allclose(models_of(rounds), first.mean(0).expand(120, -1), atol=1e-9)
    assert rounds[-1].metrics["disagreement"] < 1e-5 * rounds[0].metrics["disagreement"]


def test_each_devices_own_model_is_evaluated_and_the_run_stores_their_mean():
    changes = gossip(step=0.1) | {"link": "ideal", "evaluate_every": 3, "data.device_test_share": 0.2}
    changes["data.partition"] = {"kind": "dirichlet", "alpha": 0.1, "min_samples": 20}
    state = State()
    unstored(CLASSES, changes, state)

    [run] = run_classes(changes).runs

    test = run._rebuilder()._dataset.test
    scores = [test.inputs @ own[:18].reshape(3, 6).T + own[18:] for own in state["device-models"].numpy()]
    accuracies = [np.mean(one.argmax(1) == test.targets) for one in scores]
    assert run.final["mean_own_accuracy"] == pytest.approx(np.mean(accuracies))
    assert run.final["worst_own_accuracy"] == pytest.approx(min(accuracies))
    # Each suits its own data better than the mean suits all.
    assert run.final["device_accuracy"] > run.final["test_accuracy"] > run.final["worst_own_accuracy"]
    assert ["mean_own_accuracy" in row for row in run.rows] == [False, False, True] * 2


@pytest.mark.parametrize(
    "changes",
    [
        {"link.kind": "error-feedback", "link.path_loss": LINE, "link.noise_power": "-70 dBm"},
        {"link": DIGITAL | {"sparsify": {"kind": "top-k", "share": 0.5}}, "training.personal": ["*bias"]},
    ],
)
def test_it_resumes_to_the_same_bits(changes, monkeypatch):
    changes = changes | {
        "link.channel": {"kind": "waves", "doppler": "5 Hz", "ports": 2},
        "link.port_rule": "sticky",
    }
    changes |= {"link.processor": {"stragglers": {"delay": "1 s"}}, "training.participation": 0.75}

    assert resumes_to_the_same_bits(gossip([[0, 1], [1, 2], [2, 3]], band="shared") | changes, monkeypatch)


def test_the_memory_check_counts_each_devices_models():
    star, own = (
        prepare(*expand(CLASSES, changes, "", Path())).footprint.common
        for changes in ({"link": "ideal"}, {"link": "ideal"} | gossip())
    )

    # Each of four devices keeps three float64 models, which count 4.25 times, and works on three more.
    assert own - star == 4 * (3 * 4.25 + 3) * 21 * 8


class OwnBroadcast(extend.FedAvg):
    def broadcast(self, model, round_):
        return -model


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (gossip([[0, 1], [2, 3]]), "network.graph is disconnected: it has 2 parts"),
        (gossip([[0, 1], [1, 2]]), "no path leads from device 3 to device 0"),
        (gossip("9 m") | {"link.path_loss": LINE}, "disconnected.* need a range of 10 m"),
        (gossip("9 m"), "is a range, which needs link.path_loss"),
        (gossip(9), 'needs a unit. Write "9 m"'),
        (gossip("rings"), 'Did you mean "ring"'),
        (gossip([[0, 4]]), r"has the pair \[0, 4\]"),
        (gossip([[0, 1, 2]]), "must be the name of a graph"),
        (gossip("torus") | {"data.devices": 7}, "7 is prime"),
        (gossip("complete") | {"data.devices": 300}, "past the limit of 20,000"),
        ({"data.devices": 1}, "must be from 2"),
        ({"training.algorithm": "scaffold"}, "has a server's half"),
        ({"training.algorithm": OwnBroadcast}, "has a server's half"),
        ({"training.server": "adam"}, "training.server does not suit"),
        ({"link.downlink": {"kind": "analog", "max_power": "0 dBm"}}, "link.downlink does not suit"),
        ({"link.server.antennas": 2}, "link.server does not suit"),
        ({"link.battery": "1 J"}, "must hear all its neighbours"),
        ({"link.sparsify": {"kind": "random", "share": 0.5}}, "link.sparsify does not suit"),
        ({"link.kind": "one-bit"}, "does not deliver a sum"),
        ({"link": DIGITAL | {"kind": "ofdma"}}, "sends packets to one server"),
        (gossip(sends="model") | {"link": DIGITAL}, 'link.airtime must be "needed"'),
        ({"link": DIGITAL | {"bits": 1}}, "link.bits must be 2 or more"),
        ({"link.channel.ports": 2, "link.port_rule": "least-interference"}, "no other receiver"),
        ({"link.path_loss": {"distances": ["1 m", "2 m"] * 2}}, "leads to a server"),
        ({"link.path_loss": {"law": "uma-los", "disc": {"radius": "99 m"}}}, "holds from a mast"),
        ({"model": nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))}, "model has buffers"),
    ],
)
def test_what_makes_no_sense_is_refused_before_the_run(changes, cause):
    with pytest.raises(InputError, match=cause):
        run_classes(gossip() | changes)


def test_equal_ranges_name_one_run_and_a_list_is_stored_as_it_was_typed():
    changes = {"link.path_loss": LINE, "rounds": 1}
    pairs = [list(pair) for pair in itertools.pairwise(range(4))]

    metres, kilometres, listed = (
        run_classes(changes | gossip(one)).runs[0] for one in ("10 m", "0.01 km", pairs)
    )

    assert metres.folder == kilometres.folder and listed.settings["network"]["graph"] == pairs
    assert metres._topology == listed._topology and metres.si_settings["network"]["graph"] == 10
