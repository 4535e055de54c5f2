"""The settings that a point lost because a sweep or an override replaced their table whole."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from airfed.core.component import Component, Surroundings
from airfed.experiments.experiment import Experiment
from airfed.plugins.plugin import Plugin, unwrap


@dataclass(frozen=True)
class Replacement:
    key: str
    former: Any
    """What stood at the key before."""


@dataclass(frozen=True)
class _Part:
    """A part of a point, both as it was given and as it was validated."""

    key: str
    given: Any
    validated: Any

    def at(self, name: str) -> "_Part":
        key = f"{self.key}.{name}" if self.key else name
        if isinstance(self.validated, tuple) and isinstance(self.given, list) and name.isdecimal():
            index = int(name)
            if index < len(self.given) == len(self.validated):
                return _Part(key, self.given[index], self.validated[index])
        component = unwrap(self.validated)
        validated = dict(component).get(name) if isinstance(component, Component) else None
        return _Part(key, _as_table(self.given).get(name), validated)


def dropped_keys(
    replacement: Replacement, settings: Mapping[str, Any], experiment: Experiment, surroundings: Surroundings
) -> Iterator[str]:
    """Yield the keys of a replaced table that the point has, but now holds at another value."""
    part = _Part("", settings, experiment)
    for name in replacement.key.split("."):
        part = part.at(name)
    if isinstance(part.validated, Component | Plugin):
        yield from _dropped(replacement.former, part, surroundings)


def _dropped(former: Any, part: _Part, surroundings: Surroundings) -> Iterator[str]:
    former_table = _as_table(former)
    given_table = _as_table(part.given)
    component = unwrap(part.validated)
    for name, value in former_table.items():
        inner = part.at(name)
        if isinstance(inner.validated, Component | Plugin):
            yield from _dropped(value, inner, surroundings)
        elif name in given_table:
            continue
        elif isinstance(component, Component) and name in type(component).model_fields:
            if not _holds(component, name, value, surroundings):
                yield inner.key
        elif isinstance(part.validated, Plugin) and former_table.get("kind") == given_table.get("kind"):
            # The user's code took this key before, and its default is not known here.
            yield inner.key


def _as_table(given: Any) -> Mapping[str, Any]:
    """Return the keys that were written for a component, in whichever way it was given."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return given
    if isinstance(given, Component):
        return {name: value for name, value in given if name == "kind" or name in given.model_fields_set}
    return {"kind": given}


def _holds(component: Component, name: str, value: Any, surroundings: Surroundings) -> bool:
    """Tell whether a setting has a value, which may be written in another way, such as in another unit."""
    try:
        validated = _validator(type(component), name).validate_python(value, context=surroundings)
        return bool(validated == getattr(component, name))
    except Exception:
        # The value was never used, so nothing about it may stop the experiment. A plug-in's own types and
        # validators can raise any error.
        return False


@functools.lru_cache(maxsize=256)
def _validator(cls: type[Component], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(cls.model_fields[name].rebuild_annotation())
