"""The Flower strategy, beside Flower's own FedAvg."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import ROOT, make_round

import airfed
from airfed.algorithms.server import SERVERS
from airfed.engine import cluster
from airfed.links.delivery import Delivery
from airfed.papers import bundled
from airfed.schemes.ideal import Ideal

pytest.importorskip("flwr")
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp import strategy as strategies

from airfed.flower import OverLink

SIZES = [10, 200, 35, 4, 51]
NOISY = {
    "kind": "error-feedback",
    "max_power": "-10 dBm",
    "path_loss": {"distances": [f"{n} m" for n in range(1, 6)]},
}


def record(arrays):
    return ArrayRecord({name: Array(np.asarray(value)) for name, value in arrays.items()})


def model(seed):
    rng = np.random.default_rng(seed)
    return {
        "weight": rng.normal(size=(20, 30)).astype("f4"),
        "norm.running_var": rng.uniform(0, 1e-6, 3).astype("f4"),
        "norm.num_batches_tracked": np.array(7),
    }


def replies(order=range(5), nodes=range(100, 105), tagged=True):
    messages = []
    for device in order:
        content = {
            "arrays": record(model(device + 1)),
            "metrics": MetricRecord({"num-examples": SIZES[device]}),
        }
        content |= {"airfed": ConfigRecord({"device": device})} if tagged else {}
        metadata = Metadata(1, "id", nodes[device], 1, "request", "", 0.0, 1e9, "train")
        messages.append(Message(content=RecordDict(content), metadata=metadata))
    return messages


def rounds(strategy, *answers):
    arrays = record(model(0))
    inner = getattr(strategy, "strategy", strategy)
    inner._construct_messages = lambda *_: []
    for number, answer in enumerate(answers, 1):
        strategy.configure_train(
            number, arrays, ConfigRecord(), SimpleNamespace(get_node_ids=lambda: range(5))
        )
        arrays = strategy.aggregate_train(number, answer)[0] or arrays
    return {name: array.numpy() for name, array in arrays.items()}


def test_our_ideal_link_equals_flowers_fedavg_with_unequal_weights():
    updates = torch.tensor(np.array([(model(n)["weight"] - model(0)["weight"]).ravel() for n in range(1, 6)]))

    ours = Ideal().aggregate(updates, torch.tensor(SIZES) / sum(SIZES), make_round(5)).update

    flowers = rounds(strategies.FedAvg(), replies())["weight"] - model(0)["weight"]
    np.testing.assert_allclose(ours, flowers.ravel(), atol=1e-6)


@pytest.mark.parametrize("name", ["FedAvg", "FedProx", "FedAdam", "FedMedian"])
def test_over_the_ideal_link_a_strategy_is_itself(name):
    make = getattr(strategies, name)

    wrapped, plain = (rounds(one, replies(), replies()) for one in (OverLink(make(), "ideal"), make()))

    for key in plain:
        np.testing.assert_allclose(wrapped[key], plain[key], atol=1e-5)


@pytest.mark.parametrize(
    ("server", "strategy"),
    [
        ({"kind": "momentum"}, lambda: strategies.FedAvgM(server_momentum=0.9)),
        ({"kind": "adam"}, lambda: strategies.FedAdam(eta=0.01, tau=1e-3)),
        ({"kind": "yogi"}, lambda: strategies.FedYogi(eta=0.01, tau=1e-3)),
        (
            {"kind": "yogi", "beta_2": 0.5, "rate": 0.3},
            lambda: strategies.FedYogi(eta=0.3, tau=1e-3, beta_2=0.5),
        ),
    ],
)
def test_our_servers_equal_flowers(server, strategy):
    groups = [range(5), [0, 3], [1], [2, 4], [0, 1, 2]]
    params, state = torch.tensor(model(0)["weight"]).ravel(), {}

    for group in groups:
        updates = torch.stack([torch.tensor(model(n + 1)["weight"]).ravel() - params for n in group])
        sizes = torch.tensor([SIZES[n] for n in group])
        delivered = Ideal().aggregate(updates, sizes / sizes.sum(), make_round(len(group))).update
        step, state = SERVERS.make(server).step(delivered, state)
        params = params + step

    flowers = rounds(strategy(), *map(replies, groups))["weight"]
    np.testing.assert_allclose(params, flowers.ravel(), atol=1e-5)


def test_scheduling_reaches_a_strategy_of_single_updates():
    first_two = {"kind": "ideal", "scheduling": {"kind": "round-robin", "count": 2}}

    found = rounds(OverLink(strategies.FedMedian(), first_two), replies())

    np.testing.assert_allclose(found["weight"], rounds(strategies.FedMedian(), replies([0, 1]))["weight"])


def test_a_strategy_of_single_updates_gets_them_as_they_arrived():
    def median_over(link):
        return rounds(OverLink(strategies.FedMedian(), link), replies())["weight"]

    digital = {"kind": "digital", "max_power": "30 dBm", "airtime": 32}
    exact, start = median_over("ideal"), model(0)["weight"]

    np.testing.assert_allclose(median_over(digital | {"bits": 32}), exact, atol=1e-6)
    assert np.abs(median_over(digital | {"bits": 1}) - exact).max() > 0.01
    sparse = median_over({"kind": "ideal", "sparsify": {"kind": "random", "share": 0.5}})
    assert (np.isclose(sparse, exact) | (sparse == start)).all() and (sparse == start).any()


def test_position_and_memory_follow_the_stable_id_and_buffers_meet_no_noise():
    first = rounds(OverLink(strategies.FedAvg(), NOISY), replies(), replies([0, 3]))
    shuffled = [replies(order, nodes=[9, 5, 7, 3, 8]) for order in ([4, 2, 0, 3, 1], [3, 0])]

    second, plain = (
        rounds(OverLink(strategies.FedAvg(), NOISY), *shuffled),
        rounds(strategies.FedAvg(), replies([0, 3])),
    )

    np.testing.assert_array_equal(first["weight"], second["weight"])
    np.testing.assert_allclose(first["norm.running_var"], plain["norm.running_var"], rtol=1e-6)
    assert np.abs(first["weight"] - plain["weight"]).max() > 0.1


def first_metrics(link, **options):
    strategy = OverLink(strategies.FedAvg(), link, **options)
    rounds(strategy, [])
    return strategy.aggregate_train(1, replies())[1]


def test_changed_buffers_cost_airtime_and_counters_do_not():
    link = {"kind": "over-the-air", "max_power": "-50 dBm", "subcarriers": 1}

    metrics = first_metrics(link)

    # At 0 dB, a channel use carries one bit of each client's three variances.
    assert metrics["link-buffer_uses"] == pytest.approx(5 * 3 * 32, abs=5)
    assert metrics["link-channel_uses"] == 600 + metrics["link-buffer_uses"]


def test_flower_gets_those_metrics_that_it_can_hold():
    numeric = {"flag": True, "flags": [True, False], "mixed": [1, 0.5], "empty": [], "count": 3}
    others = {"text": "robust", "texts": ["a"], "nothing": None, "table": {"a": 1}, "nested": [[1], [2]]}

    def link(updates, weights, round_):
        return Delivery(weights @ updates, np.ones(len(updates), bool), numeric | others)

    assert dict(first_metrics(link)) == {f"link-{name}": value for name, value in numeric.items()}


def test_a_position_needs_a_stable_id():
    with pytest.raises(airfed.InputError, match="stable_id"):
        rounds(OverLink(strategies.FedAvg(), NOISY), replies(tagged=False))


def test_a_swarm_asks_for_the_cycles_of_convolutions_that_the_server_cannot_count(monkeypatch):
    monkeypatch.setitem(globals(), "model", lambda seed: {"weight": np.full((2, 1, 3, 3), seed, "f4")})
    changes = ({}, {"link.processor.cycles_per_sample": 1000})
    unknown, given = (bundled.points("swarm", one)[0].experiment.link for one in changes)

    with pytest.raises(airfed.InputError, match="cycles_per_sample"):
        rounds(OverLink(strategies.FedAvg(), unknown), replies())
    assert rounds(OverLink(strategies.FedAvg(), given), replies())["weight"].min() > 0


def test_a_swarm_that_counts_cycles_by_the_bit_asks_for_the_size_of_a_sample():
    link = bundled.points("swarm", {"link.processor.cycles_per_bit": 1000})[0].experiment.link

    with pytest.raises(airfed.InputError, match="sample_size too"):
        rounds(OverLink(strategies.FedAvg(), link), replies())


def test_a_swarm_in_which_nobody_arrives_leaves_the_model():
    link = bundled.points("swarm", {"link.allocation": "even-split", "link.packet": "1 MB"})[
        0
    ].experiment.link

    np.testing.assert_array_equal(
        rounds(OverLink(strategies.FedMedian(), link), replies())["weight"], model(0)["weight"]
    )


class Own(strategies.FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies)


def test_strategies_that_need_single_updates_are_refused_over_the_air():
    for make in (strategies.FedMedian, strategies.Krum, strategies.FedTrimmedAvg, strategies.Bulyan, Own):
        with pytest.raises(airfed.InputError, match="only their sum"):
            OverLink(make(), NOISY, needs_only_mean=make is not Own)

    assert np.isfinite(rounds(OverLink(Own(), NOISY, needs_only_mean=True), replies())["weight"]).all()


def test_a_real_simulation_equals_fedavg_when_ideal_and_gains_from_ports_when_noisy():
    example = runpy.run_path(str(ROOT / "examples/flower_app.py"))

    # The example has its own guard, which test_flower_apps.py checks without starting Ray.
    with cluster.no_cloud_lookup():
        models = example["simulate"]()

    torch.testing.assert_close(
        models["ideal"].state_dict(), models["no link"].state_dict(), atol=1e-6, rtol=0
    )
    accuracy = {name: example["accuracy"](model) for name, model in models.items()}
    assert accuracy["10 ports"] > max(0.6, accuracy["1 port"] + 0.1), accuracy
