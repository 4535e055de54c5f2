"""A pool of threads for work that releases the interpreter lock, and a lock against the user's threads."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_TURN = threading.RLock()


def one_at_a_time(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let calls from several threads take turns, since they share PyTorch's generator and tracer."""

    @functools.wraps(function)
    def in_turn(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _TURN:
            return function(*arguments, **options)

    return in_turn


@functools.cache
def usable_cores() -> int:
    """Return the physical cores, within any limit that a container or scheduler sets."""
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Return `function` of each item, in order."""
    if threads == 1 or len(items) == 1:
        return [function(item) for item in items]
    return list(_pool(threads).map(function, items))


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="airfed")
