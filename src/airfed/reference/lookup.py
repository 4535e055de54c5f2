"""What a name after `airfed list` stands for."""

import re
from dataclasses import dataclass

from airfed.core.errors import InputError, suggest
from airfed.papers import bundled, reproductions
from airfed.reference.tables import SettingsTable, TablePlace, all_tables


@dataclass(frozen=True)
class Matches:
    roles: dict[TablePlace, list[SettingsTable]]
    """The places whose kinds are asked for."""
    tables: list[SettingsTable]
    """Those whose settings are asked for."""


def look_up(name: str) -> Matches:
    """Return all that has this name: kinds, roles, and tables that have no kind."""
    if not isinstance(name, str):
        raise InputError(f'kind = {name!r} must be a name, such as "jakes", "channel" or "training".')
    wanted = _plain(name)
    found = Matches({}, [])
    for table in all_tables():
        names_the_place = wanted in map(_plain, _names_of(table.place))
        if table.kind and names_the_place:
            found.roles.setdefault(table.place, []).append(table)
        elif names_the_place or wanted == _plain(table.name):
            found.tables.append(table)
    if not (found.roles or found.tables):
        raise InputError(f'"{name}" {_why_unknown(name)}')
    return found


def _plain(name: str) -> str:
    """Let "port rule", "port-rule" and "[link.port_rule]" be typed as they are read."""
    return re.sub(r"[ _]", "-", name.strip("[] ").lower())


def _names_of(place: TablePlace) -> list[str]:
    """Return its key, the last parts of its key, and its role."""
    parts = place.name.split(".")
    names = [".".join(parts[start:]) for start in range(len(parts))]
    return [*names, place.kinds.role] if place.kinds else names


def _why_unknown(name: str) -> str:
    if name in bundled.experiments():
        return f"is a bundled experiment. `airfed init {name}` writes a commented copy of its settings."
    if name in reproductions.STUDIES:
        return f"is a figure of a paper. `airfed reproduce {name}` draws it."
    for table in all_tables():
        for setting in table.settings:
            key = table.place.key_of(setting.name)
            if name in (setting.name, key):
                return f"is a single setting. `airfed list {table.name}` shows {key} among the others."
    names = {known for table in all_tables() for known in (table.name, *_names_of(table.place))}
    advice = suggest(name, names)
    # Without a near name, the advice lists them all, which is over a hundred.
    if advice == suggest("", names):
        advice = "`airfed list` names the kinds, and `airfed list experiment` leads to every table."
    return f"is not a kind, a role or a table of settings. {advice}"
