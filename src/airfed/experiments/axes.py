"""The axes of a sweep: a list of values for each dotted key."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from airfed.core.errors import InputError
from airfed.core.text import as_toml
from airfed.experiments.copying import MAX_POINTS
from airfed.experiments.dotted import flatten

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
    """Under a key that may hold samples, such as `n_train`, the values still have Python's types."""
    if isinstance(values, range | tuple) or (isinstance(values, np.ndarray) and values.ndim == 1):
        if len(values[: MAX_POINTS + 1]) > MAX_POINTS:
            raise InputError(f'sweep."{key}" is past the limit of {MAX_POINTS:,} points. Split it up.')
        return values.tolist() if isinstance(values, np.ndarray) else list(values)
    return values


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
                        "Remove one, or give the whole sweep with --set 'sweep={...}'."
                    )


def combinations(axes: Axes) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def count_points(axes: Axes) -> float:
    """Return a float, since the product of many axes has more digits than Python will print."""
    return math.prod(float(len(values)) for values in axes.values())
