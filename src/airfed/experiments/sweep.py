"""From an experiment and its overrides to the validated points of its cases and its sweep."""

import collections
import warnings
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from airfed.core.component import Surroundings
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.faults import Fault, Mistake, faults
from airfed.core.memory import require_memory
from airfed.core.text import as_data, describe
from airfed.experiments.axes import check_axes, combinations, count_points
from airfed.experiments.cases import Case
from airfed.experiments.copying import MAX_POINTS, Copier
from airfed.experiments.dotted import assign, covers, keys_in
from airfed.experiments.dropped import Replacement, dropped_keys
from airfed.experiments.experiment import Experiment
from airfed.experiments.figures import check_figures, read_figures
from airfed.experiments.overrides import with_overrides
from airfed.experiments.search import read_search
from airfed.plugins import sources

_SET_BY_CASE = "{} is swept, but the case sets it too."


@dataclass(frozen=True)
class Point:
    values: dict[str, Any]
    """The swept values, as typed."""
    experiment: Experiment
    source: str
    """The file, the case and the swept values, for messages."""
    case: str | None = None
    unused: dict[str, str] = field(default_factory=dict)
    """Why some of `values` have no effect on this case, by key."""

    @property
    def applied(self) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if key not in self.unused}

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.case, describe(self.values)]))


class Sweep:
    """An experiment with its overrides applied. Paths are relative to `folder`."""

    def __init__(
        self, table: Mapping[str, Any], overrides: Mapping[str, Any], source: str, folder: Path
    ) -> None:
        sources.reimport()
        self.source = source
        self.folder = folder
        self._surroundings = Surroundings(folder)
        self._dropped: dict[str, set[str]] = collections.defaultdict(set)
        """The written keys that are lost, by the cause."""
        try:
            self._tables = with_overrides(Copier().table(table), Copier().table(overrides))
            self.axes = self._tables.axes
            self.cases = self._tables.cases
            check_axes(self.axes)
            self._require_room()
            self.search = read_search(self._tables.search)
            self.figures = read_figures(self._tables.figures)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error

    def points(self) -> list[Point]:
        """Return every point of every case, validated."""
        cases: Sequence[Case | None] = self.cases or [None]
        points = [self.point(case, values) for case in cases for values in combinations(self.axes)]
        self.review(points)
        if self.figures:
            dumps = (point.experiment.model_dump(mode="json") for point in points)
            settings = {key for dump in dumps for key in keys_in(dump)} - {"seed"}
            try:
                check_figures(self.figures, settings, [case.name for case in self.cases])
            except InputError as error:
                raise InputError(f"{self.source}: {error}") from error
        return points

    def point(self, case: Case | None, swept: dict[str, Any], tried: dict[str, Any] | None = None) -> Point:
        """Return one point. A case prevails over the `swept` values, and what a search `tried` over both."""
        tried = tried or {}
        values = swept | tried
        own = case.changes if case else {}
        shared = swept | self._tables.late
        unused = {key: _SET_BY_CASE.format(key) for key in shared if case and case.sets(key)}
        where = self._where(case, values)
        while True:
            changes = _without(shared, unused) | own | _without(tried, unused)
            try:
                settings, replacements = self._settings(changes)
                experiment = Experiment.model_validate(settings, context=self._surroundings)
                break
            except ValidationError as error:
                lacking = _lacking(faults(error), (shared | tried).keys() - unused.keys()) if case else {}
                if not lacking:
                    lines = [f"{where}: {_advise(fault, values, own)}" for fault in faults(error)]
                    raise InputError("\n".join(lines)) from error
                unused |= lacking
            except InputError as error:
                raise InputError(f"{where}: {error}") from error
        for replacement in replacements:
            if lost := set(dropped_keys(replacement, settings, experiment, self._surroundings)):
                self._dropped[self._cause(replacement.key, case)] |= lost
        unused = {key: reason for key, reason in unused.items() if key in values}
        return Point(as_data(values), experiment, where, case.name if case else None, unused)

    def review(self, points: Sequence[Point]) -> None:
        """Refuse a key that no case has, and warn of what was written but does not take effect."""
        applied = {key for point in points for key in point.applied}
        for point in points:
            for key in point.unused.keys() - applied:
                raise InputError(f"{point.source}: {point.unused[key]} It would have no effect on any case.")
        for message in filter(None, [self._tell_dropped(), self._tell_unused(points)]):
            warnings.warn(f"{self.source}: {message}", AirfedWarning, stacklevel=4)

    def _where(self, case: Case | None, values: Mapping[str, Any]) -> str:
        parts = [f'case "{case.name}"'] if case else []
        if values:
            parts.append(f"at {describe(values)}")
        return f"{self.source} ({', '.join(parts)})" if parts else self.source

    def _settings(self, changes: dict[str, Any]) -> tuple[dict[str, Any], list[Replacement]]:
        """Return the settings of one point, and all that was replaced on the way to them."""
        settings = Copier().table(self._tables.base)
        replacements = list(self._tables.replacements)
        # Whole tables go in first, or they would wipe out a key that is swept inside them.
        for key in sorted(changes, key=lambda key: key.count(".")):
            former = assign(settings, key, Copier().setting(key, changes[key]))
            replacements.append(Replacement(key, former))
        return settings, replacements

    def _require_room(self) -> None:
        """Each point holds a copy of the settings, with one value from each axis."""
        points = count_points(self.axes) * max(1, len(self.cases))
        if points > MAX_POINTS:
            raise InputError(
                f"the cases and the sweep make {points:,.0f} points, past the limit of {MAX_POINTS:,}. "
                "Split them up."
            )
        shared = Copier()
        shared.table(self._tables.base)
        shared.table(self._tables.late)
        bytes_a_point = float(shared.validated_bytes)
        for key, values in self.axes.items():
            swept = Copier()
            swept.table({key: values})
            bytes_a_point += swept.validated_bytes / len(values)
        require_memory(points * bytes_a_point, f"The settings of {points:,.0f} points", "Split the sweep up.")

    def _cause(self, table: str, case: Case | None) -> str:
        if case and table in case.changes:
            return f'cases."{case.name}".{table}'
        return f'sweep."{table}"' if table in self.axes else f"setting {table}"

    def _tell_dropped(self) -> str | None:
        if not self._dropped:
            return None
        sentences = [
            f"{cause} replaces that table whole, so defaults stand in for {', '.join(sorted(keys))}"
            for cause, keys in self._dropped.items()
        ]
        return (
            f"{'; '.join(sentences)}. To keep a value, write it into the new table too, or give it under "
            "[sweep] as a list of one. To accept a default without this warning, remove the old value."
        )

    def _tell_unused(self, points: Sequence[Point]) -> str:
        tried = {key for point in points for key in point.applied} - self.axes.keys()
        overridden = self._tables.overridden
        sentences = [f"The search tries its own values of {key}." for key in overridden if key in tried]
        for case in self.cases:
            for key in overridden:
                if case.sets(key) and key not in tried:
                    sentences.append(f'The case "{case.name}" keeps its own {key}.')
            # Nobody expects the error-free link to follow a sweep of the radio.
            is_error_free = case.changes.get("link") == "ideal"
            for key in dict.fromkeys(key for one in points if one.case == case.name for key in one.unused):
                if key in self.axes and not (is_error_free and covers("link", key)):
                    cause = "sets its own" if case.sets(key) else "has no"
                    sentences.append(
                        f'The case "{case.name}" {cause} {key}, so it stays the same along that sweep.'
                    )
        return " ".join(sentences)


def expand(table: Mapping[str, Any], overrides: Mapping[str, Any], source: str, folder: Path) -> list[Point]:
    return Sweep(table, overrides, source, folder).points()


def _without(values: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _lacking(found: Sequence[Fault], keys: Set[str]) -> dict[str, str]:
    """Return the keys that the components of a case do not have, each with its fault."""
    unknown = [fault for fault in found if fault.mistake is Mistake.UNKNOWN_KEY]
    return {key: str(fault) for fault in unknown for key in keys if covers(fault.key, key)}


def _advise(fault: Fault, swept: Mapping[str, Any], case: Mapping[str, Any]) -> str:
    """Add the cure for faults that come from mixing up settings, cases and sweeps."""
    key = fault.key
    table = key.rpartition(".")[0]
    if fault.mistake is Mistake.UNKNOWN_KEY and any(covers(key, axis) for axis in swept):
        return f"{fault} The sweep sets it; --set 'sweep={{}}' removes the sweep."
    is_inherited = not any(covers(key, own) for own in case)
    if fault.mistake is Mistake.UNKNOWN_KEY and f"{table}.kind" in case and is_inherited:
        return f'{fault} The case shares it with the others; {table} = "NAME" replaces that table whole.'
    if fault.mistake is Mistake.LIST_FOR_ONE_VALUE and key not in swept:
        return f'{fault} To try several values, put them under [sweep], or write --set "sweep.{key}=[...]".'
    return str(fault)
