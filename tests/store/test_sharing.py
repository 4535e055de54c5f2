"""Threads, disks without locks and disks that refuse a rename give the usual numbers."""

import errno
import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import SMALL, numbers, run_classes, run_small, stored_folders
from torch import nn

import airfed
from airfed.core import files
from airfed.store import locks


def with_dropout():
    return nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.3), nn.ReLU(), nn.Linear(8, 3))


def test_calls_from_threads_into_one_folder_store_the_numbers_of_single_calls():
    def train(seed, out):
        return numbers(run_classes({"model": with_dropout, "seed": seed}, out).runs[0])

    seeds = [0, 1, 2, 0]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(train, seeds, ["out"] * 4))

    assert together == [train(seed, "alone") for seed in seeds]
    assert stored_folders("out") == stored_folders("alone")


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def no_locks(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.mark.usefixtures("no_locks")
def test_a_disk_without_locks_still_trains_and_keeps_a_second_holder_out():
    assert run_small().runs[0].status == "completed"

    with locks.lock_for(Path("out"), "name"), pytest.raises(TimeoutError):
        locks.lock_for(Path("out"), "name").acquire(timeout=0)


@pytest.mark.parametrize("no_locks", [errno.ENOLCK], indirect=True)
def test_the_lease_of_a_machine_that_died_is_taken_over(no_locks, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    [first] = run_small().runs
    lock = locks.lock_for(Path("out"), first.folder.name.partition("-")[0])
    with lock:
        left_behind = Path(lock.lock_file).read_text().replace(os.uname().nodename, "another-node")
    Path(lock.lock_file).write_text(left_behind)

    assert run_small({"rounds": 6}).runs[0].rounds == 6


@pytest.fixture
def refusals(monkeypatch):
    """Refuse each rename so many times, as Windows does while another program has the file open."""
    replace, tries, count = os.replace, threading.local(), [2]

    def reluctant(source, target):
        tries.done = getattr(tries, "done", 0) + 1
        if tries.done % (count[0] + 1):
            raise PermissionError(errno.EACCES, "Access is denied", str(target))
        replace(source, target)

    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    monkeypatch.setattr(os, "replace", reluctant)
    return count


@pytest.mark.usefixtures("quick_report")
def test_every_rename_outlasts_a_short_refusal(request):
    expected = numbers(run_small({"rounds": 6}, "plain").runs[0])
    request.getfixturevalue("refusals")

    run_small()
    run_small({"rounds": 6})
    results = run_small({"rounds": 6}, force=True)

    assert numbers(results.runs[0]) == expected
    assert results.write_report().exists()


def test_a_lasting_refusal_names_the_file_and_loses_nothing(request):
    before = numbers(run_small().runs[0])
    request.getfixturevalue("refusals")[0] = 10**6

    with pytest.raises(PermissionError, match="conclusions"):
        run_small({"rounds": 6})

    assert [numbers(run) for run in airfed.load_results("out").runs] == [before]


def test_a_warning_names_the_callers_line_and_not_the_lock_around_the_command():
    with pytest.warns(airfed.AirfedWarning, match="does not reach") as said:
        airfed.run(SMALL | {"cases": {"A": {}, "B": {"rounds": 1}}}, {"rounds": 2}, out="out", progress=False)

    assert {warning.filename for warning in said} == {__file__}
