"""Train the points of a sweep, and keep its cases and figures with them."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from airfed.core.errors import AirfedWarning
from airfed.engine.driver import discard_stored, make_room, run_jobs
from airfed.engine.jobs import Job, prepare
from airfed.engine.progress import Bars, tracking
from airfed.engine.resources import Resources
from airfed.experiments.sweep import Sweep
from airfed.store.layout import Layout, Place
from airfed.store.rebuilding import Origin
from airfed.store.run import Run


def train(sweep: Sweep, out: Path, resources: Resources, *, progress: bool, force: bool = False) -> list[Run]:
    points = sweep.points()
    with tracking(points, "Preparing", show=progress) as tracked:
        jobs = [prepare(point) for point in tracked]
    warn_of_notes(jobs)
    make_room(jobs, out, resources)
    if force:
        discard_stored(jobs, out)
    Layout(experiment_folder=_way(out, sweep.folder), places=_places(jobs), figures=sweep.figures).write(out)

    with Bars(points, show=progress) as bars:
        runs = run_jobs(jobs, out, resources=resources, progress=bars)
    numbers: dict[str | None, int] = {case.name: number for number, case in enumerate(sweep.cases)}
    return [
        replace(
            run,
            point=point.values,
            case=point.case,
            _case_number=numbers.get(point.case, 0),
            _origin=Origin(sweep.folder, point.experiment),
        )
        for run, point in zip(runs, points, strict=True)
    ]


def warn_of_notes(jobs: Sequence[Job]) -> None:
    for note in dict.fromkeys(note for job in jobs if not job.plan.refusal for note in job.notes):
        warnings.warn(note, AirfedWarning, stacklevel=4)


def _way(start: Path, end: Path) -> str:
    # On Windows, no relative path leads to another drive.
    return os.path.relpath(end.resolve(), start.resolve()) if start.drive == end.drive else str(end)


def _places(jobs: Sequence[Job]) -> list[Place]:
    places = {}
    for job in jobs:
        if case := job.point.case:
            point = {key: None if key == "seed" else value for key, value in job.point.values.items()}
            place = Place(case=case, point=point, series=job.identity.series, rounds=job.rounds)
            places[repr(place)] = place
    return list(places.values())
