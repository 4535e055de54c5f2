"""The designs of a swarm at the points of a sweep, with no training."""

from collections.abc import Iterable, Sequence
from typing import Any

from airfed.core.errors import InputError
from airfed.core.text import finite
from airfed.engine.jobs import prepare
from airfed.engine.tasks import describe_task
from airfed.experiments.cases import Case
from airfed.experiments.dotted import covers, flatten
from airfed.experiments.sweep import Point
from airfed.schemes.swarm import SwarmLink, choice_of
from airfed.swarm.sensitivity import sensitivity


def designs_of(
    points: Iterable[Point], cases: Sequence[Case], *, with_sensitivity: bool = False
) -> list[dict[str, Any]]:
    """Return each point's design as plain data."""
    changes = {case.name: case.changes for case in cases}
    designs = []
    for point in points:
        link = _swarm_of(point)
        design = prepare(point).plan.design
        assert design
        entries: dict[str, Any] = {"case": point.case, "point": point.used, **finite(design)}
        entries["settings"] = _at_the_point(point, changes.get(point.case or "", {}), design["settings"])
        if with_sensitivity:
            task = describe_task(point.experiment, point.experiment.data.load())
            entries["sensitivity"] = finite(sensitivity(choice_of(link, task)))
        designs.append(entries)
    return designs


def _swarm_of(point: Point) -> SwarmLink:
    if not isinstance(point.experiment.link, SwarmLink):
        raise InputError(f'{point.source}: link.kind must be "swarm" for a design. Try: airfed design swarm')
    return point.experiment.link


def _at_the_point(point: Point, of_the_case: dict[str, Any], fixing: dict[str, Any]) -> dict[str, Any]:
    """Return settings that also leave just this point of the sweep, since the design is for it alone."""
    settings: dict[str, Any] = {}
    if point.values:
        settings["sweep"] = {}
    if point.case:
        settings["cases"] = {}
    for key, value in (dict(flatten(point.applied)) | of_the_case).items():
        if not any(covers(own, key) for own in fixing):
            settings[key] = value
    return settings | fixing
