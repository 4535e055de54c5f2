"""What names a plug-in's runs: its code and its values."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from airfed.core.component import Component, ValidationContext
from airfed.core.digests import digest_of_json
from airfed.core.kinds import BUILT_IN_CLASSES
from airfed.core.streams import seeded
from airfed.plugins import libraries
from airfed.plugins.code import bare_source
from airfed.plugins.finding import FoundPlugin


@dataclass(frozen=True)
class Naming:
    digest: str
    own_modules: tuple[str, ...]
    """The modules of the plug-in's code which are not installed, so that a worker may lack them."""
    opaque: str | None
    """The type of a value whose content cannot be seen. If there is one, no other command has this digest."""


def name_plugin(
    found: FoundPlugin, settings: Mapping[str, Any], built: object, context: ValidationContext
) -> Naming:
    """Name a plug-in by its source files, by what the user gave, and by what that has `built`."""
    from airfed.plugins.hashing import CodeHasher

    hasher = CodeHasher(libraries.package_of(found.module))
    parts: list[Any] = [(file.module, bare_source(file.text)) for file in found.files]
    # Seeded, since a plug-in may hold a method of a global generator.
    with seeded(0):
        # A component holds its own class and settings, in SI units.
        if not isinstance(built, Component):
            parts += hasher.outline([found.given, _changed(found.given, settings)])
        given_objects = [id(one) for one in hasher.opaque]
        parts += hasher.outline(built)
    if "airfed" in hasher.modules and hasher.names & BUILT_IN_CLASSES:
        # Its code may make a built-in part as it runs, with the defaults of this release.
        parts.append(metadata.version("airfed"))
    opaque = None
    if hasher.opaque:
        opaque = type(hasher.opaque[0]).__name__
        # The seeds of this command still form one series, and its differing objects do not.
        given_objects += [id(found.given), *(id(value) for value in settings.values() if _is_object(value))]
        parts += [context.token, given_objects]
    own_modules = sorted(module for module in hasher.modules if not libraries.is_library(module))
    return Naming(digest_of_json(parts), tuple(own_modules), opaque)


def _is_object(value: object) -> bool:
    """Tables and lists are copied for each point of a sweep, so their ids say nothing."""
    return not isinstance(value, dict | list | str | int | float)


def _changed(given: Callable[..., Any], settings: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return the settings that are not at their default, which is part of the function's code."""
    parameters = inspect.signature(given).parameters if settings else {}
    changed = []
    for key, value in sorted(settings.items()):
        default = parameters[key].default if key in parameters else None
        is_default = (
            isinstance(value, str | int | float) and type(value) is type(default) and value == default
        )
        if not is_default:
            changed.append((key, value))
    return changed


def fingerprint(target: object) -> str:
    """Return a digest that changes with the state of a plug-in's object, and of the globals that it uses."""
    from airfed.plugins.hashing import CodeHasher

    with seeded(0):
        return digest_of_json(CodeHasher(own_package="").outline(target))
