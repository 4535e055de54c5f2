"""A stored run is reused only while the files that its plug-ins read are unchanged."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import interrupted, numbers, run_small

import airfed

READERS = {
    "in a round": "def link(updates, weights, round_):\n"
    "    return float(open('gain.txt').read()) * weights @ updates",
    "by a library": "import numpy\ndef link(updates, weights, round_):\n"
    "    return float(numpy.loadtxt('gain.txt')) * weights @ updates",
    "by pandas": "import pandas\ndef link(updates, weights, round_):\n"
    "    return float(pandas.read_csv('gain.txt', header=None).iloc[0, 0]) * weights @ updates",
    "in a thread": "import pathlib\nfrom concurrent.futures import ThreadPoolExecutor\n"
    "def link(updates, weights, round_):\n    with ThreadPoolExecutor() as pool:\n"
    "        return float(pool.submit(pathlib.Path('gain.txt').read_text).result()) * weights @ updates",
    "at import": "GAIN = float(open('gain.txt').read())\n"
    "def link(updates, weights, round_):\n    return GAIN * weights @ updates",
    "in a late round": "def link(updates, weights, round_):\n"
    "    return (float(open('gain.txt').read()) if round_.index == 3 else 1) * weights @ updates",
}


def train(gain=None, out="out", **changes):
    if gain is not None:
        Path("gain.txt").write_text(str(gain))
    return run_small({"link": "mine:link"} | changes, out).runs


@pytest.mark.parametrize("reader", READERS)
def test_an_edited_file_gives_a_new_run_and_the_old_content_finds_the_old_one(reader):
    Path("mine.py").write_text(READERS[reader])
    [first] = train(1.0)

    [edited] = train(0.5)

    assert numbers(edited) == numbers(train(out="fresh")[0]) != numbers(first)
    assert train(1.0)[0].rows == first.rows


def test_a_longer_run_does_not_continue_from_another_content():
    Path("mine.py").write_text(READERS["in a round"])
    train(1.0)

    assert numbers(train(0.5, rounds=6)[0]) == numbers(train(out="fresh", rounds=6)[0])


def test_seeds_that_read_different_contents_are_not_pooled():
    Path("mine.py").write_text(READERS["in a round"])
    train(1.0, **{"sweep.seed": [0, 1]})
    train(0.5, **{"sweep.seed": [2]})

    table = airfed.load_results("out").table()

    assert sorted(table["seeds"]) == [1, 2] and table["series"].is_unique


def test_a_file_that_appears_later_gives_a_new_run():
    Path("mine.py").write_text(
        "def link(updates, weights, round_):\n"
        "    try:\n        gain = float(open('gain.txt').read())\n"
        "    except FileNotFoundError:\n        gain = 1\n"
        "    return gain * weights @ updates"
    )

    assert numbers(train()[0]) != numbers(train(0.5)[0])


@pytest.mark.parametrize(
    ("gain", "file", "content"),
    [
        ("open(max(glob.glob('gain*.txt'))).read()", "gain2.txt", "0.5"),
        ("max(pathlib.Path().glob('gain*.txt')).read_text()", "gain2.txt", "0.5"),
        ("runpy.run_path('gain.py')['GAIN']", "gain.py", "GAIN = 0.5"),
        ("made_once(pathlib.Path('table.txt'))", "table.txt", "0.5"),
    ],
)
def test_other_ways_to_read_a_file_count_too(gain, file, content):
    Path("gain.py").write_text("GAIN = 1")
    Path("mine.py").write_text(
        "import glob, pathlib, runpy\n"
        "def made_once(path):\n    path.exists() or path.write_text('1')\n    return path.read_text()\n"
        f"def link(updates, weights, round_):\n    return float({gain}) * weights @ updates"
    )
    [first] = train(1.0)
    assert train()[0].rows == first.rows

    Path(file).write_text(content)

    assert numbers(train()[0]) == numbers(train(out="fresh")[0]) != numbers(first)


def test_an_interrupted_command_does_not_bring_back_the_runs_of_an_old_content():
    Path("mine.py").write_text(READERS["in a round"])
    changes = {"link": "mine:link", "cases": {"Mine": {}}}
    train(1.0, **changes)
    [edited] = train(0.5, **changes)

    interrupted(changes | {"seed": 1})

    in_case = [run for run in airfed.load_results("out").runs if run.case and run.status == "completed"]
    assert [run.folder for run in in_case] == [edited.folder]


def test_scratch_files_do_not_count():
    Path("mine.py").write_text(
        "import pathlib, tempfile\ndef link(updates, weights, round_):\n"
        "    with tempfile.TemporaryDirectory() as folder:\n"
        "        for path in (pathlib.Path(folder, 'once'), pathlib.Path('again.txt')):\n"
        "            path.write_text(str(round_.index))\n            path.read_text()\n"
        "    return weights @ updates"
    )

    assert train()[0].rows == train()[0].rows


def test_a_log_that_a_plugin_writes_does_not_count():
    Path("mine.py").write_text(
        "def link(updates, weights, round_):\n"
        "    with open('log.txt', 'a') as log:\n        log.write('round')\n"
        "    return weights @ updates"
    )

    assert train()[0].rows == train()[0].rows


def test_a_file_that_a_worker_process_reads_counts_and_moves_with_its_project(tmp_path, monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    np.save("gain.npy", 1.0)
    Path("mine.py").write_text(
        "import numpy\ndef link(updates, weights, round_):\n"
        "    return float(numpy.load('gain.npy')) * weights @ updates"
    )
    changes = {"link": "mine:link", "sweep.seed": [0, 1]}
    first = run_small(changes, workers=2).runs

    monkeypatch.chdir(shutil.copytree(tmp_path / "here", tmp_path / "there"))

    assert [run.rows for run in run_small(changes).runs] == [run.rows for run in first]
    np.save("gain.npy", 0.5)
    assert run_small(changes).runs[0].final != first[0].final
