"""The empirical CDF of a metric."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from airfed.analysis import targets
from airfed.analysis.finals import final_or_guess
from airfed.analysis.metrics import ERRORS, LOSSES, PRIVACY, SHARES, TOTALS, split_part
from airfed.analysis.series import Curve, Series
from airfed.experiments.targets import TO_TARGET
from airfed.report import words
from airfed.report.arrangement import Line
from airfed.report.curves import marks
from airfed.store.state import RESULTS

_LOGARITHMIC_FROM = 30
"""The ratio of the largest value to the smallest."""


@dataclass(frozen=True)
class Distribution:
    """A metric that builds up over a run has one sample for each seed. Any other has one for each round."""

    x: str
    over_seeds: bool

    @classmethod
    def of(cls, metric: str, evaluated: list[str]) -> "Distribution":
        """`evaluated` are the names of the user's own metrics."""
        return cls(metric, metric in (*SHARES, *LOSSES, *TOTALS, *TO_TARGET, *PRIVACY, *evaluated))

    @property
    def y(self) -> str:
        return "cdf_over_seeds" if self.over_seeds else "cdf_over_rounds"

    def means(self, line: Line) -> Curve:
        """A seed without a value, such as one that misses the target, keeps the curve below one."""
        samples = self._samples(line.series[0])
        values, counts = np.unique(samples[~np.isnan(samples)], return_counts=True)
        return Curve(values, counts.cumsum() / max(1, len(samples)), *np.full((2, len(values)), np.nan))

    def has_values(self, line: Line) -> bool:
        """Seeds that all miss the target, or all diverge, are a result too."""
        series = line.series[0]
        without = targets.misses(series) if self.x in TO_TARGET else series.diverged
        return len(self.means(line)) > 0 or (self.over_seeds and without > 0)

    def draw(self, ax: Axes, line: Line, index: int) -> None:
        if len(curve := self.means(line)):
            x = words.shown_scale(self.x) * np.concatenate([curve.x[:1], curve.x])
            marked = [1 + point for point in marks(curve, index)]
            ax.plot(x, [0, *curve.y], drawstyle="steps-post", markevery=marked, label=line.label, **line.look)
        elif self.has_values(line):
            ax.axhline(0, label=line.label, **line.look).set_marker("")

    def mark_x(self, ax: Axes) -> None:
        is_wide = 0 < _LOGARITHMIC_FROM * ax.dataLim.x0 < ax.dataLim.x1 and not self.x.endswith("_db")
        if is_wide or (split_part(self.x)[1] in ERRORS and ax.dataLim.x0 > 0):
            ax.set_xscale("log")

    def _samples(self, series: Series) -> np.ndarray:
        runs = [run for run in targets.judged(series) if run.status in RESULTS or self.x in TO_TARGET]
        if self.over_seeds:
            return np.array([final_or_guess(series, run, self.x) for run in runs], float)
        # The rounds of a diverged run count too, since the others would flatter the link.
        values = np.concatenate([[], *(series.values(run, self.x) for run in runs)])
        return values[~np.isnan(values)]
