"""The cases and figures of the last `run` in a folder.

A case's name is no part of a run, so it is kept here. One run may serve several cases or points.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from airfed.core.digests import digest_of_json
from airfed.experiments.figures import FigureSettings
from airfed.store.folder_records import FolderRecord
from airfed.store.rebuilding import Origin
from airfed.store.records import Record
from airfed.store.run import Run


class Place(Record):
    """One run as a case at a point."""

    case: str
    point: dict[str, Any]
    run: str
    """The name of its identity."""
    series: str
    rounds: int
    seed: int

    @property
    def group(self) -> str:
        """What its seeds share."""
        return digest_of_json([self.case, self.point | {"seed": None}, self.series, self.rounds])


class Layout(FolderRecord):
    file_name = ".layout.json"

    experiment_folder: str | None = None
    """Relative to the output folder, so that the two can move together."""
    places: Sequence[Place] = ()
    figures: Sequence[FigureSettings] = ()

    def with_seeds_of(self, earlier: "Layout | None") -> Self:
        """Keep an earlier command's other seeds, wherever a case at a point is still the same."""
        groups = {place.group for place in self.places}
        present = {(place.group, place.seed) for place in self.places}
        others = [
            place
            for place in (earlier.places if earlier else [])
            if place.group in groups and (place.group, place.seed) not in present
        ]
        return self.changed(places=[*self.places, *others])

    def name(self, runs: Sequence[Run], out: Path) -> list[Run]:
        """Return the runs of the cases, once for each place and in that order, and then all others."""
        origin = Origin((out / self.experiment_folder).resolve() if self.experiment_folder else None)
        runs = [replace(run, _origin=origin) for run in runs]
        stored = {(run._identity.name, run.settings["rounds"]): run for run in runs if run._identity}
        cases = list(dict.fromkeys(place.case for place in self.places))
        named = []
        for place in self.places:
            if run := stored.get((place.run, place.rounds)):
                number = cases.index(place.case)
                named.append(replace(run, case=place.case, _case_number=number, point=place.point))
        taken = {run.folder for run in named}
        return named + [run for run in runs if run.folder not in taken]
