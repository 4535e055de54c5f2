"""What a command was given: its experiment and the user's code, as they were when it ran."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import tomlkit
from pydantic import Field

from airfed.core.digests import digest_of_json
from airfed.core.text import name_of, with_texts
from airfed.data.partitions import StoredPartition
from airfed.experiments.copying import Copier
from airfed.experiments.sweep import Sweep
from airfed.plugins import shipping
from airfed.store.records import Record
from airfed.store.short_names import ShortNames

SOURCE_ENCODING = "latin-1"
"""It turns any bytes into text and back, whatever encoding a source file has."""


class PlannedRun(Record):
    values: dict[str, Any]
    """The swept ones."""
    seed: int
    series: str
    rounds: int


class Provenance(Record):
    """In the experiment and its overrides, each path that leads out of its folder has a short name."""

    experiment: str | dict[str, Any] = ""
    """The text of the file, or the dictionary."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    modules: dict[str, str] = Field(default_factory=dict)
    """The source of the user's plug-ins and of what they import, by file name."""
    libraries: dict[str, str] = Field(default_factory=dict)
    """The versions of the installed packages that the plug-ins are, or import."""
    inputs: Sequence[str] = ()
    """The files and folders that the settings name."""
    also_read: Sequence[str] = ()
    """Those that the plug-ins read while they were built."""
    typed_paths: dict[str, str] = Field(default_factory=dict)
    """The short names, by the digest of the path as it was typed."""
    stored_paths: dict[str, str] = Field(default_factory=dict)
    """The same, by the path as a run stores it."""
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
        context = sweep.context
        own = shipping.with_imports(
            file for files, is_installed in context.sources.values() if not is_installed for file in files
        )
        modules = {file.relative_path: file.text.decode(SOURCE_ENCODING) for file in own}
        names = ShortNames(sweep.folder, "".join(modules.values()))
        experiment: str | dict[str, Any] = with_texts(table, names.rename)
        if sweep.text is not None:
            experiment = _rewritten(sweep.text, names.rename) if experiment != table else sweep.text
        overrides = with_texts(overrides, names.rename)
        inputs = sorted(filter(None, map(names.of, context.paths)))
        read = (path for path in context.read_files if context.paths.isdisjoint([path, *path.parents]))
        return cls(
            experiment=experiment,
            overrides=overrides,
            modules=modules,
            libraries=shipping.library_versions(context.sources, own),
            inputs=inputs,
            # A data set may be thousands of files, so a folder stands for all in it.
            also_read=sorted({name.partition("/")[0] for name in map(names.of, read) if name}),
            typed_paths={digest_of_json(text): name for text, name in names.replaced.items()},
            stored_paths=names.by_stored_path(),
            runs=[run.changed(values=with_texts(run.values, names.rename)) for run in runs],
        )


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
