"""The error and the outage of a link, against the value that was swept."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from airfed.core.errors import InputError, suggest
from airfed.core.text import as_text, leaves
from airfed.report import style

_PANELS = {"aggregation_error": "Aggregation error (relative MSE)", "outage": "Outage"}
_NUMBER_AND_UNIT = re.compile(r"\s*([+-]?[\d.]+(?:[eE][+-]?\d+)?)\s*(\S*)\s*")


def swept_keys(statistics: pd.DataFrame) -> list[str]:
    return list(statistics.select_dtypes(exclude="number"))


def plot(statistics: pd.DataFrame, x: str | None) -> Figure:
    keys = [key for key in swept_keys(statistics) if key != "seed"]
    texts = pd.DataFrame({key: _labels(statistics[key]) for key in keys})
    if not keys:
        raise InputError("A plot needs a sweep, such as --set 'sweep.link.threshold=[0.01, 0.1, 0.3]'.")
    x = x or max(
        keys, key=lambda key: (texts[key].nunique() > 1, _scale(texts[key]) is not None, texts[key].nunique())
    )
    if x not in keys:
        raise InputError(f'"{x}" is not swept. {suggest(x, keys)}')
    others = [key for key in keys if key != x and texts[key].nunique() > 1]
    names = [", ".join(_phrase(key, row[key]) for key in others) for _, row in texts.iterrows()]
    places, unit = _scale(texts[x]) or (pd.factorize(texts[x])[0], None)
    means = statistics[list(_PANELS)].groupby([np.array(names), np.array(places)], sort=False).mean()
    lines = means.groupby(level=0, sort=False)
    with style.panels(2, height=2.6 + 0.08 * len(lines) + 0.8 * (unit is None)) as (figure, axes):
        for ax, (name, label) in zip(axes, _PANELS.items(), strict=True):
            for index, (_, line) in enumerate(lines):
                values = line[name].droplevel(0).sort_index()
                look: dict[str, Any] = style.line(index) | ({"linestyle": ""} if unit is None else {})
                ax.plot(values.index, values.to_numpy(), **look)
            if means[name].max() > 20 * means[name][means[name] > 0].min():
                ax.set_yscale("log", nonpositive="mask")
            ax.set(xlabel=style.literal(f"{x} ({unit})" if unit else x), ylabel=label)
            _mark_x(ax, np.array(places), texts[x], unit)
        if others:
            labels = [style.literal(str(name), 60) for name, _ in lines]
            figure.legend(axes[0].lines, labels, loc="outside lower center", ncols=2)
    return figure


def _mark_x(ax: Axes, places: np.ndarray, texts: pd.Series, unit: str | None) -> None:
    if unit is None:
        ax.set_xticks(
            np.unique(places), [style.literal(text, 28) for text in texts.unique()], rotation=40, ha="right"
        )
    elif not unit.startswith("dB") and 0 < 20 * places.min() <= places.max():
        ax.set_xscale("log")


def _labels(values: pd.Series) -> list[str]:
    """Whole tables are named by their kind, and by more only where that does not tell them apart."""
    if not all(isinstance(value, dict) and "kind" in value for value in values):
        return [as_text(value) for value in values]

    def label(table: dict[str, Any]) -> str:
        own, alike = (
            dict(leaves(table)),
            [dict(leaves(one)) for one in values if one["kind"] == table["kind"]],
        )
        telling = [key for key in own if any(other.get(key) != own[key] for other in alike)]
        return ", ".join([table["kind"], *(_phrase(key, as_text(own[key])) for key in telling)])

    return [label(value) for value in values]


def _phrase(key: str, text: str) -> str:
    name = key.rpartition(".")[2]
    return text if name in ("kind", "link", "channel") else f"{name} = {text}"


def _scale(texts: pd.Series) -> tuple[list[float], str] | None:
    """Return the values as numbers with their one unit, if they have one."""
    matches = [match for text in texts if (match := _NUMBER_AND_UNIT.fullmatch(text.replace("−", "-")))]
    units = {match[2] for match in matches}
    return (
        ([float(match[1]) for match in matches], units.pop())
        if len(matches) == len(texts) and len(units) == 1
        else None
    )
