"""A pool of threads for work that releases the interpreter lock."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def usable_cores() -> int:
    """Return the physical cores, within any limit that a container or scheduler sets."""
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Return `function` of each item, in order. If one raises, no other is still at work afterwards."""
    if threads == 1 or len(items) == 1:
        return [function(item) for item in items]
    futures = [_pool(threads).submit(function, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="airfed")


if hasattr(os, "register_at_fork"):
    # A forked process has none of the threads, and would wait for them for ever.
    os.register_at_fork(after_in_child=_pool.cache_clear)
