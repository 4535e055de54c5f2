"""What a search found, as tables and as sentences for a paper."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from airfed.analysis.conditions import UNLIKE_LIMITS
from airfed.analysis.intervals import Estimate
from airfed.analysis.labels import spoken
from airfed.analysis.needs import POWER_LIMIT, Need, by_point, has_unlike_limits
from airfed.core.scales import scale_of
from airfed.core.text import as_number, as_text, counted, describe
from airfed.report import words
from airfed.store.searches import SearchRecord, Walk

_COSTS = {"peak": "measured peak power", "energy": "energy"}


def goal(record: SearchRecord) -> str:
    if record.metric == "test_accuracy":
        return f"{100 * record.target:g}% test accuracy"
    return f"a {words.metric_name(record.metric)} of {record.target:g}"


def _minimum_name(need: Need) -> str:
    if need.record.key == POWER_LIMIT:
        return "minimum transmit power"
    name = spoken(need.record.key)
    return f"minimum number of {name}" if need.is_whole and name.endswith("s") else f"minimum {name}"


def minimum_title(needs: Sequence[Need]) -> str:
    need = max(needs, key=lambda need: need.contender.has_setting)
    name = f"M{_minimum_name(need)[1:]}"
    return f"{name} ({need.scale.unit})" if need.scale.unit else name


def ranking_table(needs: Sequence[Need]) -> pd.DataFrame:
    title, shows_limits = minimum_title(needs), has_unlike_limits(needs)

    def row(need: Need) -> dict[str, str]:
        gap = "not comparable" if need.unlike else _gap(need, need.minimum.gap, _value_form(need))
        return {
            "Rank": str(need.minimum.rank or "-"),
            "Limit": need.limit_kind if shows_limits else "",
            title: minimum_cell(need),
            f"Gap ({need.gap_unit})" if need.gap_unit else "Gap": gap,
            "p (Holm)": _p(need, need.minimum.gap),
        }

    return _table(needs, row)


def spending_table(needs: Sequence[Need]) -> pd.DataFrame:
    def row(need: Need) -> dict[str, str]:
        return {
            "Peak (dBm)": as_number(words.in_dbm(need.peak.estimate.mean), ".1f"),
            "Peak rank": str(need.peak.rank or "-"),
            "Peak gap (dB)": _gap(need, need.peak.gap, ".1f"),
            "Peak p (Holm)": _p(need, need.peak.gap),
            "Energy (J)": words.number(need.energy.estimate.mean),
            "Energy rank": str(need.energy.rank or "-"),
            "Energy gap (dB)": _gap(need, need.energy.gap, ".1f"),
            "Energy p (Holm)": _p(need, need.energy.gap),
        }

    return _table(needs, row)


def whole_table(needs: Sequence[Need]) -> pd.DataFrame:
    """Return the ranking, with the peak power, the energy and the tuned settings beside it."""
    ranks = "|rank" if has_unlike_limits(needs) else ""
    spent = spending_table(needs).filter(regex=rf"^(Peak|Energy) (\({ranks})")
    tuned = _table(needs, lambda need: {"Tuned": _short(need.contender.tuned)}).filter(["Tuned"])
    return pd.concat([ranking_table(needs), spent, tuned], axis=1)


def seeds_table(needs: Sequence[Need]) -> pd.DataFrame:
    return _table(needs, lambda need: {f"Seed {one.seed}": _end(need, one) for one in need.contender.walks})


def tuning_table(needs: Sequence[Need]) -> pd.DataFrame:
    rows = [
        {"Case": need.label, "Tried": describe(trial.settings)}
        | {f"Seed {walk.seed}": _end(need, walk) for walk in trial.walks}
        | {"Chosen": "yes" if trial.settings == need.contender.tuned else ""}
        for need in needs
        for trial in need.contender.trials
    ]
    return pd.DataFrame(rows)


def _table(needs: Sequence[Need], cells: Callable[[Need], dict[str, str]]) -> pd.DataFrame:
    """Return one row a case, point by point, without the columns that say nothing."""
    rows = [
        {"Point": need.point_label, "Case": need.name if need.contender.case else ""} | cells(need)
        for group in by_point(needs).values()
        for need in group
    ]
    table = pd.DataFrame(rows)
    if len({need.contender.case for need in needs}) == 1:
        table = table.drop(columns=table.filter(regex="[Rr]ank$").columns)
    return table.loc[:, ~table.isin(["", "-", "baseline"]).all()]


def _value_form(need: Need) -> str:
    return ".1f" if need.scale.in_decibels or need.is_whole else ".3g"


def minimum_cell(need: Need) -> str:
    if not need.is_complete:
        if any(walk.error for walk in need.contender.walks):
            return "a run failed"
        return f"reached by {len(need.reached)} of {len(need.contender.walks)}"
    if not need.contender.has_setting:
        return "needs none"
    if need.is_bound:
        return f"≤ {words.number(need.minimum.estimate.mean, _value_form(need))}"
    return words.interval(need.minimum.estimate, _value_form(need))


def _gap(need: Need, gap: Estimate, form: str) -> str:
    return "baseline" if need.is_baseline else words.gap(gap, form)


def _p(need: Need, gap: Estimate) -> str:
    return "" if need.is_baseline else words.p_value(gap.p_adjusted)


def _end(need: Need, walk: Walk) -> str:
    if walk.least is None:
        return "failed" if walk.error else "not reached"
    if not need.contender.has_setting:
        return "reached"
    bound = "≤ " if need.is_bound and walk.seed in need.at_bottom else ""
    return bound + as_text(need.record.values[walk.least.step])


def _short(settings: dict[str, object]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} = {as_text(value)}" for key, value in settings.items())


def method(needs: Sequence[Need]) -> str:
    """Return what a caption should say of the tables."""
    record = needs[0].record
    seeds = counted(len(needs[0].contender.walks), "seed")
    grid = f"{len(record.values)} values from {as_text(record.values[0])} to {as_text(record.values[-1])}"
    text = (
        f"The lowest of {grid} at which a run ends with {goal(record)}: means over {seeds}, with 95% "
        "Student-t intervals that allow for the step. The peak power and the energy of all devices are "
        "geometric means of the runs at those values."
    )
    if any(not need.is_baseline for need in needs):
        text += f" Gaps to {record.baseline} are paired by seed, with p-values adjusted by Holm's method."
    whole = (0, len(record.values) - 1)
    ranges = {need.contender.case: (need.contender.bottom, need.contender.top) for need in needs}
    for case, (bottom, top) in ranges.items():
        if (bottom, top) != whole:
            text += f" {case} was searched from {record.values[bottom]} to {record.values[top]}."
    if any(need.contender.trials for need in needs):
        text += " Settings were tuned for the lowest minimum, on other seeds."
    return text


def rankings(needs: Sequence[Need]) -> list[str]:
    names = {"minimum": words.in_sentence(minimum_title(needs).partition(" (")[0])} | _COSTS
    sentences = []
    for point, group in by_point(needs).items():
        where = f" at {point}" if point else ""
        for measure, name in names.items():
            order = words.ranking({need.name: need.measure(measure).rank for need in group})
            if order and len(group) > 1:
                sentences.append(f"By {name}{where}: {order}.")
    return sentences


def sentences(needs: Sequence[Need]) -> list[str]:
    baselines = {need.point_label: need.name for need in needs if need.is_baseline}
    findings = ((need.point_label, _finding(need, baselines.get(need.point_label, ""))) for need in needs)
    return [f"At {point}: {finding}" if point else finding for point, finding in findings]


def _finding(need: Need, baseline: str) -> str:
    record, walks = need.record, need.contender.walks
    if any(walk.error for walk in walks):
        return f"A run of {need.name} failed, so what it needs is not known."
    if not need.is_complete:
        return f"{need.name} reaches {goal(record)} on {len(need.reached)} of {counted(len(walks), 'seed')}."
    if not need.contender.has_setting:
        return f"{need.name} reaches {goal(record)}, and has no {record.key}."

    form = _value_form(need)
    mean = f"{'at most ' * need.is_bound}{words.number(need.minimum.estimate.mean, form)} {need.scale.unit}"
    text = f"The {_minimum_name(need)} of {need.name} for {goal(record)} is {mean.strip()}."
    if need.limit_kind == "average":
        peak = words.in_dbm(need.peak.estimate.mean)
        text += f" Its power limit holds on average, with peaks of {peak:.1f} dBm."
    if need.minimum.gap.seeds:
        text += f" This minimum {words.contrast(need.minimum.gap, baseline, form, need.gap_unit)}."
    elif need.unlike:
        text += f" This minimum is not compared with that of {baseline}, since they differ in {need.unlike}."
        for name, title in _COSTS.items():
            if (gap := need.measure(name).gap).seeds:
                text += f" Its {title} {words.contrast(gap, baseline, '.1f', 'dB')}."
    return text


def caveats(needs: Sequence[Need]) -> list[str]:
    """Return what a reader must know to trust the numbers."""
    found = [f"{need.label}: {caveat}" for need in needs for caveat in _caveats(need)]
    if averaged := dict.fromkeys(need.name for need in needs if need.limit_kind == "average"):
        found.append(f"The power limit holds only on average for: {'; '.join(averaged)}.")
    if has_unlike_limits(needs):
        found[-1] += " It is a peak limit for the others, so the cases are ranked by peak power and energy."
    return found


def _caveats(need: Need) -> Iterator[str]:
    record, contender = need.record, need.contender
    if need.unlike not in ("", UNLIKE_LIMITS):
        yield f"not compared with {record.baseline}, since they differ in {need.unlike}."
    if failed := [walk.seed for walk in contender.walks if walk.error]:
        yield f"a run failed on {_seeds(failed)}."
    for trial in contender.trials:
        if any(walk.error for walk in trial.walks):
            yield f"a run failed in tuning, so {describe(trial.settings)} had no fair chance."
    if need.contradicted:
        seed, step = next(iter(need.contradicted.items()))
        least = as_text(record.values[need.reached[seed].step])
        yield (
            f"more is not always better on {_seeds(list(need.contradicted))}. Seed {seed} meets the "
            f"target at {least}, but not at {as_text(record.values[step])}."
        )
    if missed := [walk for walk in contender.walks if not (walk.least or walk.error)]:
        yield f"no run met the target on {_seeds([walk.seed for walk in missed])}.{_best(record, missed)}"
    if need.is_bound:
        yield (
            f"the bottom of the range meets the target on {_seeds(need.at_bottom)}, so less may do. No gap "
            "is taken to a bound."
        )
    if need.is_complete:
        yield from _tuned_to_an_edge(need)


def _seeds(seeds: Sequence[int]) -> str:
    return f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {', '.join(map(str, seeds))}"


def _best(record: SearchRecord, walks: Sequence[Walk]) -> str:
    sign = 1 if record.metric == "test_accuracy" else -1
    ends = [(one.final, one.step) for walk in walks for one in walk.attempts if one.status != "diverged"]
    finite = [(sign * final, step) for final, step in ends if final is not None]
    if not finite:
        return " None of its runs finished."
    best, step = max(finite)
    value = as_text(record.values[step])
    return f" The best {words.metric_name(record.metric)} was {sign * best:.3g}, at {value}."


def _tuned_to_an_edge(need: Need) -> Iterator[str]:
    for key, chosen in need.contender.tuned.items():
        tried = [trial.settings.get(key) for trial in need.contender.trials]
        numbers = scale.numbers if (scale := scale_of([chosen, *tried])) else []
        if len(set(numbers)) > 2 and numbers[0] in (min(numbers), max(numbers)):
            yield f"the best {key}, {as_text(chosen)}, is at an end of its list. One beyond may be better."
