"""From a results folder to a bundle, and from there to another person's verdict."""

import functools
import hashlib
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import CASES, CLASSES, interrupted, numbers, run_small

import airfed
from airfed.bundles import archive
from airfed.store import records

pytestmark = pytest.mark.usefixtures("quick_report")

EXPERIMENT = """\
# Why we chose these values.
rounds = 4
model = "linear"
training = { local_steps = 1, batch_size = "full" }
data = { kind = "table", path = "DATA", target = "y", features = ["x1", "x2"], devices = 4 }  # ours
link = { kind = "over-the-air", max_power = "0 dBm", subcarriers = 2 }
cases = { Plain = {}, "Müller's" = { link.kind = "mine:Scaled" } }
sweep.seed = [0, 1]
search = { lowest = "link.max_power", values = ["-40 dBm", "0 dBm"], target = 1e9, tune.rounds = [3, 4] }
"""
PLUG_IN = """\
from pathlib import Path

import pandas

from airfed import extend
from parts.factors import HALF


class Scaled(extend.OverTheAir):
    def aggregate(self, updates, weights, round_):
        factor = float(Path(__file__).with_name("factor.txt").read_text())
        return super().aggregate(HALF * factor * updates, weights, round_)
"""
run = functools.partial(airfed.run, progress=False)
verify = functools.partial(airfed.verify, progress=False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Alice's project, with data that lie outside it and are named by an absolute path."""
    home = tmp_path / "alice"
    monkeypatch.setenv("HOME", str(home))
    folder = home / "project"
    (folder / "parts").mkdir(parents=True)
    (home / "sets").mkdir()
    data = shutil.copy(CASES / "swarm.csv", home / "sets/samples.csv")
    (folder / "paper.toml").write_text(EXPERIMENT.replace("DATA", data.as_posix()), encoding="utf-8")
    (folder / "mine.py").write_text(PLUG_IN)
    (folder / "parts/factors.py").write_text("HALF = 0.5\n")
    (folder / "factor.txt").write_text("1.5")
    (folder / "private.py").write_text("SECRET = 1\n")
    return folder


@pytest.fixture
def handed_over(project, tmp_path):
    """Return the bundle, with its data beside it. Alice's files are gone."""
    run(project / "paper.toml", out=project / "out")
    return hand_over(project, tmp_path / "bob")


def hand_over(project, folder):
    path = airfed.bundle(project / "out", folder / "paper.zip")
    shutil.copy(project / "factor.txt", folder)
    shutil.copy(project.parent / "sets/samples.csv", folder)
    shutil.rmtree(project.parent)
    return path


def files_in(path):
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


def rewrite(path, changes, *, forged=False):
    """A forger also mends the checksums."""
    files = {name: content for name, content in (files_in(path) | changes).items() if content is not None}
    if forged:
        index = json.loads(files["bundle.json"])
        index["files"] = {name: hashlib.sha256(files[name]).hexdigest() for name in index["files"]}
        files["bundle.json"] = json.dumps(index)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, content in files.items():
            bundle.writestr(name, content)


def test_a_bundle_verifies_in_another_process_and_folder_and_leaves_nothing_behind(handed_over, tmp_path):
    scratch, elsewhere = tmp_path / "scratch", tmp_path / "elsewhere"
    scratch.mkdir()
    elsewhere.mkdir()
    before = sorted(tmp_path.rglob("*"))
    command = [sys.executable, "-m", "airfed", "verify", handed_over, "--all", "--json"]

    done = subprocess.run(
        command, cwd=elsewhere, env=os.environ | {"TMPDIR": str(scratch)}, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["agreement"] == "equal bits" and len(found["runs"]) == 4
    assert "This runs the code that paper.zip holds or names (mine.py" in done.stderr.splitlines()[0]
    assert [path for path in sorted(tmp_path.rglob("*")) if "torchinductor" not in path.name] == before


def test_a_bundle_holds_the_experiment_its_code_and_results_but_no_data_and_no_path(project, tmp_path):
    failing = {"cases.Broken": {"training.algorithm": "broken:train"}}
    (project / "broken.py").write_text(
        "def train(received, cohort, round_):\n    return 1 / (1 - round_.index) * received\n"
    )
    results = run(project / "paper.toml", failing, out=project / "out")
    assert "alice" in results.runs[-1].error

    with pytest.warns(airfed.AirfedWarning, match="also needs factor.txt, samples.csv"):
        files = files_in(hand_over(project, tmp_path / "bob"))

    own = {name for name in files if not name.startswith("results/")}
    assert own == {
        "bundle.json",
        "README.md",
        "paper.toml",
        "mine.py",
        "broken.py",
        "parts/__init__.py",
        "parts/factors.py",
    }
    assert files["paper.toml"].decode() == EXPERIMENT.replace("DATA", "samples.csv")
    assert {"results/report.html", "results/metrics.csv", "results/figures/verdict.tex"} <= files.keys()
    assert not [name for name in files if name.endswith(".safetensors")]
    assert json.loads(files["bundle.json"])["versions"]["pandas"] == [pd.__version__]
    for name, content in files.items():
        assert not any(word.encode() in content for word in ("alice", "sets/", str(tmp_path), sys.prefix)), (
            name
        )
    assert verify(tmp_path / "bob/paper.zip", all_runs=True).agreement == "equal bits"


def test_a_bundle_holds_the_code_that_ran_and_not_a_later_edit(project, tmp_path):
    run(project / "paper.toml", out=project / "out")
    (project / "parts/factors.py").write_text("HALF = 0.7\n")
    path = airfed.bundle(project / "out", project / "paper.zip")
    shutil.copy(project.parent / "sets/samples.csv", project)

    assert files_in(path)["parts/factors.py"] == b"HALF = 0.5\n"
    assert verify(path, all_runs=True).agreement == "equal bits"


def test_an_unpacked_bundle_opens_as_results_and_its_readme_repeats_all_seeds(
    project, tmp_path, cli, monkeypatch
):
    run(project / "paper.toml", {"seed": 5}, out=project / "out")
    run(
        project / "paper.toml",
        {"link": {"max_power": "0 dBm", "channel": {"ports": 1}}, "link.noise_power": "-50 dBm"},
        out=project / "out",
    )
    expected = airfed.load_results(project / "out").compare()
    path = hand_over(project, tmp_path / "bob")
    shutil.unpack_archive(path, path.parent)
    monkeypatch.chdir(path.parent)
    [line] = [line for line in Path("README.md").read_text().splitlines() if "airfed run" in line]

    assert cli(*shlex.split(line)[1:]).exit_code == 0

    assert list(expected["seeds"]) == [3]
    assert airfed.load_results("results").compare().equals(expected)
    assert airfed.load_results("again").compare().equals(expected)
    assert verify(".").agreement == "equal bits"


def test_a_search_is_bundled_with_its_own_code_if_that_was_edited_after_the_sweep(project, tmp_path):
    run(project / "paper.toml", out=project / "out")
    (project / "parts/factors.py").write_text("HALF = 0.7\n")
    searched = airfed.search(project / "paper.toml", out=project / "out", progress=False)

    path = hand_over(project, tmp_path / "bob")

    files, found = files_in(path), verify(path, all_runs=True)
    assert (files["parts/factors.py"], files["search/parts/factors.py"]) == (b"HALF = 0.5\n", b"HALF = 0.7\n")
    assert "results/search.html" in files and found.agreement == "equal bits"
    assert (
        len(found.table()) == sum(name.endswith("manifest.json") for name in files) > len(searched.attempts())
    )


def test_the_files_that_a_command_reads_itself_are_not_asked_for(project):
    search = [sys.executable, "-m", "airfed", "search", "paper.toml", "--out", "out", "--workers", "1"]
    subprocess.run(search, cwd=project, check=True, capture_output=True)

    with pytest.warns(airfed.AirfedWarning, match=r"also needs factor\.txt, samples\.csv\.$"):
        airfed.bundle(project / "out", "paper.zip")


def test_files_of_one_name_keep_apart_and_a_dictionary_becomes_a_file(tmp_path, monkeypatch):
    rows = (CASES / "swarm.csv").read_text().splitlines(keepends=True)
    for folder, count in (("alice-1", 100), ("alice-2", 200), ("work", 0)):
        Path(folder).mkdir()
        Path(folder, "x.csv").write_text("".join(rows[:count]))
    monkeypatch.chdir("work")
    Path("x.csv").unlink()
    run_small(
        {
            "data.path": "../alice-1/x.csv",
            "sweep.data.path": ["../alice-1/x.csv", tmp_path / "alice-2/x.csv"],
            "target": "none",
        }
    )

    path = airfed.bundle("out", "paper.zip")

    assert not any(b"alice" in content for content in files_in(path).values())
    first, second = json.loads(files_in(path)["bundle.json"])["commands"][0]["overrides"]["sweep.data.path"]
    shutil.copy("../alice-1/x.csv", first)
    shutil.copy("../alice-2/x.csv", second)
    assert list(verify(path).table()["agreement"]) == ["equal bits"] * 2


def test_an_import_that_is_never_made_stops_no_run(tmp_path, monkeypatch):
    Path("lab").mkdir()
    Path("lab/broken.py").write_text("def (")
    monkeypatch.syspath_prepend(tmp_path / "lab")
    Path("mine.py").write_text(
        "def step(update, state):\n    return update, state\n"
        "def unused():\n    import __main__, absent, broken\n"
    )

    run_small({"training.server": "mine:step"})

    assert [name for name in files_in(airfed.bundle("out", "paper.zip")) if name.endswith(".py")] == [
        "mine.py"
    ]


def test_a_path_is_cut_down_however_the_file_writes_its_key():
    path = (CASES / "swarm.csv").as_posix()
    Path("e.toml").write_text(
        f"data.kind = 'table'\nrounds = 1\ndata.path = '''{path}'''\nlink = 'ideal'\ndata.target = 'y'\n"
        "data.devices = 2\nmodel = 'linear'\ndata.features = ['x1']\n[cases.A]\n[sweep]\nseed = [0]\n"
        f"[cases.B.data]\ntest_path = '{path}'  # again\n"
    )
    run("e.toml", out="out")

    text = files_in(airfed.bundle("out", "paper.zip"))["e.toml"].decode()

    table = tomllib.loads(text)
    assert table["data"]["path"] == table["cases"]["B"]["data"]["test_path"] == "swarm.csv"
    assert text.endswith("  # again\n")


def test_a_stored_partition_and_an_infinite_setting_survive():
    Path("mine.py").write_text("def step(update, state, limit):\n    return update.clamp(max=limit), state\n")
    data = {"path": shutil.copy(CASES / "swarm.csv", "x.csv"), "devices": 2}
    data["partition"] = {"a": list(range(10)), "b": list(range(10, 400))}
    run_small({"data": data, "training.server": {"kind": "mine:step", "limit": float("inf")}})

    assert verify(airfed.bundle("out", "paper.zip")).agreement == "equal bits"


def test_the_data_of_a_bundled_experiment_come_with_airfed():
    run("swarm-paper", {"rounds": 2, "seed": 0}, out="out")

    path = airfed.bundle("out", "paper.zip")

    assert verify(path).agreement == "equal bits"
    assert b'path = "swarm.csv"' in files_in(path)["swarm-paper.toml"]


def test_runs_of_earlier_commands_are_left_out_and_counted():
    run_small({"training.learning_rate": 0.05})
    [last] = run_small().runs

    with pytest.warns(airfed.AirfedWarning, match="Left out: 1 stored run of earlier commands"):
        files = files_in(airfed.bundle("out", "paper.zip"))

    assert [name for name in files if name.endswith("manifest.json")] == [
        f"results/runs/{last.folder.name}/manifest.json"
    ]


@pytest.mark.parametrize(
    "name", ["mine.py", "paper.toml", "results/metrics.csv", "results/figures/verdict.tex"]
)
def test_a_changed_file_is_found_before_any_code_runs(handed_over, name, cli):
    rewrite(handed_over, {name: files_in(handed_over)[name] + b"\nopen('ran', 'w')\n"})

    result = cli("verify", handed_over)

    assert result.exit_code == 1 and f"{name} has changed since the bundle was made" in result.stdout
    assert not list(Path().rglob("ran"))


def test_a_missing_and_an_added_file_are_found(handed_over):
    rewrite(handed_over, {"mine.py": None, "results/figures/best.pdf": b""})

    assert verify(handed_over).faults == [
        "mine.py is missing.",
        "results/figures/best.pdf was added after the bundle was made.",
    ]


def test_a_forged_plug_in_is_found_by_training(handed_over):
    rewrite(handed_over, {"parts/factors.py": b"HALF = 0.6\n"}, forged=True)

    found = verify(handed_over)

    assert found.agreement == "mismatch"
    table = found.table()
    assert list(table["agreement"] == "mismatch") == list(table["run"].str.startswith("Müller"))


def test_a_forged_metric_is_found_however_many_files_were_made_to_fit(handed_over):
    files = files_in(handed_over)
    name = next(name for name in files if name.endswith("metrics.jsonl"))
    rows = [json.loads(line) for line in files[name].splitlines()]
    true = rows[-1]["loss_gap"]
    rows[-1]["loss_gap"] *= 0.999
    lines = [json.dumps(row).encode() + b"\n" for row in rows]
    rewrite(handed_over, {name: b"".join(lines)}, forged=True)
    assert "metrics.jsonl is damaged" in verify(handed_over).faults[0]

    manifest_name = name.replace("metrics.jsonl", "manifest.json")
    manifest = records.unsealed(json.loads(files[manifest_name]))
    manifest["checksums"]["metrics"] = records.checksum_of_lines(lines)
    rewrite(handed_over, {manifest_name: records.sealed(manifest)}, forged=True)
    assert "metrics.csv differs from the runs" in verify(handed_over).faults[0]

    table = files["results/metrics.csv"].replace(repr(true).encode(), repr(rows[-1]["loss_gap"]).encode())
    rewrite(handed_over, {"results/metrics.csv": table}, forged=True)
    [fault] = verify(handed_over, all_runs=True).faults
    assert f"loss_gap in round 4 is {0.999 * true:.6g} in the bundle, and {true:.6g} here" in fault


@pytest.mark.parametrize(
    ("name", "old", "new", "fault"),
    [
        (
            "paper.toml",
            "steps = 1,",
            "steps = 1, learning_rate = 0.1001,",
            "gives training.learning_rate = 0.1001",
        ),
        ("paper.toml", "seed = [0, 1]", "seed = [0, 1, 2]", "at seed = 2) has no run in the bundle"),
        ("paper.toml", "Plain =", "Other =", "has no run in the bundle"),
        ("results/metrics.csv", "Plain", "Other", "metrics.csv differs"),
        ("results/metrics.csv", "\n", "", "metrics.csv differs"),
    ],
)
def test_a_forged_experiment_or_table_is_found_without_training(handed_over, name, old, new, fault):
    rewrite(handed_over, {name: files_in(handed_over)[name].replace(old.encode(), new.encode())}, forged=True)

    found = verify(handed_over)

    assert fault in found.faults[0] and found.table().empty


def test_cases_whose_results_were_swapped_are_found(handed_over):
    files = files_in(handed_over)
    name = next(name for name in files if name.endswith(".cases.json"))
    layout = records.unsealed(json.loads(files[name]))
    first, second = layout["places"]
    first["series"], second["series"] = second["series"], first["series"]
    table = pd.read_csv(io.BytesIO(files["results/metrics.csv"]))[["round"]].to_csv(index=False)
    rewrite(handed_over, {name: records.sealed(layout), "results/metrics.csv": table.encode()}, forged=True)

    assert (
        'paper.toml gives link.kind = "over-the-air", but a run has "mine:Scaled".'
        in verify(handed_over).faults
    )


def test_randomness_without_a_seed_is_no_rounding():
    Path("mine.py").write_text(
        "import random\ndef step(update, state):\n    return update * random.Random().uniform(1, 2), state\n"
    )
    run_small({"training.server": "mine:step", "data.path": shutil.copy(CASES / "swarm.csv", "x.csv")})

    [fault] = verify(airfed.bundle("out", "paper.zip")).faults

    assert "randomness that its seed does not fix" in fault


def test_files_behind_links_those_of_a_data_function_and_code_on_the_search_path_are_found(
    tmp_path, monkeypatch
):
    for folder in ("alice-store", "alice-lab", "work", "bob"):
        Path(folder).mkdir()
    np.savez("alice-store/d.npz", x=np.eye(8), y=np.arange(8.0) / 3)
    Path("alice-store/factor.txt").write_text("0.5")
    Path("alice-lab/labutil.py").write_text(
        "def factor():\n    return float(open('data/factor.txt').read())\n"
    )
    Path("work/data").symlink_to(tmp_path / "alice-store")
    np.save("work/extra.npy", np.eye(8))
    Path("work/mine.py").write_text(
        "import numpy as np\nfrom labutil import factor\n"
        "def load():\n    return np.load('extra.npy'), np.arange(8.0) / 3\n"
        "def step(update, state):\n    return factor() * update, state\n"
    )
    cases = {"/ file": {"data": {"kind": "npz", "path": "data/d.npz"}}, "Function": {"data": "mine:load"}}
    experiment = {"rounds": 2, "data": {"devices": 2}, "model": "linear", "link": "ideal", "cases": cases}
    experiment |= {"training": {"server": "mine:step"}, "figure": [{"xlabel": "/ round (1/s)"}]}
    with monkeypatch.context() as patch:
        patch.chdir("work")
        patch.syspath_prepend(tmp_path / "alice-lab")
        run(experiment, out="out")
        with pytest.warns(airfed.AirfedWarning, match=r"needs data/d\.npz, data/factor\.txt, extra\.npy\.$"):
            path = airfed.bundle("out", "../bob/paper.zip")
    sys.modules.pop("labutil")
    shutil.move("alice-store", "bob/data")
    shutil.move("work/extra.npy", "bob")

    assert not any(b"alice" in content for content in files_in(path).values())
    assert b"/ round (1/s)" in files_in(path)["experiment.toml"]
    assert list(verify(path).table()["agreement"]) == ["equal bits"] * 2


def test_a_last_bit_is_rounding(handed_over):
    rewrite(handed_over, {"parts/factors.py": b"HALF = 0.5 + 1e-7\n"}, forged=True)

    found = verify(handed_over, all_runs=True)

    assert list(found.table()["agreement"]) == ["equal bits"] * 2 + ["within rounding"] * 2
    assert found.agreement == "within rounding" and str(found).startswith("Within rounding: 4 of 4 runs")


def test_changed_data_are_found_but_other_line_endings_are_no_change(handed_over):
    samples = handed_over.with_name("samples.csv")
    samples.write_bytes(samples.read_bytes().replace(b"\n", b"\r\n"))
    assert verify(handed_over).agreement == "equal bits"

    samples.write_bytes(b"".join(samples.read_bytes().splitlines(keepends=True)[:-1]))
    assert verify(handed_over).faults == [
        "The values of data (samples.csv) differ from those that the runs used."
    ]

    handed_over.with_name("factor.txt").write_text("1.6")
    assert verify(handed_over).faults == ["factor.txt differs from the file that the runs read."]


def test_a_changed_channel_file_is_found():
    gains = np.exp(1j * np.arange(12.0)).reshape(6, 2)
    np.save("gains.npy", gains)
    channel = {"kind": "file", "path": "gains.npy", "axes": ["snapshot", "subcarrier"]}
    run_small({"link.channel": channel, "data.path": shutil.copy(CASES / "swarm.csv", "x.csv")})
    path = airfed.bundle("out", "paper.zip")
    assert verify(path).agreement == "equal bits"

    np.save("gains.npy", gains[::-1])

    assert verify(path).faults == [
        "The values of link.channel (gains.npy) differ from those that the runs used."
    ]


def test_missing_data_are_asked_for_and_may_be_in_another_folder(handed_over, cli):
    moved = shutil.move(handed_over, "paper.zip")

    refused = cli("verify", moved)

    assert refused.exit_code == 2 and "lacks factor.txt, samples.csv" in refused.stderr
    assert cli("verify", moved, "--data", handed_over.parent).exit_code == 0


def test_what_no_file_holds_is_refused():
    run(
        CLASSES,
        {"link.channel.ports": 2, "link.port_rule": lambda ports: ports.gains.power[..., 0].argmax(2)},
        out="out",
    )

    with pytest.raises(airfed.InputError, match=r"data\.train = ndarray, link\.port_rule = <lambda>"):
        airfed.bundle("out", "paper.zip")


def test_a_sweep_that_has_not_ended_is_refused():
    interrupted({"sweep.seed": [0, 1]})

    with pytest.raises(airfed.InputError, match="has not ended"):
        airfed.bundle("out", "paper.zip")


@pytest.mark.parametrize("place", ["notes.txt", "../scratch/alice/notes.txt"])
def test_a_path_in_the_users_code_is_refused(project, place):
    path = (project.parent / place).resolve()
    (project / "parts/factors.py").write_text(
        f"HALF = 0.5  # a/b/c, https://x.org/a/b, /dev/null\n# See {path}\n"
    )
    run(project / "paper.toml", out="out")

    with pytest.raises(airfed.InputError, match=r"parts/factors.py, line 2, holds the path .*alice"):
        airfed.bundle("out", "paper.zip")

    assert not Path("paper.zip").exists()


def test_a_folder_of_an_older_release_is_refused():
    shutil.copytree(CASES.parent / "compatibility/format-2/cases", "out")

    with pytest.raises(airfed.InputError, match="kept neither the experiment nor its code"):
        airfed.bundle("out", "paper.zip")


def test_only_an_earlier_bundle_is_overwritten():
    [before] = run_small().runs
    Path("thesis.zip").write_text("mine")
    airfed.bundle("out", airfed.bundle("out", "paper.zip"))

    for path in ("thesis.zip", "out"):
        with pytest.raises(airfed.InputError, match="exists already, and is no bundle"):
            airfed.bundle("out", path)

    assert Path("thesis.zip").read_text() == "mine" and numbers(run_small().runs[0]) == numbers(before)


@pytest.mark.parametrize(
    "name", ["../escaped.txt", "/escaped.txt", "a/../../escaped.txt", r"..\escaped.txt", "C:escaped.txt"]
)
def test_an_entry_that_leads_outside_is_refused_and_nothing_is_unpacked(name):
    with zipfile.ZipFile("bad.zip", "w") as bundle:
        bundle.writestr("bundle.json", "{}")
        bundle.writestr(name, "")

    with pytest.raises(airfed.InputError, match="leads out of its folder"):
        archive.unpack(Path("bad.zip"), Path("inside/bundle"))

    assert not Path("inside").exists()


def test_an_index_that_leads_outside_or_is_of_a_later_format_is_refused(handed_over):
    index = json.loads(files_in(handed_over)["bundle.json"])
    for changes, message in [
        ({"files": {"../samples.csv": ""}}, "is damaged"),
        ({"inputs": {"/samples.csv": None}}, "is damaged"),
        ({"format": 2}, "Upgrade airfed"),
    ]:
        rewrite(handed_over, {"bundle.json": json.dumps(index | changes)})
        with pytest.raises(airfed.InputError, match=message):
            verify(handed_over)


def test_a_damaged_archive_gets_a_clear_error(handed_over, cli):
    whole = handed_over.read_bytes()
    middle = whole.index(b"results/metrics.csv") + 100
    for content in (
        b"",
        b"text",
        whole[: len(whole) // 2],
        whole[:middle] + bytes(20) + whole[middle + 20 :],
    ):
        handed_over.write_bytes(content)
        result = cli("verify", handed_over)
        assert result.exit_code == 2 and "is damaged, or is no ZIP file" in result.stderr


@pytest.mark.parametrize(
    ("limit", "method", "message"),
    [
        ({"MAX_BYTES": 2 * 10**6}, zipfile.ZIP_DEFLATED, "3 MB are past a bundle's limit of 2 MB"),
        ({"MAX_FILES": 2}, zipfile.ZIP_DEFLATED, "3 files are past a bundle's limit of 2"),
        ({}, zipfile.ZIP_BZIP2, "is not compressed by deflate"),
    ],
)
def test_an_oversized_archive_is_refused_before_it_is_unpacked(limit, method, message, monkeypatch):
    for name, value in limit.items():
        monkeypatch.setattr(archive, name, value)
    with zipfile.ZipFile("big.zip", "w", method) as bundle:
        for name in "abc":
            bundle.writestr(name, bytes(10**6))

    with pytest.raises(airfed.InputError, match=message):
        archive.unpack(Path("big.zip"), Path("inside"))

    assert not Path("inside").exists()
