"""The files of one run, which a kill at any moment leaves able to resume.

A save appends the metrics, writes a new checkpoint, and then replaces the manifest. That last step is the
commit: whatever the manifest does not name is left over from an interrupted save.
"""

import contextlib
import itertools
import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from airfed.core.digests import digest_of_json
from airfed.core.errors import InputError, first_line
from airfed.core.files import replace_file
from airfed.core.text import finite
from airfed.data.dataset import Data, Dataset
from airfed.plugins.opened_files import merged
from airfed.store import checkpoint_files
from airfed.store.records import (
    Checksums,
    Description,
    Manifest,
    Request,
    checksum_of_lines,
    require_known_format,
    sealed,
    unsealed,
)
from airfed.store.state import RESULTS, Checkpoint, Segment
from airfed.store.versions import differences, optional_versions, versions

_SETTINGS, _MANIFEST, _METRICS = "settings.json", "manifest.json", "metrics.jsonl"
_MIXED_VERSIONS = "The run was continued with other versions, or on another device, than it lists."


class DamagedRun(InputError):
    """A run's files were lost, cut short or edited by something other than airfed."""


@dataclass(frozen=True)
class Start:
    """The rounds that a new run takes over from another one."""

    manifest: Manifest
    lines: list[bytes]
    state: bytes | None


class RunFolder:
    """Whatever is read here has been checked. Whoever writes holds the lock of the run's index."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> Manifest:
        with self._reading(_MANIFEST) as file:
            fields = json.loads(file.read_bytes())
            require_known_format(fields, self.path)
            return self._manifest_from(fields)

    def requests(self) -> list[Request]:
        """Each has a file of its own, so that merged folders keep them all."""
        requests = []
        for name in sorted(file.name for file in self.path.glob("request-*.json")) or ["request-*.json"]:
            with self._reading(name) as file:
                requests.append(Request.model_validate(unsealed(json.loads(file.read_bytes()))))
        return requests

    def description(self, manifest: Manifest) -> Description:
        with self._reading(_SETTINGS) as file:
            content = file.read_bytes()
            if manifest.checksums:
                _compare(checksum_of_lines([content]), manifest.checksums.settings)
            return Description.model_validate(json.loads(content))

    def rows(self, manifest: Manifest) -> list[dict[str, Any]]:
        """Return the metrics of each round, up to the newest checkpoint."""
        with self._reading(_METRICS):
            return json.loads(b"[%b]" % b",".join(self._lines(manifest, manifest.rounds)))

    @staticmethod
    def load_data(data: Data) -> Dataset:
        """Return the data as the release that wrote this format read them."""
        return data.load()

    def checkpoint(self, manifest: Manifest) -> Checkpoint:
        with self._reading(_state_name(manifest.rounds)):
            return checkpoint_files.from_bytes(self._state(manifest), manifest.rounds)

    def state_path(self, rounds: int) -> Path:
        return self.path / _state_name(rounds)

    def as_start(self, manifest: Manifest) -> Start:
        return Start(manifest, self._lines(manifest, manifest.rounds), self._state(manifest))

    def metrics_only(self, manifest: Manifest) -> Start:
        return Start(manifest, self._lines(manifest, manifest.rounds), None)

    def create(self, description: Description, manifest: Manifest, start: Start | None) -> None:
        self.path.mkdir(parents=True)
        settings = json.dumps(description.model_dump()).encode()
        replace_file(self.path / _SETTINGS, settings)
        lines = start.lines if start else []
        replace_file(self.path / _METRICS, b"".join(lines))
        states = {}
        if start and start.state is not None:
            replace_file(self.state_path(len(lines)), start.state)
            states[_state_name(len(lines))] = zlib.crc32(start.state)
        metrics = checksum_of_lines(lines)
        checksums = Checksums(settings=checksum_of_lines([settings]), metrics=metrics, states=states)
        self._commit(manifest.changed(checksums=checksums))

    def add_request(self, request: Request) -> None:
        fields = request.model_dump()
        file = self.path / f"request-{digest_of_json(fields)[:8]}.json"
        if not file.exists():
            replace_file(file, sealed(fields))

    def resume(self, manifest: Manifest) -> Checkpoint | None:
        """Return the newest checkpoint, and drop any metrics that were written after it."""
        checkpoint = self.checkpoint(manifest) if manifest.rounds else None
        os.truncate(self.path / _METRICS, sum(map(len, self._lines(manifest, manifest.rounds))))
        return checkpoint

    def save(self, segment: Segment) -> None:
        manifest = self.manifest()
        checksums = manifest.checksums
        assert checksums, "Only runs of today's format are trained."
        rounds = segment.checkpoint.round
        lines = [_as_line(row) for row in segment.rows]
        state = checkpoint_files.as_bytes(segment.checkpoint)

        with (self.path / _METRICS).open("ab") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        replace_file(self.state_path(rounds), state)

        notes = [*manifest.notes, *segment.notes]
        if not manifest.rounds:
            extras = optional_versions(self.description(manifest).si_settings)
            manifest = manifest.changed(versions=versions() | extras | segment.hardware)
        elif differences(manifest.versions, segment.hardware):
            notes.append(_MIXED_VERSIONS)
        checksums = checksums.changed(
            metrics=checksum_of_lines(lines, checksums.metrics),
            states={_state_name(rounds): zlib.crc32(state)},
        )
        manifest = manifest.changed(status=segment.status, rounds=rounds, error=None)
        notes = list(dict.fromkeys(notes))
        manifest = manifest.changed(trainer=segment.trainer, trainer_reason=segment.trainer_reason)
        opened = merged(manifest.opened, segment.opened)
        self._commit(manifest.changed(notes=notes, opened=opened, checksums=checksums))

        for file_left in [*self.path.glob("state-*.safetensors"), *self.path.glob(".*.tmp")]:
            # On Windows, a file that a reader has open stays until the next save.
            with contextlib.suppress(PermissionError):
                if file_left.name != _state_name(rounds):
                    file_left.unlink()

    def fail(self, reason: str) -> None:
        manifest = self.manifest()
        if manifest.status not in RESULTS:
            self._commit(manifest.changed(status="failed", error=reason))

    def _manifest_from(self, fields: dict[str, Any]) -> Manifest:
        return Manifest.model_validate(unsealed(fields))

    def _commit(self, manifest: Manifest) -> None:
        replace_file(self.path / _MANIFEST, sealed(manifest.model_dump()))

    def _lines(self, manifest: Manifest, rounds: int) -> list[bytes]:
        with self._reading(_METRICS) as path, path.open("rb") as file:
            lines = [line for line in itertools.islice(file, rounds) if line.endswith(b"\n")]
            if len(lines) < rounds:
                raise ValueError(f"it holds {len(lines)} of {rounds} rounds")
            if manifest.checksums:
                _compare(checksum_of_lines(lines), manifest.checksums.metrics)
            return lines

    def _state(self, manifest: Manifest) -> bytes:
        with self._reading(_state_name(manifest.rounds)) as file:
            content = file.read_bytes()
            if manifest.checksums:
                _compare(zlib.crc32(content), manifest.checksums.states[file.name])
            return content

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """Yield a file's path, and tell whatever is wrong with its content as damage."""
        try:
            yield self.path / name
        except InputError:
            raise
        except FileNotFoundError as error:
            raise DamagedRun(f"{self.path} is damaged: {name} is missing.") from error
        except (ValueError, KeyError, TypeError, SafetensorError) as error:
            cause = first_line(error)
            raise DamagedRun(f"{self.path / name} is damaged ({cause}).") from error


def _compare(found: int, expected: int) -> None:
    if found != expected:
        raise ValueError("its checksum does not match")


def _state_name(rounds: int) -> str:
    return f"state-{rounds}.safetensors"


def _as_line(row: dict[str, Any]) -> bytes:
    return json.dumps(finite(row)).encode() + b"\n"
