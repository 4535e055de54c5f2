"""The user's own components, given as `module:attribute` or as Python objects."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from airfed.core.component import Component, StandIn
from airfed.core.text import as_data
from airfed.plugins import sources
from airfed.plugins.naming import Naming
from airfed.plugins.sources import SourceFiles


@dataclass(frozen=True, eq=False)
class Plugin(StandIn):
    """Stands in for the user's object, and adds what the store and the workers need to know of it."""

    kind: str
    settings: dict[str, Any]
    """The other keys of its table."""
    target: Any
    """The object that does the work. Its attributes are the plug-in's."""
    folder: Path
    files: SourceFiles
    """The source that travels to the workers."""
    naming: Naming
    beside: Component | None = None
    """Keys of its table that are airfed's, and not for the user's code."""

    @property
    def unseen(self) -> str | None:
        """The type of a value in it that cannot be looked into, so that its runs are never reused."""
        return self.naming.opaque

    def identity(self) -> dict[str, Any]:
        beside = self.beside.identity() if self.beside else {}
        return {"kind": self.kind, "source": self.naming.digest, **beside}

    def model_dump(self, **options: Any) -> dict[str, Any]:
        validated = self.target.model_dump(**options) if isinstance(self.target, Component) else {}
        if self.beside:
            validated |= self.beside.model_dump(**options, include=self.beside.model_fields_set)
        fields = type(self.target).model_fields if isinstance(self.target, Component) else {}
        table = {"kind": self.kind}
        table |= {key: value for key, value in self.settings.items() if key not in fields}
        # A subclass of a built-in component inherits a kind that is not its own.
        table |= {key: value for key, value in validated.items() if key != "kind"}
        table["source"] = self.naming.digest
        return as_data(table)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.target, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plugin) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash(self.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        # An object from Python has no files to send, so what it needs of its modules travels with it.
        modules = set() if self.files else set(self.naming.own_modules)
        # A plug-in may be nested in another, which has registered the same module.
        modules -= cloudpickle.list_registry_pickle_by_value()
        with contextlib.ExitStack() as registered:
            for module in filter(None, map(sys.modules.get, modules)):
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
            return _restore, (type(self), self.files, cloudpickle.dumps(vars(self)))


SomePlugin = TypeVar("SomePlugin", bound=Plugin)


def _restore(cls: type[Plugin], files: SourceFiles, fields: bytes) -> Plugin:
    sources.activate(files)
    return cls(**pickle.loads(fields))


def activate_sources(component: object) -> None:
    """Let plug-ins from an earlier command import their files, as they may do inside a function."""
    for plugin in plugins_in(component):
        sources.activate(plugin.files)


def unwrap(component: Any) -> Any:
    return component.target if isinstance(component, Plugin) else component


def with_settings(component: Any, **changes: Any) -> Any:
    """Return a copy of a component with other settings, which are not validated."""
    changed = unwrap(component).model_copy(update=changes)
    return replace(component, target=changed) if isinstance(component, Plugin) else changed


def planned(plugin: SomePlugin, facts: Any, method: str, role: str) -> SomePlugin:
    """Return what the user's `plan` gives, if there is one. Like the original, it must have `method`."""
    target = plugin.target.plan(facts) if hasattr(plugin.target, "plan") else plugin.target
    if not callable(getattr(target, method, None)):
        raise ValueError(f"{role.capitalize()}'s plan must return {role}, such as `self`.")
    # It stays in its adapter, which takes its source to the workers.
    return replace(plugin, target=target)


def plugins_in(component: object) -> Iterator[Plugin]:
    """Yield the plug-ins at and below a component."""
    if isinstance(component, Plugin):
        yield component
        yield from plugins_in(component.beside)
    inner = unwrap(component)
    if isinstance(inner, Component):
        for setting in vars(inner).values():
            if _may_hold_plugins(setting.__class__):
                yield from plugins_in(setting)
            elif setting.__class__ is tuple and setting and isinstance(setting[0], Component | Plugin):
                for entry in setting:
                    yield from plugins_in(entry)


@functools.lru_cache(maxsize=256)
def _may_hold_plugins(cls: type) -> bool:
    """A sweep asks this of each setting of each run, and pydantic's `isinstance` is slow."""
    return issubclass(cls, Component | Plugin)
