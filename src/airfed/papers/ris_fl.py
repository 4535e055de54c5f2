"""The results that the authors of arXiv 2011.10282 stored with their code (RIS-FL, commit 60ed829)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from airfed.analysis.intervals import mean_and_margin
from airfed.core.text import counted
from airfed.papers.claims import Claim, Difference, Findings, Lab
from airfed.papers.fair_fl_grid import CHANCE
from airfed.report.results import Results
from airfed.store.run import Run
from airfed.training.settings import LocalTraining

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ERROR_FREE, OVER_THE_AIR = "Error-free", "Over the air"
# What "as accurate" is taken to mean, in points.
NO_GAP = 1.0
NEAR_THE_STORED = 2.0
STORED_GAP = 3.85e-4
"""The mean D with which their five trials train."""

_QUICK_DATA = {
    "kind": "mnist-5k",
    "devices": 40,
    "partition": {"kind": "two-sizes", "few": [10, 20], "many": [90, 180]},
}
_QUICK = {"data": _QUICK_DATA, "rounds": 10, "evaluate_every": 2, "sweep.seed": [0]}


@dataclass(frozen=True)
class _Recipe:
    changes: Mapping[str, Any]
    stored: Mapping[int, float]
    """Their mean accuracy [%] over the air, by round. Their error-free one is within 0.1 of it."""


_RECIPES = {
    "Full batches": _Recipe({"sweep.seed": [0, 1, 2]}, {200: 66.1, 300: 69.7, 500: 73.2}),
    "Mini-batches": _Recipe(
        {
            "sweep.seed": [0, 1, 2, 3, 4],
            "rounds": 100,
            "training.local_steps": LocalTraining().local_steps,
            "training.local_epochs": 1,
            "training.batch_size": 128,
            "training.learning_rate": 0.005,
            "training.momentum": 0.9,
        },
        {100: 82.5},
    ),
}


def check(lab: Lab) -> Findings:
    results = {
        name: lab.run("ris-fl", {**recipe.changes, **(_QUICK if lab.quick else {})})
        for name, recipe in _RECIPES.items()
    }
    claims = [_no_loss(results), _small_gap(results["Mini-batches"]), _as_stored(results, lab.quick)]
    parts = []
    for name, own in results.items():
        runs = _runs(own, OVER_THE_AIR)
        parts.append(f"{name.lower()}, {runs[0].settings['rounds']} rounds, {counted(len(runs), 'seed')}")
    basis = "; ".join([runs[0].settings["data"]["kind"], *parts])
    return Findings(_plot(results, lab.quick), basis, claims)


def _no_loss(results: Mapping[str, Results]) -> Claim:
    cases = {}
    for name, own in results.items():
        last = own.runs[0].settings["rounds"]
        difference = Difference.between(_accuracy(own, OVER_THE_AIR, last), _accuracy(own, ERROR_FREE, last))
        cases[name] = difference.is_within(NO_GAP)
    return Claim.of_cases("Over the air is as accurate as error-free", "Points over error-free", cases)


def _small_gap(results: Results) -> Claim:
    claim = f"Devices, combiner and phases reach D ≤ {STORED_GAP:.2e}, the mean that the authors train with"
    firsts = [run.rows[0] for run in _runs(results, OVER_THE_AIR)]
    mean, margin = mean_and_margin(np.array([row["selection_gap"] for row in firsts]))
    chosen = ", ".join(str(len(row["scheduled"])) for row in firsts)
    if np.isnan(margin):
        return Claim(claim, "inconclusive", f"D = {mean:.2e} on one draw. Devices chosen: {chosen}")
    measured = f"D = {mean:.2e} ± {margin:.1e} on our own draws. Devices chosen: {chosen}"
    if mean + margin <= STORED_GAP:
        return Claim(claim, "holds", measured)
    return Claim(claim, "fails" if mean - margin > STORED_GAP else "inconclusive", measured)


def _as_stored(results: Mapping[str, Results], quick: bool) -> Claim:
    claim = "The accuracy is the stored one"
    cases = {}
    for name, own in results.items():
        evaluated = {row["round"] for run in own.runs for row in run.rows if "test_accuracy" in row}
        for number, stored in _RECIPES[name].stored.items():
            if number in evaluated:
                difference = Difference(*mean_and_margin(_accuracy(own, OVER_THE_AIR, number) - stored))
                cases[f"{name}, round {number}"] = difference.is_within(NEAR_THE_STORED)
    if quick or not cases:
        return Claim(claim, "inconclusive", "It takes the full version's data and rounds.")
    return Claim.of_cases(claim, "Points over the stored mean", cases)


def _runs(results: Results, case: str) -> list[Run]:
    return sorted(results.where(case=case).runs, key=lambda run: run.settings["seed"])


def _accuracy(results: Results, case: str, number: int) -> np.ndarray:
    """Return each seed's accuracy [%] after a round."""

    def of(run: Run) -> float:
        has_diverged = run.status == "diverged" and run.rounds <= number
        return CHANCE if has_diverged else 100 * run.rows[number - 1]["test_accuracy"]

    return np.array([of(run) for run in _runs(results, case)])


def _plot(results: Mapping[str, Results], quick: bool) -> Figure:
    from airfed.report import style

    with style.panels(len(results), sharey=True) as (figure, axes):
        for ax, (name, own) in zip(axes, results.items(), strict=True):
            settings = own.runs[0].settings
            last, every = settings["rounds"], settings["evaluate_every"]
            numbers = [*range(every, last, every), last]
            for index, case in enumerate((ERROR_FREE, OVER_THE_AIR)):
                means = [_accuracy(own, case, number).mean() for number in numbers]
                look: dict[str, Any] = style.line(index) | {"marker": ""}
                ax.plot(numbers, means, label=case, **look)
            if not quick:
                stored = _RECIPES[name].stored
                ax.plot(list(stored), list(stored.values()), "k*", label="Stored by the authors")
            ax.set(title=name, xlabel="Round", ylabel="Test accuracy (%)")
            ax.legend(loc="lower right")
    return figure
