"""Telling that a file has changed, writing one so that readers see all of it or none, and naming one."""

import contextlib
import itertools
import os
import time
import uuid
from pathlib import Path

_PAUSES_S = (0.01, 0.05, 0.2, 0.5, 1, 2)


def stamp(path: Path) -> tuple[int, int]:
    """Return a key for caching what was read from a file, which changes when the file is rewritten."""
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def replace_file(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        move(temporary, path)
    except OSError as error:
        # A failed write names no file, or only the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def move(source: Path, target: Path) -> Path:
    """Rename a file or folder. Windows refuses that while a virus scanner or a reader has it open."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for pause in _PAUSES_S:
        with contextlib.suppress(PermissionError):
            return source.replace(target)
        time.sleep(pause)
    return source.replace(target)


def unused(path: Path) -> Path:
    """Return `path`, or else the first of path-2, path-3 and so on that does not exist."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(one for one in itertools.chain([path], numbered) if not one.exists())


def portable(path: Path, start: Path) -> str:
    """Return a text that `locate` turns into `path`, also once both have moved to another machine."""
    path, start, home = path.resolve(), start.resolve(), Path.home().resolve()
    if path.is_relative_to(home) and not start.is_relative_to(home) and home.name:
        return Path("~", path.relative_to(home)).as_posix()
    # What shares only the root with `start`, such as /datasets, does not move with it.
    if path.parts[:2] != start.parts[:2]:
        return path.as_posix()
    return Path(os.path.relpath(path, start)).as_posix()


def locate(text: str, start: Path) -> Path:
    return (start / Path(text).expanduser()).resolve()
