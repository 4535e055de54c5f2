"""Refusing work that this machine's memory cannot hold, before any of it is done."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path

from airfed.core.errors import InputError

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By the controller's name, which version 2 of Linux's control groups leaves empty."""
NEVER_REFUSED = 2**28
"""[byte]. Less than PyTorch itself takes, so it is not worth a look at the machine."""


def free_bytes() -> int:
    """Return how much more this process may take. Other programs do not count, since they come and go."""
    import psutil

    used = psutil.Process().memory_info()
    free = _installed_bytes() - used.rss
    if sys.platform != "win32":
        import resource

        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space != resource.RLIM_INFINITY:
            free = min(free, address_space - used.vms)
    return free


@functools.cache
def _installed_bytes() -> int:
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _limit_files():
        # The file may be missing, and holds a word where there is no limit.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """Yield those of this process's control groups and of all above them, where a scheduler sets its own."""
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            for controller in _LIMIT_FILES.keys() & controllers.split(","):
                yield from (
                    _GROUPS / controller / one / _LIMIT_FILES[controller] for one in (own, *own.parents)
                )


def require_memory(needed: float, work: str, fix: str) -> None:
    """Refuse `work` if its estimated peak of `needed` bytes does not fit."""
    if needed > NEVER_REFUSED and needed > (free := free_bytes()):
        raise InputError(
            f"{work} would take about {needed / 1e9:.3g} GB of memory, but only {max(free, 0) / 1e9:.3g} GB "
            f"can be had here. {fix}"
        )
