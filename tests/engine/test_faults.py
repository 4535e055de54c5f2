"""One run's fault stops no other, too large a run is refused at once, and no work is done twice."""

import collections
import threading

import numpy as np
import pytest
import torch
from support import numbers, run_small
from torch import nn

import airfed
from airfed.core import memory
from airfed.engine import driver, jobs, loop, resources
from airfed.engine.footprint import Footprint
from airfed.engine.workers import LocalWorkers, ThisProcess
from airfed.extend import Delivery
from airfed.papers import bundled


def delivering(**parts):
    def link(updates, weights, round_):
        return Delivery(**{"update": weights @ updates, "arrived": np.ones(len(updates), bool)} | parts)

    return link


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"metrics": {"gain": 1j}}, "metric gain must be a real number"),
        ({"metrics": {"gains": torch.tensor([1j, 2])}}, "metric gains must be a real number"),
        ({"metrics": {"seen": {1, 2}}}, "metric seen must be a real number"),
        ({"metrics": {"raw": b"x"}}, "metric raw must be a real number"),
        ({"memory": {0.5: np.zeros(2)}}, "named by texts or whole numbers"),
        ({"memory": {"wide": np.zeros(2, np.longdouble)}}, "arrays of real numbers"),
    ],
)
def test_what_cannot_be_stored_fails_its_own_run_alone(parts, cause):
    bad, good = run_small({"sweep.link": [delivering(**parts), "ideal"]}).runs

    assert (bad.status, good.status) == ("failed", "completed") and cause in bad.error


def test_a_memory_by_device_id_survives_a_checkpoint_on_disk():
    def link(updates, weights, round_):
        sums = {
            m: round_.memory.get(m, 0) + row.numpy() for m, row in zip(round_.devices, updates, strict=True)
        }
        return Delivery(
            weights.numpy() @ np.array(list(sums.values())), np.ones(len(sums), bool), memory=sums
        )

    run_small({"link": link, "rounds": 2})

    assert numbers(run_small({"link": link}).runs[0]) == numbers(run_small({"link": link}, "fresh").runs[0])


def test_odd_but_storable_metrics_reach_the_report():
    link = delivering(metrics={"evaluate_every": 7, "mode": "low", "picked": [1, 2]}, notes="Mind this.")

    results = run_small({"link": link, "sweep.evaluate_every": [1]})

    assert results.runs[0].notes == ["Mind this."]
    assert list(results.metrics().iloc[0][["evaluate_every", "evaluate_every_metric", "mode"]]) == [
        1,
        7,
        "low",
    ]
    assert results.write_report().exists()


def test_a_plugin_that_cannot_reach_a_worker_fails_its_own_run_alone():
    lock = threading.Lock()

    def locking(updates, weights, round_):
        with lock:
            return weights @ updates

    bad, good = run_small({"sweep.link": [locking, "ideal"]}, workers=2).runs

    assert "cannot be sent to a worker" in bad.error and good.status == "completed"


def test_a_run_builds_its_federation_once_however_many_checkpoints_it_takes(monkeypatch):
    expected = numbers(run_small(out="direct").runs[0])
    built, federate = [], loop.federate
    monkeypatch.setattr(loop, "federate", lambda *arguments: built.append(1) or federate(*arguments))
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)

    first, _ = run_small({"sweep.seed": [0, 1]}).runs

    assert len(built) == 2 and numbers(first) == expected


class Dropping(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)

    def forward(self, x):
        return x[:, :1] + self.layer(nn.functional.dropout(x, 0.5, self.training))


def test_a_model_with_dropout_takes_each_step_once(monkeypatch):
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    passes = collections.Counter()

    def count(module, _):
        passes[type(module), module.training] += 1

    with nn.modules.module.register_module_forward_pre_hook(count):
        one_thread = run_small({"model": Dropping}, threads=1).runs[0]
        with_training = passes.pop((Dropping, True))
        run_small({"model": Dropping}, threads=1)

    # The second command has only the trial to do. The rest is rounds times devices.
    assert with_training - passes[Dropping, True] == 4 * 4
    assert numbers(one_thread) == numbers(run_small({"model": Dropping}, "three", threads=3).runs[0])


@pytest.mark.parametrize(
    ("changes", "trainer"),
    [({}, "least-squares"), ({"training.batch_size": 8}, "grouped"), ({"model": Dropping}, "one-by-one")],
)
def test_the_trainer_is_recorded_with_the_run(changes, trainer):
    run_small(changes)

    assert airfed.load_results("out").runs[0].trainer == trainer


@pytest.mark.parametrize(
    "changes",
    [
        {"data.devices": 4_000, "model": lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 330))},
        {"data.devices": 400, "link.kind": "digital", "link.airtime": 32},
        {"data.devices": 1_000, "link.kind": "optimal-power"},
        {"data.devices": 2_000, "training.batch_size": 1, "training.local_steps": 10_000},
        {
            "data.devices": 2_000,
            "link.subcarriers": 1,
            "link.channel.ports": 2_000,
            "link.channel.spectrum": {"kind": "exponential", "delay_spread": "1 us", "taps": 128},
        },
    ],
    ids=["updates", "digital", "optimal-power", "batches", "taps"],
)
def test_a_round_that_would_not_fit_is_refused_before_any_run(tiny, tmp_path, monkeypatch, changes):
    monkeypatch.setattr(memory, "free_bytes", lambda: 2e9)

    with pytest.raises(airfed.InputError, match=r"would take about [\d.]+ GB of memory, but only 2 GB"):
        airfed.run(tiny, changes, out="out", progress=False)

    assert not list(tmp_path.glob("out/runs/*/manifest.json"))


def test_a_stored_run_is_reused_where_it_would_not_fit(monkeypatch):
    first = run_small().runs[0]
    monkeypatch.setattr(jobs, "footprint_of", lambda *_: Footprint(1e15, 0, 0))

    assert run_small().runs[0].rows == first.rows
    with pytest.raises(airfed.InputError, match="memory"):
        run_small({"seed": 1})


@pytest.mark.parametrize(("free", "pool"), [(1e10, LocalWorkers), (9e8, ThisProcess)])
def test_no_more_workers_start_than_the_memory_holds(monkeypatch, free, pool):
    prepared = [jobs.prepare(point) for point in bundled.points("quickstart", {"rounds": 10_000})]
    monkeypatch.setattr(resources, "usable_cores", lambda: 8)
    monkeypatch.setattr(memory, "free_bytes", lambda: free)

    assert isinstance(resources.Resources().open_pool(prepared), pool)
