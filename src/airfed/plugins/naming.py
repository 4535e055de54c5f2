"""What names a plug-in's runs: its code and its values."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airfed.core.component import Component, Surroundings
from airfed.core.digests import digest_of_json
from airfed.core.streams import seeded
from airfed.plugins import libraries
from airfed.plugins.code import bare_source
from airfed.plugins.finding import Found
from airfed.plugins.former_names import FormerDigest

_READS_THE_ENVIRONMENT = re.compile(r"\b(environ|getenv|argv|argparse)\b")


@dataclass(frozen=True)
class Name:
    digest: str
    words: frozenset[str]
    """The names and texts in the code that the plug-in can reach."""
    own_modules: tuple[str, ...]
    """The modules of that code which are not installed, so that a worker may lack them."""
    read_files: bool
    """Whether the content of a file that a setting names went into it."""
    opaque: str | None
    """The type of a value whose content cannot be seen. If there is one, no other command has this digest."""


def name_plugin(found: Found, settings: Mapping[str, Any], built: object, surroundings: Surroundings) -> Name:
    """Name a plug-in by its source files, by what the user gave, and by what that has `built`."""
    from airfed.plugins.outline import Outliner

    outliner = Outliner(libraries.package_of(found.module))
    parts: list[Any] = [(file.module, bare_source(file.text)) for file in found.files]
    # Seeded, since a plug-in may hold a method of a global generator.
    with seeded(0):
        # A component holds its own class and settings, in SI units and without the defaults.
        if not isinstance(built, Component):
            parts.append(outliner.outline([found.given, _changed(found.given, settings)]))
        given_objects = [id(one) for one in outliner.opaque]
        parts.append(outliner.outline(built))
    opaque = None
    if outliner.opaque:
        opaque = type(outliner.opaque[0]).__name__
        # The seeds of this command still form one series, and its unlike objects do not.
        given_objects += [id(found.given), *(id(value) for value in settings.values() if _is_object(value))]
        parts += [surroundings.token, given_objects]
    own_modules = sorted(module for module in outliner.modules if not libraries.is_library(module))
    return Name(
        digest_of_json(parts), frozenset(outliner.words), tuple(own_modules), outliner.read_files, opaque
    )


def _is_object(value: object) -> bool:
    """Tables and lists are copied for each point of a sweep, so their ids say nothing."""
    return not isinstance(value, dict | list | str | int | float)


def _changed(given: Callable[..., Any], settings: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return the settings that are not at their default, in one order."""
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


@dataclass(frozen=True)
class FormerName:
    """What release 0.1.0 called a plug-in."""

    digest: str
    is_sound: bool
    """Whether a run of that name is sure to be this plug-in's."""
    blind: bool = False

    @classmethod
    def before_building(cls, found: Found, settings: Mapping[str, Any]) -> "FormerName":
        """Only a plug-in file's whole source went into its name."""
        if not found.files and not found.installed:
            return cls(FormerDigest(found.given, settings).digest, is_sound=False)
        files = [] if found.installed else [(file.module, file.text) for file in found.files]
        former = FormerDigest(files, found.given, settings)
        return cls(former.digest, not found.installed, former.blind)

    def with_state(self, state: object) -> "FormerName":
        former = FormerDigest(self.digest, state)
        return FormerName(former.digest, self.is_sound, self.blind or former.blind)


def source_explains_all(found: Found, name: Name, opened: Sequence[str]) -> bool:
    """Tell whether a plug-in follows from its source files and settings alone.

    Release 0.1.0 saw those whole. It saw only in part what came from other modules, files or the environment.
    """
    reads_files = bool(opened) or name.read_files
    reads_environment = any(_READS_THE_ENVIRONMENT.search(bare_source(file.text)) for file in found.files)
    uses_other_modules = not set(name.own_modules) <= {file.module for file in found.files}
    return not (reads_files or reads_environment or uses_other_modules)


def fingerprint(target: object) -> str:
    """Return a digest that changes with the state of a plug-in's object, and of the globals that it uses."""
    from airfed.plugins.outline import Outliner

    with seeded(0):
        return digest_of_json(Outliner(own_package="").outline(target))
