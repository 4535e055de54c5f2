"""Links within links: their randomness, memory, clock and costs."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import ANALOG, RARE, in_rounds, numbers, radio_link, random_updates, run_classes
from torch import nn

from airfed import extend, testing
from airfed.engine import driver
from airfed.links.state import as_arrays
from airfed.schemes.catalogue import LINKS

COSTS = ("energy_j", "channel_uses", "time_s")
WAVES = {"kind": "waves", "doppler": "500 Hz", "ports": 3, "spectrum": "flat"}


def in_two_cells(cell, **options):
    def two_cells(updates, weights, round_):
        half = len(updates) // 2
        total = 0
        for name, rows in (("near", slice(half)), ("far", slice(half, None))):
            share = weights[rows].sum()
            shares, devices = weights[rows] / share, round_.devices[rows]
            total += share * round_.send(name, cell, updates[rows], shares, devices, **options).update
        return total

    return two_cells


def once(link, devices=4, size=640):
    return in_rounds(LINKS.make(link), *random_updates(devices, size))[0]


def test_two_cells_are_exact_at_a_high_power():
    cell = extend.TightScaling(max_power="150 dBm", threshold=1e-9)

    assert once(in_two_cells(cell)).metrics["aggregation_error"] < 1e-10


@pytest.mark.parametrize("kind", [*ANALOG, "non-coherent", "digital"])
def test_the_round_is_charged_for_both_cells(kind):
    metrics = once(in_two_cells(radio_link(kind))).metrics

    alone = once(radio_link(kind), devices=2).metrics
    for name in COSTS:
        assert metrics[name] == pytest.approx(metrics[f"near/{name}"] + metrics[f"far/{name}"], rel=1e-12)
    assert (metrics["channel_uses"], metrics["time_s"]) == (2 * alone["channel_uses"], 2 * alone["time_s"])
    assert metrics["peak_power_w"] == max(metrics["near/peak_power_w"], metrics["far/peak_power_w"])


def test_cells_that_start_together_take_the_time_of_one():
    cell = radio_link("broadband")

    together, in_turn = once(in_two_cells(cell, start=0.0)).metrics, once(in_two_cells(cell)).metrics

    assert together["time_s"] == in_turn["time_s"] / 2 == pytest.approx(10 / 15e3)
    assert (together["energy_j"], together["channel_uses"]) == (in_turn["energy_j"], 1_280)


@given(st.lists(st.tuples(st.sampled_from([None, 0.0, 2.0]), st.integers(0, 4)), min_size=1, max_size=5))
def test_a_round_lasts_until_its_last_cost_ends_and_sums_each_devices_energy(activities):
    def link(updates, weights, round_):
        outer = round_.scope("outer")
        for number, (start, seconds) in enumerate(activities):
            scope = outer.scope(str(number), start=start)
            scope.charge(extend.Cost("compute", np.array([seconds, 0.5]), np.array([1.0, seconds]), 2.0))
        return weights @ updates

    metrics = once(link, devices=2).metrics

    end = 0
    for start, seconds in activities:
        end = max(end, (end if start is None else start) + max(seconds, 0.5))
    assert metrics["time_s"] == end
    assert metrics["energy_j"] == sum(3 + seconds for _, seconds in activities)


def test_a_start_counts_from_the_beginning_of_its_own_scope():
    together = in_two_cells(radio_link("broadband"), start=0.0)

    def link(updates, weights, round_):
        round_.charge(extend.Cost("downlink", seconds=1.0))
        return sum(round_.send(name, together, updates, weights).update for name in "abc")

    assert once(link).metrics["time_s"] == pytest.approx(1 + 3 * 10 / 15e3)


def test_a_cost_tells_each_devices_energy():
    link = radio_link("cotaf", path_loss={"gains": ["0 dB", "-20 dB"]}, channel={"rician_factor": 1e6})

    [delivery] = in_rounds(link, torch.ones(2, 640), torch.ones(2) / 2)

    [cost] = delivery.costs
    assert (cost.cause, cost.devices.tolist(), cost.start) == ("uplink", [0, 1], 0)
    assert float(cost.energy[1] / cost.energy[0]) == pytest.approx(100, rel=1e-2)


def sent_twice(cell, again):
    """Return the gains and the errors of two transmissions by the same devices."""
    gains, errors = [], []

    class Watching(extend.RadioLink):
        def aggregate(self, updates, weights, round_):
            ports = extend.select_ports(self, updates, round_)
            sent = extend.superpose(ports, updates, weights)
            gains.append(ports.true_power if ports.mismatch is None else ports.mismatch)
            delivery = extend.receive(sent, 1.0, divide_by=torch.ones(()))
            errors.append(delivery.update - sent.signal - sent.distortion)
            return delivery

    inner = Watching(max_power="0 dBm", noise_power="30 dBm", **cell)

    def link(updates, weights, round_):
        if again == "directly":
            inner.aggregate(updates, weights, round_)
            return inner.aggregate(updates, weights, round_)
        if again == "other streams":
            inner.aggregate(updates, weights, round_)
            return inner.aggregate(
                updates, weights, dataclasses.replace(round_, streams=round_.streams.at("2"))
            )
        round_.send("first", inner, updates, weights)
        return round_.send(
            "second", inner, updates, weights, receiver="other" if again == "elsewhere" else None
        )

    delivery = once(link, devices=2, size=2_560)
    assert delivery.metrics["channel_uses"] == 2 * 2_560
    return gains, errors


@pytest.mark.parametrize("again", ["directly", "other streams", "by name"])
@pytest.mark.parametrize(
    ("cell", "is_same"),
    [
        ({}, False),
        ({"coherence": "round", "channel": {"ports": 3}}, True),
        ({"coherence": "run"}, True),
        ({"coherence": "round", "channel": WAVES}, True),
        ({"channel": WAVES}, False),
        ({"channel": WAVES | {"doppler": "0 Hz"}}, True),
        ({"coherence": "round", "knowledge": 0.8}, True),
        ({"coherence": "round", "phase_error": "10 deg"}, False),
        ({"phase_error": "10 deg", "phase_coherence": "round", "timing_error": "1 us"}, True),
        ({"coherence": "round", "channel": {"spectrum": "flat"}, "surface": {"elements": 2}}, True),
    ],
)
def test_a_second_transmission_sees_the_channel_that_the_coherence_says_and_fresh_noise(cell, is_same, again):
    (first, second), errors = sent_twice(cell, again)

    assert torch.allclose(first, second, rtol=1e-4) == is_same
    assert stats.pearsonr(*errors).pvalue > RARE


@pytest.mark.parametrize("cell", [{}, {"coherence": "round"}, {"coherence": "run"}])
def test_another_receiver_has_independent_fading(cell):
    gains, _ = sent_twice(cell, "elsewhere")

    first, second = (one[:, :64].flatten() for one in gains)
    assert stats.spearmanr(first, second).pvalue > RARE


@pytest.mark.parametrize("rule", ["strongest", "sticky"])
def test_choosing_ports_costs_nothing_and_changes_nothing(rule):
    class Looking(extend.TightScaling):
        def aggregate(self, updates, weights, round_):
            for _ in range(3):
                extend.select_ports(self, updates, round_)
            assert round_.elapsed == 0 and not round_.costs
            return super().aggregate(updates, weights, round_)

    updates, weights = random_updates(3, 640)
    looked, plain = (
        in_rounds(radio_link(kind, channel=WAVES, port_rule=rule), updates, weights.float(), rounds=3)[-1]
        for kind in (Looking, "tight-scaling")
    )

    assert looked.update.equal(plain.update)
    assert looked.metrics["port_switches"] == plain.metrics["port_switches"] > 0


def test_a_links_own_noise_is_not_that_of_a_radio_within_it():
    own = []

    def link(updates, weights, round_):
        own.append(round_.streams.generator("noise").standard_normal(updates.shape[1]))
        return radio_link("broadband", noise_power="30 dBm").aggregate(updates, weights, round_)

    assert stats.pearsonr(once(link, size=4_000).update, own[0]).pvalue > RARE


def test_a_link_and_its_uplink_draw_apart_but_a_downlink_leaves_the_channel_as_it_is():
    draws = []

    def inner(updates, weights, round_):
        draws.append(round_.streams.generator("dither").random())
        return radio_link("broadband").aggregate(updates, weights, round_)

    def outer(updates, weights, round_):
        draws.append(round_.streams.generator("dither").random())
        round_.charge(extend.Cost("downlink", channel_uses=10))
        return round_.send("uplink", inner, updates, weights)

    nested, alone = once(outer), once({"kind": "broadband", "max_power": "0 dBm"})

    assert draws[0] != draws[1]
    torch.testing.assert_close(nested.update, alone.update)


def test_the_error_counts_what_a_link_changes_in_place():
    def clipping(updates, weights, round_):
        return round_.send("cell", radio_link("broadband"), updates.clamp_(-1e-6, 1e-6), weights)

    assert once(clipping).metrics["aggregation_error"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("is_sent", [True, False])
def test_a_channel_file_within_a_link_is_scaled_by_the_experiments_devices(is_sent):
    np.save("h.npy", np.array([[1] * 4 + [30] * 4], complex))
    cell = radio_link("cotaf", channel={"kind": "file", "path": "h.npy", "axes": ["snapshot", "device"]})

    def link(updates, weights, round_):
        return (
            round_.send("uplink", cell, updates, weights)
            if is_sent
            else cell.aggregate(updates, weights, round_)
        )

    nested, alone = (run_classes({"link": one, "rounds": 1}).runs[0].rows[0] for one in (link, cell))

    assert nested["noise_variance"] == pytest.approx(alone["noise_variance"])


def test_a_changed_channel_file_within_a_link_gives_a_new_run():
    file = {"kind": "file", "path": "h.npy", "axes": ["snapshot"], "normalise": False}

    def link(updates, weights, round_):
        return round_.send("cell", extend.Cotaf(max_power="0 dBm", channel=file), updates, weights)

    def folder_for(gain):
        np.save("h.npy", np.full(1, gain, complex))
        # It reads the file into the cache.
        extend.Cotaf(max_power="0 dBm", channel=file)
        return run_classes({"link": link, "rounds": 1}).runs[0].folder

    assert folder_for(1) != folder_for(2)


def test_a_scope_hands_the_mask_on_to_a_link_within_it():
    cell = radio_link("digital")

    def scoped(updates, weights, round_):
        return round_.scope("group").send("cell", cell, updates, weights)

    def narrower(updates, weights, round_):
        return round_.send("cell", cell, updates[:, :10], weights).update.repeat(64)

    top = {"sparsify": {"kind": "top-k", "share": 0.1}}
    alone = once({"kind": "digital", "max_power": "0 dBm"} | top)

    assert once({"kind": scoped} | top).metrics["channel_uses"] == alone.metrics["channel_uses"] < 4 * 640
    assert "no mask" in once({"kind": narrower} | top).notes[0]


def test_a_link_with_a_state_for_each_column_is_told_that_they_change():
    def remembering(updates, weights, round_):
        round_.state.table("last").write(round_.devices, updates)
        return weights @ updates

    assert "round_.mask" in once({"kind": remembering, "sparsify": {"kind": "random", "share": 0.5}}).notes[0]


def test_groups_that_share_a_branch_keep_the_residuals_of_devices_that_move():
    cell = extend.Ideal(sparsify={"kind": "top-k", "share": 0.1})

    def rotating(updates, weights, round_):
        total, shared = 0, round_.state.at("groups")
        for row, device in enumerate(round_.devices):
            name = f"group-{(device + round_.index) % 4}"
            total += (
                weights[row]
                * round_.send(name, cell, updates[[row]], torch.ones(1), [device], state=shared).update
            )
        return total

    grouped, plain = (
        in_rounds(LINKS.make(one), *random_updates(4, 50), rounds=3)[-1] for one in (rotating, cell)
    )

    torch.testing.assert_close(grouped.update, plain.update)


def test_a_scheme_that_sends_over_others_keeps_its_round_time():
    class Around(extend.RadioLink):
        def aggregate(self, updates, weights, round_):
            return in_two_cells(radio_link("cotaf"))(updates, weights, round_)

    metrics = once({"kind": Around, "max_power": "0 dBm", "round_time": "1 s"}).metrics

    assert (metrics["time_s"], metrics["uplink_time_s"]) == (1, pytest.approx(20 / 15e3))


def test_a_scheme_within_a_link_is_held_to_its_kind_of_power_limit():
    loud = {"max_power": "-20 dBm", "subcarriers": 4}

    def wrapped(updates, weights, round_):
        return round_.send("uplink", extend.Broadband(**loud), updates, weights)

    cases = {"peak": {"link": {"kind": "tight-scaling"} | loud}, "average": {"link": wrapped}}

    results = run_classes({"link": "ideal", "cases": cases, "sweep.seed": [0, 1], "rounds": 2})

    assert "kind of power limit" in results.compare(baseline="peak")["not_compared"].iloc[-1]


def test_each_name_has_its_own_memory_masks_and_lots():
    def counting(updates, weights, round_):
        calls = round_.memory.get("calls", 0) + round_.devices[0] + 1
        return extend.Delivery(
            weights @ updates, np.ones(len(updates), bool), {"calls": calls}, {"calls": calls}
        )

    updates, weights = random_updates(40, 100)
    cell = extend.Ideal(scheduling={"kind": "random", "count": 10}, sparsify={"kind": "random", "share": 0.5})

    def twice(updates, weights, round_):
        first, second = (round_.send(name, cell, updates, weights) for name in "ab")
        assert (first.arrived != second.arrived).any() and not (first.update != 0).equal(second.update != 0)
        return first

    last = in_rounds(LINKS.make(in_two_cells(counting)), updates, weights, rounds=3)[-1]

    assert (last.metrics["near/calls"], last.metrics["far/calls"]) == (3, 63)
    assert len(in_rounds(LINKS.make(twice), updates, weights)[0].metrics["b/scheduled"]) == 10


STATEFUL = {
    "max_power": "-20 dBm",
    "subcarriers": 4,
    "channel": WAVES,
    "port_rule": "sticky",
    "scheduling": {"kind": "best", "count": 1, "by": "age"},
    "sparsify": {"kind": "random", "share": 0.5},
}


def test_the_state_is_one_tree_with_a_branch_for_each_name():
    state = extend.State()

    in_rounds(LINKS.make(in_two_cells(extend.ErrorFeedback(**STATEFUL))), *random_updates(4, 40), state=state)

    kept = ["sparsify-residuals", "last-scheduled", "port-rule", "last-ports", "memory/residuals"]
    expected = {"run-clock", *(f"uplink/{cell}/{name}" for cell in ("near", "far") for name in kept)}
    assert {path.partition("#")[0] for path in as_arrays(state)} == expected


def test_nested_links_resume_to_the_same_bits(monkeypatch):
    link = in_two_cells(in_two_cells(extend.ErrorFeedback(**STATEFUL)))
    changes = {"link": link, "data.devices": 8, "training.server": "adam"}
    [whole] = run_classes(changes, "whole").runs
    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    run_classes(changes | {"rounds": 3})

    [resumed] = run_classes(changes).runs

    assert whole.status == "completed" and numbers(resumed) == numbers(whole)
    assert "far/near/port_switches" in whole.rows[0]


@pytest.mark.parametrize("sparsify", [{"kind": "random", "share": 0.6}, {"kind": "top-k", "share": 0.6}])
def test_masks_within_masks_lose_nothing(sparsify):
    inner = {"sparsify": {"kind": "random", "share": 0.5}}
    link = LINKS.make({"kind": in_two_cells(extend.Ideal(**inner)), "sparsify": sparsify})
    updates, weights = random_updates(4, 50)
    state = extend.State()

    deliveries = in_rounds(link, updates, weights, rounds=4, state=state)

    def kept(branch, devices):
        return branch["sparsify-residuals"].read(np.array(devices), torch.zeros(50))

    uplink = state["uplink"]
    waiting = kept(uplink, range(4)) + torch.cat([kept(uplink["near"], [0, 1]), kept(uplink["far"], [2, 3])])
    total = sum(one.update for one in deliveries) + weights.float() @ waiting
    torch.testing.assert_close(total, 4 * weights.float() @ updates)


def test_the_buffers_of_devices_in_cells_are_charged():
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))
    cell = extend.OverTheAir(max_power="-20 dBm", subcarriers=4)

    flat, nested = (
        run_classes({"model": model, "link": link}).runs[0] for link in (cell, in_two_cells(cell))
    )

    assert nested.rows[0]["buffer_uses"] == flat.rows[0]["buffer_uses"] > 0


def stating(**metrics):
    def link(updates, weights, round_):
        update = round_.send("cell", radio_link("broadband"), updates, weights).update
        return extend.Delivery(update, np.ones(len(updates), bool), metrics)

    return once(link)


def test_a_link_may_state_more_than_it_charged_but_not_less():
    more, less = stating(energy_j=1.0, channel_uses=700), stating(channel_uses=600)

    assert (more.metrics["energy_j"], more.metrics["channel_uses"], more.notes) == (pytest.approx(1), 700, ())
    assert less.metrics["channel_uses"] == 640 and "state less channel_uses" in less.notes[0]


def test_a_delivery_from_a_round_of_the_links_own_making_is_charged():
    def link(updates, weights, round_):
        own = extend.Round(round_.index, round_.streams.at("cell"), round_.devices)
        return radio_link("broadband").aggregate(updates, weights, own)

    assert once(link).metrics["channel_uses"] == 640


def test_a_scheme_with_physics_of_its_own_holds_the_band_so_that_its_channel_moves():
    class Own(extend.RadioLink):
        def aggregate(self, updates, weights, round_):
            round_.charge(extend.Cost("compute", seconds=1.0))
            return weights @ (updates * extend.select_ports(self, updates, round_).power)

    first, second = in_rounds(radio_link(Own, channel=WAVES), *random_updates(2, 640), rounds=2)

    assert first.metrics["time_s"] == pytest.approx(1 + 10 / 15e3) and "energy_j" not in first.metrics
    assert not first.update.allclose(second.update)


@pytest.mark.parametrize("around", [{}, {"sparsify": {"kind": "random", "share": 0.5}}])
@pytest.mark.parametrize("link", [{"kind": "ideal"}, {"kind": "digital", "max_power": "0 dBm", "bits": 2}])
def test_the_rows_are_those_that_arrived_and_their_mean_is_the_update(link, around):
    if link["kind"] == "digital":
        link = link | {"path_loss": {"gains": ["0 dB", "-40 dB", "0 dB", "0 dB"]}}
    updates, weights = random_updates(4, 640)
    scheduling = {"scheduling": {"kind": "round-robin", "count": 3}}

    [delivery] = in_rounds(LINKS.make(link | around | scheduling), updates, weights)

    assert delivery.arrived.tolist() == [True, link["kind"] == "ideal", True, False]
    shares = weights[delivery.arrived] / weights[delivery.arrived].sum()
    torch.testing.assert_close(shares.float() @ delivery.rows, delivery.update)


@pytest.mark.parametrize("kind", [*ANALOG, "non-coherent"])
def test_an_analog_link_has_no_rows(kind):
    assert once(radio_link(kind)).rows is None


def test_the_checks_call_a_link_within_a_link_as_a_run_does():
    def again(updates, weights, round_):
        return round_.send("uplink", extend.ErrorFeedback(**STATEFUL), updates, weights)

    testing.check_link(again)
    plain = once({"kind": "error-feedback"} | STATEFUL).metrics
    nested = once(again).metrics
    assert nested.keys() == {*plain, "max_power_w"} and nested["snr_db"] == pytest.approx(
        plain["snr_db"], rel=1e-5
    )


def test_the_check_takes_noise_on_zero_updates_but_no_loud_radio_within_a_link():
    def private(updates, weights, round_):
        return weights @ updates + torch.as_tensor(round_.streams.generator().normal(size=updates.shape[1]))

    def loud(updates, weights, round_):
        sent = extend.superpose(extend.select_ports(radio_link("cotaf"), updates, round_), updates, weights)
        return extend.receive(sent, extend.tight_scaling(sent) / 100)

    testing.check_link(private)
    with pytest.raises(AssertionError, match="over twice"):
        testing.check_link(loud)


def sending(*arguments, **options):
    return lambda updates, weights, round_: round_.send(*arguments, updates, weights, **options)


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        (sending("cell", extend.Ideal(), devices=[0, 1]), "4 weights and 2 devices"),
        (sending("cell", extend.Ideal(), devices=[0, 1, 1, 2]), "distinct ids"),
        (sending("cell", extend.Ideal(), devices=np.ones(4, bool)), "distinct ids"),
        (sending("cell", extend.Ideal(), start=-1.0), "seconds into this scope"),
        (lambda u, w, round_: round_.send("a", extend.Ideal(), u[:2], w[:2], [0, 1]), "sum to 0.5"),
        (sending("cell", extend.SwarmLink()), "needs a design first"),
        (lambda u, w, round_: round_.charge(extend.Cost("compute", seconds="5 ms")), "plain numbers"),
        (lambda u, w, round_: round_.charge(extend.Cost("compute", energy=-np.ones(4))), "negative energy"),
        (lambda u, w, round_: round_.state.update(memory=1) or w @ u, "already names"),
        (sending("cell", "ideal"), "needs a link that is built"),
        (sending("cell", extend.Ideal), "needs a link that is built"),
        (sending(0, extend.Ideal()), "needs a name"),
        (lambda u, w, round_: [round_.send("a", extend.Ideal(), u, w) for _ in "12"], "its own name"),
        (lambda u, w, round_: round_.record(energy_j=1.0), "Use round_.charge"),
        (lambda u, w, round_: round_.charge(extend.Cost("compute", energy=1.0)), "for each of the 4 devices"),
        (lambda u, w, round_: round_.charge(extend.Cost("compute", seconds=-1.0)), "negative"),
        (in_two_cells(extend.Cotaf(max_power="0 dBm", path_loss={"gains": ["0 dB"] * 2})), "list all"),
        (in_two_cells(extend.Cotaf(max_power="0 dBm", round_time="0.1 ms")), "round_time"),
        (
            {"kind": in_two_cells(radio_link("cotaf")), "sparsify": {"kind": "top-k", "share": 0.5}},
            "same ones",
        ),
    ],
)
def test_a_wrong_call_fails_its_run_with_the_cause(link, cause):
    [run] = run_classes({"link": link}).runs

    assert run.status == "failed" and cause in run.error


def test_a_link_within_a_link_is_checked_when_it_is_built():
    with pytest.raises(ValueError, match="cannot tell of later symbols"):
        extend.Broadband(max_power="0 dBm", sounding={"every": 2})


def test_a_scheme_cannot_take_the_name_of_its_radio():
    with pytest.raises(TypeError, match="radio is a setting"):

        class Mine(extend.RadioLink):
            radio: int = 1


def test_the_report_takes_the_metrics_of_cells():
    results = run_classes({"link": in_two_cells(radio_link("broadband"))})

    assert {"near/energy_j", "total_energy_j"} <= set(results.metrics())
    assert results.plot("near/aggregation_error").axes[0].lines
