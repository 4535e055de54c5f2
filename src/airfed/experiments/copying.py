"""Copies of the user's settings, within limits, so that points share nothing and the caller's stay whole."""

import copy
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np

from airfed.core.errors import InputError
from airfed.data.partitions import StoredPartition

MAX_POINTS = 10_000
MAX_DEPTH = 50
MAX_DIGITS = 2_000
MAX_VALUES = 10_000_000

SAMPLES = ("data.train", "data.test")
"""A dictionary there holds clients and no settings, so it is a single value."""
TOO_DEEP = (
    f"is nested past the limit of {MAX_DEPTH} levels. Write it with fewer lists or tables in one another."
)
TOO_MANY_DIGITS = f"has a number past the limit of {MAX_DIGITS:,} digits. Write a smaller one."

_BYTES_A_KEY = 400
"""Measured on the bundled experiments."""
_BYTES_A_LIST_ENTRY = 8
_FIRST_TOO_LARGE = 10**MAX_DIGITS
_SAMPLE_KEYS = ("train", "test")
"""A key with such an ending may hold the arrays of a data set."""
_SINGLE_SETTINGS = (str, int, float, type(None), dict, Path, np.generic)


class Copier:
    """Copies settings, and keeps count of their size. Objects such as models and samples are never copied."""

    def __init__(self) -> None:
        self._values = 0
        self.validated_bytes = 0
        """An estimate of the memory that all these settings take once they are validated."""

    def table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy in TOML's types, so that ranges, paths and NumPy values work."""
        return self._plain(table, ())

    def setting(self, key: str, value: Any) -> Any:
        """Return a copy in TOML's types of what is to stand at `key`, unless that is samples."""
        if key in SAMPLES or (key.endswith(_SAMPLE_KEYS) and _holds_samples(value)):
            return self._as_given(value, (key,))
        return self._plain(value, (key,))

    def _plain(self, value: Any, keys: tuple[str, ...], depth: int = 0) -> Any:
        if type(value) in (str, float):
            return value
        if isinstance(value, Mapping) and ".".join(keys).endswith("data.partition"):
            value = StoredPartition.wrap(value)
        if isinstance(value, np.ndarray | np.generic) and value.size <= MAX_POINTS:
            value = value.tolist()
        if isinstance(value, range) and value[MAX_POINTS:]:
            raise InputError(f"{_name(keys)} has a range past the limit of {MAX_POINTS:,} points in a sweep.")
        if isinstance(value, Mapping):
            self._enter(value, keys, depth)
            return self._plain_table(value, keys, depth)
        if _is_list(value, keys):
            self._enter(value, keys, depth)
            return [self._plain(entry, keys, depth + 1) for entry in value]
        _check_digits(value, keys)
        return str(value) if isinstance(value, Path) else value

    def _plain_table(self, table: Mapping[Any, Any], keys: tuple[str, ...], depth: int) -> dict[str, Any]:
        copied = {}
        for given_key, entry in table.items():
            _check_digits(given_key, keys)
            key = str(given_key)
            if key in copied:
                raise InputError(f"{_name((*keys, key))} is given twice, as keys of two types. Remove one.")
            copy_entry = self._as_given if key.endswith(_SAMPLE_KEYS) else self._plain
            copied[key] = copy_entry(entry, (*keys, key), depth + 1)
        return copied

    def _as_given(self, value: Any, keys: tuple[str, ...], depth: int = 0) -> Any:
        """Return a copy in the same types. Samples stay the same object, and so are loaded only once."""
        if isinstance(value, dict):
            self._enter(value, keys, depth)
            copied = copy.copy(value)
            for key, entry in value.items():
                copied[key] = self._as_given(entry, keys, depth + 1)
            return copied
        if type(value) in (list, tuple) and not _holds_samples(value):
            self._enter(value, keys, depth)
            return type(value)(self._as_given(entry, keys, depth + 1) for entry in value)
        _check_digits(value, keys)
        return value

    def _enter(self, container: Sized, keys: tuple[str, ...], depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"{_name(keys)} {TOO_DEEP}")
        self._values += len(container)
        bytes_each = _BYTES_A_KEY if isinstance(container, Mapping) else _BYTES_A_LIST_ENTRY
        self.validated_bytes += len(container) * bytes_each
        if self._values > MAX_VALUES:
            raise InputError(
                f"{_name(keys)} takes the settings past the limit of {MAX_VALUES:,} values. Give samples as "
                "NumPy arrays."
            )


def _is_list(value: object, keys: tuple[str, ...]) -> bool:
    """Any sequence counts, such as Hydra's. But the user's data set or other component may be one too."""
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        return False
    return isinstance(value, list | tuple | range) or keys[-1] not in ("data", "model", "kind")


def _holds_samples(value: object) -> bool:
    """Tell samples from settings: they are arrays or other objects, or very many values."""
    found = [value]
    for entry in found:
        if isinstance(entry, list | tuple):
            if len(found) + len(entry) > MAX_POINTS:
                return True
            found.extend(entry)
        elif not isinstance(entry, _SINGLE_SETTINGS):
            return True
    return False


def _check_digits(value: object, keys: tuple[str, ...]) -> None:
    if isinstance(value, int) and abs(value) >= _FIRST_TOO_LARGE:
        raise InputError(f"{_name(keys)} {TOO_MANY_DIGITS}")


def _name(keys: tuple[str, ...]) -> str:
    return ".".join(keys)[:80] or "the experiment"
