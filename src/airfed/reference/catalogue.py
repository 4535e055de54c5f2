"""The bundled experiments, the built-in components and their settings, as data frames."""

from typing import Any

import pandas as pd

from airfed.core.text import as_toml
from airfed.papers import bundled, reproductions
from airfed.reference import docstrings
from airfed.reference.lookup import look_up
from airfed.reference.tables import Setting, SettingsTable, all_tables
from airfed.reference.values import Values


def catalogue(kind: str | None = None) -> pd.DataFrame:
    """Return what airfed has built in, or the settings of one component. `airfed list` prints the same.

    Args:
        kind: A kind such as "jakes" gives its settings, in each role that has a kind of this name. A role
            such as "channel" gives its kinds. A table without a kind goes by its key, such as "training"
            or "link.sounding", and the top level of a file is "experiment".

    Returns:
        Without `kind`, the `role`, `name` and `description` of each bundled experiment, figure of a paper
        and component. With it, a row for each setting: the `role` and `name` of its component, its dotted
        `key`, the `values` and `units` that it takes, whether it is `required`, its `default` as it would
        be typed or else None, and its `meaning`. A component's first row is its `kind`, and a role has
        only those rows.

    Raises:
        InputError: Nothing has that name.

    Example:
        >>> import airfed
        >>> airfed.catalogue().query("role == 'schedule'")["name"].tolist()
        ['constant', 'step', 'cosine']
        >>> settings = airfed.catalogue("over-the-air").set_index("key")
        >>> settings.loc["link.subcarrier_spacing", "units"]
        ['Hz', 'kHz', 'MHz', 'GHz']
    """
    if kind is None:
        return _everything()
    found = look_up(kind)
    rows = [_row(table, _kind_of(table)) for tables in found.roles.values() for table in tables]
    for table in found.tables:
        settings = [_kind_of(table), *table.settings] if table.kind else table.settings
        rows += [_row(table, setting) for setting in settings]
    # As objects, whole numbers stay whole and None stays None.
    return pd.DataFrame(rows, dtype=object).astype({"required": bool})


def _everything() -> pd.DataFrame:
    rows = [("experiment", name, bundled.summary(path)) for name, path in bundled.experiments().items()]
    rows += [("figure", name, f"To reproduce: {one.cost}.") for name, one in reproductions.STUDIES.items()]
    for table in all_tables():
        if kinds := table.place.kinds:
            rows.append((kinds.role, table.name, docstrings.summary(table.cls)))
    return pd.DataFrame(rows, columns=["role", "name", "description"])


def _kind_of(table: SettingsTable) -> Setting:
    name = as_toml(table.kind)
    return Setting("kind", Values(name, name), docstrings.summary(table.cls), is_required=True)


def _row(table: SettingsTable, setting: Setting) -> dict[str, Any]:
    return {
        "role": table.place.kinds.role if table.place.kinds else "table",
        "name": table.name,
        "key": table.place.key_of(setting.name),
        "values": setting.values.one,
        "units": list(setting.values.units),
        "required": setting.is_required,
        "default": setting.default,
        "meaning": setting.meaning,
    }
