"""The runs of a sweep and of a search, each with its place in the experiment."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from airfed.core.errors import InputError
from airfed.core.groups import grouped
from airfed.experiments.axes import without_seed
from airfed.experiments.sweep import Point, Sweep
from airfed.store.layout import Layout
from airfed.store.provenance import PlannedRun
from airfed.store.run import Run
from airfed.store.searches import SearchRecord


class PlacedRun(NamedTuple):
    run: Run
    case: str | None
    swept: dict[str, Any]
    tried: dict[str, Any]
    """The values that a search chose, and the seed."""

    def point_in(self, sweep: Sweep) -> Point:
        case = next((case for case in sweep.cases if case.name == self.case), None)
        return sweep.point(case, self.swept, self.tried)


def asked_for(
    planned: Sequence[PlannedRun], layout: Layout, stored: Sequence[Run], out: Path
) -> Iterator[Run]:
    """Yield every stored seed of the planned series, as the report does, with the planned swept values."""
    seeds = grouped((run._series_key, run) for run in stored if layout.may_hold(run))
    for key, alike in grouped(((one.series, one.rounds), one) for one in planned).items():
        runs = seeds.get(key, [])
        is_whole = {one.seed for one in alike} <= {run.settings["seed"] for run in runs}
        if not is_whole or any(run.status == "unfinished" for run in runs):
            raise InputError(f"The sweep in {out} has not ended. The same `airfed run` resumes it.")
        yield from (replace(run, point=alike[0].values | {"seed": run.settings["seed"]}) for run in runs)


def of_sweep(runs: Sequence[Run]) -> Iterator[PlacedRun]:
    """The runs have their cases already."""
    for run in runs:
        yield PlacedRun(run, run.case, without_seed(run.point), {"seed": run.settings["seed"]})


def of_search(record: SearchRecord, stored: Sequence[Run], out: Path) -> Iterator[PlacedRun]:
    runs = {run.folder.name: run for run in stored}
    for search in record.contenders:
        stages = [*((trial.settings, trial.walks) for trial in search.trials), (search.tuned, search.walks)]
        for settings, walk in ((settings, walk) for settings, walks in stages for walk in walks):
            for attempt in walk.attempts:
                if attempt.run not in runs:
                    raise InputError(f"{out} lacks the run {attempt.run} of its search.")
                searched = {} if record.is_measured else {record.key: record.values[attempt.step]}
                tried = settings | searched | {"seed": walk.seed}
                yield PlacedRun(runs[attempt.run], search.case, search.point, tried)
