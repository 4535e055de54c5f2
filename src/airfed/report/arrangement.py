"""Which series go into which panel and line of a figure, and how each line looks."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from airfed.analysis.labels import SeriesTraits, in_words, joined, setting_trait
from airfed.analysis.series import Series
from airfed.core.errors import InputError, suggest
from airfed.core.scales import is_same
from airfed.core.text import as_text
from airfed.experiments.dotted import covers, keys_in
from airfed.experiments.figures import PlotSettings
from airfed.report import style


@dataclass(frozen=True)
class Line:
    label: str
    look: dict[str, Any]
    series: list[Series]
    """One for each value of a setting on the horizontal axis. Over the rounds, all have the same runs."""


@dataclass(frozen=True)
class Panel:
    title: str
    lines: list[Line]


def settings_of(series: Sequence[Series]) -> set[str]:
    """Return the keys that a figure can go by."""
    keys = set()
    for run in (one.runs[0] for one in series):
        keys |= {"case", *run.point} if run.case else set(run.point)
        keys |= keys_in(run.settings)
    return keys - {"seed"}


def arrange(series: Sequence[Series], settings: PlotSettings, *, one_panel: bool = False) -> list[Panel]:
    """Series that differ in anything but the horizontal axis never share a line."""
    known = settings_of(series)
    for argument, key in (("lines", settings.lines), ("panels", settings.panels)):
        if key is not None and key not in known:
            raise InputError(f'{argument} = "{key}" is not a setting of these runs. {suggest(key, known)}')
        if key is not None and [settings.x, settings.lines, settings.panels].count(key) > 1:
            raise InputError(f'"{key}" can be only one of x, lines and panels.')
    groups: dict[str, dict[str, list[Series]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    line_traits: dict[str, SeriesTraits] = {}
    is_crowded = len({joined(_beside_x(one, settings)) for one in series}) > style.LINES_IN_A_PANEL
    for one in series:
        traits = _beside_x(one, settings)
        of_panel = [] if one_panel else _panel_keys(one, traits, settings, is_crowded)
        own = {key: one.own.get(key, trait) for key, trait in traits.items() if key not in of_panel}
        own = in_words(own) if settings.lines else own
        # On an axis of cases, a case's own settings stand beside its name.
        bare = "" if settings.x == "case" else joined(one.own)
        label = one.label_from(own) if own or "case" not in one.traits else bare
        line_traits[label] = own
        groups[joined(in_words({key: traits[key] for key in of_panel}))][label].append(one)

    labels = _ordered(line_traits, settings.order)
    looks = _looks({label: line_traits[label] for label in labels}, series, settings)
    stays_whole = one_panel or settings.lines or settings.panels or series[0].runs[0].case
    panels = []
    for title, members in groups.items():
        lines = [Line(label, looks[label], members[label]) for label in labels if label in members]
        size = len(lines) if stays_whole else style.LINES_IN_A_PANEL
        panels += [Panel(title, lines[start : start + size]) for start in range(0, len(lines), size or 1)]
    return panels


def _role(key: str, settings: PlotSettings) -> str | None:
    """Return the argument that a trait falls under. Of `link` and `link.max_power`, the closer one has it."""
    given = {"x": settings.x, "lines": settings.lines, "panels": settings.panels}
    holders = {name: chosen for name, chosen in given.items() if chosen and covers(chosen, key)}
    return max(holders, key=lambda name: len(holders[name]), default=None)


def _beside_x(series: Series, settings: PlotSettings) -> SeriesTraits:
    traits = dict(series.traits)
    for key in filter(None, [settings.lines, settings.panels]):
        if series.runs[0].case and not _is_trait(key, series) and (value := series.setting(key)) is not None:
            # The cases may differ in a setting that is not swept.
            traits |= setting_trait(key, value)
    return {key: trait for key, trait in traits.items() if _role(key, settings) != "x"}


def _is_trait(key: str, series: Series) -> bool:
    return any(covers(key, own) for own in series.traits)


def _panel_keys(series: Series, traits: SeriesTraits, settings: PlotSettings, is_crowded: bool) -> list[str]:
    if settings.panels:
        return [key for key in traits if _role(key, settings) == "panels"]
    if settings.lines:
        follows_the_case = not _is_trait(settings.lines, series)
        others = [key for key in traits if _role(key, settings) != "lines"]
        return [key for key in others if not (key == "case" and follows_the_case)]
    if "case" in traits:
        return [key for key in traits if key != "case"]
    return list(traits)[:-1] if is_crowded else []


def _is_named(label: str, traits: SeriesTraits, name: Any) -> bool:
    """A line goes by its label, by its case, or by the value of one of its settings."""
    values = [trait.value for trait in traits.values()]
    return name == label or any(is_same(name, value) or name == as_text(value) for value in values)


def _named(lines: dict[str, SeriesTraits], name: Any, argument: str) -> list[str]:
    found = [label for label, traits in lines.items() if _is_named(label, traits, name)]
    if not found:
        raise InputError(
            f'{argument} names "{name}", which is no line of this figure. {suggest(str(name), lines)}'
        )
    return found


def _ordered(lines: dict[str, SeriesTraits], order: Sequence[Any] | None) -> list[str]:
    if order is None:
        return list(lines)
    named = [label for name in order for label in _named(lines, name, "order")]
    # A case that lacks the lines' setting stands for each of its values.
    lacking = [label for label, traits in lines.items() if traits and not joined(traits)]
    return list(dict.fromkeys(named + lacking))


def _looks(
    lines: dict[str, SeriesTraits], series: Sequence[Series], settings: PlotSettings
) -> dict[str, dict[str, Any]]:
    """A case has the colour of its place in the experiment, whichever others are drawn."""
    numbers = {one.runs[0].case: one.runs[0]._case_number for one in series}
    variants: dict[str, int] = {}
    looks = {}
    for index, (label, traits) in enumerate(lines.items()):
        if "case" in traits:
            rest = joined({key: trait for key, trait in traits.items() if key != "case"})
            variant = variants.setdefault(rest, len(variants)) if rest else None
            looks[label] = style.line(numbers[traits["case"].value], variant)
        else:
            looks[label] = style.line(index)
    for name, colour in settings.colours.items():
        # One table of colours may serve several figures, of which some leave a case out.
        if name not in numbers or any(_is_named(label, traits, name) for label, traits in lines.items()):
            for label in _named(lines, name, "colours"):
                looks[label]["color"] = colour
    return looks
