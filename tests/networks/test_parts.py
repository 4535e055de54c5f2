"""Networks and algorithms of the user's own. Those of the examples are held to closed forms."""

import ast
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import CLASSES, ROOT, numbers, regression, run_classes
from torch import nn

import airfed
from airfed import extend
from airfed.engine import driver

EXAMPLES = ROOT / "examples/parts"
SCAFFOLD = {"training.algorithm": "scaffold"}
MEDIAN = {"training.algorithm": "median:Median"}
TIERS = "two_tiers:TwoTiers"
DOWNLINK = "noisy_downlink:NoisyDownlink"
DIGITAL = {"kind": "digital", "max_power": "30 dBm", "subcarriers": 4, "bits": 32, "airtime": 8}


@pytest.fixture(autouse=True)
def examples(own_folder):
    shutil.copytree(EXAMPLES, Path(), dirs_exist_ok=True)


def run(changes, out="out"):
    [done] = run_classes(changes, out).runs
    assert done.status == "completed", done.error
    return done


def model_of(done):
    return np.concatenate([array.ravel() for array in done.weights().values()])


def weights_after(experiment, changes, rounds):
    [done] = airfed.run(experiment, changes | {"rounds": rounds}, out="out", progress=False).runs
    return model_of(done)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_each_example_is_short_and_uses_only_the_public_interface(path):
    source = path.read_text(encoding="utf-8")
    nodes = list(ast.walk(ast.parse(source)))

    assert len(source.splitlines()) < 80
    assert [ast.unparse(node) for node in nodes if isinstance(node, ast.ImportFrom)] == [
        "from airfed import extend"
    ]
    private = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith("_")]
    assert all(ast.unparse(node.value) == "self" for node in private)


def test_the_noise_of_a_downlink_settles_at_its_closed_form():
    devices, size, rounds, optimum = 10, 64, 400, 1_000.0
    inputs = np.eye(size) * (size / 2) ** 0.5
    # Each parameter has the curvature one. The noise has the variance ‖w‖² N0 / 2P, which is one.
    downlink = {
        "max_power": "1 W",
        "noise_power": f"{2 / (size * optimum**2)} W",
        "channel": {"rician_factor": 1e6},
    }
    experiment = regression([(inputs, inputs @ np.full(size, optimum))] * devices)
    changes = {"network": {"kind": DOWNLINK, "downlink": downlink}, "rounds": rounds}

    rows = airfed.run(experiment, changes, progress=False).metrics()

    variances = rows["loss_gap"][50:] / (devices * size / 2) / size
    # Normal, with some 10,000 independent values: five standard errors.
    assert variances.mean() == pytest.approx(0.025747, rel=0.07)
    assert rows.loc[0, ["time_s", "energy_j", "channel_uses"]].tolist() == pytest.approx(
        [1 / 15e3, 1 / 15e3, 64]
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"network": {"kind": TIERS, "edges": 3}},
        {"network": {"kind": TIERS, "edges": 1, "every": 3}},
        {"network": {"kind": TIERS, "backhaul": DIGITAL}, "link": DIGITAL},
        {"network": {"kind": DOWNLINK, "downlink": {"max_power": "200 dBm", "threshold": 1e-9}}},
    ],
)
def test_without_errors_a_network_equals_the_star(changes):
    unequal = {"link": "ideal", "data.partition": {"kind": "dirichlet", "alpha": 1.0}}

    own, star = run(unequal | changes), run(unequal)

    np.testing.assert_allclose(model_of(own), model_of(star), atol=1e-6)
    assert own.rows[-1]["train_loss"] == pytest.approx(star.rows[-1]["train_loss"], rel=1e-5)


def test_the_buffers_of_all_cells_are_averaged_once():
    model = {"model": nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)).double(), "link": "ideal"}

    np.testing.assert_allclose(model_of(run(model | {"network": TIERS})), model_of(run(model)), atol=1e-9)


def test_two_tiers_are_charged_for_each_cell_and_for_the_backhaul_when_it_sends():
    rows = run({"network": {"kind": TIERS, "every": 2, "backhaul": DIGITAL}}).rows

    for row in rows:
        parts = [row.get(f"{name}/channel_uses", 0) for name in ("cell-0", "cell-1", "backhaul")]
        assert parts == [21, 21, 2 * 48 * 4 * (row["round"] % 2 == 0)] and row["channel_uses"] == sum(parts)


def test_the_median_over_a_digital_link_is_that_of_the_updates_that_arrive():
    targets = [1.0, 2.0, 4.0, 900.0, 7.0]
    experiment = regression([(np.ones((2, 1)), np.full(2, target)) for target in targets], local_steps=1)
    lossy = DIGITAL | {"max_power": "10 dBm", "path_loss": {"gains": ["0 dB"] * 4 + ["-90 dB"]}}

    moved = [weights_after(experiment, MEDIAN | {"link": link}, 1).item() for link in (DIGITAL, lossy)]

    assert moved == pytest.approx([0.2 * 4, 0.2 * 3])


def test_an_algorithm_that_needs_rows_is_refused_before_the_run_on_a_link_without_them():
    with pytest.raises(airfed.InputError, match=r"training\.algorithm needs each device's own message"):
        run_classes(MEDIAN)

    assert not Path("out").exists()


@pytest.mark.parametrize(
    "network", [{"kind": TIERS, "every": 2}, {"kind": DOWNLINK, "downlink": {"max_power": "-10 dBm"}}]
)
def test_a_network_an_algorithm_and_a_link_with_state_resume_to_the_same_bits(network, monkeypatch):
    link = CLASSES["link"] | {"kind": "error-feedback", "channel": {"kind": "waves", "spectrum": "flat"}}
    changes = SCAFFOLD | {"network": network, "link": link, "training.participation": 0.75}
    changes |= {"training.server": "momentum", "training.learning_rate": 0.1}
    whole = run(changes, "whole")
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    run(changes | {"rounds": 3})

    assert numbers(run(changes)) == numbers(whole) and not whole.notes


def test_naming_the_default_parts_gives_the_same_run():
    assert run({"network": "star", "training.algorithm": "fedavg"}).folder == run({}).folder


def test_a_cohort_tells_the_steps_that_its_devices_take():
    def counting(received, cohort, round_):
        round_.record(steps=cohort.steps, rate=cohort.learning_rate, share=cohort.share)
        return cohort.train(received)

    training = {"local_epochs": 2, "batch_size": 4, "schedule": {"kind": "step", "factor": 0.5}}
    clients = [(np.ones((held, 1)), np.arange(held) / 2) for held in (3, 8, 9, 10)]
    experiment = regression(clients) | {"training": training | {"algorithm": counting}, "rounds": 2}

    [done] = airfed.run(experiment, progress=False).runs

    assert [done.rows[1][f"algorithm/{name}"] for name in ("steps", "rate", "share")] == [
        [2, 4, 4, 6],
        0.05,
        1,
    ]


def test_the_link_is_measured_with_the_algorithms_messages_and_a_trace_needs_a_star():
    def silent_half(received, cohort, round_):
        return cohort.train(received) * (torch.arange(21) < 10)

    own, plain = (
        airfed.measure_link(CLASSES, changes, symbols=60, progress=False)
        for changes in ({"training.algorithm": silent_half}, {})
    )

    assert own["aggregation_error"][0] != plain["aggregation_error"][0]
    with pytest.raises(airfed.InputError, match="network decides who sends"):
        airfed.trace(CLASSES, {"network": TIERS})
    with pytest.raises(airfed.InputError, match="network decides who sends"):
        airfed.measure_link(CLASSES, {"network": TIERS})


def test_a_cohorts_share_is_that_of_its_own_receivers_samples():
    def telling(received, cohort, round_):
        round_.record(share=cohort.share, count=len(cohort.devices))
        return cohort.train(received)

    rows = run({"network": TIERS, "training.algorithm": telling, "training.participation": 0.75}).rows

    shares = {(row["cell-0/algorithm/count"], row["cell-0/algorithm/share"]) for row in rows}
    assert shares == {(1, 0.5), (2, 1)}


def star(parts, model, round_, devices=None):
    devices = parts.participants(round_) if devices is None else devices
    messages = parts.train(parts.broadcast(model, devices, round_), devices, round_)
    return parts.step(model, parts.upload(messages, devices, round_), devices, round_)


def test_a_networks_numbers_and_state_are_its_own_and_it_can_read_the_clock():
    draws = []

    def network(parts, model, round_):
        round_.state["clock"] = round_.state.get("clock", 0) + 1
        round_.state["exhausted"] = np.zeros(4, bool)
        round_.record(ticks=round_.state["clock"], began=round_.now)
        draws.append(round_.streams.generator("noise").random())
        return star(parts, model, round_)

    rows = run({"network": network}).rows

    assert [row["ticks"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert rows[-1]["began"] == pytest.approx(sum(row["time_s"] for row in rows[:-1]))
    assert draws[0] != extend.Streams(0).generator("link", 0, "noise").random()


@pytest.mark.parametrize(("round_time", "seconds"), [("none", 3 * 6 / 15e3), ("1 s", 6)])
def test_a_round_without_training_costs_nothing_but_its_round_time(round_time, seconds):
    def every_other(parts, model, round_):
        return star(parts, model, round_) if round_.index % 2 else model

    results = run_classes({"network": every_other, "link.round_time": round_time})

    last = results.metrics().iloc[-1]
    assert (last["total_channel_uses"], last["total_time_s"]) == (3 * 21, pytest.approx(seconds))
    assert ["train_loss" in row for row in results.runs[0].rows] == [False, True] * 3


def test_a_device_takes_its_table_to_another_cell_and_draws_new_batches_there():
    def counting(received, cohort, round_):
        counts = cohort.table("counts").read(cohort.devices, default=0) + 1
        cohort.table("counts").write(cohort.devices, counts)
        updates = cohort.train(received)
        round_.record(counts=counts, norm=updates.norm())
        return updates

    def both(parts, model, round_):
        return sum(star(parts, model, round_.scope(name, [1, 2])) for name in "ab") / 2

    last = run({"network": both, "training.algorithm": counting}).rows[-1]

    assert (last["a/algorithm/counts"], last["b/algorithm/counts"]) == ([11, 11], [12, 12])
    assert last["a/algorithm/norm"] != last["b/algorithm/norm"]


def test_buffers_are_charged_however_a_network_sends():
    cell = extend.OverTheAir(max_power="-20 dBm", subcarriers=4)

    def direct(parts, model, round_):
        updates = parts.train(parts.broadcast(model, round_.devices, round_), round_.devices, round_)
        return model + round_.send("cell", cell, updates, parts.weights(round_.devices)).update

    model = {"model": nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)), "rounds": 1}

    assert run(model | {"network": direct}).rows[0]["buffer_uses"] == run(model).rows[0]["buffer_uses"] > 0


def changing_in_place(parts, model, round_):
    received = parts.broadcast(model, round_.devices, round_)
    received[0] += 1
    return parts.train(received, round_.devices, round_)[0]


class Short(extend.FedAvg):
    def update(self, delivery, cohort, round_):
        return delivery.update[:1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"network": lambda parts, model, round_: None}, "must return the next model"),
        ({"network": changing_in_place}, "share their memory"),
        (
            {"network": lambda parts, model, round_: parts.train(model[None], [4], round_)},
            "its scope's devices",
        ),
        ({"network": lambda parts, model, round_: parts.broadcast(model, [], round_)}, "one or more"),
        (
            {"network": lambda parts, model, round_: parts.train(model[None], [0, 1], round_)},
            "start must have",
        ),
        ({"training.algorithm": lambda received, cohort, round_: received[:, :3]}, "message_size"),
        ({"training.algorithm": Short}, r"update must be a tensor that is of the shape (21,)"),
    ],
)
def test_a_part_that_breaks_the_contract_fails_its_run_with_the_cause(changes, cause):
    [done] = run_classes(changes).runs

    assert done.status == "failed" and cause in done.error


def test_a_swarm_cannot_serve_several_cells():
    changes = {"network": TIERS, "link.allocation": "even-split", "rounds": 1}

    [done] = airfed.run("swarm", changes, progress=False).runs

    assert "can only be the one uplink" in done.error
    with pytest.raises(airfed.InputError, match=r"network\.backhaul .* needs a design first"):
        run_classes({"network": {"kind": TIERS, "backhaul": "swarm"}})
