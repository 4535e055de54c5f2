import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import airfed
from airfed import InputError
from airfed.experiments.experiment import DATA


def user(first, count):
    return {"x": [[first + row, 0.5] for row in range(count)], "y": [row % 2 for row in range(count)]}


def write(path, users, encoding="utf-8"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    counts = [len(samples["y"]) for samples in users.values()]
    path.write_text(json.dumps({"users": list(users), "num_samples": counts, "user_data": users}), encoding)


def load(path="femnist", **settings):
    return DATA.make({"kind": "leaf", "path": path} | settings).load()


@pytest.fixture
def femnist():
    write("femnist/data/train/all_data_0.json", {"f10": user(100, 3), "f2": user(200, 5)}, "utf-8-sig")
    write("femnist/data/train/all_data_1.JSON", {"f3": user(300, 2)})
    write("femnist/data/test/all_data_0.json", {"f2": user(400, 2), "f3": user(0, 0), "new": user(500, 1)})
    Path("femnist/data/train/._all_data_0.json").write_bytes(b"\0 from macOS")


@pytest.mark.usefixtures("femnist")
@pytest.mark.parametrize("path", ["femnist", "femnist/data"])
def test_the_users_are_the_devices_in_the_natural_order_of_their_names(path):
    dataset = load(path)

    firsts = [dataset.train.inputs[share, 0].tolist() for share in dataset.shares]
    assert firsts == [[200, 201, 202, 203, 204], [300, 301], [100, 101, 102]]
    assert dataset.test.inputs[:, 0].tolist() == [400, 401, 500]


@pytest.mark.usefixtures("femnist")
def test_a_run_on_them_reopens_with_its_clients_and_follows_an_edit():
    data = {"kind": "leaf", "path": "femnist", "standardise": True}
    experiment = {"rounds": 1, "model": "linear", "link": "ideal", "data": data}
    [first] = airfed.run(experiment, out="out", progress=False).runs

    assert [len(share) for share in airfed.load_results("out").runs[0].dataset().shares] == [5, 2, 3]
    with pytest.raises(InputError, match="split over 3 clients"):
        airfed.run(experiment, {"data.devices": 2}, out="out", progress=False)
    write("femnist/data/train/all_data_1.JSON", {"f3": user(300, 4)})
    assert airfed.run(experiment, out="out", progress=False).runs[0].folder != first.folder


@pytest.mark.usefixtures("femnist")
def test_a_validation_folder_is_unused_beside_a_test_folder_and_else_in_doubt():
    write("femnist/data/val/all_data_0.json", {"f2": user(0, 2)})
    assert len(load().test) == 3
    shutil.rmtree("femnist/data/test")

    with pytest.raises(InputError, match=r"test_path must name the test set, .* train and val"):
        load()
    assert load(test_path="femnist/data/val").test.inputs[:, 0].tolist() == [0, 1]


def test_one_file_is_read_as_a_function_would_give_it():
    write("all.json", {"a": user(0, 10), "b": user(50, 5)})

    dataset = load("all.json")

    assert (
        dataset.digest
        == DATA.make(lambda: json.loads(Path("all.json").read_text())["user_data"]).load().digest
    )
    assert np.array_equal([len(share) for share in dataset.shares], [8, 4])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"user_data": {"a": {"x": [[1', "cannot be read as JSON"),
        ("[" * 100_000, "cannot be read as JSON"),
        ('{"user_data": {"b": {}, "b": {}}}', '"b" twice'),
        ("[1, 2]", "not in the layout of LEAF"),
        ('{"user_data": {"b": {"x": []}}}', 'needs the lists "x" and "y"'),
        ('{"user_data": {"a": {"x": [[1, 2]], "y": [0]}}}', "earlier split"),
        ('{"user_data": {"b": {"x": [], "y": []}}}', 'no samples in client "b"'),
        ('{"user_data": {"b": {"x": ["to be or"], "y": [" "]}}}', "Some are text"),
        ('{"user_data": {"b": {"x": [[1, null]], "y": [0]}}}', "missing"),
        ('{"user_data": {"b": {"x": [[1, 2], [1]], "y": [0, 1]}}}', 'user "b" that differ in shape'),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_file_is_refused_with_its_cause(content, cause):
    write("femnist/0.json", {"a": user(0, 10)})
    Path("femnist/1.json").write_text(content)

    with pytest.raises(InputError, match=cause):
        load()


def test_test_users_in_one_folder_with_the_others_are_not_trained_on():
    Path("femnist").mkdir()
    with pytest.raises(InputError, match=r"holds no \.json file"):
        load()
    write("femnist/train.json", {"a": user(0, 10)})
    write("femnist/test.json", {"b": user(0, 10)})

    with pytest.raises(InputError, match="files among others"):
        load()
