"""The task, the held-out test set, the user's row numbers and the scale of the inputs."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import airfed
from airfed import InputError
from airfed.core.streams import Streams
from airfed.experiments.experiment import DATA
from airfed.store.migrations import _OldFolder

X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.arange(60) % 3
ROWS = np.arange(60.0)[:, None]


def arrays(train, **settings):
    return DATA.make({"kind": "arrays", "train": train} | settings)


def run(train, model="linear", training=None, **settings):
    data = {"kind": "arrays", "train": train, "devices": 3} | settings
    experiment = {"rounds": 5, "data": data, "model": model, "link": "ideal", "training": training or {}}
    return airfed.run(experiment, out="out", progress=False).runs[0]


@pytest.mark.parametrize(
    ("targets", "task", "classes"),
    [
        (Y, None, 3),
        (Y == 1, None, 2),
        (Y + 0.5, None, 0),
        (Y, "regression", 0),
        (Y * 1.0, "classification", 3),
        (Y * 4, "classification", 9),
        (Y + 1, "regression", 0),
    ],
)
def test_a_task_that_is_certain_or_stated_keeps_the_targets_as_they_are(targets, task, classes):
    dataset = arrays((X, targets), test=(X, targets), task=task).load()

    assert (dataset.classes, dataset.train.targets.tolist()) == (classes, targets.tolist())


@pytest.mark.parametrize(
    ("targets", "task", "words"),
    [
        (Y * 4, None, "task must be"),
        (Y + 70, None, "task must be"),
        (np.arange(60), None, "task must be"),
        (Y * 1.0, None, "task must be"),
        (Y - 1, None, "task must be"),
        ([f"{row} kg" for row in range(60)], None, "task must be"),
        (Y + 1, None, "Subtract 1"),
        (Y + 1, "classification", "Subtract 1"),
        (Y - 1, "classification", "numbered from 0"),
        (Y + 0.5, "classification", "not whole"),
        (["cat", "dog"] * 30, "regression", 'the text "dog"'),
    ],
)
def test_targets_in_doubt_are_refused(targets, task, words):
    with pytest.raises(InputError, match=words):
        arrays((X, targets), task=task).load()


@given(
    st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=12), min_size=1, max_size=4),
    st.sampled_from([0.01, 0.2, 0.9]),
)
def test_a_held_out_set_has_every_class_and_each_client_keeps_its_own_rows(labels, share):
    labels[0].append(0)
    clients = [
        (np.c_[np.full(len(own), client), np.arange(len(own))], own) for client, own in enumerate(labels)
    ]
    counts = np.bincount(np.concatenate(labels))

    try:
        dataset = arrays({"clients": clients}, task="classification", test_share=share).load()
    except InputError as error:
        assert "too few samples of the class" in str(error)
        assert 1 in counts or min(map(len, labels)) <= len(counts) or share == 0.9
        return

    assert set(dataset.test.targets) == set(dataset.train.targets) == set(np.flatnonzero(counts))
    for client, own in enumerate(dataset.shares):
        assert set(dataset.train.inputs[own, 0]) == {client}
    found = [
        (*row, label)
        for part in (dataset.train, dataset.test)
        for row, label in zip(part.inputs, part.targets, strict=True)
    ]
    assert sorted(found) == [
        (client, row, label) for client, own in enumerate(labels) for row, label in enumerate(own)
    ]


def test_a_class_with_one_sample_is_named():
    with pytest.raises(InputError, match='too few samples of the class "emu"'):
        arrays((X, ["emu", *["cat", "dog"] * 29, "cat"])).load()


def test_a_run_of_an_earlier_release_keeps_its_test_set_without_the_rare_class():
    held = arrays((ROWS, Y)).load().held_out
    labels = np.ones(60, int)
    labels[np.flatnonzero(~held)[:3]] = 2

    old = _OldFolder.load_data(arrays((ROWS, labels)))

    assert (old.test.inputs.tolist(), old.classes, old.held_out) == (ROWS[held].tolist(), 3, None)


STORED = {f"client {number}": list(range(5 * number, 5 * number + 5)) for number in range(12)}


@pytest.mark.parametrize(
    "partition",
    [
        lambda labels, devices, generator: list(STORED.values()),
        lambda labels, devices, generator: json.loads(json.dumps(STORED, sort_keys=True)),
        lambda labels, devices, generator: {11 - n: set(STORED[f"client {11 - n}"]) for n in range(12)},
        STORED,
        dict(enumerate(map(np.array, STORED.values()))),
    ],
)
@pytest.mark.parametrize("targets", [Y, Y + 0.5])
def test_a_stored_partition_counts_the_users_rows(partition, targets):
    data = arrays((ROWS, targets), devices=12, partition=partition, test_share=0.1)

    dataset = data.load()

    tested = set(dataset.test.inputs[:, 0])
    found = [dataset.train.inputs[share, 0].tolist() for share in data.split(dataset, Streams(0))]
    assert len(tested) >= 6
    assert found == [[row for row in rows if row not in tested] for rows in STORED.values()]


def test_a_partition_of_the_users_sees_each_rows_label():
    def by_class(labels, devices, generator):
        return [np.flatnonzero(labels == label) for label in range(devices)]

    dataset = run((X, Y), partition=by_class).dataset()

    assert [set(dataset.train.targets[share]) for share in dataset.shares] == [{0}, {1}, {2}]


def test_a_stored_partition_is_one_value_and_names_the_run():
    data = {"kind": "mnist-5k", "devices": 3, "partition": {0: [1], 1: [2], 2: [3]}}
    cases = {
        "A": {},
        "B": {"data.devices": 2, "data.partition": {0: [5], 1: [6]}},
        "C": {"data": {"devices": 2, "partition": {0: [5], 1: [7]}}},
    }
    experiment = {"rounds": 1, "model": "linear", "link": "ideal", "data": data, "cases": cases}

    runs = airfed.run(experiment, out="out", workers=1, progress=False).runs

    shares = [np.concatenate(done.dataset().shares).tolist() for done in runs]
    assert shares == [[1, 2, 3], [5, 6], [5, 7]]
    assert len({done.folder for done in runs}) == 3
    reopened = airfed.load_results("out").runs[0]
    assert isinstance(reopened.model(), nn.Module)
    with pytest.raises(InputError, match="is not stored"):
        reopened.dataset()


def test_a_split_into_sets_is_no_partition():
    with pytest.raises(InputError, match="must name devices"):
        run((X, Y), devices=2, partition={"train": range(40), "test": range(40, 60)})


def test_a_test_set_may_have_more_classes_but_not_others():
    assert arrays((X, Y % 2), test=(X, Y)).load().classes == 3
    with pytest.raises(InputError, match='class "3" only in the training set, and "0" only in the test set'):
        arrays((X, Y + 1), test=(X, Y)).load()


def test_a_test_set_on_another_scale_is_refused():
    with pytest.raises(InputError, match="Scale both alike"):
        run((X, Y), test=(255 * X, Y))


def test_a_device_whose_rows_are_all_held_out_is_named():
    held = np.flatnonzero(arrays((X, Y)).load().held_out)

    with pytest.raises(InputError, match="device 1 only rows that are held out"):
        run((X, Y), devices=2, partition={0: range(60), 1: held})


RAW = X * [1, 3000, 0] + [0, 50_000, 7]


def test_raw_features_are_refused_until_standardise_decides():
    targets = X[:, 0] + X[:, 1]

    with pytest.raises(InputError, match=r"about 50,\d+\. .*data\.standardise = true"):
        run((RAW, targets))

    assert run((RAW, targets), training={"learning_rate": 0.1}, standardise=False).status == "diverged"
    assert run((RAW, targets), standardise=True).final["loss"] < 1e-3
    assert run((RAW, targets), training={"learning_rate": "1/smoothness"}).status == "completed"


def test_the_training_set_alone_gives_the_moments():
    dataset = arrays((RAW, Y), test=(RAW + 1, Y), standardise=True).load()

    expected = (RAW + 1 - RAW.mean(0)) / np.where(RAW.std(0), RAW.std(0), 1)
    np.testing.assert_allclose(dataset.test.inputs, expected)


def test_a_default_rate_that_must_diverge_is_refused_and_a_chosen_one_is_tried():
    train = X + 4, X[:, 0]

    with pytest.raises(InputError, match=r"learning_rate must be below 0\.0"):
        run(train)

    assert run(train, training={"learning_rate": 0.1}).status == "diverged"


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 3))


@pytest.mark.parametrize(
    ("as_given", "model"),
    [
        (np.ndarray.tolist, "linear"),
        (np.float32, "linear"),
        (np.ndarray.tolist, perceptron),
        (np.int32, perceptron),
    ],
)
def test_pixels_of_any_type_but_bytes_are_not_trained_on_unscaled(as_given, model):
    pixels = np.random.default_rng(0).integers(256, size=(60, 4, 4))

    with pytest.raises(InputError, match="divide them by 255"):
        run((as_given(pixels), Y), model)


def test_the_users_model_is_trusted_with_its_own_floats_but_not_with_a_table():
    def normalising():
        return nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 3))

    pd.DataFrame(RAW, columns=["age", "pay", "rank"]).assign(y=Y + 0.5).to_csv("raw.csv", index=False)
    data = {"kind": "table", "path": "raw.csv", "target": "y", "devices": 2}

    assert run((RAW, Y), normalising).status == "completed"
    with pytest.raises(InputError, match='in the column "pay"'):
        airfed.run({"data": data, "model": lambda: nn.Linear(3, 1), "link": "ideal"}, out="out")


def test_chance_accuracy_counts_the_classes_that_occur():
    assert run((X, Y * 4), task="classification")._data.classes == 3


def test_tokens_have_no_scale():
    tokens = np.random.default_rng(0).integers(500, size=(60, 4))

    assert run((tokens, Y), lambda: nn.EmbeddingBag(500, 3)).status == "completed"
