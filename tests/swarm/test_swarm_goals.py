"""Designs for a goal, as a user asks for them."""

import functools
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import airfed
from airfed.core.streams import Streams
from airfed.engine.jobs import prepare
from airfed.links.round import Round
from airfed.papers import bundled
from airfed.swarm.goals import solver

FIGURES = ("objective", "rounds", "time_to_target_s", "energy_to_target_j", "error_floor", "layout", "energy")
TRIO = {
    "data.device_column": "",
    "data.devices": 3,
    "data.features": ["x1", "x2", "x3", "x4", "x5"],
    "link.followers": [],
    "link.downlink_interferers": [],
    "link.formation": {
        "shape": "vee",
        "count": 3,
        "spacing": "40 m",
        "interferers": [{"position": [-130, -20], "boresight": "0 rad", "power": "2 W"}],
    },
}
EXACT = "--set=link.allocation.battery_rounds=exact"


def aim(goal, *free, **others):
    allocation = {"kind": "optimal", "goal": goal, "free": list(free), "battery_rounds": "exact"}
    return {"link.allocation": allocation | others}


def design(overrides, experiment="swarm-paper", **options):
    [one] = airfed.design(experiment, overrides, progress=False, **options)
    return one


@functools.cache
def fastest():
    return design(aim("time", "round_time"), sensitivity=True)


def assert_fed_back(found, overrides):
    again = design(overrides | found["settings"])
    assert again["feasible"] and again["goal"] is None
    assert {key: again[key] for key in FIGURES} == {key: found[key] for key in FIGURES}


def test_a_free_round_beats_the_grid():
    found = fastest()
    assert found["feasible"] and found["time_to_target_s"] <= 1.581
    assert found["time_to_target_s"] == found["rounds"]["exact"] * found["round_time_s"]
    assert min(found["success"]["control"]) >= 0.9
    assert found["goal"]["before"]["time_to_target_s"] == pytest.approx(2.7)
    assert_fed_back(found, {})


def test_the_papers_design_has_the_new_figures_and_no_goal():
    paper = design({})
    assert paper["goal"] is None and paper["energy"]["planned_rounds"] == 106
    assert paper["time_to_target_s"] == pytest.approx(2.7)
    assert design(paper["settings"])["objective"] == pytest.approx(paper["objective"], rel=1e-12)


@pytest.mark.parametrize(
    "overrides",
    [
        aim("time", "round_time"),
        aim("energy", "round_time") | {"link.airframe.mass": "0.3 kg", "link.max_power": "5 W"},
        aim("error-floor") | {"link.aggregation": "unbiased"},
    ],
    ids=["time", "energy", "error-floor"],
)
def test_training_confirms_the_prediction(overrides):
    """Train by a plain loop over the link's own rounds, for 150 seeds."""
    [point] = bundled.points("swarm-paper", overrides)
    plan = prepare(point).plan
    table = np.genfromtxt(point.experiment.data.path, delimiter=",", names=True)
    x = np.column_stack([table[f"x{number}"] for number in range(1, 6)])
    held = [table["follower"] == one for one in np.unique(table["follower"])]
    best = np.linalg.lstsq(x, table["y"])[0]
    rate = 1 / np.linalg.eigvalsh(2 * x.T @ x / len(x))[-1]
    hessians = np.array([2 * x[rows].T @ x[rows] / rows.sum() for rows in held])
    pulls = np.array([2 * x[rows].T @ table["y"][rows] / rows.sum() for rows in held])
    weights = torch.tensor([rows.mean() for rows in held])

    rounds = plan.design["rounds"]["exact"]
    seeds = 150
    gaps = np.zeros((seeds, rounds + 2))
    joules = np.zeros((seeds, rounds + 2))
    for seed in range(seeds):
        model = np.zeros(5)
        for index in range(rounds + 1):
            updates = torch.from_numpy(rate * (pulls - hessians @ model))
            delivery = plan.link.aggregate(updates, weights, Round(index, Streams(seed), np.arange(5)))
            model = model + delivery.update.numpy()
            gaps[seed, index + 1] = ((x @ (model - best)) ** 2).sum()
            joules[seed, index + 1] = delivery.metrics["energy_j"]
    assert gaps[:, rounds - 2].mean() > 10 >= gaps[:, rounds + 1].mean()
    spent = joules[:, : rounds + 1].sum(axis=1)
    # Student's law: five standard errors fail once in a million.
    assert abs(spent.mean() - plan.design["energy_to_target_j"]) < 5 * spent.std() / math.sqrt(seeds)


def test_the_battery_lasts_the_rounds_that_are_needed():
    small = {"link.limits.energy": "60 J"}
    assert not design(small)["feasible"]
    found = design(small | aim("error-floor", "round_time", deadline="100 s"))
    assert found["feasible"] and found["energy"]["planned_rounds"] == found["rounds"]["exact"]
    # The floor gains from a longer round, so the battery binds.
    assert 59.9 < found["energy"]["leader_j"] <= 60
    assert_fed_back(found, small)

    [run] = airfed.run("swarm-paper", small | found["settings"], progress=False).runs
    assert (run.status, run.rounds) == ("exhausted", found["rounds"]["exact"])


@pytest.mark.parametrize(("goal", "unit"), [("time", "second"), ("energy", "joule")])
def test_without_a_predictor_the_goal_counts_samples(goal, unit):
    found = design(aim(goal, "round_time"), "swarm-mnist")
    assert found["time_to_target_s"] is None and found["energy"]["planned_rounds"] == 60
    assert f"samples that arrive per {unit}" in found["notes"][0]
    assert f"samples a {unit}" in repr(found)
    key = f"samples_per_{unit}"
    grid = airfed.design("swarm-mnist", {"sweep.link.round_time": ["0.58 s", "0.6 s", "0.62 s"]})
    assert max(one[key] for one in grid) <= found[key] < 1.02 * max(one[key] for one in grid)


def test_the_design_for_time_is_not_beaten_by_the_one_for_energy():
    """The best start here gains nothing in its first steps."""
    free = ("round_time", "leader.position", "boresights")
    instant = {"link.processor.takes_time": False, "link.processor.cycles_per_bit": 1000}
    quick, frugal = (design(instant | aim(goal, *free), "swarm-mnist") for goal in ("time", "energy"))
    assert quick["samples_per_second"] > frugal["samples_per_second"]


def test_the_search_takes_one_thread_whatever_the_cores(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def watched(*arguments):
        seen.update(threads())
        return descend(*arguments)

    seen = set()
    descend = solver.descend
    monkeypatch.setattr(solver, "descend", watched)
    with threadpool_limits(2, user_api="blas"):
        design(TRIO | aim("time") | {"link.max_power": "9.5 W"})
        assert seen == {1} and 2 in threads()


def test_a_formation_stays_when_its_leader_moves_and_is_fed_back():
    overrides = TRIO | {"link.leader.radius": "15 m", "link.limits.total_uplink_bandwidth": "2 MHz"}
    found = design(overrides | aim("arrivals", "leader.position", "boresights"))
    leader, *followers = found["layout"]["positions_m"]
    assert 14.9 < math.hypot(*leader) <= 15
    assert followers == found["goal"]["before"]["layout"]["positions_m"][1:]
    assert found["objective"] > found["goal"]["before"]["objective"] + 1
    assert_fed_back(found, overrides)


def test_fluid_antennas_take_a_goal():
    overrides = TRIO | {"link.antenna.ports": 2, "link.jitter_variance": 0, "link.formation.radius": "5 m"}
    found = design(overrides | aim("time", "round_time", "followers.position"))
    assert found["time_to_target_s"] < design(overrides | aim("time", "round_time"))["time_to_target_s"]
    assert_fed_back(found, overrides)


def test_free_followers_are_parted():
    crowded = TRIO | {"link.limits.separation": "45 m"}
    assert "below link.limits.separation = 45 m" in design(crowded)["violated"][0]
    assert design(crowded | {"link.formation.radius": "9 m"} | aim("arrivals", "followers.position"))[
        "feasible"
    ]


def test_only_a_follower_with_a_radius_makes_room():
    overrides = {"link.limits.separation": "23 m", "link.followers.4.radius": "5 m"}
    found = design(overrides | aim("arrivals", "followers.position"))
    *staying, moved = found["layout"]["positions_m"]
    *homes, home = found["goal"]["before"]["layout"]["positions_m"]
    assert found["goal"]["before"]["broken"] == ["separation"]
    assert found["feasible"] and staying == homes and 1 < math.dist(moved, home) <= 5


def test_a_crowded_pair_that_may_not_move_is_named_in_the_design():
    found = design({"link.limits.separation": "23 m"} | aim("arrivals", "leader.position"))
    [violated] = found["violated"]
    assert violated.startswith("follower 5: separation from follower 4 is 21.2")
    assert found["layout"]["positions_m"][1:] == found["goal"]["before"]["layout"]["positions_m"][1:]


def test_a_free_leader_finds_the_narrow_place_among_its_followers():
    """The broad optimum, some 30 m from its place, lets 365 samples arrive."""
    assert design(aim("arrivals", "leader.position"))["objective"] > 389


def test_the_settings_of_a_case_leave_just_that_case():
    overrides = {"cases": {"weak": {"link.max_power": "0.4 W", "link.round_time": "0.2 s"}, "strong": {}}}
    weak, _strong = airfed.design("swarm-paper", overrides)
    again = design(overrides | weak["settings"])
    assert again["round_time_s"] == 0.2 and again["objective"] == pytest.approx(weak["objective"], rel=1e-12)


def test_a_design_holds_over_its_range_of_jitter():
    found = design(aim("time", "round_time", jitter_range=[0.01, 0.05]))
    worst = found["goal"]["worst_case"]
    assert found["feasible"] and worst["jitter_variance"] == 0.05

    def over_the_range(one):
        return airfed.design(
            "swarm-paper", one["settings"] | {"sweep.link.jitter_variance": [0.01, 0.033, 0.05]}
        )

    assert all(one["feasible"] for one in over_the_range(found))
    assert max(one["time_to_target_s"] for one in over_the_range(found)) == worst["time_to_target_s"]
    assert over_the_range(fastest())[-1]["time_to_target_s"] > worst["time_to_target_s"]


def test_a_range_of_jitter_that_cannot_be_met_names_the_variance():
    found = design(aim("arrivals", jitter_range=[0.02, 0.3]))
    assert not found["feasible"]
    assert found["violated"][0].startswith("At a jitter variance of 0.3, follower")


@pytest.mark.parametrize(
    ("change", "overrides"),
    [
        ("jitter variance × 4", {"link.jitter_variance": 0.08}),
        ("follower 3 lost", {"link.allocation.powers.2": "0 W"}),
        (
            "interference +3 dB",
            {f"link.followers.{index}.interferers.0.power": f"{0.5 * 10**0.3} W" for index in range(5)}
            | {f"link.downlink_interferers.{index}.power": f"{0.5 * 10**0.3} W" for index in range(2)},
        ),
    ],
)
def test_a_row_of_the_sensitivity_is_the_fixed_design_after_that_change(change, overrides):
    row = fastest().sensitivity().set_index("change").loc[change]
    changed = design(fastest()["settings"] | overrides)
    for key in ("time_to_target_s", "energy_to_target_j", "error_floor"):
        assert row[key] == pytest.approx(changed[key], rel=1e-9)
    assert row["broken"] == ("" if changed["feasible"] else "control")


def test_an_easier_deadline_saves_energy_and_one_too_short_is_named():
    light = TRIO | {"link.airframe.mass": "0.5 kg", "link.max_power": "20 W", "link.jitter_variance": 0}
    least_time = design(light | aim("time", "round_time"))["time_to_target_s"]
    deadlines = [f"{factor * least_time} s" for factor in (0.9, 1.0001, 1.2)]
    overrides = light | aim("energy", "round_time") | {"sweep.link.allocation.deadline": deadlines}
    missed, tight, easy = designs = airfed.design("swarm-paper", overrides, progress=False)
    assert "past link.allocation.deadline" in missed["violated"][0]
    assert tight["feasible"] and easy["feasible"]
    assert tight["time_to_target_s"] < easy["time_to_target_s"] <= 1.2 * least_time
    assert easy["energy_to_target_j"] < 0.95 * tight["energy_to_target_j"]
    assert_fed_back(easy, overrides)

    line, crosses = airfed.plot_trade_off(designs).axes[0].lines
    assert line.get_xydata().tolist() == [
        [one["time_to_target_s"], one["energy_to_target_j"]] for one in designs
    ]
    assert crosses.get_xdata().tolist() == [missed["time_to_target_s"]]


def test_a_swept_figure_has_a_gap_where_the_target_is_missed():
    overrides = {"training.target_gap": 0.05, "link.allocation": "even-split"}
    designs = airfed.design("swarm-paper", overrides | {"sweep.link.round_time": ["50 ms", "0.1 s", "0.2 s"]})
    times = airfed.plot_designs(designs).axes[0].lines[0].get_ydata()
    assert np.isnan(times[0]) and times[1:].tolist() == [one["time_to_target_s"] for one in designs[1:]]
    with pytest.raises(airfed.InputError, match="needs a sweep"):
        airfed.plot_designs([fastest()])
    with pytest.raises(airfed.InputError, match="sensitivity=True"):
        designs[0].sensitivity()


def test_the_map_shows_before_and_after():
    figure = fastest().plot()
    before, after, _colours = figure.axes
    assert before.get_title() == "Before: the paper's design, with rounds of 0.1 s\n2.7 s to the target"
    assert after.get_title().endswith(f"{fastest()['time_to_target_s']:.5g} s to the target")
    figure.draw_without_rendering()
    assert before.title.get_window_extent().y1 < figure.legends[0].get_window_extent().y0


def test_the_command_shows_progress_writes_files_and_takes_its_settings_back(cli, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = cli("design", "swarm-paper", "--set=link.allocation.goal=time", EXACT, "--json", "--out=best")
    found = json.loads(result.stdout)
    assert result.exit_code == 0 and "Designing the swarm" in result.stderr
    assert json.loads(Path("best/design.json").read_text()) == found and Path("best/map.pdf").exists()
    options = [f"--set={key}={json.dumps(value)}" for key, value in found["settings"].items()]
    again = cli("design", "swarm-paper", "--json", *options)
    assert json.loads(again.stdout)["error_floor"] == found["error_floor"] and "Warning" not in again.stderr


def test_a_target_out_of_reach_is_named_and_not_flown(cli):
    options = ["--set=link.allocation.goal=time", EXACT, "--set=training.target_gap=1e-4"]
    result = cli("design", "swarm-paper", *options)
    assert result.exit_code == 1
    assert (
        "target_gap = 0.0001 cannot be reached. The expected gap ends at an error floor of 0.0072"
        in result.stderr
    )
    assert "energy (13)" not in result.stderr
    assert cli("run", "swarm-paper", *options).exit_code == 1


def test_a_target_that_is_met_only_in_passing_is_noted():
    """With follower 4 alone, the model passes close to the common solution on its way to that follower's."""
    radio = {"leader_power": "0.5 W", "uplink_share": 0.5, "speed": "20 m/s"}
    alone = {"kind": "fixed", "powers": ["0 W", "0 W", "0 W", "0.5 W", "0 W"], **radio}
    overrides = {"link.allocation": alone, "link.round_time": "0.5 s"}
    for target, in_passing in ((0.3, True), (0.5, False)):
        found = design(overrides | {"training.target_gap": target})
        assert found["rounds"]["exact"] and (found["error_floor"] > target) == in_passing
        assert any("only in passing" in note for note in found["notes"]) == in_passing


def test_a_target_that_only_a_longer_round_reaches_is_found():
    found = design(aim("time", "round_time") | {"training.target_gap": 2e-3, "rounds": 20})
    assert found["feasible"] and found["goal"]["before"]["time_to_target_s"] is None
    assert any("ends a run sooner" in note for note in found["notes"])


def test_the_order_of_the_free_variables_does_not_name_a_run():
    names = [["boresights", "round_time"], ["round_time", "boresights", "round_time"]]
    one, other = bundled.points("swarm-paper", {"sweep.link.allocation.free": names})
    assert one.experiment.identity() == other.experiment.identity()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            aim("time", "round_tiem"),
            r'"round_tiem" is an unknown free variable. Did you mean "round_time"\?$',
        ),
        (aim("time", "altitude"), "Choose from: boresights, followers.position, leader.position, round_time"),
        (aim("time", "powers"), "always free"),
        (aim("speed"), "link.allocation.goal"),
        (aim("time", "followers.position"), "no follower has room to move"),
        (
            aim("time", "followers.position")
            | {"link.followers.0.radius": "1 m", "link.limits.separation": "27 m"},
            "no room for a separation of 27 m.*follower . and follower .",
        ),
        (
            TRIO
            | aim("time", "followers.position")
            | {"link.formation.radius": "1 m", "link.limits.separation": "42 m"},
            "no room for a separation of 42 m",
        ),
        (aim("time", battery_rounds="theorem"), 'write "exact"'),
        (aim("time", solver="dual-ellipsoid"), "only the paper's problem"),
        (aim("time", jitter_range=[0.03, 0.05]), "must include link.jitter_variance = 0.02"),
        (aim("time", jitter_range=[0.05, 0.01]), "least variance first"),
        (aim("time", jitter_range=0.05), "least and the most"),
        (aim("arrivals", "round_time"), 'no price on time.*"energy", or set link.round_time'),
        (aim("error-floor", "round_time"), "no price on time.*give a deadline"),
        (aim("arrivals", deadline="1 s"), "deadline needs the exact predictor"),
        (aim("error-floor") | {"training.batch_size": 8}, "needs the exact predictor"),
        (aim("time") | {"training.target_gap": 1e9}, "met before the first round"),
        (aim("time") | {"training.target_gap": None}, "Give training.target_gap"),
        (TRIO | aim("time") | {"data.devices": 61, "link.formation.count": 61}, "limited to 60 followers"),
        (TRIO | {"link.formation.positions": [[1, 2]]}, "has 1 entries for 3 followers"),
    ],
)
@pytest.mark.filterwarnings("ignore::airfed.AirfedWarning")
def test_what_cannot_be_designed_is_refused_with_its_cause(overrides, message):
    with pytest.raises(airfed.InputError, match=message):
        design(overrides)
