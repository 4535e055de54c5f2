"""A correction parts new runs from old ones. A new setting does not."""

import pytest
from support import run_small

import airfed
from airfed.core.component import Component
from airfed.core.kinds import Kinds
from airfed.experiments import experiment
from airfed.experiments.revisions import ROLES
from airfed.links import over_the_air
from airfed.links.catalogue import LINKS
from airfed.radio.fading import ReferencePort


@pytest.mark.usefixtures("quick_report")
def test_after_a_correction_old_runs_are_marked_and_neither_reused_nor_pooled(monkeypatch):
    old = run_small({"sweep.seed": [0, 1]}).runs
    untouched = run_small({"link": "ideal"}).runs[0]
    monkeypatch.setattr(ReferencePort, "revision", 1)

    new = run_small({"sweep.seed": [1, 2, 3]}).runs

    assert new[0].folder != old[1].folder and run_small({"link": "ideal"}).runs[0].rows == untouched.rows
    with pytest.warns(airfed.AirfedWarning, match="2 older runs"):
        results = airfed.load_results("out")
    assert {run.folder for run in results.runs if run.older} == {run.folder for run in old}
    table = results.table()
    assert dict(zip(table["series"], table["seeds"], strict=True)) == {
        "ideal": 1,
        "over-the-air": 3,
        "over-the-air (older)": 2,
    }
    assert "made before a correction" in results.write_report().read_text()


def test_a_setting_that_a_release_adds_neither_renames_runs_nor_parts_them_from_new_seeds(monkeypatch):
    class Later(over_the_air.OverTheAir):
        frequency_error: float = 0.0

    old = run_small().runs[0]
    monkeypatch.setitem(LINKS.classes, "over-the-air", Later)

    same, new = run_small({"sweep.seed": [0, 1]}).runs

    assert "frequency_error" in new.settings["link"] and "frequency_error" not in old.settings["link"]
    assert same.rows == old.rows
    assert list(airfed.load_results("out").table()["seeds"]) == [2]


def test_every_key_that_holds_a_component_is_searched_for_revisions():
    def roles_below(cls):
        for name, field in cls.model_fields.items():
            for kinds in (one for one in field.metadata if isinstance(one, Kinds)):
                yield name, kinds
                for inner in kinds.classes.values():
                    yield from roles_below(inner)
            if isinstance(field.default, Component):
                yield from roles_below(type(field.default))

    assert dict(roles_below(experiment.Experiment)) == ROLES
