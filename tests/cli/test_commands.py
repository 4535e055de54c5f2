import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT

import airfed
from airfed.schemes.ideal import Ideal


@pytest.mark.usefixtures("quick_report")
def test_the_quickstarts_ports_beat_a_fixed_antenna_that_learns(cli_json):
    fluid, fixed = cli_json("run", "quickstart", "--set", "seed=0")

    assert [(run["case"], run["status"]) for run in (fluid, fixed)] == [
        ("Fluid antenna", "completed"),
        ("Fixed antenna", "completed"),
    ]
    assert fluid["final"]["test_accuracy"] > 0.9
    assert 0.5 < fixed["final"]["test_accuracy"] < 0.85
    assert (fluid.pop("trainer"), fluid.pop("trainer_reason")) == ("fused", None)
    assert set(fluid) == {"case", "point", "status", "rounds", "final", "seconds_per_round", "folder"}
    assert Path("results/quickstart/report.html").exists()


def test_the_quickstarts_fixed_antenna_needs_its_own_tuning():
    untuned = {"cases": {}, "seed": 0, "link.channel.ports": 1}

    [run] = airfed.run("quickstart", untuned, progress=False).runs

    assert run.status == "diverged"


def test_the_table_of_a_link_fits_a_terminal(cli, tiny):
    lines = cli("link", tiny, "--symbols", 1).stdout.splitlines()

    assert max(map(len, lines)) <= 80
    assert any(line.count("±") == 2 for line in lines)


def test_each_round_is_recorded_and_the_last_is_evaluated(tiny):
    metrics = airfed.run(tiny, {"rounds": 5}).metrics()

    recorded = ["train_loss", "noise_variance", "truncated_share", "robust_share", "energy_j", "channel_uses"]
    assert metrics[recorded].notna().all(axis=None)
    assert metrics.dropna(subset="test_accuracy")["round"].tolist() == [2, 4, 5]


@pytest.mark.usefixtures("quick_report")
def test_a_diverged_run_stops_early_and_is_a_result(cli_json, tiny):
    (run,) = cli_json("run", tiny, "--set", "link.max_power=-90 dBm", "--set", "rounds=50")

    assert run["status"] == "diverged"
    assert run["rounds"] < 10
    assert run["final"] == {"test_accuracy": None, "test_loss": None}


@pytest.mark.usefixtures("quick_report")
def test_a_failed_run_stops_no_other_and_is_tried_again(cli_json, tiny, monkeypatch):
    sweep = 'sweep.link=["ideal", {kind="over-the-air", max_power="1 W"}]'
    with monkeypatch.context() as patch:
        patch.setattr(Ideal, "aggregate", lambda *_: 1 / 0)
        runs = cli_json("run", tiny, "--set", sweep, status=1)

    assert [run["status"] for run in runs] == ["failed", "completed"]
    assert "ZeroDivisionError" in Path("results/tiny/report.html").read_text()
    assert [run["status"] for run in cli_json("run", tiny, "--set", sweep)] == ["completed"] * 2


@pytest.mark.usefixtures("quick_report")
def test_init_writes_a_copy_that_runs_and_never_overwrites(cli):
    assert cli("init", "quickstart").exit_code == 0
    assert "Fixed antenna" in cli("run", "quickstart.toml", "--set", "rounds=1", "--set", "seed=0").stdout
    Path("quickstart.toml").write_text("mine")

    assert cli("init", "quickstart").exit_code == 2
    assert Path("quickstart.toml").read_text() == "mine"


def test_list_names_experiments_and_components(cli):
    listing = cli("list").stdout

    assert all(
        name in listing for name in ("quickstart", "mnist-5k", "dirichlet", "lenet", "jakes", "hybrid")
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "quickstar"], '"quickstart"'),
        (["run", "quickstart", "--set", "rounds"], "KEY=VALUE"),
        (["run", "quickstart", "--threads", "0"], "threads = 0"),
        (["run", "quickstart", "--out", "tiny.toml"], "output folder"),
        (["link", "quickstart", "--symbols", "0"], "symbols = 0"),
        (["link", "tiny.toml", "--set", "link=ideal"], "over-the-air"),
        (["init", "nothing"], "quickstart"),
    ],
)
def test_bad_arguments_get_status_2(cli, tiny, arguments, words):
    result = cli(*arguments)

    assert result.exit_code == 2
    assert words in result.stderr


@pytest.mark.parametrize(("arguments", "unwanted"), [(["--help"], "numpy"), (["design", "swarm"], "torch")])
def test_light_commands_do_not_wait_for_heavy_imports(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "airfed", *arguments]

    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert unwanted not in {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )

    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())

    files = (path for path in (ROOT / "src").rglob("*.*") if "__pycache__" not in path.parts)
    assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= packed


def test_a_setting_inside_a_table_that_is_swept_later_still_counts(tiny, cli_json):
    sweep = 'sweep.link.channel=["reference-port", "jakes"]'

    rows = cli_json("link", tiny, "--symbols", 200, "--set", "link.channel.ports=10", "--set", sweep)

    assert all(row["inversion_cost"] < 400 for row in rows)  # One port costs 707.


@pytest.mark.parametrize(
    ("setting", "cure"),
    [
        ('sweep.link.channel=[{kind="jakes", ports=4}]', "swept twice"),
        ('link={kind="ideal"}', "sweep={}"),
        ("link.threshold=[0.1, 0.2]", "sweep.link.threshold"),
        ("link.ports=5", "channel.ports"),
    ],
)
def test_a_mix_up_of_settings_and_sweeps_is_given_its_cure(cli, setting, cure):
    result = cli("run", "fair-fl-mnist", "--set", setting)

    assert result.exit_code == 2
    assert cure in result.stderr


@pytest.mark.usefixtures("quick_report")
def test_a_model_that_explodes_in_its_last_round_has_diverged(tiny, cli_json):
    [run] = cli_json("run", tiny, "--set", "rounds=1", "--set", "link.max_power=-120 dBm")

    assert run["status"] == "diverged"


def test_a_users_own_files_are_not_overwritten(tiny, cli, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")

    result = cli("run", tiny, "--out", tmp_path)

    assert (result.exit_code, (tmp_path / "metrics.csv").read_text()) == (2, "mine")


@pytest.mark.usefixtures("quick_report")
def test_a_link_that_truncates_everything_says_so(tiny, cli):
    assert "were truncated" in cli("run", tiny, "--set", "link.threshold=10.").stderr


def test_a_second_run_in_a_new_folder_compiles_nothing():
    def log(out):
        script = f"import airfed; airfed.run('quickstart', dict(rounds=1), out={out!r})"
        command = [sys.executable, "-c", script]
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"}
        )
        return done.stdout + done.stderr

    _, second = log("first"), log("second")

    assert "data loaded" in second and "data saved" not in second


def test_a_terminal_without_greek_letters_gets_its_output():
    command = [sys.executable, "-m", "airfed", "list"]

    listed = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert listed.returncode == 0 and b"cotaf" in listed.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_a_thousand_devices_take_memory_of_the_order_of_their_updates(tiny):
    script = f"""
import airfed, resource
for devices in (10, 1000):
    airfed.run({str(tiny)!r}, {{"data.devices": devices, "rounds": 1, "training.local_steps": 1}}, threads=2)
    print(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""

    few, many = map(
        int, subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split()
    )

    assert many - few < 4 * (1_000 * 44_426 * 4)


def test_a_key_that_a_case_sets_on_another_link_is_given_its_cure(cli):
    result = cli("run", "quickstart", "--set", "link=ideal")

    assert result.exit_code == 2 and "cases={}" in result.stderr
