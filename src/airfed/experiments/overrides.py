"""An experiment's tables, taken apart and with the overrides applied."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from airfed.experiments import cases
from airfed.experiments.axes import Axes, read_axes, swept_keys
from airfed.experiments.cases import Case
from airfed.experiments.dotted import assign, flatten, is_inside, look_up, written_keys


@dataclass
class Tables:
    base: dict[str, Any]
    """The written settings."""
    axes: Axes
    cases: list[Case]
    search: Any = None
    figures: Any = None
    overridden: list[str] = field(default_factory=list)
    """The settings that the overrides name."""
    early: dict[str, Any] = field(default_factory=dict)
    """The overrides of settings, except the late ones."""
    late: dict[str, Any] = field(default_factory=dict)
    """The overrides that are nested in a swept table, and so must wait for it."""
    added: set[str] = field(default_factory=set)
    """The keys that the overrides write, also in a case or an axis."""
    dropped: set[str] = field(default_factory=set)
    """The keys of the cases and axes that the overrides replace or remove."""


def with_overrides(base: dict[str, Any], overrides: Mapping[str, Any]) -> Tables:
    tables = Tables(base, read_axes(base.pop("sweep", {})), cases.read_cases(base.pop("cases", {})))
    written = Tables(base, dict(tables.axes), tables.cases)
    fixed = {}
    for typed_key, value in overrides.items():
        key = typed_key.replace('"', "").replace("'", "")
        if key == "sweep":
            tables.axes = read_axes(value)
        elif is_inside(key, "sweep"):
            tables.axes |= read_axes({key.removeprefix("sweep."): value})
        elif key == "cases":
            tables.cases = cases.read_cases(value)
        elif is_inside(key, "cases"):
            tables.cases = cases.override(tables.cases, typed_key.partition(".")[2], value)
        elif is_inside(key, "search.tune"):
            tune = read_axes(look_up(base, "search.tune") or {}, "search.tune")
            assign(base, "search.tune", tune | {key.removeprefix("search.tune."): value})
        elif key.partition(".")[0] in ("search", "figure"):
            assign(base, key, value)
        else:
            fixed[key] = value
            tables.axes.pop(key, None)
            tables.axes.pop(f"{key}.kind", None)
            for leaf, _ in flatten({key: value}):
                tables.axes.pop(leaf, None)
                tables.overridden.append(leaf)
                _stop_tuning(base, leaf)
    tables.search = base.pop("search", None)
    tables.figures = base.pop("figure", [])
    for key, value in fixed.items():
        is_late = any(is_inside(key, axis) for axis in tables.axes)
        (tables.late if is_late else tables.early)[key] = value
    tables.added = written_keys(fixed) | _varied_only_by(tables, written)
    tables.dropped = _varied_only_by(written, tables)
    return tables


def _stop_tuning(base: dict[str, Any], key: str) -> None:
    """An override takes the place of a list to tune over, as it does of an axis."""
    tune = read_axes(look_up(base, "search.tune") or {}, "search.tune")
    if key in tune:
        del tune[key]
        assign(base, "search.tune", tune)


def _varied_only_by(tables: Tables, other: Tables) -> set[str]:
    """Return the keys of the axes and cases that `other` lacks. An untouched one is the same object."""
    axes = {key: values for key, values in tables.axes.items() if other.axes.get(key) is not values}
    shared = set(map(id, other.cases))
    return swept_keys(axes).union(*(case.written_keys() for case in tables.cases if id(case) not in shared))
