"""What a search found: each case's minimum over the seeds, what it spent there, and its gaps."""

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from airfed.analysis import conditions
from airfed.analysis.intervals import POSITIVE, Domain, Estimate, Reading, mean_of, paired, ranks, with_holm
from airfed.analysis.labels import joined, own_traits, point_traits, qualified
from airfed.core.scales import Scale, quantities
from airfed.experiments.axes import used_values
from airfed.experiments.dotted import look_up
from airfed.experiments.search import grid_scale
from airfed.store.searches import Attempt, Contender, SearchRecord, Walk

POWER_LIMIT = "link.max_power"
MEASURES = ("minimum", "energy", "peak")


@dataclass
class Measure:
    """One quantity of a case at its minimum. It has no readings unless every seed met the target."""

    readings: dict[int, Reading]
    domain: Domain
    rank: int | None = None
    gap: Estimate = field(default_factory=Estimate)
    """To the baseline. For the energy and the peak power, it is in dB."""

    @functools.cached_property
    def estimate(self) -> Estimate:
        return mean_of(self.readings.values(), self.domain)


@dataclass
class Need:
    """One case at one point."""

    record: SearchRecord
    scale: Scale
    contender: Contender
    point_label: str
    unlike: str = ""
    """Why its minimum cannot be compared with the baseline's, if so."""

    @property
    def name(self) -> str:
        case, point, settings = self.contender.case, self.contender.point, self.contender.settings
        return qualified(case, own_traits(point, settings)) if case else settings["link"]["kind"]

    @property
    def label(self) -> str:
        if not (self.contender.case and self.point_label):
            return self.point_label or self.name
        return f"{self.name}, {'' if self.name == self.contender.case else 'beside '}{self.point_label}"

    @property
    def is_baseline(self) -> bool:
        return self.contender.case == self.record.baseline

    @property
    def reached(self) -> dict[int, Attempt]:
        """The run at the minimum, for each seed that has one."""
        return {walk.seed: walk.least for walk in self.contender.walks if walk.least}

    @property
    def is_complete(self) -> bool:
        """The mean of only those seeds that get there would flatter a case."""
        return len(self.reached) == len(self.contender.walks)

    @property
    def is_whole(self) -> bool:
        """Whether the setting is a count. A learning rate is none, even if it is typed as 1."""
        return isinstance(look_up(self.contender.settings, self.record.key), int)

    @property
    def gap_unit(self) -> str:
        return "ratio" if self._domain.is_logarithmic else "dB" if self.scale.in_decibels else self.scale.unit

    @property
    def at_bottom(self) -> list[int]:
        return [seed for seed, attempt in self.reached.items() if attempt.step == self.contender.bottom]

    @property
    def is_bound(self) -> bool:
        """Whether less than the first value might do."""
        return bool(self.at_bottom) and self.contender.has_setting and not self._starts_at_lowest

    @functools.cached_property
    def power_limit(self) -> conditions.PowerLimit | None:
        """Searched limits are all of one level, since their minima are set against each other."""
        is_searched = self.record.key == POWER_LIMIT and self.contender.has_setting
        fixed, runs = look_up(self.contender.settings, POWER_LIMIT), self.reached.values()
        watts = quantities([self.record.values[run.step] if is_searched else fixed for run in runs])
        if not watts:
            return None
        limits = map(conditions.PowerLimit.of, watts, (run.peak_power_w or 0 for run in runs))
        limit = max(limits, key=lambda limit: limit.kind == "average")
        return limit._replace(level="searched") if is_searched else limit

    @property
    def limit_kind(self) -> str:
        return self.power_limit.kind if self.power_limit else ""

    @property
    def terms(self) -> conditions.Conditions:
        # The searched setting has no one value.
        settings = self.contender.settings | {self.record.key: None}
        return conditions.conditions_of(settings, self.contender.data, self.record.metric)

    @functools.cached_property
    def minimum(self) -> Measure:
        reached = self.reached if self.is_complete and self.contender.has_setting else {}
        return Measure({seed: self._cell(attempt.step) for seed, attempt in reached.items()}, self._domain)

    @functools.cached_property
    def energy(self) -> Measure:
        return self._cost("energy_j")

    @functools.cached_property
    def peak(self) -> Measure:
        return self._cost("peak_power_w")

    def measure(self, name: str) -> Measure:
        return getattr(self, name)

    @property
    def contradicted(self) -> dict[int, int]:
        """The step of a run that missed the target although a lower one met it, by seed."""
        return {
            walk.seed: attempt.step
            for walk in self.contender.walks
            for attempt in walk.attempts
            if walk.least and attempt.step > walk.least.step and not attempt.met
        }

    @property
    def errors(self) -> list[str]:
        walks = [*(walk for trial in self.contender.trials for walk in trial.walks), *self.contender.walks]
        return [walk.error for walk in walks if walk.error]

    @property
    def _starts_at_lowest(self) -> bool:
        if self.contender.starts_at_lowest is None:
            return self.is_whole and self.scale.numbers[self.contender.bottom] == 1
        return self.contender.starts_at_lowest

    @property
    def _domain(self) -> Domain:
        first = self.scale.numbers[0]
        if self._starts_at_lowest:
            return Domain(self.scale.numbers[self.contender.bottom])
        if self.scale.in_decibels or first < 0:
            return Domain()
        return Domain(0, is_logarithmic=bool(self.scale.unit) and first > 0)

    def _cell(self, step: int) -> Reading:
        """The true minimum lies between the value that missed the target and the one that met it."""
        value = self.scale.numbers[step]
        if step == self.contender.bottom:
            return Reading.on_grid(value, 1 if self.is_whole and not self.is_bound else 0)
        # A count from a + 1 to b is what the numbers from a + 1/2 to b + 1/2 round to.
        shift = 0.5 if self.is_whole else 0
        return Reading(value, self.scale.numbers[step - 1] + shift, value + shift)

    def _cost(self, name: str) -> Measure:
        readings = {}
        for walk in self.contender.walks:
            cost = getattr(walk.least, name, None)
            if cost is None:
                return Measure({}, POSITIVE)
            readings[walk.seed] = Reading(cost, *sorted([cost, self._cost_a_step_below(walk, name)]))
        return Measure(readings, POSITIVE)

    def _cost_a_step_below(self, walk: Walk, name: str) -> float:
        step = self.reached[walk.seed].step
        cost = getattr(walk.least, name)
        if step == self.contender.bottom:
            return cost
        if self.record.key == POWER_LIMIT and (limits := quantities(self.record.values[step - 1 : step + 1])):
            # The run below has often blown up, so its cost says little. At most, a cost follows the limit.
            return cost * limits[0] / limits[1]
        below = (one for one in walk.attempts if one.step == step - 1 and one.status == "completed")
        return getattr(next(below, None), name, None) or cost


def needs_of(record: SearchRecord) -> list[Need]:
    labels = map(joined, point_traits([contender.point for contender in record.contenders]))
    scale = grid_scale(record.values)
    needs = [Need(record, scale, *pair) for pair in zip(record.contenders, labels, strict=True)]
    for group in by_point(needs).values():
        _judge(group)
    for name in MEASURES:
        measures = [need.measure(name) for need in needs]
        for measure, gap in zip(measures, with_holm([one.gap for one in measures]), strict=True):
            measure.gap = gap
    return needs


def by_point(needs: Sequence[Need]) -> dict[str, list[Need]]:
    points = collections.defaultdict(list)
    for need in needs:
        points[need.point_label].append(need)
    return points


def has_unlike_limits(needs: Sequence[Need]) -> bool:
    return conditions.mixes_limits(need.power_limit for need in needs)


def _judge(needs: list[Need]) -> None:
    """Pair each case of one point with the baseline, and rank those that can be compared with it."""
    baseline = next(need for need in needs if need.is_baseline)
    for need in needs:
        need.unlike = conditions.differences(need.terms, baseline.terms)
    alike = [need for need in needs if not need.unlike]
    for need in alike:
        if has_unlike_limits([need, baseline]):
            need.unlike = conditions.UNLIKE_LIMITS
        # Where a value is only a bound, a gap would be one too, and must not pass for an estimate.
        if not (need is baseline or need.is_bound or baseline.is_bound):
            for name in ("energy", "peak") if need.unlike else MEASURES:
                own = need.measure(name)
                gap = paired(own.readings, baseline.measure(name).readings, own.domain)
                own.gap = gap if name == "minimum" else gap.in_decibels()
    if len(alike) == 1 < len(needs):
        return
    if not has_unlike_limits(alike):
        for need, rank in zip(alike, _ranks_by_minimum(alike), strict=True):
            need.minimum.rank = rank
    # At a bound, a cost is that of the range's end, and not what the case needs.
    if not any(need.is_bound and need.is_complete for need in alike):
        for costs in ([need.energy for need in alike], [need.peak for need in alike]):
            for cost, rank in zip(costs, ranks([one.estimate.mean for one in costs]), strict=True):
                cost.rank = rank


def _ranks_by_minimum(needs: list[Need]) -> list[int | None]:
    """Bounds share the first rank if they lie below all others. If not, no order is known."""
    means = [need.minimum.estimate.mean for need in needs]
    bounds = [mean for mean, need in zip(means, needs, strict=True) if need.is_bound]
    found = [mean for mean, need in zip(means, needs, strict=True) if not need.is_bound]
    if any(bound >= mean for bound in bounds for mean in found):
        return [None] * len(needs)
    return ranks(
        [mean - math.inf if need.is_bound else mean for mean, need in zip(means, needs, strict=True)]
    )


def as_frame(needs: list[Need]) -> pd.DataFrame:
    return pd.DataFrame([_row(need) for need in needs])


def attempts_frame(needs: Sequence[Need]) -> pd.DataFrame:
    rows = []
    for need in needs:
        record, contender, numbers = need.record, need.contender, need.scale.numbers
        used = used_values(contender.point, contender.settings)
        stages = [("tuning", trial.settings, trial.walks) for trial in contender.trials]
        for stage, settings, walks in [*stages, ("reported", contender.tuned, contender.walks)]:
            head = {"case": contender.case, **used, "stage": stage, **settings}
            rows += [
                head
                | {"seed": walk.seed, record.key: record.values[one.step], "number": numbers[one.step]}
                | {record.metric: one.final}
                | one.model_dump(include={"status", "met", "energy_j", "peak_power_w", "run"})
                for walk in walks
                for one in walk.attempts
            ]
    return pd.DataFrame(rows)


def _row(need: Need) -> dict[str, Any]:
    record, contender, minimum = need.record, need.contender, need.minimum.estimate
    by_seed = {
        str(walk.seed): record.values[walk.least.step] if walk.least else None for walk in contender.walks
    }
    row = {
        "case": contender.case,
        "point": contender.point,
        "tuned": contender.tuned,
        "by_seed": by_seed,
        "mean": minimum.mean,
        "low": math.nan if need.is_bound else minimum.low,
        "high": math.nan if need.is_bound else minimum.high,
        "unit": need.scale.unit or None,
        "limit": need.limit_kind or None,
        "energy_j": need.energy.estimate.mean,
        "runs": sum(len(walk.attempts) for walk in contender.walks),
        "tuning_runs": sum(len(walk.attempts) for trial in contender.trials for walk in trial.walks),
        "peak_power_w": need.peak.estimate.mean,
        "baseline": record.baseline,
        "not_compared": need.unlike or None,
        "gap_unit": need.gap_unit or None,
    }
    for prefix, measure in (("", need.minimum), ("energy_", need.energy), ("peak_", need.peak)):
        row |= {f"{prefix}rank": measure.rank, f"{prefix}gap": measure.gap.mean}
        row |= {f"{prefix}gap_{key}": getattr(measure.gap, key) for key in ("low", "high", "p", "p_adjusted")}
    return row | {
        "at_bottom": [str(seed) for seed in need.at_bottom],
        "contradicted": [str(seed) for seed in need.contradicted],
        "failed": [str(walk.seed) for walk in contender.walks if walk.error],
    }
