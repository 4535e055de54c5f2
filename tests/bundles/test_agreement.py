"""Rounding against a mismatch, on trainings whose differences are known."""

import dataclasses

import numpy as np
import pytest
from support import invented

from airfed.bundles.agreement import compare

ROUNDS = np.arange(1, 41)
[RUN] = invented({"A": [0.5]}).runs


def training(seed, onset=10, status="completed", rounds=40, **changes):
    """Return a run whose rounding error of 1e-7 has grown to its full size by the round `onset`."""
    size = np.minimum(1e-7 ** (1 - (ROUNDS - 1) / onset), 1)
    error = size * np.random.default_rng(seed).uniform(-1, 1, (2, 40))
    metrics = {
        "test_accuracy": 0.9 - 0.5 / ROUNDS + 0.002 * error[0],
        "peak_power_w": 1 + 0.5 * error[1],
        "time_s": np.full(40, 0.25),
    }
    for name, (index, factor) in changes.items():
        metrics[name][index] *= factor
    rows = [
        {"round": int(number)} | {name: float(values[number - 1]) for name, values in metrics.items()}
        for number in ROUNDS
    ]
    return dataclasses.replace(RUN, rows=rows[:rounds], rounds=rounds, status=status)


def judged(bundled):
    return compare(bundled, training(0), lambda: [training(0), training(1), training(2)])


def test_equal_bits_need_no_further_training_and_the_wall_time_is_no_result():
    slower = dataclasses.replace(RUN, rows=[RUN.rows[0] | {"seconds": 9.0}])

    assert compare(slower, RUN, None).agreement == "equal bits"


@pytest.mark.parametrize("onset", [3, 10, 30])
def test_amplified_rounding_agrees_whenever_it_sets_in(onset):
    findings = [judged(training(seed, onset)) for seed in range(3, 23)]

    assert {finding.agreement for finding in findings} == {"within rounding"}
    # Half a percent, and five spreads of at most 0.004 each.
    assert all(0.005 * 0.88 < finding.tolerance < 0.005 * 0.89 + 5 * 0.004 for finding in findings)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"test_accuracy": (-1, 1.03)}, "test_accuracy in round 40"),
        ({"time_s": (20, 0.99)}, "time_s in round 21 is 0.2475 in the bundle, and 0.25 here."),
        ({"peak_power_w": (slice(None), 1.02)}, "peak_power_w in round 1"),
        (
            {"rounds": 30},
            "it is completed after 30 rounds in the bundle, and completed after 40 rounds here.",
        ),
        ({"rounds": 30, "status": "diverged"}, "it is diverged in the bundle"),
    ],
)
def test_a_change_is_found_among_amplified_rounding(changes, reason):
    finding = judged(training(3, **changes))

    assert finding.agreement == "mismatch" and finding.reason.startswith(reason)


def test_after_equal_bits_a_far_smaller_change_is_found():
    assert judged(training(0, test_accuracy=(-1, 1.001))).agreement == "mismatch"


def test_a_missing_value_is_a_mismatch():
    bundled = training(3)
    del bundled.rows[5]["time_s"]

    assert judged(bundled).reason == "time_s in round 6 is missing in the bundle, and 0.25 here."


def test_a_divergence_that_a_nudge_also_brings_about_is_rounding_and_has_no_tolerance():
    controls = [training(0), training(1), training(2, status="diverged", rounds=25)]

    finding = compare(training(3, status="diverged", rounds=30), training(0), lambda: controls)

    assert (finding.agreement, finding.tolerance) == ("within rounding", None)
