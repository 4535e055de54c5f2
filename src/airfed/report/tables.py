"""The tables of outcomes, costs and settings as text, numeric columns for swept values, and the CSV file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from airfed.analysis.finals import own_metrics
from airfed.analysis.labels import value_labels
from airfed.analysis.metrics import SHARES
from airfed.analysis.outcomes import COSTS, Goal, outcomes, rounds_to_target
from airfed.analysis.series import Series, distinct
from airfed.core.groups import grouped
from airfed.core.scales import quantities
from airfed.core.text import as_text, leaves
from airfed.report.words import interval, metric_title, number, peak, shown_scale

_QUANTITY = re.compile(r"[+-][\d.]+(e[+-]?\d+)? [A-Za-zμ/]+")


def as_words(series: Sequence[Series], goal: Goal) -> pd.DataFrame:
    """Return the table of outcomes as people read it."""
    series = distinct(series)
    table = outcomes(series, goal)
    words = {"Series": table["series"], "Outcome": table["outcome"]}
    title = "Accuracy (%)" if goal.is_accuracy else goal.metric.replace("_", " ").capitalize()
    words[title] = [_mean(one, goal.metric, ".1f" if goal.is_accuracy else ".3g") for one in series]
    partly_diverged = (table["diverged"] > 0) & (table["pooled"] > 0)
    if goal.is_accuracy and partly_diverged.any():
        words["With diverged as chance"] = _column(100 * table["accuracy_with_diverged_as_chance"], ".1f")
    for metric in own_metrics(series):
        form = ".1f" if metric in SHARES else ".3g"
        words[metric_title(metric)] = [_mean(one, metric, form) for one in series]
    if goal.target is not None:
        target = f"{100 * goal.target:g}%" if goal.is_accuracy else f"{goal.target:g}"
        words[f"Rounds to {target}"] = [_rounds(one, goal) for one in series]
    if "mean_reaches_target" in table:
        words["Mean gap gets there"] = _column(table["mean_reaches_target"], ".0f")
    if table["snr_db"].notna().any():
        words["SNR (dB)"] = _column(table["snr_db"], ".1f")
    if table["peak_over_limit_db"].notna().any():
        words["Peak (dBm)"] = list(map(peak, table["peak_power_w"], table["peak_over_limit_db"]))
    words["s/round"] = _column(table["seconds_per_round"], ".2g")
    return pd.DataFrame(words)


def spending(series: Sequence[Series], goal: Goal) -> pd.DataFrame:
    """Return what each series took to get where it ended."""
    table = outcomes(series, goal)
    words = as_words(series, goal)
    costs = {metric_title(cost): _column(table[cost], ".3g") for cost in COSTS if table[cost].notna().any()}
    speed = words.filter(regex="^(Rounds to|Mean gap|SNR|s/round)")
    return pd.concat([words[["Series", "Outcome"]], pd.DataFrame(costs), speed], axis=1)


def own_settings(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, list[str]]:
    """Return, for each label, the settings that set it apart from others."""
    tables = {label: dict(leaves(table)) for label, table in settings.items()}
    values = grouped((key, repr(value)) for table in tables.values() for key, value in table.items())
    # The ideal link lacks every key of a radio, and must not make all of them a difference.
    radios = sum(table["link.kind"] != "ideal" for table in tables.values())
    own = {key for key, texts in values.items() if len(set(texts)) > 1 or len(texts) < radios} - {"seed"}
    return {
        label: [
            f"{key} = {as_text(value)}" for key, value in table.items() if key in own and value is not None
        ]
        for label, table in tables.items()
    }


def _column(values: pd.Series, form: str) -> list[str]:
    return [number(value, form) for value in values]


def _mean(series: Series, metric: str, form: str) -> str:
    text = interval(series.mean(metric), form, shown_scale(metric))
    return text + _among(len(series.pooled), len(series.runs))


def _rounds(series: Series, goal: Goal) -> str:
    reached, seeds = sum(goal.first_round(run) is not None for run in series.pooled), len(series.runs)
    if 0 < reached < len(series.pooled):
        return f"reached by only {reached} of {seeds}"
    text = interval(rounds_to_target(series, goal), ".0f" if seeds == 1 else ".1f")
    return text + _among(reached, seeds)


def _among(count: int, seeds: int) -> str:
    return f" ({count} of {seeds})" if 0 < count < seeds else ""


def as_csv(frame: pd.DataFrame) -> bytes:
    """Return CSV in which no text can turn into a spreadsheet formula."""
    texts = {
        name: frame[name].map(_inert, na_action="ignore") for name in frame.select_dtypes(exclude="number")
    }
    return frame.assign(**texts).rename(columns=_inert).to_csv(index=False).encode()


def _inert(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    text = as_text(value)
    dangerous = text.lstrip().startswith(("=", "+", "-", "@")) and not _QUANTITY.fullmatch(text)
    return f"'{text}" if dangerous else text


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
    unique = list(dict.fromkeys(values))
    parsed = quantities(unique)
    if parsed is None:
        return {}
    by_text = dict(zip(unique, parsed, strict=True))
    units = parsed[0].units
    si_unit = [unit for unit, size in units.linear.items() if size == 1][:1]
    return {
        _as_suffix(unit): [by_text[value].number_in(unit) for value in values]
        for unit in [*list(units.decibel)[:1], *si_unit]
    }


def _as_suffix(unit: str) -> str:
    return unit.lower().replace("/", "_per_").replace("^", "")
