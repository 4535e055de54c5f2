"""Damage from outside is noticed, in any file and at any byte."""

import json
import shutil
import warnings
from pathlib import Path

import pytest
from support import numbers, run_small

import airfed
from airfed.store import versions

FILES = ["manifest.json", "settings.json", "metrics.jsonl", "state-4.safetensors"]


def is_noticed(out):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            airfed.load_results(out).runs[0].weights()
        except airfed.InputError:
            return True
    return False


@pytest.mark.parametrize("name", FILES)
def test_a_flipped_bit_anywhere_is_noticed(name):
    file = run_small().runs[0].folder / name
    whole = file.read_bytes()
    assert not is_noticed("out")

    for position in range(0, len(whole), 3):
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        assert is_noticed("out"), whole[max(0, position - 20) : position + 1]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", ["lost", "from another seed"])
def test_a_lost_or_foreign_file_is_never_built_on(name, harm):
    file = run_small().runs[0].folder / name
    file.unlink()
    if harm != "lost":
        shutil.copyfile(run_small({"seed": 1}, "other").runs[0].folder / name, file)

    with pytest.warns(airfed.AirfedWarning, match="damaged"):
        longer = run_small({"rounds": 7}).runs[0]

    assert numbers(longer) == numbers(run_small({"rounds": 7}, "fresh").runs[0])


def test_a_whole_folder_under_another_runs_name_is_not_taken_for_it():
    first, second = run_small({"sweep.seed": [0, 1]}).runs
    expected = numbers(first)
    shutil.copytree(second.folder, first.folder, dirs_exist_ok=True)

    with pytest.warns(airfed.AirfedWarning, match="another run"):
        assert numbers(run_small().runs[0]) == expected


@pytest.mark.filterwarnings("ignore:.*state-4.safetensors is missing")
def test_a_run_without_its_model_stays_in_its_series_when_a_longer_one_begins():
    first, _ = run_small({"sweep.seed": [0, 1]}).runs
    (first.folder / "state-4.safetensors").unlink()

    run_small({"rounds": 8})

    assert list(airfed.load_results("out").table()["seeds"]) == [2, 1]


def test_a_report_names_the_run_that_it_leaves_out():
    lost, _ = run_small({"sweep.seed": [0, 1]}).runs
    (lost.folder / "manifest.json").unlink()

    with pytest.warns(airfed.AirfedWarning, match=f"{lost.folder.name} is damaged: manifest.json is missing"):
        assert len(airfed.load_results("out").runs) == 1


@pytest.mark.filterwarnings("error")
def test_windows_line_endings_and_a_formatted_manifest_are_no_damage():
    folder = run_small().runs[0].folder
    metrics, manifest = folder / "metrics.jsonl", folder / "manifest.json"
    metrics.write_bytes(metrics.read_bytes().replace(b"\n", b"\r\n"))
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), indent=2))

    longer = run_small({"rounds": 7}).runs[0]

    assert numbers(longer) == numbers(run_small({"rounds": 7}, "fresh").runs[0])
    assert not Path("out/damaged").exists()


def test_a_run_from_other_library_versions_is_reused_with_a_note(monkeypatch):
    today = versions.versions()
    with monkeypatch.context() as patch:
        patch.setitem(today, "torch", "1.0")
        first = run_small().runs[0]

    with pytest.warns(airfed.AirfedWarning, match=r"torch 1\.0 \(now "):
        again = run_small().runs[0]

    assert again.rows == first.rows and "torch 1.0" in again.notes[-1]
