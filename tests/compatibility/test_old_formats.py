"""Stores of formats 1 and 2 open whole. Their runs are never reused, pooled with new ones or rewritten."""

import json
import shutil
from pathlib import Path

import format_2
import pytest
from support import CASES, change_default

import airfed
from airfed.experiments.experiment import DATA
from airfed.models.catalogue import MODELS
from airfed.schemes.catalogue import LINKS

HERE = Path(__file__).parent
FIXTURES = {"0.1.0": HERE / "release-0.1.0", "0.2.0": HERE / "format-2"}


def fixture(release, name):
    return json.loads((FIXTURES[release] / name).read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(CASES, tmp_path / "cases")
    monkeypatch.chdir(shutil.copytree(FIXTURES["0.1.0"], tmp_path / "compatibility/release"))
    Path("store").rename("0.1.0")
    shutil.copytree(FIXTURES["0.2.0"] / "store", "0.2.0")
    shutil.copytree(FIXTURES["0.2.0"] / "cases", "compared")


def run_again(release, command, **changes):
    commands = fixture(release, "commands.json") if release == "0.1.0" else format_2.COMMANDS
    experiment, overrides = commands[command]
    return airfed.run(experiment, overrides | changes, out=release, progress=False).runs


def stored_files(out):
    return {path: path.read_bytes() for path in Path(out, "runs").rglob("*") if path.is_file()}


def test_every_run_of_format_1_opens_whole():
    opened = {
        run.folder.name: {
            "point": run.point,
            "status": run.status,
            "rounds": run.rounds,
            "final": run.final,
            "weights": {name: array.ravel().tolist() for name, array in run.weights().items()},
        }
        for run in airfed.load_results("0.1.0").runs
    }

    assert opened == fixture("0.1.0", "stored-runs.json")


def test_every_run_of_format_2_opens_whole():
    assert format_2.opened("0.2.0") == fixture("0.2.0", "stored-runs.json")


@pytest.mark.usefixtures("quick_report")
@pytest.mark.parametrize("release", FIXTURES)
def test_old_runs_are_labelled_with_their_release_and_a_report_leaves_them_as_they_are(release):
    before = stored_files(release)

    results = airfed.load_results(release)

    assert {(run.older, run.release) for run in results.runs} == {(True, release)}
    assert results.table()["series"].str.contains(f"airfed {release}").all()
    assert f"airfed {release}" in results.write_report().read_text()
    assert before.items() <= stored_files(release).items()


@pytest.mark.parametrize("release", FIXTURES)
def test_the_seeds_of_an_old_series_stay_one_series(release):
    seeds = list(airfed.load_results(release).table()["seeds"])

    assert max(seeds) == 2


@pytest.mark.parametrize("release", FIXTURES)
@pytest.mark.parametrize("changes", [{}, {"rounds": 8}, {"sweep.seed": [2]}])
def test_an_old_run_is_not_reused_continued_or_pooled(release, changes):
    before, old = stored_files(release), airfed.load_results(release)

    new = run_again(release, "memory", **changes)

    old_timings = {row["seconds"] for run in old.runs for row in run.rows}
    assert not old_timings & {row["seconds"] for run in new for row in run.rows}
    assert before.items() <= stored_files(release).items()
    seeds = airfed.load_results(release).table()["seeds"]
    assert sorted(seeds) == sorted([*old.table()["seeds"], len(new)])


def test_an_old_run_gives_its_model():
    run = next(run for run in airfed.load_results("0.1.0").runs if run.settings["model"]["kind"] == "linear")

    state = run.model().state_dict()

    assert all((state[name].numpy() == array).all() for name, array in run.weights().items())


def test_the_runs_of_format_1_have_their_networks_order():
    orders = {tuple(run.weights()) for run in airfed.load_results("0.1.0").runs}

    assert orders == {("1.weight",), ("1.weight", "1.bias"), ("0.weight", "0.bias", "2.weight", "2.bias")}


def test_an_old_run_that_diverged_tells_its_classes_by_its_last_layer():
    run = next(run for run in airfed.load_results("0.1.0").runs if "test_accuracy" in run.final)
    manifest = run.folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"status": "diverged"}))

    diverged = [one for one in airfed.load_results("0.1.0").runs if one.folder == run.folder]

    table = airfed.Results(diverged, Path()).table()
    assert table["accuracy_with_diverged_as_chance"][0] == 1 / run.dataset().classes


def test_a_doubled_line_is_noticed_without_a_checksum():
    metrics = Path("0.1.0/runs", fixture("0.1.0", "folders.json")["memory"][0], "metrics.jsonl")
    lines = metrics.read_bytes().splitlines(keepends=True)
    metrics.write_bytes(b"".join(lines[:2] + lines[1:]))

    with pytest.warns(airfed.AirfedWarning, match="not in order"):
        runs = airfed.load_results("0.1.0").runs

    assert metrics.parent.name not in [run.folder.name for run in runs]


@pytest.mark.usefixtures("quick_report")
def test_the_cases_the_figures_and_the_search_of_format_2_open_whole():
    before = stored_files("compared")

    comparison, search = format_2.concluded("compared")

    stored_comparison, stored_search = fixture("0.2.0", "conclusions.json")
    # Intervals and verdicts are computed anew from the stored values.
    for column in ("case", "seeds", "difference"):
        assert [row[column] for row in comparison] == [row[column] for row in stored_comparison]
    for column in ("case", "by_seed"):
        assert [row[column] for row in search] == [row[column] for row in stored_search]
    assert "figures/gap.pdf" in airfed.load_results("compared").write_report().read_text()
    assert before.items() <= stored_files("compared").items()


def test_the_verdicts_of_format_2_are_labelled_with_their_release():
    found = airfed.load_search("compared")

    lines = [*found.verdict().splitlines(), *found.table(as_text=True)["Case"]]
    lines += airfed.load_results("compared").verdict().splitlines()

    assert all("(airfed 0.2.0)" in text for text in [*lines, found.latex()])


def test_the_cases_of_format_2_can_be_named_after_a_new_command():
    expected = airfed.load_results("compared").compare()

    airfed.run(format_2.COMPARED, out="compared", progress=False)

    assert not any(run.older for run in airfed.load_results("compared").runs if run.case)
    assert airfed.load_results("compared/runs/.layout.json").compare().equals(expected)


@pytest.mark.filterwarnings("ignore:The code of")
@pytest.mark.parametrize("release", FIXTURES)
def test_old_runs_keep_the_settings_that_they_had_after_defaults_have_changed(release, monkeypatch):
    def opened():
        runs = airfed.load_results(release).runs
        rebuilt = [run for run in runs if run.settings["data"]["kind"] != "arrays"]
        splits = [[list(share) for share in run.dataset().shares] for run in rebuilt]
        assert rebuilt
        return [run.settings for run in runs], splits, [repr(run.model()) for run in rebuilt]

    before = opened()

    change_default(monkeypatch, DATA, "table", "test_share", 0.5)
    change_default(monkeypatch, DATA, "table", "partition", "shards")
    change_default(monkeypatch, MODELS, "linear", "intercept", False)
    change_default(monkeypatch, LINKS, "error-feedback", "threshold", 0.5)

    assert opened() == before
