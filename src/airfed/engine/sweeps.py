"""Train the points of a sweep, and keep its cases and figures with them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from airfed.core.errors import AirfedWarning
from airfed.core.files import locate
from airfed.engine.driver import discard_stored, make_room, run_jobs
from airfed.engine.jobs import Job, prepare
from airfed.engine.progress import Bars, tracking
from airfed.engine.resources import Resources
from airfed.engine.watchers import OnRound, calling, writing_events
from airfed.experiments.axes import without_seed
from airfed.experiments.sweep import Sweep
from airfed.plugins.opened_files import digest_of_file, noting
from airfed.store.index import manifests_of
from airfed.store.layout import Layout, Place
from airfed.store.provenance import PlannedRun, Provenance
from airfed.store.rebuilding import Origin
from airfed.store.run import Run


def train(
    sweep: Sweep,
    out: Path | None,
    resources: Resources,
    *,
    progress: bool,
    force: bool = False,
    on_round: OnRound | None = None,
    tensorboard: bool = False,
) -> tuple[list[Run], Path, Layout]:
    """Return the runs, the folder that they are stored in, and their layout."""
    with noting(sweep.context.read_files):
        points = sweep.points()
        with tracking(points, "Preparing", show=progress) as tracked:
            jobs = [prepare(point) for point in tracked]
    out = out or default_folder(sweep, jobs[0])
    watchers = [calling(on_round)] if on_round else []
    watchers += [writing_events(out / "tensorboard")] if tensorboard else []
    warn_of_notes(jobs)
    make_room(jobs, out, resources)
    if force:
        discard_stored(jobs, out)
    target = next((point.experiment.target for point in points if not point.varies_target), None)
    name = Path(sweep.source).stem
    provenance = Provenance.of(sweep, list(map(_planned, jobs)))
    layout = Layout(
        experiment=name, provenance=provenance, places=_places(jobs), figures=sweep.figures, target=target
    )
    known = _files_today(layout, sweep, out)
    # Already now, so that an interrupted sweep has its cases.
    layout.changed(opened=known).write(out)

    with Bars(points, show=progress) as bars:
        runs = run_jobs(jobs, out, sweep.folder, resources=resources, progress=bars, watchers=watchers)
    seen = {path: digest for run in runs for path, digest in run._opened.items()}
    layout = layout.changed(opened=known | seen)
    layout.write(out)
    numbers: dict[str | None, int] = {case.name: number for number, case in enumerate(sweep.cases)}
    runs = [
        replace(
            run,
            point=point.values,
            case=point.case,
            _case_number=numbers.get(point.case, 0),
            _origin=Origin(sweep.folder, point.experiment),
        )._with_target(point.experiment.target)
        for run, point in zip(runs, points, strict=True)
    ]
    return runs, out, layout


def default_folder(sweep: Sweep, job: Job) -> Path:
    """A dictionary has no name, so it goes by its data. An edit of anything else finds the stored runs."""
    name = f"experiment-{job.data_digest[:8]}" if sweep.source == "experiment" else Path(sweep.source).stem
    return Path("results", name).absolute()


def warn_of_notes(jobs: Sequence[Job]) -> None:
    for note in dict.fromkeys(note for job in jobs if not job.plan.refusal for note in job.notes):
        warnings.warn(note, AirfedWarning, stacklevel=5)


def _files_today(layout: Layout, sweep: Sweep, out: Path) -> dict[str, str]:
    """Return the present digest of each file that a stored seed of the cases has read."""
    stored = manifests_of({place.series for place in layout.places}, out)
    paths = {path for manifest in stored for path in manifest.opened}
    return {path: digest_of_file(locate(path, sweep.folder)) for path in paths}


def _planned(job: Job) -> PlannedRun:
    point = job.point
    return PlannedRun(
        values=point.values,
        seed=point.experiment.seed,
        series=job.identity.series,
        rounds=job.rounds,
    )


def _places(jobs: Sequence[Job]) -> list[Place]:
    places = {}
    for job in jobs:
        if case := job.point.case:
            point = without_seed(job.point.values)
            place = Place(
                case=case,
                point=point,
                series=job.identity.series,
                rounds=job.rounds,
                target=job.point.experiment.target,
            )
            places[repr(place)] = place
    return list(places.values())
