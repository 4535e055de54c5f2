"""Stored runs as data frames, verdicts, figures and a report."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.analysis import targets
from airfed.analysis.comparison import Comparison, compare
from airfed.analysis.finals import require_metric
from airfed.analysis.outcomes import Goal, outcomes
from airfed.analysis.series import Series, metrics_frame, pick, pool, used_point
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.faults import validated
from airfed.core.text import as_toml, counted
from airfed.experiments.figures import PlotSettings
from airfed.experiments.targets import TO_TARGET, CostLimit
from airfed.report import latex, metric_table, tables, verdicts
from airfed.report.scope import ReportScope
from airfed.report.tables import with_plain_columns
from airfed.store.reading import read_runs
from airfed.store.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Budget = str | Mapping[str, Any] | None


class Results:
    """The runs of an experiment or of a folder, as tables, verdicts, figures and a report.

    `run` and `load_results` return it. Runs that differ only in their seed form a series.

    Attributes:
        runs: The runs, as a list of `Run`.
        folder: Where they are stored, and where a report is written.

    Example:
        Two cases, with two seeds of two rounds each:

        >>> import airfed
        >>> experiment = {
        ...     "rounds": 2,
        ...     "data": {"kind": "mnist-5k", "devices": 2},
        ...     "model": "linear",
        ...     "link": {"kind": "over-the-air", "threshold": 0.3},
        ...     "cases": {"Strong": {"link.max_power": "0 dBm"}, "Weak": {"link.max_power": "-70 dBm"}},
        ...     "sweep": {"seed": [0, 1]},
        ... }
        >>> results = airfed.run(experiment, progress=False)
        >>> len(results.table()), len(results.summary()), len(results.metrics())
        (2, 4, 8)
        >>> [run.case for run in results.where(seed=1, **{"link.max_power": "1 mW"}).runs]
        ['Strong']
        >>> bool(results.compare("Strong")["difference"][0] < 0)
        True
        >>> print(results.verdict("Strong"))
        The final test accuracy of Weak ...
        >>> "toprule" in results.latex("Strong")
        True
        >>> results.plot("test_accuracy", x="link.max_power").savefig("power.pdf")
    """

    def __init__(self, runs: Sequence[Run], folder: Path, scope: ReportScope | None = None) -> None:
        self.runs = list(runs)
        self.folder = folder
        self._scope = scope or ReportScope()

    def __repr__(self) -> str:
        shown = self.summary() if self._mixes_searches else self.table(as_text=True)
        return shown.to_string(index=False)

    def where(self, **conditions: Any) -> Results:
        """Return the runs that meet all conditions.

        Args:
            **conditions: A value, or a list of allowed ones, for `case`, `status` or any setting. Quantities
                match in any unit. Pass a dotted key as `**{"link.max_power": "0 dBm"}`.

        Raises:
            InputError: No run has a key or one of the values, so that a typing error cannot go unseen.
        """
        return Results(pick(self.runs, conditions), self.folder, self._scope.where(conditions))

    def summary(self) -> pd.DataFrame:
        """Return one row a run: its case, swept values, status, `Run.final` and folder.

        A swept value stays as it was typed. A case that overrides it shows its own, and one that lacks the
        setting shows none. Beside it, a quantity has numeric columns such as `link.max_power_dbm` and
        `link.max_power_w`. A table has a text to group by, such as `link.channel_label`.
        """
        rows = [
            self._head(run)
            | {"rounds": run.rounds, **run.final, "seconds_per_round": run.seconds_per_round}
            | {"folder": str(run.folder)}
            for run in self._distinct_runs
        ]
        return with_plain_columns(pd.DataFrame(rows), self._swept)

    def metrics(self) -> pd.DataFrame:
        """Return one row for each round of each run, as `metrics.csv` holds them.

        The columns are the swept values as in `summary`, the metrics of the round, and the running totals
        `total_channel_uses`, `total_time_s` and `total_energy_j`.
        """
        heads = pd.DataFrame([{"run": run.folder.name} | self._head(run) for run in self._distinct_runs])
        rounds = pd.concat({number: metrics_frame(run) for number, run in enumerate(self._distinct_runs)})
        # A plug-in's metric may bear the name of a swept key.
        rounds = rounds.rename(columns={name: f"{name}_metric" for name in heads})
        plain = with_plain_columns(heads, self._swept).drop(columns=[*heads, *rounds], errors="ignore")
        return heads.join(rounds.droplevel(1), how="inner").join(plain).reset_index(drop=True)

    def table(self, target: float | None = None, *, as_text: bool = False) -> pd.DataFrame:
        """Return one row a series, with the means over its finished seeds.

        Args:
            target: The accuracy (0 to 1) or the loss gap to count rounds to. If left out, the experiment's
                `target` or `target_gap`, or 95% of the best accuracy, rounded down to a multiple of 5%.
            as_text: Whether to give the cells as `airfed run` prints them, in place of numbers.

        Returns:
            The final value with its 95% interval from `low` to `high`, the rounds to the target, and what
                was spent. `margin` is the distance to the further end. Means of losses and costs are
                geometric. Of all `seeds`, only the `pooled` ones count. Those that `diverged` do not.
        """
        self._require_fair_means()
        goal = _goal(self._series, target)
        if as_text:
            return tables.as_words(self._series, goal)
        table = outcomes(self._series, goal)
        return with_plain_columns(table, [key for key in self._swept if key in table])

    def compare(
        self,
        baseline: str | None = None,
        metric: str | None = None,
        *,
        at: Budget = None,
        target: float | None = None,
        as_text: bool = False,
    ) -> pd.DataFrame:
        """Return each case's final value minus the baseline's, paired by seed, at each swept point.

        A loss, a power, an energy or a time is divided by the baseline's instead. A seed that diverged counts
        against its case. Cases that differ in their data set or number of rounds are not compared.

        Args:
            baseline: A case, or without cases the label of a series. If left out, the first.
            metric: A column of `metrics()`, or a cost to the target such as `time_to_target_s`. If left out,
                the accuracy, or else the loss gap or the loss.
            at: A budget at which every run is stopped, such as "total_time_s=30 s" or "total_energy_j=5 J".
            target: The one to count to, in place of the experiment's.
            as_text: Whether to give the ranking as `airfed compare` prints it, with the baseline.

        Returns:
            One row for each other case and point, with the keys of `airfed compare --json` as its columns.
                Among them are the `difference`, the ends `low` and `high` of its 95% interval, the
                `ratio` with its own, and `p_adjusted`. An accuracy is a share from 0 to 1 here.
        """
        comparison = self._compare(baseline, metric, at, target)
        return verdicts.as_table(comparison) if as_text else comparison.frame()

    def verdict(
        self,
        baseline: str | None = None,
        metric: str | None = None,
        *,
        at: Budget = None,
        target: float | None = None,
    ) -> str:
        """Return what `compare` finds as prose, with a line for each case and point.

        Args:
            baseline: As for `compare`.
            metric: Likewise.
            at: Likewise.
            target: Likewise.
        """
        return "\n".join(verdicts.sentences(self._compare(baseline, metric, at, target)))

    def latex(
        self,
        baseline: str | None = None,
        metric: str | None = None,
        *,
        at: Budget = None,
        target: float | None = None,
        metrics: Sequence[str] | None = None,
    ) -> str:
        """Return the final values and what `compare` finds as a LaTeX `tabular`, for booktabs.

        Args:
            baseline: As for `compare`.
            metric: Likewise.
            at: Likewise.
            target: Likewise.
            metrics: Several metrics in place of `metric`, with a column for each. The best value is bold, and
                a significant difference to the baseline has a mark. The table's comments explain the marks.
        """
        if metrics is None:
            return latex.of_comparison(self._compare(baseline, metric, at, target))
        if metric is not None:
            raise InputError("Give either metric or metrics, and not both.")
        if isinstance(metrics, str) or not metrics:
            raise InputError(f'metrics = {as_toml(metrics)} must be a list, such as ["test_accuracy"].')
        # The target is for the columns that count to one.
        aimed = TO_TARGET.keys() & metrics or metrics
        comparisons = [
            self._compare(baseline, one, at, target if one in aimed else None)
            for one in dict.fromkeys(metrics)
        ]
        return metric_table.of_comparisons(comparisons)

    def plot(
        self,
        y: str | None = None,
        x: str = "round",
        *,
        kind: str = "line",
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
        """Plot a metric round by round, its final value against a setting, or its distribution.

        Args:
            y: A column of `metrics()`, `test_error`, or a cost to the target such as `time_to_target_s`. If
                left out, the accuracy, or else the loss gap or the loss.
            x: Another column, such as `total_energy_j`. Or `case`, or a setting such as `link.max_power`.
            kind: "cdf" draws the empirical distribution of `y`, and takes no `x`. Accuracies, losses, totals
                and costs to the target give their final value for each seed. Others give every round's.
            lines: `case` or a setting, with a line for each of its values.
            panels: `case` or a setting, with a panel for each of its values. Whatever else differs goes to
                the one of `lines` and `panels` that is left out. Without both, cases are lines and swept
                points are panels.
            order: The lines to draw, by name or by value.
            colours: A matplotlib colour for some lines, by name or by value.
            bands: Whether to show the 95% intervals over the seeds.
            xlim: The ends of the horizontal axis, in the unit that it shows.
            ylim: The ends of the vertical axis, in the unit that it shows. Accuracy is in percent.
            xscale: "linear" or "log". If left out, "log" for a wide range.
            yscale: "linear" or "log". If left out, "log" for losses, errors and wide ranges.
            xlabel: The title of the horizontal axis. It may hold mathematics, as in `"$P$ (dBm)"`.
            ylabel: The title of the vertical axis, likewise.
            inset: Whether to magnify the ends of the curves. If left out, only where accuracies end together
                and there is room.
            legend: Whether the figure has a legend.
            ax: Your own matplotlib axes, into which all lines are drawn.

        Returns:
            A matplotlib figure, one column wide with one panel and two columns wide with several.
        """
        from airfed.report import figures

        choices = {"y": y, "x": x, "kind": kind, "lines": lines, "panels": panels, "order": order}
        axes = {"xlim": xlim, "ylim": ylim, "xscale": xscale, "yscale": yscale}
        extras = {"xlabel": xlabel, "ylabel": ylabel, "bands": bands, "inset": inset, "legend": legend}
        settings = validated(PlotSettings, choices | axes | extras | {"colours": colours or {}})
        self._warn_of_others()
        goal = _goal(self._focus, None)
        return figures.plot(_aimed(self._focus, goal), settings, y or goal.metric, ax)

    def write_report(self, target: float | None = None, *, baseline: str | None = None) -> Path:
        """Write the report of these runs into `folder`: `report.html`, `metrics.csv` and `figures/`.

        It takes in every stored seed of their series, and `metrics.csv` holds all runs of the folder. The
        report of runs that `where` picked, or of an earlier experiment, goes into `folder/reports`.

        Args:
            target: The accuracy (0 to 1) or the loss gap to count rounds to. If left out, the experiment's
                `target` or `target_gap`, or 95% of the best accuracy, rounded down to a multiple of 5%.
            baseline: A case, or without cases the label of a series. If left out, the first.

        Returns:
            The path of the page.

        Example:
            >>> import airfed
            >>> experiment = {"rounds": 2, "data": "mnist-5k", "model": "linear", "link": "ideal"}
            >>> airfed.run(experiment, progress=False).write_report(target=0.5).name
            'report.html'
        """
        from airfed.report import page

        whole, focus, others = self, self._focus, self._left_out
        if self._scope.is_of_one_call:
            whole = self._whole_folder()
            own = {run._series_key for run in self.runs}
            focus = pool([run for run in whole.runs if run._series_key in own])
            others = [series for series in whole._series if series.runs[0]._series_key not in own]
        self._scope.require_baseline(whole.runs, baseline)
        goal = _goal(focus, target)
        comparison = compare(focus, baseline, goal.metric)
        return page.write(self.folder, self._scope, comparison, goal, whole.metrics(), others)

    def _whole_folder(self) -> Results:
        """Return all stored runs, with the cases of these."""
        runs = [run for run in read_runs(self.folder) if not run._by_search]
        return Results(self._scope.layout.assign(runs), self.folder, ReportScope(self._scope.layout))

    @functools.cached_property
    def _series(self) -> list[Series]:
        return pool(self.runs)

    @functools.cached_property
    def _focus(self) -> list[Series]:
        """What verdicts and figures speak of: the cases, if there are any."""
        if self._scope.conflict:
            raise InputError(self._scope.conflict)
        self._require_fair_means()
        return [series for series in self._series if series.runs[0].case] or self._series

    @property
    def _mixes_searches(self) -> bool:
        return all(run._by_search for run in self.runs) and any(len(one.runs) > 1 for one in self._series)

    def _require_fair_means(self) -> None:
        if self._mixes_searches:
            raise InputError(
                "A search chose each of these runs by how others of its seed ended, so a mean over seeds "
                "would be biased. Pick one seed, as in where(seed=0), or get its result from load_search."
            )

    @property
    def _left_out(self) -> list[Series]:
        return self._series[len(self._focus) :]

    @functools.cached_property
    def _distinct_runs(self) -> list[Run]:
        return list({(run.folder, run.case, repr(used_point(run))): run for run in self.runs}.values())

    @functools.cached_property
    def _swept(self) -> list[str]:
        return list(dict.fromkeys(key for run in self.runs for key in run.point))

    @functools.cached_property
    def _labels(self) -> dict[tuple[Any, ...], str]:
        return {_place(run): series.label for series in self._series for run in series.runs}

    def _head(self, run: Run) -> dict[str, Any]:
        head = {"series": self._labels.get(_place(run))} | ({"case": run.case} if run.case else {})
        return head | used_point(run) | {"seed": run.settings["seed"], "status": run.status}

    def _compare(
        self, baseline: str | None, metric: str | None, at: Budget, target: float | None
    ) -> Comparison:
        if all(run._by_search for run in self.runs):
            raise InputError(
                "The runs of a search cannot be compared. For its gaps to another baseline, repeat it with "
                "--baseline, which trains nothing. To compare at fixed settings, use `airfed run` first."
            )
        self._scope.require_baseline(self.runs, baseline)
        goal = _goal(self._focus, target)
        metric = metric or goal.metric
        if at is not None and metric in TO_TARGET:
            raise InputError(
                f'A budget stops the runs, and "{metric}" needs them whole. Leave one of them out.'
            )
        if target is not None and metric not in TO_TARGET:
            raise InputError(f'A target has no effect on "{metric}". Compare by time_to_target_s, for one.')
        series = _aimed(self._focus, goal)
        require_metric(series, metric)
        comparison = compare(series, baseline, metric, None if at is None else _budget(at))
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


def _budget(at: Budget) -> CostLimit:
    try:
        return CostLimit.parse(at)
    except InputError as error:
        raise InputError(f"The budget {as_toml(at)} {error}") from error


def _aimed(series: Sequence[Series], goal: Goal) -> list[Series]:
    """A target that the table has guessed must not pass for the user's. Their `target_gap` is theirs."""
    target = goal.target if goal.is_chosen or not goal.is_accuracy else None
    return [targets.with_target(one, target) for one in series]


def _goal(series: Sequence[Series], target: float | None) -> Goal:
    goal = Goal.choose(series, target)
    if target is not None and not (target > 0 and (target <= 1 or goal.metric != "test_accuracy")):
        raise InputError(f"target = {target} must be a loss gap above 0, or an accuracy such as 0.9.")
    return goal
