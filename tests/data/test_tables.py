import numpy as np
import pytest

import airfed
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
        (CLEAN.replace(",y", ",Y"), 'column "y"'),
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
