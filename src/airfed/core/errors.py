"""The errors and warnings that users see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting or folder is wrong. The message names the cause and the fix.

    Example:
        >>> import airfed
        >>> try:
        ...     airfed.run("quickstart", {"link.max_power": 5})
        ... except airfed.InputError as error:
        ...     print(error)
        quickstart...link.max_power = 5 needs a unit...
    """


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


class SettingOfBuiltObject(SettingError):
    """A table holds a key beside an object that is built already, and so takes none."""


class RunError(Exception):
    """A plug-in raised an error while it was set up, or a needed run failed. Holds the traceback.

    An error in the middle of training is not raised by `run`. It fails that run alone.

    Example:
        >>> import airfed
        >>> def network():
        ...     raise NotImplementedError("no layers yet")
        >>> try:
        ...     airfed.run("quickstart", {"model": network})
        ... except airfed.RunError as error:
        ...     print("no layers yet" in str(error))
        True
    """


class AirfedWarning(UserWarning):
    """The settings are valid, but the result may not mean what the user expects.

    Example:
        A script can make each such warning stop it:

        >>> import airfed, warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", airfed.AirfedWarning)
        ...     airfed.run("quickstart", {"link.channel.ports": 4})
        Traceback (most recent call last):
        airfed.core.errors.AirfedWarning: ...does not reach the cases that set their own: "Fixed antenna".
    """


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


def first_line(error: BaseException) -> str:
    """Return what a library's error says, without the details that follow."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
