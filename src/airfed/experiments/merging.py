"""How a change is laid over the written settings: key by key, also where it picks another kind."""

import functools
import inspect
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, get_args

from airfed.core.component import Component, is_off
from airfed.core.kinds import Kinds
from airfed.experiments.dotted import assign, look_up
from airfed.experiments.experiment import Experiment


class Merger:
    """Changes `settings` in place. A new kind keeps the written keys that it has too."""

    def __init__(self, settings: dict[str, Any], refused: Container[str]) -> None:
        self.settings = settings
        self.offered: set[str] = set()
        """The written keys that went to a plug-in. Only building it tells which of them it has."""
        self._refused = refused

    def override(self, key: str, value: Any) -> None:
        """As `merge`, but an empty table returns all its keys to their defaults."""
        is_empty = isinstance(value, Mapping) and not value
        (self.set if is_empty else self.merge)(key, value)

    def merge(self, key: str, value: Any) -> None:
        table = _without_indices(key)
        if not (isinstance(value, Mapping) and table in _tables()):
            self.set(key, value)
            return
        written = look_up(self.settings, key)
        if not (isinstance(written, Mapping) or (written and _tables()[table])):
            assign(self.settings, key, {})
        for name in sorted(value, key=lambda name: name != "kind"):
            self.merge(f"{key}.{name}", value[name])

    def set(self, key: str, value: Any) -> None:
        """Anything but the name of a kind takes the place of the written value whole."""
        table = key.removesuffix(".kind")
        kinds = _tables().get(_without_indices(table))
        written = _as_table(look_up(self.settings, table))
        is_name = (isinstance(value, str | type) or inspect.isroutine(value)) and not is_off(value)
        if not (kinds and written and (is_name or key != table)):
            assign(self.settings, key, value)
            return
        if written.get("kind") != value:
            written = {name: written[name] for name in written if self._keeps(table, name, kinds, value)}
        assign(self.settings, table, written | {"kind": value})

    def _keeps(self, table: str, name: str, kinds: Kinds, kind: Any) -> bool:
        former = _built_in(kinds, look_up(self.settings, f"{table}.kind"))
        is_for_a_plugin = not former and look_up(self.settings, f"{table}.kind") is not None
        owners = [former] if former else kinds.classes.values()
        if not (is_for_a_plugin or any(name in cls.model_fields for cls in owners)):
            # It may be a typing error, which validation must see.
            return True
        if cls := _built_in(kinds, kind):
            return name in cls.model_fields
        self.offered.add(f"{table}.{name}")
        return f"{table}.{name}" not in self._refused


def _built_in(kinds: Kinds, kind: Any) -> type[Component] | None:
    return kinds.classes.get(kind) if isinstance(kind, str) else None


def _as_table(written: Any) -> dict[str, Any]:
    if isinstance(written, Component):
        return {name: value for name, value in written if name in written.model_fields_set}
    return dict(written) if isinstance(written, Mapping) else {}


def _without_indices(key: str) -> str:
    return re.sub(r"\.\d+\b", "", key)


@functools.cache
def _tables() -> dict[str, Kinds | None]:
    """Return the dotted key of each table of settings, with its kinds if it has any.

    Any other dictionary, such as a plug-in's argument or the samples of clients, is a single value.
    """
    return dict(_tables_in(Experiment, ""))


def _tables_in(annotation: Any, key: str) -> Iterator[tuple[str, Kinds | None]]:
    if isinstance(annotation, Kinds):
        for cls in annotation.classes.values():
            yield from _tables_in(cls, key)
        yield key, annotation
    elif get_args(annotation):
        for argument in get_args(annotation):
            yield from _tables_in(argument, key)
    elif isinstance(annotation, type) and issubclass(annotation, Component):
        yield key, None
        for name, setting in annotation.model_fields.items():
            yield from _tables_in(setting.rebuild_annotation(), f"{key}.{name}".removeprefix("."))
