"""Samples in any usual container give the clean arrays' data set, or an error that names the cause."""

import re
import weakref
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data as torch_data

import airfed
from airfed import InputError
from airfed.data.sources import Source
from airfed.experiments.experiment import DATA

RNG = np.random.default_rng(0)
X = RNG.integers(-8, 8, (30, 3)) / 4
Y = np.arange(30) % 3


def load(given, task=None):
    class Given(Source):
        def given(self):
            return given

    return Given(task=task).load()


class Records:
    """What airfed meets of a Hugging Face data set."""

    def __init__(self, **columns):
        self.columns = columns
        self.features = dict.fromkeys(columns)
        self.shape = len(self), len(columns)

    def __len__(self):
        return len(next(iter(self.columns.values())))

    def __getitem__(self, index):
        return {name: column[index] for name, column in self.columns.items()}


class Column(Sequence):
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self.values[index]


def tensors(x, y):
    return torch_data.TensorDataset(torch.as_tensor(x), torch.as_tensor(y))


def with_classes(*names):
    records = Records(x=X, label=Y)
    records.features["label"] = SimpleNamespace(names=list(names))
    return records


def objects(rows):
    array = np.empty(len(rows), object)
    array[:] = list(rows)
    return array


INPUTS = {
    "array": lambda x: x,
    "by column": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f8"),
    "half": lambda x: x.astype("f2"),
    "lists": lambda x: x.tolist(),
    "tuple of rows": lambda x: tuple(x),
    "tensor": torch.tensor,
    "with a gradient": lambda x: torch.tensor(x, requires_grad=True),
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "list of tensors": lambda x: [torch.tensor(row, requires_grad=True) for row in x],
    "objects": objects,
    "series of rows": lambda x: pd.Series(list(x)),
    "column": lambda x: Column(x.tolist()),
    "frame": lambda x: pd.DataFrame(x).astype({0: "Float64"}) if x.ndim == 2 else x,
    "sparse": lambda x: scipy.sparse.csr_matrix(x) if x.ndim == 2 else torch.tensor(x).to_sparse(),
}
NAMES = np.array(["class 2", "class 10", "zebra"])
LABELS = {
    "array": lambda y: y,
    "bytes": lambda y: y.astype("u1"),
    "list": lambda y: y.tolist(),
    "tensor": torch.tensor,
    "column": lambda y: y[:, None],
    "one-hot": lambda y: np.eye(3, dtype="f4")[y],
    "series": lambda y: pd.Series(y, dtype="Int64"),
    "names": lambda y: NAMES[y].tolist(),
    "categories": lambda y: pd.Series(NAMES[y], dtype="category"),
    "digits": lambda y: y.astype(str),
    "encoded names": lambda y: NAMES[y].astype("S"),
    "unzipped": lambda y: tuple(y.tolist()),
    "floats": lambda y: y.astype("f4"),
}
SETS = {
    "tuple": lambda x, y: (x, y),
    "x and y": lambda x, y: {"x": x, "y": y},
    "image and label": lambda x, y: {"label": y, "image": x},
}
SETS_OF_ITEMS = {
    "data set": tensors,
    "subset": lambda x, y: torch_data.Subset(tensors(x[::-1].copy(), y[::-1].copy()), range(len(y))[::-1]),
    "loader": lambda x, y: torch_data.DataLoader(tensors(x, y), 4, shuffle=True, drop_last=True),
    "lists of two": lambda x, y: [[one, int(label)] for one, label in zip(x, y, strict=True)],
    "pairs": lambda x, y: list(zip(x, y, strict=True)),
    "dictionaries": lambda x, y: [{"x": one, "y": int(label)} for one, label in zip(x, y, strict=True)],
    "records": lambda x, y: Records(label=y.tolist(), pixels=x.tolist()),
}
WHOLES = {
    "one set": lambda parts, test: parts[0],
    "tuple": lambda parts, test: (parts[0], test),
    "train and test": lambda parts, test: {"Train": parts[0], "test": test},
}
BY_CLIENT = {
    "named list": lambda parts, test: {"train": {"clients": parts}, "test": test},
    "list": lambda parts, test: {"train": parts, "test": test},
    "numbers": lambda parts, test: (dict(reversed(list(enumerate(parts)))), test),
    "names": lambda parts, test: ({f"uav{5 * n}": part for n, part in enumerate(parts)}, {"a": test}),
    "own tests": lambda parts, test: {"clients": [(parts[0], test), *parts[1:]]},
}


def spoil_value(x, y):
    x = x.copy()
    x.flat[-1] = np.nan
    return x, y


FLAWS = {
    "NaN": spoil_value,
    "one target": lambda x, y: (x, np.append(y, 0)),
    "complex": lambda x, y: (x * 1j, y),
    "numbered from 0": lambda x, y: (x, y * 0 - 1),
    "differ in shape": lambda x, y: ([*x, np.zeros(9)], np.append(y, 0)),
    "text": lambda x, y: (x.astype(str), y),
    "no samples": lambda x, y: (x[:0], y[:0]),
}


@st.composite
def holdings(draw):
    """Return clean parts, of which the last is to test on, and a way to put each into containers."""
    by_client = draw(st.booleans())
    sizes = (
        draw(st.lists(st.integers(1, 6), min_size=1, max_size=5)) if by_client else [draw(st.integers(6, 9))]
    )
    shape = draw(st.sampled_from([(), (1,), (2,), (3,), (4,), (2, 2), (1, 3, 2)]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    labels = [rng.integers(3, size=size) for size in sizes] + [np.arange(3)]
    if not by_client:
        labels[0][:6] = [0, 1, 2] * 2
    parts = [(rng.integers(-8, 8, (len(y), *shape)) / 4, y) for y in labels]
    whole = draw(st.sampled_from(list(BY_CLIENT if by_client else WHOLES)))
    if draw(st.integers(0, 2)):
        keys = draw(st.tuples(*(st.sampled_from(list(ways)) for ways in (SETS, INPUTS, LABELS))))
    else:
        keys = (draw(st.sampled_from(list(SETS_OF_ITEMS))),)
    return parts, by_client, whole, keys


def contain(x, y, keys):
    if len(keys) == 1:
        return SETS_OF_ITEMS[keys[0]](x, y)
    return SETS[keys[0]](INPUTS[keys[1]](x), LABELS[keys[2]](y))


def rows(x):
    return x.reshape(len(x), -1).tolist()


@settings(max_examples=300)
@given(holdings())
def test_any_container_gives_the_clean_result(drawn):
    parts, by_client, whole, keys = drawn
    *train, test = (contain(x, y, keys) for x, y in parts)

    try:
        dataset = load((BY_CLIENT if by_client else WHOLES)[whole](train, test), "classification")
    except InputError as error:
        # A bare list of small clients may be one of samples, and pairs of two numbers may be inputs.
        is_in_doubt = whole == "list" or (parts[0][0].ndim == 1 and keys[0] in ("pairs", "lists of two"))
        assert is_in_doubt and re.search('{"clients": |Give a tuple|one target', str(error))
        return

    if whole == "one set":
        clean = load(parts[0], "classification")
        parts = [(samples.inputs, samples.targets) for samples in (clean.train, clean.test)]
    shares = dataset.shares or [slice(None)]
    assert (dataset.shares is not None, len(shares), dataset.classes) == (by_client, len(parts) - 1, 3)
    found = [(dataset.train.inputs[share], dataset.train.targets[share]) for share in shares]
    found.append((dataset.test.inputs, dataset.test.targets))
    for (inputs, targets), (x, y) in zip(found, parts, strict=True):
        assert (inputs.shape[1:], rows(inputs), list(targets)) == (x.shape[1:] or (1,), rows(x), list(y))


@settings(max_examples=200)
@given(holdings(), st.sampled_from(list(FLAWS)), st.sampled_from(list(SETS)), st.integers(0, 5))
def test_a_flaw_in_any_part_is_named(drawn, cause, container, place):
    parts, by_client, whole, _ = drawn
    place %= 1 if whole == "one set" else len(parts)
    parts[place] = FLAWS[cause](*parts[place])
    *train, test = (SETS[container](x, y) for x, y in parts)

    with pytest.raises(InputError, match=cause + '|{"clients": ' * (whole == "list")):
        load((BY_CLIENT if by_client else WHOLES)[whole](train, test), "classification")


JUNK = st.recursive(
    st.sampled_from(
        [None, 1, 0.5, "a", b"a", X, Y, X[:0], np.array(1), {1}, object(), pd.DataFrame(X), (X, Y)]
    ),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.tuples(inner, inner)
        | st.dictionaries(
            st.sampled_from(["x", "y", "train", "test", "clients", "x_train", "val", 0]), inner, max_size=3
        )
    ),
    max_leaves=8,
)


@settings(max_examples=200)
@given(JUNK)
def test_no_nesting_raises_a_librarys_own_error(junk):
    try:
        dataset = load(junk)
    except InputError as error:
        assert str(error).startswith("data")
    else:
        assert len(dataset.train.inputs) == len(dataset.train.targets) > 0


@pytest.mark.parametrize(
    "given",
    [
        (X, Y, X, Y),
        [X, Y, X, Y],
        {"train_data": X, "train_labels": Y, "x_valid": -X, "y_valid": Y, "test_data": X, "test_labels": Y},
        {"train": [X, Y], "test": [X, Y]},
        (X.tolist(), Y.tolist(), X.tolist(), Y.tolist()),
        {"train_images": X, "train_labels": Y, "test_images": X, "test_labels": Y},
        {"train": (X, Y), "validation": (-X, Y), "test": (X, Y)},
        {"x_train": X, "y_train": Y, "X_test": X, "y_test": Y},
    ],
)
def test_the_forms_of_four_arrays_are_one_data_set(given):
    assert load(given).digest == load(((X, Y), (X, Y))).digest


def test_lists_of_one_feature_are_a_training_and_a_test_set():
    pair = X[:, 0].tolist(), Y.tolist()

    assert load((pair, pair)).test.inputs.tolist() == X[:, :1].tolist()


def test_two_samples_of_one_number_each_are_not_taken_for_two_items():
    client = (list(torch.tensor([0.5, -1.5])), [2, 1])

    train = load(({"clients": [client]}, (X[:, 0], Y))).train

    assert (train.inputs.tolist(), train.targets.tolist()) == ([[0.5], [-1.5]], [2, 1])


def test_a_client_may_be_a_list_of_just_two_items():
    client = list(zip(X[:2, :1], Y[:2], strict=True))

    assert load(([client], (X[:, :1], Y))).train.targets.tolist() == [0, 1]


def test_pictures_from_hugging_face_are_pixels():
    pixels = RNG.integers(256, size=(30, 4, 4), dtype="u1")

    dataset = load(Records(image=list(map(Image.fromarray, pixels)), label=Y.tolist()))

    assert dataset.digest == load((pixels, Y)).digest


def test_a_data_set_with_a_dead_reference_in_it_may_be_the_kind_itself():
    records = Records(x=X, y=Y)
    records.owner = weakref.proxy(Column([]))

    assert DATA.make({"kind": records}).load().digest == load((X, Y)).digest


def test_a_loader_keeps_the_samples_that_its_sampler_chose():
    loader = torch_data.DataLoader(tensors(X, Y), 2, sampler=torch_data.SubsetRandomSampler([7, 2, 9]))

    assert load((loader, (X, Y))).train.inputs.tolist() == X[[7, 2, 9]].tolist()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((X[:15], X[15:], Y[:15], Y[15:]), "unlike train_test_split"),
        ([X[:20], X[20:], Y[:20], Y[20:]], "unlike train_test_split"),
        ([X.tolist(), Y.tolist()], "Give a tuple"),
        ([[X, Y], [X, Y]], "Give a tuple"),
        ([(X, Y)] * 2, "list of 2 sets"),
        ([(X, Y)] * 3, "list of 3 sets"),
        (((X, Y),) * 3, "Give clients as a list"),
        (list(torch_data.DataLoader(tensors(X, Y), 7)), "a DataLoader"),
        ({"train": (X, Y), "val": (X, Y)}, "takes only train and test"),
        ({"train": (X, Y), "test": (X, Y), "client 3": (X, Y)}, "takes only train and test"),
        ({"x_train": X, "y_train": Y, "x_test": X}, "takes only train and test"),
        ({"train": [((X, Y), (X, Y))], "test": (X, Y)}, "its clients have test sets too"),
        ((pd.DataFrame(X)[::-1], pd.Series(Y)), "index differs"),
        ((pd.DataFrame(X)[5:], pd.Series(Y[5:])), "index differs"),
        (list(zip(X[:, None], Y[:, None], strict=True)), "may be clients or single samples"),
        (list(zip(X, X, strict=True)), "may be clients or single samples"),
        ({"training": (X, Y), "testing": (X, Y)}, "needs train and test"),
        ({"client_0": (X, Y), "client_1": (X, Y), "globalTest": (X, Y)}, "needs train and test"),
        ({"a": (X, pd.get_dummies(NAMES[Y])), "b": (X, pd.get_dummies(Y))}, "has the classes"),
        ({"a": (X, pd.get_dummies(Y)), "b": (X, pd.get_dummies(Y * 0))}, "has the classes"),
        ({name: (X, pd.get_dummies([name] * 30)) for name in "ab"}, "has the classes"),
        ((with_classes("cat", "dog", "emu"), with_classes("emu", "dog", "cat")), "has the classes"),
        (tensors(X, Y) + tensors(X.astype("u1"), Y), "only some are uint8"),
        (pd.DataFrame(X).groupby(Y), "a DataFrameGroupBy that"),
        (Records(image=X, idx=Y, label=Y), "select_columns"),
        (torch_data.DataLoader(tensors(X, Y), collate_fn=list), "collate_fn"),
        (torch_data.DataLoader(tensors(X, Y), sampler=[0, 0, 1]), "sampler"),
        (list(zip(X, np.eye(3)[Y], strict=True)), "may be clients or single samples"),
        (zip(X, Y, strict=True), "a zip that"),
        (pd.DataFrame(X), "a DataFrame that"),
        ((X, ["Cat", "cat", "dog"] * 10), "alike_names"),
        ((X, ["cat", "dog", float("nan")] * 10), "missing"),
        ((X, [float("nan"), "cat", "dog"] * 10), "missing"),
        ((X, ["0.5", "1.5", "2"] * 10), "data.task must be"),
        ((X, np.ones((30, 3))), "one target"),
        (((X, NAMES[Y]), (X, Y)), "targets as names"),
        ({"a": (X, Y), "b": (X[:, :2], Y)}, r'\(3,\) in client "a".*\(2,\) in client "b"'),
        ({"a": (X.astype("u1"), Y), "b": (X, Y)}, "other than uint8"),
        ({"clients": [(X, Y)] * 10_001}, "10,001 clients"),
    ],
)
def test_what_could_be_misread_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        load(given)


CLIENTS = [(X[:10], Y[:10]), (X[10:15], Y[10:15]), (X[15:], Y[15:]), (X[:7], Y[:7])]


def run(given, link="ideal", **keys):
    experiment = {"rounds": 2, "model": "linear", "link": link, "data": {"kind": lambda: given} | keys}
    [done] = airfed.run(experiment, out="out", progress=False).runs
    return done


def test_clients_are_the_devices_and_weigh_by_their_samples():
    weights = []

    def spy(updates, shares, round_):
        weights.append(shares.tolist())
        return shares.to(updates) @ updates

    done = run({"train": CLIENTS, "test": (X, Y)}, spy)

    assert weights[0] == pytest.approx(np.array([10, 5, 15, 7]) / 37)
    assert (done.settings["data"]["devices"], len(done.dataset().shares)) == (4, 4)


def test_the_radio_counts_the_clients_without_being_told():
    link = {"kind": "over-the-air", "max_power": "0 dBm"}

    for data in ({"kind": "arrays", "train": CLIENTS}, lambda: CLIENTS):
        assert len(airfed.trace({"data": data, "link": link}, symbols=1).devices) == 4


def test_each_client_holds_out_its_own_share_or_brings_a_test_set():
    held_out = load(CLIENTS)
    brought = load([{"train": client, "test": (X[:2], Y[:2])} for client in CLIENTS])

    assert [len(share) for share in held_out.shares] == [8, 4, 12, 6]
    assert ([len(share) for share in brought.shares], len(brought.test)) == ([10, 5, 15, 7], 8)


def test_another_split_of_the_same_samples_is_other_data():
    def split_at(row):
        return load({"train": {0: (X[:row], Y[:row]), 1: (X[row:], Y[row:])}, "test": (X, Y)})

    assert split_at(10).digest != split_at(11).digest


def test_a_run_is_not_reused_when_test_samples_change_their_client():
    def device_loss(row, out):
        train = {0: (X[:10], Y[:10]), 1: (X[10:], Y[10:])}
        test = {0: (X[:row], Y[:row]), 1: (X[row:], Y[row:])}
        data = {"kind": "arrays", "train": train, "test": test}
        experiment = {"rounds": 1, "model": "linear", "link": "ideal", "metrics": ["device_loss"]}
        [done] = airfed.run(experiment | {"data": data}, out=out, progress=False).runs
        return done.rows[-1]["device_loss"]

    assert device_loss(2, "out") != device_loss(20, "out") == device_loss(20, "fresh")


def test_the_names_of_the_inputs_enter_the_name_of_a_run():
    assert load(({"ids": X, "mask": X}, Y)).full_digest != load(({"ids": X, "types": X}, Y)).full_digest


@pytest.mark.parametrize(
    ("given", "keys", "cause"),
    [
        (CLIENTS, {"devices": 20}, "split over 4 clients"),
        (CLIENTS, {"partition": "dirichlet"}, "partition has no effect"),
    ],
)
def test_settings_that_contradict_the_clients_are_refused(given, keys, cause):
    with pytest.raises(InputError, match=cause):
        run(given, **keys)


def test_three_and_two_clients_can_be_named_as_such():
    assert len(run({"train": CLIENTS[:3]}).dataset().shares) == 3
    assert len(run({"clients": CLIENTS[:2]}).dataset().shares) == 2


def test_a_frame_and_a_series_that_were_shuffled_together_are_paired():
    frame, labels = pd.DataFrame(X, columns=list("abc")), pd.Series(Y)

    assert load((frame[::-1], labels[::-1])).digest == load((X[::-1], Y[::-1])).digest


@pytest.mark.parametrize("mode", ["P", "1"])
def test_pictures_whose_numbers_are_no_brightness_give_what_they_show(mode):
    def picture(is_white):
        return Image.new("RGB", (2, 2), "white" if is_white else "black").quantize().convert(mode)

    train = load([{"image": picture(row % 2), "label": row % 2} for row in range(10)]).train

    assert all((image == label).all() for image, label in zip(train.inputs, train.targets, strict=True))


def test_a_case_has_its_own_clients_and_not_those_of_the_others():
    data = {"kind": "arrays", "train": dict(zip("abcd", CLIENTS, strict=True))}
    few = {"a": CLIENTS[0], "z": CLIENTS[2]}
    cases = {"All": {}, "Dotted": {"data.train": few}, "Nested": {"data": {"train": few}}}
    experiment = {"rounds": 1, "model": "linear", "link": "ideal", "data": data, "cases": cases}

    runs = airfed.run(experiment, out="out", workers=1, progress=False).runs

    assert [len(done.dataset().shares) for done in runs] == [4, 2, 2]


def test_samples_keep_their_types_in_an_override():
    pixels = {"x": (X * 4 + 8).astype("u1"), "y": Y}
    data = {"kind": "arrays", "train": (X, Y), "devices": 2}
    experiment = {"rounds": 1, "model": "linear", "link": "ideal", "data": data}

    [done] = airfed.run(experiment, {"data.train": pixels}, out="out", progress=False).runs

    assert done.dataset().digest == load(pixels).digest


def test_link_statistics_refuse_data_whose_clients_cannot_be_counted():
    link = {"kind": "over-the-air", "max_power": "0 dBm"}

    with pytest.raises(airfed.InputError, match=r"data\.task"):
        airfed.measure_link({"data": lambda: [(X, Y * 1.0)] * 4, "link": link}, symbols=1, progress=False)
