"""The table of Flower's rerun of NIID-Bench (arXiv 2102.02079; `baselines/niid_bench` in its repository)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from airfed.analysis.intervals import mean_and_margin
from airfed.core.text import counted
from airfed.papers.claims import Claim, Findings, Lab, verdict_of
from airfed.report.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CASES = ("FedAvg, IID", "FedAvg, Dirichlet 0.5", "FedProx, Dirichlet 0.5")

_QUICK = {
    "data": {"kind": "mnist-5k", "standardise": False},
    "rounds": 3,
    "training.local_epochs": 5,
}


class _PublishedRow(NamedTuple):
    title: str
    tolerance: float
    """In points. It is our assumption: a few times the spread over the published seeds."""
    accuracies: tuple[float, ...]
    """[%], the best over the rounds, for each of the `CASES`."""


_TABLE = {
    "mnist": _PublishedRow("MNIST", 0.3, (99.09, 98.89, 99.02)),
    "fashion-mnist": _PublishedRow("Fashion-MNIST", 1.0, (89.23, 88.09, 88.15)),
}


def check(lab: Lab) -> Findings:
    if lab.quick:
        results = {"mnist": lab.run("niid-bench", _QUICK)}
    else:
        # As one sweep, so that both data sets are checked before any run.
        both = lab.run("niid-bench", {"sweep.data.kind": list(_TABLE)})
        results = {kind: both.where(**{"data.kind": kind}) for kind in _TABLE}
    claims = []
    for kind, own in results.items():
        row = _TABLE[kind]
        for case, published in zip(CASES, row.accuracies, strict=True):
            mean, margin = _best_accuracy(own, case)
            claim = f"{row.title}, {case}: {published:.2f}% within {row.tolerance:.1f} points"
            spread = "" if math.isnan(margin) else f" ± {margin:.2f}"
            measured = f"{mean:.2f}{spread}%, which is {mean - published:+.2f} points"
            claims.append(Claim(claim, verdict_of(abs(mean - published) <= row.tolerance), measured))
    runs = own.where(case=CASES[0]).runs
    data = "mnist-5k" if lab.quick else " and ".join(results)
    basis = f"{data}, the best of {runs[0].settings['rounds']} rounds, {counted(len(runs), 'seed')}"
    return Findings(_plot(results, lab.quick), basis, claims)


def _best_accuracy(results: Results, case: str) -> tuple[float, float]:
    """The benchmark picks the round by the test set, which flatters it a little."""
    runs = results.where(case=case).runs
    return mean_and_margin(
        100 * np.array([max(row.get("test_accuracy") or 0 for row in run.rows) for run in runs])
    )


def _plot(results: Mapping[str, Results], quick: bool) -> Figure:
    from airfed.report import style

    with style.panels(len(results)) as (figure, axes):
        for ax, (kind, own) in zip(axes, results.items(), strict=True):
            row = _TABLE[kind]
            places = np.arange(len(CASES))
            if not quick:
                label = "Published, with our tolerance"
                ax.errorbar(places - 0.08, row.accuracies, row.tolerance, fmt="k*", capsize=3, label=label)
            means, margins = zip(*(_best_accuracy(own, case) for case in CASES), strict=True)
            ax.errorbar(places + 0.08, means, np.nan_to_num(margins), fmt="o", color="C0", label="airfed")
            ax.set_xticks(places, [case.replace(", ", ",\n") for case in CASES])
            ax.set(title=row.title, xlim=(-0.5, len(CASES) - 0.5), ylabel="Best test accuracy (%)")
            ax.margins(y=0.3)
            ax.legend(loc="upper right", ncols=2, frameon=True)
    return figure
