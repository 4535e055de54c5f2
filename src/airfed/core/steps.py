"""A progress bar on stderr for a long computation that lies deep below a command."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_QUIET_SECONDS = 2
"""A log file hears nothing of a computation that is over sooner."""

_is_shown = ContextVar("airfed_shows_steps", default=False)


@contextlib.contextmanager
def showing_steps(show: bool) -> Iterator[None]:
    token = _is_shown.set(show)
    try:
        yield
    finally:
        _is_shown.reset(token)


@contextlib.contextmanager
def steps(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. A log file gets a line for each tenth of the way."""
    if not _is_shown.get():
        yield lambda: None
        return

    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    is_live = console.is_terminal or console.is_jupyter
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(label, total=total)
    began = time.monotonic()

    def advance() -> None:
        bar.advance(task)
        done = int(bar.tasks[0].completed)
        ends_a_tenth = 10 * done // total > 10 * (done - 1) // total
        if not is_live and ends_a_tenth and time.monotonic() - began > _QUIET_SECONDS:
            console.print(f"[{done}/{total}] {label}", markup=False, highlight=False)

    with bar if is_live else contextlib.nullcontext():
        yield advance
