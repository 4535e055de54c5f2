"""Runs picked by their settings, and pooled into a labelled series where only their seed differs."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from airfed.analysis.conditions import CLEARLY_MORE_POWER
from airfed.analysis.intervals import Reading, SampleMean, mean_of, student
from airfed.analysis.labels import SeriesTraits, Trait, joined, label, own_traits, point_traits, qualified
from airfed.analysis.metrics import (
    COUNTS,
    CUMULATIVE,
    SHARES,
    TEST_SHARES,
    TOTALS,
    domain_of,
    grid_step,
    split_part,
)
from airfed.core.errors import InputError, suggest
from airfed.core.groups import grouped
from airfed.core.scales import is_same
from airfed.core.text import as_data, as_text, as_toml, leaves
from airfed.core.units import to_decibels
from airfed.experiments.axes import used_values, without_seed
from airfed.experiments.dotted import look_up
from airfed.experiments.targets import TO_TARGET
from airfed.store.reading import by_series
from airfed.store.run import EVALUATION, Run

POOLED = ("completed", "exhausted")


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    """With `low`, the 95% interval of `y`. A single run has NaN."""

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class Series:
    traits: SeriesTraits
    runs: list[Run]

    @property
    def label(self) -> str:
        return self.label_from(self.traits)

    def label_from(self, traits: SeriesTraits) -> str:
        """Return a label of some of the traits."""
        text = joined(traits | self.own) or self.runs[0].case or self.runs[0].settings["link"]["kind"]
        return f"{text} (airfed {self.runs[0].release})" if self.runs[0].older else text

    @property
    def case(self) -> str:
        """Without cases, each series stands for one."""
        return self.runs[0].case or self.label

    @property
    def point(self) -> dict[str, Any]:
        """The swept values that it shares with the other cases."""
        return without_seed(self.runs[0].point) if self.runs[0].case else {}

    @functools.cached_property
    def own(self) -> SeriesTraits:
        """Where its case departs from that point."""
        return own_traits(self.point, self.runs[0].settings)

    @property
    def name(self) -> str:
        name, run = qualified(self.case, self.own), self.runs[0]
        return f"{name} (airfed {run.release})" if run.older and run.case else name

    def setting(self, key: str) -> Any:
        """Return a setting as it was swept or typed, or None if the series has no such."""
        return setting_of(self.runs[0], key)

    @property
    def pooled(self) -> list[Run]:
        """The runs that enter the mean. Every table and figure shows the others beside it."""
        return [run for run in self.runs if run.status in POOLED]

    @property
    def diverged(self) -> int:
        return sum(run.status == "diverged" for run in self.runs)

    @property
    def time_is_airtime(self) -> bool:
        """Whether its time is that of its transmissions alone."""
        beside = ("compute_time_s", "idle_time_s", "other_time_s")
        return self.runs[0].design is None and not any(map(self.records, beside))

    def records(self, metric: str) -> bool:
        """Tell whether a metric is ever other than zero."""
        return any(row.get(metric) for run in self.runs for row in run.rows)

    @property
    def chance(self) -> float:
        """The accuracy of guessing, or NaN if the number of classes is not known."""
        return 1 / (max(run._data.classes for run in self.runs) or math.nan)

    @property
    def power_settings(self) -> dict[str, Any]:
        """Those of the link. If other radios sent, as within a link, their highest limit stands for it."""
        limits = [row["max_power_w"] for row in self.runs[0].rows if "max_power_w" in row]
        if not limits:
            return self.runs[0].si_settings["link"]
        return {"kind": f"within {self.case}", "max_power": max(limits)}

    @property
    def peak_over_limit(self) -> float:
        """By how many dB the peak power exceeds the limit, or NaN."""
        limit, peak = self.power_settings.get("max_power"), self.mean("peak_power_w").mean
        if isinstance(limit, float) and peak > CLEARLY_MORE_POWER * limit:
            return to_decibels(peak / limit)
        return math.nan

    @property
    def largest_epsilon(self) -> float:
        """A guarantee is as good as its worst case, and a run without rounds has spent nothing."""
        return float(np.max([self.final(run, "epsilon") for run in self.runs if run.rows], initial=0))

    def final(self, run: Run, metric: str) -> float:
        """Return the last round's value, or NaN. The peak power, error and staleness are of all rounds."""
        prefix, plain = split_part(metric)
        if plain in ("aggregation_error", "snr_db"):
            return self._whole_error(run, plain, prefix)
        if metric in EVALUATION or metric in TO_TARGET:
            final = run.final.get(metric)
            return math.nan if final is None else final
        values = self.values(run, metric) if run.rows else np.array([math.nan])
        if prefix:
            # The backhaul sends only in the cloud's rounds, and a cell may sit a round out.
            values = values[~np.isnan(values)]
        if not len(values):
            return math.nan
        if metric == "staleness":
            return float(values.mean())
        return float(values.max() if plain in ("peak_power_w", "max_staleness") else values[-1])

    def _whole_error(self, run: Run, metric: str, prefix: str) -> float:
        """The mean is taken before the logarithm, since a few rounds may hold nearly all of the error."""
        errors = self.values(run, f"{prefix}aggregation_error")
        if metric == "snr_db" and np.isnan(errors).all():
            errors = 10 ** (-self.values(run, prefix + metric) / 10)
        # A diverging run may overflow in its last round.
        error = float(pd.Series(errors[np.isfinite(errors)]).mean())
        if metric == "aggregation_error":
            return error
        return -to_decibels(error) if error > 0 else math.nan

    def mean(self, metric: str) -> SampleMean:
        """Return the mean final value of the pooled runs."""
        step = self.step(metric)
        finals = (Reading.on_grid(self.final(run, metric), step) for run in self.pooled)
        return mean_of(finals, domain_of(metric))

    def step(self, metric: str) -> float:
        """Return the spacing of the grid on which a metric lies, or 0. Few values may overstate it."""
        if metric in TEST_SHARES and (size := self.runs[0]._data.test_samples):
            return 1 / size
        # A mean over all rounds is not on the grid of one round.
        if domain_of(metric).is_logarithmic or metric == "staleness":
            return 0
        seen = [value for run in self.runs for value in self.values(run, metric).tolist()]
        return grid_step([*seen, 0, 1] if metric in (*SHARES, *COUNTS) else seen)

    @functools.cached_property
    def frames(self) -> dict[int, pd.DataFrame]:
        """The metrics of each run, by seed."""
        return {run.settings["seed"]: metrics_frame(run) for run in self.runs}

    def values(self, run: Run, metric: str) -> np.ndarray:
        """Return a run's metric in each of its rounds, with NaN where it has none."""
        if metric == "test_error":
            return 1 - self.values(run, "test_accuracy")
        if metric in TOTALS:
            return self.values(run, metric.removeprefix("total_")).cumsum()
        return np.array(_column(run, metric), float)

    def curve(self, run: Run, x: str, y: str) -> Curve:
        """Return the rounds in which a run has both values."""
        xs, ys = self.values(run, x), self.values(run, y)
        known = ~np.isnan(xs + ys)
        return Curve(xs[known], ys[known], *np.full((2, known.sum()), np.nan))

    def mean_curve(self, x: str, y: str) -> Curve:
        """Return the means over the pooled runs, for the rounds in which all of them have both values."""
        if not self.pooled:
            return Curve(*np.empty((4, 0)))
        rounds = min(run.rounds for run in self.pooled)
        xs = np.array([self.values(run, x)[:rounds] for run in self.pooled])
        ys = np.array([self.values(run, y)[:rounds] for run in self.pooled])
        known = ~np.isnan(xs + ys).any(axis=0)
        ys, half = ys[:, known], self.step(y) / 2
        mean, low, high, _ = student(np.array([ys, ys - half, ys + half]), domain_of(y))
        return Curve(xs[:, known].mean(axis=0), mean, low, high)


def metrics_frame(run: Run) -> pd.DataFrame:
    frame = pd.DataFrame(run.rows)
    for name in CUMULATIVE:
        if name in frame:
            frame[name] = _column(run, name)
            frame[f"total_{name}"] = pd.to_numeric(frame[name]).cumsum(skipna=False)
    return frame


def _column(run: Run, metric: str) -> list[Any]:
    """Where a run has a cost at all, a round in which nothing was charged cost nothing."""
    is_cost = metric in CUMULATIVE and any(metric in row for row in run.rows)
    return [row.get(metric, 0 if is_cost else None) for row in run.rows]


def setting_of(run: Run, key: str) -> Any:
    if key == "case":
        return run.case
    return run.point[key] if key in run.point else look_up(run.settings, key)


def used_point(run: Run) -> dict[str, Any]:
    return used_values(run.point, run.settings) if run.case else run.point


def distinct(series: Sequence[Series]) -> list[Series]:
    """A case that does not follow the sweep has the same runs at every point."""
    return list({(one.label, one.runs[0].folder): one for one in series}.values())


def pool(runs: Sequence[Run]) -> list[Series]:
    """Group runs that differ only in their seed.

    Cases come first and keep their order. Other series follow in the order of what distinguishes them.
    """
    plain = [run for run in runs if run.case is None]
    swept = [key for run in plain for key in run.point]
    others = [Series(traits, group) for traits, group in label(by_series(plain), swept)]
    return _pool_cases([run for run in runs if run.case is not None]) + others


def _pool_cases(runs: Sequence[Run]) -> list[Series]:
    places = grouped(((run.case, repr(without_seed(run.point))), run) for run in runs)
    groups = [group for place in places.values() for group in by_series(place)]
    series = []
    for group, traits in zip(groups, point_traits([group[0].point for group in groups]), strict=True):
        name = str(group[0].case)
        series.append(Series({"case": Trait(name, name)} | traits, group))
    return series


def pick(runs: Sequence[Run], conditions: Mapping[str, Any]) -> list[Run]:
    """Return the runs that satisfy the conditions of `Results.where`."""
    picked = list(runs)
    for key, wanted in conditions.items():
        if all(_value(run, key) is None for run in runs):
            known = {"status", *(name for run in runs for name, _ in leaves(run.settings))}
            advice = "They have no [cases]." if key == "case" else suggest(key, known)
            raise InputError(f'These runs have no "{key}". {advice}')
        wanted = wanted.tolist() if isinstance(wanted, np.ndarray | np.generic) else wanted
        allowed = [wanted, *wanted] if isinstance(wanted, list | tuple | set | range) else [wanted]
        present = dict.fromkeys(as_text(_value(run, key)) for run in picked)
        for one in allowed[1:] or allowed:
            # A misspelt entry of a list must not go unnoticed.
            if not any(_matches(_value(run, key), (one, wanted)) for run in picked):
                raise InputError(f"No run here has {key} = {as_toml(one)}. There are: {', '.join(present)}.")
        picked = [run for run in picked if _matches(_value(run, key), allowed)]
    return picked


def _value(run: Run, key: str) -> Any:
    return run.status if key == "status" else setting_of(run, key)


def _matches(value: Any, allowed: Sequence[Any]) -> bool:
    """A component also goes by its kind."""
    kind = value.get("kind") if isinstance(value, Mapping) else value
    return any(is_same(value, as_data(one)) or is_same(kind, as_data(one)) for one in allowed)
