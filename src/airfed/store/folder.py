"""The run store: one folder a run, which a kill at any moment leaves able to resume.

A save appends the metrics, writes a new checkpoint, and then replaces the manifest. That last step is the
commit: whatever the manifest does not name is left over from an interrupted save.
"""

import functools
import hashlib
import itertools
import json
import os
import platform
import statistics
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from airfed.core.errors import AirfedWarning, InputError
from airfed.core.files import replace_file
from airfed.core.text import finite
from airfed.store.state import Checkpoint, Segment, Status

FORMAT = 1
RESULTS: tuple[Status, ...] = ("completed", "diverged", "exhausted")
EVALUATION = ("test_accuracy", "test_loss", "loss", "loss_gap")

_SETTINGS, _MANIFEST, _METRICS = "settings.json", "manifest.json", "metrics.jsonl"


class DamagedRun(InputError):
    """A run's files were cut short or edited by something other than airfed."""


@dataclass(frozen=True)
class Run:
    """One stored run."""

    folder: Path
    point: dict[str, Any]
    """The swept values, as typed."""
    status: Status
    rounds: int
    """Rounds done."""
    settings: dict[str, Any] = field(repr=False)
    """Every setting, with its unit."""
    si_settings: dict[str, Any] = field(repr=False)
    """The same in SI units, with the data's digest in place of their path."""
    rows: list[dict[str, Any]] = field(repr=False)
    """The metrics of each round."""
    versions: dict[str, str] = field(repr=False)
    notes: list[str] = field(repr=False)
    error: str | None = field(repr=False)
    design: dict[str, Any] | None = field(repr=False)
    """A swarm's allocation and predictions, as `airfed design` gives them."""

    @property
    def final(self) -> dict[str, float | None]:
        """The last evaluation, with None for a value that is not finite."""
        evaluations = ({key: row[key] for key in EVALUATION if key in row} for row in reversed(self.rows))
        return next(filter(None, evaluations), {})

    @property
    def seconds_per_round(self) -> float | None:
        return statistics.median(row["seconds"] for row in self.rows) if self.rows else None

    def weights(self) -> dict[str, np.ndarray]:
        """Return the trained model, named as in its PyTorch state dictionary."""
        if not self.rounds:
            raise InputError(f"The run in {self.folder} has trained no round. {self.error or ''}".strip())
        try:
            return RunFolder(self.folder).checkpoint(self.rounds).model
        except DamagedRun as damage:
            raise DamagedRun(
                f"{damage} To get the model back, remove its folder and run it again."
            ) from damage


def run_name(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def read_runs(out: Path) -> list[Run]:
    """Return the runs stored in an output folder, passing over damaged ones with a warning."""
    runs = []
    for manifest in sorted((out / "runs").glob(f"*/{_MANIFEST}")):
        try:
            runs.append(RunFolder(manifest.parent).read())
        except DamagedRun as damage:
            warnings.warn(f"{damage} It is left out; run its experiment again.", AirfedWarning, stacklevel=1)
    if not runs:
        raise InputError(f"{out} holds no runs. Name the folder that `airfed run` wrote to.")
    return [run for run in runs if run]


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("airfed", "torch", "numpy", "numba", "scipy")}
    return libraries | {"python": platform.python_version(), "machine": platform.machine()}


class RunFolder:
    """The files of one run. Whoever writes holds the lock at `lock_path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock_path = path.parent / ".locks" / path.name

    def read(self) -> Run | None:
        """Return the stored run, or None if none was begun."""
        if not (self.path / _MANIFEST).exists():
            return None
        try:
            manifest = self._manifest()
            described = json.loads((self.path / _SETTINGS).read_bytes())
            return Run(
                self.path,
                described["point"],
                manifest["status"],
                manifest["rounds"],
                described["settings"] | {"rounds": manifest["target_rounds"]},
                described["si_settings"] | {"rounds": manifest["target_rounds"]},
                self._rows(manifest["rounds"], described["settings"]["evaluate_every"]),
                manifest["versions"],
                manifest["notes"],
                manifest["error"],
                described.get("design"),
            )
        except InputError:
            raise
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise DamagedRun(f"{self.path} is damaged ({type(error).__name__}: {error}).") from error

    def progress(self) -> int:
        """Return the round of the newest checkpoint. It is past `Run.rounds` while a run is continued."""
        return self._manifest()["checkpoint_round"]

    def checkpoint(self, rounds: int) -> Checkpoint:
        try:
            arrays = safetensors.numpy.load(self._state_path(rounds).read_bytes())
        except (FileNotFoundError, SafetensorError) as error:
            raise DamagedRun(f"{self._state_path(rounds)} is damaged ({error}).") from error
        model, memory = (
            {
                name.removeprefix(prefix): array.copy()
                for name, array in arrays.items()
                if name.startswith(prefix)
            }
            for prefix in ("model/", "memory/")
        )
        return Checkpoint(rounds, model, memory, float(arrays["first_loss"]))

    def describe(self, described: Mapping[str, Any]) -> None:
        replace_file(self.path / _SETTINGS, _json(described))

    def create(self, described: Mapping[str, Any], target_rounds: int, notes: Sequence[str]) -> None:
        self.path.mkdir(exist_ok=True)
        self.describe(described)
        (self.path / _METRICS).touch()
        manifest = {"format": FORMAT, "status": "unfinished", "rounds": 0, "checkpoint_round": 0}
        manifest |= {"target_rounds": target_rounds, "versions": versions(), "notes": notes, "error": None}
        replace_file(self.path / _MANIFEST, _json(manifest))

    def resume(self) -> Checkpoint | None:
        """Return the newest checkpoint, and drop any metrics that were written after it."""
        rounds = self.progress()
        checkpoint = self.checkpoint(rounds) if rounds else None
        os.truncate(self.path / _METRICS, sum(map(len, self._lines(rounds))))
        return checkpoint

    def save(self, segment: Segment, target_rounds: int) -> None:
        with (self.path / _METRICS).open("ab") as file:
            file.write("".join(json.dumps(finite(row)) + "\n" for row in segment.rows).encode())
            file.flush()
            os.fsync(file.fileno())
        checkpoint = segment.checkpoint
        arrays = {"first_loss": np.array(checkpoint.first_loss)}
        arrays |= {f"model/{name}": array for name, array in checkpoint.model.items()}
        arrays |= {f"memory/{name}": np.array(array, order="C") for name, array in checkpoint.memory.items()}
        replace_file(self._state_path(checkpoint.round), safetensors.numpy.save(arrays))
        manifest = self._manifest()
        used = versions() | {"device": segment.device}
        manifest["versions"] = manifest["versions"] if manifest["checkpoint_round"] else used
        manifest |= {"checkpoint_round": checkpoint.round, "error": None}
        notes = [*manifest["notes"], *segment.notes]
        if manifest["versions"] != used:
            notes.append("The run was continued with other versions, or on another device, than it lists.")
        manifest["notes"] = list(dict.fromkeys(notes))
        # A finished run that is being continued stays a finished run until the longer one is.
        if segment.status in RESULTS or manifest["status"] not in RESULTS:
            manifest |= {"status": segment.status, "rounds": checkpoint.round, "target_rounds": target_rounds}
        replace_file(self.path / _MANIFEST, _json(manifest))
        needed = {self._state_path(manifest["rounds"]), self._state_path(checkpoint.round)}
        for stale in {*self.path.glob("state-*.safetensors"), *self.path.glob(".*.tmp")} - needed:
            stale.unlink()

    def retarget(self, target_rounds: int) -> None:
        replace_file(self.path / _MANIFEST, _json(self._manifest() | {"target_rounds": target_rounds}))

    def fail(self, error: str) -> None:
        manifest = self._manifest()
        if manifest["status"] not in RESULTS:
            replace_file(self.path / _MANIFEST, _json(manifest | {"status": "failed", "error": error}))

    def set_aside(self) -> Path:
        """Move a damaged run out of the way, where it can still be looked at."""
        attic = self.path.parent.with_name("damaged")
        attic.mkdir(exist_ok=True)
        names = (attic / f"{self.path.name}-{number}" for number in itertools.count(1))
        return self.path.rename(next(name for name in names if not name.exists()))

    def _state_path(self, rounds: int) -> Path:
        return self.path / f"state-{rounds}.safetensors"

    def _manifest(self) -> dict[str, Any]:
        manifest = json.loads((self.path / _MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{self.path} has store format {manifest['format']}, but this airfed reads up to {FORMAT}. "
                "Upgrade airfed."
            )
        return manifest

    def _rows(self, rounds: int, evaluate_every: int) -> list[dict[str, Any]]:
        rows = json.loads(b"[%b]" % b",".join(self._lines(rounds)))
        # A continued run was also evaluated where it once ended. A fresh one would not have been.
        for row in rows[:-1]:
            for key in EVALUATION if row["round"] % evaluate_every else ():
                row.pop(key, None)
        return rows

    def _lines(self, rounds: int) -> list[bytes]:
        with (self.path / _METRICS).open("rb") as file:
            lines = [line for line in itertools.islice(file, rounds) if line.endswith(b"\n")]
        if len(lines) < rounds:
            raise DamagedRun(f"{self.path / _METRICS} is damaged: it holds {len(lines)} of {rounds} rounds.")
        return lines


def _json(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document).encode()
