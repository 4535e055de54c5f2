"""From an experiment and its overrides to the validated points of its sweep."""

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from airfed.core.component import Surroundings
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.faults import Fault, Mistake, faults
from airfed.core.memory import require_memory
from airfed.core.text import as_data, describe
from airfed.experiments.axes import Axes, check_axes, count_points, read_axes
from airfed.experiments.copying import Copier
from airfed.experiments.dotted import assign, flatten, is_inside
from airfed.experiments.dropped import Replacement, dropped_keys
from airfed.experiments.experiment import Experiment
from airfed.plugins import sources


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    """The swept values, as typed."""
    experiment: Experiment
    source: str
    """The file and the swept values, for messages."""


@dataclass
class _Sweep:
    """An experiment with its overrides applied."""

    base: dict[str, Any]
    axes: Axes
    late: dict[str, Any] = field(default_factory=dict)
    """The overrides that lie inside a swept table, and so must wait for it."""
    replacements: list[Replacement] = field(default_factory=list)
    """What the other overrides put out of `base`."""


def expand(table: Mapping[str, Any], overrides: Mapping[str, Any], source: str, folder: Path) -> list[Point]:
    """Return every point of an experiment's sweep, validated. Paths are relative to `folder`."""
    sources.reimport()
    try:
        sweep = _with_overrides(Copier().table(table), Copier().table(overrides))
        check_axes(sweep.axes)
        _require_room(sweep)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    surroundings = Surroundings(folder)
    points = []
    dropped: dict[str, set[str]] = {}
    for combination in itertools.product(*sweep.axes.values()):
        values = dict(zip(sweep.axes, combination, strict=True))
        where = f"{source} (at {describe(values)})" if values else source
        try:
            settings, replacements = _settings_at(sweep, values)
            experiment = Experiment.model_validate(settings, context=surroundings)
        except ValidationError as error:
            lines = [f"{where}: {_advise(fault, values)}" for fault in faults(error)]
            raise InputError("\n".join(lines)) from error
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        points.append(Point(as_data(values), experiment, where))
        for replacement in replacements:
            for key in dropped_keys(replacement, settings, experiment, surroundings):
                dropped.setdefault(replacement.key, set()).add(key)
    if dropped:
        warnings.warn(f"{source}: {_tell_dropped(dropped, sweep.axes)}", AirfedWarning, stacklevel=4)
    return points


def _with_overrides(base: dict[str, Any], overrides: Mapping[str, Any]) -> _Sweep:
    axes = read_axes(base.pop("sweep", {}))
    fixed = {}
    for typed_key, value in overrides.items():
        key = typed_key.replace('"', "").replace("'", "")
        if key == "sweep":
            axes = read_axes(value)
        elif is_inside(key, "sweep"):
            axes |= read_axes({key.removeprefix("sweep."): value})
        else:
            fixed[key] = value
            axes.pop(key, None)
            for leaf, _ in flatten({key: value}):
                axes.pop(leaf, None)
    sweep = _Sweep(base, axes)
    for key, value in fixed.items():
        if any(is_inside(key, axis) for axis in axes):
            sweep.late[key] = value
        else:
            former = assign(base, key, value)
            sweep.replacements.append(Replacement(key, former))
    return sweep


def _require_room(sweep: _Sweep) -> None:
    """Each point holds a copy of the settings, with one value from each axis."""
    shared = Copier()
    shared.table(sweep.base)
    shared.table(sweep.late)
    bytes_a_point = float(shared.validated_bytes)
    for key, values in sweep.axes.items():
        swept = Copier()
        swept.table({key: values})
        bytes_a_point += swept.validated_bytes / len(values)
    points = count_points(sweep.axes)
    require_memory(points * bytes_a_point, f"The settings of {points:,.0f} points", "Split the sweep up.")


def _settings_at(sweep: _Sweep, values: dict[str, Any]) -> tuple[dict[str, Any], list[Replacement]]:
    """Return the settings of one point, and all that was replaced on the way to them."""
    settings = Copier().table(sweep.base)
    replacements = list(sweep.replacements)
    changes = values | sweep.late
    # Whole tables go in first, or they would wipe out a key that is swept inside them.
    for key in sorted(changes, key=lambda key: key.count(".")):
        former = assign(settings, key, Copier().setting(key, changes[key]))
        replacements.append(Replacement(key, former))
    return settings, replacements


def _advise(fault: Fault, swept: Mapping[str, Any]) -> str:
    """Add the cure for faults that come from mixing up settings and sweeps."""
    key = fault.key
    if fault.mistake is Mistake.UNKNOWN_KEY and any(axis == key or is_inside(axis, key) for axis in swept):
        return f"{fault} The sweep sets it; --set 'sweep={{}}' removes the sweep."
    if fault.mistake is Mistake.LIST_FOR_ONE_VALUE and key not in swept:
        return f'{fault} To try several values, put them under [sweep], or write --set "sweep.{key}=[...]".'
    return str(fault)


def _tell_dropped(dropped: Mapping[str, set[str]], axes: Axes) -> str:
    sentences = []
    for table, keys in dropped.items():
        cause = f'sweep."{table}"' if table in axes else f"setting {table}"
        sentences.append(
            f"{cause} replaces that table whole, so defaults stand in for {', '.join(sorted(keys))}"
        )
    return (
        f"{'; '.join(sentences)}. To keep a value, write it into the new table too, or give it under [sweep] "
        "as a list of one. To accept a default without this warning, remove the old value."
    )
