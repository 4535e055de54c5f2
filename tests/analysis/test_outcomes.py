"""No statistic flatters a series."""

import math
from pathlib import Path

import pytest
from support import run_classes, run_small

import airfed


def results_of(*courses, status=()):
    """Each course is one seed's accuracy by round."""
    runs = []
    for seed, course in enumerate(courses):
        settings = {"seed": seed, "rounds": len(courses[0]), "link": {"kind": "ideal"}, "training": {}}
        own_status = dict(status).get(seed, "completed")
        snr = 10.0 if own_status == "completed" else -90.0
        rows = [
            {"round": number, "test_accuracy": accuracy, "snr_db": snr, "seconds": 1.0}
            for number, accuracy in enumerate(course, 1)
        ]
        runs.append(
            airfed.Run(
                Path(str(seed)), {}, own_status, len(rows), settings, settings, rows, {}, [], None, None
            )
        )
    return airfed.Results(runs, Path())


def reaching(at, rounds=20):
    return [0.5] * (at - 1) + [0.9] * (rounds - at + 1)


def test_an_unfinished_seed_stays_out_of_every_column():
    results = results_of(
        reaching(10), reaching(10), [0.9] * 15, [0.9] * 15, status={2: "unfinished", 3: "unfinished"}
    )

    row = results.table(0.9).iloc[0]

    assert (row["rounds_to_target"], row["reached_target"], row["snr_db"]) == pytest.approx((10, 2, 10))
    # Whole rounds leave a standard error of 1/√24 with two seeds, and t is 12.7.
    assert results.table(0.9, as_text=True).iloc[0]["Rounds to 90%"] == "10.0 ± 2.6 (2 of 4)"


def test_a_diverged_seed_counts_by_whether_it_met_the_target_before():
    met = results_of(reaching(10), reaching(2, rounds=5), status={1: "diverged"}).table(0.9).iloc[0]
    missed = results_of(reaching(10), reaching(10), [0.5] * 3, status={2: "diverged"})

    assert (met["rounds_to_target"], met["reached_target"], met["snr_db"]) == pytest.approx((6, 2, 10))
    assert missed.table(0.9, as_text=True).iloc[0]["Rounds to 90%"] == "reached by only 2 of 3"


def test_rounds_to_the_target_have_no_mean_if_a_seed_never_gets_there():
    results = results_of(reaching(16), [0.5] * 20, [0.5] * 20)

    assert math.isnan(results.table(0.9).iloc[0]["rounds_to_target"])
    assert results.table(0.9, as_text=True).iloc[0]["Rounds to 90%"] == "reached by only 1 of 3"


def test_an_interval_stays_within_the_possible_values():
    results = results_of(reaching(16), [*[0.5] * 19, 0.99])

    words = results.table(0.9, as_text=True).iloc[0]

    assert (words["Rounds to 90%"], words["Accuracy (%)"]) == ("18.0 [1.0, 20.0]", "94.5 [37.2, 100.0]")


def test_the_table_shows_a_peak_above_the_power_limit():
    results = run_classes({"sweep.link.kind": ["broadband", "tight-scaling"]})
    peak_dbm = 10 * math.log10(max(row["peak_power_w"] for row in results.runs[0].rows)) + 30

    cells = results.table(as_text=True)["Peak (dBm)"].tolist()

    assert cells == [f"{peak_dbm:.1f} ({peak_dbm + 20:.1f} dB above the limit)", "-20.0"]
    assert "Peak (dBm)" not in run_classes({"link.kind": "tight-scaling"}).table(as_text=True)


def test_a_series_without_energy_is_named_in_a_warning_and_not_in_the_figure():
    results = run_small({"sweep.link": ["ideal", {"kind": "over-the-air", "max_power": "0 dBm"}]})

    with pytest.warns(airfed.AirfedWarning, match="no values on these axes: ideal."):
        [ax] = results.plot(x="total_energy_j").axes

    assert [text.get_text() for text in ax.figure.legends[0].get_texts()] == ["over-the-air"]


def test_the_tables_snr_counts_the_few_rounds_that_hold_the_error():
    link = {"max_power": "20 dBm", "threshold": 0.3, "coherence": "round", "channel": {"spectrum": "flat"}}

    results = run_classes({"link": link, "rounds": 20})

    metrics = results.metrics()
    whole = -10 * math.log10(metrics["aggregation_error"].mean())
    assert results.table()["snr_db"][0] == pytest.approx(whole)
    assert metrics["snr_db"].median() > whole + 10
