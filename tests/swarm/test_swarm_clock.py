"""The swarm has the cell's processor and accounts, and its design foresees them."""

import numpy as np
import pytest
from scipy import stats
from support import RARE, SMALL, in_rounds, random_updates

import airfed
from airfed import InputError
from airfed.schemes.swarm import SwarmLink, choice_of
from airfed.swarm.goals import terms
from airfed.swarm.goals.brief import Brief
from airfed.swarm.goals.chances import QuickChannel
from airfed.swarm.goals.draft import SwarmDraft
from airfed.swarm.goals.estimate import Estimate
from airfed.training.task import Task

SWARM = SMALL | {"link": {"kind": "swarm", "processor": {"cycles_per_sample": 1e6}}}
CLOCKS = {"link.processor.clock": ["1 GHz", "2 GHz", "0.5 GHz", "4 GHz"]}
LOSSY = {"link.amplifier_efficiency": 0.25, "link.circuit_power": "2 W"}
STRAGGLERS = {"link.deadline": "0.25 s", "link.processor.stragglers": {"delay": "0.1 s", "share": 0.8}}


def fly(changes):
    return airfed.run(SWARM, changes, out="out", progress=False)


def test_unequal_clocks_set_the_round_and_each_followers_energy():
    [run] = fly(CLOCKS).runs

    assert run.rows[0]["compute_time_s"] == pytest.approx(0.2) == run.design["compute_time_s"]
    assert run.design["energy"]["compute_j"]["followers"] == pytest.approx([0.01, 0.04, 0.0025, 0.16])
    assert run.rows[0]["flight_energy_j"] == pytest.approx(5 * run.design["flight_power_w"] * 0.3)


def test_stragglers_arrive_as_often_as_the_design_says():
    [run] = fly(CLOCKS | STRAGGLERS | {"rounds": 1_000, "evaluate_every": 1_000}).runs

    punctual = 1 - 0.8 * np.exp(-(0.25 - np.array([0.1, 0.05, 0.2, 0.025])) / 0.1)
    assert run.design["success"]["joint"] == pytest.approx(punctual, abs=0.01)
    for follower, chance in enumerate(run.design["success"]["joint"], 1):
        arrivals = sum(follower in row["arrived"] for row in run.rows)
        assert stats.binomtest(arrivals, 1_000, chance).pvalue > RARE


def test_a_late_follower_pays_until_the_deadline_and_does_not_send():
    changes = CLOCKS | {"link.allocation": "even-split"}

    [plain], [late] = (fly(changes | one).runs for one in ({}, {"link.deadline": "0.15 s"}))

    saved = plain.rows[0]["compute_energy_j"] - late.rows[0]["compute_energy_j"]
    assert saved == pytest.approx(0.0025 / 4) and late.rows[0]["arrived"] == [1, 2, 4]
    assert late.rows[0]["channel_uses"] < 0.9 * plain.rows[0]["channel_uses"]


@pytest.mark.parametrize("solver", ["dual-subgradient", "dual-ellipsoid"])
def test_a_dual_solver_gives_a_scarce_band_to_those_who_can_meet_the_deadline(solver):
    scarce = {"link.limits.total_uplink_bandwidth": "300 Hz", "link.round_time": "0.18 s"}
    changes = CLOCKS | scarce | {"link.deadline": "0.15 s"}

    [dual] = airfed.design(
        SWARM, changes | {"link.allocation.solver": solver, "link.allocation.samples": 100}
    )

    # The third follower computes for 0.2 s. The band suffices for the other three, but not for all four.
    assert dual["allocation"]["uplink_bandwidths_hz"][2] < 3
    assert dual["success"]["joint"] == pytest.approx([1, 1, 0, 1], abs=0.1)


def test_the_search_for_the_least_energy_counts_what_a_flight_with_stragglers_spends():
    link = SwarmLink(
        formation={"shape": "line", "count": 2, "spacing": "20 m"},
        allocation="even-split",
        packet="100 kB",
        round_time="0.25 s",
        deadline="0.2 s",
        processor={"cycles_per_sample": 1e6, "stragglers": {"delay": "0.2 s", "share": 1.0}},
        amplifier_efficiency=0.001,
        limits={"energy": "1e9 J"},
    )
    task = Task(samples=(100, 100), processed=(100, 100), features=4, parameters=5, rounds=500)
    outcome = choice_of(link, task).outcome
    problem = outcome.checked.problem
    brief = Brief(problem, outcome.learning, "energy")
    draft = SwarmDraft.of(problem, outcome.checked.allocation)
    channel = QuickChannel(problem, counts_airtime=True, counts_rare_losses=False)
    figures = Estimate(brief, channel, draft).figures(1)._replace(arriving=np.ones(1))

    joules = np.exp(terms.cost(brief, draft, np.ones(1), figures)).item()

    flown = in_rounds(link.plan(task).link, *random_updates(2, 5), rounds=task.rounds)
    spent = [delivery.metrics["energy_j"] for delivery in flown]
    assert stats.ttest_1samp(spent, joules).pvalue > RARE
    assert joules == pytest.approx(outcome.round_energy, rel=1e-3)


def test_amplifiers_and_circuits_cost_the_same_in_the_design_and_in_the_run():
    plain, lossy = (fly({"link.allocation": "even-split"} | one).runs[0] for one in ({}, LOSSY))

    assert lossy.rows[0]["radio_energy_j"] == pytest.approx(4 * plain.rows[0]["radio_energy_j"] + 5 * 2 * 0.1)
    assert lossy.design["energy"]["leader_j"] == pytest.approx(3_600 * lossy.rows[-1]["spent_wh"][0])


@pytest.mark.parametrize("allocation", [{}, {"goal": "arrivals", "free": ["boresights"]}])
def test_a_design_keeps_a_tight_battery_with_a_lossy_radio(allocation):
    changes = LOSSY | {"link.allocation": {"kind": "optimal"} | allocation}
    [free] = airfed.design(SWARM, changes)
    battery = free["energy"]["leader_j"] - 0.05

    [bound] = airfed.design(SWARM, changes | {"link.limits.energy": f"{battery} J"})

    assert bound["feasible"] and bound["energy"]["leader_j"] <= battery


@pytest.mark.usefixtures("quick_report")
def test_a_target_gives_the_time_and_each_drones_battery_in_watt_hours():
    [whole] = fly({}).runs
    results = fly({"target": whole.rows[1]["loss_gap"]})

    [run] = results.runs
    assert run.to_target["time_to_target_s"] == pytest.approx(2 * run.design["round_time_s"])
    assert 3_600 * sum(run.rows[1]["spent_wh"]) == pytest.approx(run.to_target["energy_to_target_j"])
    assert run.to_target["battery_to_target_wh"] == max(run.rows[1]["spent_wh"])
    assert results.table(as_text=True).filter(regex=r"^Battery to .* \(Wh\)").shape == (1, 1)
    assert "follower 4" in results.write_report().read_text().partition("In the whole run (Wh)")[2]
    [design] = airfed.design(SWARM)
    assert (3_600 * design.followers()["battery_wh"]).tolist() == pytest.approx(
        design["energy"]["followers_j"]
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"link.deadline": "1 ms"}, "is met by no follower: the fastest computes for 0.1 s"),
        ({"link.processor.stragglers.delay": "1 s"}, "link.deadline must say how long"),
        ({"link.battery": "1 Wh"}, "is called limits.energy in a swarm"),
    ],
)
def test_what_a_swarm_cannot_plan_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        airfed.design(SWARM, changes)
