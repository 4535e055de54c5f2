"""The pages on the tables of an experiment file."""

import collections
import functools
from collections.abc import Iterator

from airfed.core.text import as_toml
from airfed.reference import docstrings
from airfed.reference.tables import Setting, SettingsTable, TablePlace, all_tables, settings_of
from airfed.reference.values import listed
from airfed.schemes.allocators import BAND_ALLOCATORS
from airfed.schemes.swarm import SwarmLink
from manual import markup

_RADIO_HEADING = "The radio's settings"
_SHARED_FROM = 4
"""A setting that so many kinds inherit stands once, and not under each of them."""
_COLUMNS = ("Setting", "Default", "Meaning")
_ON_THE_CHANNEL = ("channel", "port_rule", "path_loss", "sounding", "server", "surface")

_INTRODUCTIONS = {
    "experiment.md": (
        "Experiment settings",
        "The top level of an experiment file, the training, the models, and the tables for searches and "
        "figures. [Experiments](../experiments.md) explains how such a file is written.",
    ),
    "data.md": (
        "Data settings",
        "The data sets, and the ways to share one among the devices. [Data](../data.md) shows how to bring "
        "your own.",
    ),
    "links.md": (
        "Link settings",
        "The links that carry updates to the server, the radio that they share, and the ways to send less. "
        "[Schemes](../schemes.md) and [Scheduling](../scheduling.md) explain the models.",
    ),
    "channels.md": (
        "Channel settings",
        "The fading, the choice of ports, the path loss, the sounding and the server's antennas. What a "
        "device knows of its channel is among [the radio's settings](links.md#the-radios-settings). "
        "[Channels](../channels.md), [Time](../time.md) and [Arrays](../arrays.md) explain the models.",
    ),
    "swarm.md": (
        "Swarm settings",
        "The link of a swarm of UAVs, and its tables. [Swarm](../swarm.md) explains the model.",
    ),
}
_HOW_TO_READ = (
    'A quantity is written as a string with its unit, such as `"-5 dBm"`. Where the default is blank, the '
    "setting is optional. In a terminal, `airfed list KIND` shows the same for one kind or table."
)


def pages() -> dict[str, list[str]]:
    blocks = {
        name: [f"# {title}", markup.wrapped(text), markup.wrapped(_HOW_TO_READ)]
        for name, (title, text) in _INTRODUCTIONS.items()
    }
    for table in all_tables():
        if table is not _first_with(table.cls):
            continue
        if table.kind and table is _siblings(table.place)[0]:
            blocks[_page(table)] += _role(table.place)
        blocks[_page(table)] += _section(table)
    return blocks


def _address_of(cls: type) -> str | None:
    """Return the page and anchor of a class's settings, if it has a section."""
    table = _first_with(cls)
    return table and f"{_page(table)}#{markup.anchor(_heading(table))}"


def _first_with(cls: type) -> SettingsTable | None:
    """A class that serves at several places stands at the first."""
    return next((table for table in all_tables() if table.cls is cls), None)


def _siblings(place: TablePlace) -> list[SettingsTable]:
    return [table for table in all_tables() if table.place == place]


def _page(table: SettingsTable) -> str:
    top, _, rest = table.place.key.partition(".")
    below_link = rest.partition(".")[0]
    if top != "link":
        return "data.md" if top == "data" else "experiment.md"
    is_shared = below_link == "processor" or table.place.kinds is BAND_ALLOCATORS
    if table.cls is SwarmLink or (below_link in SwarmLink.model_fields and not is_shared):
        return "swarm.md"
    return "channels.md" if below_link in _ON_THE_CHANNEL else "links.md"


def _heading(table: SettingsTable) -> str:
    if table.place.kinds:
        return f"{table.place.kinds.role.capitalize()} `{table.kind}`"
    return f"`{table.place.header}`" if table.place.key else "The top level"


def _role(place: TablePlace) -> Iterator[str]:
    assert place.kinds
    yield f"## `{place.header}`"
    own = "It may also name [your own](../extend.md)." if place.kinds.plugin else ""
    yield markup.wrapped(f"Its `kind` chooses the {place.kinds.role}. {own} {place.condition}")
    kinds = _siblings(place)
    rows = (
        (f"[`{one.kind}`]({_address_of(one.cls)})", markup.escaped(docstrings.summary(one.cls)))
        for one in kinds
    )
    yield markup.table(["Kind", "What it is"], rows)
    groups = _shared(place)
    if groups:
        yield f"### {_shared_heading(place)}"
    for names, settings in groups.items():
        yield markup.wrapped(f"The kinds {listed((f'`{name}`' for name in names), 'and')} take these:")
        yield markup.table(_COLUMNS, (_row(setting, _meaning(setting, place)) for setting in settings))


def _shared_heading(place: TablePlace) -> str:
    assert place.kinds
    return _RADIO_HEADING if place.key == "link" else f"Settings of several {place.kinds.role}s"


@functools.cache
def _shared(place: TablePlace) -> dict[tuple[str, ...], list[Setting]]:
    """Return the settings that many kinds inherit, as their base classes have them, by those kinds."""
    heirs = collections.defaultdict(list)
    for table in _siblings(place):
        for setting in table.settings:
            heirs[setting.origin, setting.name].append(table.name)
    groups = collections.defaultdict(list)
    for (origin, name), kinds in heirs.items():
        if len(kinds) >= _SHARED_FROM:
            groups[tuple(kinds)] += [setting for setting in settings_of(origin) if setting.name == name]
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def _section(table: SettingsTable) -> Iterator[str]:
    stands_under_its_role = table.kind and _page(table) == _page(_siblings(table.place)[0])
    yield f"{'###' if stands_under_its_role else '##'} {_heading(table)}"
    yield from markup.prose(docstrings.description(table.cls))
    if not table.kind:
        yield markup.wrapped(f"{table.place.condition} {_other_places(table)}")
    groups = _shared(table.place).items()
    inherited = [setting for kinds, settings in groups if table.name in kinds for setting in settings]
    own = [setting for setting in table.settings if setting not in inherited]
    if inherited:
        yield markup.wrapped(_inheritance(table, inherited, has_own=bool(own)))
    elif not own:
        yield "It has no settings."
    if own:
        yield markup.table(_COLUMNS, (_row(setting, _own_meaning(setting, table)) for setting in own))


def _inheritance(table: SettingsTable, inherited: list[Setting], *, has_own: bool) -> str:
    heading = _shared_heading(table.place)
    words = heading.lower() if heading == _RADIO_HEADING else "the shared settings"
    lacks_the_radio = heading == _RADIO_HEADING and "max_power" not in [one.name for one in inherited]
    if len(inherited) <= 2 or lacks_the_radio:
        words = listed((f"`{setting.name}`" for setting in inherited), "and")
    rest = ", with these added or changed:" if has_own else "."
    return f"It takes [{words}](#{markup.anchor(heading)}){rest}"


def _other_places(table: SettingsTable) -> str:
    headers = [*dict.fromkeys(f"`{other.place.header}`" for other in all_tables() if other.cls is table.cls)]
    return f"The same settings serve in {listed(headers[1:], 'and')}." if headers[1:] else ""


def _row(setting: Setting, meaning: str) -> tuple[str, str, str]:
    return f"`{setting.name}`", _default(setting), meaning


def _own_meaning(setting: Setting, table: SettingsTable) -> str:
    """Where several kinds change a shared setting in one way, the first of them explains it."""
    shared = [one.name for settings in _shared(table.place).values() for one in settings]
    first = next(sibling for sibling in _siblings(table.place) if setting in sibling.settings)
    if setting.name in shared and first is not table:
        return f"As for [`{first.name}`]({_address_of(first.cls)})."
    return _meaning(setting, table.place)


def _default(setting: Setting) -> str:
    if setting.is_required:
        return "required"
    return "" if setting.default in (None, {}) else f"`{as_toml(setting.default)}`"


def _meaning(setting: Setting, place: TablePlace) -> str:
    meaning = markup.escaped(setting.meaning)
    takes = markup.escaped(setting.values.one)
    if setting.values.holds:
        at_the_key = (table for table in all_tables() if table.place.key == place.key_of(setting.name))
        below = next(table for table in at_the_key if setting.values.holds in (table.place.kinds, table.cls))
        if below.place.kinds:
            address = f"{_page(below)}#{markup.anchor(below.place.header)}"
            takes = f"[a kind of {below.place.kinds.role}]({address})"
        else:
            takes = f"[{takes}]({_address_of(below.cls)})"
    return f"{meaning} *Takes {takes}.*" if takes else meaning
