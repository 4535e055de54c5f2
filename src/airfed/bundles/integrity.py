"""What can be found wrong with a bundle without training."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from airfed.bundles.contents import INDEX, RESULTS, Contents
from airfed.bundles.selection import PlacedRun
from airfed.core.digests import sha256_of
from airfed.core.errors import InputError
from airfed.core.text import as_toml, leaves
from airfed.experiments.axes import without_seed
from airfed.experiments.sweep import Sweep
from airfed.plugins.opened_files import digest_of_file
from airfed.report import tables
from airfed.report.results import Results


def changed_files(top: Path, contents: Contents, unpacked: Sequence[str]) -> Iterator[str]:
    """`unpacked` are the names in the archive. A folder may also hold the reader's own files."""
    for name, digest in contents.files.items():
        if not (top / name).is_file():
            yield f"{name} is missing."
        elif sha256_of(top / name) != digest:
            yield f"{name} has changed since the bundle was made."
    for name in unpacked:
        if name not in (INDEX, *contents.files):
            yield f"{name} was added after the bundle was made."


def changed_inputs(data: Path, contents: Contents) -> list[str]:
    """Data that are absent are no fault of the bundle, so they raise."""
    digests = {name: digest for name, digest in contents.inputs.items() if digest}
    # A plug-in may have looked for a file that was not there.
    unchanged = {name for name, digest in digests.items() if digest == digest_of_file(data / name)}
    if missing := [name for name in contents.inputs if name not in unchanged and not (data / name).exists()]:
        raise InputError(
            f"The bundle holds no data, and {data} lacks {', '.join(missing)}. Get them from the authors, "
            "and put them there or name their folder with --data."
        )
    return [f"{name} differs from the file that the runs read." for name in digests if name not in unchanged]


def changed_table(results: Results) -> Iterator[str]:
    """Readers take their numbers from `metrics.csv`, while the training is compared with the runs' own."""
    expected = pd.read_csv(io.BytesIO(tables.as_csv(results.metrics())), low_memory=False)
    try:
        found = pd.read_csv(results.folder / "metrics.csv", low_memory=False)
        # A later release may add columns, and word a series' label otherwise.
        shared = found.columns.intersection(expected.columns).difference(["series"])
        pd.testing.assert_frame_equal(found[shared], expected[shared], rtol=1e-9, atol=0)
    except (OSError, ValueError, AssertionError):
        yield f"{RESULTS}/metrics.csv differs from the runs that it lists."


def missing_runs(sweep: Sweep, placed: Sequence[PlacedRun]) -> Iterator[str]:
    held = {(one.case, one.tried["seed"], repr(one.swept) if one.case else "") for one in placed}
    for point in sweep.points():
        swept = without_seed(point.values)
        if (point.case, point.experiment.seed, repr(swept) if point.case else "") not in held:
            yield f"{point.source} has no run in the bundle."


def changed_settings(sweep: Sweep, placed: PlacedRun, *, by_search: bool) -> Iterator[str]:
    """Tell where the experiment and today's data give other settings than the run has stored."""
    if sweep.cases and placed.case not in [case.name for case in sweep.cases]:
        yield f"The run {placed.run.folder.name} belongs to no case of {sweep.source}."
        return
    experiment = placed.point_in(sweep).experiment
    paths = {key for key, value in leaves(experiment.model_dump()) if isinstance(value, Path)}
    given = dict(leaves(experiment.model_dump(mode="json", context="si")))
    given["data.digest"] = experiment.data.load().digest
    stored, typed = dict(leaves(placed.run.si_settings)), dict(leaves(placed.run.settings))
    for key in sorted(given.keys() & stored.keys() - paths):
        table, _, name = key.rpartition(".")
        # A network fills in what is not given, and a search has a target of its own.
        is_open = (key.startswith("network.") and given[key] is None) or (by_search and key == "target")
        # A plug-in's digest depends on the versions of Python and airfed.
        if is_open or name == "source" or _is_same(given[key], stored[key]):
            continue
        if name == "digest":
            origin = typed.get(f"{table}.path") or typed.get(f"{table}.kind")
            yield f"The values of {table} ({origin}) differ from those that the runs used."
        else:
            yield f"{sweep.source} gives {key} = {as_toml(given[key])}, but a run has {as_toml(stored[key])}."


def _is_same(one: Any, other: Any) -> bool:
    """A feature may be switched off in several ways, and another processor converts units otherwise."""
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return all(map(_is_same, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-12)
    return one == other or not (one or other)
