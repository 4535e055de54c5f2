"""A run that passes the check of its memory has enough, and the check knows what this process may take."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import run_classes
from torch import nn

import airfed
from airfed.core import memory
from airfed.data.dataset import Dataset, Samples
from airfed.engine import jobs, resources, shared_memory
from airfed.engine.footprint import Footprint
from airfed.links.state import DeviceTable
from airfed.models.activations import measure_activations
from airfed.models.catalogue import CifarCnn, LeNet, ResNet
from airfed.papers import bundled

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


@on_linux
def test_the_estimate_is_above_a_runs_peak_and_not_far_above():
    # Else the allocator would reuse what an earlier case has freed.
    variables = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).with_name("memory_peaks.py")]

    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)

    assert not done.returncode, done.stderr
    ratios = [(name, estimate / peak) for name, estimate, peak in map(json.loads, done.stdout.splitlines())]
    assert len(ratios) == 24 and all(1 <= ratio < 2.5 for _, ratio in ratios), ratios


@pytest.mark.parametrize("model", [LeNet(), CifarCnn(), ResNet(), ResNet(depth=18, norm="batch")], ids=repr)
def test_a_built_in_model_states_its_activations(model):
    inputs = torch.zeros(4, *getattr(model, "input_shape", (3, 16, 16)))
    samples = Samples(inputs.numpy(), np.arange(4))
    dataset = Dataset(samples, samples, 4, "")

    measured = measure_activations(model.build(dataset), inputs)

    for stated, found in zip(model.examine(dataset).activations, measured, strict=True):
        assert found <= stated < 1.5 * found


def test_the_activations_of_a_perceptron():
    network = nn.Sequential(nn.Linear(3, 50), nn.ReLU(), nn.Linear(50, 2))

    assert measure_activations(network, torch.ones(8, 3)) == (4 * (3 + 50), 4 * 50)


def test_attention_and_recurrent_layers_count_with_what_they_hold_in_evaluation():
    inputs = torch.ones(4, 1_000, 4)
    attention = measure_activations(nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True), inputs)

    assert attention.widest == 4 * 2 * 1_000**2 and attention.evaluation_batch == 8
    assert measure_activations(nn.LSTM(4, 30, batch_first=True), inputs).widest == 4 * 1_000 * 30


@pytest.mark.parametrize(
    ("groups", "limit_file"),
    [
        ("0::/batch/job/step", "batch/job/memory.max"),
        ("0::/", "memory.max"),
        ("5:cpu,cpuacct:/other\n4:memory:/batch/job", "memory/batch/job/memory.limit_in_bytes"),
        ("4:memory:/docker/hidden", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_any_control_group_above_the_process_counts(groups, limit_file, tmp_path, monkeypatch):
    for name, text in {"batch/job/step/memory.max": "max", limit_file: "300000000", "own": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")

    assert memory._installed_bytes.__wrapped__() == 300_000_000


def test_state_counts_for_the_devices_that_can_take_part_in_the_run():
    def footprint(rounds):
        changes = {"data.devices": 1_000, "training.participation": 0.01, "training.algorithm": "scaffold"}
        [point] = bundled.points("quickstart", changes | {"rounds": rounds, "cases": {}, "seed": 0})
        return jobs.prepare(point).footprint.common

    one_row = 4 * 44_426

    assert 900 * one_row < (footprint(100) - footprint(10)) / 4 < 1_000 * one_row
    assert footprint(1_000) == footprint(100)


def test_a_model_whose_trial_would_not_fit_is_refused_before_it(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 3e8)

    with pytest.raises(airfed.InputError, match=r"Trying the model .* GB of memory"):
        run_classes({"model": lambda: nn.Sequential(nn.Linear(6, 500_000), nn.Linear(500_000, 3))})


def test_a_table_that_outgrows_the_memory_says_so(monkeypatch):
    monkeypatch.setattr(memory, "NEVER_REFUSED", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 100)
    table = DeviceTable()
    table.write([5], np.ones((1, 10)))

    with pytest.raises(airfed.InputError, match="A table of 2 devices"):
        table.write([6], np.ones((1, 10)))


def test_threads_and_workers_are_as_many_as_the_memory_holds(monkeypatch):
    [job] = map(jobs.prepare, bundled.points("quickstart", {"cases": {}, "seed": 0}))
    job = jobs.Job(**vars(job) | {"footprint": Footprint(common=2e9, per_thread=1e9, in_transfer=0)})
    monkeypatch.setattr(resources, "usable_cores", lambda: 8)
    monkeypatch.setattr(memory, "free_bytes", lambda: 8e9)

    assert [resources.Resources().threads_within(room, 1, job) for room in (4e9, 6e9, 1e12)] == [1, 3, 8]
    with pytest.warns(airfed.AirfedWarning, match="room for 2 of the 4 workers"):
        assert resources.Resources(workers=4).open_pool([job] * 4).size() == 2
    with pytest.raises(airfed.InputError, match="memory"):
        resources.Resources(threads=8).require_memory_for(job)


@on_linux
def test_workers_map_the_data_and_cannot_change_them_for_each_other():
    arrays = {
        "odd": np.arange(7, dtype="u1"),
        "large": np.arange(1e5),
        "turned": np.eye(3)[:, ::2],
        "none": np.ones(0),
    }
    shared = shared_memory.shared(arrays)
    sent = pickle.dumps(shared)
    first, second = pickle.loads(sent), pickle.loads(sent)

    first["large"][:] = 0

    assert len(sent) < 1_000 and second["large"].ctypes.data % 64 == 0
    np.testing.assert_equal(second, arrays)
