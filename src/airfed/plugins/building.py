"""From what the user gave to a named plug-in."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from airfed.core.component import Component, ValidationContext
from airfed.core.errors import SettingError, SettingOfBuiltObject, UnknownSetting, suggest
from airfed.core.streams import seeded
from airfed.plugins.blame import blaming
from airfed.plugins.finding import find
from airfed.plugins.naming import name_plugin
from airfed.plugins.plugin import Plugin, SomePlugin


def call(kind: str, function: Callable[..., Any], settings: Mapping[str, Any], folder: Path) -> Any:
    """Call the user's function in the experiment's folder, if this machine has it."""
    with blaming(kind), contextlib.chdir(folder if folder.is_dir() else "."):
        return function(**_own(dict(settings)))


def _own(value: Any) -> Any:
    """A function may change its lists and tables, as by `widths.pop()`, and must get them whole again."""
    if type(value) is dict:
        return {key: _own(inner) for key, inner in value.items()}
    return list(map(_own, value)) if type(value) is list else value


class Draft:
    """A plug-in in the making."""

    def __init__(self, kind: Any, settings: Mapping[str, Any], context: ValidationContext) -> None:
        self._found = find(kind, context)
        self._context = context
        self.kind = self._found.kind
        self.given = self._found.given
        self.settings = dict(settings)

    def check_settings(self, arguments: int = 0) -> None:
        """Refuse missing keys, and those that the function does not take after its `arguments`."""
        signature = inspect.signature(self.given)
        parameters = list(signature.parameters.values())[arguments:]
        names = [parameter.name for parameter in parameters]
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
        for key in self.settings:
            if key not in names and not takes_any:
                raise UnknownSetting(key, f'is not a setting of "{self.kind}". {suggest(key, names)}')
        try:
            signature.bind(*range(arguments), **self.settings)
        except TypeError as error:
            raise self.refusal(f"cannot be called with the other keys of its table: {error}.") from error

    def refuse_settings(self) -> None:
        for key in self.settings:
            raise SettingOfBuiltObject(
                key, f'has no effect, since "{self.kind}" is an object and is built already.'
            )

    def refusal(self, reason: str) -> SettingError:
        return SettingError("kind", f'= "{self.kind}" {reason}')

    def construct(self) -> Any:
        """Return what the user's class or function makes of the settings."""
        # What a constructor draws must be the same each time, or its runs would never be resumed.
        with seeded(0):
            if isinstance(self.given, type) and issubclass(self.given, Component):
                return self.given.model_validate(self.settings, context=self._context)
            self.check_settings()
            return call(self.kind, self.given, self.settings, self._context.folder)

    def finish(self, cls: type[SomePlugin], target: object, built: object = None) -> SomePlugin:
        """Return the plug-in around `target`, named with all that was `built`."""
        name = name_plugin(self._found, self.settings, built, self._context)
        files = () if self._found.installed else self._found.files
        return cls(self.kind, self.settings, target, self._context.folder, files, name)


@dataclass(frozen=True)
class WithMethod:
    """Makes plug-ins of objects that have `method`."""

    method: str
    arguments: int | None = None
    """If given, a function of so many arguments may stand for the method."""
    adapter: type[Plugin] = Plugin
    """It gives the object the whole interface of its role, and checks what the object returns."""
    beside: type[Component] | None = None
    """Settings that any such plug-in can have, unless it names such keys itself."""

    def __call__(self, kind: Any, settings: Mapping[str, Any], context: ValidationContext) -> Plugin:
        draft = Draft(kind, settings, context)
        offered = self.beside.model_fields if self.beside else {}
        ours = {
            key: draft.settings.pop(key) for key in settings if key in offered and not self._takes(draft, key)
        }
        plugin = self._build(draft)
        for key in offered.keys() & draft.settings.keys():
            if not (isinstance(plugin.target, Component) or _names(draft.given, key)):
                raise SettingError(
                    key,
                    f'would vanish in the **keywords of "{draft.kind}". Name the arguments that it takes.',
                )
        if not (self.beside and ours):
            return plugin
        return replace(plugin, beside=self.beside.model_validate(ours, context=context))

    def _takes(self, draft: Draft, key: str) -> bool:
        given = draft.given
        if self._is_ready(given) or not callable(given):
            return isinstance(given, Component) and key in type(given).model_fields
        if isinstance(given, type) and issubclass(given, Component):
            return key in given.model_fields
        # A function that builds the object may pass its **keywords on to a built-in class.
        is_factory = not isinstance(given, type) and open_arguments(given, draft.settings) != self.arguments
        parameters = inspect.signature(given).parameters.values()
        return _names(given, key) or (is_factory and any(one.kind == one.VAR_KEYWORD for one in parameters))

    def _build(self, draft: Draft) -> Plugin:
        given, settings = draft.given, draft.settings
        if self._is_ready(given):
            draft.refuse_settings()
            target = built = given
        elif self.arguments and open_arguments(given, settings) == self.arguments:
            draft.check_settings(self.arguments)
            target = SimpleNamespace(**{self.method: functools.partial(given, **settings)})
            built = None
        else:
            target = built = draft.construct() if callable(given) else given
        if not self._is_ready(target):
            raise draft.refusal(f"must give an object with a method `{self.method}`.")
        return draft.finish(self.adapter, target, built)

    def _is_ready(self, candidate: object) -> bool:
        return not isinstance(candidate, type) and callable(getattr(candidate, self.method, None))


def _names(given: Callable[..., Any], key: str) -> bool:
    return key in inspect.signature(given).parameters


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # PyTorch's compiled functions tell none.
        return []


def open_arguments(given: object, settings: Container[str]) -> int:
    """Count the positional arguments of a function that the settings leave open."""
    if isinstance(given, type) or not callable(given):
        return 0
    positional = [one for one in parameters_of(given) if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return sum(one.default is one.empty and one.name not in settings for one in positional)
