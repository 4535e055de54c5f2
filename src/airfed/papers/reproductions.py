"""The figures that can be reproduced, and what each reproduction leaves on disk."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.core.errors import InputError, suggest
from airfed.core.files import replace_file
from airfed.core.text import describe
from airfed.papers import fair_fl, fair_fl_bounds, niid_bench, ris_fl, swarm
from airfed.papers.claims import Findings, Lab
from airfed.report.tables import as_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Study:
    make: Callable[[Lab], Findings]
    cost: str
    """Of the full version, on the machine of docs/performance.md."""
    axes: tuple[str, ...]
    """The settings that the claims are about. An empty one stands for all."""


_MNIST = "48 runs of 100 rounds on MNIST, about 12 minutes of one core (fair-fl-3 and 4 share them)"
_CIFAR = "up to 18 runs of 300 rounds on CIFAR-10, about 2 hours of one core (fair-fl-5 and 6 share them)"
_FASHION = "16 runs of up to 500 rounds on Fashion-MNIST, about 3 hours of one core"
_NIID = "6 runs of 500 epochs on MNIST and Fashion-MNIST, about 70 minutes of one core"
_GRID = ("link.max_power", "link.channel.ports")
_BANDS = ("link.uplink_bandwidth", "link.downlink_bandwidth")

STUDIES = {
    "fair-fl-3": Study(fair_fl.figure_3, _MNIST, _GRID),
    "fair-fl-4": Study(fair_fl.figure_4, _MNIST, _GRID),
    "fair-fl-5": Study(fair_fl.figure_5, _CIFAR, _GRID),
    "fair-fl-6": Study(fair_fl.figure_6, _CIFAR, _GRID),
    "fair-fl-bounds": Study(fair_fl_bounds.check, "10 small simulations, a few seconds", ("",)),
    "niid-bench": Study(niid_bench.check, _NIID, ("link", "data.kind", "data.partition")),
    "ris-fl": Study(ris_fl.check, _FASHION, ("link.scheduling", "training.batch_size")),
    "swarm-2": Study(swarm.figure_2, "300 small runs, under a minute", ("training.target_gap",)),
    "swarm-3": Study(swarm.figure_3, "21 designs, under a minute", ("link.jitter_variance", *_BANDS)),
    "swarm-4": Study(swarm.figure_4, "1,015 designs, about two minutes", ("link.allocation", *_BANDS)),
}


@dataclass(frozen=True)
class Reproduction:
    """A paper's figure as airfed draws it, with a verdict on each claim. See `reproduce` for an example."""

    title: str
    """The figure, and the data, rounds and seeds behind it."""
    figure: Figure = field(repr=False)
    """The matplotlib figure."""
    claims: pd.DataFrame = field(repr=False)
    """One row a `claim`, with what was `measured` and the `verdict`: "holds", "fails" or "inconclusive"."""
    path: Path
    """The figure as PNG. The PDF, and the claims as CSV, are stored beside it."""


def find(name: str, overrides: Mapping[str, Any]) -> Study:
    if name not in STUDIES:
        raise InputError(f'"{name}" is not a figure of the papers. {suggest(name, STUDIES)}')
    for key in overrides:
        plain = key.removeprefix("sweep.")
        sweeps_more = key.startswith("sweep") and not (
            plain == "seed" and name.startswith(("fair-fl", "niid-bench", "ris-fl"))
        )
        if key.partition(".")[0] in ("cases", "search", "figure"):
            raise InputError(
                f"{key} cannot be set for {name}, which is the paper's own figure. Use airfed run."
            )
        if sweeps_more or any(not axis or f"{axis}.".startswith(f"{plain}.") for axis in STUDIES[name].axes):
            raise InputError(f"{key} cannot be set for {name}, whose claims rest on it. Use airfed run.")
    return STUDIES[name]


def store(
    name: str, findings: Findings, quick: bool, overrides: Mapping[str, Any], out: Path
) -> Reproduction:
    from airfed.report import style

    changes = describe({key: value for key, value in overrides.items() if key != "data.path"})
    marks = []
    if quick:
        marks.append("quick version")
    if changes:
        marks.append(f"with {changes}")
    title = f"{name}{''.join(f' ({mark})' for mark in marks)}: {findings.basis}"
    if marks:
        lines = textwrap.wrap(title, int(16 * findings.figure.get_figwidth()))
        findings.figure.suptitle("\n".join(style.literal(line, 200) for line in lines), fontsize=8)
    stem = f"{name}-quick" if quick else name
    # Other data, fewer rounds or fewer draws can turn any verdict.
    is_decided = findings.is_settled or not quick
    claims = pd.DataFrame([claim if is_decided else claim.undecided() for claim in findings.claims])
    style.save(findings.figure, out, stem)
    replace_file(out / f"{stem}.csv", as_csv(claims))
    return Reproduction(title, findings.figure, claims, out / f"{stem}.png")
