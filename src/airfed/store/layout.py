"""The cases and figures of the last `run` in a folder.

A case's name is no part of a run, so it is kept here. One run may serve several cases or points.
"""

import collections
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from airfed.experiments.figures import FigureSettings
from airfed.store.folder_records import FolderRecord
from airfed.store.rebuilding import Origin
from airfed.store.records import Record
from airfed.store.run import Run


class Place(Record):
    """One case at one point. Every stored seed of its series belongs to it."""

    case: str
    point: dict[str, Any]
    """With None for a swept seed."""
    series: str
    rounds: int


class Layout(FolderRecord):
    file_name = ".layout.json"

    experiment_folder: str | None = None
    """Relative to the output folder, so that the two can move together."""
    places: Sequence[Place] = ()
    figures: Sequence[FigureSettings] = ()

    def name(self, runs: Sequence[Run], out: Path) -> list[Run]:
        """Return the runs of the cases, once for each place and in that order, and then all others."""
        origin = Origin((out / self.experiment_folder).resolve() if self.experiment_folder else None)
        runs = [replace(run, _origin=origin) for run in runs]
        seeds: dict[tuple[str, int], dict[int, Run]] = collections.defaultdict(dict)
        # A corrected run takes the place of its older twin.
        for run in sorted(runs, key=lambda run: not run.older):
            if run._identity and not run._by_search:
                seeds[run._identity.series, run.settings["rounds"]][run.settings["seed"]] = run
        cases = list(dict.fromkeys(place.case for place in self.places))
        named = []
        for place in self.places:
            for seed, run in sorted(seeds[place.series, place.rounds].items()):
                point = place.point | ({"seed": seed} if "seed" in place.point else {})
                named.append(replace(run, case=place.case, _case_number=cases.index(place.case), point=point))
        taken = {run.folder for run in named}
        return named + [run for run in runs if run.folder not in taken]
