"""A bundle as a ZIP file. What is read may come from anyone."""

import io
import stat
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from airfed.bundles.contents import INDEX, stays_inside
from airfed.core.errors import InputError
from airfed.core.files import replace_file

MAX_BYTES = 10**9
"""Of the archive, and of all its files once they are unpacked."""
MAX_FILES = 100_000
_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
"""Of any other, zipfile unpacks a block whatever size the entry declares."""


def require_replaceable(path: Path) -> None:
    """Only an earlier bundle is overwritten."""
    if any(above.is_file() for above in path.parents):
        raise InputError(f"{path} cannot be written, since a file is in the place of its folder.")
    if path.exists() and not (zipfile.is_zipfile(path) and zipfile.Path(path, INDEX).exists()):
        raise InputError(f"{path} exists already, and is no bundle. Name a new file, such as paper.zip.")


def pack(folder: Path, names: Sequence[str], path: Path) -> None:
    _require_within_limits([(folder / name).stat().st_size for name in names], path)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            # A bare entry has neither the author's clock nor their permissions.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, (folder / name).read_bytes(), zipfile.ZIP_DEFLATED)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, buffer.getvalue())


def unpack(path: Path, folder: Path) -> list[str]:
    """Return the names of the files. Nothing is written unless every entry is safe."""
    _require_within_limits([path.stat().st_size], path)
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            _require_within_limits([entry.file_size for entry in entries], path)
            for entry in entries:
                _require_plain(entry, path)
            archive.extractall(folder)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise InputError(f"{path} is damaged, or is no ZIP file ({error}). Get it again.") from error
    return [entry.filename for entry in entries if not entry.is_dir()]


def _require_plain(entry: zipfile.ZipInfo, path: Path) -> None:
    if not stays_inside(entry.filename) or stat.S_ISLNK(entry.external_attr >> 16):
        raise InputError(f"{path} is not unpacked, since {entry.filename!r} leads out of its folder.")
    if entry.compress_type not in _METHODS:
        raise InputError(f"{path} is not unpacked, since {entry.filename!r} is not compressed by deflate.")


def _require_within_limits(sizes: Sequence[int], path: Path) -> None:
    if len(sizes) > MAX_FILES:
        raise InputError(f"{path}: {len(sizes):,} files are past a bundle's limit of {MAX_FILES:,}.")
    if sum(sizes) > MAX_BYTES:
        raise InputError(
            f"{path}: {sum(sizes) / 1e6:,.0f} MB are past a bundle's limit of {MAX_BYTES / 1e6:,.0f} MB."
        )
