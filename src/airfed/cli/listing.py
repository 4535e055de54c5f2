"""The text of `airfed list KIND`."""

import shutil
import textwrap
from collections.abc import Iterator

from airfed.core.text import as_toml
from airfed.reference import docstrings
from airfed.reference.lookup import look_up
from airfed.reference.tables import Setting, SettingsTable, TablePlace

_WIDEST = 100
"""Longer lines of prose are hard to follow."""
_STEP = " " * 4


def listing(name: str) -> str:
    found = look_up(name)
    parts = [_kinds(place, tables) for place, tables in found.roles.items()]
    parts += [_settings(table) for table in found.tables]
    return "\n\n\n".join("\n\n".join(paragraphs) for paragraphs in parts)


def _kinds(place: TablePlace, tables: list[SettingsTable]) -> Iterator[str]:
    assert place.kinds
    yield _title(f"Kinds of {place.kinds.role}")
    yield from _where(place, "KIND")
    yield "\n".join(f"{table.name}\n{_wrapped(docstrings.summary(table.cls), _STEP)}" for table in tables)
    own = ' A kind of your own is written "module:attribute".' if place.kinds.plugin else ""
    yield _wrapped(f"`airfed list KIND` shows the settings of each.{own}")


def _settings(table: SettingsTable) -> Iterator[str]:
    kinds = table.place.kinds
    yield _title(f"{table.name} ({kinds.role})" if kinds else table.name)
    for paragraph in docstrings.description(table.cls).split("\n\n"):
        is_laid_out = paragraph.startswith((" ", "- "))
        yield paragraph if is_laid_out else _wrapped(docstrings.one_line(paragraph))
    yield from _where(table.place, table.kind)
    yield "Its settings, with their defaults:" if table.settings else "It has no settings."
    for setting in table.settings:
        yield "\n".join(_setting(setting, table.place))


def _where(place: TablePlace, kind: str | None) -> Iterator[str]:
    if not place.key:
        yield _wrapped(
            "This is the top level of an experiment file. Write its numbers above the first table."
        )
        return
    yield _wrapped(f"{place.condition} In an experiment file:".lstrip())
    lines = [place.header, f'kind = "{kind}"'] if kind else [place.header]
    yield textwrap.indent("\n".join(lines), _STEP)


def _setting(setting: Setting, place: TablePlace) -> Iterator[str]:
    if setting.default in (None, {}):
        state = "required" if setting.is_required else "optional"
        yield f"{setting.name} ({state})"
    else:
        yield f"{setting.name} = {as_toml(setting.default)}"
    yield _wrapped(setting.meaning, _STEP)
    if setting.values.one:
        yield _wrapped(f"Takes {setting.values.one}.", _STEP)
    if setting.values.holds:
        yield f"{_STEP}More: airfed list {place.key_of(setting.name)}"


def _title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}"


def _wrapped(text: str, indent: str = "") -> str:
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    return textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
