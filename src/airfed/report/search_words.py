"""What a search found, as tables and as sentences for a paper."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from airfed.analysis.conditions import MIXED_LIMITS
from airfed.analysis.intervals import SampleMean
from airfed.analysis.labels import spoken
from airfed.analysis.minima import POWER_LIMIT, CaseResult, by_point, has_mixed_limits
from airfed.core.scales import scale_of
from airfed.core.text import as_number, as_text, counted, describe
from airfed.report import words
from airfed.store.searches import SearchRecord, SeedSearch

_COSTS = {"peak": "measured peak power", "energy": "energy"}
_BATTERY = "link.limits.energy"
_SEARCHED = {POWER_LIMIT: "transmit power", _BATTERY: "battery capacity", "link.battery": "battery capacity"}
_SEARCHED |= {"rounds_to_target": "rounds", "time_to_target_s": "time", "energy_to_target_j": "energy"}
_SEARCHED |= {"battery_to_target_wh": "battery capacity"}


def goal(record: SearchRecord) -> str:
    within = f" within {record.budget}" if record.budget else ""
    if record.metric == "test_accuracy":
        return f"{100 * record.target:g}% test accuracy{within}"
    return f"a {words.metric_name(record.metric)} of {record.target:g}{within}"


def _minimum_name(result: CaseResult) -> str:
    name = _SEARCHED.get(result.record.key) or spoken(result.record.key)
    if name == "time" and result.record.is_airtime:
        name = "airtime"
    return f"minimum number of {name}" if result.is_whole and name.endswith("s") else f"minimum {name}"


def minimum_title(results: Sequence[CaseResult]) -> str:
    result = max(results, key=lambda result: result.search.has_setting)
    name = f"M{_minimum_name(result)[1:]}"
    return f"{name} ({result.scale.unit})" if result.scale.unit else name


def ranking_table(results: Sequence[CaseResult]) -> pd.DataFrame:
    title, shows_limits = minimum_title(results), has_mixed_limits(results)

    def row(result: CaseResult) -> dict[str, str]:
        gap = "not comparable" if result.mismatch else _gap(result, result.minimum.gap, _value_form(result))
        return {
            "Rank": str(result.minimum.rank or "-"),
            "Limit": result.limit_kind if shows_limits else "",
            title: minimum_cell(result),
            f"Gap ({result.gap_unit})" if result.gap_unit else "Gap": gap,
            "p (Holm)": _p(result, result.minimum.gap),
        }

    return _table(results, row)


def spending_table(results: Sequence[CaseResult]) -> pd.DataFrame:
    def row(result: CaseResult) -> dict[str, str]:
        return {
            "Peak (dBm)": as_number(words.in_dbm(result.peak.estimate.mean), ".1f"),
            "Peak rank": str(result.peak.rank or "-"),
            "Peak gap (dB)": _gap(result, result.peak.gap, ".1f"),
            "Peak p (Holm)": _p(result, result.peak.gap),
            "Energy (J)": words.number(result.energy.estimate.mean),
            "Energy rank": str(result.energy.rank or "-"),
            "Energy gap (dB)": _gap(result, result.energy.gap, ".1f"),
            "Energy p (Holm)": _p(result, result.energy.gap),
        }

    return _table(results, row)


def whole_table(results: Sequence[CaseResult]) -> pd.DataFrame:
    """Return the ranking, with the peak power, the energy and the tuned settings beside it."""
    ranks = "|rank" if has_mixed_limits(results) else ""
    spent = spending_table(results).filter(regex=rf"^(Peak|Energy) (\({ranks})")
    tuned = _table(results, lambda result: {"Tuned": _short(result.search.tuned)}).filter(["Tuned"])
    return pd.concat([ranking_table(results), spent, tuned], axis=1)


def seeds_table(results: Sequence[CaseResult]) -> pd.DataFrame:
    return _table(results, lambda one: {f"Seed {walk.seed}": _end(one, walk) for walk in one.search.walks})


def tuning_table(results: Sequence[CaseResult]) -> pd.DataFrame:
    rows = [
        {"Case": result.label, "Tried": describe(trial.settings)}
        | {f"Seed {walk.seed}": _end(result, walk) for walk in trial.walks}
        | {"Chosen": "yes" if trial.settings == result.search.tuned else ""}
        for result in results
        for trial in result.search.trials
    ]
    return pd.DataFrame(rows)


def _table(results: Sequence[CaseResult], cells: Callable[[CaseResult], dict[str, str]]) -> pd.DataFrame:
    """Return one row a case, point by point, without the columns that say nothing."""
    is_named = results[0].search.case or results[0].release_label
    rows = [
        {"Point": result.point_label, "Case": result.name if is_named else ""} | cells(result)
        for group in by_point(results).values()
        for result in group
    ]
    table = pd.DataFrame(rows)
    if len({result.search.case for result in results}) == 1:
        table = table.drop(columns=table.filter(regex="[Rr]ank$").columns)
    return table.loc[:, ~table.isin(["", "-", "baseline"]).all()]


def _value_form(result: CaseResult) -> str:
    return ".1f" if result.scale.in_decibels or result.is_whole else ".3g"


def minimum_cell(result: CaseResult) -> str:
    if not result.is_complete:
        if any(walk.error for walk in result.search.walks):
            return "a run failed"
        return f"reached by {len(result.reached)} of {len(result.search.walks)}"
    if not result.search.has_setting:
        return "needs none"
    if result.is_bound:
        return f"≤ {words.number(result.minimum.estimate.mean, _value_form(result))}"
    return words.interval(result.minimum.estimate, _value_form(result))


def _gap(result: CaseResult, gap: SampleMean, form: str) -> str:
    return "baseline" if result.is_baseline else words.gap(gap, form)


def _p(result: CaseResult, gap: SampleMean) -> str:
    return "" if result.is_baseline else words.p_value(gap.p_adjusted)


def _end(result: CaseResult, walk: SeedSearch) -> str:
    if walk.minimum is None:
        return "failed" if walk.error else "not reached"
    if not result.search.has_setting:
        return "reached"
    if result.record.is_measured:
        return f"{words.number(result.number(walk.minimum))} {result.scale.unit}".strip()
    bound = "≤ " if result.is_bound and walk.seed in result.at_bottom else ""
    return bound + as_text(result.record.values[walk.minimum.step])


def _short(settings: dict[str, object]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} = {as_text(value)}" for key, value in settings.items())


def method(results: Sequence[CaseResult]) -> str:
    """Return what a caption should say of the tables."""
    record = results[0].record
    seeds = counted(len(results[0].search.walks), "seed")
    grid = f"{len(record.values)} values from {as_text(record.values[0])} to {as_text(record.values[-1])}"
    text = (
        f"The lowest of {grid} at which a run {'reaches' if record.budget else 'ends with'} {goal(record)}: "
        f"means over {seeds}, with 95% Student-t intervals that allow for the step. The peak power and the "
        f"{'energy to the target' if record.budget else 'total energy'} are geometric means of the runs at "
        "those values."
    )
    if record.is_measured:
        text = (
            f"What a run takes until its first evaluation with {goal(record)}: means over {seeds}, with 95% "
            "Student-t intervals that allow for whole rounds. Those of times and energies are geometric. A "
            "case that misses the target on any seed has no mean."
        )
    if any(not result.is_baseline for result in results):
        text += f" Gaps to {record.baseline} are paired by seed, with p-values adjusted by Holm's method."
    whole = (0, len(record.values) - 1)
    ranges = {result.search.case: (result.search.bottom, result.search.top) for result in results}
    for case, (bottom, top) in ranges.items():
        if (bottom, top) != whole:
            text += f" {case} was searched from {record.values[bottom]} to {record.values[top]}."
    if any(result.search.trials for result in results):
        text += " Settings were tuned for the lowest minimum, on other seeds."
    return text


def rankings(results: Sequence[CaseResult]) -> list[str]:
    names = {"minimum": words.in_sentence(minimum_title(results).partition(" (")[0])} | _COSTS
    return [
        text
        for point, group in by_point(results).items()
        for measure, name in names.items()
        if (text := words.ranking(name, point, {one.name: one.measure(measure).rank for one in group}))
    ]


def sentences(results: Sequence[CaseResult]) -> list[str]:
    baselines = {result.point_label: result.name for result in results if result.is_baseline}
    findings = ((one.point_label, _finding(one, baselines[one.point_label])) for one in results)
    return [f"At {point}: {finding}" if point else finding for point, finding in findings]


def _finding(result: CaseResult, baseline: str) -> str:
    record, walks, name = result.record, result.search.walks, result.name
    if any(walk.error for walk in walks):
        return f"A run of {name} failed, so what it needs is not known."
    if not result.is_complete:
        return f"{name} reaches {goal(record)} on {len(result.reached)} of {counted(len(walks), 'seed')}."
    if not result.search.has_setting:
        return f"{name} reaches {goal(record)}, and has no {record.key}."

    form = _value_form(result)
    mean = f"{words.number(result.minimum.estimate.mean, form)} {result.scale.unit}".strip()
    owner = "each UAV" if name == "swarm" and record.key == _BATTERY else name
    text = (
        f"The {_minimum_name(result)} of {owner} for {goal(record)} is {'at most ' * result.is_bound}{mean}."
    )
    if result.limit_kind == "average":
        peak = words.in_dbm(result.peak.estimate.mean)
        text += f" Its power limit holds on average, with peaks of {peak:.1f} dBm."
    if result.minimum.gap.seeds:
        text += f" This minimum {words.contrast(result.minimum.gap, baseline, form, result.gap_unit)}."
    elif result.mismatch:
        text += f" This minimum is not compared with that of {baseline}: they differ in {result.mismatch}."
        for measure, title in _COSTS.items():
            if (gap := result.measure(measure).gap).seeds:
                text += f" Its {title} {words.contrast(gap, baseline, '.1f', 'dB')}."
    return text


def caveats(results: Sequence[CaseResult]) -> list[str]:
    """Return what a reader must know to trust the numbers."""
    found = [f"{result.label}: {caveat}" for result in results for caveat in _caveats(result)]
    if averaged := dict.fromkeys(result.name for result in results if result.limit_kind == "average"):
        found.append(f"The power limit holds only on average for: {'; '.join(averaged)}.")
    if has_mixed_limits(results):
        found[-1] += " It is a peak limit for the others, so the cases are ranked by peak power and energy."
    return found


def _caveats(result: CaseResult) -> Iterator[str]:
    record, search = result.record, result.search
    if result.mismatch not in ("", MIXED_LIMITS):
        yield f"not compared with {record.baseline}, since they differ in {result.mismatch}."
    if failed := [walk.seed for walk in search.walks if walk.error]:
        yield f"a run failed on {_seeds(failed)}."
    for trial in search.trials:
        if any(walk.error for walk in trial.walks):
            yield f"a run failed in tuning, so {describe(trial.settings)} had no fair chance."
    if result.contradicted:
        seed, step = next(iter(result.contradicted.items()))
        least = as_text(record.values[result.reached[seed].step])
        yield (
            f"more is not always better on {_seeds(list(result.contradicted))}. Seed {seed} meets the "
            f"target at {least}, but not at {as_text(record.values[step])}."
        )
    if missed := [walk for walk in search.walks if not (walk.minimum or walk.error)]:
        yield f"no run met the target on {_seeds([walk.seed for walk in missed])}.{_best(record, missed)}"
    if result.is_bound:
        yield (
            f"the bottom of the range meets the target on {_seeds(result.at_bottom)}, so less may do. No gap "
            "is taken to a bound."
        )
    if result.is_complete:
        yield from _tuned_to_an_edge(result)


def _seeds(seeds: Sequence[int]) -> str:
    return f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {', '.join(map(str, seeds))}"


def _best(record: SearchRecord, walks: Sequence[SeedSearch]) -> str:
    sign = 1 if record.metric == "test_accuracy" else -1
    ends = [(one.final, one.step) for walk in walks for one in walk.attempts if one.status != "diverged"]
    finite = [(sign * final, step) for final, step in ends if final is not None]
    if not finite:
        return " None of its runs finished."
    best, step = max(finite)
    where = "" if record.is_measured else f", at {as_text(record.values[step])}"
    return f" The best {words.metric_name(record.metric)} was {sign * best:.3g}{where}."


def _tuned_to_an_edge(result: CaseResult) -> Iterator[str]:
    for key, chosen in result.search.tuned.items():
        tried = [trial.settings.get(key) for trial in result.search.trials]
        numbers = scale.numbers if (scale := scale_of([chosen, *tried])) else []
        if len(set(numbers)) > 2 and numbers[0] in (min(numbers), max(numbers)):
            yield f"the best {key}, {as_text(chosen)}, is at an end of its list. One beyond may be better."
