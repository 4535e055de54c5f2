"""Errors in the user's code, shown without our part of the traceback."""

import ast
import contextlib
import importlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from airfed.core.errors import InputError, RunError, SettingError

_NOT_THE_USERS = (
    str(Path(__file__).parents[1]),
    "<frozen ",
    ast.__file__,
    importlib.__file__,
    contextlib.__file__,
)


@contextlib.contextmanager
def blaming(kind: str) -> Iterator[None]:
    """Turn an error into a `RunError` that names the plug-in."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(_NOT_THE_USERS)]
        raise RunError(f'"{kind}" raised an error:\n{"".join(shown.format()).rstrip()}') from error


@contextlib.contextmanager
def refused_as(key: str, kind: str) -> Iterator[None]:
    """As `blaming`, for a trial whose failure shows that the setting `key` is wrong."""
    try:
        with blaming(kind):
            yield
    except RunError as error:
        raise SettingError(key, f"cannot work: {error}") from error
