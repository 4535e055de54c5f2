"""What a run's JSON files hold."""

import json
import zlib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from airfed.core.errors import InputError
from airfed.experiments.identity import NUMERICS_VERSION
from airfed.networks.topology import Topology
from airfed.store.state import Status
from airfed.store.versions import versions

FORMAT = 3


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Request(Record):
    """How one command asked for a run. Another may sweep other keys, or type other units."""

    point: dict[str, Any]
    settings: dict[str, Any]
    si_settings: dict[str, Any]
    by_search: bool = False
    folder: str | None = None
    """The experiment's, seen from the output folder. Paths in the settings start from it."""


class MetricSummary(Record):
    is_per_device: bool = False
    source: str | None = None
    """The digest of the user's code."""


class DataSummary(Record):
    """What a verdict must know of a run's data. Zero and None stand for what is not known."""

    classes: int = 0
    test_samples: int = 0
    test_digest: str | None = None
    """Of the training set, if that is what is evaluated."""
    metrics: dict[str, MetricSummary] = {}
    """What an evaluation measures beside the accuracy and the loss, by name."""


class Description(Record):
    """`settings.json`, which is written once."""

    settings: dict[str, Any]
    si_settings: dict[str, Any]
    data: DataSummary = DataSummary()
    design: dict[str, Any] | None = None
    topology: Topology | None = None
    notes: list[str] = []
    """What was known before the run."""


class Checksums(Record):
    """CRC-32 of each file."""

    settings: int
    metrics: int
    """Of the lines up to the newest checkpoint."""
    states: dict[str, int]
    """By file name."""


class Manifest(Record):
    """`manifest.json`."""

    format: int = FORMAT
    release: str = versions()["airfed"]
    numerics: int = NUMERICS_VERSION
    name: str
    """Of its identity."""
    series: str
    status: Status = "unfinished"
    rounds: int = 0
    """Rounds done, after which there is a checkpoint."""
    target_rounds: int
    versions: dict[str, str]
    notes: list[str] = []
    error: str | None = None
    trainer: str | None = None
    trainer_reason: str | None = None
    opened: dict[str, str] = {}
    """The digest of each file that plug-ins read, by its path from the experiment's folder."""
    checksums: Checksums | None = None


def sealed(fields: dict[str, Any], indent: int | None = None) -> bytes:
    """Return JSON that holds its own checksum."""
    return json.dumps(fields | {"checksum": _checksum_of_fields(fields)}, indent=indent).encode()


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
