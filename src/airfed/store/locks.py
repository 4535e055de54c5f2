"""Locks by which several commands share an output folder."""

import functools
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease

LEASE_SECONDS = 30.0


def lock_for(out: Path, name: str) -> BaseFileLock:
    """Return a lock that ends with its holder, even if that is killed."""
    folder = out / "runs" / ".locks"
    folder.mkdir(parents=True, exist_ok=True)
    if _has_locks(folder):
        return FileLock(folder / name)
    # Its holder keeps touching the file. Another takes over once that has stopped for so long.
    return SoftFileLease(folder / f"{name}.lease", lease_duration=LEASE_SECONDS)


@functools.cache
def _has_locks(folder: Path) -> bool:
    """Some network disks have none."""
    with tempfile.TemporaryDirectory(dir=folder) as own:
        try:
            with FileLock(Path(own, "probe"), fallback_to_soft=False):
                return True
        except OSError:
            return False
