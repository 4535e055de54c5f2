"""The runs behind FAir-FL's figures, by transmit power and number of ports."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from airfed.analysis.series import Series, pool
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

    def figure_by_power(self) -> Figure:
        panels = []
        for power in self.powers:
            panels.append(
                (f"P = {power}", [(f"U = {ports}", self._series(power, ports)) for ports in self.ports])
            )
        return _plot(panels)

    def figure_by_ports(self) -> Figure:
        panels = []
        for ports in self.ports:
            panels.append(
                (f"U = {ports}", [(f"P = {power}", self._series(power, ports)) for power in self.powers])
            )
        return _plot(panels)

    def _series(self, power: str, ports: int) -> Series:
        return pool(self.runs[power, ports])[0]


def _final_accuracy(run: Run) -> float:
    return 100 * (run.final["test_accuracy"] or 0) if run.status == "completed" else CHANCE


def _plot(titled: list[tuple[str, list[tuple[str, Series]]]]) -> Figure:
    from airfed.report import figures, style
    from airfed.report.arrangement import Line, Panel
    from airfed.report.curves import OverRounds

    panels = [
        Panel(
            title, [Line(label, style.line(index), [series]) for index, (label, series) in enumerate(lines)]
        )
        for title, lines in titled
    ]
    return figures.draw(panels, OverRounds("test_accuracy", "round"), PlotSettings())
