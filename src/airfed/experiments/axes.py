"""The axes of a sweep: a list of values for each dotted key."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airfed.core.errors import InputError
from airfed.core.scales import is_same
from airfed.core.text import as_toml
from airfed.experiments.copying import MAX_POINTS, SAMPLES
from airfed.experiments.dotted import covers, flatten, keys_in, look_up, written_keys

Axes = dict[str, Any]


def read_axes(sweep: Any, table: str = "sweep") -> Axes:
    if not isinstance(sweep, Mapping):
        example = '{"seed" = [0, 1, 2]}' if table == "sweep" else '{"link.threshold" = [0.1, 0.3]}'
        raise InputError(f"{table} = {as_toml(sweep)} must be a table, such as {example}.")
    axes = {}
    # TOML reads a dotted key without quotes as nested tables.
    for key, values in flatten(sweep):
        if key in axes:
            raise InputError(f'{key} is swept twice: as "{key}" in quotes, and in nested tables. Remove one.')
        axes[key] = _as_list(key, values)
    return axes


def _as_list(key: str, values: Any) -> Any:
    """Take any sequence, and a vector of NumPy, pandas or PyTorch."""
    is_vector = getattr(values, "ndim", None) == 1
    if isinstance(values, list | str | bytes) or not (is_vector or isinstance(values, Sequence)):
        return values
    if len(values[: MAX_POINTS + 1] if isinstance(values, range) else values) > MAX_POINTS:
        raise InputError(f'sweep."{key}" is past the limit of {MAX_POINTS:,} points. Split it up.')
    return values.tolist() if is_vector else list(values)


def check_axes(axes: Axes, table: str = "sweep") -> None:
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f'{table}."{key}" = {as_toml(values)} must be a list of at least one value.')
    if (count := count_points(axes)) > MAX_POINTS:
        raise InputError(f"{table} has {count:,.0f} points, past the limit of {MAX_POINTS:,}. Split it up.")
    for key, values in axes.items():
        for value in values:
            for inner, _ in flatten({key: value}):
                if inner != key and inner in axes:
                    raise InputError(
                        f'{inner} is swept twice: by itself, and in the tables of sweep."{key}". '
                        'Remove one, or give the whole sweep with --set "sweep={...}".'
                    )


def combinations(axes: Axes) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def swept_keys(axes: Axes) -> set[str]:
    """Return the dotted keys that the axes write, also inside a swept table."""
    lists = {key: values for key, values in axes.items() if isinstance(values, list)}
    return {
        inner for key, values in lists.items() for value in values for inner in written_keys({key: value})
    }


def count_points(axes: Axes) -> float:
    """Return a float, since the product of many axes has more digits than Python will print."""
    return math.prod(float(len(values)) for values in axes.values())


def without_seed(swept: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in swept.items() if key != "seed"}


def used_values(swept: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return each swept key's value in a run: the typed one, its case's own, or None if it lacks the key."""
    known = keys_in(settings)

    def used(key: str, typed: Any) -> Any:
        # The settings hold no samples.
        if any(covers(samples, key) for samples in SAMPLES):
            return typed
        value = look_up(settings, key)
        if value is None:
            return "none" if key in known else None
        if isinstance(value, Mapping) and isinstance(typed, Mapping):
            inner = {name: used(f"{key}.{name}", entry) for name, entry in typed.items()}
            return {name: entry for name, entry in inner.items() if entry is not None}
        value = value.get("kind", value) if isinstance(value, Mapping) else value
        return typed if _means(typed, value) else value

    return {key: used(key, typed) for key, typed in swept.items()}


def _means(typed: Any, value: Any) -> bool:
    """Tell whether validation may have made `value` of what was typed."""
    if isinstance(value, list):
        entries = typed if isinstance(typed, list) else [typed]
        return len(entries) == len(value) and all(map(_means, entries, value))
    if isinstance(value, Mapping):
        return isinstance(typed, Mapping) and all(_means(typed[name], value.get(name)) for name in typed)
    if is_same(typed, value):
        return True
    if not (isinstance(typed, str) and isinstance(value, str)):
        return False
    # A path may have been made absolute, or relative to the experiment's folder.
    paths = (Path(text.removeprefix("~/")) for text in (typed, value))
    relative, other = sorted(paths, key=Path.is_absolute)
    ending = tuple(part for part in relative.parts if part != "..")
    return relative == other or (other.is_absolute() and other.parts[-len(ending) :] == ending)
