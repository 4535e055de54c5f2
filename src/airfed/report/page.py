"""The report: one HTML file that needs no network, with its figures and metrics beside it."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from airfed.analysis.comparison import Comparison, compare
from airfed.analysis.finals import metrics_of
from airfed.analysis.outcomes import Goal
from airfed.analysis.series import Series
from airfed.analysis.targets import with_target
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.files import replace_file
from airfed.core.groups import grouped
from airfed.core.text import as_number, leaves
from airfed.experiments.figures import FigureSettings
from airfed.networks.topology import Topology
from airfed.report import array_map, gallery, html, latex, tables, verdicts, words
from airfed.report.designs import Design, overview
from airfed.report.scope import ReportScope
from airfed.store.layout import Layout
from airfed.store.run import Run

MAX_MAPS = 8


def write(
    out: Path,
    scope: ReportScope,
    comparison: Comparison,
    goal: Goal,
    metrics: pd.DataFrame,
    others: Sequence[Series],
) -> Path:
    """`others` are the stored series that are not compared."""
    series = comparison.series
    name = scope.report_name(series)
    with html.making_room(out / "report.html", name, None if scope.picked else scope.layout) as page:
        replace_file(page.with_name("metrics.csv"), tables.as_csv(metrics))
        return _write(page, name, scope.layout, comparison, goal, others)


def _write(
    page: Path, name: str, layout: Layout, comparison: Comparison, goal: Goal, others: Sequence[Series]
) -> Path:
    folder = page.parent
    series = [with_target(one, goal.target if goal.is_chosen else None) for one in comparison.series]
    runs = [run for one in series for run in one.runs]
    html.write_latex(folder, "verdict", latex.of_comparison(comparison))
    pictures, troubles = _pictures(folder, series, goal.metric, layout.figures)
    swarms = [one for one in series if one.runs[0].design][:MAX_MAPS]
    return html.write_page(
        page,
        report_name=name,
        run_count=len({run.folder for run in runs}),
        rankings=verdicts.rankings(comparison) if comparison.others else [],
        verdict=verdicts.as_table(comparison),
        method=verdicts.method(comparison),
        sentences=verdicts.sentences(comparison),
        caveats=comparison.caveats(),
        races=_races(folder, series, comparison),
        mean_round=tables.time_and_energy(series),
        has_buffer="staleness" in metrics_of(series),
        spending=tables.spending(series, goal),
        outcomes=tables.as_words([*series, *others], goal),
        others=len(others),
        pictures=pictures,
        troubles=troubles,
        swarms=[_swarm(folder, number, swarm) for number, swarm in enumerate(swarms, 1)],
        maps=_maps(folder, series),
        notes=notes(series),
        failures=[(one.label, run) for one in series for run in one.runs if run.error],
        own_settings=tables.own_settings(_settings_by_case(series)),
        settings=html.distinct([dict(leaves(run.settings)) for run in runs]),
        versions=html.distinct([run.versions | _trainer(run) for run in runs]),
    )


def _races(folder: Path, series: Sequence[Series], comparison: Comparison) -> list[dict[str, Any]]:
    """Return the verdicts by the time and by the energy to the target, where there are cases to compare."""
    races = []
    known = metrics_of(series) if comparison.others else set()
    for metric in (metric for metric in ("time_to_target_s", "energy_to_target_j") if metric in known):
        race = compare(series, comparison.baseline, metric)
        name = f"verdict-{metric.partition('_')[0]}"
        html.write_latex(folder, name, latex.of_comparison(race))
        title = words.metric_title(metric, series).partition(" (")[0]
        table, method = verdicts.as_table(race), verdicts.method(race)
        races.append(
            {"title": title, "name": name, "table": table, "method": method, "caveats": race.caveats()}
        )
    return races


def _trainer(run: Run) -> dict[str, str | None]:
    reason = {"why no faster trainer": run.trainer_reason} if run.trainer_reason else {}
    return {"trainer": run.trainer, **reason}


def notes(series: Sequence[Series]) -> dict[str, list[str]]:
    """Return the labels of the series to which each note applies."""
    notes = [dict.fromkeys(note for run in one.runs for note in run.notes) for one in series]
    return grouped((note, one.label) for one, own in zip(series, notes, strict=True) for note in own)


def _settings_by_case(series: Sequence[Series]) -> dict[str, dict[str, Any]]:
    """Each case's first point stands for it. The cases agree in what is swept there."""
    settings: dict[str, dict[str, Any]] = {}
    for one in series:
        settings.setdefault(one.case, one.runs[0].settings)
    return settings


def _pictures(
    folder: Path, series: Sequence[Series], metric: str, own: Sequence[FigureSettings]
) -> tuple[list[html.Picture], list[str]]:
    """Return the figures, and why any of them is not drawn."""
    from airfed.report import figures

    pictures = []
    troubles: list[str] = []
    for settings in gallery.choose(series, metric, own):
        remarks: list[str] = []
        try:
            figure = figures.plot(series, settings, settings.y or metric, tell=remarks.append)
        except InputError as error:
            troubles.append(f'The figure "{settings.name}" is not drawn. {error}')
            warnings.warn(troubles[-1], AirfedWarning, stacklevel=1)
            continue
        caption = gallery.caption(settings, metric, series)
        caption = " ".join([caption.removesuffix(".") + ".", *remarks]) if remarks else caption
        pictures.append(html.embed(figure, folder, settings.name, caption))
    return pictures, troubles


def _maps(folder: Path, series: Sequence[Series]) -> list[html.Picture]:
    """Each series' first seed stands for it."""
    from airfed.report import network_map

    # A network with a topology has no server where `link.path_loss` puts one.
    alike = grouped(
        (shown, one) for one in series if (shown := one.runs[0]._topology or array_map.Cell.of(one.runs[0]))
    )
    maps = []
    for number, (shown, sharing) in enumerate(list(alike.items())[:MAX_MAPS], 1):
        figure = network_map.plot(shown) if isinstance(shown, Topology) else array_map.plot(shown)
        is_schematic = isinstance(shown, Topology) and not shown.devices
        lead = "Not to scale" if is_schematic else f"At seed {sharing[0].runs[0].settings['seed']}"
        caption = f"{lead}: {'; '.join(one.label for one in sharing)}"
        maps.append(html.embed(figure, folder, f"map-{number}", caption))
    return maps


def _swarm(folder: Path, number: int, series: Series) -> dict[str, Any]:
    run = series.runs[0]
    design = Design(run.design or {})
    caption = f"Main lobes and link reliability, at seed {run.settings['seed']}"
    return {
        "label": series.label,
        "batteries": tables.batteries(series),
        "map": html.embed(design.plot(), folder, f"swarm-map-{number}", caption),
        "overview": {key: [text] for key, text in overview(design).items()},
        "violated": design["violated"],
        "followers": design.followers().map(as_number),
    }
