"""Progress bars on stderr."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

from airfed.experiments.sweep import Point
from airfed.experiments.targets import learning_metric
from airfed.store.locks import LEASE_SECONDS
from airfed.store.run import Run
from airfed.store.state import Row


@contextlib.contextmanager
def tracking(points: Sequence[Point], label: str, *, show: bool) -> Iterator[Iterable[Point]]:
    """Yield the points, which advance a bar as they are taken."""
    bars = _bars(show)
    if bars.disable:
        yield points
    else:
        with bars:
            yield bars.track(points, task_id=bars.add_task(label, score=""))


class Bars:
    """One bar for the sweep and one for each point at work. A log file gets a line for each point."""

    def __init__(self, points: Sequence[Point], *, show: bool) -> None:
        self._points = list(points)
        self._total = len(points)
        self._show = show
        self._bars = _bars(show)
        self._sweep = self._bars.add_task("Points", total=len(points), score="")
        self._tasks: dict[int, progress.TaskID] = {}
        self._waiting: set[int] = set()
        self._done = 0

    def __enter__(self) -> Self:
        if not self._bars.disable:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def extend(self, points: Sequence[Point], at_most: int) -> None:
        """Take further points. A search knows only a bound on its runs, which falls as it goes."""
        self._points += points
        self._total = at_most
        self._bars.update(self._sweep, description="Runs, at most", total=at_most)

    def advanced(self, job: int, rows: Sequence[Row]) -> None:
        if self._bars.disable:
            return
        rounds = rows[-1]["round"]
        if job not in self._tasks:
            total = self._points[job].experiment.rounds
            self._tasks[job] = self._bars.add_task(self._label(job), total=total, completed=rounds, score="")
        self._bars.update(self._tasks[job], completed=rounds)
        if score := _latest_score(rows):
            self._bars.update(self._tasks[job], score=score)

    def waiting(self, job: int, lock_file: str) -> None:
        if job not in self._waiting:
            self._waiting.add(job)
            self._say(
                f"Another command is running {self._label(job)}; its result will be used. If that command "
                f"has died, its lock {lock_file} ends within {LEASE_SECONDS:g} s."
            )

    def finished(self, job: int, run: Run | None = None) -> None:
        if job in self._tasks:
            self._bars.remove_task(self._tasks.pop(job))
        self._done += 1
        outcome = _outcome(run) if run else ""
        # A short run ends before it gets a bar of its own.
        self._bars.update(self._sweep, advance=1, score=outcome and f"last: {outcome}")
        if self._bars.disable:
            self._say(f"[{self._done}/{self._total}] {self._label(job)}" + (outcome and f": {outcome}"))

    def _label(self, job: int) -> str:
        return self._points[job].label or "the run"

    def _say(self, line: str) -> None:
        if self._show:
            self._bars.console.print(line, markup=False, highlight=False, soft_wrap=True)


def _outcome(run: Run) -> str:
    return _latest_score(run.rows) if run.status == "completed" else run.status


def _latest_score(rows: Sequence[Row]) -> str:
    """Return the accuracy of the last evaluation, or else its loss gap or loss."""
    for row in reversed(rows):
        metric = learning_metric(row)
        if (value := row.get(metric)) is not None:
            is_accuracy = metric == "test_accuracy"
            return f"accuracy {value:.1%}" if is_accuracy else f"{metric.replace('_', ' ')} {value:.3g}"
    return ""


def _bars(show: bool) -> progress.Progress:
    console = Console(stderr=True)
    return progress.Progress(
        # In a narrow terminal, only the label and the bar give way.
        progress.TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
        progress.BarColumn(20),
        progress.MofNCompleteColumn(table_column=Column(no_wrap=True)),
        progress.TextColumn("{task.fields[score]}"),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (show and (console.is_terminal or console.is_jupyter)),
    )
