"""Refusing work that this machine's memory cannot hold, before any of it is done."""

import contextlib
import functools
import sys
from pathlib import Path

from airfed.core.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_NEVER_REFUSED = 2**28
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
    for path in map(Path, _CONTAINER_LIMITS):
        # The file is missing outside a container, and holds a word where there is no limit.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def require_memory(needed: float, work: str, fix: str) -> None:
    """Refuse `work` if its estimated peak of `needed` bytes does not fit."""
    if needed > _NEVER_REFUSED and needed > (free := free_bytes()):
        raise InputError(
            f"{work} would take about {needed / 1e9:.3g} GB of memory, but only {max(free, 0) / 1e9:.3g} GB "
            f"can be had here. {fix}"
        )
