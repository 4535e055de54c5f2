"""From an experiment and its overrides to the validated points of its cases and its sweep."""

import warnings
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from airfed.core.component import ValidationContext
from airfed.core.errors import AirfedWarning, InputError
from airfed.core.faults import Fault, Mistake, faults
from airfed.core.memory import require_memory
from airfed.core.text import as_data, describe
from airfed.experiments.axes import check_axes, combinations, count_points, used_values
from airfed.experiments.cases import Case
from airfed.experiments.copying import MAX_POINTS, Copier
from airfed.experiments.dotted import covers, is_inside, keys_in
from airfed.experiments.effects import require_effects
from airfed.experiments.experiment import Experiment
from airfed.experiments.figures import check_figures, read_figures
from airfed.experiments.merging import Merger
from airfed.experiments.overrides import with_overrides
from airfed.experiments.search import read_search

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
    varies_target: bool = False
    """Whether the sweep or a case sets the target."""

    @property
    def applied(self) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if key not in self.unused}

    @property
    def used(self) -> dict[str, Any]:
        return used_values(self.values, self.experiment.model_dump(mode="json"))

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.case, describe(self.applied)]))


class Sweep:
    """An experiment with its overrides applied. Paths are relative to `folder`."""

    def __init__(
        self,
        table: Mapping[str, Any],
        overrides: Mapping[str, Any],
        source: str,
        folder: Path,
        text: str | None = None,
    ) -> None:
        self.table = table
        self.overrides = overrides
        self.text = text
        """Of the file that `table` was read from, if there is one."""
        self.source = source
        self.folder = folder
        self.context = ValidationContext(folder)
        try:
            self._tables = with_overrides(Copier().table(table), Copier().table(overrides))
            self.axes = self._tables.axes
            self.cases = self._tables.cases
            check_axes(self.axes)
            self._require_room()
            self.search = read_search(self._tables.search)
            if self.search:
                # `run` leaves out what only a search varies.
                self._tables.dropped |= {self.search.lowest, *self.search.tuned_axes}
            self.figures = read_figures(self._tables.figures)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error

    def is_overridden(self, key: str) -> bool:
        """Tell whether an override names this very key, and not just a table around it."""
        return key in self._tables.early | self._tables.late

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
        refused: set[str] = set()
        while True:
            changes = _without(shared, unused) | own | _without(tried, unused)
            try:
                merger = self._merge(changes, refused, own.keys(), tried.keys())
                experiment = Experiment.model_validate(merger.settings, context=self.context)
                break
            except ValidationError as error:
                if unwanted := _unwanted(faults(error)) & merger.offered - refused:
                    refused |= unwanted
                    continue
                lacking = _lacking(faults(error), (shared | tried).keys() - unused.keys()) if case else {}
                if not lacking:
                    lines = [f"{where}: {_advise(fault, values, own)}" for fault in faults(error)]
                    raise InputError("\n".join(lines)) from error
                unused |= lacking
            except InputError as error:
                raise InputError(f"{where}: {error}") from error
        if self._tables.late and not case:
            values = used_values(as_data(values), experiment.model_dump(mode="json"))
        unused = {key: reason for key, reason in unused.items() if key in values}
        values = {key: "none" if value is None else as_data(value) for key, value in values.items()}
        varies_target = "target" in values.keys() | own.keys()
        return Point(values, experiment, where, case.name if case else None, unused, varies_target)

    def review(self, points: Sequence[Point]) -> None:
        """Refuse a key that no case has, and a value that has no effect."""
        applied = {key for point in points for key in point.applied}
        for point in points:
            for key in point.unused.keys() - applied:
                raise InputError(f"{point.source}: {point.unused[key]} It would have no effect on any case.")
        require_effects(points, self._tables, self.source)
        self._review_overrides()

    def _where(self, case: Case | None, values: Mapping[str, Any]) -> str:
        parts = [f'case "{case.name}"'] if case else []
        if values:
            parts.append(f"at {describe(values)}")
        return f"{self.source} ({', '.join(parts)})" if parts else self.source

    def _merge(self, changes: dict[str, Any], refused: Set[str], own: Set[str], tried: Set[str]) -> Merger:
        merger = Merger(Copier().table(self._tables.base), refused)
        for key, value in self._tables.early.items():
            merger.override(key, Copier().setting(key, value))

        def place(key: str) -> tuple[float, bool, float]:
            """What a search tries for a table goes in after the case's own keys of that table."""
            around = next((one for one in tried if key in own and is_inside(key, one)), None)
            return _depth(around or key), around is None, _depth(key)

        for key in sorted(changes, key=place):
            value = Copier().setting(key, changes[key])
            if key in self._tables.late:
                merger.override(key, value)
            else:
                merger.merge(key, value)
        return merger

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
        shared.table(self._tables.early | self._tables.late)
        bytes_a_point = float(shared.validated_bytes)
        for key, values in self.axes.items():
            swept = Copier()
            swept.table({key: values})
            bytes_a_point += swept.validated_bytes / len(values)
        require_memory(points * bytes_a_point, f"The settings of {points:,.0f} points", "Split the sweep up.")

    def _review_overrides(self) -> None:
        """A case prevails over an override, which the user may not expect."""
        for key in self._tables.overridden:
            keeping = [case for case in self.cases if case.sets(key)]
            if keeping and len(keeping) == len(self.cases) and self.is_overridden(key):
                raise InputError(
                    f"{self.source}: the override of {key} has no effect, since every case sets its own. "
                    f'Override cases."{keeping[0].name}".{key} instead.'
                )
            # Nobody expects a case to give up the scheme that it names.
            if names := [f'"{case.name}"' for case in keeping if not case.picks_component(key)]:
                message = f"{self.source}: the override of {key} does not reach the cases that set their own"
                warnings.warn(f"{message}: {', '.join(names)}.", AirfedWarning, stacklevel=7)


def _depth(key: str) -> float:
    """A table and its kind go in before the keys inside it, which must prevail."""
    return key.count(".") - key.endswith(".kind") / 2


def _without(values: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _lacking(found: Sequence[Fault], keys: Set[str]) -> dict[str, str]:
    """Return the keys that the components of a case do not have, each with its fault."""
    unknown = [fault for fault in found if fault.mistake is Mistake.UNKNOWN_KEY]
    return {key: str(fault) for fault in unknown for key in keys if covers(fault.key, key)}


def _unwanted(found: Sequence[Fault]) -> set[str]:
    """Return the keys that a component does not take. An object that is built already takes none."""
    return {one.key for one in found if one.mistake in (Mistake.UNKNOWN_KEY, Mistake.KEY_OF_BUILT_OBJECT)}


def _advise(fault: Fault, swept: Mapping[str, Any], of_case: Mapping[str, Any]) -> str:
    """Add the fix for faults that come from mixing up settings, sweeps and cases."""
    key = fault.key
    if fault.mistake is Mistake.UNKNOWN_KEY and any(covers(key, own) for own in of_case):
        return f'{fault} The case sets it; --set "cases={{}}" removes the cases.'
    if fault.mistake is Mistake.UNKNOWN_KEY and any(covers(key, axis) for axis in swept):
        return f'{fault} The sweep sets it; --set "sweep={{}}" removes the sweep.'
    if fault.mistake is Mistake.LIST_FOR_ONE_VALUE and key not in swept:
        return f'{fault} To try several values, put them under [sweep], or write --set "sweep.{key}=[...]".'
    if key == "link" and fault.mistake is Mistake.MISSING:
        return f'{fault} Write link = "ideal" for an error-free one, or a scheme from `airfed list link`.'
    return str(fault)
