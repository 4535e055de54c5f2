"""What a folder's report was made from, so that a command with nothing to do need not draw it again."""

from collections.abc import Sequence
from dataclasses import fields
from importlib import metadata
from pathlib import Path
from typing import Self

from airfed.core.digests import digest_of_json
from airfed.core.files import stamp
from airfed.store.folder_records import FolderRecord
from airfed.store.layout import Layout
from airfed.store.run import Run


class ReportRecord(FolderRecord):
    file_name = ".report.json"

    sources: str
    """A digest of the runs, the figures asked for and our version."""
    files: dict[str, tuple[int, int]]
    """The stamps of the report's files, which tell of any that was removed or rewritten since."""

    @classmethod
    def of(cls, runs: Sequence[Run], out: Path) -> Self:
        contents = [[repr(getattr(run, field.name)) for field in fields(run)] for run in runs]
        sources = digest_of_json([metadata.version("airfed"), repr(Layout.read(out)), contents])
        paths = [out / "report.html", out / "metrics.csv", *out.glob("figures/*")]
        files = {path.relative_to(out).as_posix(): stamp(path) for path in paths if path.exists()}
        return cls(sources=sources, files=files)
