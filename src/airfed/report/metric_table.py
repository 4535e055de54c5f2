"""A LaTeX table of several metrics, which marks the best values and the significant differences."""

from collections.abc import Sequence

import pandas as pd

from airfed.analysis.comparison import Comparison, Standing
from airfed.analysis.intervals import SampleMean, with_holm
from airfed.analysis.metrics import direction
from airfed.report import latex, verdicts

_MARKS = {
    "*": "Asterisk: significantly better than {}.",
    r"\dagger": "Dagger: significantly worse than {}.",
    r"\ddagger": "Double dagger: significantly different from {}.",
    r"\circ": "Circle: not comparable with {}.",
}


def of_comparisons(comparisons: Sequence[Comparison]) -> str:
    """They are of the same series, each by another metric."""
    first = comparisons[0]
    # One family of tests, so that more columns do not make a false mark more likely.
    gaps = iter(with_holm([one.gap for comparison in comparisons for one in comparison.standings]))
    table = pd.DataFrame({"Point": [one.point_label for one in first.standings]})
    table["Case"] = [one.series.name for one in first.standings]
    used = set()
    for comparison in comparisons:
        marks = [_mark(one, next(gaps), comparison.metric) for one in comparison.standings]
        cells = [
            _cell(one, mark, comparison.metric) for one, mark in zip(comparison.standings, marks, strict=True)
        ]
        table[verdicts.title(comparison)] = pd.Series(cells, dtype=object)
        used |= set(marks)
    table = table.iloc[pd.factorize(table["Point"])[0].argsort(kind="stable")]
    caveats = dict.fromkeys(caveat for comparison in comparisons for caveat in comparison.caveats())
    notes = [
        _key(first.baseline, used),
        *map(_method, comparisons),
        *verdicts.excess_peaks(first.series),
        *caveats,
    ]
    return latex.tabular(table if table["Point"].any() else table.drop(columns="Point"), notes)


def _mark(standing: Standing, gap: SampleMean, metric: str) -> str:
    if standing.mismatch:
        return r"\circ"
    if not gap.is_significant:
        return ""
    return {1: "*", -1: r"\dagger", 0: r"\ddagger"}[direction(metric) * gap.sign]


def _cell(standing: Standing, mark: str, metric: str) -> latex.Markup:
    text = latex.numbers(verdicts.final_text(standing, metric))
    if standing.rank == 1:
        text = rf"{{\bfseries\boldmath {text}}}"
    return latex.Markup(rf"{text}\rlap{{$^{{{mark}}}$}}" if mark else text)


def _method(comparison: Comparison) -> str:
    text = f"{verdicts.title(comparison)}: {verdicts.how_measured(comparison)}"
    if comparison.mixes_limits:
        text += " Where cases differ in the kind of power limit, none is bold."
    return text


def _key(baseline: str, used: set[str]) -> str:
    marks = [meaning.format(baseline) for mark, meaning in _MARKS.items() if mark in used]
    return " ".join(
        [
            "Bold: the best mean among the cases that can be compared.",
            *marks,
            f"Each case is paired with {baseline} by seed, in two-sided t-tests at the 5% level, adjusted by "
            "Holm's method over the whole table.",
        ]
    )
