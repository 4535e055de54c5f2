"""The error and the outage of a link, against the value that was swept."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from airfed.analysis.labels import joined, point_traits
from airfed.core.errors import InputError
from airfed.report import style
from airfed.report.legends import Legend
from airfed.report.setting_axis import SettingAxis, horizontal_key

_PANELS = {"aggregation_error": "Aggregation error (relative MSE)", "outage": "Outage"}
_BEAM_PANEL = {"beam_gain_db": "Gain of the beam (dB)"}


def plot(statistics: pd.DataFrame, x: str | None) -> Figure:
    keys = [key for key in statistics.select_dtypes(exclude="number") if key != "seed"]
    if not keys:
        raise InputError("A plot needs a sweep, such as --set 'sweep.link.threshold=[0.01, 0.1, 0.3]'.")
    x = horizontal_key({key: statistics[key].tolist() for key in keys}, x)
    panels = _PANELS | _BEAM_PANEL if "beam_gain_db" in statistics else _PANELS
    axis = SettingAxis(x, statistics[x].tolist())
    places = np.array([axis.place(value) for value in statistics[x]])
    points = statistics[keys].drop(columns=x).to_dict("index").values()
    names = np.array([joined(traits) for traits in point_traits(list(points))])
    means = statistics[list(panels)].groupby([names, places], sort=False).mean()

    # A case keeps its colour although those before it may have no radio.
    numbers = {name: number for number, name in enumerate(statistics.attrs.get("cases", ()))}
    looks: dict[str, dict[str, Any]] = {}
    for index, name in enumerate(dict.fromkeys(map(str, names))):
        looks[name] = style.line(numbers.get(name, index)) | ({} if axis.is_numeric else {"linestyle": ""})
    legend = Legend(looks if len(looks) > 1 else {}, len(panels))
    height = 2.5 if axis.is_numeric else 3.2
    with style.panels(len(panels), height=height, legend_height=legend.height) as (figure, axes):
        for ax, (metric, title) in zip(axes, panels.items(), strict=True):
            for name, look in looks.items():
                values = means[metric][name].sort_index()
                ax.plot(values.index, values.to_numpy(), **look)
            if metric in _PANELS and means[metric].max() > 20 * means[metric][means[metric] > 0].min():
                ax.set_yscale("log", nonpositive="mask")
            ax.set(xlabel=style.literal(axis.title), ylabel=title)
            axis.mark(ax)
        legend.put_below(figure, axes)
    return figure
