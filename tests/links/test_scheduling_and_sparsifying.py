"""Scheduling and sparsification, around built-in links and the user's own."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import ANALOG, CLASSES, RARE, in_rounds, radio_link, random_updates, rows_in, run_classes

import airfed
from airfed import extend, testing
from airfed.schemes.catalogue import LINKS

RADIOS = [*ANALOG, "non-coherent", "digital"]
DISTANCES = {"distances": ["3 m", "1 m", "4 m", "2 m", "5 m"], "reference_gain": "0 dB"}


def halved(updates, weights, round_, factor=0.5):
    return factor * weights @ updates


class Mine(extend.TightScaling):
    pass


def scheduled(link, rounds=1, updates=None):
    default, weights = random_updates(5, 40)
    deliveries = in_rounds(link, default if updates is None else updates, weights, rounds=rounds)
    assert all(np.flatnonzero(one.arrived).tolist() == one.metrics["scheduled"] for one in deliveries)
    return [one.metrics["scheduled"] for one in deliveries]


@pytest.mark.parametrize("kind", [*RADIOS, Mine])
def test_the_chosen_send_as_if_alone_and_the_others_spend_nothing(kind):
    updates, weights = random_updates(5, 200)
    link = radio_link(kind, path_loss=DISTANCES, scheduling={"kind": "within", "distance": "2 m"})

    [delivery] = in_rounds(link, updates, weights)

    shares = weights[[1, 3]] / weights[[1, 3]].sum()
    [alone] = in_rounds(radio_link(kind, path_loss=DISTANCES), updates[[1, 3]], shares, groups=[[1, 3]])
    assert delivery.update.equal(alone.update)
    # The error is that against the sum of all.
    errors = {name: delivery.metrics[name] for name in ("aggregation_error", "snr_db")}
    assert delivery.metrics == alone.metrics | errors | {"scheduled": [1, 3]}
    assert delivery.arrived.tolist() == [False, True, False, True, False]


@given(st.integers(1, 5), st.sampled_from(["norm", "age"]), st.sampled_from(["ideal", halved]))
def test_the_weights_of_the_chosen_sum_to_one(count, by, kind):
    link = LINKS.make({"kind": kind, "scheduling": {"kind": "best", "count": count, "by": by}})
    _, weights = random_updates(5, 1)

    [delivery] = in_rounds(link, torch.ones(5, 3), weights)

    assert delivery.arrived.sum() == count
    torch.testing.assert_close(delivery.update, torch.full((3,), 1.0 if kind == "ideal" else 0.5))


@pytest.mark.parametrize(
    ("by", "expected"), [("channel", [1, 3]), ("norm", [2, 4]), ("product", [1, 2]), ("age", [0, 1])]
)
def test_the_best_are_chosen(by, expected):
    link = radio_link("cotaf", path_loss=DISTANCES, scheduling={"kind": "best", "count": 2, "by": by})

    # The magnitudes of the channels are 0.19, 1, 0.125, 0.35 and 0.09.
    chosen = scheduled(link, updates=torch.tensor([1.0, 1, 9, 2, 7])[:, None].repeat(1, 40))

    assert chosen == [expected]


@pytest.mark.parametrize("scheduling", [{"kind": "round-robin"}, {"kind": "best", "by": "age"}])
def test_turns_and_ages_come_round_to_everyone(scheduling):
    chosen = scheduled(radio_link("broadband", scheduling=scheduling | {"count": 2}), rounds=3)

    assert chosen == [[0, 1], [2, 3], [0, 4]]


@pytest.mark.parametrize(
    "fading",
    [{"coherence": "round", "channel": {"ports": 3}}, {"channel": {"kind": "waves", "doppler": "1 kHz"}}],
)
def test_the_best_channels_are_those_that_the_round_then_meets(fading):
    link = CLASSES["link"] | fading | {"scheduling": {"kind": "best", "count": 2}, "round_time": "1 ms"}

    [run] = run_classes({"link": link}).runs

    for index, row in enumerate(run.rows):
        known = airfed.trace(CLASSES, {"link": link}, round=index, symbols=1).known[0]
        assert row["scheduled"] == sorted((abs(known) ** 2).sum(2).max(1).argsort()[-2:])
    assert len({tuple(row["scheduled"]) for row in run.rows}) > 1


def every_other_round(contenders, count=1):
    return contenders.best(
        contenders.streams.generator().random(len(contenders.devices)), count * (contenders.index % 2)
    )


def test_a_round_in_which_nobody_is_chosen_moves_nothing_and_only_holds_the_band():
    changes = {"link.kind": "error-feedback", "link.scheduling": {"kind": every_other_round, "count": 2}}

    results = run_classes(changes)

    [run] = results.runs
    assert [len(row["scheduled"]) for row in run.rows] == [0, 2] * 3
    assert run.rows[2]["test_loss"] == run.rows[1]["test_loss"] != run.rows[3]["test_loss"]
    assert results.metrics()["total_channel_uses"].tolist() == [21, 42, 63, 84, 105, 126]
    assert [row["energy_j"] > 0 for row in run.rows] == [False, True] * 3
    assert "left nothing to send" in " ".join(run.notes)


@pytest.mark.parametrize(
    "link",
    [
        {"kind": "ideal", "sparsify": {"kind": "top-k", "share": 0.1}},
        {"kind": halved, "factor": 1, "sparsify": {"kind": "top-k", "share": 0.1}},
        {"kind": halved, "factor": 1, "sparsify": {"kind": "random", "share": 0.3}},
        {"kind": "digital", "max_power": "30 dBm", "bits": 32, "sparsify": {"kind": "top-k", "share": 0.1}},
        {"kind": "digital", "max_power": "30 dBm", "bits": 32, "sparsify": {"kind": "random", "share": 0.1}},
        {
            "kind": Mine,
            "max_power": "200 dBm",
            "threshold": 1e-9,
            "sparsify": {"kind": "random", "share": 0.3},
        },
    ],
)
def test_what_is_sent_and_what_is_kept_make_the_total(link):
    updates, weights = random_updates(3, 200)

    state = extend.State()
    deliveries = in_rounds(LINKS.make(link), updates, weights, rounds=4, state=state)

    sent = sum(one.update for one in deliveries)
    kept = rows_in(state["uplink"]["sparsify-residuals"], 3, 200)
    torch.testing.assert_close(sent + weights.float() @ kept, 4 * weights.float() @ updates)
    assert ((kept == 0).sum(1) == round(200 * link["sparsify"]["share"])).all()


def test_truncated_values_wait_at_their_own_parameters_under_a_mask():
    link = radio_link(
        "error-feedback", threshold=0.8, noise_power="0 W", sparsify={"kind": "random", "share": 0.4}
    )
    updates, weights = random_updates(3, 50)

    state = extend.State()
    deliveries = in_rounds(link, updates, weights, rounds=5, state=state)

    truncated = rows_in(state["uplink"]["memory"]["residuals"], 3, 50)
    waiting = rows_in(state["uplink"]["sparsify-residuals"], 3, 50) + truncated
    total = sum(one.update for one in deliveries) + weights.float() @ waiting
    torch.testing.assert_close(total, 5 * weights.float() @ updates)
    assert truncated.any() and not deliveries[-1].notes


def test_top_k_sends_the_largest_and_its_rounding_leaves_the_rest_at_zero():
    updates, weights = random_updates(1, 100)

    [delivery] = in_rounds(
        radio_link("digital", bits=2, sparsify={"kind": "top-k", "share": 0.05}), updates, weights
    )

    assert set(delivery.update.nonzero().ravel().tolist()) == set(updates[0].abs().argsort()[-5:].tolist())


@pytest.mark.parametrize("count", [1, 30, 500, 1_000])
def test_the_indices_bits_are_counted(count):
    np.save("h.npy", np.ones(1, complex))
    settings = {"channel": {"kind": "file", "path": "h.npy", "axes": ["snapshot"]}, "subcarriers": 1}
    settings |= {"airtime": 1, "bits": 1}
    link = radio_link("digital", sparsify={"kind": "top-k", "share": count / 1_000}, **settings)

    [delivery] = in_rounds(link, *random_updates(1, 1_000))

    # At one bit a value, a turn has a symbol for each bit of the values and of the indices.
    assert delivery.metrics["channel_uses"] == count + math.ceil(math.log2(math.comb(1_000, count)))


@pytest.mark.parametrize("kind", RADIOS)
def test_airtime_falls_with_the_share_and_the_budget_holds(kind):
    def link(share):
        return {"kind": kind, "max_power": "0 dBm", "sparsify": {"kind": "random", "share": share}}

    times = [
        in_rounds(LINKS.make(link(share)), *random_updates(3, 6_400))[0].metrics["time_s"]
        for share in (1, 0.5, 0.1)
    ]

    assert np.array(times) / times[0] == pytest.approx([1, 0.5, 0.1], rel=0.25)
    testing.check_link(link(0.5) | {"scheduling": {"kind": "round-robin", "count": 3}})


def first_half(owed, streams):
    return torch.arange(owed.shape[1]) < owed.shape[1] // 2


def positive(owed, streams):
    return owed > 0


def first_tenth(owed, streams):
    return torch.arange(owed.shape[1]) < owed.shape[1] // 10


class Uncharged(extend.RadioLink):
    def aggregate(self, updates, weights, round_):
        return weights @ updates

    def slots_for(self, parameters):
        return 3 * parameters


@pytest.mark.parametrize(
    ("outer", "own", "sent"),
    [
        ("none", "none", 6_400),
        ("none", {"kind": "random", "share": 0.1}, 640),
        ("none", first_tenth, 640),
        ({"kind": "random", "share": 0.1}, "none", 640),
        (first_tenth, {"kind": "random", "share": 0.5}, 320),
    ],
)
def test_a_scheme_that_charges_nothing_holds_the_band_for_the_values_that_it_got(outer, own, sent):
    inner = radio_link(Uncharged, sparsify=own, subcarriers=64, subcarrier_spacing="15 kHz")

    def around(updates, weights, round_):
        return round_.send("inner", inner, updates, weights).update

    [delivery] = in_rounds(LINKS.make({"kind": around, "sparsify": outer}), *random_updates(3, 6_400))

    assert delivery.update.count_nonzero() == sent
    assert delivery.metrics["channel_uses"] == 3 * sent
    assert delivery.metrics["time_s"] == pytest.approx(3 * sent / 64 / 15_000)


def test_the_users_parts_stand_beside_the_users_link_and_name_its_runs():
    link = {"kind": halved, "factor": 0.25}
    variants = [link, link | {"sparsify": first_half}, link | {"sparsify": positive}]
    variants += [link | {"scheduling": {"kind": "round-robin", "count": count}} for count in (1, 2)]

    results = run_classes({"sweep.link": variants})

    assert {run.status for run in results.runs} == {"completed"}
    assert len({run.final["test_loss"] for run in results.runs}) == results.table()["series"].nunique() == 5


def test_a_label_names_the_scheduler_and_a_setting_that_is_off():
    sweep = {"link.scheduling": ["all", {"kind": "random", "count": 2}], "link.peak_limit": ["none", "0 dBm"]}

    labels = run_classes({"sweep": sweep, "rounds": 1}).table()["series"]

    assert "scheduling = random, peak_limit = none" in set(labels)


def test_a_function_that_takes_such_a_key_itself_keeps_it():
    def own(updates, weights, round_, sparsify=1.0):
        return sparsify * weights @ updates

    [delivery] = in_rounds(LINKS.make({"kind": own, "sparsify": 3.0}), torch.ones(2, 4), torch.ones(2) / 2)

    assert delivery.update.tolist() == [3] * 4


def test_the_lottery_gives_each_device_its_share():
    chosen = scheduled(
        LINKS.make({"kind": "ideal", "scheduling": {"kind": "random", "count": 2}}), rounds=300
    )

    assert stats.chisquare(np.bincount(np.ravel(chosen), minlength=5)).pvalue > RARE


def test_a_link_with_a_memory_is_told_that_its_columns_change():
    def remembering(updates, weights, round_):
        return extend.Delivery(weights @ updates, np.ones(len(updates), bool), memory={"last": updates})

    [run] = run_classes({"link": {"kind": remembering, "sparsify": {"kind": "random", "share": 0.5}}}).runs

    assert "round_.mask" in " ".join(run.notes)


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ({"sparsify": {"kind": "top-k", "share": 0.1}}, "must carry the same ones"),
        ({"sparsify": {"kind": "random", "share": 10}}, "share = 10 is past the limit of 1"),
        ({"scheduling": {"kind": "best", "count": 2}}, "fades anew in each symbol"),
        (
            {"scheduling": {"kind": "best", "count": 2}, "path_loss": {"gains": ["-3 dB"]}},
            "no channel better",
        ),
        ({"scheduling": {"kind": "round-robin", "count": 5}}, "more than the 4 devices"),
        ({"scheduling": {"kind": "within", "distance": "1 m"}}, "needs link.path_loss.distances"),
        (
            {"scheduling": {"kind": "within", "distance": "1 m"}, "path_loss": {"distances": ["2 m"]}},
            "nearest is at 2 m",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(link, cause):
    with pytest.raises(airfed.InputError, match=cause):
        run_classes({"link": CLASSES["link"] | link})


@pytest.mark.parametrize(
    ("kind", "cause"), [("ideal", "needs a radio"), (halved, "needs a radio"), ("swarm", "participation")]
)
def test_a_link_without_a_fading_channel_says_why_it_cannot_schedule(kind, cause):
    with pytest.raises(airfed.InputError, match=cause):
        LINKS.make({"kind": kind, "scheduling": {"kind": "best", "count": 1}})


def hiding(updates, weights, round_):
    return extend.Ideal(scheduling={"kind": "round-robin", "count": 1}).aggregate(updates, weights, round_)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"link.sparsify": positive}, "must carry the same ones"),
        ({"link.sparsify": lambda owed, streams: owed.argmax(1)}, "must return booleans"),
        ({"link.scheduling": lambda contenders: contenders.devices[:2]}, "a boolean for each of the 4"),
        ({"link": hiding}, "has them with round_.send"),
    ],
)
def test_a_plugin_that_breaks_the_contract_fails_its_run_with_the_cause(changes, cause):
    [run] = run_classes(changes).runs

    assert run.status == "failed" and cause in run.error
