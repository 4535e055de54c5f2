"""A table of texts as LaTeX, for the package booktabs."""

import re
from collections.abc import Sequence

import pandas as pd

from airfed.analysis.comparison import Comparison
from airfed.analysis.minima import CaseResult
from airfed.core.text import describe
from airfed.report import search_words, verdicts

_NAMES = ("Point", "Case", "Limit")
"""Columns of words, which stay as typed. The others hold our numbers."""
_NUMBER = re.compile(r"([+-]?\d[\d.]*)(?:e([+-]\d+))?")


class Markup(str):
    """A cell that is LaTeX already."""


def of_comparison(comparison: Comparison) -> str:
    table = verdicts.as_table(comparison).drop(columns=["Rank", "Verdict"], errors="ignore")
    return tabular(table, [verdicts.method(comparison), *comparison.caveats()])


def of_search(results: Sequence[CaseResult]) -> str:
    table = search_words.whole_table(results).filter(regex="^(?!Tuned$|.*[Rr]ank$)")
    tuned = [f"{result.label}: {describe(result.search.tuned)}." for result in results if result.search.tuned]
    return tabular(table, [search_words.method(results), *tuned, *search_words.caveats(results)])


def tabular(table: pd.DataFrame, comments: Sequence[str]) -> str:
    """Return a `tabular`, with `comments` that say what a caption should tell."""
    titles = list(table)
    if "Point" in table:
        # Where one setting is swept, its name heads the column.
        names, signs, values = zip(*(point.partition(" = ") for point in table["Point"]), strict=True)
        if len(set(names)) == 1 and all(signs) and not any("=" in value for value in values):
            titles[0] = names[0][0].upper() + names[0][1:]
            table = table.assign(Point=values)
    rows: list[str] = []
    last_point = None
    for row in table.to_dict("records"):
        cells = [_text(cell) if name in _NAMES else numbers(cell) for name, cell in row.items()]
        if "Point" in row:
            is_new = row["Point"] != last_point
            rows += [r"\addlinespace"] if is_new and rows else []
            cells[0] = cells[0] if is_new else ""
            last_point = row["Point"]
        rows.append(_line(cells))
    columns = "".join("l" if name in _NAMES else "r" for name in table)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            *(f"% {_text(comment)}" for comment in comments),
            rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            r"\toprule",
            _line([_text(name) for name in titles]),
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            "",
        ]
    )


def _line(cells: Sequence[str]) -> str:
    line = " & ".join(cells)
    # LaTeX would take these as an option of the command before.
    guard = "{}" if line.lstrip().startswith(("[", "*", "(")) else ""
    return rf"{guard}{line} \\"


def _escaped(text: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    escaped = unicode_to_latex(re.sub(r"[\s\x00-\x1f]+", " ", text), unknown_char_warning=False)
    # LaTeX's default font would print a bar as a dash, and join two hyphens.
    return escaped.replace("|", r"\textbar{}").replace("--", "-{}-")


def _text(text: str) -> str:
    return re.sub(r"(?:^|(?<== ))-(?=\d)", "$-$", _escaped(text))


def numbers(text: str) -> str:
    """Set numbers as mathematics, for a true minus sign and for powers of ten."""
    if isinstance(text, Markup):
        return text
    if text == "-":
        return "--"
    return _NUMBER.sub(_as_mathematics, _escaped(text))


def _as_mathematics(number: re.Match[str]) -> str:
    digits, exponent = number.groups()
    return rf"${digits}{{\times}}10^{{{int(exponent)}}}$" if exponent else f"${digits}$"
