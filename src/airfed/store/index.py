"""The stored runs of one identity, which differ in their number of rounds or in the files that they read.

A finished run is stored in `NAME-ROUNDS`, and neither that name nor its numbers ever change. Until then the
name ends in `.unfinished`, so that copying one folder into another never puts less in the place of more.
"""

import contextlib
import os
import shutil
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from airfed.core.digests import digest_of_json
from airfed.core.errors import AirfedWarning
from airfed.core.files import locate, move, unused
from airfed.plugins.opened_files import digest_of_file
from airfed.store.folder import DamagedRun, RunFolder, Start
from airfed.store.locks import lock_for
from airfed.store.records import Description, Manifest, Request
from airfed.store.run import read_run
from airfed.store.state import RESULTS, Checkpoint
from airfed.store.versions import optional_versions, versions

_UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Opened:
    """A run's folder, with what is left to do in it."""

    folder: RunFolder
    finished: bool
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True)
class _Stored:
    folder: RunFolder
    manifest: Manifest


class RunIndex:
    """Whoever calls a method that writes holds `lock`."""

    def __init__(self, out: Path, name: str, series: str) -> None:
        self._runs = out / "runs"
        self._name = name
        self._series = series
        self.lock = lock_for(out, name)

    def has_result(self, rounds: int) -> bool:
        return self._place(rounds, {}).exists()

    def open(self, rounds: int, description: Description, request: Request, *, inherit: bool) -> Opened:
        """Return the run of so many `rounds`. A new one may `inherit` the rounds of another."""
        paths = self._paths()
        origin = locate(request.folder or "", self._runs.parent)
        same = [path for path in paths if path.stem.split("-")[1] == str(rounds)]
        for stored in self._usable(same, origin):
            with self._setting_aside(stored.folder.path):
                stored.folder.add_request(request)
                return self._take_up(stored.folder, stored.manifest)
        others = self._usable(paths, origin) if inherit else []
        created = self._create(rounds, description, request, others)
        return self._take_up(created, created.manifest())

    def settle(self, folder: RunFolder) -> RunFolder:
        """Give a run its final name, if it has finished."""
        manifest = folder.manifest()
        if manifest.status not in RESULTS or folder.path.suffix != _UNFINISHED:
            return folder
        place = self._place(manifest.target_rounds, manifest.opened)
        self._replace(place)
        return RunFolder(move(folder.path, place))

    def discard(self) -> None:
        for path in self._paths():
            self._replace(path)

    def _replace(self, path: Path) -> None:
        """Move a run to where it is no longer used, but can still be looked at."""
        if path.exists():
            move(path, unused(self._runs.with_name("replaced") / path.name))

    def _place(self, rounds: int, opened: Mapping[str, str]) -> Path:
        files = f"-{digest_of_json(opened)[:8]}" if opened else ""
        return self._runs / f"{self._name}-{rounds}{files}"

    def _paths(self) -> list[Path]:
        """Finished runs come first."""
        names = [name for name in os.listdir(self._runs) if name.startswith(f"{self._name}-")]  # noqa: PTH208
        return [self._runs / name for name in sorted(names, key=lambda name: (_UNFINISHED in name, name))]

    def _usable(self, paths: list[Path], experiment_folder: Path) -> list[_Stored]:
        """Return the runs that are whole, and whose plug-ins would read the same files today."""
        found = []
        for folder in (RunFolder(path) for path in paths if path.is_dir()):
            with self._setting_aside(folder.path):
                read_run(folder)
                manifest = folder.manifest()
                if manifest.name != self._name or f"-{manifest.target_rounds}" not in folder.path.name:
                    raise DamagedRun(f"{folder.path} is damaged: it holds the files of another run.")
                today = {path: digest_of_file(locate(path, experiment_folder)) for path in manifest.opened}
                if today == manifest.opened:
                    found.append(_Stored(folder, manifest))
        return found

    def _take_up(self, folder: RunFolder, manifest: Manifest) -> Opened:
        if manifest.status not in RESULTS:
            return Opened(folder, finished=False, checkpoint=folder.resume(manifest))
        try:
            folder.checkpoint(manifest)
        except DamagedRun as damage:
            advice = "The metrics are whole. To get the model back, remove its folder and run it again."
            warnings.warn(f"{damage} {advice}", AirfedWarning, stacklevel=1)
        return Opened(folder, finished=True)

    def _create(
        self, rounds: int, description: Description, request: Request, others: list[_Stored]
    ) -> RunFolder:
        start = self._furthest_start(others, rounds)
        # The folder comes into sight only when it is whole.
        draft = RunFolder(self._runs / ".drafts" / self._name)
        shutil.rmtree(draft.path, ignore_errors=True)
        draft.create(description, self._first_manifest(rounds, description, start), start)
        draft.add_request(request)
        place = self._place(rounds, {}).with_suffix(_UNFINISHED)
        self._replace(place)
        created = RunFolder(move(draft.path, place))
        self._remove_interrupted(others, up_to=len(start.lines) if start else 0)
        return created

    def _furthest_start(self, others: list[_Stored], rounds: int) -> Start | None:
        for other in sorted(others, key=lambda one: one.manifest.rounds, reverse=True):
            if _can_start(other.manifest, rounds):
                # Only the model goes, since the metrics are whole.
                with self._setting_aside(other.folder.state_path(other.manifest.rounds)):
                    return other.folder.as_start(other.manifest)
        return None

    def _remove_interrupted(self, others: list[_Stored], up_to: int) -> None:
        """An interrupted run whose rounds a new one holds has only changed its goal."""
        for other in others:
            if other.manifest.status == "unfinished" and other.manifest.rounds <= up_to:
                # Out of sight first, or a kill would leave half a run.
                hidden = move(other.folder.path, unused(self._runs / ".drafts" / self._name))
                shutil.rmtree(hidden, ignore_errors=True)

    def _first_manifest(self, rounds: int, description: Description, start: Start | None) -> Manifest:
        if start:
            status = start.manifest.status if _stopped_early(start.manifest) else "unfinished"
            return start.manifest.changed(status=status, target_rounds=rounds, error=None)
        return Manifest(
            name=self._name,
            series=self._series,
            target_rounds=rounds,
            versions=versions() | optional_versions(description.si_settings),
        )

    @contextlib.contextmanager
    def _setting_aside(self, path: Path) -> Iterator[None]:
        """Move a folder or file that proves damaged in here to where it can still be looked at."""
        try:
            yield
        except DamagedRun as damage:
            message = f"{damage} What is needed is trained again."
            if path.exists():
                moved = move(path, unused(self._runs.with_name("damaged") / path.relative_to(self._runs)))
                message += f" The damaged part is now in {moved}."
            warnings.warn(message, AirfedWarning, stacklevel=1)


def manifests_of(series: Collection[str], out: Path) -> Iterator[Manifest]:
    """Yield those of all stored seeds of these series."""
    for path in out.glob("runs/[!.]*") if series else ():
        with contextlib.suppress(DamagedRun, NotADirectoryError):
            if (manifest := RunFolder(path).manifest()).series in series:
                yield manifest


def _stopped_early(manifest: Manifest) -> bool:
    return manifest.status in ("diverged", "exhausted")


def _can_start(other: Manifest, rounds: int) -> bool:
    """Tell whether a run of `rounds` can start from another run's checkpoint.

    A last round is evaluated and judged unlike the others, so it is never the new run's last.
    """
    return 0 < other.rounds < (min(rounds, other.target_rounds) if _stopped_early(other) else rounds)
