"""Stored runs as data frames, figures and a report."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.analysis.outcomes import Goal, outcomes
from airfed.analysis.series import Series, metrics_frame, pool
from airfed.core.errors import InputError, suggest
from airfed.report import tables
from airfed.store.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results:
    """The runs of a sweep or of a folder."""

    def __init__(self, runs: Sequence[Run], folder: Path) -> None:
        self.runs = list(runs)
        self.folder = folder

    def __repr__(self) -> str:
        return self.table(as_text=True).to_string(index=False)

    def summary(self) -> pd.DataFrame:
        """Return one row a run: its swept values, status and last evaluation."""
        rows = [
            self._head(run)
            | {"rounds": run.rounds, **run.final, "seconds_per_round": run.seconds_per_round}
            | {"folder": str(run.folder)}
            for run in self.runs
        ]
        return pd.DataFrame(rows)

    def metrics(self) -> pd.DataFrame:
        """Return one row for each round of each run."""
        heads = pd.DataFrame([{"run": run.folder.name} | self._head(run) for run in self.runs])
        rounds = pd.concat({number: metrics_frame(run) for number, run in enumerate(self.runs)})
        # A plug-in's metric may bear the name of a swept key.
        rounds = rounds.rename(columns={name: f"{name}_metric" for name in heads})
        return heads.join(rounds.droplevel(1), how="inner").reset_index(drop=True)

    def table(self, target: float | None = None, *, as_text: bool = False) -> pd.DataFrame:
        """Return one row a series, with its seeds pooled. `target` is an accuracy (0 to 1) or a loss gap."""
        goal = self._goal(target)
        return tables.as_words(self._series, goal) if as_text else outcomes(self._series, goal)

    def plot(self, y: str | None = None, x: str = "round") -> Figure:
        """Plot one column of `metrics()` against another; by default accuracy, or else the loss gap."""
        from airfed.report import curves

        y = y or self._goal(None).metric
        known = {name for series in self._series for frame in series.frames.values() for name in frame}
        for name in (x, y):
            if name not in known - {"arrived"}:
                raise InputError(f'These runs have no metric "{name}". {suggest(name, known - {"arrived"})}')
        return curves.plot(curves.arrange(self._series), y, x)

    def write_report(self, target: float | None = None) -> Path:
        """Write `report.html`, `metrics.csv` and `figures/` into the folder, and return the page's path."""
        from airfed.report import page

        return page.write(self.folder, self._series, self._goal(target), self.metrics())

    @functools.cached_property
    def _series(self) -> list[Series]:
        return pool(self.runs)

    @functools.cached_property
    def _labels(self) -> dict[Path, str]:
        return {run.folder: series.label for series in self._series for run in series.runs}

    def _head(self, run: Run) -> dict[str, Any]:
        series = self._labels.get(run.folder)
        return {"series": series, **run.point, "seed": run.settings["seed"], "status": run.status}

    def _goal(self, target: float | None) -> Goal:
        goal = Goal.choose(self._series, target)
        if target is not None and not (target > 0 and (target <= 1 or goal.metric != "test_accuracy")):
            raise InputError(f"target = {target} must be a loss gap above 0, or an accuracy such as 0.9.")
        return goal
