"""What a run's two JSON files hold."""

import json
import zlib
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from airfed.experiments.identity import Identity
from airfed.store.state import Status

FORMAT = 2


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Request(_Record):
    """How one command asked for a run. Another may sweep other keys, or type other units."""

    point: dict[str, Any]
    settings: dict[str, Any]
    si_settings: dict[str, Any]

    @property
    def text(self) -> str:
        return json.dumps([self.point, self.settings, self.si_settings])


class Description(Request):
    """`settings.json`, which is written once."""

    design: dict[str, Any] | None = None
    notes: list[str] = []
    """What was known before the run."""

    @property
    def request(self) -> Request:
        return Request(point=self.point, settings=self.settings, si_settings=self.si_settings)

    def as_bytes(self) -> bytes:
        return json.dumps(self.model_dump()).encode()


class Checksums(_Record):
    """CRC-32 of each file."""

    settings: int
    metrics: int
    """Of the lines up to the newest checkpoint."""
    states: dict[str, int]
    """By file name."""


class Manifest(_Record):
    """`manifest.json`. Format 1 lacks the fields that have a default."""

    format: int
    status: Status
    rounds: int
    checkpoint_round: int
    """Past `rounds` only where release 0.1.0 was stopped while it continued a finished run."""
    target_rounds: int
    versions: dict[str, str]
    notes: list[str]
    error: str | None
    trainer: str | None = None
    identity: Identity | None = None
    later_requests: list[Request] = []
    checksums: Checksums | None = None

    def as_bytes(self) -> bytes:
        fields = self.model_dump()
        return json.dumps(fields | {"checksum": _checksum_of_fields(fields)}).encode()

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        expected = fields.pop("checksum", None)
        has_none = fields["format"] == 1 and expected is None
        if not has_none and expected != _checksum_of_fields(fields):
            raise ValueError("its checksum does not match")
        return cls.model_validate(fields)


def checksum_of_lines(lines: list[bytes], before: int = 0) -> int:
    """Carry on from the checksum of the lines `before`. Git may turn line endings, so they do not count."""
    return zlib.crc32(b"".join(line.rstrip(b"\r\n") + b"\n" for line in lines), before)


def _checksum_of_fields(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())
