"""A design that the memory cannot hold is refused before it starts."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import airfed
from airfed.core import memory
from airfed.core.errors import InputError
from airfed.swarm import dual_solver, footprint, outcome
from airfed.theory.least_squares import LeastSquares, WeightMoments, predict
from airfed.training.task import Descent

EVEN = {"allocation": "even-split"}


def interferers(count):
    return [
        {"position": [-300 + 7 * n, 150 - 9 * n], "boresight": "0 rad", "power": "1 mW"} for n in range(count)
    ]


def swarm(followers, heard=0, features=1, **link):
    """Return an experiment in which each link hears that many interferers."""
    columns = ["y", *(f"x{n}" for n in range(features))]
    rows = np.random.default_rng(0).normal(size=(max(followers, 20), len(columns)))
    pd.DataFrame(rows, columns=columns).round(2).to_csv("table.csv", index=False)
    formation = {"shape": "grid", "count": followers, "spacing": "5 m", "interferers": interferers(heard)}
    return {
        "model": "linear",
        "data": {"kind": "table", "path": "table.csv", "target": "y", "devices": followers},
        "training": {"local_steps": 1, "batch_size": "full", "learning_rate": 1e6},
        "link": {"kind": "swarm", "formation": formation, "downlink_interferers": interferers(heard), **link},
    }


def dual(samples):
    return {"kind": "optimal", "solver": "dual-subgradient", "samples": samples}


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"followers": 200, "heard": 50, "allocation": dual(100_000)}, "link.allocation.samples"),
        ({"followers": 200, "allocation": dual(100_000)}, "link.allocation.samples"),
        ({"followers": 5, "heard": 50, "antenna_steps": 32}, "link.antenna_steps"),
        ({"followers": 200, "heard": 50, "antenna_steps": 32, **EVEN}, "link.antenna_steps"),
        ({"followers": 2, "heard": 50, "antenna": {"ports": 64}, **EVEN}, "link.antenna.ports"),
        ({"followers": 200, "features": 450}, "fewer features"),
    ],
    ids=["draws", "points", "solver's grids", "exact grids", "fluid antennas", "predictor"],
)
def test_a_design_that_does_not_fit_is_refused_before_it_takes_much(settings, cure, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    experiment = swarm(**settings)

    def refused():
        with pytest.raises(InputError, match=cure):
            airfed.design(experiment)

    assert peak_bytes(refused) < 2e8


@pytest.mark.parametrize(
    "settings",
    [
        {"followers": 10, "heard": 20, "jitter_variance": 0, "allocation": dual(3_000)},
        {"followers": 3, "jitter_variance": 0, "allocation": dual(20_000)},
        {"followers": 1, "heard": 2, "antenna_steps": 24, "rician_factor": 0},
        {"followers": 4, "heard": 2, "antenna_steps": 24, "rician_factor": 0, **EVEN},
        {"followers": 3, "heard": 3, "jitter_variance": 0, "antenna": {"ports": 12, "aperture": 5}, **EVEN},
        {"followers": 40, "features": 120, "jitter_variance": 0, **EVEN},
    ],
    ids=["draws", "points", "solver's grids", "exact grids", "fluid antennas", "predictor"],
)
def test_an_estimate_covers_the_peak_without_refusing_far_too_much(settings, monkeypatch):
    airfed.design(swarm(1, jitter_variance=0, antenna={"ports": 2}))  # Imports and kernels do not count.
    estimates = []
    for module in (footprint, outcome):
        monkeypatch.setattr(module, "require_memory", lambda needed, *_: estimates.append(needed))
    monkeypatch.setattr(dual_solver, "_SUBGRADIENT_STEPS", 1)
    experiment = swarm(**settings)

    peak = peak_bytes(lambda: airfed.design(experiment))

    assert peak <= max(estimates) < 3 * peak


def test_a_table_too_wide_to_predict_needs_no_maps(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**9)
    experiment = swarm(60, features=700, jitter_variance=0, **EVEN)

    assert peak_bytes(lambda: airfed.design(experiment)) < 8 * 60 * 700**2 / 2


@pytest.mark.parametrize("target", [None, 1e-3, 1e9])
def test_without_its_maps_the_predictor_says_what_it_would_with_them(target):
    """The table is the narrowest for which ten followers' maps are left out."""
    rng = np.random.default_rng(0)
    problem = LeastSquares(rng.normal(size=(10, 1_259)), rng.normal(size=10))
    descent = Descent(problem, list(np.arange(10)[:, None]), rate=0.1, steps=1)
    moments = WeightMoments(np.zeros(10), np.zeros((10, 10)))

    without_maps = outcome.predict_learning(None, "renormalised", descent, target)

    assert without_maps == predict(problem, np.zeros((10, 1_260, 1_260)), moments, target)
