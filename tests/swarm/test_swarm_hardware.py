"""A swarm that could fly: computing, path loss, flight, batteries and fairness, by default."""

import math
import warnings

import numpy as np
import pytest
import torch
from scipy import stats
from support import RARE, expand
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import airfed
from airfed.engine.jobs import prepare
from airfed.engine.tasks import describe_task
from airfed.models.catalogue import CifarCnn, LeNet, RisCnn
from airfed.papers import bundled
from airfed.swarm.hardware import Airframe
from airfed.swarm.settings import Swarm

PAIR = {
    "data": {"kind": "mnist-5k", "devices": 2},
    "link": {"kind": "swarm", "followers": [{"position": [-30, 0]}, {"position": [-40, 10]}]},
}
FOUR_STEPS_OF_TEN = {"model": "linear", "training": {"local_steps": 4, "batch_size": 10}}


def design(experiment, overrides=None):
    [one] = airfed.design(experiment, overrides, progress=False)
    return one


def run(experiment, overrides=None):
    [one] = airfed.run(experiment, overrides, progress=False).runs
    return one


def test_the_shortest_file_flies_a_vee_and_learns_without_a_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", airfed.AirfedWarning)
        flown = run({"data": "mnist-5k", "link": "swarm"}, {"rounds": 20, "evaluate_every": 20})

    assert flown.status == "completed" and flown.final["test_accuracy"] > 0.8
    leader, first, *others = flown.design["layout"]["positions_m"]
    assert math.dist(leader, first) == pytest.approx(10) and len(others) == len(flown.design["samples"]) - 1


def test_a_design_that_moves_the_default_formations_leader_is_fed_back():
    experiment = {"data": {"kind": "mnist-5k", "devices": 2}, "link": {"kind": "swarm", "max_power": "1 uW"}}

    found = design(experiment, {"link.allocation.free": ["leader.position"]})

    assert found["layout"] != found["goal"]["before"]["layout"]
    assert design(experiment, found["settings"])["layout"] == found["layout"]


def test_a_round_is_by_default_its_computing_and_time_enough_for_the_radio():
    with warnings.catch_warnings():
        warnings.simplefilter("error", airfed.AirfedWarning)
        flown = run(PAIR, {"rounds": 20, "evaluate_every": 20})

    assert flown.status == "completed" and flown.final["test_accuracy"] > 0.8
    assert flown.notes == []
    # Five steps of 64 samples, two models to average, and 1.6 bit/s/Hz each way.
    computing = (320 * 1_517_040 + 2 * 2 * 44_426) / 1e9
    assert flown.rows[0]["time_s"] == pytest.approx(computing + 2 * 32 * 44_426 / 1.6e6)
    assert design(PAIR)["feasible"] and not design(PAIR)["notes"]


@pytest.mark.parametrize("model", [LeNet(), CifarCnn(), RisCnn()], ids=lambda model: model.kind)
def test_a_built_in_networks_operations_are_those_that_pytorch_counts(model):
    network = model.build(None)
    if isinstance(model, RisCnn):
        network[0] = nn.Sequential(nn.Conv2d(1, 10, 5), nn.MaxPool2d(2))

    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(2, *model.input_shape)).sum().backward()

    assert model.operations == counter.get_total_flops() / 2


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(6, 3, batch_first=True)

    def forward(self, x):
        return self.cell(x.flatten(1, 2))[0][:, -1]


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(144, 3))


def depthwise():
    return nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.Flatten(), nn.Linear(64, 3))


def frozen_body():
    return nn.Sequential(nn.Flatten(), nn.Linear(144, 20).requires_grad_(False), nn.Linear(20, 3))


@pytest.mark.parametrize(
    ("model", "multiply_adds"),
    [
        ("linear", 2 * 144 * 3),
        (dense, 2 * 144 * 3),
        (depthwise, 2 * 64 * 9 + 3 * 64 * 3),
        (frozen_body, 144 * 20 + 2 * 20 * 3),
        (Recurrent, 24 * 12 * (2 * 6 + 3 * 3) - 12 * 3),
    ],
)
def test_operations_are_a_forward_pass_and_the_gradients_that_are_needed(model, multiply_adds):
    """No gradient goes to the data, to a frozen layer, or to the state with which a recurrence starts."""
    data = {"kind": "arrays", "train": (np.ones((30, 4, 6, 6), "f4"), np.arange(30) % 3), "devices": 2}
    [point] = expand(PAIR | {"data": data, "model": model}, {}, "", bundled.FOLDER)

    task = describe_task(point.experiment, point.experiment.data.load())

    assert task.operations == 2 * multiply_adds


def test_computing_takes_its_time_from_the_radio_and_the_swarm_flies_through_it():
    job = FOUR_STEPS_OF_TEN | {"rounds": 600, "evaluate_every": 600, "link.allocation": "even-split"}
    job |= {"link.processor.clock": "10 MHz", "link.noise_density": "-120 dBm/Hz", "link.packet": "5 kB"}
    training, averaging = 40 * 4 * 7_840, 2 * 2 * 7_850
    computing = (training + averaging) / 1e7

    flown = run(PAIR, job | {"link.round_time": "0.2 s"})

    instant = design(
        PAIR, job | {"link.round_time": f"{0.2 - computing} s", "link.processor.takes_time": False}
    )
    chances = instant["success"]["joint"]
    assert flown.design["compute_time_s"] == pytest.approx(computing) and instant["compute_time_s"] == 0
    assert flown.design["success"]["joint"] == pytest.approx(chances) and 0.1 < chances[1] < 0.9
    assert stats.binomtest(sum(2 in row["arrived"] for row in flown.rows), 600, chances[1]).pvalue > RARE
    row = flown.rows[0]
    chips = 1e-28 * 1e14 * (2 * training + averaging)
    assert row["time_s"] == 0.2
    assert row["energy_j"] == pytest.approx(
        3 * 0.2 * flown.design["flight_power_w"] + chips + row["radio_energy_j"], rel=1e-12
    )
    assert row["radio_energy_j"] <= 3 * 0.5 * (0.2 - computing) / 2 + 1e-12


@pytest.mark.parametrize("allocation", ["optimal", "even-split", {"kind": "optimal", "goal": "time"}])
def test_a_round_that_is_too_short_for_its_computing_is_not_flown(allocation):
    flown = run("swarm-mnist", {"link.round_time": "0.1 s", "link.allocation": allocation})

    [cause] = flown.design["violated"]
    assert flown.status == "failed" and cause in flown.error
    assert "computing takes 0.4859 s, which leaves nothing of link.round_time = 0.1 s" in cause


def test_a_free_round_holds_its_computing_however_short_it_was_typed():
    slow = {"link.processor.clock": "10 kHz", "link.allocation.goal": "time"}

    found = design("swarm", slow | {"link.allocation.free": ["round_time"]})

    assert found["feasible"] and found["compute_time_s"] == pytest.approx(0.245)
    assert found["time_to_target_s"] == found["rounds"]["exact"] * found["round_time_s"]
    rounds = [f"{0.245 + radio} s" for radio in (0.05, 0.06, 0.07, 0.08, 0.1)]
    grid = airfed.design("swarm", {"link.processor.clock": "10 kHz", "sweep.link.round_time": rounds})
    assert found["time_to_target_s"] <= min(one["time_to_target_s"] for one in grid)
    again = design("swarm", slow | found["settings"])
    assert again["objective"] == found["objective"]


@pytest.mark.parametrize(("carrier", "loss_db"), [("2.4 GHz", 120.05), ("5.8 GHz", 127.72)])
def test_links_and_interferers_lose_what_friis_says(carrier, loss_db):
    jammer = {"position": [10_000, 0], "boresight": "180 deg", "power": "1 W"}
    link = {"link.carrier": carrier, "link.path_loss_exponent": 2, "link.allocation": "even-split"}
    link |= {"link.followers.0": {"position": [-10_000, 0], "interferers": [jammer]}}

    channel = prepare(expand(PAIR, link, "", bundled.FOLDER)[0]).plan.link.problem.channel

    gains = [channel.path_gain[0], channel.uplink.strength[0, 0]]
    assert -10 * np.log10(gains) == pytest.approx([loss_db] * 2, abs=0.01)


@pytest.mark.parametrize("exponent", [2, 2.5, 6])
def test_no_path_gains_on_free_space_or_passes_one(exponent):
    distances = np.geomspace(1e-3, 1e4, 50)
    link = {"followers": [{"position": [-30, 0]}], "path_loss_exponent": exponent}

    friis = (299_792_458 / 2.4e9 / (4 * math.pi * distances)) ** 2

    assert (Swarm(**link).path_gain(distances) <= np.minimum(friis, 1) * (1 + 1e-12)).all()
    assert Swarm(**link, reference_gain="0 dB").path_gain(distances).max() == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"link.path_loss_exponent": 1.8}, "less than free space"),
        ({"link.reference_gain": "40 dB"}, "write a loss as negative"),
        ({"link.reference_gain": "-40 dB", "link.carrier": "5 GHz"}, "carrier has no effect"),
    ],
)
def test_a_path_loss_that_cannot_be_meant_is_refused(overrides, message):
    with pytest.raises(airfed.InputError, match=message):
        design("swarm", overrides)


def test_flight_is_cheapest_at_a_moderate_speed_and_dearest_at_the_top():
    airframe = Airframe()
    hovering, cruising, racing = map(airframe.flight_power, (0, airframe.best_speed(), 20))

    # Momentum theory, for 1.5 kg on four discs of 0.254 m.
    ideal = (1.5 * 9.81) ** 1.5 / math.sqrt(2 * 1.225 * math.pi * 0.254**2)
    assert hovering == pytest.approx(ideal / 0.7 + 30)
    assert 5 < airframe.best_speed() < 12 and 0.7 * hovering < cruising < hovering < racing / 1.5


@pytest.mark.parametrize(
    ("overrides", "rounds"),
    [({}, 27), ({"rounds": 10}, 10), ({"training.target_gap": 1e-4}, 60), ({"training.batch_size": 8}, 60)],
    ids=["needed", "run", "never reached", "no predictor"],
)
def test_the_battery_is_planned_for_the_rounds_that_are_needed_or_run(overrides, rounds):
    ample = design("swarm", overrides)
    least = max(ample["energy"]["leader_j"], *ample["energy"]["followers_j"])

    enough, thrifty, short = (
        design("swarm", overrides | {"link.limits.energy": f"{joules} J"})
        for joules in (least + 1e-6, least - 5e-3 * rounds, 0.99 * least)
    )

    assert ample["energy"]["planned_rounds"] == rounds
    assert enough["feasible"] and enough["allocation"] == ample["allocation"]
    assert thrifty["feasible"] and thrifty["objective"] < ample["objective"]
    assert not short["feasible"] and f"for {rounds} rounds" in short["violated"][0]


@pytest.mark.filterwarnings("ignore::airfed.AirfedWarning")
def test_a_search_finds_the_battery_that_lasts_until_the_target():
    metrics = airfed.run("swarm", progress=False).metrics()
    first = metrics[metrics["loss_gap"] <= 30].iloc[0]
    spent = 200_000 - first["battery_j"]
    values = [f"{joules} J" for joules in range(185, 220, 5)]

    found = airfed.search(
        "swarm", {"search": {"lowest": "link.limits.energy", "values": values, "target": 30}}, progress=False
    )

    least = 5 * math.ceil(spent / 5)
    assert first["round"] < 27
    assert f"The minimum battery capacity of each UAV for a loss gap of 30 is {least} J." in found.verdict()


def test_under_a_tight_cap_a_design_still_hears_every_follower():
    caps = {"link.limits.total_power": "1 W", "link.limits.total_uplink_bandwidth": "5 MHz"}

    fair, greedy = design("swarm", caps), design("swarm", caps | {"link.limits.arrival_confidence": 0})

    assert min(greedy["success"]["joint"]) < 0.01
    assert fair["feasible"] and 0.25 <= min(fair["success"]["joint"]) < 0.251


def test_a_band_that_cannot_serve_everyone_is_refused_with_the_cause():
    flown = run("swarm", {"link.limits.total_uplink_bandwidth": "1 MHz"})

    assert flown.status == "failed" and "below link.limits.arrival_confidence = 0.25" in flown.error


@pytest.mark.parametrize("experiment", ["swarm", "swarm-mnist"])
def test_a_free_leader_hears_everyone_and_keeps_its_distance(experiment):
    goal = {"link.allocation.goal": "time", "link.allocation.free": ["round_time", "leader.position"]}

    found = design(experiment, goal)

    leader, *followers = found["layout"]["positions_m"]
    assert found["feasible"] and min(found["success"]["joint"]) >= 0.25
    assert min(math.dist(leader, follower) for follower in followers) >= 5
    assert found["samples_per_second"] > found["goal"]["before"]["samples_per_second"]


FIXED = {"kind": "fixed", "powers": ["0.5 W"], "leader_power": "0.5 W", "uplink_share": 0.6, "speed": "9 m/s"}


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"link.max_power": "0.4 W"}, "power (16) is 0.5 W"),
        ({"link.airframe.max_speed": "5 m/s"}, "speed (17) is 9 m/s"),
        ({"link.limits.total_power": "2 W"}, "total power is 3 W"),
        (
            {"link.limits.total_uplink_bandwidth": "5 MHz", "link.allocation.bandwidths": ["2 MHz"]},
            "total uplink bandwidth is 1e+07 Hz",
        ),
    ],
)
def test_a_fixed_allocation_beyond_the_hardware_is_not_flown(overrides, cause):
    flown = run("swarm", {"link.allocation": FIXED} | overrides)

    assert flown.status == "failed" and cause in flown.error


def test_a_design_foresees_rounds_in_which_some_followers_take_part():
    rounds = 3_000
    job = {"training.participation": 0.45, "rounds": rounds, "evaluate_every": rounds}
    # Computing and the radio then take much of the energy.
    job |= {"link.airframe": {"mass": "10 g", "blade_power": "0 W"}, "link.processor.clock": "30 GHz"}
    job |= {"link.processor.energy_coefficient": 1e-25, "link.allocation": FIXED | {"speed": "1 m/s"}}

    with warnings.catch_warnings():
        warnings.simplefilter("error", airfed.AirfedWarning)
        flown = run("swarm", job)

    found = flown.design
    arrived = [sum(found["samples"][number - 1] for number in row["arrived"]) for row in flown.rows]
    spent = [row["energy_j"] for row in flown.rows]
    assert stats.ttest_1samp(arrived, found["objective"]).pvalue > RARE
    assert stats.ttest_1samp(spent, found["objective"] / found["samples_per_joule"]).pvalue > RARE
    assert stats.binomtest(arrived.count(0), rounds, found["success"]["nobody"]).pvalue > RARE
    assert found["samples_per_second"] == pytest.approx(found["objective"] / 0.1)


def test_a_copy_of_the_papers_swarm_has_its_data():
    assert design(airfed.init("swarm-paper"))["rounds"] == {"theorem": 106, "exact": 27}


def test_the_cycles_of_a_sample_can_be_given():
    found = design(PAIR, FOUR_STEPS_OF_TEN | {"link.processor.cycles_per_sample": 2e6})

    # The leader's averaging takes 31 µs more.
    assert found["compute_time_s"] == pytest.approx(40 * 2e6 / 1e9, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"processor.sample_size": "1 kB"}, "counts only with cycles_per_bit"),
        ({"processor.cycles_per_sample": 1, "processor.cycles_per_bit": 1}, "both set the cycles"),
        ({"antenna.aperture": 2}, "has one port"),
    ],
)
def test_hardware_that_would_not_count_is_refused(changes, cause):
    with pytest.raises(airfed.InputError, match=cause):
        design(PAIR, {f"link.{key}": value for key, value in changes.items()})
