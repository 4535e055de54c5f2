"""Which stored runs of a swarm the corrections since release 0.1.0 have touched."""

import json

import pytest
from support import ROOT

from airfed.engine.jobs import prepare
from airfed.links.swarm import SwarmLink
from airfed.papers import bundled

POWER = {"link.limits.total_power": "1 W"}
BAND = {"link.limits.total_uplink_bandwidth": "5 MHz"}
FIXED = {"kind": "fixed", "powers": ["0.1 W"], "leader_power": "0.4 W", "uplink_share": 0.5, "speed": "9 m/s"}


def point(changes):
    return bundled.points("swarm", changes)[0]


@pytest.mark.parametrize("cap", [{}, POWER, BAND], ids=["no cap", "power", "band"])
@pytest.mark.parametrize(
    ("allocation", "uses_the_default_solver"),
    [
        ("optimal", True),
        ("random-schedule", True),
        ("random-power", True),
        ("even-split", False),
        (FIXED, False),
        ({"kind": "optimal", "solver": "dual-ellipsoid"}, False),
    ],
)
def test_the_settings_tell_of_the_default_solver_under_a_cap(cap, allocation, uses_the_default_solver):
    experiment = point(cap | {"link.allocation": allocation}).experiment

    table = experiment.model_dump(mode="json", context="si")["link"]

    assert SwarmLink.revision_for(table) == int(uses_the_default_solver and bool(cap))


def test_the_tables_that_the_first_release_stored_are_understood():
    files = (ROOT / "tests/compatibility/release-0.1.0/store/runs").glob("*/settings.json")
    links = [json.loads(file.read_text())["si_settings"]["link"] for file in files]

    revisions = {
        link["limits"]["total_uplink_bandwidth"]: SwarmLink.revision_for(link)
        for link in links
        if link["kind"] == "swarm"
    }

    assert revisions == {None: 0, 1e6: 1}


@pytest.mark.parametrize(
    ("changes", "revision"),
    [
        ({}, 0),
        ({"link.allocation": "random-power"}, 0),
        ({"link.limits.energy": "336 J"}, 0),
        ({"link.limits.energy": "335.1 J"}, 1),
        ({"link.limits.energy": "335.1 J", "link.allocation": "random-schedule"}, 1),
        ({"link.limits.energy": "335.1 J", "link.allocation": "even-split"}, 0),
        ({"link.followers.2.position": [-30.1, 8], "link.allocation": "even-split"}, 1),
    ],
)
def test_the_plan_tells_of_a_battery_that_binds_and_of_uavs_that_touch(changes, revision):
    assert prepare(point(changes)).plan.revision == revision
