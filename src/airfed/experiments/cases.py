"""Cases: named sets of changes, each laid over the rest of an experiment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from airfed.core.component import is_off
from airfed.core.errors import InputError, suggest
from airfed.core.scales import scale_of
from airfed.core.text import as_toml
from airfed.experiments.axes import Axes, check_axes, read_axes, swept_keys
from airfed.experiments.copying import SAMPLES
from airfed.experiments.dotted import covers, flatten, is_inside, written_keys

_SHARED = {
    "seed": "All cases must use the same seeds, or they cannot be paired. List them under [sweep].",
    "sweep": "All cases share the sweep. Move it to [sweep].",
    "cases": "Cases cannot be nested.",
    "figure": "Move it to a [[figure]] table.",
    "search": "All cases share the search, and can only have their own `tune` and `search.between`.",
}


@dataclass(frozen=True)
class Case:
    name: str
    changes: dict[str, Any] = field(default_factory=dict)
    """By dotted key."""
    tune: Axes | None = None
    """Takes the place of the search's own."""
    between: Any = None
    """Narrows the search's range."""

    def sets(self, key: str) -> bool:
        """A bare name sets its table's kind, and "none" all of the table."""
        is_switched_off = any(is_off(value) and is_inside(key, own) for own, value in self.changes.items())
        return is_switched_off or key in self.changes or key.removesuffix(".kind") in self.changes

    def written_keys(self) -> set[str]:
        return written_keys(self.changes) | swept_keys(self.tune or {})

    def picks_component(self, key: str) -> bool:
        """Tell whether the case names a scheme, a rule or the like at `key`, and not just a number."""
        table = key.removesuffix(".kind")
        named = [self.changes[own] for own in (table, f"{table}.kind") if own in self.changes]
        return any(scale_of([value]) is None for value in named)

    def changed(self, table: Mapping[str, Any]) -> "Case":
        """Return the case with a table's keys laid over its own."""
        newer = _read_case(self.name, table)
        kept = {
            key: value
            for key, value in self.changes.items()
            if not any(covers(new, key) for new in newer.changes)
        }
        tune = self.tune if newer.tune is None else newer.tune
        return Case(self.name, kept | newer.changes, tune, newer.between or self.between)


def read_cases(table: Any) -> list[Case]:
    if not isinstance(table, Mapping):
        raise InputError(
            f"cases = {as_toml(table)} must be a table of names, such as [cases] with the line "
            '"Ours" = { link.threshold = 0.3 }.'
        )
    return [_read_case(name, changes) for name, changes in table.items()]


def override(cases: list[Case], key: str, value: Any) -> list[Case]:
    """Apply `--set cases.KEY=VALUE`. The key is a case's name, or a setting inside a case."""
    by_name = {case.name: case for case in cases}
    # A name may hold dots and quotes, and may be typed in quotes.
    spellings = {spelling: name for name in by_name for spelling in (name, f'"{name}"', f"'{name}'")}
    if key in spellings:
        by_name[spellings[key]] = _read_case(spellings[key], value)
    elif owners := [spelling for spelling in spellings if is_inside(key, spelling)]:
        owner = max(owners, key=len)
        inner = key.removeprefix(f"{owner}.").replace('"', "")
        by_name[spellings[owner]] = by_name[spellings[owner]].changed({inner: value})
    elif isinstance(value, Mapping) and ("." not in key or key[0] == key[-1] == '"'):
        name = key.strip("\"'")
        by_name[name] = _read_case(name, value)
    else:
        name = key.partition(".")[0].strip("\"'")
        raise InputError(f'cases.{key} cannot be set: there is no case "{name}". {suggest(name, by_name)}')
    return list(by_name.values())


def _read_case(name: str, table: Any) -> Case:
    where = f'cases."{name}"'
    if not name.strip():
        raise InputError(f"{where} needs a name, which is its label in every table and figure.")
    if not isinstance(table, Mapping):
        raise InputError(
            f'{where} = {as_toml(table)} must be a table of changes, such as {{ link = "ideal" }}.'
        )
    changes: dict[str, Any] = {}
    tune = None
    between = None
    for key, value in _entries(table):
        if covers("tune", key):
            listed = value if key == "tune" else {key.removeprefix("tune."): value}
            tune = (tune or {}) | read_axes(listed, f"{where}.tune")
        elif key == "search.between":
            between = value
        elif reason := _SHARED.get(key.partition(".")[0]):
            raise InputError(f"{where} cannot set {key}. {reason}")
        elif key in changes:
            raise InputError(f"{where} sets {key} twice. Remove one.")
        else:
            changes[key] = value
    check_axes(tune or {}, f"{where}.tune")
    return Case(name, changes, tune, between)


def _entries(table: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return a case's dotted keys. `tune` stays whole, since an empty one says something."""
    entries: list[tuple[str, Any]] = []
    for key, value in table.items():
        if key == "search" and isinstance(value, Mapping):
            entries += _entries({f"search.{name}": entry for name, entry in value.items()})
        elif covers("tune", key.removeprefix("search.")):
            entries.append((key.removeprefix("search."), value))
        else:
            entries += flatten({key: value}, whole=SAMPLES)
    return entries
