"""Runs that differ only in their seed, pooled into one labelled series."""

import collections
import functools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from airfed.core.text import as_text, leaves
from airfed.store.folder import Run

POOLED = ("completed", "exhausted")
CUMULATIVE = ("channel_uses", "time_s", "energy_j")
"""Costs of a round whose running totals, named `total_...`, can serve as the horizontal axis."""


@dataclass(frozen=True)
class Series:
    parts: tuple[str, ...]
    """One phrase for each setting that tells this series from the others."""
    runs: list[Run]

    @property
    def label(self) -> str:
        return ", ".join(self.parts) or self.runs[0].settings["link"]["kind"]

    @property
    def pooled(self) -> list[Run]:
        """The runs that enter the mean. Every table and figure shows the others beside it."""
        return [run for run in self.runs if run.status in POOLED]

    @functools.cached_property
    def frames(self) -> dict[int, pd.DataFrame]:
        """The metrics of each run, by seed."""
        return {run.settings["seed"]: metrics_frame(run) for run in self.runs}

    def curve(self, run: Run, x: str, y: str) -> pd.DataFrame:
        """Return the rounds in which a run has both values, as the columns `x` and `y`."""
        frame = self.frames[run.settings["seed"]]
        if x not in frame or y not in frame:
            return pd.DataFrame({"x": [], "y": []})
        return pd.DataFrame({"x": frame[x], "y": frame[y]}, dtype=float).set_index(frame["round"]).dropna()

    def mean_curve(self, x: str, y: str) -> pd.DataFrame:
        """Return `x`, `y` and the `margin` of `y`, for the rounds that all pooled runs share."""
        curves = [self.curve(run, x, y) for run in self.pooled]
        if not curves:
            return pd.DataFrame({"x": [], "y": [], "margin": []})
        by_round = pd.concat(curves).groupby(level=0)
        means = by_round.mean().assign(margin=by_round["y"].sem() * _t_quantile(len(curves)))
        return means[by_round.size() == len(curves)]


def metrics_frame(run: Run) -> pd.DataFrame:
    frame = pd.DataFrame(run.rows)
    for name in CUMULATIVE:
        if name in frame:
            frame[f"total_{name}"] = pd.to_numeric(frame[name]).cumsum(skipna=False)
    return frame


def mean_and_margin(values: Iterable[float | None]) -> tuple[float, float]:
    """Return the mean and the half-width of its 95% Student-t interval, which one value leaves NaN."""
    array = np.array(list(values), float)
    if len(array) < 2:
        return (float(array[0]) if len(array) else math.nan), math.nan
    return float(array.mean()), float(array.std(ddof=1) / math.sqrt(len(array)) * _t_quantile(len(array)))


def _t_quantile(count: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975))


def pool(runs: Sequence[Run]) -> list[Series]:
    """Group runs by their settings apart from the seed, in the order of the settings that differ."""
    groups: dict[str, dict[int, Run]] = collections.defaultdict(dict)
    for run in runs:
        # Keyed by seed, so that a point which a sweep lists twice does not narrow the interval.
        groups[json.dumps(run.si_settings | {"seed": None}, sort_keys=True)][run.settings["seed"]] = run
    members = [[group[seed] for seed in sorted(group)] for group in groups.values()]
    settings = [dict(leaves(group[0].si_settings | {"seed": None})) for group in members]
    keys = _telling_keys(settings, swept=[key for run in runs for key in run.point])
    names = _short_names(keys)
    series = []
    for group, si in sorted(zip(members, settings, strict=True), key=lambda pair: _order(pair[1], keys)):
        typed = si | dict(leaves(group[0].settings))
        told = [key for key in keys if key in si and not _comes_with_scheme(key, si, settings)]
        series.append(Series(tuple(_phrase(names[key], typed[key]) for key in told), group))
    return series


def _comes_with_scheme(key: str, own: dict[str, Any], settings: list[dict[str, Any]]) -> bool:
    """Each scheme has its own threshold and rule, which are named only where one scheme has several."""
    alike = (other for other in settings if other["link.kind"] == own["link.kind"])
    return key.startswith(("link.threshold", "link.port_rule.")) and all(
        other.get(key) == own[key] for other in alike
    )


def _telling_keys(settings: list[dict[str, Any]], swept: list[str]) -> list[str]:
    """Return keys that together tell all series apart: swept ones first, and none that adds nothing."""
    swept = list(dict.fromkeys(swept))

    def priority(key: str) -> tuple[int, bool, int]:
        ranks = (rank for rank, axis in enumerate(swept) if f"{key}.".startswith(f"{axis}."))
        return next(ranks, len(swept)), not key.endswith("kind"), key.count(".")

    candidates = sorted(dict.fromkeys(key for table in settings for key in table), key=priority)
    differing = [key for key in candidates if len({repr(t[key]) for t in settings if key in t}) > 1]
    differing = [key for key in differing if not key.endswith(".source")]
    # A few differences are all named. Of many, as between two whole swarms, only the needed ones are.
    keys = differing if len(differing) <= 4 else []
    for key in differing + candidates:
        if _distinct(settings, [*keys, key]) > _distinct(settings, keys):
            keys = [*keys, key]
    return keys


def _distinct(settings: list[dict[str, Any]], keys: list[str]) -> int:
    return len({repr([table.get(key) for key in keys]) for table in settings})


def _short_names(keys: list[str]) -> dict[str, str]:
    last = {key: key.rpartition(".")[2] for key in keys}
    counts = collections.Counter(last.values())
    unclear = {name for name, count in counts.items() if count > 1 and name != "kind"} | {"digest"}
    return {key: key if name in unclear else name for key, name in last.items()}


def _phrase(name: str, value: Any) -> str:
    return as_text(value) if name == "kind" else f"{name} = {as_text(value)}"


def _order(settings: dict[str, Any], keys: list[str]) -> list[tuple[float, str]]:
    values = (settings.get(key, "") for key in keys)
    return [(value, "") if isinstance(value, int | float) else (-math.inf, str(value)) for value in values]
