"""Tables, JSON and messages on the terminal."""

from __future__ import annotations

import contextlib
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import typer

from airfed.core.errors import AirfedWarning, InputError, RunError

if TYPE_CHECKING:
    import pandas as pd

    from airfed.report.designs import Design
    from airfed.store.run import Run

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
STOPPED = "Stopped. The same command goes on from what is stored."
_LINK_DETAILS = [
    "truncated_share",
    "inversion_cost",
    "relative_noise",
    "robust_share",
    "channel_snr_db",
    "rounds_sent",
    "seconds",
]


@contextlib.contextmanager
def plain_messages() -> Iterator[set[str]]:
    """Turn our errors and warnings into lines on stderr and an exit status, with no traceback.

    Yields the warnings that have been shown.
    """
    said: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            say(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("default", AirfedWarning)
        warnings.showwarning = show
        try:
            yield said
        except InputError as error:
            say(str(error))
            raise typer.Exit(BAD_INPUT) from None
        except RunError as error:
            say(str(error))
            raise typer.Exit(FAILED) from None
        except BrokenPipeError:
            # The reader, such as `head`, has seen enough. Typer then ends in silence.
            raise
        except OSError as error:
            say(
                f"{error.filename or 'A file'} could not be used: {error.strerror or error}. Finished "
                "runs are safe. Once that is mended, the same command goes on from what is stored."
            )
            raise typer.Exit(FAILED) from None
        except MemoryError as error:
            say(
                f"The memory ran out. {error} Finished runs are safe. Use smaller settings, or fewer workers."
            )
            raise typer.Exit(FAILED) from None
        except KeyboardInterrupt:
            say(STOPPED)
            raise typer.Exit(INTERRUPTED) from None


def stdout_kept_clean() -> contextlib.AbstractContextManager[Any]:
    """Send what plug-ins and libraries print to stderr, since stdout may hold nothing but the JSON."""
    return contextlib.redirect_stdout(sys.stderr)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def say_trainers(runs: Iterable[Run]) -> None:
    for trainer, reason in dict.fromkeys((run.trainer, run.trainer_reason) for run in runs if run.trainer):
        say(f"Trainer: {trainer}, not the fastest. {reason}" if reason else f"Trainer: {trainer}")


def print_json(document: Any) -> None:
    from airfed.core.text import finite

    print(json.dumps(finite(document), indent=1, allow_nan=False))


def print_table(frame: pd.DataFrame) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from airfed.core.text import as_number, as_text

    table = Table(
        *(Column(Text(name), overflow="fold") for name in frame), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in frame.itertuples(index=False):
        texts = (as_number(cell) if isinstance(cell, float | None) else as_text(cell) for cell in row)
        table.add_row(*map(Text, texts))
    # A file or a pipe has no width to fit.
    Console(width=None if sys.stdout.isatty() else 250).print(table)


def print_link(statistics: pd.DataFrame) -> None:
    """Print the columns that fit a terminal. The JSON has them all."""
    shown = statistics.drop(columns=_LINK_DETAILS)
    for name, margin in (("aggregation_error", "error_margin"), ("outage", "outage_margin")):
        shown[name] = [
            f"{mean:.4g} ± {half:.2g}" for mean, half in zip(shown[name], shown.pop(margin), strict=True)
        ]
    print_table(shown)


def print_designs(designs: list[Design], *, tables: bool) -> None:
    from airfed.core.text import describe
    from airfed.report.designs import compare

    labels = [", ".join(filter(None, [one["case"], describe(one["point"])])) for one in designs]
    if tables and len(designs) == 1:
        print(designs[0])
        print_table(designs[0].followers())
    elif tables:
        print_table(compare(designs, labels))
        if any(one["goal"] for one in designs):
            print("--json and --out give each design in full, with the settings that fix it.")
    for one, label in zip(designs, labels, strict=True):
        where = f" at {label}" if label else ""
        if tables and "sensitivity" in one:
            print(f"The same design{where}, after a change:")
            print_table(one.sensitivity())
        if tables and len(designs) == 1 and one["goal"] and one["feasible"]:
            _print_settings(one["settings"])
        for line in one["violated"]:
            say(f"Violated{where}: {line}")
        for line in one["notes"]:
            say(f"Note{where}: {line}")


def _print_settings(settings: dict[str, Any]) -> None:
    from airfed.core.text import as_toml

    # Double quotes around TOML's single ones mean the same in a POSIX shell, cmd and PowerShell.
    values = {key: as_toml(value).replace('"', "'") for key, value in settings.items()}
    # Each Windows shell continues a line in its own way.
    separator = "" if sys.platform == "win32" else " \\\n"
    print("To fix this design, add:")
    print(separator.join(f'  --set "{key}={value}"' for key, value in values.items()))
