"""All the runs of an output folder."""

import contextlib
import re
import warnings
from pathlib import Path

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.text import counted
from airfed.store.folder import DamagedRun, RunFolder
from airfed.store.layout import Layout
from airfed.store.lineage import by_series
from airfed.store.run import Run, read_run

OLDER = (
    "A run that is marked as older was made before a correction of airfed, so its numbers may be wrong. It "
    "is neither reused nor pooled with new runs. Run its experiment again."
)
_RUN_NAME = re.compile(r"[0-9a-f]{16}(-\d+)*")


def read_runs(out: Path) -> list[Run]:
    """Return the runs stored in an output folder, passing over damaged ones with a warning."""
    runs = []
    for path in sorted((out / "runs").glob("[!.]*")):
        if _RUN_NAME.fullmatch(path.name) or (path / "manifest.json").exists():
            runs += _read_if_whole(RunFolder(path))
    if not runs:
        raise InputError(f"{out} holds no runs. Name the folder that `airfed run` wrote to.")
    marked = [run for series in by_series(runs) for run in series]
    if older := sum(run.older for run in marked):
        warnings.warn(f"{out} holds {counted(older, 'older run')}. {OLDER}", AirfedWarning, stacklevel=1)
    layout = Layout.read(out) or Layout()
    return layout.name(sorted(marked, key=lambda run: run.folder), out)


def _read_if_whole(folder: RunFolder) -> list[Run]:
    # Another command may move the run aside while it is read, so one failure proves nothing.
    with contextlib.suppress(DamagedRun):
        return [read_run(folder)]
    try:
        return [read_run(folder)] if folder.path.exists() else []
    except DamagedRun as damage:
        warnings.warn(f"{damage} It is left out; run its experiment again.", AirfedWarning, stacklevel=1)
        return []
