"""The errors and warnings that users meet."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting or folder is wrong. The message names the cause and the cure."""


class SettingError(InputError):
    """One setting is wrong. `key` is dotted and relative to the table that found the fault."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(key, reason)
        self.key = key
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.key} {self.reason}"


class UnknownSetting(SettingError):
    """A table holds a key that it does not take."""


class RunError(Exception):
    """A plug-in raised an error while it was set up, or a needed run failed. Holds the traceback."""


class AirfedWarning(UserWarning):
    """The settings are valid, but the result may not mean what the user expects."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid word, or else all of them."""
    options = sorted(valid)
    by_lower_case = {option.lower(): option for option in options}
    nearest = [by_lower_case[one] for one in difflib.get_close_matches(word.lower(), by_lower_case, n=1)]
    if not nearest and len(word) > 2:
        nearest = [option for option in options if word.lower() in option.lower()]
    if len(nearest) == 1:
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(options)}." if options else "Remove it."
