"""The cases and figures of an experiment.

A case's name is no part of a run, so it is kept here. One run may serve several cases or points.
"""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from airfed.experiments.figures import FigureSettings
from airfed.store.conclusions import Conclusion
from airfed.store.records import Record
from airfed.store.run import Run


class Place(Record):
    """One case at one point. Every stored seed of its series belongs to it."""

    case: str
    point: dict[str, Any]
    """Without the seed."""
    series: str
    rounds: int
    target: float | None = None


class Layout(Conclusion):
    command = "run"
    suffix = ".cases.json"

    places: Sequence[Place] = ()
    figures: Sequence[FigureSettings] = ()
    target: float | None = None
    """That of the runs whose case or point has none. An earlier command may have asked with another."""
    opened: Mapping[str, str] = Field(default_factory=dict)
    """The files that plug-ins read. A run that saw other contents belongs to no case."""

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(place.case for place in self.places))

    def may_hold(self, run: Run) -> bool:
        """Tell whether a sweep asked for the run, and its plug-ins read the same files as this one's."""
        is_same = all(self.opened.get(path, digest) == digest for path, digest in run._opened.items())
        return is_same and not run._by_search

    def assign(self, runs: Sequence[Run]) -> list[Run]:
        """Return the runs of the cases, once for each place and in that order, and then all others."""
        seeds = collections.defaultdict(list)
        for run in sorted(runs, key=lambda run: run.settings["seed"]):
            if self.may_hold(run):
                seeds[run._series_key].append(run)
        numbers = {case: number for number, case in enumerate(self.cases)}
        named = []
        for place in self.places:
            for run in seeds[place.series, place.rounds]:
                seed = {"seed": run.settings["seed"]} if "seed" in place.point | run.point else {}
                point = place.point | seed
                placed = replace(run, case=place.case, _case_number=numbers[place.case], point=point)
                named.append(placed._with_target(place.target))
        taken = {run.folder for run in named}
        others = (run for run in runs if run.folder not in taken)
        # A folder without one current experiment has a blank layout.
        keeps_own = "target" not in self.model_fields_set
        return named + [
            run if keeps_own or "target" in run.point else run._with_target(self.target) for run in others
        ]
