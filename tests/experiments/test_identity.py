"""A correction parts new runs from old ones. A new setting does not."""

from support import run_small

import airfed
from airfed.core.component import Component
from airfed.core.kinds import Kinds
from airfed.experiments import experiment
from airfed.experiments.revisions import ROLES
from airfed.links import over_the_air
from airfed.links.catalogue import LINKS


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
