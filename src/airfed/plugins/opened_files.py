"""The files that plug-ins read while they work. A stored run is reused only if these are unchanged."""

import collections
import contextlib
import functools
import glob
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from airfed.core.digests import digest_of_json, sha256_of
from airfed.core.files import stamp
from airfed.plugins.libraries import is_among_libraries, is_foundation, package_of

EDITED = "edited during the run"
"""Stands for a digest, and equals that of no file."""
_COMPILERS = ("numba", "triton", "torch._inductor", "torch._dynamo", "importlib.metadata")
_IGNORED = (*_COMPILERS, "huggingface_hub")
"""The hub's client reads the user's token, of which nothing may be stored. Its files count by content."""
_LOADERS = ("importlib._bootstrap", "linecache")
_CALLERS = ("airfed.engine", "airfed.api")
"""No code that calls these is a plug-in."""
_EVENTS = ("open", "glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob")
_SYSTEM = ("proc", "sys", "dev", "etc")
_LARGE_BYTES = 2**20

_read: dict[str, str] = {}
_writes: collections.Counter[str] = collections.Counter()
_watching: list[dict[str, str]] = []
_noting: list[set[Path]] = []


def forget() -> None:
    """Begin a command. Code may cache a file, so each run of one counts as reading all that others read."""
    _read.clear()
    _writes.clear()


@contextlib.contextmanager
def watching(has_plugins: bool) -> Iterator[dict[str, str]]:
    """Yield a table that holds, at the end, the digest of each file by its absolute path."""
    if not has_plugins:
        yield {}
        return
    listen()
    opened: dict[str, str] = {}
    _watching.append(opened)
    try:
        yield opened
    finally:
        _watching.pop()
        _read.update(opened)
        # A file that is written again and again, or removed, is a log or scratch space.
        for path in [path for path, count in _writes.items() if count > 1 or not Path(path).exists()]:
            _read.pop(path, None)
        opened.clear()
        opened.update(_read)


@contextlib.contextmanager
def noting(paths: set[Path]) -> Iterator[None]:
    """Add the files that plug-ins read meanwhile to `paths`, once `listen` was called. They name no run."""
    _noting.append(paths)
    try:
        yield
    finally:
        _noting.pop()


def merged(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    edited = {path: EDITED for path, digest in after.items() if before.get(path, digest) != digest}
    return {**before, **after, **edited}


def digest_of_file(path: Path) -> str:
    """A pattern, or a file that is missing, stands for the names that match it."""
    if not path.is_file():
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
        return digest_of_json(sorted(Path(match).name for match in matches))
    # A small file can be rewritten within one tick of the disk's clock.
    digest = _digest if path.stat().st_size > _LARGE_BYTES else _digest.__wrapped__
    return digest(path, stamp(path))


@functools.lru_cache(maxsize=64)
def _digest(path: Path, _: tuple[int, int]) -> str:
    return sha256_of(path)[:16]


@functools.cache
def listen() -> None:
    """Python never removes such a hook, so one serves all."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (_watching or _noting):
        return
    if isinstance(arguments[0], int) or not _is_by_plugin():
        return
    path = Path(os.fsdecode(arguments[0])).resolve()
    if event.startswith("pathlib"):
        path = path.joinpath("**" if event.endswith("rglob") else "", arguments[1])
    is_written = event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT)
    if not _watching:
        if not is_written and path.is_file() and _is_input(path):
            _noting[-1].add(path)
    elif is_written:
        _writes[str(path)] += 1
    elif _is_input(path):
        _watching[-1].update(merged(_watching[-1], {str(path): digest_of_file(path)}))


def _is_input(path: Path) -> bool:
    is_systems = any(path.is_relative_to(f"/{name}") for name in _SYSTEM)
    return not (is_systems or is_among_libraries(path) or path.is_dir() or _writes[str(path)] > 1)


def _is_by_plugin() -> bool:
    """Tell whether the file is opened by code that is not airfed's, and that airfed has called."""
    is_inside = is_ours = False
    # Past this function and the hook.
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        module = frame.f_globals.get("__name__") or "__main__"
        if module == __name__ or module.startswith(_IGNORED if is_inside else _IGNORED + _LOADERS):
            return False
        if package_of(module) == "airfed" and (is_inside or module.startswith(_CALLERS)):
            return is_inside
        is_ours = is_ours or package_of(module) == "airfed"
        # A pool's thread does not show who gave it its work.
        if module == "concurrent.futures.thread":
            return not is_ours
        is_inside = is_inside or not is_foundation(module)
    return False
