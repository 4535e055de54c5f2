"""How each case ended beside a baseline, at each swept point."""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from airfed.analysis.conditions import UNLIKE_LIMITS, differences, mixes_limits
from airfed.analysis.finals import final_mean, finals_by_seed, rule_for_diverged
from airfed.analysis.intervals import Domain, Estimate, mean_of, paired, ranks, with_holm
from airfed.analysis.labels import joined
from airfed.analysis.metrics import direction, domain_of
from airfed.analysis.series import Series
from airfed.core.errors import InputError, suggest

_SPENDING = ("peak_power_w", "energy_j", "total_energy_j")
"""These mean the same under any kind of power limit."""


@dataclass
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
            row[f"{prefix}energy_j"] = one.mean("total_energy_j").mean if one else math.nan
            row[f"{prefix}peak_power_w"] = one.mean("peak_power_w").mean if one else math.nan
        return row

    def caveats(self) -> list[str]:
        """Return what a reader must know to trust the numbers."""
        everyone = [one.series for one in self.standings]
        seeds = {run.settings["seed"] for one in everyone for run in one.runs}
        affected = collections.defaultdict(list)
        for standing in self.standings:
            for caveat in self._caveats(standing, len(seeds)):
                affected[caveat].append(standing.series)
        caveats = [f"{_some(series)}: {caveat}" for caveat, series in affected.items()]
        if self.others and all(len(one.runs) < 2 for one in everyone):
            caveats.append("One seed gives no interval or test. Add seed = [0, 1, 2, 3, 4] under [sweep].")
        return caveats

    def _caveats(self, standing: Standing, seeds: int) -> Iterator[str]:
        series, metric = standing.series, self.metric
        if standing.unlike:
            advice = " `airfed search` ranks such cases by peak power and by energy, at equal accuracy."
            advice = advice if standing.unlike == UNLIKE_LIMITS else ""
            yield f"not compared with {self.baseline}, since they differ in {standing.unlike}.{advice}"
        if series.diverged:
            yield f"seeds diverged. {rule_for_diverged(series, metric)}"
        recording = (run for run in series.pooled if metric in series.frames[run.settings["seed"]])
        if any(math.isnan(series.final(run, metric)) for run in recording):
            yield f"not compared, since seeds end without a finite {metric}, as when nothing is sent."
        if len(series.pooled) + series.diverged < seeds:
            yield f"some of the {seeds} seeds have no result. Pairs and ranks use the shared ones."
        if series.runs[0].older:
            yield "stored by an older release, whose numbers may differ from today's."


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
    for standing, gap in zip(standings, with_holm([one.gap for one in standings]), strict=True):
        standing.gap = gap
    return Comparison(metric, baseline, standings)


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
    mixed = metric not in _SPENDING and mixes_limits([one.power_limit, other.power_limit])
    return differences(one.conditions(metric), other.conditions(metric)) or (UNLIKE_LIMITS if mixed else "")


def _ranks(series: Sequence[Series], metric: str) -> list[int | None]:
    """Ranks rest on the seeds that all have, so that no case gains by lacking the hard ones."""
    mixed = metric not in _SPENDING and mixes_limits(one.power_limit for one in series)
    if mixed or len(series) < 2 or not direction(metric):
        return [None] * len(series)
    by_seed = [finals_by_seed(one, metric, series) for one in series]
    common = [seed for seed in max(by_seed, key=len) if all(seed in finals for finals in by_seed if finals)]
    shared = ([finals[seed] for seed in common if finals] for finals in by_seed)
    return ranks([-direction(metric) * mean_of(finals, domain_of(metric)).mean for finals in shared])


def _some(series: Sequence[Series], shown: int = 6) -> str:
    rest = [f"{len(series) - shown} more"] if len(series) > shown else []
    return "; ".join([*(one.label for one in series[:shown]), *rest])
