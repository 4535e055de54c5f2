"""Computing, deadlines and batteries, and the accounts that all links share."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import RARE, SMALL, Steady, interrupted, numbers, run_small, unstored

import airfed
from airfed import InputError, allocation, extend
from airfed.links.accounts import ENERGY_PARTS, TIME_PARTS
from airfed.schemes.catalogue import LINKS

CLOCKS = np.array([1e9, 2e9, 0.5e9, 4e9])
PROCESSOR = {"clock": [f"{clock} Hz" for clock in CLOCKS], "cycles_per_sample": 1e7}
CYCLES = 100 * 1e7
"""Each of the four devices holds 100 samples, and so takes 1, 0.5, 2 and 0.25 s."""
JOULES = 1e-28 * CYCLES * CLOCKS**2


def rows_of(changes):
    return [done.metrics for done in unstored(SMALL, changes)]


def run_one(changes):
    [run] = run_small({"link.processor": PROCESSOR} | changes).runs
    assert run.status != "failed", run.error
    return run


def test_an_analog_round_waits_for_its_slowest_device_and_learns_the_same():
    [plain], timed = run_small().runs, run_one({})
    row, airtime = timed.rows[0], plain.rows[0]["time_s"]

    assert numbers(timed)[2] == numbers(plain)[2] and plain.rows[0]["compute_time_s"] == 0
    assert (row["compute_time_s"], row["uplink_time_s"], row["time_s"]) == pytest.approx(
        (2, airtime, 2 + airtime)
    )
    assert row["compute_energy_j"] == pytest.approx(JOULES.sum())
    assert row["radio_energy_j"] == pytest.approx(plain.rows[0]["energy_j"])


def test_the_cycles_follow_from_the_model_the_samples_and_each_training():
    def twice(received, cohort, round_):
        return cohort.train(received + cohort.train(received))

    changes = {"link": {"kind": "ideal", "processor": {"clock": "1 kHz"}}, "training.batch_size": 10}
    changes |= {"training.local_steps": [1, 3, 2, 1]}

    [once], [again] = (
        rows_of(changes | {"rounds": 1, "training.algorithm": one}) for one in ("fedavg", twice)
    )

    # Two features take four operations each.
    assert (once["time_s"], again["time_s"]) == pytest.approx((8 * 30 / 1e3, 8 * 60 / 1e3))
    assert once["energy_j"] == pytest.approx(1e-28 * 8 * 70 * 1e6, abs=0, rel=1e-9)


def test_a_range_of_clocks_is_drawn_once_and_is_not_the_list_of_its_ends():
    ends = ["1 GHz", "2 GHz"]
    ranged, listed = (
        LINKS.make({"kind": "ideal", "processor": {"clock": clock}})
        for clock in (dict(zip(("from", "to"), ends, strict=True)), ends)
    )

    clocks = ranged.processor.clocks(5_000, seed=0)

    assert stats.kstest(clocks, stats.uniform(1e9, 1e9).cdf).pvalue > RARE
    assert (ranged.processor.clocks(3, 0) == clocks[:3]).all() and ranged.identity() != listed.identity()


def test_stragglers_add_the_largest_of_their_exponential_delays_and_no_energy():
    processor = {"cycles_per_sample": 1e7, "stragglers": {"delay": "2 s", "share": 0.3}}

    rows = rows_of({"rounds": 1_500, "link": {"kind": "ideal", "processor": processor}})

    delays = np.array([row["time_s"] - 1 for row in rows])
    counts, _ = np.histogram(delays, [-1, 1e-9, 1, 3, np.inf])
    chances = np.diff([0, *(1 - 0.3 * np.exp(-np.array([0, 1, 3]) / 2)) ** 4, 1])
    assert stats.chisquare(counts, 1_500 * chances).pvalue > RARE
    assert [row["energy_j"] for row in rows] == pytest.approx([0.4] * 1_500)


def test_stragglers_of_ones_own_delay_a_round():
    processor = PROCESSOR | {"stragglers": lambda count, generator: np.arange(count)}

    assert run_one({"link.processor": processor}).rows[0]["compute_time_s"] == pytest.approx(4)


@pytest.mark.parametrize("link", ["ideal", "digital", "tight-scaling"])
def test_a_late_device_is_left_out_and_pays_until_the_deadline(link):
    def without_the_third(contenders):
        return contenders.devices != 2

    late, scheduled = (
        run_one({"link.kind": link, key: value})
        for key, value in (("link.deadline", "1.2 s"), ("link.scheduling", without_the_third))
    )

    assert numbers(late)[2] == numbers(scheduled)[2]
    assert (late.rows[0]["late"], late.rows[0]["compute_time_s"]) == (1, pytest.approx(1.2))
    assert late.rows[0]["compute_energy_j"] == pytest.approx(JOULES @ [1, 1, 0.6, 1])


def test_scaffold_counts_only_the_controls_of_those_in_time():
    run = run_one(
        {
            "link.deadline": "1.2 s",
            "training.algorithm": "scaffold",
            "link.max_power": "1e9 W",
            "link.threshold": 1e-9,
        }
    )

    assert run.rows[-1]["algorithm/control_drift"] < 1e-2


OFDMA = {"link.kind": "ofdma", "link.channel": Steady, "link.subcarrier_spacing": "10 Hz", "link.bits": 32}


def test_under_ofdma_each_device_sends_as_soon_as_it_has_computed():
    plan = allocation.shortest_round(1, 1e-3, 96, CYCLES / CLOCKS, 20, 1e-9)

    row = run_one(OFDMA | {"link.circuit_power": "1 mW", "link.amplifier_efficiency": 0.25}).rows[0]

    assert (row["time_s"], row["compute_time_s"]) == pytest.approx((plan.seconds, 2))
    assert row["radio_energy_j"] == pytest.approx((4e-3 + 1e-3) * plan.sending.sum())
    assert row["compute_energy_j"] == pytest.approx(JOULES.sum())


def test_the_least_energy_slows_the_clocks():
    plan = allocation.least_energy(1, 1e-3, 96, CYCLES, CLOCKS, 20, 1e-9, 0.01)

    row = run_one(OFDMA | {"link.allocation": {"kind": "least-energy", "time_price": "10 mW"}}).rows[0]

    assert (row["time_s"], row["energy_j"]) == pytest.approx((plan.seconds, plan.joules))
    assert row["compute_energy_j"] < JOULES.sum() / 20


def test_nobody_waits_for_a_device_that_the_allocation_leaves_out():
    row = run_one(OFDMA | {"link.allocation": lambda demand: 10.0 * (demand.computing < 0.6)}).rows[0]

    assert row["arrivals"] == 2 and row["time_s"] == pytest.approx(0.5 + 9.6 / np.log2(1 + 1e5))
    assert row["compute_energy_j"] == pytest.approx(JOULES @ [1, 1, row["time_s"] / 2, 1])


@pytest.mark.parametrize(("kind", "turns"), [("tight-scaling", 1), ("digital", 4)])
def test_amplifiers_and_circuits_draw_beside_what_is_radiated(kind, turns):
    changes = {"link.kind": kind, "link.subcarriers": 64, "rounds": 1}

    [plain], [lossy] = (
        rows_of(changes),
        rows_of(changes | {"link.amplifier_efficiency": 0.2, "link.circuit_power": "3 mW"}),
    )

    assert lossy["energy_j"] == pytest.approx(5 * plain["energy_j"] + 3e-3 * 4 * plain["time_s"] / turns)


def test_a_battery_ends_a_devices_part_and_the_last_one_the_run():
    """The devices' rounds take 0.1, 0.4, 0.025 and 1.6 J."""
    run = run_one({"link.kind": "ideal", "link.battery": "0.85 J", "rounds": 50})

    assert (run.status, run.rounds) == ("exhausted", 34)
    assert [row["energy_j"] for row in run.rows] == pytest.approx([0.525] * 2 + [0.125] * 6 + [0.025] * 26)
    assert [run.rows[index]["devices_left"] for index in (0, 1, 7, 33)] == [3, 2, 1, 0]
    assert min(row["battery_j"] for row in run.rows) > -1e-12 and not run.notes


def test_under_ofdma_a_tighter_deadline_never_makes_a_round_longer():
    """The slowest device misses the first by its 2 s of computing, and the second by its packet."""
    tight, loose = (run_one(OFDMA | {"link.deadline": deadline}).rows[0] for deadline in ("1.9 s", "2.1 s"))

    assert tight["arrivals"] == loose["arrivals"] == 3 and tight["time_s"] < 1.9
    assert [tight[key] for key in ("time_s", "energy_j")] == pytest.approx(
        [loose["time_s"], loose["energy_j"]]
    )


@pytest.mark.parametrize(
    "link",
    [
        {"kind": "ofdma"},
        {"kind": "ofdma", "allocation": "least-energy"},
        {"kind": "digital", "airtime": "needed"},
    ],
)
@pytest.mark.parametrize("participation", [1, 0.25])
def test_a_packet_never_overdraws_a_battery(link, participation):
    link = link | {
        "max_power": "0.1 W",
        "noise_power": "1 mW",
        "subcarriers": 1,
        "subcarrier_spacing": "20 Hz",
    }
    changes = {f"link.{key}": value for key, value in link.items()} | {"link.coherence": "round"}

    run = run_one(changes | {"link.battery": "0.5 J", "training.participation": participation, "rounds": 200})

    assert run.status == "exhausted" and not run.notes and min(row["battery_j"] for row in run.rows) > -1e-9
    assert sum(row["energy_j"] for row in run.rows) <= 4 * 0.5


def test_buffers_travel_in_an_ofdma_packet_and_down_too():
    def normed():
        return torch.nn.Sequential(torch.nn.BatchNorm1d(2, affine=False), torch.nn.Linear(2, 1))

    changes = OFDMA | {"link.downlink": {"kind": "digital", "max_power": "1 W", "bits": 32}, "rounds": 1}

    [plain], [with_buffers] = (rows_of(changes | {"model": model}) for model in ("linear", normed))

    # Three parameters, and four statistics.
    assert with_buffers["downlink_time_s"] == pytest.approx(7 / 3 * plain["downlink_time_s"])
    assert with_buffers["uplink_time_s"] == pytest.approx(7 / 3 * plain["uplink_time_s"])


def test_a_round_time_need_not_hold_the_buffers_in_turns_under_ofdma():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2, affine=False), torch.nn.Linear(2, 1))
    # At a low SNR, four devices side by side are nearly four times as fast as in turns.
    changes = {"model": model, "link": {"kind": "ofdma", "max_power": "-70 dBm"}, "rounds": 1}
    [free] = rows_of(changes)
    seconds = 1.1 * free["time_s"]

    [timed] = run_small(changes | {"link.round_time": f"{seconds} s"}).runs

    assert timed.rows[0]["time_s"] == pytest.approx(seconds)


def test_the_participants_are_drawn_among_those_with_a_battery():
    run = run_one({"link.battery": "0.21 J", "training.participation": 0.25, "rounds": 50})

    assert (run.status, run.rounds) == ("exhausted", 2 + 8)


CELL = {
    "rounds": 6,
    "link.processor": PROCESSOR | {"stragglers": {"delay": "0.3 s"}},
    "link.deadline": "1.5 s",
    "link.battery": "1 J",
    "link.channel": {"kind": "waves", "paths": 4},
}


@pytest.mark.parametrize(("kind", "downlink"), [("ofdma", "analog"), ("error-feedback", "digital")])
def test_a_run_with_all_of_it_resumes_to_the_same_bits(kind, downlink):
    changes = CELL | {"link.kind": kind, "link.downlink": {"kind": downlink, "max_power": "1 W"}}
    interrupted(changes)

    [resumed], [whole] = run_small(changes).runs, run_small(changes, "whole").runs

    assert numbers(resumed) == numbers(whole) and whole.rounds == 6


def in_groups(parts, model, round_):
    devices = parts.participants(round_)
    received = parts.broadcast(model, devices, round_)
    messages = torch.cat(
        [parts.train(received[rows], devices[rows], round_) for rows in (slice(2), slice(2, 4))]
    )
    return parts.step(model, parts.upload(messages, devices, round_), devices, round_)


@pytest.mark.parametrize("changes", [{}, OFDMA, {"link.deadline": "1.2 s"}])
def test_groups_of_one_receiver_compute_side_by_side(changes):
    star, grouped = (run_one(changes | {"network": network}).rows[0] for network in ("star", in_groups))

    assert [grouped[key] for key in ("time_s", "energy_j")] == pytest.approx(
        [star["time_s"], star["energy_j"]]
    )


def own_link(updates, weights, round_):
    round_.charge(extend.Cost("encryption", seconds=0.1, energy=np.full(len(updates), 0.2)))
    return round_.send("inner", extend.Digital(max_power="0 dBm", circuit_power="1 mW"), updates, weights)


@st.composite
def hardware(draw, kind):
    def maybe(value):
        return draw(st.sampled_from([{}, value]))

    clock = draw(st.sampled_from(["1 GHz", PROCESSOR["clock"], {"from": "0.5 GHz", "to": "2 GHz"}]))
    processor = {"clock": clock, "cycles_per_sample": 1e7}
    timed = {"deadline": "2.5 s", "processor": processor | maybe({"stragglers": {"delay": "1 s"}})}
    processor |= maybe({"takes_time": False})
    link = {"kind": kind} | draw(st.sampled_from([{}, {"processor": processor}, timed]))
    if kind in ("ideal", own_link):
        return link | {"processor": link.get("processor", processor)}
    link |= maybe({"circuit_power": "2 mW", "amplifier_efficiency": 0.4}) | maybe({"round_time": "9 s"})
    if kind == "swarm":
        return link | {"allocation": "even-split"}
    link |= {"max_power": "0 dBm", "subcarriers": 2} | maybe({"scheduling": {"kind": "random", "count": 2}})
    link |= maybe({"downlink": {"kind": draw(st.sampled_from(["analog", "digital"])), "max_power": "1 W"}})
    if kind == "ofdma":
        link["allocation"] = draw(st.sampled_from(["shortest-round", "equal", "least-energy"]))
    return link | maybe({"battery": "100 J"})


@pytest.mark.parametrize("kind", [*LINKS.classes, own_link])
@settings(max_examples=8)
@given(data=st.data())
def test_a_rounds_time_and_energy_are_the_sums_of_their_parts(kind, data):
    link = data.draw(hardware(kind))
    changes = {"link": {}, "rounds": 3, "seed": data.draw(st.integers(0, 99))}
    changes |= {"training.participation": data.draw(st.sampled_from([1, 0.5]))}

    for row in rows_of(changes | {f"link.{key}": value for key, value in link.items()}):
        for whole, parts in (("time_s", TIME_PARTS), ("energy_j", ENERGY_PARTS)):
            assert sum(row.get(part, 0) for part in parts) == pytest.approx(row[whole], rel=1e-9, abs=0)
            assert min(row.get(part, 0) for part in parts) >= 0
        assert ("idle_time_s" in row) == ("round_time" in link and kind != "swarm")
        assert (row["compute_energy_j"] > 0) == ("processor" in link or kind == "swarm")
        assert (row["downlink_time_s"] > 0) == ("downlink" in link or kind == "swarm")
        assert "round_time" not in link or row["time_s"] == pytest.approx(9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"link.deadline": "0.2 s"},
            "link.deadline = 0.2 s is met by no device: the fastest computes for 0.25 s",
        ),
        (OFDMA | {"link.deadline": "0.3 s"}, "met by no device: even with the whole band"),
        ({"link.battery": "10 mJ"}, "link.battery = 0.01 J lasts no device for one round"),
        ({"link.round_time": "1 s"}, "link.round_time = 1 s is shorter than the 2.0"),
        (OFDMA | {"link.round_time": "1 s"}, "link.round_time = 1 s is shorter than the 2.1"),
        ({"link.round_time": "9 s", "link.processor.stragglers.delay": "1 s"}, "Add link.deadline"),
        (OFDMA | {"link.battery": "10 mJ"}, "lasts no device for one round"),
        (OFDMA | {"link.allocation": {"kind": "least-energy", "min_clock": "1 GHz"}}, "min_clock lies above"),
        ({"link.bandwidth": "1 MHz"}, "is subcarriers × subcarrier_spacing"),
        ({"link.processor.clock": ["1 GHz"] * 3}, "link.processor.clock has 3 entries for 4 devices"),
        ({"link.processor.clock": {"from": "2 GHz", "to": "1 GHz"}}, "must rise"),
        ({"link.processor.clock": {"min": "1 GHz"}}, "must be a range such as"),
        ({"link.processor.clock": 2e9}, "needs a unit"),
        ({"link.processor.stragglers.share": 0.1}, "stragglers.delay is missing"),
        ({"link.processor": "none", "link.deadline": "1 s"}, "link.deadline has no effect"),
        ({"link.processor.takes_time": False, "link.deadline": "1 s"}, "link.deadline has no effect"),
        (
            {"link.kind": "ideal", "link.processor": "none", "link.battery": "1 J"},
            "link.battery has no effect",
        ),
    ],
)
def test_an_impossible_budget_is_refused_before_the_run(changes, message):
    with pytest.raises(InputError, match=message):
        run_small({"link.processor": PROCESSOR} | changes)


def test_a_battery_that_the_radio_empties_in_the_first_round_gives_no_result():
    [run] = run_small({"link.kind": "digital", "link.battery": "1e-12 J"}).runs

    assert run.status == "failed" and "lasts no device for one round" in run.error


@pytest.mark.parametrize(
    ("kind", "scheduling"),
    list(itertools.product(["ofdma", "cotaf"], ["all", {"kind": "random", "count": 2}])),
)
def test_rounds_in_which_all_are_late_cost_the_deadline_and_are_told(kind, scheduling):
    processor = PROCESSOR | {"stragglers": {"delay": "1e6 s"}}

    run = run_one(
        {
            "link.kind": kind,
            "link.scheduling": scheduling,
            "link.processor": processor,
            "link.deadline": "3 s",
        }
    )

    assert len({row["loss"] for row in run.rows}) == 1 and run.rows[0]["compute_time_s"] == 3
    assert [note[:40] for note in run.notes] == ["In some rounds no device met link.deadli"]


def test_hardware_on_a_link_within_a_link_is_refused():
    def outer(updates, weights, round_):
        return round_.send("inner", extend.Ideal(processor={}), updates, weights)

    [run] = run_small({"link": outer}).runs

    assert 'The link of "inner" has a processor' in run.error


def test_those_that_send_alone_refuse_or_leave_out_the_rest_of_a_round():
    flower = pytest.importorskip("airfed.flower")
    from flwr.serverapp.strategy import FedAvg

    cell = {"link.path_loss": {"disc": {"radius": "200 m"}, "shadowing": "8 dB"}}
    timed = cell | {"link.processor": PROCESSOR, "link.deadline": "1.2 s"}

    plain, with_clock = (airfed.measure_link(SMALL, changes, symbols=40) for changes in (cell, timed))

    assert with_clock["aggregation_error"].tolist() == plain["aggregation_error"].tolist()
    with pytest.raises(InputError, match="this channel moves on meanwhile"):
        airfed.trace(SMALL, timed | {"link.channel": "waves"})
    with pytest.raises(InputError, match=r"link\.processor has no effect here"):
        flower.OverLink(FedAvg(), {"kind": "ideal", "processor": {}})
