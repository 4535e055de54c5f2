"""All that an output folder holds."""

import contextlib
import re
import warnings
from pathlib import Path
from typing import TypeVar

from airfed.core.errors import AirfedWarning, InputError
from airfed.store import migrations
from airfed.store.conclusions import Conclusion
from airfed.store.folder import DamagedRun
from airfed.store.lineage import by_series
from airfed.store.run import Run, read_run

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
