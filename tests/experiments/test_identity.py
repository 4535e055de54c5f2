"""A run's name holds all that decides its numbers, and nothing that is switched off."""

from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pydantic
import pytest
from support import SMALL, change_default, numbers, run_small

import airfed
from airfed import extend
from airfed.core.component import OFF_AT_ZERO, OffIf
from airfed.core.digests import digest_of_json
from airfed.experiments import identity
from airfed.models.catalogue import MODELS
from airfed.papers import bundled
from airfed.radio.channels import CHANNELS
from airfed.radio.fading import Jakes
from airfed.radio.path_loss import PathLoss
from airfed.reference.tables import all_tables
from airfed.report.array_map import Cell
from airfed.schemes.catalogue import LINKS


@pytest.mark.parametrize(
    ("kinds", "kind", "key", "old", "new"),
    [
        (LINKS, "over-the-air", "link.noise_power", "-50 dBm", "-30 dBm"),
        (LINKS, "over-the-air", "link.phase_error", "0 deg", "20 deg"),
        (LINKS, "over-the-air", "link.peak_limit", "none", "-30 dBm"),
        (LINKS, "over-the-air", "link.scheduling", "all", {"kind": "random", "count": 2}),
        (LINKS, "over-the-air", "link.channel", {"kind": "jakes"}, Jakes(rician_factor=5)),
        (CHANNELS, "jakes", "link.channel.rician_factor", 0, 5),
        (MODELS, "linear", "model.intercept", True, False),
    ],
)
def test_after_a_default_has_changed_a_stored_run_is_not_taken_for_the_new_meaning(
    monkeypatch, kinds, kind, key, old, new
):
    named = {"link.channel": "jakes"} if kinds is CHANNELS else {}
    [stored] = run_small(named).runs
    [expected] = run_small({key: new}, "typed").runs

    change_default(monkeypatch, kinds, kind, key.rpartition(".")[2], new)

    [later] = run_small(named).runs
    assert numbers(later) == numbers(expected) != numbers(stored)
    assert list(airfed.load_results("out").table()["seeds"]) == [1, 1]
    [reused] = run_small(named | {key: old}).runs
    assert (reused.folder, reused.rows) == (stored.folder, stored.rows)


def scheme_with_a_field(gain):
    class Mine(extend.Broadband):
        factor: float = gain

        def aggregate(self, updates, weights, round_):
            return super().aggregate(self.factor * updates, weights, round_)

    return {"link.kind": Mine}


def function_with_a_keyword(gain):
    return {"link": lambda updates, weights, round_, factor=gain: factor * weights @ updates}


@pytest.mark.parametrize("plugin", [scheme_with_a_field, function_with_a_keyword])
def test_a_plugins_own_default_names_its_runs(plugin):
    stored, later, again = (run_small(plugin(gain)).runs[0] for gain in (1.0, 0.5, 1.0))

    assert later.final != stored.final and again.rows == stored.rows


def test_a_default_that_a_plugin_inherits_names_its_runs(monkeypatch):
    [stored] = run_small(scheme_with_a_field(1.0)).runs
    [expected] = run_small(scheme_with_a_field(1.0) | {"link.threshold": 0.9}, "typed").runs

    monkeypatch.setattr(extend.Broadband.model_fields["threshold"], "default", 0.9)

    assert numbers(run_small(scheme_with_a_field(1.0)).runs[0]) == numbers(expected) != numbers(stored)


def test_only_a_plugin_that_makes_a_built_in_part_as_it_runs_is_named_by_the_release(monkeypatch):
    def making(updates, weights, round_):
        return extend.Broadband(max_power="0 dBm").aggregate(updates, weights, round_)

    def plain(updates, weights, round_):
        return extend.Delivery(weights @ updates, np.ones(len(weights), bool))

    before = LINKS.make(making), LINKS.make(plain)

    monkeypatch.setattr("airfed.plugins.naming.metadata", SimpleNamespace(version=lambda _: "99.0"))

    assert LINKS.make(making) != before[0] and LINKS.make(plain) == before[1]


@pytest.mark.parametrize("field", [(Annotated[float, OFF_AT_ZERO], 0.0), (float | None, None)])
def test_a_feature_that_a_release_adds_renames_nothing_while_it_is_off(monkeypatch, field):
    [stored] = run_small().runs
    later = pydantic.create_model("Later", __base__=extend.OverTheAir, frequency_error=field)
    monkeypatch.setitem(LINKS.classes, "over-the-air", later)

    same, new = run_small({"sweep.seed": [0, 1]}).runs

    assert "frequency_error" in new.settings["link"] and same.rows == stored.rows
    assert list(airfed.load_results("out").table()["seeds"]) == [2]
    assert run_small({"link.frequency_error": 0.1}).runs[0].folder != stored.folder


def test_a_kind_that_counts_as_switched_off_has_no_settings_that_its_name_would_lose():
    for table in all_tables():
        for name, field in table.cls.model_fields.items():
            is_off = any(isinstance(mark, OffIf) and mark.holds(field.default) for mark in field.metadata)
            # Stragglers are off by their delay, and not by their kind.
            if is_off and hasattr(field.default, "kind") and name != "stragglers":
                assert type(field.default).model_fields.keys() == {"kind"}, name


def test_the_settings_of_a_surface_count_only_if_it_has_elements():
    def link(**surface):
        return LINKS.make(SMALL["link"] | {"surface": surface}).identity()

    assert link(gain="-10 dB") == link()
    assert link(elements=2, gain="-10 dB") != link(elements=2) != link()


def test_runs_of_another_numerics_version_are_neither_reused_nor_pooled(monkeypatch):
    [stored] = run_small().runs
    monkeypatch.setattr(identity, "NUMERICS_VERSION", identity.NUMERICS_VERSION + 1)

    later = run_small({"sweep.seed": [0, 1]}).runs

    assert later[0].folder != stored.folder
    assert sorted(airfed.load_results("out").table()["seeds"]) == [1, 2]


def test_the_map_of_a_stored_run_is_drawn_with_its_own_path_loss(monkeypatch):
    path_loss = {"positions": [[3, 4]], "law": "ris-fl", "surface": [1, 1, 1]}
    [run] = run_small({"link.path_loss": path_loss, "link.surface.elements": 2}).runs

    monkeypatch.setattr(PathLoss.model_fields["exponent"], "default", 2.5)

    drawn = Cell.of(run).path_loss
    assert (drawn.positions, drawn.server, drawn.surface) == (((3, 4, 0),), (0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize("name", bundled.experiments())
def test_typing_out_every_default_renames_nothing(name):
    experiment = bundled.points(name, {})[-1].experiment

    typed_out = type(experiment).model_validate(experiment.model_dump(mode="json"))

    assert digest_of_json(typed_out.identity()) == digest_of_json(experiment.identity())


class StepByRounds:
    def __init__(self, step=0.0):
        self.step = step

    def plan(self, facts):
        return StepByRounds(1 / facts.rounds)

    def advance(self, parts, model, round_):
        return model + self.step


def test_a_network_that_plans_by_the_rounds_does_not_continue_a_shorter_run():
    def run(rounds, out):
        [one] = airfed.run(SMALL, {"network": StepByRounds, "rounds": rounds}, out=out, progress=False).runs
        return one

    run(2, "out")

    assert run(4, "out").final == run(4, "fresh").final
