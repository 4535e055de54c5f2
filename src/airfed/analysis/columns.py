"""Swept values in a form that data frames can compute with and group by."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from airfed.analysis.labels import value_labels
from airfed.core.scales import quantities


def with_plain_columns(frame: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Add numbers for a swept quantity, as `KEY_dbm` and `KEY_w`, and a text `KEY_label` for a table."""
    added = {}
    for key in keys:
        typed = frame[key].dropna()
        for suffix, values in _plain(typed.tolist()).items():
            added[f"{key}_{suffix}"] = pd.Series(values, typed.index)
    return frame.assign(**{name: column for name, column in added.items() if name not in frame})


def _plain(values: list[Any]) -> dict[str, list[Any]]:
    if any(isinstance(value, Mapping | list) for value in values):
        return {"label": value_labels(values)}
    distinct = list(dict.fromkeys(values))
    parsed = quantities(distinct)
    if parsed is None:
        return {}
    by_text = dict(zip(distinct, parsed, strict=True))
    units = parsed[0].units
    si_unit = [unit for unit, size in units.linear.items() if size == 1][:1]
    return {
        _as_suffix(unit): [by_text[value].number_in(unit) for value in values]
        for unit in [*list(units.decibel)[:1], *si_unit]
    }


def _as_suffix(unit: str) -> str:
    return unit.lower().replace("/", "_per_").replace("^", "")
