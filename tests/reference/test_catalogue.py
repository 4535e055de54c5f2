"""`airfed.catalogue(kind)` tells the truth about the settings."""

import tomllib

import pytest
from pydantic import TypeAdapter

import airfed
from airfed.core.kinds import BUILT_IN_CLASSES
from airfed.core.text import as_toml
from airfed.radio.port_rules import PORT_RULES
from airfed.reference.tables import all_tables


def setting(kind, key):
    return airfed.catalogue(kind).set_index("key").loc[key]


def test_without_a_kind_it_names_what_is_built_in():
    frame = airfed.catalogue()

    assert list(frame) == ["role", "name", "description"]
    assert frame.set_index("name").loc["jakes", "role"] == "channel"


@pytest.mark.parametrize(
    ("kind", "key", "default", "values"),
    [
        ("jakes", "link.channel.ports", 1, "a whole number from 1 to 2,000"),
        ("exponential", "link.channel.spectrum.taps", 12, "a whole number from 2 to 128"),
        ("over-the-air", "link.threshold", 0.3, "a number from 1e-09 to 100"),
        ("cotaf", "link.threshold", 0.3, "a number from 1e-09 to 100"),
        ("cotaf", "link.coherence", "symbol", '"symbol", "round" or "run"'),
        ("cotaf", "link.subcarrier_spacing", "15 kHz", "a quantity above 0 in Hz, kHz, MHz or GHz"),
        ("cotaf", "link.sounding", None, 'a table, or "none"'),
        ("training", "training.batch_size", 64, 'a whole number of at least 1, or "full"'),
        ("training", "training.participation", 1, "a number above 0 and at most 1"),
        ("training", "training.schedule", "constant", '"constant", "step" or "cosine"'),
        ("two-sizes", "data.partition.few", [100, 200], "a list of 2 whole numbers of at least 1"),
        ("swarm", "link.followers", [], "a list of up to 200 tables"),
        ("link.surface", "link.surface.bits", None, 'a whole number from 1 to 8, or "none"'),
        ("figure", "figure.bands", True, "true or false"),
    ],
)
def test_a_setting_shows_its_default_and_its_values(kind, key, default, values):
    row = setting(kind, key)

    assert (row["default"], row["values"], row["required"]) == (default, values, False)


def test_a_required_quantity_shows_its_units():
    row = setting("digital", "link.max_power")

    assert row["required"] and row["default"] is None
    assert {"W", "mW", "dBm"} <= set(row["units"])


def test_a_meaning_is_inherited_unless_the_class_has_its_own():
    def meanings(key, *kinds):
        return {setting(kind, key)["meaning"] for kind in kinds}

    [shared] = meanings("link.noise_power", "over-the-air", "digital")
    assert "noise" in shared and "\n" not in shared
    assert len(meanings("link.threshold", "over-the-air", "optimal-power")) == 2


def test_each_shown_default_is_toml_for_the_real_one():
    for table in all_tables():
        for one in table.settings:
            if one.default is not None:
                field = table.cls.model_fields[one.name]
                validate = TypeAdapter(field.rebuild_annotation()).validate_python
                written = tomllib.loads(f"value = {as_toml(one.default)}")["value"]
                real = field.get_default(call_default_factory=True)
                assert validate(written) == validate(real), (table.name, one.name)


def test_every_kind_and_table_can_be_asked_for():
    assert {table.cls.__name__ for table in all_tables() if table.kind} == BUILT_IN_CLASSES
    for table in all_tables():
        keys = set(airfed.catalogue(table.name)["key"])
        assert {table.place.key_of(name) for name in table.cls.model_fields} <= keys


@pytest.mark.parametrize(
    "name", ["port rule", "port-rule", "port_rule", "link.port_rule", "[link.port_rule]"]
)
def test_a_role_gives_its_kinds(name):
    frame = airfed.catalogue(name)

    assert list(frame["name"]) == list(PORT_RULES.classes)
    assert set(frame["key"]) == {"link.port_rule.kind"}


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("independent", {"link.channel.kind", "link.channel.spectrum.kind"}),
        ("server", {"training.server.kind", "link.server.antennas"}),
    ],
)
def test_a_name_in_several_places_gives_each(name, keys):
    assert keys <= set(airfed.catalogue(name)["key"])


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("jake", 'Did you mean "jakes"'),
        ("link.soundings", 'Did you mean "link.sounding"'),
        ("link.max_power", "airfed list over-the-air"),
        ("quickstart", "airfed init quickstart"),
        ("swarm-3", "airfed reproduce swarm-3"),
        ("qqqq", "airfed list experiment"),
        ("", "airfed list experiment"),
        (3, "must be a name"),
    ],
)
def test_an_unknown_name_gets_advice(name, advice):
    with pytest.raises(airfed.InputError, match=advice):
        airfed.catalogue(name)
