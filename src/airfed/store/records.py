"""What a run's two JSON files hold."""

import json
import zlib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from airfed.core.errors import InputError
from airfed.experiments.identity import Identity
from airfed.store.state import Status

FORMAT = 2


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Request(Record):
    """How one command asked for a run. Another may sweep other keys, or type other units."""

    point: dict[str, Any]
    settings: dict[str, Any]
    si_settings: dict[str, Any]
    by_search: bool = False

    @property
    def text(self) -> str:
        return json.dumps([self.by_search, self.point, self.settings, self.si_settings])


class Description(Request):
    """`settings.json`, which is written once."""

    design: dict[str, Any] | None = None
    notes: list[str] = []
    """What was known before the run."""

    @property
    def request(self) -> Request:
        return Request(**{name: getattr(self, name) for name in Request.model_fields})

    def as_bytes(self) -> bytes:
        return json.dumps(self.model_dump()).encode()


class Checksums(Record):
    """CRC-32 of each file."""

    settings: int
    metrics: int
    """Of the lines up to the newest checkpoint."""
    states: dict[str, int]
    """By file name."""


class Manifest(Record):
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
    trainer_reason: str | None = None
    identity: Identity | None = None
    later_requests: list[Request] = []
    checksums: Checksums | None = None

    def as_bytes(self) -> bytes:
        return sealed(self.model_dump())

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        has_no_checksum = fields["format"] == 1 and fields.get("checksum") is None
        return cls.model_validate(fields if has_no_checksum else unsealed(fields))


def sealed(fields: dict[str, Any]) -> bytes:
    """Return JSON that holds its own checksum."""
    return json.dumps(fields | {"checksum": _checksum_of_fields(fields)}).encode()


def unsealed(fields: dict[str, Any]) -> dict[str, Any]:
    if fields.pop("checksum", None) != _checksum_of_fields(fields):
        raise ValueError("its checksum does not match")
    return fields


def require_known_format(fields: dict[str, Any], path: Path) -> None:
    if fields["format"] > FORMAT:
        raise InputError(
            f"{path} has store format {fields['format']}, but this airfed reads up to {FORMAT}. "
            "Upgrade airfed."
        )


def checksum_of_lines(lines: list[bytes], before: int = 0) -> int:
    """Carry on from the checksum of the lines `before`. Git may turn line endings, so they do not count."""
    return zlib.crc32(b"".join(line.rstrip(b"\r\n") + b"\n" for line in lines), before)


def _checksum_of_fields(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())
