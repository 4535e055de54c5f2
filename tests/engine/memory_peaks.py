"""Print the estimate and the peak of each case's memory. A forked process starts with a peak of its own."""

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from torch import nn

from airfed.engine import driver
from airfed.engine.jobs import prepare
from airfed.engine.resources import Resources
from airfed.experiments.sweep import Sweep
from airfed.models import trial
from airfed.schemes.catalogue import LINKS

DEVICES = 8


def perceptron(width):
    return nn.Sequential(nn.Linear(500, width), nn.ReLU(), nn.Linear(width, 2))


def normalised(width):
    return nn.Sequential(nn.Linear(500, width), nn.LayerNorm(width), nn.Linear(width, 2))


def encoder(width):
    layer = nn.TransformerEncoderLayer(4, 2, width // 4 + 1, batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (125, 4)), layer, nn.Flatten(), nn.Linear(500, 2))


def radio(kind="tight-scaling", **settings):
    return {"link": {"kind": kind, "max_power": "20 dBm", **settings}}


CASES = {kind: radio(kind) for kind in sorted(LINKS.classes.keys() - {"ideal", "swarm"})} | {
    "ideal": {},
    "imperfect": radio("broadband", knowledge=0.9, peak_limit="21 dBm"),
    "downlink": radio(downlink={"kind": "analog", "max_power": "30 dBm"}),
    "attack": radio() | {"attack": {"kind": "sign-flip", "share": 0.5}},
    "idle devices": radio("digital", sparsify={"kind": "top-k", "share": 0.1})
    | {"data.devices": 16, "training.participation": 0.25, "training.algorithm": "scaffold", "rounds": 6},
    "adam": {"model.kind": normalised, "training.optimiser": "adam", "training.server": "adam"},
    "personal": {"training.personal": ["0.*"]},
    "tiers": radio() | {"network": {"kind": "tiers", "edges": 3, "band": "shared"}},
    "gossip": {"network": "gossip"},
    "buffered": radio("digital", processor={}) | {"network": {"kind": "buffered", "size": 2}},
    "activations": {"model.kind": encoder, "data.devices": 1, "rounds": 1},
}


class Silent:
    def __getattr__(self, name):
        return lambda *_: None


def job_of(changes, width):
    samples = np.random.default_rng(0).normal(size=(64, 500)).astype("f4"), np.arange(64) % 2
    table = {
        "rounds": 3,
        "model": {"kind": perceptron, "width": width},
        "data": {"kind": "arrays", "train": samples, "test": samples, "devices": DEVICES},
        "link": "ideal",
        "training": {"local_steps": 1, "learning_rate": 1e-3},
    }
    return prepare(*Sweep(table, changes, "", Path()).points())


def train(job):
    with tempfile.TemporaryDirectory() as out:
        Path(out, "runs/.locks").mkdir(parents=True)
        resources = Resources(workers=1, threads=1)
        [run] = driver.run_jobs([job], Path(out), Path(), resources=resources, progress=Silent())
    assert run.status == "completed", run.error


def address_space(name):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])


def report(name, estimate, work):
    if not os.fork():
        before = address_space("VmSize")
        work()
        print(json.dumps([name, estimate, address_space("VmPeak") - before]), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    driver.CHECKPOINT_SECONDS, os.fsync = 0, os.fstat
    for name in sys.argv[1:] or CASES:
        # It loads the kernels.
        train(job_of(CASES[name], width=2))
        job = job_of(CASES[name], width=1_000)
        report(name, job.footprint.on(1), lambda job=job: train(job))
    for model, copies in ((perceptron, trial._COPIES_WITH_A_TRACE), (normalised, trial._COPIES)):
        # A run builds its model once before the trial, and the trial once before its check.
        estimate = (copies + 1) * 4 * 503 * 2_000
        report("trial", estimate, lambda model=model: job_of({"model.kind": model}, width=2_000))
