"""The tables of outcomes, costs and settings as text, numeric columns for swept values, and the CSV file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from airfed.analysis import targets
from airfed.analysis.finals import own_metrics
from airfed.analysis.labels import value_labels
from airfed.analysis.metrics import SHARES
from airfed.analysis.outcomes import COSTS, Goal, outcomes, to_target
from airfed.analysis.series import Series, distinct
from airfed.core.groups import grouped
from airfed.core.scales import quantities
from airfed.core.text import as_text, leaves
from airfed.experiments.targets import BATTERY, TO_TARGET
from airfed.report.words import (
    guarantee,
    interval,
    metric_title,
    number,
    peak,
    reached_by,
    shown_scale,
    target_text,
)

_PARTS = {
    "downlink_time_s": "Downlink (s)",
    "compute_time_s": "Computing (s)",
    "uplink_time_s": "Uplink (s)",
    "other_time_s": "Other (s)",
    "idle_time_s": "Idle (s)",
    "compute_energy_j": "Computing (J)",
    "radio_energy_j": "Radio (J)",
    "server_energy_j": "Of that, the server's (J)",
    "flight_energy_j": "Flight (J)",
    "other_energy_j": "Other (J)",
}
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
    aimed = [targets.with_target(one, goal.target) for one in series]
    counted = {metric for one in aimed for run in one.runs for metric in run.to_target}
    for metric in TO_TARGET if goal.is_chosen else ["rounds_to_target"]:
        if metric in counted:
            title = metric_title(metric, series, target_text(goal.metric, goal.target))
            words[title] = [_to_target(one, metric) for one in aimed]
    if "mean_reaches_target" in table:
        words["Mean gap gets there"] = _column(table["mean_reaches_target"], ".0f")
    if "epsilon" in table:
        words["Largest ε"] = list(map(guarantee, series))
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
    costs = {
        metric_title(cost, series): _column(table[cost], ".3g") for cost in COSTS if table[cost].notna().any()
    }
    speed = words.filter(regex="^((Rounds|Time|Airtime|Energy|Battery) to|Mean gap|Largest ε|SNR|s/round)")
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


def _to_target(series: Series, metric: str) -> str:
    ended, seeds = len(targets.judged(series)), len(series.runs)
    if missed := targets.misses(series):
        return reached_by(missed, ended) if metric == "rounds_to_target" else "-"
    form = ".3g" if metric != "rounds_to_target" else ".0f" if seeds == 1 else ".1f"
    return interval(to_target(series, metric), form) + _among(ended, seeds)


def time_and_energy(series: Sequence[Series]) -> pd.DataFrame:
    """Return the parts of a mean round. It is empty where all is the uplink's."""
    rows = []
    for one in series:
        rounds = pd.DataFrame([row for run in one.pooled for row in run.rows]).filter(list(_PARTS))
        rows.append(rounds.astype(float).fillna(0).mean())
    means = pd.DataFrame(rows, columns=list(_PARTS))
    means = means.loc[:, (means > 0).any()]
    if set(means) <= {"uplink_time_s", "radio_energy_j"}:
        return pd.DataFrame()
    words = {_PARTS[part]: _column(means[part], ".3g") for part in means}
    return pd.DataFrame({"Series": [one.label for one in series], **words})


def batteries(series: Series) -> pd.DataFrame:
    """Return what each UAV spent, on the seed that took most. It is empty for a run of an older release."""
    runs = [run for run in targets.judged(series) if run.rows and "spent_wh" in run.rows[-1]]
    if not runs:
        return pd.DataFrame()
    columns = {"In the whole run (Wh)": [run.rows[-1]["spent_wh"] for run in runs]}
    if runs[0].to_target and not targets.misses(series):
        firsts = (run.rows[int(run.to_target["rounds_to_target"] or 0) - 1]["spent_wh"] for run in runs)
        columns = {metric_title(BATTERY, [series]): list(firsts), **columns}
    table = pd.DataFrame({title: np.max(spent, axis=0) for title, spent in columns.items()}).map(number)
    table.insert(0, "UAV", ["leader", *(f"follower {number}" for number in range(1, len(table)))])
    return table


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
