"""What a command was given: its experiment and the user's code, as they were when it ran."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import tomlkit
from pydantic import Field

from airfed.core.files import locate, portable
from airfed.core.text import name_of, with_texts
from airfed.data.partitions import StoredPartition
from airfed.experiments.copying import Copier
from airfed.experiments.sweep import Sweep
from airfed.plugins import libraries, sources
from airfed.store.records import Record

LOSSLESS = "latin-1"
"""It turns any bytes into text and back, whatever encoding a source file has."""


class PlannedRun(Record):
    case: str | None
    values: dict[str, Any]
    """The swept ones."""
    seed: int
    series: str
    rounds: int


class Provenance(Record):
    """It holds no path that leads out of the experiment's folder. Each such is replaced by a short name."""

    experiment: str | dict[str, Any] = ""
    """The text of the file, or the dictionary."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    modules: dict[str, str] = Field(default_factory=dict)
    """The source of the user's plug-ins and of what they import, by file name and in `LOSSLESS`."""
    libraries: dict[str, str] = Field(default_factory=dict)
    """The versions of the installed packages that the plug-ins are, or import."""
    renamed: dict[str, str] = Field(default_factory=dict)
    """Those short names, by the path as a run's settings give it."""
    runs: Sequence[PlannedRun] = ()
    """A search lists its own."""
    objects: dict[str, str] = Field(default_factory=dict)
    """The names of Python values that no file can hold, by key. If there are any, nothing else is kept."""

    @classmethod
    def of(cls, sweep: Sweep, runs: Sequence[PlannedRun] = ()) -> Self:
        objects: dict[str, str] = {}
        table, overrides = (
            _plain(Copier().table(one), "", objects) for one in (sweep.table, sweep.overrides)
        )
        if objects:
            return cls(objects=objects)
        names = ShortNames(sweep.folder, {})
        experiment: str | dict[str, Any] = with_texts(table, names.of)
        if sweep.text is not None:
            experiment = _rewritten(sweep.text, names.of) if experiment != table else sweep.text
        found = sweep.context.sources
        own = [file for files, is_installed in found.values() if not is_installed for file in files]
        return cls(
            experiment=experiment,
            overrides=with_texts(overrides, names.of),
            modules={file.relative_path: file.text.decode(LOSSLESS) for file in own},
            libraries=_libraries(found, own),
            runs=[run.changed(values=with_texts(run.values, names.of)) for run in runs],
            renamed=names.given,
        )


class ShortNames:
    """Names each path as it would be typed if its file were in the experiment's folder."""

    def __init__(self, folder: Path, given: Mapping[str, str]) -> None:
        self._folder = folder
        self.given = dict(given)

    def of(self, text: str) -> str:
        """Any other text stays as it is."""
        if not leads_outside(text) or not (path := locate(text, self._folder)).name:
            return text
        stored = portable(path, self._folder)
        if not leads_outside(stored):
            return stored
        if stored not in self.given:
            # The name of the home folder is the user's.
            name = "data" if path == Path.home().resolve() else path.name
            is_taken = name in self.given.values() or (self._folder / name).exists()
            self.given[stored] = f"{len(self.given) + 1}-{name}" if is_taken else name
        return self.given[stored]


def leads_outside(text: str) -> bool:
    path = Path(os.path.normpath(text))
    return bool(path.root) or path.parts[:1] in (("~",), ("..",))


def _rewritten(text: str, change: Callable[[str], str]) -> str:
    """Change the texts of a TOML file, and keep its comments and its layout."""

    def visit(container: Any) -> None:
        for key, entry in list(container.items() if isinstance(container, dict) else enumerate(container)):
            if isinstance(entry, dict | list):
                visit(entry)
            elif isinstance(entry, str) and change(entry) != entry:
                container[key] = change(entry)

    document = tomlkit.parse(text)
    visit(document)
    return document.as_string()


def _plain(value: Any, key: str, objects: dict[str, str]) -> Any:
    """Return a value in TOML's types, and add to `objects` whatever has none of them."""
    if isinstance(value, StoredPartition) and all(isinstance(device, str) for device in value.shares):
        value = value.shares
    if isinstance(value, Mapping):
        return {name: _plain(entry, f"{key}.{name}".lstrip("."), objects) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        # Samples may be very many, and one is enough to tell.
        return [
            _plain(entry, key, objects) for entry in itertools.takewhile(lambda _: key not in objects, value)
        ]
    if not isinstance(value, str | int | float):
        objects[key] = "None" if value is None else name_of(value)
    return value


def _libraries(named: Iterable[str], own: Sequence[sources.SourceFile]) -> dict[str, str]:
    """Those on which airfed itself stands are recorded with each run."""
    modules = {*named, *(module for file in own for module in sources.imports(file))}
    packages = {libraries.package_of(module) for module in modules if not libraries.is_foundation(module)}
    packages -= {libraries.package_of(file.module) for file in own}
    distributions = metadata.packages_distributions() if packages else {}
    return {name: metadata.version(name) for one in sorted(packages) for name in distributions.get(one, ())}
