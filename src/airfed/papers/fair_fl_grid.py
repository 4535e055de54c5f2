"""The runs behind FAir-FL's figures, by transmit power and number of ports."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from airfed.analysis.series import pool
from airfed.core.text import counted
from airfed.experiments.figures import PlotSettings
from airfed.papers.claims import Difference
from airfed.report.results import Results
from airfed.store.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHANCE = 10.0
"""The accuracy [%] with which a diverged run counts."""


class Grid:
    def __init__(self, results: Results) -> None:
        self.runs: dict[tuple[str, int], list[Run]] = collections.defaultdict(list)
        """The seeds of each power and number of ports."""
        for run in results.runs:
            link = run.settings["link"]
            self.runs[link["max_power"], link["channel"]["ports"]].append(run)
        self.powers = list(dict.fromkeys(power for power, _ in self.runs))
        self.ports = list(dict.fromkeys(ports for _, ports in self.runs))
        self.fluid_ports = [ports for ports in self.ports if ports > 1]
        self._settings = results.runs[0].settings
        self.threshold = self._settings["link"]["threshold"]

    @property
    def basis(self) -> str:
        seeds = counted(len(self.runs[self.powers[0], self.ports[0]]), "seed")
        data, rounds = self._settings["data"]["kind"], self._settings["rounds"]
        return f"{data}, {rounds} rounds, {seeds}, τ = {self.threshold}"

    def accuracy(self, power: str, ports: int) -> np.ndarray:
        """Return the final accuracy [%] of each seed."""
        return np.array([_final_accuracy(run) for run in self.runs[power, ports]])

    def gain_of_ports(self, power: str, *, of: Sequence[int], over: int) -> Difference:
        """Return by how much the mean of some antennas beats another."""
        mean = np.mean([self.accuracy(power, ports) for ports in of], axis=0)
        return Difference.between(mean, self.accuracy(power, over))

    def gain_of_power(self, ports: int, *, of: str, over: str) -> Difference:
        return Difference.between(self.accuracy(of, ports), self.accuracy(over, ports))

    def median(self, metric: str, power: str, ports: int) -> float:
        """Over all rounds of all seeds."""
        values = [row[metric] for run in self.runs[power, ports] for row in run.rows]
        return float(np.median([value for value in values if value is not None]))

    def figure(self, *, by_power: bool) -> Figure:
        """Return a panel for each power with a line for each number of ports, or the other way round."""
        from airfed.report import arrangement, curves, figures, style

        panels: dict[str, list[arrangement.Line]] = collections.defaultdict(list)
        for (power, ports), runs in self.runs.items():
            names = f"P = {power}", f"U = {ports}"
            title, label = names if by_power else names[::-1]
            panels[title].append(arrangement.Line(label, style.line(len(panels[title])), pool(runs)))
        drawer = curves.OverRounds("test_accuracy", "round")
        return figures.draw([arrangement.Panel(*panel) for panel in panels.items()], drawer, PlotSettings())


def _final_accuracy(run: Run) -> float:
    return 100 * (run.final["test_accuracy"] or 0) if run.status == "completed" else CHANCE
