import string
import unicodedata

import numpy as np
import pandas as pd
import pytest

import airfed
from airfed.core import memory
from airfed.core.streams import Streams
from airfed.data.tables import Table
from airfed.store.migrations import _OldFolder

CLEAN = "uav,a,b,y\nuav10,1.5,-2,0.25\nuav2,0.125,4e3,1\nuav2,3,5,-7.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def written(tmp_path, content, **settings):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(**{"path": path, "target": "y", "device_column": "uav"} | settings)


def load(tmp_path, content, **settings):
    return written(tmp_path, content, **settings).load()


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
        CLEAN.replace("\n", ",\n").replace("y,", "y"),
        CLEAN.replace("\n", ",,\n").replace("y,,", "y") + ",,,,,,,,\n",
        CLEAN.replace("uav,a,", 'uav,"a\n(dB)" ,'),
        CLEAN.replace("uav,a,b,y", "UAV ,A,b,Y"),
        CLEAN.replace("\nuav2,3", "\n   \nuav,a,b,y\nuav2,+3."),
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
        (CLEAN.replace("4e3", ""), 'row 3: "" in the column "b" is missing'),
        (CLEAN.replace("4e3", "NaN"), 'row 3: "NaN" in the column "b"'),
        (CLEAN.replace("4e3", "1e999"), '"1e999"'),
        (CLEAN.replace("4e3", '"4,000"'), '"4,000" in the column "b"'),
        (EUROPEAN.replace("4e3", "4.000"), '"4.000" in the column "b"'),
        ("uav;a;y\n1;1,234;5\n", "data.decimal"),
        (CLEAN.replace(".", ","), "row 2: there are 6 cells under a header of 4"),
        (CLEAN.replace("1.5", "1,5"), "row 2: there are 5 cells"),
        (CLEAN.replace("y\n", "y,note\n"), "row 2: there are 4 cells under a header of 5"),
        (CLEAN.replace("4e3", '"4e3'), "row 3: there are 3 cells"),
        (CLEAN.replace(",1\n", ',"1\n'), "row 3: a quotation mark is never closed"),
        ("uav,a,y\n" + "1,0.5,sit\n1,0.5,walk\n" * 2 + "1,0.5,NaN\n", "missing name, 'NaN', in .*row 6"),
        ("uav,a,y\n1,0.5,0.5\nNA,0.5,1\n", "missing name, 'NA', in .*row 3"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "first line that names its columns"),
        (CLEAN + "Total,4.625,4003,-6.25\n", "summary row"),
        (CLEAN + "Source: our flights\n", "row 5"),
        (CLEAN.replace("a,b", "a,a"), 'two columns named "a"'),
        (",uav,a,y\n0,1,2,3\n", "row index"),
        (CLEAN.replace(",y", ",yy"), 'column "y".*Did you mean "yy"'),
        (CLEAN.replace("0.25", "n/a"), '"n/a" in the column "y" is not a plain number'),
        ("uav,a,y\n1,0.5,0\n1,0.7,1\n", "data.task must be"),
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
    by_device = load(tmp_path, "row;uav;y\n" + rows, task="regression", **settings)
    devices = {row: device for device, share in enumerate(by_device.shares) for row in share}
    as_classes = {"target": "uav", "task": "classification", "device_column": None, "devices": 1}
    by_class = load(tmp_path, "row;uav;y\n" + rows, test_path=tmp_path / "table.csv", **as_classes | settings)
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
        (["N/A", "Nan", "none"], [0, 1, 2]),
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
    with pytest.raises(airfed.InputError, match=r"row 3, and .* row 2.*data\.alike_names") as error:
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

    table = written(tmp_path, "uav,x,y\n" + rows, task="classification", alike_names=alike_names)

    assert _OldFolder.load_data(table).digest == digest


def test_the_rows_that_are_held_out_are_those_of_release_0_1_0(tmp_path):
    rows = "".join(f"{row % 3},{row},0\n" for row in range(20))

    dataset = load(tmp_path, "uav,x,y\n" + rows, test_share=0.3, task="regression")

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
    dataset = load(tmp_path, content, target=target, device_column=None, devices=1, task="regression")

    assert dataset.train.targets.tolist() == targets


def test_an_unnamed_column_never_replaces_a_named_one(tmp_path):
    with pytest.raises(airfed.InputError, match="two columns named"):
        load(tmp_path, "Unnamed: 2,,uav,y\n1,2,3,4\n", features=["Unnamed: 2"])


def test_a_fault_far_down_a_table_is_named_by_its_row(tmp_path):
    rows = ['"two\nlines",1,2', "", *["a,1,2"] * 40_000, "a,x,2"]

    with pytest.raises(airfed.InputError, match='row 40005: "x"'):
        load(tmp_path, "Title\nuav,a,y\n" + "\n".join(rows))


def test_a_column_gives_no_more_devices_than_the_setting_may(tmp_path):
    content = "uav,x,y\n" + "".join(f"{device},1,2.5\n" for device in range(10_000))

    assert len(load(tmp_path, content + "0.0,1,2\n").shares) == 10_000
    with pytest.raises(airfed.InputError, match="names 10,001 devices, past the limit of 10,000"):
        load(tmp_path, content + "10000,1,2\n")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("uav,x,y\n" + "1,2,3\n" * 20_000, "60,003 values"),
        ("y,uav" + ",1" * 50_000 + "\n1,1" + ",1" * 50_000, "100,004 values"),
    ],
    ids=["rows", "columns"],
)
def test_a_table_that_would_not_fit_in_memory_is_refused(tmp_path, monkeypatch, content, words):
    monkeypatch.setattr(memory, "NEVER_REFUSED", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**6)

    with pytest.raises(airfed.InputError, match=f"{words}.*GB of memory"):
        load(tmp_path, content)


FRAME = pd.DataFrame(
    {
        "uav": [10, 2, 2] * 4,
        "gain": np.random.default_rng(0).normal(size=12) * 10.0 ** np.arange(-6, 6),
        "hops": np.arange(12),
        "y": ["walk", "sit"] * 6,
    }
)


def table(path, **settings):
    return Table(**{"path": path, "target": "y", "device_column": "uav"} | settings).load()


@pytest.mark.parametrize(
    "name", ["t.csv", "t.csv.gz", "t.CSV.GZ", "t.csv.bz2", "t.csv.xz", "t.zip", "t.parquet"]
)
def test_every_format_gives_the_frames_own_bits(name):
    (FRAME.to_parquet if name.endswith("parquet") else FRAME.to_csv)(name, index=False)

    dataset = table(name, test_path=name)

    assert dataset.train.inputs.tolist() == FRAME[["gain", "hops"]].to_numpy().tolist()
    assert dataset.test.targets.tolist() == [1, 0] * 6
    assert dataset.shares[1].tolist() == [0, 3, 6, 9]


def test_the_types_and_the_index_of_a_parquet_file_change_nothing():
    FRAME.assign(up=FRAME.hops % 2 == 1).to_csv("t.csv", index=False)
    typed = FRAME.assign(up=FRAME.hops % 2 == 1).astype({"y": "category", "hops": "Int16", "uav": "float32"})
    typed.set_axis(range(24, 0, -2)).to_parquet("shuffled.parquet")
    typed.rename_axis("row").to_parquet("indexed.parquet")

    assert table("shuffled.parquet").digest == table("indexed.parquet").digest == table("t.csv").digest


@pytest.mark.parametrize(
    ("hops", "words"),
    [
        (pd.array([1, None] * 6), 'row 2: "<NA>" in the column "hops" is missing'),
        ([1, np.inf] * 6, 'row 2: "inf" in the column "hops"'),
        ([b"\xff"] * 12, 'in the column "hops" is not a plain number'),
        ([[1, 2]] * 12, 'in the column "hops" is not a plain number'),
        (pd.date_range("2020", periods=12), 'in the column "hops" is not a plain number'),
        (pd.to_timedelta(range(12), "s"), 'in the column "hops" is not a plain number'),
    ],
)
def test_a_parquet_column_that_holds_no_numbers_is_named(hops, words):
    FRAME.assign(hops=hops).to_parquet("t.parquet")

    with pytest.raises(airfed.InputError, match=words):
        table("t.parquet")
    assert table("t.parquet", features=["gain"]).input_shape == (1,)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip", "t.parquet"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    (FRAME.to_parquet if name.endswith("parquet") else FRAME.to_csv)(name, index=False)
    whole = (tmp_path / name).read_bytes()

    for damaged in (whole[:-30], b"<html>"):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(airfed.InputError, match=f"{name} cannot be read as a table"):
            table(name)


def test_a_test_file_is_matched_by_its_columns_names_and_shares_the_classes():
    FRAME.to_csv("train.csv", index=False)
    walks = FRAME[FRAME.y == "walk"]
    walks[["y", "hops", "gain"]].rename(columns=str.upper).to_csv(
        "test.csv", sep=";", decimal=",", index=False
    )

    dataset = table("train.csv", test_path="test.csv")

    assert (len(dataset.train), dataset.test.targets.tolist()) == (12, [1] * 6)
    assert dataset.test.inputs.tolist() == walks[["gain", "hops"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (FRAME.assign(y=FRAME.hops % 2), 'class "sit" only in the training set, and "0" only in the test'),
        (FRAME.rename(columns={"hops": "jumps"}), 'test.csv has no column "hops"'),
        (FRAME.replace("sit", "sit."), r"'sit\.' in .*test.csv, row 3, and 'sit' in .*train.csv, row 3"),
    ],
)
def test_a_test_file_that_does_not_match_is_refused(test, words):
    FRAME.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)

    with pytest.raises(airfed.InputError, match=words):
        table("train.csv", test_path="test.csv")


def with_test_file(test, train=FRAME, **settings):
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    return table("train.csv", test_path="test.csv", **settings)


@pytest.mark.parametrize(
    ("column", "owners"),
    [
        ({"uav": [2, 10, 10, 2]}, [0, 1, 1, 0]),
        ({"UAV": [10.0] * 4}, [1] * 4),
        ({"uav": [2, 10, 5, 2]}, None),
    ],
)
def test_a_test_file_gives_each_device_its_own_rows_unless_it_names_a_stranger(column, owners):
    unowned = FRAME[:4].drop(columns="uav")
    pooled = with_test_file(unowned)

    dataset = with_test_file(unowned.assign(**column))

    assert pooled.test_owners is None
    assert (None if dataset.test_owners is None else dataset.test_owners.tolist()) == owners
    assert dataset.digest == pooled.digest
    assert (dataset.full_digest == pooled.full_digest) == (owners is None)


def test_a_test_files_spelling_of_a_device_is_questioned_and_renumbers_none():
    train = FRAME.assign(uav=["uav 10", "uav 2", "uav 2"] * 4)
    test = FRAME[:2].assign(uav=["uav10", "uav 2"])

    with pytest.raises(airfed.InputError, match=r"'uav10' in .*test.csv, row 2, and 'uav 10' in .*train.csv"):
        with_test_file(test, train)
    assert with_test_file(test, train, alike_names="same").test_owners.tolist() == [1, 0]


def test_the_devices_of_a_test_file_are_scored_with_equal_weights():
    pd.DataFrame({"uav": ["a", "b"] * 2, "x": [1, 2, 3, 4], "y": 0}).to_csv("train.csv", index=False)
    pd.DataFrame({"uav": list("baaa"), "x": 0, "y": [3, 1, 1, 1]}).to_csv("test.csv", index=False)
    data = {"kind": "table", "path": "train.csv", "test_path": "test.csv", "device_column": "uav"}
    experiment = {"rounds": 1, "data": data | {"target": "y", "task": "regression"}, "link": "ideal"}
    changes = {"model": {"kind": "linear", "intercept": False}, "metrics": ["device_loss"]}

    [run] = airfed.run(experiment, changes, out="out", progress=False).runs

    # Every prediction is 0, so the squared errors are 9 on one device and 1, 1, 1 on the other.
    assert run.final["device_loss"] / run.final["test_loss"] == pytest.approx((9 + 1) / 2 / (12 / 4))


def test_a_run_is_named_by_the_content_of_its_test_file():
    def folder_of(name, rows):
        FRAME[:rows].to_csv(name, index=False)
        data = {"kind": "table", "path": "a.csv", "test_path": name, "target": "y", "devices": 2}
        experiment = {"rounds": 1, "data": data | {"standardise": True}, "model": "linear", "link": "ideal"}
        return airfed.run(experiment, out="out", progress=False).runs[0].folder

    assert folder_of("a.csv", 12) == folder_of("b.csv", 12) != folder_of("b.csv", 11)
    assert {
        len(run.dataset().test) for run in airfed.load_results("out").runs if run._data.test_samples == 11
    } == {11}


def test_labels_in_a_table_are_names_so_one_to_six_are_six_classes(tmp_path):
    rows = "".join(f"a,{row},{row % 6 + 1}\n" for row in range(30))

    assert load(tmp_path, "uav,x,y\n" + rows, task="classification").classes == 6


def test_a_link_with_gaussian_updates_needs_no_model_that_fits_the_table():
    FRAME.to_csv("t.csv", index=False)
    data = {"kind": "table", "path": "t.csv", "target": "y", "devices": 3}
    link = {"kind": "broadband", "max_power": "0 dBm"}

    def error_with(data):
        experiment = {"data": data, "link": link}
        return airfed.measure_link(experiment, symbols=5, updates="gaussian", progress=False)[
            "aggregation_error"
        ][0]

    assert error_with(data) == error_with({"kind": "mnist-5k", "devices": 3})
