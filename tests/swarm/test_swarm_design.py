import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import CASES

import airfed

SWARM = CASES / "swarm.toml"
CAP = {"link.limits.total_power": "1 W"}


def design(**changes):
    return airfed.design(SWARM, changes)[0]


def test_the_papers_problem_is_solved_at_full_power_and_top_speed(cli_json):
    best = cli_json("design", SWARM)

    assert best["allocation"]["uplink_share"] == pytest.approx(0.6784, abs=1e-4)
    assert best["allocation"]["powers_w"] == [0.5] * 5
    assert (best["allocation"]["speed_mps"], best["rounds"]) == (20, {"theorem": 106, "exact": 27})


def test_under_a_cap_the_control_constraint_binds_and_holds():
    best = design(**CAP)

    assert best["feasible"] and best["objective"] > 171.2
    assert sum(best["allocation"]["powers_w"]) + best["allocation"]["leader_power_w"] <= 1 + 1e-12
    assert 0.9 <= min(best["success"]["control"]) < 0.9001


def test_a_shared_band_goes_to_the_far_followers():
    best = design(**{"link.limits.total_uplink_bandwidth": "5 MHz"})

    bands = best["allocation"]["uplink_bandwidths_hz"]
    assert best["objective"] == pytest.approx(347.2, abs=0.05)
    assert (bands[0], bands[-1], sum(bands)) == pytest.approx((0.66e6, 1.34e6, 5e6), rel=0.01)


@pytest.mark.parametrize("solver", ["dual-subgradient", "dual-ellipsoid"])
def test_the_papers_method_comes_close_and_is_checked_exactly(solver):
    answer, best = design(**CAP, **{"link.allocation.solver": solver}), design(**CAP)

    assert 0.96 * best["objective"] < answer["objective"]
    assert answer["feasible"] == (min(answer["success"]["control"]) >= 0.9)
    assert not answer["feasible"] or answer["objective"] <= best["objective"]


@pytest.mark.parametrize("key", ["link.allocation.samples", "link.allocation.sample_seed"])
def test_the_draws_are_refused_unless_some_solver_draws(key):
    with pytest.raises(airfed.InputError, match=f'{key} has no effect, since the solver "quadrature"'):
        design(**{key: 20})
    with pytest.raises(airfed.InputError, match=f"{key} has no effect"):
        design(**{f"sweep.{key}": [20, 30], "link.allocation.solver": "quadrature"})

    solvers = {"sweep.link.allocation.solver": ["quadrature", "dual-subgradient"]}
    integrated, _ = airfed.design(SWARM, {"link.allocation.samples": 20, key: 20} | solvers)

    assert integrated["allocation"] == design()["allocation"]


def test_each_baseline_keeps_one_half_of_the_joint_design():
    kinds = ["optimal", "random-schedule", "random-power", "even-split"]

    best, schedule, power, even = airfed.design(SWARM, CAP | {"sweep.link.allocation": kinds})

    assert schedule["allocation"]["powers_w"] == best["allocation"]["powers_w"]
    assert power["allocation"]["uplink_share"] == best["allocation"]["uplink_share"]
    assert (even["allocation"]["uplink_share"], even["allocation"]["leader_power_w"]) == pytest.approx(
        (0.5, 1 / 6)
    )
    assert not any(
        one["feasible"] and one["objective"] >= best["objective"] for one in (schedule, power, even)
    )


def test_a_battery_just_too_small_for_the_best_allocation_is_met_by_a_thriftier_one():
    best = design()

    thrifty = design(**{"link.limits.energy": f"{best['energy']['leader_j'] - 0.01} J"})

    assert thrifty["feasible"]
    assert best["objective"] - 0.1 < thrifty["objective"] < best["objective"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("link.max_power=0.3 W", ["follower 5: control delay (15)", "probability 0.86", "needs 0.9"]),
        ("link.limits.total_power=0.2 W", ["control delay (15)"]),
        ("link.packet=10 MB", ["nothing arrives"]),
    ],
)
def test_an_impossible_problem_names_the_constraint_and_how_close_it_gets(cli_json, setting, words):
    answer = cli_json("design", SWARM, "--set", setting, status=1)

    assert not answer["feasible"]
    assert all(word in " ".join(answer["violated"]) for word in words)
    assert cli_json("run", SWARM, "--set", setting, status=1)[0]["status"] == "failed"


def test_by_theorem_1_a_battery_must_last_more_rounds_than_the_run_has():
    answer = design(**{"link.limits.energy": "300 J"})

    assert not answer["feasible"]
    assert "leader: energy (13) for 106 rounds is 335." in answer["violated"][0]
    assert "alone take 333." in answer["violated"][0]


def test_a_follower_needs_the_energy_of_its_slowest_uplinks_but_the_last_few():
    [run] = airfed.run(SWARM, {"rounds": 1}, progress=False).runs
    energy, slot = run.design["energy"], 0.1 * run.design["allocation"]["uplink_share"]

    base = run.design["flight_power_w"] * 0.1 + np.array(energy["compute_j"]["followers"])
    airtime = (np.array(energy["followers_j"]) / 106 - base) / 0.5

    assert airtime[1:] == pytest.approx([slot] * 4)
    at_that_deadline = {"kind": "fixed", "powers": ["0.5 W"], "leader_power": "0.5 W", "speed": "20 m/s"}
    check = design(**{"link.allocation": at_that_deadline | {"uplink_share": airtime[0] / 0.1}})
    assert check["success"]["uplink"][0] == pytest.approx(0.95, abs=1e-5)


def test_a_formation_equals_its_followers_typed_out():
    formation = {
        "shape": "line",
        "count": 5,
        "spacing": "20 m",
        "control_gains": {"position_gain": 1, "velocity_gain": 2},
    }
    typed = [
        {"position": [-20 * n, 0], "boresight": "0 deg", "control_delay": "34.404034 ms"} for n in range(1, 6)
    ]

    short, long = (
        design(**{"link.followers": [], "link.formation": formation}),
        design(**{"link.followers": typed}),
    )

    np.testing.assert_allclose(short.followers()["control"], long.followers()["control"], atol=1e-7)
    assert short["control"]["exact_margin_s"][0] == pytest.approx(0.650645, abs=1e-6)


@pytest.mark.parametrize("shape", ["vee", "line", "grid", "ring"])
def test_neighbours_in_a_formation_keep_their_spacing(shape):
    formation = {"shape": shape, "count": 6, "spacing": "10 m"}
    changes = {"link.followers": [], "link.formation": formation, "link.allocation": "even-split"}

    places = design(**changes, **{"data.device_column": "", "data.devices": 6})["layout"]["positions_m"]

    gaps = np.linalg.norm(np.array(places)[1:, None] - places, axis=2)
    np.testing.assert_allclose(np.sort(gaps)[:, 1], 10)


@pytest.mark.parametrize(("rotors", "span"), [(1, 0.254), (2, 0.508), (4, 0.254 * (1 + 2**0.5)), (6, 0.762)])
def test_uavs_closer_than_the_airframes_span_are_not_feasible_whatever_the_limit(rotors, span):
    def line(spacing):
        formation = {"shape": "line", "count": 5, "spacing": f"{spacing} m"}
        changes = {"link.airframe.rotors": rotors, "link.limits.separation": "0.1 m"}
        return design(**{"link.followers": [], "link.formation": formation}, **changes)

    touching, overlapping = line(span), line(0.999 * span)

    assert touching["feasible"] and not overlapping["feasible"]
    assert len(overlapping["violated"]) == 5
    assert overlapping["violated"][0].startswith("follower 1: separation from the leader")


@pytest.mark.parametrize("allocation", ["optimal", "even-split", "random-power"])
def test_followers_that_are_too_close_do_not_fly(allocation):
    changes = {"link.followers.2.position": [-34.9, 8], "link.allocation": allocation, "rounds": 1}

    [run] = airfed.run(SWARM, changes, progress=False).runs

    assert run.status == "failed" and not run.design["feasible"]
    assert "follower 3: separation from follower 1 is 4.9 m, below link.limits.separation = 5 m" in run.error


def test_singular_data_leave_the_exact_predictor_and_rule_out_the_theorem(tmp_path):
    table = pd.read_csv(CASES / "swarm.csv")
    table.assign(copy=table["x1"]).to_csv(tmp_path / "singular.csv", index=False)

    answer = design(**{"data.path": tmp_path / "singular.csv"})

    assert answer["rounds"]["theorem"] is None and answer["rounds"]["exact"] > 27
    assert "singular" in answer["notes"][0]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("link.followers.1.position=[0, 0]", "the leader and follower 2 at the same position"),
        ("link.followers.1.position=[-30, 8]", "follower 1 and follower 2 at the same position"),
        ("link.downlink_interferers.0.position=[-90, 0]", "follower 5 and a downlink interferer"),
        ("link.followers.1.position=[1, 2, 3]", "[x, y]"),
        ("link.followers=[{position=[-5, 0]}]", "1 followers, but the data are split over 5"),
        ("link.side_lobe_gain=-2", "needs a unit"),
        (
            'link.allocation={kind="fixed", powers=["1 W", "1 W"], leader_power="1 W", '
            'uplink_share=0.5, speed="1 m/s"}',
            "2 entries for 5",
        ),
        ('link={kind="ideal"}', 'must be "swarm"'),
    ],
)
def test_a_swarm_that_cannot_be_is_refused(cli, setting, words):
    result = cli("design", SWARM, "--set", setting)

    assert result.exit_code == 2
    assert words in result.stderr


def test_design_does_not_wait_for_pytorch():
    program = "import sys, airfed; airfed.design('swarm-mnist'); assert 'torch' not in sys.modules"

    subprocess.run([sys.executable, "-c", program], check=True)
