"""The search, held to a full grid and to links whose minimum is known."""

import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import SMALL, TINY, run_small, stored_folders

import airfed
from airfed import extend
from airfed.analysis.search_plan import SearchPlan
from airfed.analysis.stepping import Stepper
from airfed.api.sources import read_sweep
from airfed.engine.progress import Bars
from airfed.experiments.search import read_search
from airfed.report import style
from airfed.report.search_figures import plot_attempts
from airfed.store.searches import Attempt

SEARCH = {"lowest": "link.max_power", "between": ["-70 dBm", "10 dBm"], "step": "1 dB", "target": 300.0}

# Many searches here are meant to end badly.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(only on average|bottom of the range|no run met|not always better|a run failed|not compared)"
)


class Gate(extend.RadioLink):
    """Is error-free from `needs` dBm, plus the seed's last digit, up to `until`. Else it delivers nothing."""

    needs: int = -40
    until: int = 99
    leak: float = 0
    """What it delivers below `needs`."""
    crest: float = 1
    patience: extend.Duration = "1 s"
    waits: extend.Duration = "1 ms"

    def aggregate(self, updates, weights, round_):
        power = round(10 * math.log10(self.max_power) + 30)
        if power == self.until == -30:
            raise KeyError("my mistake")
        is_open = self.needs + round_.streams.seed % 10 <= power <= self.until and self.waits < self.patience
        share = self.leak if power < self.needs else is_open
        metrics = {
            "energy_j": 3 * self.max_power,
            "peak_power_w": self.crest * (1 + round_.index) * self.max_power,
        }
        return extend.Delivery(share * (weights @ updates), weights > 0, metrics)


class PeakGate(Gate):
    crest: float = 0.25


def search(changes=None, out="out", **options):
    return airfed.search(SMALL | {"search": SEARCH}, changes, out=out, progress=False, **options)


def gates(cases, changes=None, **options):
    [ideal] = run_small({"link": "ideal"}, out="ideal").runs
    shared = {"link.kind": Gate, "search.target": 1.01 * ideal.final["loss_gap"], "sweep.seed": [0, 1, 2]}
    return search(shared | {"cases": cases} | (changes or {}), **options)


def walk(stepper, meets, final=lambda step: 0.5):
    tried = {}
    while (step := stepper.next_step(tried)) is not None:
        assert step not in tried and stepper.steps_left(tried) > 0
        tried[step] = Attempt.model_construct(
            step=step, status="completed", final=final(step), met=meets(step)
        )
    return {step: attempt.met for step, attempt in tried.items()}


@pytest.mark.parametrize("least", range(82))
def test_80_db_take_at_most_9_runs_and_confirm_the_step_below(least):
    met = walk(Stepper(range(81), bisects=True), lambda step: step >= least)

    assert len(met) <= 9
    assert (least == 81 or met[least]) and (least == 0 or not met[least - 1])


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.booleans())
def test_whatever_the_runs_do_the_answer_meets_the_target_and_the_step_below_does_not(outcomes, bisects):
    met = walk(Stepper(range(len(outcomes)), bisects), outcomes.__getitem__)

    least = min((step for step in met if met[step]), default=None)
    assert not least or not met[least - 1]
    assert bisects or least == (outcomes.index(True) if any(outcomes) else None)


@given(st.integers(1, 39), st.integers(0, 10))
def test_a_window_is_found_wherever_the_runs_show_that_more_is_worse(first, width):
    window = range(first, min(first + width, 39) + 1)

    met = walk(
        Stepper(range(41), bisects=True), window.__contains__, lambda step: 0.5 if step < first else 0.1
    )

    assert min(step for step in met if met[step]) == first


def test_the_search_agrees_with_a_full_grid_and_reuses_its_runs():
    shared = {"cases": {"Peak": {}, "Tight": {"link.kind": "tight-scaling"}}, "link.threshold": 0.3}
    shared["sweep.seed"] = [0, 1]
    powers = [f"{power} dBm" for power in range(-70, 11, 4)]
    shared["sweep.link.max_power"] = powers
    grid = run_small(shared)
    finals = grid.summary().query("status == 'completed'")
    target = 1.5 * finals["loss_gap"].iloc[-1]
    before = stored_folders()

    table = search(shared | {"search.step": "4 dB", "search.target": target}).table().set_index("case")

    assert stored_folders() == before
    least = finals[finals["loss_gap"] <= target].groupby(["case", "seed"]).first()
    assert len(least) == 4 and least["link.max_power"].nunique() > 1
    for case, row in table.iterrows():
        assert row["by_seed"] == {str(seed): power for seed, power in least["link.max_power"][case].items()}
        metrics = grid.metrics().set_index("run")
        spent = [metrics.loc[Path(folder).name, "energy_j"].sum() for folder in least["folder"][case]]
        assert row["energy_j"] == pytest.approx(stats.gmean(spent), rel=1e-9, abs=0)
    assert len(airfed.load_results("out").compare("Peak")) == len(powers)


def test_the_means_the_energy_and_the_gap_follow_from_the_seeds():
    found = gates({"Base": {}, "Ours": {"link.needs": -50}})

    base, ours = found.table().to_dict("records")

    assert base["by_seed"] == {"0": "-40 dBm", "1": "-39 dBm", "2": "-38 dBm"} and base["runs"] <= 27
    # The true minimum lies within the step below, which also adds a variance of 1/12.
    expected = stats.t.interval(0.95, 2, -39.5, math.sqrt(1 / 3 + 1 / 12))
    assert (base["low"], base["high"]) == pytest.approx(expected)
    watts = 10**-6.9
    assert (base["energy_j"], base["peak_power_w"]) == pytest.approx((12 * watts, 4 * watts), rel=1e-9, abs=0)
    assert (ours["gap"], ours["energy_gap"], ours["rank"]) == pytest.approx((-10, -10, 1))
    # All seeds agree, but the gap may lie anywhere within two steps.
    assert ours["gap_high"] == pytest.approx(-10 + stats.t.ppf(0.975, 2) * 2 / math.sqrt(12))
    assert "only on average" in found.notes[0] and "with peaks of -43.0 dBm" in found.verdict()
    assert "transmit power of Ours for a loss gap" in found.verdict() and "is -49.0 dBm" in found.verdict()
    assert "This minimum is 10.0 dB below that of Base" in found.verdict()
    assert airfed.load_search("out").table().equals(found.table())


@pytest.mark.filterwarnings("ignore:.*(replaces the cases|at an end)")
def test_each_case_is_tuned_over_its_own_list_on_other_seeds():
    cases = {
        "Shared": {"link.needs": 0},
        "Own": {"tune": {"link.needs": [-20, -25, -22]}},
        "Also own": {"search": {"tune": {"link": {"needs": [-10]}}}},
        "Untuned": {"tune": {}},
        "Error-free": {"link": "ideal"},
    }

    found = gates(cases, {"search.tune": {"link.needs": [-30, -45, -60]}})

    table, attempts = found.table(), found.attempts()
    assert [tuned.get("link.needs") for tuned in table["tuned"]] == [-60, -25, -10, None, None]
    assert list(table["mean"][:4]) == [-59, -24, -9, -39] and table["runs"][4] == 3
    assert attempts.groupby("stage")["seed"].agg(set).to_dict() == {"tuning": {10**6}, "reported": {0, 1, 2}}
    assert any(note.startswith("Shared: the best link.needs, -60, is at an end") for note in found.notes)
    assert math.isnan(table["rank"][4]) and math.isnan(table["gap"][4])


def test_a_seed_past_either_end_is_marked_and_gives_no_gap():
    found = gates({"Base": {}, "Easy": {"link.needs": -71}, "Hard": {"link.needs": 9}})

    _, easy, hard = found.table().to_dict("records")

    assert (easy["at_bottom"], easy["by_seed"]["2"]) == (["0", "1"], "-69 dBm")
    assert hard["by_seed"] == {"0": "9 dBm", "1": "10 dBm", "2": None}
    assert all(map(math.isnan, (easy["gap"], hard["gap"], hard["mean"], hard["energy_j"], hard["rank"])))
    assert list(found.table(as_text=True)["Minimum transmit power (dBm)"][1:]) == [
        "≤ -69.7",
        "reached by 2 of 3",
    ]


@pytest.mark.parametrize(("needs", "until", "least"), [(-40, -10, "-40 dBm"), (-99, -60, "-70 dBm")])
def test_runs_that_contradict_more_is_better_are_told(needs, until, least):
    with pytest.warns(airfed.AirfedWarning, match="more is not always better"):
        found = gates({"Window": {"link.needs": needs, "link.until": until}}, {"sweep.seed": [0]})

    assert (found.table()["by_seed"][0], found.table()["contradicted"][0]) == ({"0": least}, ["0"])


def test_a_case_that_learns_only_in_a_window_can_have_a_range_of_its_own():
    window = {"link.needs": -50, "link.until": -42}
    cases = {"Narrow": window | {"search.between": ["-60 dBm", "-44 dBm"]}}
    cases["Too high"] = window | {"search": {"between": ["-45 dBm", "-44 dBm"]}}

    found = gates(cases)

    assert list(found.table()["mean"]) == [-49, -45] and found.table()["at_bottom"][1] == ["0", "1", "2"]
    assert found.table()["rank"].isna().all()
    assert found.attempts()["number"].between(-60, -44).all()


def test_a_window_that_the_bisection_misses_is_scanned_for():
    found = gates({"Window": {"link.needs": -60, "link.until": -55, "link.leak": 0.9}}, {"sweep.seed": [0]})

    assert found.table()["by_seed"][0] == {"0": "-60 dBm"}


def test_powers_in_watts_and_in_dbm_give_one_result():
    cases = {"Base": {}, "Ours": {"link.needs": -61}}
    listed = {"search.between": None, "search.step": None}
    watts = ["0.1 nW", "1 nW", "10 nW", "0.1 uW", "1 uW"]
    levels = [f"{level} dBm" for level in range(-70, -29, 10)]

    first, second = (gates(cases, listed | {"search.values": values}) for values in (watts, levels))

    assert first.verdict() == second.verdict() and "is -33.3 dBm" in first.verdict()
    assert list(first.table()["gap_p"]) == pytest.approx(list(second.table()["gap_p"]), nan_ok=True)


def test_times_are_compared_as_a_ratio_in_any_unit():
    cases = {"Base": {"link.waits": "30 ms"}, "Ours": {"link.waits": "3 ms"}}
    settings = {"search.lowest": "link.patience", "search.between": None, "search.step": None}

    for values in (["1 ms", "4 ms", "20 ms", "40 ms"], ["0.001 s", "4 ms", "0.02 s", "40000 us"]):
        found = gates(cases, settings | {"search.values": values})

        ours = found.table().iloc[1]
        assert (ours["gap"], ours["gap_unit"]) == (pytest.approx(0.1), "ratio") and ours["gap_low"] > 0


def test_a_peak_limit_and_an_average_one_are_ranked_by_peak_power_and_energy():
    found = gates({"Peak": {"link.kind": PeakGate}, "Average": {"link.needs": -43}})

    table = found.table()

    assert list(table["limit"]) == ["peak", "average"] and table[["rank", "gap"]].isna().all(axis=None)
    assert (list(table["peak_rank"]), list(table["energy_rank"])) == ([1, 2], [2, 1])
    assert table["peak_gap"][1] == pytest.approx(-3 + 10 * math.log10(4))
    assert {"Peak rank", "Energy rank"} <= set(found.table(as_text=True))
    # Each row of each panel has its bar.
    assert [len(ax.collections) for ax in found.plot().axes] == [2, 2, 2]


@pytest.mark.parametrize(("other_limit", "is_compared"), [("1 mW", False), ("-3 dBm", True)])
def test_a_search_of_another_setting_takes_no_limit_of_both_kinds_for_equal_power(other_limit, is_compared):
    cases = {"Peak": {"link.kind": PeakGate}, "Average": {"link.max_power": other_limit}}
    settings = {"lowest": "link.patience", "values": ["0.5 ms", "2 ms"], "between": None, "step": None}

    table = gates(cases, {f"search.{key}": value for key, value in settings.items()}).table()

    assert list(table["limit"]) == ["peak", "average"] and table["gap"].notna()[1] == is_compared


def test_two_cases_of_one_plug_in_share_their_kind_of_limit():
    table = gates({"Quiet": {"link.crest": 0.25}, "Loud": {"link.needs": -43}}, {"sweep.seed": [0]}).table()

    assert (list(table["limit"]), table["gap"][1]) == (["average"] * 2, -3)


def test_a_built_in_scheme_is_searched_under_the_kind_of_limit_that_it_has():
    cases = {"COTAF": {"link.kind": "cotaf", "link.threshold": 0.01}, "FAir-FL": {}}
    cases |= {f"Clipped at {at}": cases["COTAF"] | {"link.peak_limit": f"{at} dBm"} for at in (0, 3)}
    settings = {"lowest": "link.max_power", "values": ["0 dBm", "10 dBm"], "target": 1e9}

    table = search({"cases": cases, "search": settings}).table()

    assert table["peak_power_w"][0] < 1e-3 and list(table["limit"]) == ["average", "peak", "peak", "average"]


@pytest.mark.parametrize("points", [1, 2])
def test_the_panels_of_the_runs_fill_their_figure(points):
    sweep = {"sweep.seed": [0], "sweep.link.leak": [0, 0.1][:points]}
    figure = plot_attempts(gates({"Base": {}}, sweep)._results)

    style.render(figure, "png", dpi=30)

    assert sum(ax.get_position().width for ax in figure.axes) > 0.7


def test_a_search_gives_no_gap_across_numbers_of_rounds():
    found = gates({"Base": {}, "Longer": {"rounds": 8}})

    assert found.table()[["rank", "gap", "energy_gap", "energy_rank"]].isna().all(axis=None)
    assert "differ in the number of rounds" in found.verdict()


@pytest.mark.parametrize(
    ("key", "values", "is_bound"),
    [
        ("link.channel.ports", [1, 2], False),
        ("link.channel.ports", [2, 4], True),
        ("link.crest", [1, 2], True),
    ],
)
def test_a_first_value_is_a_bound_unless_the_setting_allows_no_less(key, values, is_bound):
    settings = {"search.lowest": key, "search.values": values, "search.between": None, "search.step": None}

    found = gates({"Base": {}}, settings)

    assert ("at most" in found.verdict()) == is_bound


def test_a_failed_run_is_never_taken_for_a_miss():
    found = gates({"Base": {}, "Broken": {"link.until": -30}}, {"sweep.seed": [0]})

    base, broken = found.table().to_dict("records")

    assert (base["mean"], broken["failed"], broken["runs"]) == (-40, ["0"], 1)
    assert "my mistake" in found.errors[0] and "A run of Broken failed" in found.verdict()


def test_a_failure_in_tuning_is_told_in_every_output():
    found = gates({"Ours": {"tune": {"link.until": [-30, 99]}}}, {"sweep.seed": [0]})

    assert found.errors and "failed in tuning" in found.notes[0] and "failed in tuning" in found.latex()


def test_a_coarse_list_gives_no_sure_gap_and_its_first_value_is_a_bound():
    cases = {"Base": {}, "Ours": {"link.needs": -62}, "Easy": {"link.needs": -99}}
    listed = {"search.between": None, "search.step": None}
    listed["search.values"] = ["-70 dBm", "-69 dBm", "-45 dBm", "-20 dBm"]

    found = gates(cases, listed)

    _, ours, easy = found.table().to_dict("records")
    assert ours["gap"] == -25 and ours["gap_low"] < -22 < ours["gap_high"]
    assert math.isnan(easy["gap"]) and "is at most -70.0 dBm" in found.verdict()
    assert list(found.table()["rank"]) == [3, 2, 1] and found.table()["energy_rank"].isna().all()


def test_the_shared_list_never_turns_a_case_into_another_scheme():
    cases = {
        "Any": {},
        "Error-free": {"link": "ideal"},
        "COTAF": {"link.kind": "cotaf", "link.threshold": 0.5},
    }
    tune = {"link.kind": ["broadband", "tight-scaling"], "link.threshold": [0.3]}
    changes = {"cases": cases, "search.tune": tune, "search.step": "80 dB"}

    with pytest.warns(airfed.AirfedWarning) as warned:
        found = search(changes)

    assert [list(tuned) for tuned in found.table()["tuned"]] == [list(tune), [], ["link.threshold"]]
    said = " ".join(str(one.message) for one in warned)
    assert 'own link.threshold in "COTAF"' in said


TUNED = SMALL | {"search": SEARCH | {"step": "80 dB", "tune": {"link.threshold": [0.3, 0.6]}}}


def test_an_override_takes_the_place_of_a_list_to_tune_over():
    found = airfed.search(TUNED, {"link.threshold": 0.9}, out="out", progress=False)

    assert found.table()["tuning_runs"][0] == 0
    assert {run.settings["link"]["threshold"] for run in airfed.load_results("out").runs} == {0.9}


def test_an_override_of_the_searched_setting_is_refused():
    with pytest.raises(airfed.InputError, match="has no effect, since it is searched"):
        search({"link.max_power": "0 dBm"})


def test_a_case_is_not_tuned_over_a_setting_that_it_ignores():
    cases = {"Analog": {}, "Digital": {"link.kind": "digital"}}

    plan = SearchPlan(read_sweep(TUNED, {"cases": cases}), None)

    assert [len(entry.candidates) for entry in plan.entries] == [2, 1] and plan.entries[1].candidates == [{}]


def test_the_runs_of_a_search_are_not_averaged_over_seeds():
    search({"sweep.seed": [0, 1], "search.step": "40 dB"})
    results = airfed.load_results("out")

    for average in (results.table, results.plot):
        with pytest.raises(airfed.InputError, match="would be biased"):
            average()
    assert len(results.where(seed=0).table()) > 1 and "seed" in repr(results)


def test_the_figure_of_a_swept_search_has_a_line_for_each_case():
    found = gates({"Base": {}, "Error-free": {"link": "ideal"}}, {"sweep": {"link.needs": [-50, -40]}})

    figure = found.plot()
    figure.draw_without_rendering()

    assert list(figure.axes[0].lines[0].get_ydata()) == [-50, -40]
    assert all(ax.get_position().width > 0.35 for ax in figure.axes)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Base"]


@pytest.mark.parametrize("listed", [{"values": [1, 2, 3, 4, 5, 6]}, {"between": [1, 6], "step": 1}])
def test_whole_numbers_are_tried_from_the_first_on(listed):
    [run] = run_small({"link": "ideal"}, out="ideal").runs
    settings = {"lowest": "rounds", "target": 1.001 * run.rows[2]["loss_gap"]} | listed

    found = search({"link": "ideal", "search": settings})

    assert list(found.attempts()["rounds"]) == [1, 2, 3] and found.table()["by_seed"][0] == {"0": 3}


def test_a_stopped_search_goes_on_and_workers_find_the_same(monkeypatch):
    changes = {"sweep": {"seed": [0, 1], "link.threshold": [0.1, 0.3]}, "search.step": "8 dB"}
    finished = Bars.finished

    def stop_at_the_seventh(bars, job, run):
        if job == 6:
            raise KeyboardInterrupt
        finished(bars, job, run)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Bars, "finished", stop_at_the_seventh)
        search(changes)
    stored = {path: path.stat().st_mtime_ns for path in Path("out/runs").glob("*/metrics.jsonl")}

    resumed = search(changes)

    assert len(stored) == 7 and all(path.stat().st_mtime_ns == time for path, time in stored.items())
    assert resumed.attempts().equals(search(changes, "other", workers=2).attempts())


def test_an_edit_of_a_plug_in_does_not_reach_a_search_that_is_under_way(monkeypatch):
    Path("mine.py").write_text("def choose(candidates):\n    return candidates.cost.argmin(axis=2)\n")
    monkeypatch.setattr(Bars, "finished", lambda *_: Path("mine.py").write_text("broken"))

    found = search({"link.port_rule": "mine:choose", "link.channel.ports": 2, "search.step": "20 dB"})

    assert not found.errors and found.table()["runs"][0] > 1


@pytest.mark.parametrize(
    ("between", "step", "values"),
    [
        (["1 mW", "10 dBm"], "4 dB", ["0 dBm", "4 dBm", "8 dBm", "10 dBm"]),
        (["-0.3 dBm", "0.1 dBm"], "0.1 dB", ["-0.3 dBm", "-0.2 dBm", "-0.1 dBm", "0 dBm", "0.1 dBm"]),
        (["0.1 W", "0.3 W"], "100 mW", ["0.1 W", "0.2 W", "0.3 W"]),
        (["1 mW", "0.1 W"], "10 dB", ["0 dBm", "10 dBm", "20 dBm"]),
        ([0.1, 0.4], 0.1, [0.1, 0.2, 0.3, 0.4]),
    ],
)
def test_the_grid_holds_the_values_that_one_would_type(between, step, values):
    assert read_search(SEARCH | {"between": between, "step": step}).grid().values == values


SEARCHED = """
[cases]
A = {}
B = { link.kind = "broadband" }

[search]
lowest = "link.max_power"
between = ["-70 dBm", "10 dBm"]
step = "1 dB"
target = 0.9
"""


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--baseline=C", 'baseline "C" is not a case'),
        ("--set=search.baseline=C", 'baseline "C" is not a case'),
        ("--set=search.target=90", "accuracy up to 1"),
        ("--set=search.target=0", "search.target = 0"),
        ("--set=search.target=90%", "search.target"),
        ("--set=search.lowest=link.max_pwr", 'Did you mean "max_power"'),
        ("--set=search.lowest=seed", "cannot be searched"),
        ('--set=search.between=["10 dBm", "-70 dBm"]', "must rise"),
        ('--set=search.between=["-70 dBm"]', "two ends"),
        ('--set=search.between=["-70 dBm", "1 Hz"]', "quantities of one kind"),
        ("--set=search.between=[-70, 10]", "plain number"),
        ("--set=search.step=1", '"1 dB"'),
        ("--set=search.step=1 dBm", '"1 dB"'),
        ("--set=search.step=0 dB", "above zero"),
        ("--set=search.step=100 dB", "wider than the range"),
        ("--set=search.step=1e-9 dB", "limit of 10,000"),
        ("--set=search.values=[1, 2]", "cannot stand beside"),
        ('--set=search={lowest="link.channel.ports", values=[1, 9999], target=0.9}', "limit of 2,000"),
        ('--set=search={lowest="data.devices", values=[2, 9000], target=0.9}', "data.devices"),
        ("--set=search.tune.link.treshold=[0.1, 0.2]", 'Did you mean "threshold"'),
        ("--set=search.tune.link.threshold=[0.1, -1]", "link.threshold = -1"),
        ("--set=search.tune.link.threshold=0.1", "must be a list"),
        ('--set=search.tune.link.max_power=["1 W"]', "cannot be tuned"),
        ('--set=cases.B.tune={"link.bits"=[1, 2]}', "own tune lists it"),
        ("--set=cases.B.link.max_power=1 W", "which is searched"),
        ('--set=cases.B.search.between=["-80 dBm", "0 dBm"]', "own grid"),
        ("--set=cases.B.search.target=0.5", "share the search"),
        ("--set=cases.C.rounds=1", 'no case "C"'),
        ("--set=sweep.seed=[0, 1000000]", "both reported and among"),
        ("--set=sweep.seed=[0, -1]", "seed = -1"),
        ("--set=search.low=1", "search.low is not a setting"),
    ],
)
def test_a_bad_search_is_refused_before_any_run(tiny, cli, option, cause):
    tiny.write_text(TINY + SEARCHED)

    result = cli("search", tiny, "--out=out", option)

    assert result.exit_code == 2 and cause in result.stderr, result.stderr
    assert not Path("out").exists()


def test_a_tuned_table_takes_the_place_of_the_cases_own():
    case = {"link": {"kind": "digital", "sparsify": {"kind": "top-k", "share": 0.1}}}
    case["tune"] = {"link.sparsify": ["none", {"kind": "top-k", "share": 0.5}, "random"]}

    plan = SearchPlan(read_sweep(SMALL | {"search": SEARCH, "cases": {"Digital": case}}, None), None)

    [entry] = plan.entries
    tried = [
        plan.job(entry, candidate, 0, 0).point.experiment.link.sparsify for candidate in entry.candidates
    ]
    assert [one.identity() for one in tried] == [
        {"kind": "none"},
        {"kind": "top-k", "share": 0.5},
        {"kind": "random", "share": 0.1},
    ]
