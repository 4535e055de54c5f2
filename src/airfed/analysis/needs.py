"""What a search found: each case's least value over the seeds, what it spent there, and its gaps."""

import collections
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pandas as pd

from airfed.analysis.intervals import mean_and_margin
from airfed.analysis.labels import joined, point_traits
from airfed.analysis.paired import Paired, paired_test, ranks, with_holm
from airfed.core.scales import quantities
from airfed.core.units import to_decibels
from airfed.store.searches import Attempt, Contender, SearchRecord, Walk

# Our choices, well past how much runs differ by chance.
_CLEARLY_LESS_ACCURATE = 0.1
_CLEARLY_MORE_LOSS = 2
_CLEARLY_MORE_POWER = 1.1


@dataclass(frozen=True)
class Need:
    """One case at one point. It has no means unless every seed met the target."""

    record: SearchRecord
    contender: Contender
    point_label: str
    rank: int | None = None
    energy_rank: int | None = None
    gap: Paired = field(default_factory=Paired)
    """To the baseline, in the unit of the grid."""
    energy_gap: Paired = field(default_factory=Paired)
    """In dB."""

    @property
    def name(self) -> str:
        return self.contender.case or self.contender.settings["link"]["kind"]

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.contender.case, self.point_label])) or self.name

    @property
    def is_baseline(self) -> bool:
        return self.contender.case == self.record.baseline

    @property
    def reached(self) -> dict[int, Attempt]:
        """The run at the least value, for each seed that has one."""
        return {walk.seed: walk.least for walk in self.contender.walks if walk.least}

    @property
    def is_complete(self) -> bool:
        """The mean of only those seeds that get there would flatter a case."""
        return len(self.reached) == len(self.contender.walks)

    @property
    def at_bottom(self) -> list[int]:
        return [seed for seed, attempt in self.reached.items() if attempt.step == self.contender.bottom]

    @property
    def is_bound(self) -> bool:
        """Whether less than the first value might do. There is no less than one port, device or round."""
        first = self.record.values[self.contender.bottom]
        is_floor = isinstance(first, int) and first <= 1 and self.contender.has_setting
        return bool(self.at_bottom) and not is_floor

    @property
    def rounding(self) -> float:
        """The deviation of a value that may lie anywhere in the step below it. More seeds do not lower it."""
        numbers = self.record.numbers
        steps = [attempt.step for attempt in self._counted.values()]
        widths = [numbers[step] - numbers[step - 1] if step else 1 for step in steps]
        return max(widths, default=0) / math.sqrt(12)

    @property
    def exceeds_limit(self) -> bool:
        """Whether the least power limit was kept only on average."""
        limits = quantities([self.record.values[attempt.step] for attempt in self._counted.values()])
        if self.record.key != "link.max_power" or not limits:
            return False
        return self.peak_power > _CLEARLY_MORE_POWER * max(limits)

    @property
    def least(self) -> dict[int, float]:
        return {seed: self.record.numbers[attempt.step] for seed, attempt in self._counted.items()}

    @property
    def energies(self) -> dict[int, float]:
        energies = {seed: attempt.energy_j for seed, attempt in self._counted.items()}
        return {seed: energy for seed, energy in energies.items() if energy is not None}

    @property
    def mean(self) -> tuple[float, float]:
        return mean_and_margin(self.least.values())

    @property
    def energy(self) -> tuple[float, float]:
        return mean_and_margin(self.energies.values())

    @property
    def peak_power(self) -> float:
        return mean_and_margin(attempt.peak_power_w for attempt in self._counted.values())[0]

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
    def _counted(self) -> dict[int, Attempt]:
        return self.reached if self.is_complete else {}


def needs_of(record: SearchRecord) -> list[Need]:
    labels = map(joined, point_traits([contender.point for contender in record.contenders]))
    needs = [Need(record, *pair) for pair in zip(record.contenders, labels, strict=True)]
    judged = {id(one.contender): one for group in by_point(needs).values() for one in _judged(group)}
    needs = [judged[id(contender)] for contender in record.contenders]
    gaps = with_holm([need.gap for need in needs])
    energy_gaps = with_holm([need.energy_gap for need in needs])
    return [
        replace(need, gap=gap, energy_gap=energy_gap)
        for need, gap, energy_gap in zip(needs, gaps, energy_gaps, strict=True)
    ]


def by_point(needs: Sequence[Need]) -> dict[str, list[Need]]:
    points = collections.defaultdict(list)
    for need in needs:
        points[need.point_label].append(need)
    return points


def _judged(needs: list[Need]) -> list[Need]:
    """Rank the cases of one point, and pair each with the baseline."""
    places = _ranks_by_value(needs)
    # At a bound, the energy is that of the range's end, and not what the case needs.
    is_known = not any(need.is_bound and need.energies for need in needs)
    energy_places = ranks([need.energy[0] if is_known else math.nan for need in needs])
    baseline = next(need for need in needs if need.is_baseline)
    judged = []
    for need, rank, energy_rank in zip(needs, places, energy_places, strict=True):
        need = replace(need, rank=rank, energy_rank=energy_rank)
        # Where a value is only a bound, the gap would be one too, and must not pass for an estimate.
        if not (need.is_baseline or need.is_bound or baseline.is_bound):
            rounding = math.hypot(need.rounding, baseline.rounding)
            gap = paired_test(need.least, baseline.least, rounding)
            # Energy mostly follows the power, and then has its rounding too.
            energies = _in_decibels(need.energies), _in_decibels(baseline.energies)
            energy_gap = paired_test(*energies, rounding if gap_unit(need.record) == "dB" else 0)
            need = replace(need, gap=gap, energy_gap=energy_gap)
        judged.append(need)
    return judged


def _ranks_by_value(needs: list[Need]) -> list[int | None]:
    """Bounds share the first rank if they lie below all others. If not, no order is known."""
    means = [need.mean[0] if need.contender.has_setting else math.nan for need in needs]
    bounds = [mean for mean, need in zip(means, needs, strict=True) if need.is_bound]
    found = [mean for mean, need in zip(means, needs, strict=True) if not need.is_bound]
    if any(bound >= mean for bound in bounds for mean in found):
        return [None] * len(needs)
    return ranks(
        [mean - math.inf if need.is_bound else mean for mean, need in zip(means, needs, strict=True)]
    )


def _in_decibels(energies: dict[int, float]) -> dict[int, float]:
    return {seed: to_decibels(energy) for seed, energy in energies.items()} if all(energies.values()) else {}


def worsens(record: SearchRecord, walk: Walk) -> bool:
    """Tell whether a walk that never met the target ended clearly worse at its top than further down."""
    if walk.least or walk.error:
        return False
    *lower, top = sorted(walk.attempts, key=lambda attempt: attempt.step)
    finals = [one.final for one in lower if one.final is not None and one.status != "diverged"]
    if not finals:
        return False
    if top.final is None or top.status == "diverged":
        return True
    if record.metric == "test_accuracy":
        return top.final < max(finals) - _CLEARLY_LESS_ACCURATE
    return top.final > _CLEARLY_MORE_LOSS * min(finals)


def gap_unit(record: SearchRecord) -> str:
    return "dB" if record.unit.startswith("dB") else record.unit


def as_frame(needs: list[Need]) -> pd.DataFrame:
    return pd.DataFrame([_row(need) for need in needs])


def attempts_frame(needs: Sequence[Need]) -> pd.DataFrame:
    rows = []
    for need in needs:
        record, contender = need.record, need.contender
        stages = [("tuning", trial.settings, trial.walks) for trial in contender.trials]
        for stage, settings, walks in [*stages, ("reported", contender.tuned, contender.walks)]:
            head = {"case": contender.case, **contender.point, "stage": stage, **settings}
            rows += [
                head
                | {"seed": walk.seed, record.key: record.values[one.step], "number": record.numbers[one.step]}
                | {record.metric: one.final}
                | one.model_dump(include={"status", "met", "energy_j", "peak_power_w", "run"})
                for walk in walks
                for one in walk.attempts
            ]
    return pd.DataFrame(rows)


def _row(need: Need) -> dict[str, Any]:
    record, contender = need.record, need.contender
    mean, margin = need.mean
    by_seed = {
        str(walk.seed): record.values[walk.least.step] if walk.least else None for walk in contender.walks
    }
    return {
        "case": contender.case,
        "point": contender.point,
        "tuned": contender.tuned,
        "by_seed": by_seed,
        "mean": mean,
        "low": mean - margin,
        "high": mean + margin,
        "unit": record.unit or None,
        "energy_j": need.energy[0],
        "runs": sum(len(walk.attempts) for walk in contender.walks),
        "tuning_runs": sum(len(walk.attempts) for trial in contender.trials for walk in trial.walks),
        "peak_power_w": need.peak_power,
        "rank": need.rank,
        "energy_rank": need.energy_rank,
        "baseline": record.baseline,
        **_prefixed("gap", need.gap),
        **_prefixed("energy_gap", need.energy_gap),
        "at_bottom": [str(seed) for seed in need.at_bottom],
        "contradicted": [str(seed) for seed in need.contradicted],
        "failed": [str(walk.seed) for walk in contender.walks if walk.error],
    }


def _prefixed(name: str, paired: Paired) -> dict[str, float]:
    fields = asdict(paired)
    return {name: paired.difference} | {
        f"{name}_{key}": fields[key] for key in ("low", "high", "p", "p_adjusted")
    }
