"""The report of a search."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from airfed.analysis.minima import CaseResult, attempts_frame
from airfed.core.errors import InputError
from airfed.core.files import replace_file
from airfed.core.groups import grouped
from airfed.core.text import leaves
from airfed.report import html, latex, search_words, tables
from airfed.report.search_figures import plot_attempts, plot_minima


def write(out: Path, results: Sequence[CaseResult]) -> Path:
    with html.making_room(out / "search.html", results[0].record.name, results[0].record) as page:
        _write(page, results)
        # Until `run` has written its report into the folder, this one is the report.
        if not page.with_name("metrics.csv").exists():
            replace_file(page.with_name("report.html"), page.read_bytes())
    return page


def _write(page: Path, results: Sequence[CaseResult]) -> None:
    folder = page.parent
    record = results[0].record
    attempts = attempts_frame(results)
    replace_file(folder / "search.csv", tables.as_csv(attempts))
    html.write_latex(folder, "search", latex.of_search(results))

    pictures = []
    # Too many rows for a figure still make a table.
    with contextlib.suppress(InputError):
        caption = f"What each case needs for {search_words.goal(record)}"
        pictures.append(html.embed(plot_minima(results, None, None), folder, "search", caption))
    if not record.is_measured:
        caption = "The runs behind it, with a line for each seed and a level line at the target"
        pictures.append(html.embed(plot_attempts(results), folder, "search-runs", caption))

    # The searched setting has no one value.
    varied = record.key, "seed"
    settings = {
        one.label: {key: value for key, value in leaves(one.search.settings) if key not in varied}
        for one in results
    }
    html.write_page(
        page,
        report_name=record.name,
        run_count=len(attempts),
        goal=search_words.goal(record),
        rankings=search_words.rankings(results),
        verdict=search_words.ranking_table(results),
        method=search_words.method(results),
        sentences=search_words.sentences(results),
        caveats=search_words.caveats(results),
        spending=search_words.spending_table(results)
        if any(one.energy.readings for one in results)
        else None,
        seeds=search_words.seeds_table(results),
        tuning=search_words.tuning_table(results),
        notes=grouped((note, result.label) for result in results for note in result.notes),
        failures=[(result.label, error) for result in results for error in dict.fromkeys(result.errors)],
        pictures=pictures,
        own_settings=tables.own_settings(settings),
        settings=html.distinct(list(settings.values())),
        versions=html.distinct(record.versions),
    )
