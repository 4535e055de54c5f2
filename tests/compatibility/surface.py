"""What a release is held to. This runs under every release, so it uses little but public names."""

import dataclasses
import importlib
import inspect
import tempfile

import numpy as np
import pydantic
import typer
from torch import nn

import airfed
from airfed.cli.main import app

MODULES = ("airfed", "airfed.extend", "airfed.testing", "airfed.bounds", "airfed.flower")


def public_surface():
    """Return the arguments of each public name, command and flag, and the built-in kinds."""
    surface = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            surface |= _described(f"{module.__name__}.{name}", getattr(module, name))
    main = typer.main.get_command(app)
    for name, command in {"": main, **main.commands}.items():
        for parameter in command.params:
            for flag in parameter.opts:
                default = "required" if parameter.required else str(parameter.default)
                surface[f"command {name} {flag}"] = [default]
    return surface | {f"{row.role} {row.name}": [] for row in airfed.catalogue().itertuples()}


def _described(name, value):
    if not inspect.isclass(value):
        return {name: _arguments(value)}
    described = {name: _arguments(value.__init__)}
    if issubclass(value, pydantic.BaseModel):
        described = {name: []} | {f"{name}.{field}": [] for field in value.model_fields}
    if dataclasses.is_dataclass(value):
        described |= {f"{name}.{field.name}": [] for field in dataclasses.fields(value)}
    for owner in reversed(value.__mro__):
        for member in vars(owner) if owner.__module__.startswith("airfed.") else ():
            if not member.startswith(("_", "model_")):
                described[f"{name}.{member}"] = _arguments(getattr(value, member, None))
    return described


def _arguments(function):
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [f"{one.kind.name.lower()} {one.replace(annotation=one.empty)}" for one in parameters]


def halving(updates, weights, round_):
    return weights @ updates / 2


def _with_dropout():
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3)).double()


_INPUTS = (np.arange(600).reshape(120, 5) ** 2 % 23 - 11) / 11
_SMALL = {
    "rounds": 5,
    "data": {"kind": "arrays", "train": (_INPUTS, _INPUTS[:, :3].argmax(axis=1)), "devices": 4},
    "model": "linear",
    "training": {"local_steps": 2, "batch_size": 8, "momentum": 0.5},
}
_PAPER = {"threshold": 0.003, "port_rule": "hybrid", "senders": "own"}
_LENET = {"kind": "over-the-air", "max_power": "10 dBm", "channel": {"kind": "reference-port", "ports": 10}}

WHOLE_RUNS = {
    "dropout": (_SMALL, {"link": "ideal", "model": _with_dropout, "training.participation": 0.5}),
    "lenet": ({"rounds": 2, "data": {"kind": "mnist-5k", "devices": 3}, "link": _LENET | _PAPER}, {}),
    "swarm": ("swarm-paper", {"rounds": 10}),
}
"""Release 0.1.0 gave their pinned numbers."""

_HARSH = {
    "max_power": "10 dBm",
    "subcarriers": 4,
    "path_loss": {"gains": ["0 dB", "-3 dB", "-6 dB", "-9 dB"]},
    "channel": {"kind": "jakes", "ports": 3, "rician_factor": 1, "spectrum": "flat"},
}
_BASELINE = {"kind": "cotaf", "port_rule": "strongest", "senders": "own"}
_HELD = _BASELINE | {"coherence": "round"}


def _over(link, **changes):
    return _SMALL | {"link": _HARSH | link}, changes | {"rounds": 3}


LATER_RUNS = {
    "over-the-air": _over({"kind": "over-the-air"} | _PAPER),
    "tight-scaling": _over({"kind": "tight-scaling"} | _PAPER),
    "cotaf": _over(_BASELINE),
    "optimal-power": _over(_BASELINE | {"kind": "optimal-power"}),
    "regularised-inversion": _over(_BASELINE | {"kind": "regularised-inversion"}),
    "non-coherent": _over({"kind": "non-coherent"}),
    "scheduling": _over(_HELD | {"scheduling": {"kind": "best", "count": 2}}),
    "random mask": _over(_BASELINE | {"sparsify": {"kind": "random", "share": 0.5}}),
    "array": _over(_HELD | {"server": {"antennas": 3, "combiner": "matched"}}),
    "max-min array": _over(_HELD | {"server": {"antennas": 2}}),
    "impairments": _over(
        _BASELINE
        | {"phase_error": "10 deg", "packing": "complex", "senders": "expected", "peak_limit": "-7 dBm"}
    ),
    "server optimiser": _over(
        _BASELINE, **{"training.server": "adam", "training.server_learning_rate": 0.05}
    ),
}
"""Release 0.2.0 gave their pinned numbers. They name its defaults, as CHANGELOG.md says to."""

_WAVES = _HARSH["channel"] | {"kind": "waves", "doppler": "200 Hz"}
_CORRECTED = ("over-the-air", "broadband", "error-feedback", "one-bit", "digital")
LATEST_RUNS = {f"{kind} by default": _over({"kind": kind}) for kind in _CORRECTED} | {
    "top-k": _over({"kind": "digital", "sparsify": {"kind": "top-k", "share": 0.5}}),
    "imperfect CSI": _over({"kind": "broadband", "knowledge": 0.95}),
    "timing error": _over({"kind": "broadband", "timing_error": "1 us"}),
    "sounding": _over(
        {"kind": "broadband", "channel": _WAVES, "sounding": {"every": 2, "pilot_snr": "20 dB"}}
    ),
    "swarm by default": ("swarm", {"rounds": 10}),
}
"""Release 0.3.0 changed their numbers, and gave the pinned ones."""


def whole_run(name):
    """Return the metrics of each round of one of these runs."""
    with tempfile.TemporaryDirectory() as out:
        [run] = airfed.run(*(WHOLE_RUNS | LATER_RUNS | LATEST_RUNS)[name], out=out, progress=False).runs
    return [{key: value for key, value in row.items() if key != "seconds"} for row in run.rows]
