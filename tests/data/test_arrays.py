"""The user's arrays reach the model as they were meant, or are refused before they fill the memory."""

import itertools
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import Dataset, IterableDataset

import airfed
from airfed import InputError
from airfed.core import memory
from airfed.experiments.experiment import DATA

CODES = (np.arange(240).reshape(60, 4) * 7 % 20).astype(np.uint8)
LABELS = np.arange(60) % 3


def load(train, test=None, **settings):
    return DATA.make({"kind": "arrays", "train": train, "test": test} | settings).load()


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "NEVER_REFUSED", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**7)


def test_a_run_with_byte_tokens_is_refused_before_it_starts(tmp_path):
    np.savez("text.npz", x=CODES, y=LABELS)
    model = {"kind": lambda: nn.EmbeddingBag(20, 3)}
    experiment = {"data": {"kind": "npz", "path": "text.npz"}, "model": model, "link": "ideal"}

    with pytest.raises(InputError, match="uint8"):
        airfed.run(experiment, out="out", progress=False)

    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("train", "test"), [("u1", "i8"), ("f4", "u1")])
def test_bytes_on_one_side_only_are_refused(train, test):
    with pytest.raises(InputError, match=r"uint8 \(divided by 255\)"):
        load((CODES.astype(train), LABELS), (CODES.astype(test), LABELS))


@pytest.mark.parametrize(
    ("dtype", "task", "digest"),
    [
        ("u1", None, "97b3a9b1a1423c77"),
        (">f4", None, "242c101ae03b57f8"),
        ("f2", "regression", "72b8b90015f4778e"),
        ("i2", None, "265ba3091d3185f6"),
        ("f8", "regression", "957596794d15605b"),
    ],
)
def test_arrays_keep_the_digest_of_release_0_1_0(dtype, task, digest):
    assert load((CODES.astype(dtype), LABELS), task=task).digest == digest


def test_the_data_set_shares_no_memory_with_the_callers_arrays():
    inputs, targets = CODES.astype(float), LABELS + 0.5

    dataset = load((inputs, targets))

    assert not np.shares_memory(dataset.train.inputs, inputs)
    assert not np.shares_memory(dataset.train.targets, targets)


def test_keys_that_count_as_one_are_refused():
    arrays = {"x": CODES, "X": CODES + 1, "y": LABELS}
    np.savez("both.npz", **arrays)
    parts = {"train": (CODES, LABELS), "Train": (CODES + 1, LABELS)}

    for data in ({"kind": "npz", "path": "both.npz"}, lambda: arrays, lambda: parts):
        with pytest.raises(InputError, match=r"entries x, X, y|train, Train, .* letter case"):
            DATA.make(data).load()


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_array_that_was_appended_to_a_file_under_the_same_name_is_refused():
    np.savez("twice.npz", x=CODES, y=LABELS)
    with zipfile.ZipFile("twice.npz", "a") as archive, archive.open("x.npy", "w") as member:
        np.save(member, CODES + 1)

    with pytest.raises(InputError, match="two of its arrays have one name"):
        DATA.make({"kind": "npz", "path": "twice.npz"}).load()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [(np.ma.masked_equal(CODES, 7), "masked"), (CODES.astype("u8") + np.uint64(2**63), "int64 cannot hold")],
)
def test_values_that_a_conversion_would_change_are_refused(inputs, words):
    with pytest.raises(InputError, match=words):
        load((inputs, LABELS))


@pytest.mark.parametrize("columns", ["acbd", "abce", "ABCD"])
def test_data_frames_with_other_columns_are_refused(columns):
    frame = pd.DataFrame(CODES * 0.5, columns=list("abcd"))

    assert load((frame, LABELS), (frame, LABELS)).test.inputs.tolist() == frame.to_numpy().tolist()
    with pytest.raises(InputError, match=r"the columns .* in the training set, but .* in the test set"):
        load((frame, LABELS), (frame.set_axis(list(columns), axis=1), LABELS))


class OneBuffer(Dataset):
    def __init__(self, length, width=2):
        self.length, self.buffer = length, torch.zeros(width)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.buffer.fill_(index), index + 0.5


class Endless(IterableDataset):
    def __iter__(self):
        return itertools.repeat((np.zeros(1000), 0.5))


def test_a_data_set_may_fill_one_buffer_again_and_again():
    assert load(OneBuffer(3)).train.inputs.tolist() == [[0, 0], [1, 1], [2, 2]]


def npz_of_zeros(shape):
    np.savez_compressed("zeros.npz", x=np.zeros(shape, np.uint8), y=np.zeros(shape[0], int))
    return {"kind": "npz", "path": "zeros.npz"}


def arrays(train):
    return {"kind": "arrays", "train": train}


@pytest.mark.parametrize(
    "make",
    [
        lambda: npz_of_zeros((1000, 8000)),
        lambda: arrays((np.broadcast_to(0.5, (1000, 8000)), np.zeros(1000, int))),
        lambda: arrays(([[0.5] * 8000] * 1000, [0] * 1000)),
        lambda: arrays((range(10**7), range(10**7))),
        lambda: arrays(OneBuffer(1000, 8000)),
        lambda: arrays(Endless()),
    ],
    ids=["npz", "view", "lists", "range", "data set", "stream"],
)
def test_samples_that_would_not_fit_are_refused_before_they_are_read(little_memory, make):
    data = DATA.make(make())

    tracemalloc.start()
    with pytest.raises(InputError, match="GB of memory"):
        data.load()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 4e6


def test_samples_that_fit_are_read(little_memory):
    assert len(DATA.make(npz_of_zeros((1000, 800))).load().train) == 800


def test_the_limit_on_values_holds_for_every_way_in():
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (2**15, 2**15 + 1)}
        np.lib.format.write_array_header_1_0(member, header)
    ways = [
        {"kind": "npz", "path": "huge.npz"},
        arrays(([[0.5] * 2**16] * 2**16, [0] * 2**16)),
        arrays((range(10**30), LABELS)),
        arrays((CODES, range(10**30))),
        arrays(OneBuffer(2**30)),
    ]

    for data in ways:
        with pytest.raises(InputError, match="past the limit of 1,073,741,824"):
            DATA.make(data).load()
