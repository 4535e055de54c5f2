"""Costs to a target and values at a budget: compared, searched for and drawn, and never flattered."""

import math
from pathlib import Path

import numpy as np
import pytest
from support import CLASSES, run_classes, stored_folders

import airfed
from airfed import InputError
from airfed.store.records import DataSummary

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(missed the target|not compared|no run met|have no result|seeds diverged|One seed)"
)

TIMED = {
    "link.processor": {"cycles_per_sample": 1e7},
    "target": 0.75,
    "rounds": 8,
    "training.learning_rate": 0.2,
}
CASES = {"cases": {"Slow": {}, "Fast": {"link.processor.clock": "2 GHz"}}, "sweep.seed": [0, 1, 2]}


def invented(cases, rounds=10):
    """Each seed is (the round in which it reaches 90%, the seconds of a round), and may have a status."""
    runs = []
    for number, (case, seeds) in enumerate(cases.items()):
        for seed, (first, seconds, *ending) in enumerate(seeds):
            status, last = ending or ("completed", rounds)
            settings = {
                "seed": seed,
                "rounds": rounds,
                "target": 0.9,
                "link": {"kind": "ideal"},
                "training": {},
            }
            costs = {"time_s": seconds, "compute_time_s": seconds, "energy_j": 2.0, "seconds": 1.0}
            rows = [
                {"round": n, "test_accuracy": 0.9 if n >= first else n / 100} | costs
                for n in range(1, last + 1)
            ]
            own = {
                "case": case,
                "_case_number": number,
                "_series": case,
                "_data": DataSummary(classes=10, test_samples=10**9),
            }
            runs.append(
                airfed.Run(
                    Path(f"{case}{seed}"),
                    {},
                    status,
                    last,
                    settings,
                    settings,
                    rows,
                    {},
                    [],
                    None,
                    None,
                    **own,
                )
            )
    return airfed.Results(runs, Path())


def test_a_run_counts_to_its_first_evaluation_that_meets_the_target():
    results = run_classes(TIMED | {"evaluate_every": 2, "target": 0.92})
    metrics = results.metrics()
    first = metrics[metrics["test_accuracy"] >= 0.92].iloc[0]

    expected = {"rounds_to_target": first["round"], "time_to_target_s": first["total_time_s"]}
    expected |= {"energy_to_target_j": first["total_energy_j"]}
    assert 2 < first["round"] < 8 and results.runs[0].to_target == pytest.approx(expected)
    assert results.summary().iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    assert results.table().iloc[0][list(expected)].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("cases", [{}, CASES])
def test_another_target_trains_nothing_and_the_last_command_decides(cases):
    for target in (0.75, 0.99, None, 0.5):
        results = run_classes(TIMED | cases | {"target": target})

        loaded = airfed.load_results("out")
        assert [run.to_target for run in loaded.runs] == [run.to_target for run in results.runs]
        assert {run.settings["target"] for run in loaded.runs} == {target}
        assert len(stored_folders()) == len(results.runs)


def test_a_swept_target_gives_each_point_its_own():
    run_classes(TIMED | {"sweep.target": [0.5, 0.92, 0.999]})

    table = airfed.load_results("out").table()

    assert table["target"].tolist() == [0.5, 0.92, 0.999]
    assert table["time_to_target_s"][0] < table["time_to_target_s"][1] and math.isnan(
        table["time_to_target_s"][2]
    )


def test_times_to_a_target_are_compared_as_paired_ratios():
    results = invented(
        {"A": [(40, 1.0), (60, 1.0), (80, 1.0)], "B": [(40, 0.4), (60, 0.5), (80, 0.625)]}, rounds=100
    )

    [row] = results.compare(metric="time_to_target_s").to_dict("records")

    assert row["ratio"] == pytest.approx(0.5) and row["ratio_low"] < 0.3 < 0.85 < row["ratio_high"] < 0.9
    assert results.verdict(metric="time_to_target_s").startswith(
        "The time to 90% of B is 0.5 times that of A"
    )
    assert results.compare(metric="rounds_to_target")["p"][0] == 1


@pytest.mark.parametrize(
    "miss", [(99, 0.01), (99, 0.01, "diverged", 2), (99, 0.01, "exhausted", 2), (99, 0.01, "failed", 2)]
)
def test_a_seed_that_misses_the_target_is_censored_however_fast_the_others_are(miss):
    results = invented({"Slow": [(5, 1.0)] * 3, "Risky": [(1, 0.01), (1, 0.01), miss], "Never": [miss] * 3})

    words = results.compare(metric="time_to_target_s", as_text=True).set_index("Case")
    rows = results.compare(metric="time_to_target_s")
    figure = results.plot("time_to_target_s")

    assert words["Time to 90% (s)"][1:].tolist() == ["reached by only 2 of 3", "not reached"]
    assert (
        words["Rank"].tolist() == ["1", "2", "2"]
        and words["Verdict"]["Risky"] == "misses the target more often"
    )
    assert rows["missed"].tolist() == [1, 3] and rows[["ratio", "difference", "p"]].isna().all(axis=None)
    assert results.table()["time_to_target_s"].isna().tolist() == [False, True, True]
    assert "Risky misses the target on 1 of 3 seeds" in results.verdict(metric="energy_to_target_j")
    assert "is censored" in results.latex(metric="time_to_target_s")
    assert [line.get_marker() for line in figure.axes[0].lines].count("X") == 2


def test_equal_rounds_at_a_faster_clock_are_a_gain_on_many_seeds_but_a_round_on_two_is_none():
    many = invented({"A": [(5, 1.0)] * 20, "B": [(5, 0.8)] * 20}).compare(metric="time_to_target_s")
    few = invented({"A": [(5, 1.0)] * 2, "B": [(4, 1.0)] * 2}).compare(metric="time_to_target_s")

    assert (
        many["ratio"][0] == few["ratio"][0] == pytest.approx(0.8) and many["p"][0] < 1e-4 < 0.05 < few["p"][0]
    )


@pytest.mark.parametrize(
    ("at", "difference"),
    [
        ("total_time_s=0.3 s", 0.06 - 0.03),
        ({"total_time_s": "390 ms"}, 0.07 - 0.03),
        ("total_energy_j = 9 J", 0),
        ("round=10", 0),
    ],
)
def test_at_a_budget_each_run_has_its_last_evaluation_within_it(at, difference):
    results = invented({"A": [(99, 0.1)] * 2, "B": [(99, 0.05)] * 2})

    assert results.compare(at=at)["difference"][0] == pytest.approx(difference)


def test_at_a_budget_a_divergence_counts_only_once_it_has_happened():
    results = invented(
        {"A": [(2, 1.0)] * 2, "B": [(2, 1.0, "diverged", 5)] * 2, "C": [(2, 1.0, "exhausted", 3)] * 2}
    )

    early, late = (
        results.compare(at=f"total_time_s={seconds} s")["difference"].tolist() for seconds in (4, 8)
    )

    assert early == [0, 0] and late == pytest.approx([0.1 - 0.9, 0])


def test_a_run_that_ends_short_of_the_budget_has_no_value_there():
    results = invented({"A": [(5, 1.0)] * 2, "B": [(5, 1.0), (5, 0.1)]})

    [row] = results.compare(at="total_time_s=6 s").to_dict("records")

    assert math.isnan(row["difference"]) and row["not_compared"].endswith("so it needs more rounds")
    assert "since B ends at total_time_s = 1" in results.verdict(at="total_time_s=6 s")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"at": "total_time_s=1 ms"},
            "No case has a value at 1 ms: A is first evaluated at total_time_s = 1",
        ),
        ({"at": "total_time_s=1 h"}, "No case has a value at 1 h: A ends at total_time_s = 10"),
        ({"at": "total_channel_uses=1e6"}, "records no channel_uses"),
        ({"at": "total_time_s=30"}, 'needs a unit. Write "30 s"'),
        ({"at": "total_time_s=-1 s"}, "must be above zero"),
        ({"at": "time_s=3 s"}, 'Did you mean "total_time_s"'),
        ({"at": "30 s"}, "must be a total and its amount"),
        ({"at": "round=3", "metric": "time_to_target_s"}, "Leave one of them out"),
        ({"target": 0.5}, "A target has no effect"),
        ({"target": 90, "metric": "time_to_target_s"}, "an accuracy such as 0.9"),
    ],
)
def test_an_impossible_budget_or_target_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        invented({"A": [(5, 1.0)], "B": [(5, 1.0)]}).compare(**options)


def test_a_cost_to_the_target_needs_a_target_that_the_user_has_named():
    results = run_classes(CASES | TIMED | {"target": None})

    with pytest.raises(InputError, match=r"needs a target\. Write target = 0\.9"):
        results.compare(metric="time_to_target_s")
    with pytest.raises(InputError, match="target = 90 must be an accuracy up to 1"):
        run_classes({"target": 90})
    assert results.compare(metric="time_to_target_s", target=0.7)["ratio"][0] == pytest.approx(0.5, rel=0.01)


@pytest.mark.usefixtures("quick_report")
def test_the_commands_and_the_report_give_the_costs_to_the_target(cli, cli_json):
    page = run_classes(TIMED | CASES | {"target": 0.7}).write_report().read_text()

    [row] = cli_json("compare", "out", "--metric", "energy_to_target_j")
    printed = cli("compare", "out", "--at", "total_time_s=0.7 s").stdout

    assert row["ratio"] == pytest.approx(4, rel=0.01) and "The test accuracy at 0.7 s of Fast" in printed
    assert all(text in page for text in ("<h2>Time to 70%</h2>", "Computing (J)", "time_to_target_s-case"))


def test_a_time_without_computing_is_called_airtime():
    plain, timed = run_classes({"target": 0.5}), run_classes(TIMED)
    mixed = run_classes({"cases": {"Plain": {}, "Timed": {"link.processor": {}}}})

    assert plain.plot(x="total_time_s").axes[0].get_xlabel() == "Airtime (s)"
    assert timed.plot(x="total_time_s").axes[0].get_xlabel() == "Time (s)"
    assert "Airtime to 50% (s)" in plain.table(as_text=True)
    with pytest.warns(airfed.AirfedWarning, match="Plain: the time is airtime alone"):
        mixed.compare(metric="total_time_s")
    with pytest.warns(airfed.AirfedWarning, match="Plain: the energy leaves out computing"):
        mixed.compare(metric="total_energy_j")
    assert mixed.plot(x="total_time_s").legends[0].texts[0].get_text() == "Plain (airtime only)"


def search(table, changes=None):
    return airfed.search(
        CLASSES | {"search": table}, TIMED | {"target": 0.7} | (changes or {}), out="out", progress=False
    )


@pytest.mark.usefixtures("quick_report")
@pytest.mark.parametrize(("cost", "best"), [("time_to_target_s", "4 GHz"), ("energy_to_target_j", "1 GHz")])
def test_a_search_tunes_each_case_for_the_least_cost_to_the_target(cost, best):
    cases = {"cases": {"Learns": {}, "Stalls": {"link.max_power": "-130 dBm"}}, "sweep.seed": [0, 1]}

    found = search({"lowest": cost, "tune": {"link.processor.clock": ["1 GHz", "4 GHz"]}}, cases)

    learns, stalls = found.table().to_dict("records")
    direct = run_classes(
        TIMED | {"target": 0.7, "link.processor.clock": best, "sweep.seed": [0, 1]}
    ).summary()
    assert learns["tuned"] == {"link.processor.clock": best}
    assert list(learns["by_seed"].values()) == direct[cost].tolist()
    assert learns["mean"] == pytest.approx(np.sqrt(direct[cost].prod()))
    assert learns["energy_j"] == pytest.approx(np.sqrt(direct["energy_to_target_j"].prod()))
    assert (
        math.isnan(stalls["mean"]) and "Stalls reaches 70% test accuracy on 0 of 2 seeds" in found.verdict()
    )
    assert "first evaluation with 70%" in airfed.load_search("out").write_report().read_text()


def test_a_search_finds_the_least_clock_that_meets_the_target_within_a_budget():
    rounds = run_classes(TIMED | {"target": 0.7}).runs[0].to_target["rounds_to_target"]
    table = {"lowest": "link.processor.clock", "between": ["0.1 GHz", "5 GHz"], "step": "0.1 GHz"}

    found = search(table | {"within": "total_time_s=1 s"})

    # A round computes 32 samples, and sends for 0.4 ms.
    assert found.table()["mean"][0] == pytest.approx(math.ceil(3.2 / (1 / rounds - 4e-4)) / 10)
    assert "70% test accuracy within 1 s" in found.verdict()


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        ({"lowest": "time_to_target_s", "values": [1]}, {}, "search.values has no effect"),
        ({"lowest": "time_to_target_s"}, {"target": None}, "search.target is missing"),
        ({"lowest": "rounds", "values": [1], "within": "3 s"}, {}, "search.within = .* must be a total"),
    ],
)
def test_a_search_for_a_cost_refuses_what_it_cannot_use(table, changes, message):
    with pytest.raises(InputError, match=message):
        search(table, changes)


@pytest.mark.parametrize("evaluate_every", [1, 5])
def test_under_tiers_the_rounds_to_a_target_are_known_to_a_period_of_the_cloud(evaluate_every):
    network = {"kind": "tiers", "edges": 2, "every": 5}
    changes = {"network": network, "rounds": 10, "target": 0.5, "evaluate_every": evaluate_every}

    [row] = run_classes(changes | {"sweep.seed": range(4)}).table().to_dict("records")

    # All seeds agree, so the variance is that of a cell of 5/√4 rounds. Student's factor is 3.182.
    assert row["rounds_to_target"] == 5
    assert row["rounds_margin"] == pytest.approx(3.182 * 2.5 / 12**0.5, rel=1e-3)


def test_a_downlinks_error_is_averaged_in_log_scale():
    results = run_classes(
        {
            "link.downlink": {"kind": "analog", "max_power": "0 dBm"},
            "cases": {"A": {}, "B": {}},
            "sweep.seed": [0, 1],
        }
    )

    assert list(results.compare(metric="downlink/error")["ratio"]) == [1]
