"""Values as users type and read them."""

import datetime
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any


def name_of(value: object) -> str:
    """Return the name of a function, a class or an object's class."""
    if isinstance(value, Path):
        return str(value)
    return getattr(value, "__name__", type(value).__name__)


def as_toml(value: object) -> str:
    """Return `value` much as it is typed in an experiment file."""
    if isinstance(value, Mapping):
        return "{" + describe(value) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False, default=_shown)


def _shown(value: object) -> str:
    return str(value) if isinstance(value, datetime.date | datetime.time) else name_of(value)


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {as_toml(value)}" for key, value in values.items())


def as_text(value: object) -> str:
    return value if isinstance(value, str) else as_toml(value)


def as_number(value: float | None, form: str = ".4g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def as_data(value: Any) -> Any:
    """Return what JSON can hold, with other objects by their names."""
    if isinstance(value, Mapping):
        return {str(key): as_data(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return name_of(value)


def finite(value: Any) -> Any:
    """Return `value` as strict JSON can hold it, with None for each number that is not finite."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):
        return value
    if isinstance(value, list | tuple):
        return [finite(entry) for entry in value]
    if isinstance(value, Mapping):
        return {key: finite(entry) for key, entry in value.items()}
    return value


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of tables and lists in which each text has been changed. The keys stay."""
    if isinstance(value, Mapping):
        return {key: with_texts(entry, change) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(entry, change) for entry in value]
    return change(value) if isinstance(value, str) else value


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and value of each setting. Lists of tables are opened, and other lists are not."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        yield key, value
        return
    for name, entry in value.items():
        yield from leaves(entry, f"{key}.{name}" if key else name)
