"""Telling that a file has changed, and writing one so that readers see all of it or none."""

import os
from pathlib import Path


def stamp(path: Path) -> tuple[int, int]:
    """Return a key for caching what was read from a file, which changes when the file is rewritten."""
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def replace_file(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        # A failed write names no file, or only the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)
