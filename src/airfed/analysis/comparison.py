"""How each case ended beside a baseline, at each swept point."""

import collections
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import pandas as pd

from airfed.analysis import finals
from airfed.analysis.intervals import mean_and_margin
from airfed.analysis.labels import joined
from airfed.analysis.outcomes import mean_cost
from airfed.analysis.paired import Paired, paired_test, ranks, with_holm
from airfed.analysis.series import Series
from airfed.core.errors import InputError, suggest


@dataclass(frozen=True)
class Standing:
    """One case at one point. Diverged seeds count in all its numbers, by the rule in `finals`."""

    series: Series
    seeds: int
    mean: float
    margin: float
    rank: int | None
    """Among the cases at its point."""
    baseline: Series | None
    """At its point."""
    paired: Paired

    @property
    def is_baseline(self) -> bool:
        return self.series is self.baseline

    @property
    def energy_j(self) -> float:
        """Of all devices and rounds. Like the peak, it is a mean over the seeds that did not diverge."""
        return mean_cost(self.series, "total_energy_j")

    @property
    def peak_power_w(self) -> float:
        return mean_cost(self.series, "peak_power_w")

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
    def rivals(self) -> list[Standing]:
        return [one for one in self.standings if not one.is_baseline]

    def by_point(self) -> dict[str, list[Standing]]:
        points = collections.defaultdict(list)
        for one in self.standings:
            points[one.point_label].append(one)
        return points

    def frame(self) -> pd.DataFrame:
        rows = [
            {"case": one.series.case, "point": one.series.point}
            | asdict(one.paired)
            | {"diverged": one.series.diverged}
            | {"baseline_diverged": one.baseline.diverged if one.baseline else 0}
            | {"energy_j": one.energy_j, "peak_power_w": one.peak_power_w}
            | {
                "baseline_energy_j": mean_cost(one.baseline, "total_energy_j"),
                "baseline_peak_power_w": mean_cost(one.baseline, "peak_power_w"),
            }
            for one in self.standings
        ]
        is_rival = [not one.is_baseline for one in self.standings]
        return pd.DataFrame(rows)[is_rival].reset_index(drop=True)

    def caveats(self) -> list[str]:
        """Return what a reader must know to trust the numbers."""
        everyone = [one.series for one in self.standings]
        caveats = []
        if diverged := [one.label for one in everyone if one.diverged]:
            caveats.append(f"Seeds diverged in: {_some(diverged)}. {finals.rule_for_diverged(self.metric)}")
        if lacking := [one.label for one in everyone if len(one.pooled) + one.diverged < len(one.runs)]:
            caveats.append(f"Seeds failed or are unfinished in: {_some(lacking)}.")
        seeds = {run.settings["seed"] for one in everyone for run in one.runs}
        if fewer := [one.label for one in everyone if len(one.runs) < len(seeds)]:
            caveats.append(f"Not all of the {len(seeds)} seeds are there in: {_some(fewer)}.")
        if lacking or fewer:
            caveats[-1] += " Pairs and ranks rest on the shared seeds, and each mean on its own."
        if older := [one.label for one in everyone if one.runs[0].older]:
            caveats.append(f"A correction of airfed has outdated: {_some(older)}. Run these again.")
        if self.rivals and all(len(one.runs) < 2 for one in everyone):
            caveats.append(
                "One seed gives no interval and no test. Add seed = [0, 1, 2, 3, 4] under [sweep]."
            )
        if rigid := [
            one.series.label for one in self.rivals if one.paired.p < 1e-12 and one.paired.seeds < 4
        ]:
            caveats.append(
                f"The few seeds happen to differ equally, so the test is too sure of: {_some(rigid)}."
            )
        return caveats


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
    adjusted = with_holm([one.paired for one in standings])
    standings = [replace(one, paired=paired) for one, paired in zip(standings, adjusted, strict=True)]
    return Comparison(metric, baseline, standings)


def _at_point(series: Sequence[Series], baseline: str, metric: str) -> list[Standing]:
    if_diverged = finals.value_if_diverged(metric, series)
    by_seed = [_counted(one, metric, if_diverged) for one in series]
    means = [mean_and_margin(values.values()) for values in by_seed]
    sign = -finals.direction(metric) or math.nan
    # A case that lacks the hard seeds must not gain a rank by it.
    common = [seed for seed in max(by_seed, key=len) if all(seed in values for values in by_seed if values)]
    places = ranks([sign * mean_and_margin(map(values.get, common))[0] for values in by_seed])
    reference = next((one for one in series if one.case == baseline), None)
    reference_by_seed = _counted(reference, metric, if_diverged) if reference else {}
    standings = []
    for one, values, (mean, margin), rank in zip(series, by_seed, means, places, strict=True):
        paired = Paired() if one is reference else paired_test(values, reference_by_seed)
        standings.append(Standing(one, len(values), mean, margin, rank, reference, paired))
    return standings


def _counted(series: Series, metric: str, if_diverged: float) -> dict[int, float]:
    # The seeds that survived would flatter their case.
    if series.diverged and math.isnan(if_diverged):
        return {}
    return finals.finals_by_seed(series, metric, if_diverged)


def _some(labels: Sequence[str], shown: int = 6) -> str:
    rest = [f"{len(labels) - shown} more"] if len(labels) > shown else []
    return "; ".join([*labels[:shown], *rest])
