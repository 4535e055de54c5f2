"""Sweeps on several workers and on Ray, and what a kill, a lost node or a full disk does to them."""

import contextlib
import errno
import gc
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from support import SMALL, TINY, numbers

import airfed
from airfed.engine import cluster, driver
from airfed.engine.workers import _Worker
from airfed.models.federation import Federation

PORTS = SMALL | {"link": SMALL["link"] | {"channel": {"ports": 2}}}
SWEEP = {"sweep.seed": [0, 1, 2, 3], "link.port_rule": "rule:choose", "rounds": 6}
RULE = """
import os, time

def choose(candidates):
    from helper import cheapest
    time.sleep(float(os.environ.get("SLOW", 0)))
    return cheapest(candidates)
"""
HELPER = "def cheapest(candidates):\n    return candidates.cost.argmin(axis=2)\n"
FATES = """
import os, pathlib

def choose(candidates, fate):
    if fate == "raises":
        raise KeyError("my mistake")
    if fate == "dies" or (fate == "dies once" and not os.path.exists(fate)):
        pathlib.Path(fate).touch()
        os._exit(9)
    return candidates.cost.argmin(axis=2)
"""
GROWING = """
import os, pathlib, sys, time

def choose(candidates):
    sys.calls = getattr(sys, "calls", 0) + 1
    if sys.calls == 12:  # In this worker's second run.
        sys.hoard = b"x" * 400_000_000
        time.sleep(1.1)  # Loky looks at the memory once a second.
    pathlib.Path(f"process-{os.getpid()}").touch()
    return candidates.cost.argmin(axis=2)
"""
FORGETFUL = """
import sys

def choose(candidates):
    sys.modules["airfed.engine.workers"]._held.clear()
    return candidates.cost.argmin(axis=2)
"""
UNSENDABLE = """
import sys

def refuse(segment, protocol):
    raise TypeError("it stays here")

def choose(candidates):
    sys.modules["airfed.store.state"].Segment.__reduce_ex__ = refuse
    return candidates.cost.argmin(axis=2)
"""
HELPER_ON_WINDOWS = """
import os, sys, time
from airfed.core.processes import start_helper
parent = int(sys.argv[1])
os.getppid = lambda: parent
start_helper(parent)
time.sleep(120)
"""
COMMAND = """
import signal, sys
import airfed
from airfed.cli.main import app
from airfed.engine import driver
# Tests that run as a background job would hand down an ignored Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
driver.CHECKPOINT_SECONDS = 0
write_report = airfed.Results.write_report

def with_one_figure(results):
    from airfed.report import gallery
    choose = gallery.choose
    gallery.choose = lambda *arguments: choose(*arguments)[:1]
    return write_report(results)

airfed.Results.write_report = with_one_figure
app(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """An experiment with a plug-in of two files, and its numbers from one process."""
    folder = tmp_path_factory.mktemp("sweep")
    for name, text in {"tiny.toml": TINY, "rule.py": RULE, "helper.py": HELPER}.items():
        (folder / name).write_text(text)
    return folder / "tiny.toml", all_numbers(run(folder / "tiny.toml", out=folder / "out", workers=1))


def run(path, overrides=SWEEP, out="out", **options):
    return airfed.run(path, overrides, out=out, threads=1, progress=False, **options)


def all_numbers(results):
    return [numbers(one) for one in results.runs]


def start(path, *options, slow=0.03):
    sets = [f"--set={key}={value}" for key, value in SWEEP.items()]
    return subprocess.Popen(
        [
            sys.executable,
            "-c",
            COMMAND,
            "run",
            str(path),
            "--out=out",
            "--threads=1",
            "--json",
            *sets,
            *options,
        ],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"SLOW": str(slow)},
    )


def rounds_of_each_run():
    for file in Path("out/runs").glob("*/manifest.json"):
        # A run's folder is renamed as it ends.
        with contextlib.suppress(FileNotFoundError):
            yield json.loads(file.read_text())["rounds"]


def stored_rounds():
    return sum(rounds_of_each_run())


def wait_for_rounds(count, process):
    while stored_rounds() < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def test_two_workers_give_the_bits_of_one(sweep, monkeypatch):
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)

    assert all_numbers(run(sweep[0], workers=2)) == sweep[1]


def test_a_sweep_killed_at_random_moments_resumes_to_the_same_bits(sweep):
    moments = random.Random(0)
    for workers in (2, 1):
        process = start(sweep[0], f"--workers={workers}")
        wait_for_rounds(stored_rounds() + moments.randint(1, 4), process)
        time.sleep(moments.uniform(0, 0.08))
        process.kill()
        process.communicate(timeout=60)  # The pipes close only when the orphaned workers have ended too.

    assert 0 < stored_rounds() < 24
    assert all_numbers(run(sweep[0])) == sweep[1]


def test_ctrl_c_stops_cleanly_and_the_sweep_goes_on(sweep):
    process = start(sweep[0], "--workers=2", slow=0.2)
    wait_for_rounds(1, process)

    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)

    assert process.returncode == 130
    assert "Stopped" in errors and "Traceback" not in errors
    assert all_numbers(run(sweep[0])) == sweep[1]


def test_a_worker_killed_right_after_a_request_prints_no_traceback(monkeypatch):
    errors = []
    monkeypatch.setattr(threading, "excepthook", errors.append)
    worker = _Worker("cpu")
    worker.executor.submit(abs, 1).result()
    time.sleep(0.05)  # Loky's thread goes back to waiting.

    worker.future = worker.executor.submit(time.sleep, 5)
    worker.kill()

    assert errors == []


def test_two_commands_on_one_folder_share_the_work(sweep):
    processes = [start(sweep[0], "--workers=1") for _ in range(2)]

    outputs = [json.loads(process.communicate(timeout=120)[0]) for process in processes]

    assert outputs[0] == outputs[1]
    assert stored_rounds() == 24
    assert all_numbers(run(sweep[0])) == sweep[1]


def test_a_failed_run_or_a_dead_worker_does_not_stop_the_rest():
    Path("fates.py").write_text(FATES)
    fates = {
        "link.channel.ports": 2,
        "link.port_rule": "fates:choose",
        "sweep.link.port_rule.fate": ["dies", "raises", "dies once", "ok"],
    }

    dies, raises, once, fine = run(SMALL, fates, workers=2).runs

    assert (dies.status, raises.status) == ("failed", "failed")
    assert "worker died" in dies.error
    assert "fates.py" in raises.error and 'raise KeyError("my mistake")' in raises.error
    assert numbers(once) == numbers(fine) and fine.status == "completed"


def test_a_worker_that_raises_is_not_called_dead():
    Path("unsendable.py").write_text(UNSENDABLE)

    runs = run(PORTS, {"link.port_rule": "unsendable:choose", "sweep.seed": [0, 1]}, workers=2).runs

    for failed in runs:
        assert "hand it back" in failed.error and "stays here" in failed.error
        assert "died" not in failed.error


def test_a_helper_ends_with_its_parent_where_getppid_never_changes():
    parent = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    helper = subprocess.Popen([sys.executable, "-c", HELPER_ON_WINDOWS, str(parent.pid)])
    try:
        with pytest.raises(subprocess.TimeoutExpired):
            helper.wait(timeout=1)
        parent.kill()

        assert helper.wait(timeout=60) == 1
    finally:
        for process in (parent, helper):
            process.kill()
            process.communicate()


def test_a_worker_may_grow_after_its_first_run():
    Path("growing.py").write_text(GROWING)

    runs = run(PORTS, {"link.port_rule": "growing:choose", "sweep.seed": range(8)}, workers=2).runs

    assert [one.status for one in runs] == ["completed"] * 8
    assert len(list(Path().glob("process-*"))) <= 2


def test_a_worker_that_has_lost_its_data_is_sent_them_again():
    Path("forgetful.py").write_text(FORGETFUL)

    runs = run(PORTS, {"link.port_rule": "forgetful:choose", "sweep.seed": range(4)}, workers=2).runs

    expected = run(PORTS, {"link.port_rule": "robust", "sweep.seed": range(4)}, "direct").runs
    assert [one.status for one in runs] == ["completed"] * 4
    assert [one.final for one in runs] == [one.final for one in expected]


def test_a_full_disk_gets_a_message_and_loses_no_finished_run(tiny, cli, monkeypatch):
    arguments = "run", tiny, "--out", "out", "--set", "sweep.seed=[0, 1]"
    expected, fsync = all_numbers(run(tiny, {"sweep.seed": [0, 1]}, "direct")), os.fsync

    def full_after_one_run(file):
        if stored_rounds() >= 4 and len(list(Path("out/runs").glob("*/manifest.json"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_after_one_run)
        result = cli(*arguments)

    assert result.exit_code == 1 and "No space left" in result.stderr
    assert sorted(one.status for one in airfed.load_results("out").runs) == ["completed", "unfinished"]
    assert all_numbers(run(tiny, {"sweep.seed": [0, 1]})) == expected


def test_runs_leave_no_models_or_updates_behind(tiny):
    def held():
        gc.collect()
        return sum(type(thing) in (Federation, torch.Tensor, driver.Work) for thing in gc.get_objects())

    run(tiny, {"rounds": 1})
    before = held()
    run(tiny, {"rounds": 1, "sweep.seed": range(20)}, workers=1)

    assert held() == before


@pytest.mark.parametrize("address", ["127.0.0.1:1", "127.0.0.1"])
def test_a_cluster_that_is_not_there_is_refused(tiny, cli, address):
    pytest.importorskip("ray")

    result = cli("run", tiny, "--ray", address)

    assert result.exit_code == 2 and "not a running cluster" in result.stderr


def test_a_search_on_ray_finds_the_same():
    pytest.importorskip("ray")
    settings = {"lowest": "link.max_power", "between": ["-60 dBm", "0 dBm"], "step": "20 dB", "target": 300.0}
    experiment = SMALL | {"search": settings, "sweep": {"seed": [0, 1]}}

    on_ray = airfed.search(experiment, out="ray", ray="local", workers=1, progress=False)

    assert on_ray.attempts().equals(airfed.search(experiment, out="here", progress=False).attempts())


def test_a_ray_cluster_that_loses_a_node_gives_the_same_bits(sweep, monkeypatch):
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("SLOW", "0.05")
    # By default Ray takes a quarter of a minute to call a node dead. A slow node keeps its time to answer.
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
    head = {"num_cpus": 1, "include_dashboard": False, "_system_config": checks}
    with cluster.no_cloud_lookup():
        nodes = Cluster(initialize_head=True, head_node_args=head)
        doomed = nodes.add_node(num_cpus=1)
    try:
        process = start(sweep[0], f"--ray={nodes.address}")
        while sum(map(bool, rounds_of_each_run())) < 2:
            wait_for_rounds(1, process)
        before = stored_rounds()
        nodes.remove_node(doomed, allow_graceful=False)
        _, errors = process.communicate(timeout=240)
    finally:
        ray.shutdown()
        nodes.shutdown()

    assert process.returncode == 0, errors
    assert before < 24 == stored_rounds()
    assert all_numbers(run(sweep[0])) == sweep[1]
