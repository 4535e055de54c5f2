"""The Python API. The commands only call these functions."""

import inspect
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.core.errors import AirfedWarning, InputError, RunError, suggest
from airfed.core.text import finite
from airfed.data.partitions import PARTITIONS
from airfed.engine import link_statistics
from airfed.engine.driver import run_jobs
from airfed.engine.jobs import prepare
from airfed.engine.progress import Bars
from airfed.engine.resources import Resources, check_count
from airfed.experiments.experiment import DATA
from airfed.experiments.reading import read_toml
from airfed.experiments.sweep import Point, expand
from airfed.links.catalogue import LINKS
from airfed.links.swarm import SwarmLink
from airfed.papers import bundled, reproductions
from airfed.papers.claims import Lab
from airfed.papers.reproductions import Reproduction as Reproduction
from airfed.radio.channels import CHANNELS
from airfed.radio.port_rules import PORT_RULES
from airfed.radio.spectra import SPECTRA
from airfed.report.designs import Design as Design
from airfed.report.results import Results
from airfed.store.reading import read_runs
from airfed.store.run import Run as Run
from airfed.swarm.allocations import ALLOCATIONS
from airfed.training.models import MODELS
from airfed.training.settings import SCHEDULES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ExperimentLike = str | os.PathLike[str] | Mapping[str, Any]
"""An experiment: a TOML file, the name of a bundled one, or a dictionary shaped like the file."""


def run(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    ray: str | None = None,
    progress: bool = True,
) -> Results:
    """Train every point of an experiment and store it in `out`, by default `results/NAME`.

    `overrides` maps dotted keys to values, like `--set`. Stored runs are resumed or reused. `workers` runs
    advance side by side with `threads` each, on this machine or on the cluster at the address `ray`.
    """
    resources = Resources(workers, threads, device, ray)
    name = "experiment" if isinstance(experiment, Mapping) else Path(experiment).stem
    folder = Path("results", name) if out is None else Path(out).expanduser()
    return _train(_points(experiment, overrides), folder.absolute(), resources, progress)


def _train(points: list[Point], folder: Path, resources: Resources, progress: bool) -> Results:
    jobs = [prepare(point) for point in points]
    for note in dict.fromkeys(note for job in jobs if not job.plan.refusal for note in job.notes):
        warnings.warn(note, AirfedWarning, stacklevel=3)
    with Bars(points, show=progress) as bars:
        return Results(run_jobs(jobs, folder, resources=resources, progress=bars), folder)


def load_results(out: str | os.PathLike[str]) -> Results:
    """Return every run that is stored in a folder."""
    folder = Path(out).expanduser().absolute()
    return Results(read_runs(folder), folder)


def measure_link(
    experiment: ExperimentLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    symbols: int = 20_000,
    threads: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Return statistics of a radio link, one row a point. No data are loaded."""
    points = _points(experiment, overrides)
    threads = Resources(threads=threads).threads_each(1)
    check_count("symbols", symbols, link_statistics.MAX_SYMBOLS)
    probes = [link_statistics.Probe(point, symbols) for point in points]
    rows = []
    with Bars(points, show=progress) as bars:
        for number, probe in enumerate(probes):
            rows.append(probe.measure(threads))
            bars.finished(number)
    # As objects, the swept values stay as they were typed: 1 does not become 1.0.
    return pd.DataFrame([point.values for point in points], dtype=object).join(pd.DataFrame(rows))


def plot_link(statistics: pd.DataFrame, x: str | None = None) -> "Figure":
    """Plot the aggregation error and the outage from `measure_link` against the swept key `x`."""
    from airfed.report import link_curves

    return link_curves.plot(statistics, x)


def design(experiment: ExperimentLike, overrides: Mapping[str, Any] | None = None) -> list[Design]:
    """Solve for a swarm's allocation, or assess a fixed one. Return one design for each point."""
    return _designs(_points(experiment, overrides))


def _designs(points: list[Point]) -> list[Design]:
    for point in points:
        if not isinstance(point.experiment.link, SwarmLink):
            raise InputError(
                f'{point.source}: link.kind must be "swarm" for a design. Try: airfed design swarm'
            )
    return [Design({"point": point.values} | finite(prepare(point).plan.design)) for point in points]


def reproduce(
    figure: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    quick: bool = False,
    out: str | os.PathLike[str] = "results/papers",
    workers: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    ray: str | None = None,
    progress: bool = True,
) -> Reproduction:
    """Draw one figure of a paper, and judge each of its claims. Figures share their runs in `out`."""
    changes, folder = dict(overrides or {}), Path(out).expanduser().absolute()
    study, resources = reproductions.find(figure, changes), Resources(workers, threads, device, ray)
    if progress and not quick:
        print(f"{figure} takes {study.cost}. --quick is a smaller version.", file=sys.stderr)

    def points(name: str, own: Mapping[str, Any]) -> list[Point]:
        # The small MNIST has no files to name.
        kept = {key: value for key, value in changes.items() if key != "data.path" or "data" not in own}
        return bundled.points(name, {**own, **kept})

    def train(name: str, own: Mapping[str, Any]) -> Results:
        results = _train(points(name, own), folder, resources, progress and name != "swarm")
        for failed in (run for run in results.runs if run.status == "failed"):
            raise RunError(f"The run in {failed.folder} failed, so no claim is judged:\n{failed.error}")
        return results

    lab = Lab(train, lambda name, own: _designs(points(name, own)), quick)
    return reproductions.store(figure, study.make(lab), quick, changes, folder)


def catalogue() -> pd.DataFrame:
    """Return the role, name and description of each bundled experiment and built-in component."""
    rows = [("experiment", name, bundled.summary(path)) for name, path in bundled.experiments().items()]
    rows += [("figure", name, f"To reproduce: {one.cost}.") for name, one in reproductions.STUDIES.items()]
    for kinds in (DATA, PARTITIONS, MODELS, SCHEDULES, LINKS, CHANNELS, SPECTRA, PORT_RULES, ALLOCATIONS):
        for name, cls in kinds.classes.items():
            rows.append((kinds.role, name, (inspect.getdoc(cls) or "").partition("\n")[0]))
    return pd.DataFrame(rows, columns=["role", "name", "description"])


def init(name: str, folder: str | os.PathLike[str] = ".") -> Path:
    """Write a commented copy of a bundled experiment into `folder`, and return its path."""
    return bundled.copy(name, Path(folder).expanduser())


def _points(experiment: ExperimentLike, overrides: Mapping[str, Any] | None) -> list[Point]:
    if isinstance(experiment, Mapping):
        return expand(experiment, overrides or {}, "experiment", Path.cwd())
    path, name = Path(experiment).expanduser(), os.fspath(experiment)
    if name in bundled.experiments() and not path.is_file():
        if Path(f"{name}.toml").exists():
            message = f'Using the bundled "{name}". For your own copy, write {name}.toml.'
            warnings.warn(message, AirfedWarning, stacklevel=3)
        return bundled.points(name, overrides or {})
    if not path.exists():
        names = [*bundled.experiments(), *(str(near) for near in path.parent.glob("*.toml"))]
        raise InputError(f"{name} is neither a file nor a bundled experiment. {suggest(name, names)}")
    return expand(read_toml(path), overrides or {}, name, path.absolute().parent)
