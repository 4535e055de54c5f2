"""A comparison of cases as a table, and as sentences for a paper."""

import math
from collections.abc import Iterable

import pandas as pd

from airfed.analysis import targets
from airfed.analysis.comparison import Comparison, Standing
from airfed.analysis.finals import rule_for_diverged
from airfed.analysis.metrics import SHARES, STALENESS, direction, domain_of
from airfed.analysis.series import Series
from airfed.core.text import counted
from airfed.experiments.targets import TO_TARGET
from airfed.report import words


def as_table(comparison: Comparison) -> pd.DataFrame:
    """Return one row a case, point by point."""
    points = comparison.by_point()
    rows = [_row(standing, comparison) for standings in points.values() for standing in standings]
    table = pd.DataFrame(rows)
    is_empty = table.isin(["", "-", "baseline"]).all()
    needed = ["Case", title(comparison)]
    return table.loc[:, ~is_empty | table.columns.isin(needed)]


def title(comparison: Comparison) -> str:
    name, bracket, unit = words.metric_title(comparison.metric, comparison.series).partition(" (")
    return (
        f"{name} at {comparison.budget.text}{bracket}{unit}" if comparison.budget else name + bracket + unit
    )


def _measure(comparison: Comparison) -> str:
    """Return what is compared, as it stands in a sentence."""
    name = words.in_sentence(title(comparison).partition(" (")[0])
    if comparison.metric == "rounds_to_target":
        return f"number of {name}"
    return name if comparison.budget or comparison.metric in (*TO_TARGET, *STALENESS) else f"final {name}"


def _row(standing: Standing, comparison: Comparison) -> dict[str, str]:
    series, gap, metric = standing.series, standing.gap, comparison.metric
    scale, form = words.shown_scale(metric), _form(metric)
    gaps = dict.fromkeys(["Difference", "Ratio"], "baseline" if standing.is_baseline else "-")
    if gap.seeds:
        gaps["Ratio" if gap.is_ratio else "Difference"] = words.gap(gap, form, scale)
    return {
        "Point": standing.point_label,
        "Case": series.name,
        "Rank": str(standing.rank or "-"),
        title(comparison): final_text(standing, metric),
        **gaps,
        "p (Holm)": "" if standing.is_baseline else words.p_value(gap.p_adjusted),
        "Verdict": _verdict(standing, metric),
        "Largest ε": words.guarantee(series),
        "Energy (J)": "" if metric in TO_TARGET else words.number(series.mean("total_energy_j").mean),
        "Peak (dBm)": words.peak(series.mean("peak_power_w").mean, series.peak_over_limit),
    }


def final_text(standing: Standing, metric: str) -> str:
    series = standing.series
    if standing.missed:
        return words.reached_by(standing.missed, len(targets.judged(series)))
    text = words.interval(standing.final, _form(metric), words.shown_scale(metric))
    return f"{text} ({series.diverged} of {len(series.runs)} diverged)" if series.diverged else text


def _form(metric: str) -> str:
    return ".2f" if metric in SHARES else ".3g"


def _verdict(standing: Standing, metric: str) -> str:
    gap = standing.gap
    if standing.mismatch or standing.unknown:
        return "not comparable"
    if metric in TO_TARGET and not gap.seeds:
        own, other = (_share_missed(one) for one in (standing.series, standing.baseline or standing.series))
        return "" if own == other else f"misses the target {'more' if own > other else 'less'} often"
    if math.isnan(gap.p):
        pair = standing.series, standing.baseline or standing.series
        own, other = (one.diverged / len(one.runs) for one in pair)
        return "" if own == other else f"diverges {'more' if own > other else 'less'} often"
    if not gap.is_significant:
        return "not significant"
    if direction(metric):
        return "better" if direction(metric) == gap.sign else "worse"
    return "higher" if gap.sign > 0 else "lower"


def _share_missed(series: Series) -> float:
    return targets.misses(series) / max(1, len(targets.judged(series)))


def how_measured(comparison: Comparison) -> str:
    seeds = sorted({one.final.seeds for one in comparison.standings if one.final.seeds} or {0})
    count = counted(seeds[-1], "seed") if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} seeds"
    text = f"Final values are means over {count}, with 95% Student-t intervals that allow for rounding."
    if domain_of(comparison.metric).is_logarithmic:
        text = f"Final values are geometric means over {count}, with 95% Student-t intervals in log scale."
    if comparison.metric in STALENESS:
        text += " A run's value is that of all its rounds."
    if comparison.budget:
        text += f" Each run is stopped at its last evaluation within {comparison.budget.text}."
    if comparison.metric in TO_TARGET:
        text += f" Each run counts until its first evaluation that meets the target. {targets.CENSORING}"
    return text


def method(comparison: Comparison) -> str:
    """Return what a caption should say of the table."""
    text = how_measured(comparison)
    if comparison.others:
        text += (
            f" Each case is paired with {comparison.baseline} by seed, and the two-sided p-values are "
            "adjusted by Holm's method over all rows."
        )
    if any(one.series.mean("total_energy_j").mean > 0 for one in comparison.standings):
        text += " The total energy and the peak power are geometric means over the finished seeds."
    return text


def rankings(comparison: Comparison) -> list[str]:
    measure = f"mean {_measure(comparison)}"
    points = comparison.by_point()
    ranks = {point: {one.series.name: one.rank for one in points[point]} for point in points}
    return [text for point in ranks if (text := words.ranking(measure, point, ranks[point]))]


def sentences(comparison: Comparison) -> list[str]:
    """Return a line for each case that has a baseline at its point."""
    return [_sentence(one, one.baseline, comparison) for one in comparison.others if one.baseline]


def _unknown(pair: tuple[Series, Series], comparison: Comparison) -> str:
    """Return which of two series misses the target, or has no value."""
    causes = []
    for one in (one for one in comparison.standings if any(one.series is own for own in pair)):
        if one.missed:
            seeds = counted(len(targets.judged(one.series)), "seed")
            causes.append(f"{one.series.name} misses the target on {one.missed} of {seeds}")
        elif one.unknown:
            causes.append(f"{one.series.name} {one.unknown}")
    return " and ".join(causes)


def _sentence(standing: Standing, baseline: Series, comparison: Comparison) -> str:
    metric, pair = comparison.metric, (standing.series, baseline)
    start = f"At {standing.point_label}, the" if standing.point_label else "The"
    subject = f"{start} {_measure(comparison)} of {standing.series.name}"
    diverged = " and ".join(
        f"{one.name} diverged on {one.diverged} of {counted(len(one.runs), 'seed')}"
        for one in pair
        if one.diverged and metric not in TO_TARGET
    )
    if not standing.gap.seeds:
        reason = (
            f"they differ in {standing.mismatch}"
            if standing.mismatch
            else _unknown(pair, comparison) or diverged
        )
        return f"{subject} is not compared with that of {baseline.name}, since {reason or 'one is missing'}."
    unit = "points" if metric in SHARES else words.metric_unit(metric)
    contrast = words.contrast(standing.gap, baseline.name, _form(metric), unit, words.shown_scale(metric))
    text = f"{subject} {contrast}."
    if diverged:
        text += f" {diverged}. {rule_for_diverged(standing.series, metric)}"
    return " ".join([text, *excess_peaks(pair)])


def excess_peaks(series: Iterable[Series]) -> list[str]:
    excesses = ((one.name, one.peak_over_limit) for one in series)
    return [f"{name} peaks {excess:.1f} dB above its power limit." for name, excess in excesses if excess > 0]
