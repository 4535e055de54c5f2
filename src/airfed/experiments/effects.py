"""The refusal of a written value that has no effect at any point that it reaches."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from airfed.core.errors import InputError
from airfed.experiments.dotted import covers, look_up, written_keys
from airfed.experiments.overrides import Tables
from airfed.schemes.unused import Unused

if TYPE_CHECKING:
    from airfed.experiments.sweep import Point


def require_effects(points: Sequence[Point], tables: Tables, source: str) -> None:
    """Cases and swept points share the written settings, so a value need only serve one of them."""
    unused = [point.experiment.unused_settings() for point in points]
    suspects = {one.key for found in unused for one in found}
    if not suspects:
        return
    keys_of_case = {case.name: case.written_keys() for case in tables.cases}
    settings = [point.experiment.model_dump(mode="json", include={"link", "network"}) for point in points]

    def written_value(number: int, key: str) -> tuple[str | None, str, str]:
        """Return the case that writes the key at a point, if it does, with the key and its value."""
        case = points[number].case
        writer = case if case and _writes(keys_of_case[case], key) else None
        return writer, key, repr(look_up(settings[number], key))

    effective = {
        written_value(number, key)
        for number, found in enumerate(unused)
        for key in suspects - {one.key for one in found}
    }
    faults: dict[str, str] = {}
    for number, point in enumerate(points):
        variations = [written_keys({key: value}) for key, value in point.applied.items()]
        variations += [keys_of_case[point.case]] if point.case else []
        for one in unused[number]:
            if written_value(number, one.key) in effective or _is_left_over(one, variations, tables):
                continue
            is_varied = any(_writes(keys, one.key) for keys in variations)
            faults.setdefault(one.key, f"{point.source if is_varied else source}: {one}")
    if faults:
        raise InputError("\n".join(faults.values()))


def _is_left_over(unused: Unused, variations: Sequence[set[str]], tables: Tables) -> bool:
    """Tell whether the user has switched off the value's feature, as one does for a baseline.

    A value that a case or an axis varies by itself is not left over: it would give equal results to compare.
    """

    def writes_a_cause(keys: Collection[str]) -> bool:
        return any(_writes(keys, cause) for cause in unused.causes)

    if any(_writes(keys, unused.key) and not writes_a_cause(keys) for keys in variations):
        return False
    is_from_file = not _writes(tables.added, unused.key)
    return unused.is_meant or (is_from_file and writes_a_cause(tables.added | tables.dropped))


def _writes(keys: Collection[str], key: str) -> bool:
    """A bare name sets its table's kind."""
    return any(covers(key, written) or key == f"{written}.kind" for written in keys)
