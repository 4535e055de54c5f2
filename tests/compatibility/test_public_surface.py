"""A program that was written against a release keeps working, and gets the same numbers."""

import json
from pathlib import Path

import pytest
from surface import LATER_RUNS, LATEST_RUNS, WHOLE_RUNS, public_surface, whole_run

RELEASE = Path(__file__).parent / "release-0.1.0"
REMOVED = {
    "airfed.extend.Chunk.gpu",
    "airfed.extend.Chunk(positional_or_keyword gpu=None)",
    "airfed.measure_link(keyword_only symbols=20000)",
    "command link --symbols",
}
"""CHANGELOG.md tells of these."""


def released(name):
    return json.loads((RELEASE / name).read_text(encoding="utf-8"))


def test_every_public_name_argument_and_flag_is_still_there():
    pytest.importorskip("flwr")
    today = public_surface()

    for name, arguments in released("public-surface.json").items():
        if name in REMOVED:
            continue
        arguments = [one for one in arguments if f"{name}({one})" not in REMOVED]
        assert name in today
        by_position = [one for one in arguments if not one.startswith("keyword_only")]
        assert today[name][: len(by_position)] == by_position, name
        assert set(arguments) <= set(today[name]), name
        assert all("=" in added for added in set(today[name]) - set(arguments)), name


PINS = {
    "whole-runs.json": WHOLE_RUNS,
    "../whole-runs-0.2.0.json": LATER_RUNS,
    "../whole-runs-0.3.0.json": LATEST_RUNS,
}


@pytest.mark.parametrize(("name", "file"), [(name, file) for file, runs in PINS.items() for name in runs])
def test_a_whole_run_gives_the_released_numbers(name, file):
    pinned = released(file)[name]

    rows = whole_run(name)

    # Another processor rounds float32 in another way.
    for row, expected in zip(rows, pinned, strict=True):
        if name not in LATEST_RUNS:
            expected.pop("snr_db", None)  # It left out a part of the error.
        elif expected["snr_db"] is None or expected["snr_db"] > 100:
            del expected["snr_db"]  # The error is only that of rounding.
        for key, value in expected.items():
            assert row[key] == pytest.approx(value, rel=1e-2 if name == "lenet" else 1e-4), (
                key,
                row["round"],
            )
