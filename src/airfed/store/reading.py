"""All that an output folder holds, and which of its runs are seeds of one series."""

import collections
import contextlib
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from airfed.core.errors import AirfedWarning, InputError
from airfed.store import migrations
from airfed.store.conclusions import Conclusion
from airfed.store.folder import DamagedRun
from airfed.store.run import Run, read_run
from airfed.store.state import RESULTS

Kind = TypeVar("Kind", bound=Conclusion)

_RUN_NAME = re.compile(r"[0-9a-f]{16}(-[0-9a-f]+)*")


def folder_of(path: Path) -> Path:
    """Return the output folder that `path` is, or whose conclusion it is."""
    if not path.is_file():
        return path
    folder = next((above for above in path.parents[1:3] if (above / "runs").is_dir()), None)
    if folder is None or path.suffix != ".json":
        raise InputError(f"{path} is a file. Name the folder that `airfed run` wrote to.")
    return folder


def read_conclusions(kind: type[Kind], path: Path) -> dict[Path, Kind]:
    """Return the conclusion in a file, or the current ones of a folder, without repeats."""
    if path.is_file():
        files = [path] if path.name.endswith((kind.suffix, migrations.HIDDEN[kind])) else []
    else:
        files = kind.current_files(path) or list(path.glob(f"runs/{migrations.HIDDEN[kind]}"))
    found = {file: kind.read(file) for file in files}
    return dict({one.digest: (file, one) for file, one in found.items()}.values())


def read_runs(out: Path) -> list[Run]:
    """Return the runs stored in an output folder, passing over damaged ones with a warning."""
    runs = []
    for path in sorted((out / "runs").glob("[!.]*")):
        if _RUN_NAME.fullmatch(path.stem) or (path / "manifest.json").exists():
            runs += _read_if_whole(path)
    if not runs:
        raise InputError(f"{out} holds no runs. Name the folder that `airfed run` wrote to.")
    return sorted((run for series in by_series(runs) for run in series), key=lambda run: run.folder)


def _read_if_whole(path: Path) -> list[Run]:
    # Another command may save or finish the run while it is read, so one failure proves nothing.
    with contextlib.suppress(DamagedRun):
        return [read_run(migrations.open_run(path))]
    try:
        return [read_run(migrations.open_run(path))] if path.exists() else []
    except DamagedRun as damage:
        warnings.warn(f"{damage} It is left out; run its experiment again.", AirfedWarning, stacklevel=1)
        return []


def by_series(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs that differ only in their seed."""
    contents = collections.defaultdict(set)
    for run in runs:
        for path, digest in run._opened.items():
            contents[run._series, path].add(digest)
    groups = collections.defaultdict(list)
    for run in runs:
        # Seeds may read different files, but not different contents of one file.
        edited = [pair for pair in sorted(run._opened.items()) if len(contents[run._series, pair[0]]) > 1]
        groups[run._series_key, *edited].append(run)
    return [_one_for_each_seed(group) for group in groups.values()]


def _one_for_each_seed(runs: Sequence[Run]) -> list[Run]:
    """A run that is there twice must not narrow an interval. The further copy counts."""
    ranked = sorted(runs, key=lambda run: (run.status in RESULTS, run.rounds))
    by_seed = {run.settings["seed"]: run for run in ranked}
    return [by_seed[seed] for seed in sorted(by_seed)]
