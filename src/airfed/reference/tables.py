"""Every table that an experiment file can hold, with its settings, found from the top level down."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo

from airfed.core.component import Component
from airfed.core.kinds import Kinds
from airfed.core.text import as_data
from airfed.experiments.experiment import Experiment
from airfed.experiments.figures import FigureSettings
from airfed.experiments.search import SearchSettings
from airfed.reference import docstrings
from airfed.reference.values import Values, listed, values_of

TOP_LEVEL = "experiment"


@dataclass(frozen=True)
class Setting:
    name: str
    values: Values
    meaning: str
    origin: type | None = None
    """The class that brings it in. Kinds share a setting by inheriting it from there."""
    default: Any = None
    """As it would be typed. It is None where the setting is required, or not set unless it is given."""
    is_required: bool = False


_BESIDE_ONE_RUN = (
    Setting(
        "sweep",
        Values("a table", "tables"),
        'Lists of values by dotted key, such as `"link.channel.ports" = [1, 10]`. Every combination is run.',
    ),
    Setting(
        "cases",
        Values("a table", "tables"),
        "Named sets of changes to the rest of the file, such as one for each scheme that is compared. "
        "The names label the tables and figures.",
    ),
    Setting("search", Values("a table", "tables", holds=SearchSettings), docstrings.summary(SearchSettings)),
    Setting(
        "figure",
        Values("a list of tables", "lists of tables", holds=FigureSettings, is_list=True),
        docstrings.summary(FigureSettings),
    ),
)
"""These are taken out of a file before its runs are validated, so `Experiment` has no field for them."""


def settings_of(cls: type[Component]) -> list[Setting]:
    """Return the required settings, then the class's own, then the inherited. A class's name is none."""
    fields = cls.model_fields.items()
    settings = [
        _setting(cls, name, field) for name, field in fields if name != "kind" or cls is FigureSettings
    ]
    return sorted(settings, key=lambda setting: (not setting.is_required, cls.__mro__.index(setting.origin)))


def _setting(cls: type[Component], name: str, field: FieldInfo) -> Setting:
    return Setting(
        name,
        values_of(field),
        docstrings.meaning(cls, name),
        origin=docstrings.declarers(cls, name)[-1],
        default=None if field.is_required() else _as_typed(field.get_default(call_default_factory=True)),
        is_required=field.is_required(),
    )


def _as_typed(default: Any) -> Any:
    if not isinstance(default, Component):
        return as_data(default)
    changed = {name for name, _ in default if name == "kind" or not default.is_default(name)}
    table = default.model_dump(mode="json", include=changed)
    return table["kind"] if table.keys() == {"kind"} else table


@dataclass(frozen=True)
class TablePlace:
    """Where a table stands in an experiment file."""

    key: str
    """Dotted, and empty at the top level."""
    kinds: Kinds | None = None
    """What may fill it, if that is chosen by a `kind`."""
    is_list: bool = False
    condition: str = ""
    """A sentence, if only some kinds of the table above have it."""

    @property
    def name(self) -> str:
        return self.key or TOP_LEVEL

    @property
    def header(self) -> str:
        if not self.key:
            return ""
        return f"[[{self.key}]]" if self.is_list else f"[{self.key}]"

    def key_of(self, setting: str) -> str:
        return f"{self.key}.{setting}" if self.key else setting


@dataclass(frozen=True)
class SettingsTable:
    """A settings class at one place."""

    place: TablePlace
    cls: type[Component]
    kind: str | None = None

    @property
    def name(self) -> str:
        return self.kind or self.place.name

    @functools.cached_property
    def settings(self) -> list[Setting]:
        return [*settings_of(self.cls), *(_BESIDE_ONE_RUN if self.cls is Experiment else ())]


@functools.cache
def all_tables() -> tuple[SettingsTable, ...]:
    return tuple(_with_those_below([SettingsTable(TablePlace(""), Experiment)]))


def _with_those_below(siblings: list[SettingsTable]) -> Iterator[SettingsTable]:
    """Yield the tables that may fill one place, and then all that they can hold."""
    yield from siblings
    holders: dict[tuple[str, Any, bool], list[SettingsTable]] = {}
    for table in siblings:
        for setting in table.settings:
            holders.setdefault((setting.name, setting.values.holds, setting.values.is_list), []).append(table)
    for (name, holds, is_list), owners in holders.items():
        key = owners[0].place.key_of(name)
        condition = _condition(owners, siblings)
        if isinstance(holds, Kinds):
            place = TablePlace(key, holds, is_list, condition)
            kinds = holds.classes
            yield from _with_those_below([SettingsTable(place, cls, kind) for kind, cls in kinds.items()])
        elif holds:
            yield from _with_those_below([SettingsTable(TablePlace(key, None, is_list, condition), holds)])


def _condition(owners: list[SettingsTable], siblings: list[SettingsTable]) -> str:
    others = [table for table in siblings if table not in owners]
    if not others:
        return ""
    kind_key = owners[0].place.key_of("kind")
    if len(others) < len(owners):
        return f"Every `{kind_key}` has this table, except {_names(others)}."
    return f"This table belongs to the `{kind_key}` {_names(owners)}."


def _names(tables: list[SettingsTable]) -> str:
    return listed((f"`{table.name}`" for table in tables), "and")
