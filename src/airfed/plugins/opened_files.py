"""The files that plug-ins read while they work. A stored run is reused only if these are unchanged."""

import contextlib
import functools
import hashlib
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from airfed.core.files import stamp
from airfed.plugins.libraries import is_foundation, lies_among_libraries, package_of

EDITED = "edited during the run"
"""Stands for a digest, and equals that of no file."""
_COMPILERS = ("numba", "triton", "torch._inductor", "torch._dynamo", "importlib.metadata")
_SYSTEM = ("proc", "sys", "dev", "etc")
_LARGE_BYTES = 2**20

_read: dict[str, str] = {}
_written: set[str] = set()
_watching: list[dict[str, str]] = []


def forget() -> None:
    """Begin a command. Code may cache a file, so each run of one counts as reading all that others read."""
    _read.clear()
    _written.clear()


@contextlib.contextmanager
def watching(has_plugins: bool) -> Iterator[dict[str, str]]:
    """Yield a table that holds, at the end, the digest of each file by its absolute path."""
    if not has_plugins:
        yield {}
        return
    _listen()
    opened: dict[str, str] = {}
    _watching.append(opened)
    try:
        yield opened
    finally:
        _watching.pop()
        _read.update(opened)
        opened.update(_read)


def merged(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    edited = {path: EDITED for path, digest in after.items() if before.get(path, digest) != digest}
    return {**before, **after, **edited}


def digest_of_file(path: Path) -> str:
    if not path.is_file():
        return "missing"
    # A small file can be rewritten within one tick of the disk's clock.
    digest = _digest if path.stat().st_size > _LARGE_BYTES else _digest.__wrapped__
    return digest(path, stamp(path))


@functools.lru_cache(maxsize=64)
def _digest(path: Path, _: tuple[int, int]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@functools.cache
def _listen() -> None:
    """Python never removes such a hook, so one serves all."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watching or isinstance(arguments[0], int) or not _is_by_plugin():
        return
    file, _, flags = arguments
    path = Path(os.fsdecode(file)).resolve()
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT):
        _written.add(str(path))
    elif _is_input(path):
        _watching[-1].update(merged(_watching[-1], {str(path): digest_of_file(path)}))


def _is_input(path: Path) -> bool:
    is_code = path.suffix in (".py", ".pyc") or lies_among_libraries(path)
    is_systems = any(path.is_relative_to(f"/{name}") for name in _SYSTEM)
    return not (is_code or is_systems or path.is_dir() or str(path) in _written)


def _is_by_plugin() -> bool:
    """Tell whether the file is opened by code that is not airfed's, and that airfed has called."""
    is_inside = False
    # Past this function and the hook.
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        module = frame.f_globals.get("__name__") or "__main__"
        if module == __name__ or module.startswith(_COMPILERS):
            return False
        if package_of(module) == "airfed" and (is_inside or module.startswith("airfed.engine")):
            return is_inside
        is_inside = is_inside or not is_foundation(module)
    return False
