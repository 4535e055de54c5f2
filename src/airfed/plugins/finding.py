"""From `module:attribute` to the object that it names."""

import contextlib
import functools
import importlib
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from airfed.core.component import ValidationContext
from airfed.core.errors import SettingError, suggest
from airfed.core.streams import seeded
from airfed.core.text import as_toml, name_of
from airfed.plugins import libraries, opened_files, sources
from airfed.plugins.blame import blaming
from airfed.plugins.sources import SourceFiles

_REFERENCE = re.compile(r"(?P<module>\w+(?:\.\w+)*):(?P<attribute>\w+(?:\.\w+)*)")

_first_seen: dict[str, SourceFiles] = {}
"""The sources of each module on the search path, as this process first imported them."""


@dataclass(frozen=True)
class FoundPlugin:
    """What the user gave as a `kind`."""

    kind: str
    given: Any
    """A function, a class or an object."""
    module: str
    files: SourceFiles = ()
    """The module's source and what it imports of the user's. An object from Python has none."""
    installed: bool = False


def find(kind: Any, context: ValidationContext) -> FoundPlugin:
    if not isinstance(kind, str):
        inner = kind.func if isinstance(kind, functools.partial) else kind
        return FoundPlugin(name_of(kind), kind, getattr(inner, "__module__", None) or type(inner).__module__)
    match = _REFERENCE.fullmatch(kind)
    if not match or match["module"].endswith(".py"):
        reason = 'must read "module:attribute", with dots for folders and no ".py", as in "mine:Rule".'
        raise _refusal(kind, reason)
    name = match["module"]
    opened_files.listen()
    with blaming(kind), contextlib.chdir(context.folder):
        if name not in context.sources:
            context.sources[name] = _prepare_import(kind, name, context.folder)
        files, installed = context.sources[name]
        with seeded(0):
            module = importlib.import_module(name)
    return FoundPlugin(kind, _attribute(kind, module, match["attribute"]), name, files, installed)


def _prepare_import(kind: str, name: str, folder: Path) -> tuple[SourceFiles, bool]:
    """Make an import of `name` run today's source. Return that source, and whether it is installed."""
    if beside := sources.file_of(name, folder):
        if libraries.is_library(name):
            raise _refusal(kind, f"names {beside}, but a library has the same name. Rename the file.")
        files = sources.gather(name, folder, libraries.is_library)
        sources.activate(files)
        return files, False
    home = home_on_search_path(name)
    if home is None:
        near = [file.stem for file in folder.glob("*.py")]
        advice = suggest(name, near) if near else ""
        raise _refusal(kind, f"needs {name}.py in {folder}. {advice}".strip())
    if libraries.is_foundation(name):
        return (), True
    installed = libraries.is_among_libraries(sources.file_of(name, home) or home)
    if installed:
        files = sources.gather(
            name, home, lambda other: libraries.package_of(other) != libraries.package_of(name)
        )
    else:
        files = sources.gather(name, home, libraries.is_library)
    # The user's script may share this module with us, so it is imported anew only after an edit.
    if _first_seen.setdefault(name, files) != files:
        sources.activate(files)
    return files, installed


def home_on_search_path(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        return None
    if spec is None or spec.origin is None:
        return None
    depth = name.count(".") + bool(spec.submodule_search_locations)
    return Path(spec.origin).absolute().parents[depth]


def _attribute(kind: str, module: ModuleType, dotted: str) -> Any:
    owner: Any = module
    for part in dotted.split("."):
        if not hasattr(owner, part):
            public = [other for other in dir(owner) if not other.startswith("_")]
            raise _refusal(kind, f'is not in {module.__name__}: it has no "{part}". {suggest(part, public)}')
        owner = getattr(owner, part)
    return owner


def _refusal(kind: str, reason: str) -> SettingError:
    return SettingError("kind", f"= {as_toml(kind)} {reason}")
