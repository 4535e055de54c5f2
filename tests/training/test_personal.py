"""Personal layers, the devices' own test data, and further metrics."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from support import CLASSES, SMALL, run_classes
from torch import nn
from torch.nn import functional

import airfed
from airfed.analysis.metrics import direction
from airfed.core.streams import Streams, seeded
from airfed.data.partitions import Dirichlet
from airfed.data.splits import split
from airfed.experiments.experiment import DATA
from airfed.models.catalogue import weights_seed
from airfed.training.metrics import Predictions, WorstTenPercent

RNG = np.random.default_rng(0)


def client(device, size):
    """Each device names the classes in its own way, so no one model suits all."""
    inputs = RNG.normal(size=(size, 6))
    return inputs.astype("f4"), (inputs[:, :3].argmax(axis=1) + device) % 3


TRAIN = [client(device, size) for device, size in enumerate((60, 90, 150))]
TEST = [client(device, size) for device, size in enumerate((40, 20, 30))]
CLIENTS = {
    "rounds": 3,
    "data": {"kind": "arrays", "train": {"clients": TRAIN}, "test": {"clients": TEST}},
    "training": {"batch_size": "full", "local_steps": 4, "learning_rate": 0.5},
    "link": "ideal",
}


def plain():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))


def normalised():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 3), nn.BatchNorm1d(3))


def tied():
    network = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3))
    network[1].weight = network[0].weight
    return network


def finished(experiment, changes):
    [run] = airfed.run(experiment, changes, out="out").runs
    assert run.status == "completed", run.error
    return run


def plain_networks(build, prefix):
    with seeded(weights_seed(Streams(0))):
        first = build()
    networks = [copy.deepcopy(first) for _ in TRAIN]
    for _ in range(CLIENTS["rounds"]):
        for network, (inputs, targets) in zip(networks, TRAIN, strict=True):
            optimiser = torch.optim.SGD(network.parameters(), 0.5)
            for _ in range(4):
                optimiser.zero_grad()
                functional.cross_entropy(network(torch.tensor(inputs)), torch.tensor(targets)).backward()
                optimiser.step()
        states = [network.state_dict() for network in networks]
        for name in [name for name in states[0] if not name.startswith(prefix)]:
            mean = sum(size * state[name] for size, state in zip((60, 90, 150), states, strict=True)) / 300
            for state in states:
                state[name].copy_(mean)
    return [network.eval() for network in networks]


@pytest.mark.parametrize(
    ("build", "prefix", "trainer"), [(plain, "2.", "fused"), (normalised, "1.", "one-by-one")]
)
def test_personal_layers_equal_a_plain_loop(build, prefix, trainer):
    metrics = ["device_accuracy", "worst_10_percent", "device_loss"]
    run = finished(CLIENTS, {"model": build, "training.personal": [f"{prefix}*"], "metrics": metrics})
    networks = plain_networks(build, prefix)

    for device, network in enumerate(networks):
        torch.testing.assert_close(run.model(device).state_dict(), network.state_dict(), atol=1e-4, rtol=1e-4)
    outputs = [network(torch.tensor(inputs)) for network, (inputs, _) in zip(networks, TEST, strict=True)]
    pairs = [(own, torch.tensor(targets)) for own, (_, targets) in zip(outputs, TEST, strict=True)]
    accuracies = [float((own.argmax(1) == targets).double().mean()) for own, targets in pairs]
    losses = [functional.cross_entropy(*pair).item() for pair in pairs]
    assert run.final == pytest.approx(
        {
            "test_accuracy": np.average(accuracies, weights=(40, 20, 30)),
            "test_loss": np.average(losses, weights=(40, 20, 30)),
            "device_accuracy": np.mean(accuracies),
            "worst_10_percent": min(accuracies),
            "device_loss": np.mean(losses),
        },
        rel=1e-3,
    )
    assert run.trainer == trainer
    assert not any(name.startswith(prefix) for name in run.weights())
    with pytest.raises(airfed.InputError, match=r"Write model\(device=0\)"):
        run.model()
    with pytest.raises(airfed.InputError, match="device = 3 must be"):
        run.weights(3)


def test_personal_layers_cost_no_airtime():
    def first_row(personal):
        link = {"kind": "over-the-air", "max_power": "0 dBm", "subcarriers": 1}
        row = finished(CLIENTS | {"link": link}, {"model": normalised, "training.personal": personal}).rows[0]
        return row["channel_uses"] - row.get("buffer_uses", 0), row.get("buffer_uses", 0)

    (whole, all_buffers), (less, fewer_buffers) = first_row([]), first_row(["1.*"])

    assert (whole, less) == (105, 89) and 0 < fewer_buffers < all_buffers
    assert first_row(["*running*"]) == (105, 0)


def test_a_device_that_has_not_trained_has_the_initial_layers():
    run = finished(
        CLIENTS, {"model": plain, "training.personal": ["2.*"], "training.participation": 0.3, "rounds": 1}
    )
    with seeded(weights_seed(Streams(0))):
        initial = plain()[2].bias.detach().numpy()

    assert sorted((run.weights(device)["2.bias"] == initial).all() for device in range(3)) == [
        False,
        True,
        True,
    ]


def test_a_common_test_set_is_dealt_as_the_devices_train():
    data = DATA.make({"kind": "mnist-5k", "devices": 7, "partition": {"kind": "dirichlet", "alpha": 0.2}})
    dataset = data.load()
    dealt = split(data, dataset, Streams(0))

    owners = dealt.test_owners(dataset)

    for device, share in enumerate(dealt.shares):
        trained = np.bincount(dataset.train.targets[share], minlength=10)
        assert abs(np.bincount(dataset.test.targets[owners == device], minlength=10) - trained / 4).max() <= 1


def by_device(outputs, targets, devices):
    return len(targets) + devices.max() / 10


def test_devices_never_train_on_what_they_hold_out_and_the_test_set_stays():
    changes = {"data.device_test_share": 0.25, "metrics": [by_device], "link": "ideal"}
    run, without = finished(CLASSES, changes), finished(CLASSES, {"link": "ideal"})
    data, whole = run.dataset(), without.dataset()

    accuracies = []
    for kept, share in zip(data.shares, whole.shares, strict=True):
        held_out = np.setdiff1d(share, kept)
        assert len(held_out) == 30 and len(kept) == 90
        predicted = run.model()(torch.tensor(data.train.inputs[held_out])).argmax(1).numpy()
        accuracies.append(np.mean(predicted == data.train.targets[held_out]))
    assert run.final["device_accuracy"] == pytest.approx(np.mean(accuracies))
    assert run.final["by_device"] == pytest.approx(120.3)
    assert (data.test.inputs == whole.test.inputs).all()


def test_held_out_rows_of_clients_are_their_own_test_data():
    run = finished(CLIENTS, {"data.test": None, "model": "linear", "metrics": [by_device]})

    assert run.final["by_device"] == pytest.approx(60.2)


def test_the_worst_tenth_of_25_devices_are_three():
    # Device m gets m of its 25 samples right.
    devices = np.repeat(np.arange(25), 25)
    targets = torch.tensor(np.tile(np.arange(25), 25) >= devices).long()
    predictions = Predictions(torch.tensor([1.0, 0.0]).expand(625, 2), targets, torch.zeros(625), devices)

    assert WorstTenPercent()(predictions) == pytest.approx((0 + 1 + 2) / 3 / 25)


def test_a_regression_gets_the_devices_loss():
    run = finished(SMALL, {"data.device_test_share": 0.2, "link": "ideal"})

    assert run.trainer == "least-squares" and list(run.final) == ["loss", "device_loss"]
    assert run.final["device_loss"] == pytest.approx(run.final["loss"], rel=0.5)


def top_accuracy(outputs, targets, k=2):
    return (outputs.topk(k).indices == targets[:, None]).any(dim=1).double().mean()


def test_metrics_are_taken_in_each_evaluated_round_and_reach_verdicts_figures_and_tables(cli):
    metrics = ["macro_f1", top_accuracy, {"kind": top_accuracy, "k": 1, "name": "first"}]
    cases = {"slow": {"training.learning_rate": 1e-9, "link.max_power": "-60 dBm"}, "fast": {}}
    changes = {"metrics": metrics, "evaluate_every": 2, "cases": cases, "sweep": {"seed": [0, 1, 2]}}
    run_classes(changes | {"rounds": 3})

    results = run_classes(changes)

    run = results.runs[-1]
    test = run.dataset().test
    predicted = run.model()(torch.tensor(test.inputs)).argmax(1)
    assert run.final["macro_f1"] == pytest.approx(f1_score(test.targets, predicted, average="macro"))
    assert run.final["top_accuracy"] > run.final["first"] == run.final["test_accuracy"]
    assert [row["round"] for row in run.rows if "macro_f1" in row or "first" in row] == [2, 4, 6]
    assert results.compare(metric="macro_f1", as_text=True)["Verdict"].tolist() == ["", "better"]
    assert results.compare(metric="top_accuracy", as_text=True)["Rank"].tolist() == ["2", "1"]
    assert "Macro F1" in results.latex(metric="macro_f1") and "Macro F1 (%)" in results.table(as_text=True)
    assert {"macro_f1", "first"} <= set(results.summary()) & set(results.table()) & set(results.metrics())
    assert results.plot("macro_f1").axes[0].get_ylabel() == "Macro F1 (%)"
    assert cli("compare", "out", "--metric", "first").exit_code == 0
    results.write_report()
    assert Path("out/figures/top_accuracy-round.pdf").exists()


def test_a_diverged_run_has_no_metrics_that_look_like_guesses():
    def explodes(updates, weights, round_):
        return weights @ updates * torch.nan

    [run] = run_classes({"link": explodes, "metrics": ["macro_f1", top_accuracy]}).runs

    assert run.status == "diverged" and set(run.final.values()) == {None}


def test_metrics_of_other_test_data_or_other_code_are_not_compared():
    cases = {
        "a": {},
        "b": {"data.device_test_share": 0.5, "metrics": [{"kind": top_accuracy, "k": 1}]},
    }
    results = run_classes({"data.device_test_share": 0.2, "metrics": [top_accuracy], "cases": cases})

    found = [
        results.compare(metric=name)["not_compared"][0] for name in ("device_accuracy", "top_accuracy", None)
    ]

    assert found == ["the devices' test data", "the code of top_accuracy", None]


def test_a_name_tells_which_way_is_better_only_where_it_is_clear():
    names = ("top_5_accuracy", "roc_auc_score", "my_rmse", "brier_score", "error_bars")

    assert list(map(direction, names)) == [1, 1, -1, 0, 0]
    assert list(map(direction, ("std_accuracy", "cell/neg_log_loss", "loss_gap"))) == [0, 0, -1]


def unseeded(outputs, targets):
    return np.random.default_rng().random()


def test_an_edited_metric_is_measured_anew():
    def value(number):
        Path("mine.py").write_text(f"def score(outputs, targets):\n    return {number}")
        return finished(CLASSES, {"metrics": ["mine:score"], "rounds": 1}).final["score"]

    assert [value(1), value(22)] == [1, 22]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"training.personal": ["head.*"]}, r'"head\.\*", which matches no .* has: 0\.\*, 2\.\*'),
        ({"training.personal": ["2"]}, "matches no trained parameter"),
        ({"training.personal": ["*"]}, "nothing is left to send"),
        ({"metrics": ["worst_10_percent"]}, "needs test data for each device"),
        ({"metrics": [by_device]}, "needs test data for each device"),
        ({"model": tied, "training.personal": ["1.*"]}, '"0.weight", which is tied to "1.weight"'),
        ({"metrics": ["sklearn.metrics:r2_score"]}, "takes `y_true` first"),
        ({"metrics": [lambda outputs, targets, k: k]}, "further arguments are keys of its table"),
        ({"metrics": [unseeded]}, "same result again"),
        ({"metrics": ["macro-f1"]}, 'Did you mean "macro_f1"'),
        ({"metrics": ["macro_f1", "macro_f1"]}, "is taken"),
        ({"metrics": [{"kind": top_accuracy, "name": "test_loss"}]}, "is taken"),
        ({"metrics": [{"kind": top_accuracy, "name": "macro_f1"}]}, "is taken"),
        ({"metrics": [lambda outputs, targets: 1]}, "Give another"),
        (
            {"metrics": [{"kind": lambda outputs, targets: targets, "name": "a"}]},
            "one real number, not 120 values",
        ),
        ({"metrics": [{"kind": lambda outputs, targets: {}, "name": "a"}]}, "one real number, not a dict"),
        ({"metrics": [{"kind": top_accuracy, "k": 5}]}, "(?s)metrics cannot work.*out of range"),
        ({"data.device_test_share": 0.2, "data.devices": 480}, "nothing to train on"),
        ({"data.partition": {"kind": "dirichlet", "min_samples": 121}}, "more than the 480"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(changes, cause):
    with pytest.raises(airfed.InputError, match=cause):
        run_classes({"model": plain} | changes)

    assert not list(Path().glob("out/runs/*/"))


def test_a_metric_is_tried_with_each_number_of_devices_in_a_sweep():
    def third_device(outputs, targets, devices):
        return outputs[devices == 2].max()

    changes = {"metrics": [third_device], "data.device_test_share": 0.2, "sweep": {"data.devices": [3, 2]}}

    with pytest.raises(airfed.InputError, match="third_device"):
        run_classes(changes)


def test_a_metric_of_classes_is_refused_in_a_regression():
    with pytest.raises(airfed.InputError, match="needs classes"):
        airfed.run(SMALL, {"metrics": ["macro_f1"]})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("alpha", [1e-4, 0.1, 5])
@pytest.mark.parametrize("least", [1, 20, 50])
def test_a_dirichlet_split_keeps_its_minimum_and_its_balance(seed, alpha, least):
    labels = np.arange(1_000) % 10

    def shares(**settings):
        return Dirichlet(alpha=alpha, **settings).split(labels, 20, np.random.default_rng(seed))

    for dealt in (shares(min_samples=least), shares(min_samples=least, self_balancing=True)):
        assert min(map(len, dealt)) >= least and sorted(np.concatenate(dealt)) == list(range(1_000))
    # Before its last class, a device held less than its even share.
    for share in shares(self_balancing=True):
        assert np.count_nonzero(labels[share] < labels[share].max()) < 50
