"""Processes that draw a report's figures side by side.

They load matplotlib while the command loads PyTorch, when the other cores have nothing to do.
"""

import contextlib
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from airfed.core import processes
from airfed.core.threads import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_PAINTERS = 6
"""A usual report has as many figures."""
_pools: list[ProcessPoolExecutor] = []


@contextlib.contextmanager
def at_hand() -> Iterator[None]:
    """Enter it before any thread or lock exists: the painters are forks, which are safe only on Linux."""
    count = min(usable_cores(), _MOST_PAINTERS)
    if count == 1 or sys.platform != "linux":
        yield
        return
    # What is loaded here need not be loaded by each of them.
    from airfed.report import page  # noqa: F401

    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(count, fork, initializer=processes.start_helper, initargs=(os.getpid(),))
    with processes.deaf_to_interrupts():
        for _ in range(count):
            pool.submit(_warm_up)
    painters = multiprocessing.active_children()
    _pools.append(pool)
    try:
        yield
    finally:
        _pools.remove(pool)
        for painter in painters:
            painter.kill()
        # Else Python 3.11 may write to the pool's pipe on exit just as that closes, and print a traceback.
        pool.shutdown(cancel_futures=True)


def each(paint: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `paint` of each item, from the painters if there are any."""
    if _pools:
        with contextlib.suppress(BrokenExecutor):
            futures = [_pools[-1].submit(_with_warnings, paint, item) for item in items]
            outcomes = [future.result() for future in futures]
            for message in (message for _, messages in outcomes for message in messages):
                warnings.warn(message, stacklevel=2)
            return [result for result, _ in outcomes]
    return list(map(paint, items))


def _with_warnings(paint: Callable[[Item], Result], item: Item) -> tuple[Result, list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        return paint(item), [one.message for one in caught]


def _warm_up() -> None:
    from airfed.report import figures, style  # noqa: F401

    with style.panels() as (figure, _):
        figure.set_layout_engine("none")
        style.render(figure, "pdf")
