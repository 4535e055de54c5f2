"""Reading what the user typed: an experiment file, and the value of a `--set`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from airfed.core.errors import InputError
from airfed.experiments.copying import MAX_DEPTH, TOO_DEEP, TOO_MANY_DIGITS

MAX_BYTES = 10_000_000

# tomllib takes memory as the square of a dotted key's length, so a long one must never reach it.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")
_LACKS_A_DIGIT = re.compile(r"[+-]?(\.\d+|\d+\.)([eE][+-]?\d+)?")
"""TOML wants a digit on each side of a decimal point, but people leave one out."""


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            # A pipe has no size to ask for.
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text. Save it with the encoding UTF-8.") from error
    if len(text) > MAX_BYTES:
        raise InputError(
            f"{path} is past the limit of {MAX_BYTES // 10**6} MB for an experiment file. Samples belong in "
            "a file of their own, which data.path names."
        )
    return text


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return _parse(text, str(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: this is not valid TOML: {error}. Names and quantities need straight quotes, as in "
            '"-5 dBm"; numbers need a decimal point, not a comma; paths need forward slashes.'
        ) from error


def parse_override(text: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is TOML, or else plain text."""
    key, separator, value = (part.strip() for part in text.partition("="))
    if not (key and separator):
        raise InputError(f'--set {text} needs the form KEY=VALUE, as in --set "link.max_power=5 dBm".')
    try:
        return key, _parse(f"value = {value}", f"--set {key}")["value"]
    except tomllib.TOMLDecodeError as error:
        if value.startswith(("[", "{")):
            raise InputError(
                f"--set {text} is not a valid TOML list or table. Quote the text inside it, and the whole "
                """argument for the shell, as in --set "link={kind='ideal'}"."""
            ) from error
        return key, float(value) if _LACKS_A_DIGIT.fullmatch(value) else value


def _parse(text: str, source: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise InputError(f"{source}: a dotted key {TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError as error:
        raise InputError(f"{source}: a value {TOO_DEEP}") from error
    except ValueError as error:
        # Python itself refuses to read an integer of thousands of digits.
        raise InputError(f"{source}: a value {TOO_MANY_DIGITS}") from error
