"""The store that release 0.1.0 wrote opens whole, is reused, goes on and takes new seeds."""

import json
import shutil
from pathlib import Path

import pytest
from support import CASES, assert_same_course, same_bytecode
from surface import halving

import airfed

RELEASE = Path(__file__).parent / "release-0.1.0"
COMMANDS = json.loads((RELEASE / "commands.json").read_text())
FOLDERS = json.loads((RELEASE / "folders.json").read_text())
STORED = json.loads((RELEASE / "stored-runs.json").read_text())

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


@pytest.mark.usefixtures("quick_report")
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


@pytest.mark.parametrize("command", ["memory", "channel file", "swarm", PLUGINS])
def test_a_new_seed_joins_the_stored_ones(command):
    series = len(airfed.load_results("store").table())

    run(command, **{"sweep.seed": [2]})

    table = airfed.load_results("store").table()
    assert len(table) == series and list(table["seeds"]).count(3) == 1


CORRECTED = ["random rule", "no noise", "shared band"]
UNSOUND = ["drawing rule", "drawing link", "configured model"]


def older_folders():
    return {one.folder.name for one in airfed.load_results("store").runs if one.older}


def test_the_runs_that_a_correction_outdates_are_marked():
    assert older_folders() == {name for command in [*CORRECTED, "object"] for name in FOLDERS[command]}


@pytest.mark.parametrize("command", CORRECTED + [pytest.param(name, marks=same_bytecode) for name in UNSOUND])
def test_an_outdated_run_is_neither_reused_nor_pooled(command):
    before = stored_files()
    series = len(airfed.load_results("store").table())

    again = run(command, **{"sweep.seed": [0, 1]}).runs

    assert again[0].folder.name not in FOLDERS[command] and again[0].status == "completed"
    assert set(FOLDERS[command]) <= older_folders()
    assert len(airfed.load_results("store").table()) == series + 1
    assert before.items() <= stored_files().items()


def test_the_run_of_an_object_is_trained_anew():
    again = airfed.run("radio.toml", {"link": halving}, out="store", progress=False).runs[0]

    assert again.folder.name not in FOLDERS["object"]
    assert again.final == pytest.approx(STORED[FOLDERS["object"][0]]["final"])


@same_bytecode
def test_a_plugin_that_has_found_its_old_runs_keeps_them_through_a_comment_and_not_through_an_edit():
    first = run("plug-ins").runs[0]
    source = Path("mine.py").read_text()

    Path("mine.py").write_text("# Reviewed.\n" + source)
    assert run("plug-ins").runs[0].rows == first.rows
    Path("mine.py").write_text(source.replace("argmin", "argmax"))
    assert run("plug-ins").runs[0].final != first.final


@pytest.mark.filterwarnings("ignore::airfed.AirfedWarning")
def test_settings_that_came_later_do_not_tell_an_old_run_from_a_new_one():
    Path("mine.py").write_text(Path("mine.py").read_text().replace("argmin", "argmax"))
    run("plug-ins")

    labels = airfed.load_results("store").table()["series"]

    assert labels.is_unique and not labels.str.contains("sgd|scheduling|sparsify|sounding").any()


def test_a_doubled_line_is_noticed_without_a_checksum():
    metrics = Path("store/runs", FOLDERS["memory"][0], "metrics.jsonl")
    lines = metrics.read_bytes().splitlines(keepends=True)
    metrics.write_bytes(b"".join(lines[:2] + lines[1:]))

    with pytest.warns(airfed.AirfedWarning, match="not in order"):
        again = run("memory").runs[0]

    assert [row["round"] for row in again.rows] == [1, 2, 3, 4, 5, 6]


@same_bytecode
@pytest.mark.parametrize("content", ["", "..", FOLDERS["memory"][0]])
def test_a_damaged_pointer_to_a_former_name_does_no_harm(content):
    first = run("plug-ins").runs[0]
    for pointer in Path("store/runs/.former-names").iterdir():
        pointer.write_text(content)

    assert run("plug-ins").runs[0].rows == first.rows
    assert len(airfed.load_results("store").runs) == len(STORED)
