import string
import tracemalloc
import unicodedata

import numpy as np
import pytest

import airfed
from airfed.core import memory
from airfed.core.streams import Streams
from airfed.data.tables import Table

CLEAN = "uav,a,b,y\nuav10,1.5,-2,0.25\nuav2,0.125,4e3,1\nuav2,3,5,-7.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def load(tmp_path, content, **settings):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(**{"path": path, "target": "y", "device_column": "uav"} | settings).load()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("-", "−"),
        "sep=;\nFlight 7;;;\n\n" + EUROPEAN + ";;;\n\n",
        CLEAN.replace("\n", ",,\n"),
        '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, content):
    dataset = load(tmp_path, content)

    assert dataset.train.inputs.tolist() == [[1.5, -2], [0.125, 4000], [3, 5]]
    assert dataset.train.targets.tolist() == [0.25, 1, -7.5]
    assert [share.tolist() for share in dataset.shares] == [[1, 2], [0]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("4e3", ""), 'line 3: the cell in column "b" is empty'),
        (CLEAN.replace("4e3", "NaN"), 'line 3: "NaN" in column "b"'),
        (CLEAN.replace("4e3", "1e999"), '"1e999"'),
        (CLEAN.replace("4e3", '"4,000"'), '"4,000" in column "b"'),
        (EUROPEAN.replace("4e3", "4.000"), '"4.000" in column "b"'),
        ("uav;a;y\n1;1,234;5\n", "data.decimal"),
        (CLEAN.replace(".", ","), "6 cells under a header of 4"),
        (CLEAN + "Total,4.625,4003,-6.25\n", "summary row"),
        (CLEAN + "Source: our flights\n", "line 5"),
        (CLEAN.replace("a,b", "a,a"), 'two columns named "a"'),
        (",uav,a,y\n0,1,2,3\n", "row index"),
        (CLEAN.replace(",y", ",Y"), 'column "y".*data.target = "Y"'),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("uav,a,y\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, content, words):
    with pytest.raises(airfed.InputError, match=words):
        load(tmp_path, content)


def test_a_table_of_classes_is_split_by_a_partition_and_learnt(tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    (tmp_path / "t.csv").write_text(
        "x,kind\n" + "".join(f"{value},{'up' if value > 0 else 'down'}\n" for value in x)
    )
    data = {"kind": "table", "path": "t.csv", "target": "kind", "task": "classification", "devices": 4}

    [run] = airfed.run({"rounds": 10, "data": data, "model": "linear", "link": "ideal"}, progress=False).runs

    table = Table(**data | {"partition": "shards"})
    assert sorted(np.concatenate(table.split(table.load(), Streams(0)))) == list(range(160))
    assert run.final["test_accuracy"] > 0.9


def numbered(tmp_path, names, **settings):
    """Return the number that each name gets as a device, after checking that it gets it as a class too."""
    rows = "".join(f'{row};"{name}";0\n' for row, name in enumerate(names))
    by_device = load(tmp_path, "row;uav;y\n" + rows, **settings)
    devices = {row: device for device, share in enumerate(by_device.shares) for row in share}
    as_classes = {"target": "uav", "task": "classification", "device_column": None, "devices": 1}
    by_class = load(tmp_path, "row;uav;y\n" + rows, test_share=0.5, **as_classes | settings)
    for part in (by_class.train, by_class.test):
        assert [devices[row] for row in part.inputs[:, 0]] == part.targets.tolist()
    return [devices[row] for row in range(len(names))]


def decomposed(name):
    return unicodedata.normalize("NFD", name)


@pytest.mark.parametrize("alike_names", [None, "same", "distinct"])
@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["0.1", "0.01", "0.001"], [2, 1, 0]),
        (["lr1,5", "lr1,05"], [1, 0]),
        (["1", "1.0", " 1 ", "1,00", "10", "2"], [0, 0, 0, 0, 2, 1]),
        (["-1", "-1.0", "1"], [1, 1, 0]),
        (["café", decomposed("café"), "cafe"], [1, 1, 0]),
        (["1 2", "12", ".-", ".-."], [0, 1, 2, 3]),
        (["1000", "1e03", "10e2"], [2, 0, 1]),
        (["9" * 5000, "8"], [1, 0]),
    ],
)
def test_names_that_leave_no_doubt_need_no_setting(tmp_path, names, numbers, alike_names):
    assert numbered(tmp_path, names, alike_names=alike_names) == numbers


@pytest.mark.parametrize(
    "pair",
    [
        ("Cat", "cat"),
        ("Maße", "Masse"),
        ("007", "7"),
        ("uav01", "uav1"),
        ("01.02.2024", "1.2.2024"),
        ("0.1", "0.10"),
        ("v1.1", "v1.10"),
        ("1", "1,000"),
        ("+1", "1"),
        ("-1", "−1"),
        ("0.5", "0,5"),
        ("2", "2.000000e+00"),
        ("New York", "New\u00a0York"),
        ("cat", "cat\u200b"),
        ("cat", "cat\x00"),
        ("uav 1", "uav1"),
        ("Landed", "Landed."),
    ],
)
def test_alike_names_are_refused_until_a_setting_decides(tmp_path, pair):
    with pytest.raises(airfed.InputError, match=r"line 3: .* in line 2.*data\.alike_names") as error:
        numbered(tmp_path, pair)

    assert all(repr(name).strip("'") in str(error.value) for name in pair)
    assert numbered(tmp_path, pair, alike_names="same") == [0, 0]
    assert sorted(numbered(tmp_path, pair, alike_names="distinct")) == [0, 1]


def test_the_characters_of_femnist_are_62_classes_in_any_order_of_the_rows(tmp_path):
    characters = string.digits + string.ascii_letters
    expected = [*range(10), *range(11, 62, 2), *range(10, 62, 2)]

    assert numbered(tmp_path, characters, alike_names="distinct") == expected
    assert numbered(tmp_path, characters[::-1], alike_names="distinct") == expected[::-1]


@pytest.mark.parametrize(
    ("names", "alike_names", "digest"),
    [
        (["uav10", "uav2", "Zeta", "alpha", "3.0", "3"], None, "96d935b811cdaf85"),
        (["0.25", "0.1", "0.05", "-2", "-10", "-1.0"], None, "7889ff3944405de2"),
        ([decomposed("été"), "fin", "début", "zèbre"], None, "a5011d7a2df8d788"),
        (["Cat", "cat", "dog07", "dog7"], "same", "141bb7db6a71ac12"),
        (["1.1", "1.10", "1.2"], "distinct", "f46a884a88ba4e45"),
    ],
)
def test_what_release_0_1_0_read_rightly_keeps_its_digest(tmp_path, names, alike_names, digest):
    rows = "".join(f"{name},{row},{name}\n" for row, name in enumerate(names * 5))

    dataset = load(tmp_path, "uav,x,y\n" + rows, task="classification", alike_names=alike_names)

    assert dataset.digest == digest


def test_the_rows_that_are_held_out_are_those_of_release_0_1_0(tmp_path):
    rows = "".join(f"{row % 3},{row},0\n" for row in range(20))

    dataset = load(tmp_path, "uav,x,y\n" + rows, test_share=0.3)

    assert dataset.test.inputs[:, 0].tolist() == [2, 7, 9, 10, 18]


@pytest.mark.parametrize(
    ("content", "target"),
    [
        ("0.5,2,7\n1.5,3,8\n", "2"),
        ("0,5;2;−7\n1,5;3;8\n", "2"),
        ("0.5,4,7\n0,1,2\n1.5,3,8\n", "2"),
        ("a,b,c\n0.5,4,7\n1,2,3\n1.5,3,8\n", "2"),
        ("uav1,4,7\nuav2,2,9\nuav3,3,8\n", "2"),
        ("uav1,2,7\nuav1,4,9\n", "2"),
        ("x,kind\n0.5,down\n0.7,up\n0.1,down\n", "up"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "setosa"),
        ("0.5,4,7\n1.5,3,8\n", "y"),
    ],
)
def test_a_row_of_data_is_never_taken_for_the_header(tmp_path, content, target):
    with pytest.raises(airfed.InputError, match=r"header.*first line that names its columns"):
        load(tmp_path, content, target=target, device_column=None, devices=1)


@pytest.mark.parametrize(
    ("content", "target", "targets"),
    [
        ("0,1,2\n5,6,7\n0,1,2\n", "2", [7, 2]),
        ("Flight 7\n1,2,3\n5,6,7\n1,2,3\n", "3", [7, 3]),
        ("y,400,410\n7,0.1,0.2\ny,400,410\n2,0.3,0.4\n", "y", [7, 2]),
        ("Harvest\nfield,2019,2020\n1,5,7\n2,6,2\n", "2020", [7, 2]),
        ("2024,5\nx,y\n1,7\n3,2\n", "y", [7, 2]),
    ],
)
def test_a_header_may_hold_numbers(tmp_path, content, target, targets):
    dataset = load(tmp_path, content, target=target, device_column=None, devices=1)

    assert dataset.train.targets.tolist() == targets


def test_an_unnamed_column_never_replaces_a_named_one(tmp_path):
    with pytest.raises(airfed.InputError, match="two columns named"):
        load(tmp_path, "Unnamed: 2,,uav,y\n1,2,3,4\n", features=["Unnamed: 2"])


def test_a_fault_far_down_a_table_is_named_by_its_line(tmp_path):
    rows = ['"two\nlines",1,2', "", *["a,1,2"] * 40_000, "a,x,2"]

    with pytest.raises(airfed.InputError, match='line 40006: "x"'):
        load(tmp_path, "Title\nuav,a,y\n" + "\n".join(rows))


def test_a_column_gives_no_more_devices_than_the_setting_may(tmp_path):
    content = "uav,x,y\n" + "".join(f"{device},1,2\n" for device in range(10_000))

    assert len(load(tmp_path, content + "0.0,1,2\n").shares) == 10_000
    with pytest.raises(airfed.InputError, match="names 10,001 devices, past the limit of 10,000"):
        load(tmp_path, content + "10000,1,2\n")


def test_a_narrow_table_takes_a_small_multiple_of_its_size(tmp_path):
    content = b"x,y\n" + b"1,2\n" * 150_000

    tracemalloc.start()
    dataset = load(tmp_path, content, device_column=None, devices=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert len(dataset.train) == 150_000
    assert peak < 15 * len(content)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("uav,x,y\n" + "1,2,3\n" * 20_000, "20,000 rows"),
        ("uav,x,y\n" + "".join(f"{row},2,3\n" for row in range(3000)), 'names in column "uav"'),
        ("1," * 5000, "5,001 columns"),
    ],
    ids=["rows", "names", "columns"],
)
def test_a_table_that_would_not_fit_in_memory_is_refused(tmp_path, monkeypatch, content, words):
    monkeypatch.setattr(memory, "_NEVER_REFUSED", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**6)

    with pytest.raises(airfed.InputError, match=f"{words}.*GB of memory"):
        load(tmp_path, content)
