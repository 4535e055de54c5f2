"""The store that release 0.1.0 wrote opens whole, is reused, goes on and takes new seeds."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import CASES

import airfed

RELEASE = Path(__file__).parent / "release-0.1.0"
COMMANDS = json.loads((RELEASE / "commands.json").read_text())
FOLDERS = json.loads((RELEASE / "folders.json").read_text())
STORED = json.loads((RELEASE / "stored-runs.json").read_text())

same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the store was written by 3.11")
PLUGINS = pytest.param("plug-ins", marks=same_bytecode)


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(CASES, tmp_path / "cases")
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "compatibility/release"))


def run(command, out="store", **changes):
    experiment, overrides = COMMANDS[command]
    return airfed.run(experiment, overrides | changes, out=out, progress=False)


def stored_files():
    return {path: path.read_bytes() for path in Path("store/runs").glob("[!.]*/*")}


def assert_same_course(one, other):
    assert (one.status, one.rounds) == (other.status, other.rounds)
    for row, expected in zip(one.rows, other.rows, strict=True):
        assert row.keys() == expected.keys()
        assert all(row[key] == pytest.approx(expected[key], rel=1e-4) for key in row.keys() - {"seconds"})


def test_every_run_opens_whole_and_nothing_is_written():
    before = stored_files()

    results = airfed.load_results("store")

    assert {one.folder.name for one in results.runs} == STORED.keys()
    for one in results.runs:
        weights = {name: array.ravel().tolist() for name, array in one.weights().items()}
        opened = {"point": one.point, "status": one.status, "rounds": one.rounds, "final": one.final}
        assert opened | {"weights": weights} == STORED[one.folder.name]
    assert results.write_report().exists() and stored_files() == before


@pytest.mark.parametrize("command", ["memory", "shorter", "diverged", "channel file", "swarm", PLUGINS])
def test_a_stored_run_is_reused(command):
    stored = {one.folder.name: one.rows for one in airfed.load_results("store").runs}

    again = run(command).runs

    assert [(one.folder.name, one.rows) for one in again] == [
        (name, stored[name]) for name in FOLDERS[command]
    ]
    assert len(airfed.load_results("store").runs) == len(stored)


@pytest.mark.parametrize("command", ["memory", "channel file", "swarm", PLUGINS])
def test_a_stored_run_goes_on_as_a_fresh_one_would(command):
    seconds = [row["seconds"] for row in run(command).runs[0].rows]

    longer = run(command, rounds=10).runs[0]

    assert [row["seconds"] for row in longer.rows[:6]] == seconds
    assert_same_course(longer, run(command, "fresh", rounds=10).runs[0])


@pytest.mark.parametrize(("threshold", "rounds", "done"), [(0.1, 6, 2), (0.2, 12, 9)])
def test_an_interrupted_run_goes_on_from_its_checkpoint(threshold, rounds, done):
    changes = {"link.threshold": threshold, "rounds": rounds}
    before = stored_files()

    resumed = run("shorter", **changes).runs[0]

    lines = before[Path("store/runs", resumed.folder.name, "metrics.jsonl")].splitlines()
    assert [row["seconds"] for row in resumed.rows[:done]] == [json.loads(line)["seconds"] for line in lines]
    assert_same_course(resumed, run("shorter", "fresh", **changes).runs[0])


@pytest.mark.parametrize("command", ["memory", "swarm", PLUGINS])
def test_a_new_seed_joins_the_stored_ones(command):
    series = len(airfed.load_results("store").table())

    run(command, **{"sweep.seed": [2]})

    table = airfed.load_results("store").table()
    assert len(table) == series and list(table["seeds"]).count(3) == 1
