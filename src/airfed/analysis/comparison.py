"""How each case ended beside a baseline, at each swept point."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from airfed.analysis import conditions, targets
from airfed.analysis.finals import final_mean, finals_by_seed, lacks, rule_for_diverged
from airfed.analysis.intervals import Domain, SampleMean, mean_of, paired, ranks, with_holm
from airfed.analysis.labels import joined
from airfed.analysis.metrics import direction, domain_of
from airfed.analysis.series import Series
from airfed.core.errors import InputError, suggest
from airfed.core.groups import grouped
from airfed.experiments.targets import TO_TARGET, CostLimit

_SPENDING = ("peak_power_w", "energy_j", "total_energy_j", "energy_to_target_j")
"""These mean the same under any kind of power limit."""


@dataclass
class Standing:
    """One case at one point. Diverged seeds count in all its numbers, by the rule in `finals`."""

    series: Series
    limit: conditions.PowerLimit | None
    final: SampleMean
    rank: int | None = None
    """Among the cases at its point that can be compared with the baseline."""
    baseline: Series | None = None
    """At its point."""
    gap: SampleMean = field(default_factory=SampleMean)
    """The difference or the ratio to the baseline."""
    difference: float = math.nan
    mismatch: str = ""
    """Why it cannot be compared with the baseline, if so."""
    missed: int = 0
    """The seeds that miss the target, if the metric is counted to one."""
    unknown: str = ""
    """Why it has no value at the budget, or none at all, if so."""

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
    budget: CostLimit | None = None
    """At which all runs were stopped."""

    @property
    def others(self) -> list[Standing]:
        """All but the baseline."""
        return [one for one in self.standings if not one.is_baseline]

    @property
    def series(self) -> list[Series]:
        return [one.series for one in self.standings]

    @property
    def mixes_limits(self) -> bool:
        """Whether a point has no ranks, since some of its cases have a peak limit and some an average one."""
        points = ([one for one in own if not one.mismatch] for own in self.by_point().values())
        return any(_mix_limits(alike, self.metric) for alike in points)

    def by_point(self) -> dict[str, list[Standing]]:
        return grouped((one.point_label, one) for one in self.standings)

    def frame(self) -> pd.DataFrame:
        is_other = [not one.is_baseline for one in self.standings]
        return pd.DataFrame(map(self._row, self.standings))[is_other].reset_index(drop=True)

    def _row(self, standing: Standing) -> dict[str, Any]:
        series, gap = standing.series, standing.gap
        ratio, difference = (gap, SampleMean()) if gap.is_ratio else (SampleMean(), gap)
        row = {"case": series.case, "point": series.point, "seeds": gap.seeds}
        row |= {"difference": standing.difference, "low": difference.low, "high": difference.high}
        row |= {"ratio": ratio.mean, "ratio_low": ratio.low, "ratio_high": ratio.high}
        row |= {
            "p": gap.p,
            "p_adjusted": gap.p_adjusted,
            "not_compared": standing.mismatch or standing.unknown or None,
        }
        for prefix, one in (("", series), ("baseline_", standing.baseline)):
            row[f"{prefix}diverged"] = one.diverged if one else 0
            row[f"{prefix}missed"] = targets.misses(one) if one and self.metric in TO_TARGET else 0
            row[f"{prefix}energy_j"] = one.mean("total_energy_j").mean if one else math.nan
            row[f"{prefix}peak_power_w"] = one.mean("peak_power_w").mean if one else math.nan
        return row

    def caveats(self) -> list[str]:
        """Return what a reader must know to trust the numbers."""
        everyone = self.series
        seeds = len({run.settings["seed"] for one in everyone for run in one.runs})
        affected = grouped((text, one.series) for one in self.standings for text in self._caveats(one, seeds))
        caveats = [f"{_some(series)}: {caveat}" for caveat, series in affected.items()]
        caveats += self._on_unlike_accounts()
        if self.others and all(len(one.runs) < 2 for one in everyone):
            caveats.append("One seed gives no interval or test. Add seed = [0, 1, 2, 3, 4] under [sweep].")
        return caveats

    def _on_unlike_accounts(self) -> Iterator[str]:
        measures = {self.metric, self.budget.total if self.budget else ""}
        for cost, text, leaves_out in (
            ("time_s", "the time is airtime alone", lambda one: one.time_is_airtime),
            ("energy_j", "the energy leaves out computing", lambda one: not one.records("compute_energy_j")),
        ):
            counted = [one for one in self.series if one.records(cost)]
            partial = list(filter(leaves_out, counted))
            is_compared = any(cost in (name.removeprefix("total_"), TO_TARGET.get(name)) for name in measures)
            if is_compared and 0 < len(partial) < len(counted):
                yield f"{_some(partial)}: {text}, unlike that of the others."

    def _caveats(self, standing: Standing, seeds: int) -> Iterator[str]:
        series, metric = standing.series, self.metric
        if standing.mismatch:
            advice = " `airfed search` ranks such cases by peak power and by energy, at equal accuracy."
            advice += " Or set link.peak_limit to link.max_power."
            advice = advice if standing.mismatch == conditions.MIXED_LIMITS else ""
            yield f"not compared with {self.baseline}, since they differ in {standing.mismatch}.{advice}"
        if standing.unknown:
            yield f"not compared, since it {standing.unknown}."
            if standing.is_baseline and lacks(series, metric):
                yield f"it is the baseline. Choose one that has {metric}, with --baseline."
            return
        if standing.missed:
            yield f"seeds missed the target. {targets.CENSORING}"
        if series.diverged and metric not in TO_TARGET:
            yield f"seeds diverged. {rule_for_diverged(series, metric)}"
        recording = (run for run in series.pooled if metric in series.frames[run.settings["seed"]])
        if any(math.isnan(series.final(run, metric)) for run in recording):
            yield f"not compared, since seeds end without a finite {metric}."
        if len(series.pooled) + series.diverged < seeds:
            yield f"some of the {seeds} seeds have no result. Pairs and ranks use the shared ones."
        if series.runs[0].older:
            yield "stored by an older release, whose numbers may differ from today's."


def compare(
    series: Sequence[Series], baseline: str | None, metric: str, budget: CostLimit | None = None
) -> Comparison:
    """Without a `baseline`, the first case is taken."""
    reasons = [""] * len(series)
    if budget:
        series, reasons = map(list, zip(*targets.at_budget(series, budget), strict=True))
    names = list(dict.fromkeys(one.case for one in series))
    baseline = names[0] if baseline is None else baseline
    if baseline not in names:
        what = "a case" if series[0].runs[0].case else "a series (these runs have no [cases])"
        raise InputError(f'The baseline "{baseline}" is not {what}. {suggest(str(baseline), names)}')
    links = [one.power_settings for one in series]
    peaks = [[one.final(run, "peak_power_w") for run in one.runs] for one in series]
    limits = conditions.one_kind_per_scheme(list(map(conditions.limit_of, links, peaks)))
    finals = [final_mean(one, metric) for one in series]
    standings = list(map(Standing, series, limits, finals))
    for standing, reason in zip(standings, reasons, strict=True):
        standing.unknown = reason or (f"has no {metric}" if lacks(standing.series, metric) else "")
        standing.missed = targets.misses(standing.series) if metric in TO_TARGET else 0
    for group in grouped((repr(one.series.point), one) for one in standings).values():
        _judge(group, baseline, metric, any_rounds=budget is not None)
    for standing, gap in zip(standings, with_holm([one.gap for one in standings]), strict=True):
        standing.gap = gap
    return Comparison(metric, baseline, standings, budget)


def _judge(standings: Sequence[Standing], baseline_name: str, metric: str, *, any_rounds: bool) -> None:
    """Pair each case of one point with the baseline, and rank those that can be compared with it."""
    baseline = next((one for one in standings if one.series.case == baseline_name), None)
    for one in standings:
        one.baseline = baseline.series if baseline else None
        one.mismatch = _mismatch(one, baseline or standings[0], metric, any_rounds)
        if one.baseline and not (one.is_baseline or one.mismatch):
            own, other = finals_by_seed(one.series, metric), finals_by_seed(one.baseline, metric)
            one.gap, one.difference = paired(own, other, domain_of(metric)), paired(own, other, Domain()).mean
    alike = [one for one in standings if not one.mismatch]
    if len(alike) > 1 and direction(metric) and not _mix_limits(alike, metric):
        for one, rank in zip(alike, _ranks(alike, metric), strict=True):
            one.rank = rank


def _mismatch(one: Standing, other: Standing, metric: str, any_rounds: bool) -> str:
    """Return what keeps two cases from being compared, if anything does."""
    runs = one.series.runs[0], other.series.runs[0]
    # This comes first, since older releases kept too little to tell whether the data differ.
    if len({run.older and run.release for run in runs}) > 1:
        return "the release of airfed"
    unstated = {"rounds": None} if any_rounds else {}
    terms = (conditions.conditions_of(run.si_settings | unstated, run._data, metric) for run in runs)
    mixed = conditions.MIXED_LIMITS if _mix_limits([one, other], metric) else ""
    return conditions.differences(*terms) or mixed


def _mix_limits(standings: Sequence[Standing], metric: str) -> bool:
    return metric not in _SPENDING and conditions.mixes_limits(one.limit for one in standings)


def _ranks(standings: Sequence[Standing], metric: str) -> list[int | None]:
    """Ranks rest on the seeds that all have, so that no case gains by lacking the hard ones."""
    by_seed = [finals_by_seed(one.series, metric) for one in standings]
    common = [seed for seed in max(by_seed, key=len) if all(seed in finals for finals in by_seed if finals)]
    shared = ([finals[seed] for seed in common if finals] for finals in by_seed)
    scores = [-direction(metric) * mean_of(finals, domain_of(metric)).mean for finals in shared]
    places = ranks(scores)
    # Those that miss the target share the last place, since nothing orders them.
    last = sum(place is not None for place in places) + 1
    return [last if one.missed and last > 1 else place for one, place in zip(standings, places, strict=True)]


def _some(series: Sequence[Series], shown: int = 6) -> str:
    rest = [f"{len(series) - shown} more"] if len(series) > shown else []
    return "; ".join([*(one.label for one in series[:shown]), *rest])
