"""The report: one HTML file that needs no network, with its figures and metrics beside it."""

import base64
import collections
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from airfed.analysis.outcomes import Goal
from airfed.analysis.series import CUMULATIVE, Series
from airfed.core.files import replace_file
from airfed.core.text import as_number, as_text, leaves
from airfed.report import curves, style, tables
from airfed.report.designs import Design, overview
from airfed.store.reading import OLDER
from airfed.store.run import Run

MAX_MAPS = 8
_MOST_PIXELS = 4_000_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("airfed.report"), autoescape=True, undefined=jinja2.StrictUndefined
)


def write(folder: Path, series: Sequence[Series], goal: Goal, metrics: pd.DataFrame) -> Path:
    replace_file(folder / "metrics.csv", tables.as_csv(metrics))
    figures = [
        {"name": name, "caption": caption, "png": _embed(figure, folder, name), "wide": _is_wide(figure)}
        for name, caption, figure in _figures(series, goal, metrics)
    ]
    swarms = [(one.label, run) for one in series if (run := one.runs[0]).design][:MAX_MAPS]
    words = tables.as_words(series, goal)
    runs = [run for one in series for run in one.runs]
    html = _TEMPLATES.get_template("report.html").render(
        title=folder.name,
        run_count=len(runs),
        header=list(words),
        rows=words.to_numpy().tolist(),
        figures=figures,
        hidden_panels=max(0, len(curves.arrange(series)) - curves.MAX_PANELS),
        swarms=[_swarm(folder, number, *swarm) for number, swarm in enumerate(swarms, 1)],
        notes=notes(series),
        failures=[(one.label, run) for one in series for run in one.runs if run.error],
        settings=_distinct([dict(leaves(run.settings)) for run in runs]),
        versions=_distinct([run.versions | {"trainer": run.trainer} for run in runs]),
    )
    replace_file(folder / "report.html", html.encode())
    return folder / "report.html"


def _swarm(folder: Path, number: int, label: str, run: Run) -> dict[str, Any]:
    design, name = Design(run.design or {}), f"swarm-map-{number}"
    followers = design.followers().map(as_number)
    return {
        "label": label,
        "seed": run.settings["seed"],
        "name": name,
        "png": _embed(design.plot(), folder, name),
        "overview": {key: [text] for key, text in overview(design).items()},
        "violated": design["violated"],
        "header": list(followers),
        "rows": followers.to_numpy().tolist(),
    }


def notes(series: Sequence[Series]) -> dict[str, list[str]]:
    """Return the labels of the series to which each note applies."""
    labels = collections.defaultdict(list)
    for one in series:
        for note in dict.fromkeys(note for run in one.runs for note in run.notes):
            labels[note].append(one.label)
        if one.runs[0].older:
            labels[OLDER].append(one.label)
    return labels


def _figures(
    series: Sequence[Series], goal: Goal, metrics: pd.DataFrame
) -> Iterator[tuple[str, str, Figure]]:
    axes = [(goal.metric, x) for x in ("round", *(f"total_{name}" for name in CUMULATIVE))]
    for y, x in [*axes, ("train_loss", "round"), ("snr_db", "round"), ("arrivals", "round")]:
        if x in metrics and y in metrics and (y == goal.metric or metrics[y].notna().any()):
            across = curves.AXIS_LABELS[x]
            caption = f"{curves.AXIS_LABELS[y]} against {across[0].lower()}{across[1:]}"
            yield f"{y}-{x.removeprefix('total_')}", caption, curves.plot(curves.arrange(series), y, x)


def _embed(figure: Figure, folder: Path, name: str) -> str:
    """Save a figure, and return the page's copy of it."""
    return base64.b64encode(_for_the_screen(style.save(figure, folder / "figures", name))).decode()


def _for_the_screen(png: bytes) -> bytes:
    """Halve a figure of many panels, and give it a palette. In print quality it would take megabytes."""
    picture = Image.open(io.BytesIO(png))
    if picture.width * picture.height <= _MOST_PIXELS:
        return png
    buffer = io.BytesIO()
    picture.convert("RGB").reduce(2).quantize().save(buffer, "png")
    return buffer.getvalue()


def _is_wide(figure: Figure) -> bool:
    return figure.get_figwidth() > style.COLUMN_INCHES


def _distinct(tables_: Sequence[dict[str, Any]]) -> dict[str, list[str]]:
    """Return the values that each key takes."""
    values: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for table in tables_:
        for key, value in table.items():
            if value is not None:
                values[key][as_text(value)] = None
    return {key: list(texts) for key, texts in values.items()}
