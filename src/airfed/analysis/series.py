"""Runs that differ only in their seed, pooled into one labelled series."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from airfed.analysis.intervals import means_and_margins
from airfed.analysis.labels import label
from airfed.store.lineage import by_series
from airfed.store.run import Run

POOLED = ("completed", "exhausted")
CUMULATIVE = ("channel_uses", "time_s", "energy_j")
"""Costs of a round whose running totals, named `total_...`, can serve as the horizontal axis."""


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    y: np.ndarray
    margin: np.ndarray
    """Half of the 95% interval of `y`, or NaN for a single run."""

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class Series:
    parts: tuple[str, ...]
    """One phrase for each setting that tells this series from the others."""
    runs: list[Run]

    @property
    def label(self) -> str:
        return ", ".join(self.parts) or self.runs[0].settings["link"]["kind"]

    @property
    def pooled(self) -> list[Run]:
        """The runs that enter the mean. Every table and figure shows the others beside it."""
        return [run for run in self.runs if run.status in POOLED]

    @functools.cached_property
    def frames(self) -> dict[int, pd.DataFrame]:
        """The metrics of each run, by seed."""
        return {run.settings["seed"]: metrics_frame(run) for run in self.runs}

    def values(self, run: Run, metric: str) -> np.ndarray:
        """Return a run's metric in each of its rounds, with NaN where it has none."""
        frame = self.frames[run.settings["seed"]]
        return frame[metric].to_numpy(float) if metric in frame else np.full(len(frame), np.nan)

    def curve(self, run: Run, x: str, y: str) -> Curve:
        """Return the rounds in which a run has both values."""
        xs, ys = self.values(run, x), self.values(run, y)
        known = ~np.isnan(xs + ys)
        return Curve(xs[known], ys[known], np.full(known.sum(), np.nan))

    def mean_curve(self, x: str, y: str) -> Curve:
        """Return the means over the pooled runs, for the rounds in which all of them have both values."""
        if not self.pooled:
            return Curve(np.empty(0), np.empty(0), np.empty(0))
        rounds = min(run.rounds for run in self.pooled)
        xs = np.array([self.values(run, x)[:rounds] for run in self.pooled])
        ys = np.array([self.values(run, y)[:rounds] for run in self.pooled])
        known = ~np.isnan(xs + ys).any(axis=0)
        return Curve(xs[:, known].mean(axis=0), *means_and_margins(ys[:, known]))


def metrics_frame(run: Run) -> pd.DataFrame:
    frame = pd.DataFrame(run.rows)
    for name in CUMULATIVE:
        if name in frame:
            frame[f"total_{name}"] = pd.to_numeric(frame[name]).cumsum(skipna=False)
    return frame


def pool(runs: Sequence[Run]) -> list[Series]:
    """Group runs that differ only in their seed, in the order of the settings that tell the groups apart."""
    groups = by_series(runs)
    swept = [key for run in runs for key in run.point]
    return [Series(parts, group) for parts, group in label(groups, swept)]
