"""Experiment files: reading, overrides and the points of a sweep."""

import itertools
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from airfed.core.component import Surroundings
from airfed.core.errors import InputError
from airfed.core.faults import Fault, Mistake, faults
from airfed.core.text import as_data, as_toml, describe
from airfed.experiments.experiment import Experiment
from airfed.plugins import sources

MAX_POINTS = 10_000
_SAMPLES = ("train", "test")
"""Keys that hold the arrays of a data set."""


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    """The swept values, as typed."""
    experiment: Experiment
    source: str
    """The file and the swept values, for messages."""


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text. Save it with the encoding UTF-8.") from error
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
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError as error:
        if value.startswith(("[", "{")):
            raise InputError(
                f"--set {text} is not a valid TOML list or table. Quote the text inside it, and the whole "
                """argument for the shell, as in --set 'link={kind="ideal"}'."""
            ) from error
        # TOML wants a digit on each side of a decimal point, but people leave one out.
        return key, float(value) if re.fullmatch(r"[+-]?(\.\d+|\d+\.)([eE][+-]?\d+)?", value) else value


def expand(table: Mapping[str, Any], overrides: Mapping[str, Any], source: str, folder: Path) -> list[Point]:
    """Return every point of an experiment's sweep, validated. Paths are relative to `folder`."""
    sources.reimport()
    base = _plain(table)
    try:
        axes, late = _override(base, _plain(overrides))
        _check_axes(axes)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    points, context = [], Surroundings(folder)
    for combination in itertools.product(*axes.values()):
        values = dict(zip(axes, combination, strict=True))
        where = f"{source} (at {describe(values)})" if values else source
        settings = _plain(base)
        try:
            # Whole tables go in first, or they would wipe out a key that is swept inside them.
            for key, value in sorted((values | late).items(), key=lambda item: item[0].count(".")):
                _assign(settings, key, _plain(value))
            points.append(Point(as_data(values), Experiment.model_validate(settings, context=context), where))
        except ValidationError as error:
            raise InputError(
                "\n".join(f"{where}: {_advise(fault, values)}" for fault in faults(error))
            ) from error
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
    return points


def _advise(fault: Fault, swept: Mapping[str, Any]) -> str:
    """Add the cure for faults that come from mixing up settings and sweeps."""
    key = fault.key
    if fault.mistake is Mistake.UNKNOWN_KEY and any(axis == key or _inside(axis, key) for axis in swept):
        return f"{fault} The sweep sets it; --set 'sweep={{}}' removes the sweep."
    if fault.mistake is Mistake.LIST_FOR_ONE_VALUE and key not in swept:
        return f'{fault} To try several values, put them under [sweep], or write --set "sweep.{key}=[...]".'
    return str(fault)


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _plain(value: Any) -> Any:
    """Return a copy in TOML's types, so that ranges, paths and NumPy values work. Objects are kept."""
    if isinstance(value, Mapping):
        return {
            str(key): entry if str(key).endswith(_SAMPLES) else _plain(entry) for key, entry in value.items()
        }
    if isinstance(value, range) and len(value) > MAX_POINTS:
        raise InputError(f"{value} is past the limit of {MAX_POINTS:,} points in a sweep.")
    if isinstance(value, list | tuple | range):
        return [_plain(entry) for entry in value]
    if isinstance(value, np.ndarray | np.generic) and value.size <= MAX_POINTS:
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _override(base: dict[str, Any], overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Apply the overrides to `base`. Return the axes, and the overrides that lie inside a swept table."""
    axes, fixed = _axes(base.pop("sweep", {})), {}
    for typed_key, value in overrides.items():
        key = typed_key.replace('"', "").replace("'", "")
        if key == "sweep":
            axes = _axes(value)
        elif key.startswith("sweep."):
            axes |= _axes({key.removeprefix("sweep."): value})
        else:
            fixed[key] = value
            for leaf in (key, *dict(flatten({key: value}))):
                axes.pop(leaf, None)
    late = {key: value for key, value in fixed.items() if any(_inside(key, axis) for axis in axes)}
    for key, value in fixed.items():
        if key not in late:
            _assign(base, key, value)
    return axes, late


def _inside(key: str, table: str) -> bool:
    return key.startswith(f"{table}.")


def _axes(sweep: Any) -> dict[str, Any]:
    if not isinstance(sweep, Mapping):
        raise InputError(f'sweep = {as_toml(sweep)} must be a table, such as {{"seed" = [0, 1, 2]}}.')
    # TOML reads a dotted key without quotes as nested tables.
    return dict(flatten(sweep))


def _check_axes(axes: Mapping[str, Any]) -> None:
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f'sweep."{key}" = {as_toml(values)} must be a list of at least one value.')
        for inner in (leaf for value in values for leaf, _ in flatten({key: value})):
            if inner != key and inner in axes:
                raise InputError(
                    f'{inner} is swept twice: by itself, and in the tables of sweep."{key}". '
                    "Remove one, or give the whole sweep with --set 'sweep={...}'."
                )
    count = math.prod(map(len, axes.values()))
    if count > MAX_POINTS:
        raise InputError(f"sweep has {count:,} points, past the limit of {MAX_POINTS:,}. Split it up.")


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. A number among its parts picks an entry of a list, counted from zero."""
    node: Any = table
    parts = key.split(".")
    for depth, part in enumerate(parts):
        parent = ".".join(parts[:depth])
        slot: int | str = part
        if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
            slot = int(part)
        elif isinstance(node, list):
            raise InputError(f"{key} cannot be set: the entries of {parent} are 0 to {len(node) - 1}.")
        elif not isinstance(node, dict):
            raise InputError(f"{key} cannot be set: {parent} = {as_toml(node)} is not a table.")
        if depth == len(parts) - 1:
            node[slot] = value
            return
        child = node.get(slot, {}) if isinstance(node, dict) else node[slot]
        # A component given by its name, or as an object, grows into a table.
        node[slot] = child if isinstance(child, dict | list | int | float) else {"kind": child}
        node = node[slot]
