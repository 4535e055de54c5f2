"""Output folders can be copied, merged and shared."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import CASES, SMALL, interrupted, numbers, run_small

import airfed
from airfed.store.reading import read_runs

TWO_CASES = {"Radio": {}, "Ideal": {"link": "ideal"}}
SEARCH = {"lowest": "link.max_power", "values": ["-60 dBm", "0 dBm"], "target": 1e6}

commands = st.tuples(
    st.sampled_from(["run", "run", "interrupt", "search"]),
    st.fixed_dictionaries(
        {
            "rounds": st.integers(2, 4),
            "sweep.seed": st.lists(st.integers(0, 1), min_size=1, unique=True),
            "link.max_power": st.sampled_from(["0 dBm", "1 mW", "-60 dBm"]),
        }
    ),
)


def fill(out, some_commands):
    for command, changes in some_commands:
        if command == "interrupt":
            interrupted(changes, out)
        elif command == "search":
            changes = {key: value for key, value in changes.items() if key != "link.max_power"}
            airfed.search(SMALL | {"search": SEARCH}, changes, out=out, progress=False)
        else:
            run_small(changes, out)


def finished(out):
    """Return the numbers of each finished run, and whether a command other than a search asked for it."""
    runs = [run for run in read_runs(Path(out)) if run.status != "unfinished"]
    found = {run.folder.name: numbers(run) for run in runs}
    return found, {run.folder.name for run in runs if not run._by_search}


def copy_keeping(source, target):
    if not Path(target).exists():
        shutil.copy(source, target)


def merge(source, target, copy=shutil.copy):
    """As a file manager or `cp -r theirs/* mine` does, which leave hidden files out."""
    shutil.copytree(
        source, target, ignore=shutil.ignore_patterns(".*"), copy_function=copy, dirs_exist_ok=True
    )


ONE_SEED = {"sweep.seed": [0], "link.max_power": "0 dBm"}


@settings(max_examples=15)
@given(*[st.lists(commands, min_size=1, max_size=2)] * 2, st.sampled_from([shutil.copy, copy_keeping]))
@example([("run", ONE_SEED | {"rounds": 4})], [("run", ONE_SEED | {"rounds": 2})], shutil.copy)
@example([("run", ONE_SEED | {"rounds": 4})], [("interrupt", ONE_SEED | {"rounds": 4})], shutil.copy)
@example([("interrupt", ONE_SEED | {"rounds": 4})], [("run", ONE_SEED | {"rounds": 4})], copy_keeping)
@example([("run", ONE_SEED | {"rounds": 2})], [("search", ONE_SEED | {"rounds": 2})], shutil.copy)
@pytest.mark.filterwarnings("ignore:.*the bottom of the range")
@pytest.mark.filterwarnings("ignore:.*no run met the target")
def test_folders_that_are_merged_by_copying_lose_no_finished_run(mine, theirs, copy):
    with tempfile.TemporaryDirectory() as root:
        here, there = Path(root, "mine"), Path(root, "theirs")
        fill(here, mine)
        fill(there, theirs)
        (my_runs, my_requests), (their_runs, their_requests) = finished(here), finished(there)

        merge(there, here, copy)

        runs, requests = finished(here)
        assert runs == my_runs | their_runs
        assert requests >= my_requests | their_requests


def test_seeds_from_two_machines_give_the_verdict_of_one_and_are_not_trained_again():
    experiment = {"cases": TWO_CASES}
    run_small(experiment | {"sweep.seed": [0, 1]}, "mine")
    theirs = run_small(experiment | {"sweep.seed": [2, 3]}, "theirs")

    merge("theirs", "mine")

    expected = run_small(experiment | {"sweep.seed": range(4)}, "all").compare()
    assert airfed.load_results("mine").compare().equals(expected)
    again = run_small(experiment | {"sweep.seed": [2, 3]}, "mine")
    assert [run.rows for run in again.runs] == [run.rows for run in theirs.runs]


def test_a_seed_that_was_set_merges_with_seeds_that_were_swept():
    run_small({"cases": TWO_CASES, "sweep.seed": [0, 1]}, "mine")
    run_small({"cases": TWO_CASES, "seed": 2}, "theirs")

    merge("theirs", "mine")

    assert list(airfed.load_results("mine").compare()["seeds"]) == [3]


def test_a_file_that_holds_no_cases_is_refused():
    run_small({"cases": TWO_CASES})
    Path("out/conclusions/notes.json").write_text("{}")

    with pytest.raises(airfed.InputError, match="holds no cases"):
        airfed.load_results("out/conclusions/notes.json")


def test_training_anew_sets_the_other_seeds_aside_too():
    run_small({"sweep.seed": [0, 1, 2]})
    other = run_small({"link": "ideal"})

    fresh = run_small({"seed": 1}, force=True)

    assert {run.folder for run in airfed.load_results("out").runs} == {
        run.folder for run in fresh.runs + other.runs
    }
    assert len(list(Path("out/replaced").iterdir())) == 3


def test_after_different_experiments_were_merged_a_verdict_needs_one_of_them_named():
    seeds = {"sweep.seed": [0, 1]}
    mine = run_small(seeds | {"cases": TWO_CASES}, "mine").compare()
    [my_cases] = Path("mine/conclusions").glob("*.json")
    run_small(seeds | {"cases": dict(reversed(TWO_CASES.items()))}, "theirs")

    merge("theirs", "mine")

    with pytest.raises(airfed.InputError, match=my_cases.name):
        airfed.load_results("mine").compare()
    assert airfed.load_results(my_cases).compare().equals(mine)
    run_small(seeds | {"cases": TWO_CASES}, "mine")
    assert airfed.load_results("mine").compare().equals(mine)


@pytest.mark.filterwarnings("ignore:.*the bottom of the range")
@pytest.mark.filterwarnings("ignore:.*no run met the target")
def test_two_searches_survive_a_merge():
    for out, target in (("mine", 1e6), ("theirs", 1e-9)):
        airfed.search(SMALL | {"search": SEARCH | {"target": target}}, out=out, progress=False)
    expected = {
        file.name: airfed.load_search(file.parents[1]).table()["by_seed"][0]
        for file in Path().glob("*/conclusions/*.json")
    }

    merge("theirs", "mine")

    with pytest.raises(airfed.InputError, match="merged"):
        airfed.load_search("mine")
    files = Path("mine/conclusions").glob("*.json")
    assert {file.name: airfed.load_search(file).table()["by_seed"][0] for file in files} == expected


@pytest.mark.filterwarnings("ignore:Left out")
def test_the_cases_of_an_earlier_command_are_kept():
    expected = run_small({"cases": TWO_CASES, "sweep.seed": [0, 1]}).compare()

    run_small({"cases": {"Other": {"rounds": 1}}})

    [earlier] = Path("out/conclusions/earlier").glob("*.json")
    assert airfed.load_results(earlier).compare().equals(expected)


def test_runs_that_were_copied_without_their_cases_say_so():
    run_small({"cases": TWO_CASES})
    merge("out/runs", "copy/runs")

    with pytest.warns(airfed.AirfedWarning, match="conclusions is missing"):
        assert len(airfed.load_results("copy").runs) == 2


def test_a_missing_baseline_is_refused_and_another_missing_case_is_named():
    cases = TWO_CASES | {"Weak": {"link.max_power": "-40 dBm"}}
    for run in run_small({"cases": cases, "sweep.seed": [0, 1]}).where(case="Radio").runs:
        shutil.rmtree(run.folder)
    results = airfed.load_results("out")

    for conclude in (results.compare, results.write_report):
        with pytest.raises(airfed.InputError, match='baseline "Radio" has no stored run'):
            conclude()
    with pytest.warns(airfed.AirfedWarning, match='"Radio" has no stored run'):
        assert list(results.compare("Ideal")["case"]) == ["Weak"]


@pytest.mark.usefixtures("quick_report")
def test_a_project_holds_no_path_of_its_machine_and_works_after_a_move(tmp_path, monkeypatch):
    project = tmp_path / "alice/project"
    project.mkdir(parents=True)
    shutil.copy(CASES / "swarm.csv", project)
    monkeypatch.chdir(project)
    first = run_small({"data.path": project / "swarm.csv"})
    first.write_report()
    expected = first.runs[0].dataset().train.inputs

    monkeypatch.chdir(tmp_path)
    moved = (tmp_path / "alice").rename("bob")

    for file in filter(Path.is_file, Path(moved, "project/out").rglob("*")):
        assert b"alice" not in file.read_bytes(), file
    [run] = airfed.load_results(moved / "project/out").runs
    assert (run.dataset().train.inputs == expected).all()
