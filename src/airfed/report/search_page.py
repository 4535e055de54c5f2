"""The report of a search."""

import collections
import contextlib
from collections.abc import Sequence
from pathlib import Path

from airfed.analysis.needs import Need, attempts_frame
from airfed.core.errors import InputError
from airfed.core.files import replace_file
from airfed.core.text import leaves
from airfed.report import html, latex, search_figures, search_words, tables
from airfed.report.report_files import making_room


def write(out: Path, needs: Sequence[Need]) -> Path:
    with making_room(out / "search.html", needs[0].record.name, needs[0].record) as page:
        _write(page, needs)
        # Until `run` has written its report into the folder, this one is the report.
        if not page.with_name("metrics.csv").exists():
            replace_file(page.with_name("report.html"), page.read_bytes())
    return page


def _write(page: Path, needs: Sequence[Need]) -> None:
    folder = page.parent
    record = needs[0].record
    attempts = attempts_frame(needs)
    replace_file(folder / "search.csv", tables.as_csv(attempts))
    html.write_latex(folder, "search", latex.of_search(needs))

    pictures = []
    # Too many rows for a figure still make a table.
    with contextlib.suppress(InputError):
        caption = f"What each case needs for {search_words.goal(record)}"
        pictures.append(html.embed(search_figures.plot_needs(needs, None, None), folder, "search", caption))
    caption = "The runs behind it, with a line for each seed and a level line at the target"
    pictures.append(html.embed(search_figures.plot_attempts(needs), folder, "search-runs", caption))

    # The searched setting has no one value.
    settings = {
        need.label: {
            key: value for key, value in leaves(need.contender.settings) if key not in (record.key, "seed")
        }
        for need in needs
    }
    html.write_page(
        page,
        report_name=record.name,
        run_count=len(attempts),
        goal=search_words.goal(record),
        rankings=search_words.rankings(needs),
        verdict=search_words.ranking_table(needs),
        method=search_words.method(needs),
        sentences=search_words.sentences(needs),
        caveats=search_words.caveats(needs),
        spending=search_words.spending_table(needs) if any(need.energy.readings for need in needs) else None,
        seeds=search_words.seeds_table(needs),
        tuning=search_words.tuning_table(needs),
        notes=_notes(needs),
        failures=[(need.label, error) for need in needs for error in dict.fromkeys(need.errors)],
        pictures=pictures,
        own_settings=tables.own_settings(settings),
        settings=html.distinct(list(settings.values())),
        versions=html.distinct(record.versions),
    )


def _notes(needs: Sequence[Need]) -> dict[str, list[str]]:
    """Return the cases to which each note of a run at the minimum applies."""
    labels = collections.defaultdict(list)
    for need in needs:
        for note in dict.fromkeys(note for attempt in need.reached.values() for note in attempt.notes):
            labels[note].append(need.label)
    return labels
