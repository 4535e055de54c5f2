"""What several test files share."""

import contextlib
import dataclasses
import gzip
import sys
from pathlib import Path

import numpy as np
import pydantic
import pytest
import torch
from torch import nn

import airfed
from airfed.core.streams import Streams
from airfed.data.image_files import IDX_FILES
from airfed.engine import driver
from airfed.engine.jobs import prepare
from airfed.engine.loop import federate, train
from airfed.engine.setup import set_up
from airfed.experiments.sweep import Sweep
from airfed.links.base import traits_of
from airfed.links.clock import end_round
from airfed.links.round import Round, call_uplink
from airfed.links.state import State
from airfed.links.uplink import LinkRounds
from airfed.schemes.catalogue import LINKS
from airfed.store.folder import RunFolder
from airfed.store.records import DataSummary

CASES = Path(__file__).parent / "cases"
ROOT = Path(__file__).parent.parent
RARE = 1e-6
"""Correct code fails a statistical test on one seed in a million."""

PAPER = {"threshold": 0.003, "port_rule": "hybrid", "senders": "own"}
"""FAir-FL's conventions, with the channel "reference-port"."""

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def expand(table, overrides, source, folder):
    return Sweep(table, overrides, source, folder).points()


def make_round(devices, seed=0, threads=1):
    return Round(0, Streams(seed), np.arange(devices), threads=threads)


def carry(link, updates, weights, round_):
    """Send in a round made by hand. The delivery has the round's metrics and notes, and the memory."""
    delivery = call_uplink(link, updates, weights, round_.devices, round_)
    metrics, notes, _ = end_round(round_, traits_of(link).radio)
    return dataclasses.replace(
        delivery, metrics=metrics, notes=notes, memory=round_.state["uplink"]["memory"]
    )


def in_rounds(link, updates, weights, rounds=1, groups=None, threads=1, state=None):
    """Return what a run with seed 0 would be delivered for the same updates in each round."""
    run = LinkRounds(0, threads, State() if state is None else state)
    groups = groups or [range(len(updates))] * rounds
    population = max(map(max, groups)) + 1
    return [
        run.send(index, link, updates, weights, np.array(group), population)
        for index, group in enumerate(groups)
    ]


def rows_in(table, devices, width):
    return table.read(np.arange(devices), torch.zeros(width))


def change_default(monkeypatch, kinds, kind, name, default):
    """As a later release would."""
    cls = kinds.classes[kind]
    field = cls.model_fields[name].rebuild_annotation(), default
    later = pydantic.create_model(cls.__name__, __base__=cls, __module__=cls.__module__, **{name: field})
    monkeypatch.setitem(kinds.classes, kind, later)


def numbers(run):
    """Return everything of a run that must repeat bit for bit."""
    rows = [{key: value for key, value in row.items() if key != "seconds"} for row in run.rows]
    return run.status, rows, {name: array.tobytes() for name, array in run.weights().items()}


def assert_follows(found, expected, tolerance=1e-3):
    """A GPU rounds in another way than the CPU, which may also tip a few predictions."""
    assert found.status == expected.status == "completed", found.error
    assert found.notes == expected.notes
    for row, wanted in zip(numbers(found)[1], numbers(expected)[1], strict=True):
        slack = {key: 0.005 if "accuracy" in key else 1e-30 for key in wanted}
        assert row == {key: pytest.approx(wanted[key], rel=tolerance, abs=slack[key]) for key in wanted}


def assert_same_course(one, other):
    """Another processor rounds in another way than the one that wrote a store."""
    assert (one.status, one.rounds) == (other.status, other.rounds)
    for row, expected in zip(one.rows, other.rows, strict=True):
        assert row.keys() == expected.keys()
        assert all(row[key] == pytest.approx(expected[key], rel=1e-4) for key in row.keys() - {"seconds"})


same_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the stores were written by 3.11")

SMALL = {
    "rounds": 4,
    "data": {
        "kind": "table",
        "path": CASES / "swarm.csv",
        "target": "y",
        "features": ["x1", "x2"],
        "devices": 4,
    },
    "model": "linear",
    "training": {"local_steps": 1, "batch_size": "full"},
    "link": {"kind": "over-the-air", "max_power": "0 dBm", "subcarriers": 2},
}
"""An experiment whose rounds take a millisecond."""


_POINTS = np.random.default_rng(0).normal(size=(600, 6))
CLASSES = {
    "rounds": 6,
    "data": {"kind": "arrays", "train": (_POINTS, _POINTS[:, :3].argmax(axis=1)), "devices": 4},
    "model": "linear",
    "training": {"local_steps": 1, "batch_size": 32, "learning_rate": 0.5},
    "link": {"kind": "over-the-air", "max_power": "-20 dBm", "subcarriers": 4, "threshold": 0.1},
}
"""As quick, with an accuracy."""


def run_classes(changes=None, out="out", **options):
    return airfed.run(CLASSES, changes, out=out, progress=False, **options)


def stored_folders(out="out"):
    return sorted(path.name for path in Path(out, "runs").glob("[!.]*"))


def invented(finals, metric="test_accuracy", point=None, test_samples=10**9):
    """Return results with these final values, by case and seed. A status stands for a run that has none."""
    runs = []
    data = DataSummary(classes=10, test_samples=test_samples)
    for number, (case, values) in enumerate(finals.items()):
        for seed, value in enumerate(values):
            status = value if isinstance(value, str) else "completed"
            settings = {"seed": seed, "rounds": 1, "link": {"kind": "ideal"}, "training": {}}
            rows = [{"round": 1, metric: value if status == "completed" else None, "seconds": 1.0}]
            fields = (point or {}, status, 1, settings, settings, rows, {}, [], None, None)
            own = {"case": case, "_case_number": number, "_series": case, "_data": data}
            runs.append(airfed.Run(Path(f"{case}{seed}"), *fields, **own))
    return airfed.Results(runs, Path())


def regression(clients, **training):
    return {
        "data": {"kind": "arrays", "train": {"clients": clients}, "task": "regression", "standardise": False},
        "model": {"kind": "linear", "intercept": False},
        "training": {"local_steps": 5, "batch_size": "full", "learning_rate": 0.1} | training,
        "link": "ideal",
    }


def run_small(changes=None, out="out", **options):
    return airfed.run(SMALL, changes, out=out, progress=False, **options)


def unstored(experiment, changes, state=None):
    """Train without a store, and return the finished rounds."""
    [point] = expand(experiment, changes, "test", Path())
    dataset = point.experiment.data.load()
    setup, link = set_up(point.experiment, dataset), prepare(point).plan.link
    federation = federate(setup, dataset, 1)
    state = State() if state is None else state
    return list(train(setup, federation, link, federation.initial_params, state, range(setup.rounds)))


def models_of(rounds):
    return np.array([done.model.numpy() for done in rounds])


def fixed_messages(rows):
    """Return an experiment in which each device always sends its row, from a model of zero."""
    rows = torch.as_tensor(rows)
    clients = [(np.eye(1, rows.shape[1]), np.zeros(1))] * len(rows)
    return regression(clients, algorithm=lambda received, cohort, round_: rows[cohort.devices].to(received))


def resumes_to_the_same_bits(changes, monkeypatch):
    """Each round comes from a checkpoint, and the later ones from another command."""
    [whole] = run_classes(changes, "whole").runs
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    run_classes(changes | {"rounds": 3})
    [resumed] = run_classes(changes).runs
    assert whole.status == "completed", whole.error
    return numbers(resumed) == numbers(whole)


def interrupted(changes, out="out"):
    """Press Ctrl-C once the first round is stored."""
    save = RunFolder.save

    def save_and_stop(folder, segment):
        save(folder, segment)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(driver, "CHECKPOINT_SECONDS", 0)
        patch.setattr(RunFolder, "save", save_and_stop)
        run_small(changes, out)


def render_first_figure(patch=setattr):
    """Let reports build all their figures but render only the first, since that takes most of their time."""
    from airfed.report import style

    save, pictures = style.save, []

    def save_first(*arguments):
        if not pictures:
            pictures.append(save(*arguments))
        return pictures[0]

    patch(style, "save", save_first)


TINY = """\
rounds = 4
evaluate_every = 2

[data]
kind = "mnist-5k"
devices = 3

[training]
local_steps = 2
batch_size = 8

[link]
kind = "over-the-air"
max_power = "-5 dBm"
channel = { kind = "reference-port", ports = 4 }
"""


PIXELS = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype="u1")
LABELS = np.arange(30, dtype="u1") % 10


def write_idx(folder, packed=True, pixels=PIXELS, labels=LABELS):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(IDX_FILES, (pixels, labels, pixels[:10], labels[:10]), strict=True):
        content = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.tobytes()
        (folder / (name + ".gz" * packed)).write_bytes(gzip.compress(content) if packed else content)
    return folder


def random_updates(devices, size, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(devices))
    return torch.from_numpy(rng.normal(0, 0.05, (devices, size)).astype("f4")), torch.from_numpy(weights)


ANALOG = [
    "over-the-air",
    "tight-scaling",
    "broadband",
    "cotaf",
    "optimal-power",
    "error-feedback",
    "one-bit",
    "regularised-inversion",
]


def radio_link(kind, **settings):
    return LINKS.make({"kind": kind, "max_power": "0 dBm"} | settings)


class Awkward(nn.Module):
    """Tied and frozen weights, odd buffers, dropout, BatchNorm, `.view`, and a change to its input."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(1, 4, 5, 3), nn.BatchNorm2d(4)
        self.frozen, self.first, self.second = nn.Linear(256, 10), nn.Linear(10, 10), nn.Linear(10, 10)
        self.frozen.requires_grad_(False)
        self.second.weight, self.unused = self.first.weight, nn.Parameter(torch.tensor(1.0))
        self.register_buffer("large", torch.tensor(2**60 + 1))
        self.register_buffer("mask", torch.tensor([-torch.inf, 0.1]))
        self.register_buffer("flags", torch.tensor([True, False]))

    def forward(self, x):
        x = self.norm(self.conv(x.mul_(0.5))).relu().view(len(x), -1)
        return self.second(self.first(nn.functional.dropout(self.frozen(x), 0.1, self.training)))


class Steady:
    """A channel without fading."""

    ports = 1

    def draw(self, chunk):
        return np.ones((len(chunk.symbols), len(chunk.devices), 1, chunk.subcarriers), np.complex64)
