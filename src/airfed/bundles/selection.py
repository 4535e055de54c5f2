"""Which of a folder's runs go into a bundle: those of its last `run`, and those of its last search."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from airfed.bundles.contents import BundledRun
from airfed.core.errors import InputError
from airfed.core.groups import grouped
from airfed.store.conclusions import Conclusion
from airfed.store.layout import Layout
from airfed.store.provenance import Provenance
from airfed.store.run import Run
from airfed.store.searches import SearchRecord


def provenance_of(conclusion: Conclusion, out: Path) -> Provenance:
    command = f"`airfed {conclusion.command}`"
    if conclusion.provenance is None:
        raise InputError(
            f"The last {command} in {out} is from a release that kept neither the experiment nor its code. "
            "Repeat it with this one."
        )
    if objects := conclusion.provenance.objects:
        named = ", ".join(f"{key} = {name}" for key, name in objects.items())
        raise InputError(
            f"The last {command} in {out} had Python values that no experiment file can hold: {named}. "
            'Name your code and data by their files, as in "mine:rule", write "none" for None, and repeat it.'
        )
    return conclusion.provenance


def of_sweep(layout: Layout, stored: Sequence[Run], out: Path) -> Iterator[BundledRun]:
    """Every stored seed of a series counts, as in the report."""
    seeds = grouped((run._series_key, run) for run in stored if layout.may_hold(run))
    planned = provenance_of(layout, out).runs
    for places in grouped(((one.case, one.series, one.rounds), one) for one in planned).values():
        first = places[0]
        runs = seeds.get((first.series, first.rounds), [])
        is_whole = {one.seed for one in places} <= {run.settings["seed"] for run in runs}
        if not is_whole or any(run.status == "unfinished" for run in runs):
            raise InputError(f"The sweep in {out} has not ended. The same `airfed run` resumes it.")
        for run in runs:
            swept = {key: value for key, value in first.values.items() if key != "seed"}
            tried = {"seed": run.settings["seed"]}
            yield BundledRun(folder=run.folder.name, case=first.case, swept=swept, tried=tried)


def of_search(record: SearchRecord, stored: Sequence[Run], out: Path) -> Iterator[BundledRun]:
    names = {run.folder.name for run in stored}
    for search in record.contenders:
        stages = [*((trial.settings, trial.walks) for trial in search.trials), (search.tuned, search.walks)]
        for settings, walk in ((settings, walk) for settings, walks in stages for walk in walks):
            for attempt in walk.attempts:
                if attempt.run not in names:
                    raise InputError(f"{out} lacks the run {attempt.run}. Repeat `airfed search`.")
                searched = {} if record.is_measured else {record.key: record.values[attempt.step]}
                tried = settings | searched | {"seed": walk.seed}
                yield BundledRun(folder=attempt.run, case=search.case, swept=search.point, tried=tried)
