"""Stored runs as data frames, verdicts, figures and a report."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.analysis.columns import with_plain_columns
from airfed.analysis.comparison import Comparison, compare
from airfed.analysis.finals import require_metric
from airfed.analysis.outcomes import Goal, outcomes
from airfed.analysis.picking import pick
from airfed.analysis.series import Series, metrics_frame, pool
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.faults import validated
from airfed.core.text import counted
from airfed.experiments.figures import PlotSettings
from airfed.report import latex, tables, verdicts
from airfed.store.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Results:
    """The runs of a sweep or of a folder."""

    def __init__(self, runs: Sequence[Run], folder: Path) -> None:
        self.runs = list(runs)
        self.folder = folder

    def __repr__(self) -> str:
        return self.table(as_text=True).to_string(index=False)

    def where(self, **conditions: Any) -> Results:
        """Return the runs that meet all conditions.

        Args:
            conditions: A value, or a list of allowed ones, for `case`, `status` or any setting. Quantities
                match in any unit.

        Example:
            >>> results.where(case="Ours", **{"link.max_power": ["-30 dBm", "-20 dBm"]})
        """
        return Results(pick(self.runs, conditions), self.folder)

    def summary(self) -> pd.DataFrame:
        """Return one row a run: its case, swept values, status and last evaluation."""
        rows = [
            self._head(run)
            | {"rounds": run.rounds, **run.final, "seconds_per_round": run.seconds_per_round}
            | {"folder": str(run.folder)}
            for run in self.runs
        ]
        return with_plain_columns(pd.DataFrame(rows), self._swept)

    def metrics(self) -> pd.DataFrame:
        """Return one row for each round of each run."""
        heads = pd.DataFrame([{"run": run.folder.name} | self._head(run) for run in self.runs])
        rounds = pd.concat({number: metrics_frame(run) for number, run in enumerate(self.runs)})
        # A plug-in's metric may bear the name of a swept key.
        rounds = rounds.rename(columns={name: f"{name}_metric" for name in heads})
        plain = with_plain_columns(heads, self._swept).drop(columns=[*heads, *rounds], errors="ignore")
        return heads.join(rounds.droplevel(1), how="inner").join(plain).reset_index(drop=True)

    def table(self, target: float | None = None, *, as_text: bool = False) -> pd.DataFrame:
        """Return one row a series, with its seeds pooled. `target` is an accuracy (0 to 1) or a loss gap."""
        goal = _goal(self._series, target)
        if as_text:
            return tables.as_words(self._series, goal)
        table = outcomes(self._series, goal)
        return with_plain_columns(table, [key for key in self._swept if key in table])

    def compare(
        self, baseline: str | None = None, metric: str | None = None, *, as_text: bool = False
    ) -> pd.DataFrame:
        """Return each case's final value minus the baseline's, paired by seed, at each swept point.

        Args:
            baseline: A case, by default the first. Without cases, the label of a series.
            metric: A column of `metrics()`. By default the accuracy, as a share, or else the loss gap.
            as_text: Give the ranking as people read it, with the baseline.

        Example:
            >>> results.compare("FAir-FL")[["case", "difference", "low", "high", "p_adjusted"]]
        """
        comparison = self._compare(baseline, metric)
        return verdicts.as_table(comparison) if as_text else comparison.frame()

    def verdict(self, baseline: str | None = None, metric: str | None = None) -> str:
        """Return what `compare` finds, with a line of prose for each case."""
        return "\n".join(verdicts.sentences(self._compare(baseline, metric)))

    def latex(self, baseline: str | None = None, metric: str | None = None) -> str:
        """Return the final values and what `compare` finds as a LaTeX `tabular`, for booktabs."""
        return latex.of_comparison(self._compare(baseline, metric))

    def plot(
        self,
        y: str | None = None,
        x: str = "round",
        *,
        lines: str | None = None,
        panels: str | None = None,
        order: Sequence[Any] | None = None,
        colours: Mapping[Any, Any] | None = None,
        bands: bool = True,
        xlim: tuple[float, float] | None = None,
        ylim: tuple[float, float] | None = None,
        xscale: str | None = None,
        yscale: str | None = None,
        xlabel: str | None = None,
        ylabel: str | None = None,
        inset: bool | None = None,
        legend: bool = True,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot a metric round by round, or its final value against a setting.

        Args:
            y: A column of `metrics()`, or `test_error`. By default the accuracy, or else the loss gap.
            x: Another column, or a setting such as `link.max_power`.
            lines, panels: `case` or a setting. Whatever else differs goes to the one that is left out.
            order: The lines to draw, by name or value.
            colours: For some lines, by name or value.
            bands: Whether to show the 95% intervals.
            xlim, ylim: In the units on the axes, so accuracy is in percent.
            xscale, yscale: "linear" or "log".
            xlabel, ylabel: They may hold mathematics, as in "$P$ (dBm)".
            inset: Whether to magnify where the curves end. By default, if accuracies coincide there.
            ax: Draw all lines into these axes.

        Example:
            >>> results.plot("test_accuracy", x="link.max_power", lines="case").savefig("power.pdf")
        """
        from airfed.report import figures

        choices = {"y": y, "x": x, "lines": lines, "panels": panels, "order": order, "colours": colours or {}}
        axes = {"xlim": xlim, "ylim": ylim, "xscale": xscale, "yscale": yscale}
        extras = {"xlabel": xlabel, "ylabel": ylabel, "bands": bands, "inset": inset, "legend": legend}
        settings = validated(PlotSettings, choices | axes | extras)
        self._warn_of_others()
        return figures.plot(self._focus, settings, y or _goal(self._focus, None).metric, ax)

    def write_report(self, target: float | None = None, *, baseline: str | None = None) -> Path:
        """Write `report.html`, `metrics.csv` and `figures/` into the folder, and return the page's path."""
        from airfed.report import page

        goal = _goal(self._focus, target)
        comparison = compare(self._focus, baseline, goal.metric)
        return page.write(self.folder, comparison, goal, self.metrics(), self._left_out)

    @functools.cached_property
    def _series(self) -> list[Series]:
        return pool(self.runs)

    @functools.cached_property
    def _focus(self) -> list[Series]:
        """What verdicts and figures speak of: the cases, if there are any."""
        return [series for series in self._series if series.runs[0].case] or self._series

    @property
    def _left_out(self) -> list[Series]:
        return self._series[len(self._focus) :]

    @functools.cached_property
    def _swept(self) -> list[str]:
        return list(dict.fromkeys(key for run in self.runs for key in run.point))

    @functools.cached_property
    def _labels(self) -> dict[tuple[Any, ...], str]:
        return {_place(run): series.label for series in self._series for run in series.runs}

    def _head(self, run: Run) -> dict[str, Any]:
        head = {"series": self._labels.get(_place(run))} | ({"case": run.case} if run.case else {})
        return head | run.point | {"seed": run.settings["seed"], "status": run.status}

    def _compare(self, baseline: str | None, metric: str | None) -> Comparison:
        if all(run._by_search for run in self.runs):
            raise InputError(
                "The runs of a search cannot be compared. For its gaps to another baseline, repeat it with "
                "--baseline, which trains nothing. To compare at fixed settings, use `airfed run` first."
            )
        metric = metric or _goal(self._focus, None).metric
        require_metric(self._focus, metric)
        comparison = compare(self._focus, baseline, metric)
        self._warn_of_others()
        for caveat in comparison.caveats():
            warnings.warn(caveat, AirfedWarning, stacklevel=3)
        return comparison

    def _warn_of_others(self) -> None:
        if others := sum(len(series.runs) for series in self._left_out):
            message = f"Left out: {counted(others, 'stored run')} outside the cases of the last command."
            warnings.warn(message, AirfedWarning, stacklevel=3)


def _place(run: Run) -> tuple[Any, ...]:
    """One folder may serve several cases and points."""
    return run.folder, run.case, repr(run.point)


def _goal(series: Sequence[Series], target: float | None) -> Goal:
    goal = Goal.choose(series, target)
    if target is not None and not (target > 0 and (target <= 1 or goal.metric != "test_accuracy")):
        raise InputError(f"target = {target} must be a loss gap above 0, or an accuracy such as 0.9.")
    return goal
