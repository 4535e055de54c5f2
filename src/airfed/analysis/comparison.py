"""How each case ended beside a baseline, at each swept point."""

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from airfed.analysis.conditions import UNLIKE_LIMITS, differences
from airfed.analysis.finals import (
    final_mean,
    final_value,
    finals_by_seed,
    mean_of_finished,
    rule_for_diverged,
)
from airfed.analysis.intervals import Domain, Estimate, mean_of, paired, ranks, with_holm
from airfed.analysis.labels import joined
from airfed.analysis.metrics import direction, domain_of
from airfed.analysis.outcomes import peak_over_limit
from airfed.analysis.series import Series
from airfed.core.errors import InputError, suggest

_SPENDING = ("peak_power_w", "energy_j", "total_energy_j")
"""These mean the same under any kind of power limit."""


@dataclass(frozen=True)
class Standing:
    """One case at one point. Diverged seeds count in all its numbers, by the rule in `finals`."""

    series: Series
    final: Estimate
    rank: int | None
    """Among the cases at its point that can be compared with the baseline."""
    baseline: Series | None
    """At its point."""
    gap: Estimate
    """The difference or the ratio to the baseline."""
    difference: float
    unlike: str
    """Why it cannot be compared with the baseline, if so."""

    @property
    def is_baseline(self) -> bool:
        return self.series is self.baseline

    @property
    def point_label(self) -> str:
        if not self.series.point:
            return ""
        return joined({key: trait for key, trait in self.series.traits.items() if key != "case"})


@dataclass(frozen=True)
class Comparison:
    metric: str
    baseline: str
    standings: list[Standing]
    """In the order of the series."""

    @property
    def others(self) -> list[Standing]:
        """All but the baseline."""
        return [one for one in self.standings if not one.is_baseline]

    def by_point(self) -> dict[str, list[Standing]]:
        points = collections.defaultdict(list)
        for one in self.standings:
            points[one.point_label].append(one)
        return points

    def frame(self) -> pd.DataFrame:
        is_other = [not one.is_baseline for one in self.standings]
        return pd.DataFrame(map(self._row, self.standings))[is_other].reset_index(drop=True)

    def _row(self, standing: Standing) -> dict[str, Any]:
        series, gap = standing.series, standing.gap
        ratio, difference = (gap, Estimate()) if gap.is_ratio else (Estimate(), gap)
        row = {"case": series.case, "point": series.point, "seeds": gap.seeds}
        row |= {"difference": standing.difference, "low": difference.low, "high": difference.high}
        row |= {"ratio": ratio.mean, "ratio_low": ratio.low, "ratio_high": ratio.high}
        row |= {"p": gap.p, "p_adjusted": gap.p_adjusted, "not_compared": standing.unlike or None}
        for prefix, one in (("", series), ("baseline_", standing.baseline)):
            row[f"{prefix}diverged"] = one.diverged if one else 0
            row[f"{prefix}energy_j"] = mean_of_finished(one, "total_energy_j").mean if one else math.nan
            row[f"{prefix}peak_power_w"] = mean_of_finished(one, "peak_power_w").mean if one else math.nan
        return row

    def caveats(self) -> list[str]:
        """Return what a reader must know to trust the numbers."""
        everyone = [one.series for one in self.standings]
        caveats = []
        for reason in dict.fromkeys(one.unlike for one in self.standings if one.unlike):
            unlike = [one.series for one in self.standings if one.unlike == reason]
            caveats.append(
                f"Not compared with {self.baseline}, since they differ in {reason}: {_some(unlike)}."
            )
            if reason == UNLIKE_LIMITS:
                caveats[-1] += " `airfed search` ranks them by peak power and by energy, at equal accuracy."
        if diverged := [one for one in everyone if one.diverged]:
            rules = dict.fromkeys(rule_for_diverged(one, self.metric) for one in diverged)
            caveats.append(f"Seeds diverged in: {_some(diverged)}. {' '.join(rules)}")
        if undefined := [one for one in everyone if self._is_undefined(one)]:
            caveats.append(
                f"Seeds end without a finite {self.metric}, as when nothing is sent, in: {_some(undefined)}. "
                "Such a case has no mean, and is not compared."
            )
        if lacking := [one for one in everyone if len(one.pooled) + one.diverged < len(one.runs)]:
            caveats.append(f"Seeds failed or are unfinished in: {_some(lacking)}.")
        seeds = {run.settings["seed"] for one in everyone for run in one.runs}
        if fewer := [one for one in everyone if len(one.runs) < len(seeds)]:
            caveats.append(f"Not all of the {len(seeds)} seeds are there in: {_some(fewer)}.")
        if lacking or fewer:
            caveats[-1] += " Pairs and ranks rest on the shared seeds, and each mean on its own."
        if older := [one for one in everyone if one.runs[0].older]:
            caveats.append(
                f"Stored by an older release, whose numbers may differ from today's: {_some(older)}."
            )
        if self.others and all(len(one.runs) < 2 for one in everyone):
            caveats.append(
                "One seed gives no interval and no test. Add seed = [0, 1, 2, 3, 4] under [sweep]."
            )
        return caveats

    def _is_undefined(self, series: Series) -> bool:
        recording = (run for run in series.pooled if self.metric in series.frames[run.settings["seed"]])
        return any(math.isnan(final_value(series, run, self.metric)) for run in recording)


def compare(series: Sequence[Series], baseline: str | None, metric: str) -> Comparison:
    """Without a `baseline`, the first case is taken."""
    names = list(dict.fromkeys(one.case for one in series))
    baseline = names[0] if baseline is None else baseline
    if baseline not in names:
        what = "a case" if series[0].runs[0].case else "a series (these runs have no [cases])"
        raise InputError(f'The baseline "{baseline}" is not {what}. {suggest(str(baseline), names)}')
    points = collections.defaultdict(list)
    for one in series:
        points[repr(one.point)].append(one)
    found = {id(one.series): one for group in points.values() for one in _at_point(group, baseline, metric)}
    standings = [found[id(one)] for one in series]
    gaps = with_holm([one.gap for one in standings])
    return Comparison(
        metric, baseline, [replace(one, gap=gap) for one, gap in zip(standings, gaps, strict=True)]
    )


def _at_point(series: Sequence[Series], baseline_name: str, metric: str) -> list[Standing]:
    baseline = next((one for one in series if one.case == baseline_name), None)
    reasons = [_unlike(one, baseline or series[0], metric) for one in series]
    alike = [one for one, unlike in zip(series, reasons, strict=True) if not unlike]
    places = iter(_ranks(alike, metric))
    standings = []
    for one, unlike in zip(series, reasons, strict=True):
        own = other = {}
        if baseline and one is not baseline and not unlike:
            # A third case's outliers must not reach this test through the value of a diverged seed.
            pair = one, baseline
            own, other = (finals_by_seed(member, metric, pair) for member in pair)
        gap, difference = paired(own, other, domain_of(metric)), paired(own, other, Domain()).mean
        final = final_mean(one, metric, [one] if unlike else alike)
        rank = None if unlike else next(places)
        standings.append(Standing(one, final, rank, baseline, gap, difference, unlike))
    return standings


def _unlike(one: Series, other: Series, metric: str) -> str:
    """Return what keeps two series from being compared, if anything does."""
    reason = differences(one.conditions(metric), other.conditions(metric))
    if reason or metric in _SPENDING or not math.isclose(one.power_limit, other.power_limit):
        return reason
    # One number for both would pass for equal power.
    return UNLIKE_LIMITS if (peak_over_limit(one) > 0) != (peak_over_limit(other) > 0) else ""


def _ranks(series: Sequence[Series], metric: str) -> list[int | None]:
    """Ranks rest on the seeds that all have, so that no case gains by lacking the hard ones."""
    pairs = list(itertools.combinations(series, 2))
    if not (pairs and direction(metric)) or any(_unlike(*pair, metric) for pair in pairs):
        return [None] * len(series)
    by_seed = [finals_by_seed(one, metric, series) for one in series]
    common = [seed for seed in max(by_seed, key=len) if all(seed in finals for finals in by_seed if finals)]
    means = [
        mean_of((finals[seed] for seed in common if finals), domain_of(metric)).mean for finals in by_seed
    ]
    return ranks([-direction(metric) * mean for mean in means])


def _some(series: Sequence[Series], shown: int = 6) -> str:
    rest = [f"{len(series) - shown} more"] if len(series) > shown else []
    return "; ".join([*(one.label for one in series[:shown]), *rest])
