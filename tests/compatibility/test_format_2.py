"""A store of format 2 opens whole, is reused, goes on and takes new seeds."""

import json
import shutil

import pytest
from format_2 import COMMANDS, HERE, concluded, opened, run
from support import assert_same_course, same_bytecode

import airfed

STORED = json.loads((HERE / "format-2/stored-runs.json").read_text())
ALL = [pytest.param(name, marks=[same_bytecode] if name == "plug-ins" else []) for name in COMMANDS]


@pytest.fixture(autouse=True)
def a_copy():
    shutil.copytree(HERE / "format-2/store", "store")


def test_every_run_opens_whole():
    assert opened("store") == STORED


@pytest.mark.parametrize("command", ALL)
def test_a_stored_run_is_reused_and_goes_on_as_a_fresh_one_would(command):
    first = run(command, "store")[0]
    assert first.rows == STORED[first.folder.name]["rows"]

    longer = run(command, "store", rounds=8)[0]

    assert longer.rows[: first.rounds] == first.rows
    assert_same_course(longer, run(command, "fresh", rounds=8)[0])


def test_a_new_seed_joins_the_stored_ones():
    run("memory", "store", **{"sweep.seed": [2]})

    assert sorted(airfed.load_results("store").table()["seeds"]) == [1, 1, 1, 1, 3]


@pytest.mark.usefixtures("quick_report")
def test_the_cases_the_figures_and_the_search_of_a_folder_open_whole():
    shutil.copytree(HERE / "format-2/cases", "cases")

    stored = json.loads((HERE / "format-2/conclusions.json").read_text())
    for found, expected in zip(concluded("cases"), stored, strict=True):
        # Later releases add columns.
        assert [{key: row[key] for key in expected[0]} for row in found] == expected
    assert "figures/gap.pdf" in airfed.load_results("cases").write_report().read_text()
