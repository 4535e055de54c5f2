"""What a search found: each case's minimum over the seeds, what it spent there, and its gaps."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from airfed.analysis import conditions
from airfed.analysis.intervals import POSITIVE, Domain, Reading, SampleMean, mean_of, paired, ranks, with_holm
from airfed.analysis.labels import joined, own_traits, point_traits, qualified
from airfed.analysis.metrics import domain_of
from airfed.core.groups import grouped
from airfed.core.scales import Scale, quantities
from airfed.core.text import finite
from airfed.experiments.axes import used_values
from airfed.experiments.dotted import look_up
from airfed.experiments.search import grid_scale
from airfed.store.migrations import RELEASES
from airfed.store.searches import Attempt, CaseSearch, SearchRecord, SeedSearch

POWER_LIMIT = "link.max_power"
_UNITS = {"time_to_target_s": "s", "energy_to_target_j": "J", "battery_to_target_wh": "Wh"}
MEASURES = ("minimum", "energy", "peak")


@dataclass
class Measure:
    """One quantity of a case at its minimum. It has no readings unless every seed met the target."""

    readings: dict[int, Reading]
    domain: Domain
    rank: int | None = None
    gap: SampleMean = field(default_factory=SampleMean)
    """To the baseline. For the energy and the peak power, it is in dB."""

    @functools.cached_property
    def estimate(self) -> SampleMean:
        return mean_of(self.readings.values(), self.domain)


@dataclass
class CaseResult:
    """One case at one point."""

    record: SearchRecord
    scale: Scale
    search: CaseSearch
    point_label: str
    limit: conditions.PowerLimit | None
    mismatch: str = ""
    """Why its minimum cannot be compared with the baseline's, if so."""

    @property
    def name(self) -> str:
        case, point, settings = self.search.case, self.search.point, self.search.settings
        name = qualified(case, own_traits(point, settings)) if case else settings["link"]["kind"]
        return name + self.release_label

    @property
    def label(self) -> str:
        if not (self.search.case and self.point_label):
            return self.point_label + self.release_label if self.point_label else self.name
        departs = joined(own_traits(self.search.point, self.search.settings))
        return f"{self.name}, {'beside ' if departs else ''}{self.point_label}"

    @property
    def release_label(self) -> str:
        return f" (airfed {RELEASES[self.record.format]})" if self.record.format in RELEASES else ""

    @property
    def is_baseline(self) -> bool:
        return self.search.case == self.record.baseline

    @property
    def reached(self) -> dict[int, Attempt]:
        """The run at the minimum, for each seed that has one."""
        return {walk.seed: walk.minimum for walk in self.search.walks if walk.minimum}

    @property
    def is_complete(self) -> bool:
        """The mean of only those seeds that get there would flatter a case."""
        return len(self.reached) == len(self.search.walks)

    @property
    def is_whole(self) -> bool:
        """Whether the setting is a count. A learning rate is none, even if it is typed as 1."""
        key = self.record.key
        return key == "rounds_to_target" or isinstance(look_up(self.search.settings, key), int)

    @property
    def gap_unit(self) -> str:
        return "ratio" if self._domain.is_logarithmic else "dB" if self.scale.in_decibels else self.scale.unit

    @property
    def at_bottom(self) -> list[int]:
        reached = {} if self.record.is_measured else self.reached
        return [seed for seed, attempt in reached.items() if attempt.step == self.search.bottom]

    @property
    def is_bound(self) -> bool:
        """Whether less than the first value might do."""
        return bool(self.at_bottom) and self.search.has_setting and not self.search.starts_at_lowest

    @property
    def limit_kind(self) -> str:
        return ("average" if self.limit.is_average else "peak") if self.limit else ""

    @property
    def terms(self) -> conditions.Conditions:
        # The searched setting has no one value.
        settings = self.search.settings | {"rounds" if self.record.is_measured else self.record.key: None}
        return conditions.conditions_of(settings, self.search.data, self.record.metric)

    @functools.cached_property
    def minimum(self) -> Measure:
        reached = self.reached if self.is_complete and self.search.has_setting else {}
        return Measure({seed: self._cell(attempt) for seed, attempt in reached.items()}, self._domain)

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
            for walk in self.search.walks
            for attempt in walk.attempts
            if walk.minimum and attempt.step > walk.minimum.step and not attempt.met
        }

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for attempt in self.reached.values() for note in attempt.notes))

    @property
    def errors(self) -> list[str]:
        walks = [*(walk for trial in self.search.trials for walk in trial.walks), *self.search.walks]
        return [walk.error for walk in walks if walk.error]

    @property
    def _domain(self) -> Domain:
        if self.record.is_measured:
            return domain_of(self.record.key)
        first = self.scale.numbers[0]
        if self.search.starts_at_lowest:
            return Domain(self.scale.numbers[self.search.bottom])
        if self.scale.in_decibels or first < 0:
            return Domain()
        return Domain(0, is_logarithmic=bool(self.scale.unit) and first > 0)

    def _cell(self, attempt: Attempt) -> Reading:
        """The true minimum lies between the value that missed the target and the one that met it."""
        if attempt.measured:
            return Reading(*attempt.measured)
        step = attempt.step
        value = self.scale.numbers[step]
        if step == self.search.bottom:
            return Reading.on_grid(value, 1 if self.is_whole and not self.is_bound else 0)
        # A count from a + 1 to b is what the numbers from a + 1/2 to b + 1/2 round to.
        shift = 0.5 if self.is_whole else 0
        return Reading(value, self.scale.numbers[step - 1] + shift, value + shift)

    def number(self, attempt: Attempt) -> float:
        """Return the value that a run tried, or the cost that it measured."""
        if self.record.is_measured:
            return attempt.measured[0] if attempt.measured else math.nan
        return self.scale.numbers[attempt.step]

    def typed(self, attempt: Attempt) -> Any:
        """Return the same as it would be typed."""
        if self.record.is_measured:
            return finite(self.number(attempt))
        return self.record.values[attempt.step]

    def _cost(self, name: str) -> Measure:
        readings = {}
        for walk in self.search.walks:
            if (cost := getattr(walk.minimum, name, None)) is None:
                return Measure({}, POSITIVE)
            ends = sorted([cost, self._cost_a_step_below(walk, name)])
            if name == "energy_j" and (measured := self.reached[walk.seed].measured) and measured[0]:
                # It is known to the same rounds as the searched cost.
                ends = [cost * end / measured[0] for end in measured[1:]]
            readings[walk.seed] = Reading(cost, *ends)
        return Measure(readings, POSITIVE)

    def _cost_a_step_below(self, walk: SeedSearch, name: str) -> float:
        step = self.reached[walk.seed].step
        cost = getattr(walk.minimum, name)
        if step == self.search.bottom:
            return cost
        if self.record.key == POWER_LIMIT and (limits := quantities(self.record.values[step - 1 : step + 1])):
            # The run below has often blown up, so its cost says little. At most, a cost follows the limit.
            return cost * limits[0] / limits[1]
        below = (one for one in walk.attempts if one.step == step - 1 and one.status == "completed")
        return getattr(next(below, None), name, None) or cost


def results_of(record: SearchRecord) -> list[CaseResult]:
    labels = map(joined, point_traits([search.point for search in record.contenders]))
    scale = Scale([], _UNITS.get(record.key, "")) if record.is_measured else grid_scale(record.values)
    limits = conditions.one_kind_per_scheme([_limit(record, one) for one in record.contenders])
    results = [CaseResult(record, scale, *own) for own in zip(record.contenders, labels, limits, strict=True)]
    for group in by_point(results).values():
        _judge(group)
    for name in MEASURES:
        measures = [result.measure(name) for result in results]
        for measure, gap in zip(measures, with_holm([one.gap for one in measures]), strict=True):
            measure.gap = gap
    return results


def _limit(record: SearchRecord, search: CaseSearch) -> conditions.PowerLimit | None:
    """It is a peak limit only if it is one at every value that was tried."""
    limits = []
    for run in (run for walk in search.walks for run in walk.attempts):
        tried = {record.key.removeprefix("link."): record.values[run.step]} if search.has_setting else {}
        limits.append(conditions.limit_of(search.settings["link"] | tried, [run.peak_power_w or 0]))
    limit = max(filter(None, limits), key=lambda limit: limit.is_average, default=None)
    # Searched limits are all of one level, since their minima are set against each other.
    return limit._replace(level="searched") if limit and record.key == POWER_LIMIT else limit


def by_point(results: Sequence[CaseResult]) -> dict[str, list[CaseResult]]:
    return grouped((result.point_label, result) for result in results)


def has_mixed_limits(results: Sequence[CaseResult]) -> bool:
    return conditions.mixes_limits(result.limit for result in results if result.reached)


def _judge(results: list[CaseResult]) -> None:
    """Pair each case of one point with the baseline, and rank those that can be compared with it."""
    baseline = next(result for result in results if result.is_baseline)
    for result in results:
        result.mismatch = conditions.differences(result.terms, baseline.terms)
    alike = [result for result in results if not result.mismatch]
    for result in alike:
        if has_mixed_limits([result, baseline]):
            result.mismatch = conditions.MIXED_LIMITS
        # Where a value is only a bound, a gap would be one too, and must not pass for an estimate.
        if not (result is baseline or result.is_bound or baseline.is_bound):
            for name in ("energy", "peak") if result.mismatch else MEASURES:
                own = result.measure(name)
                gap = paired(own.readings, baseline.measure(name).readings, own.domain)
                own.gap = gap if name == "minimum" else gap.in_decibels()
    if len(alike) == 1 < len(results):
        return
    if not has_mixed_limits(alike):
        for result, rank in zip(alike, _ranks_by_minimum(alike), strict=True):
            result.minimum.rank = rank
    # At a bound, a cost is that of the range's end, and not what the case needs.
    if not any(result.is_bound and result.is_complete for result in alike):
        for costs in ([result.energy for result in alike], [result.peak for result in alike]):
            for cost, rank in zip(costs, ranks([one.estimate.mean for one in costs]), strict=True):
                cost.rank = rank


def _ranks_by_minimum(results: list[CaseResult]) -> list[int | None]:
    """Bounds share the first rank if they lie below all others. If not, no order is known."""
    means = [result.minimum.estimate.mean for result in results]
    bounds = [mean for mean, result in zip(means, results, strict=True) if result.is_bound]
    found = [mean for mean, result in zip(means, results, strict=True) if not result.is_bound]
    if any(bound >= mean for bound in bounds for mean in found):
        return [None] * len(results)
    return ranks(
        [mean - math.inf if one.is_bound else mean for mean, one in zip(means, results, strict=True)]
    )


def attempts_frame(results: Sequence[CaseResult]) -> pd.DataFrame:
    rows = []
    for result in results:
        record, search = result.record, result.search
        used = used_values(search.point, search.settings)
        stages = [("tuning", trial.settings, trial.walks) for trial in search.trials]
        for stage, settings, walks in [*stages, ("reported", search.tuned, search.walks)]:
            head = {"case": search.case, **used, "stage": stage, **settings}
            rows += [
                head
                | {"seed": walk.seed, record.key: result.typed(one), "number": result.number(one)}
                | {record.metric: one.final}
                | one.model_dump(include={"status", "met", "energy_j", "peak_power_w", "run"})
                for walk in walks
                for one in walk.attempts
            ]
    return pd.DataFrame(rows)


def as_row(result: CaseResult) -> dict[str, Any]:
    record, search, minimum = result.record, result.search, result.minimum.estimate
    by_seed = {str(walk.seed): result.typed(walk.minimum) if walk.minimum else None for walk in search.walks}
    row = {
        "case": search.case,
        "point": search.point,
        "tuned": search.tuned,
        "by_seed": by_seed,
        "mean": minimum.mean,
        "low": math.nan if result.is_bound else minimum.low,
        "high": math.nan if result.is_bound else minimum.high,
        "unit": result.scale.unit or None,
        "limit": result.limit_kind or None,
        "energy_j": result.energy.estimate.mean,
        "runs": sum(len(walk.attempts) for walk in search.walks),
        "tuning_runs": sum(len(walk.attempts) for trial in search.trials for walk in trial.walks),
        "peak_power_w": result.peak.estimate.mean,
        "baseline": record.baseline,
        "not_compared": result.mismatch or None,
        "gap_unit": result.gap_unit or None,
    }
    for prefix, measure in (("", result.minimum), ("energy_", result.energy), ("peak_", result.peak)):
        row |= {f"{prefix}rank": measure.rank, f"{prefix}gap": measure.gap.mean}
        row |= {f"{prefix}gap_{key}": getattr(measure.gap, key) for key in ("low", "high", "p", "p_adjusted")}
    return row | {
        "at_bottom": [str(seed) for seed in result.at_bottom],
        "contradicted": [str(seed) for seed in result.contradicted],
        "failed": [str(walk.seed) for walk in search.walks if walk.error],
    }
