"""What attackers send, and what a radio lets them."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import ANALOG, CLASSES, RARE, SMALL, Steady, fixed_messages, models_of, run_classes, unstored

import airfed
from airfed import InputError, extend
from airfed.links.attacks import ATTACKS
from airfed.links.noise import normal_rows

ROWS = np.random.default_rng(0).normal(0, 0.05, (6, 256)).astype(np.float32)


def forged(attack, rows=ROWS):
    """Return the rows that reach the receiver."""
    seen = []

    def keep(rows, weights):
        seen.append(rows.numpy().copy())
        return rows[0]

    unstored(fixed_messages(rows), {"rounds": 1, "attack": attack, "training.aggregator": keep})
    return seen[-1]


def test_a_flipped_sign_changes_only_the_attackers_rows():
    rows = forged({"kind": "sign-flip", "devices": [1, 4], "scale": 3})

    assert rows == pytest.approx(ROWS * np.array([1, -3, 1, 1, -3, 1])[:, None])


def test_gaussian_rows_follow_their_law_and_differ():
    rows = forged({"kind": "gaussian", "devices": [1, 4], "deviation": 7}, np.zeros((6, 2000), np.float32))

    assert stats.kstest(rows[[1, 4]].ravel() / 7, "norm").pvalue > RARE
    assert stats.pearsonr(rows[1], rows[4]).pvalue > RARE and not rows[[0, 2, 3, 5]].any()


def test_a_device_s_noise_does_not_depend_on_who_else_sends():
    both, one = (
        normal_rows(torch.zeros(len(ids), 300), extend.Streams(0), np.array(ids)) for ids in ([2, 5], [5])
    )

    assert both[1].equal(one[0])


@pytest.mark.parametrize(("attack", "z"), [({}, 1.426), ({"z": 0.5}, 0.5)])
def test_a_little_is_enough_as_in_the_paper_s_example(attack, z):
    """With 24 of 50 devices, the attackers need two supporters."""
    true = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)

    rows = forged({"kind": "little-is-enough", "devices": list(range(24))} | attack, true)

    honest = true[24:]
    assert rows[:24] == pytest.approx(np.tile(honest.mean(0) - z * honest.std(0), (24, 1)), abs=1e-3)


def test_an_attack_of_the_user_s_sees_both_kinds_of_update():
    def opposed(own, honest, round_, factor):
        assert round_.devices.tolist() == [2] and own.equal(torch.tensor(ROWS[[2]], dtype=own.dtype))
        return -factor * honest.sum(0)

    rows = forged({"kind": opposed, "devices": [2], "factor": 1})

    assert rows.sum(0) == pytest.approx(0, abs=1e-6)


class Shifted:
    def forge(self, own, honest, round_):
        return own

    def relabel(self, labels, classes):
        return (labels + 1) % classes


@pytest.mark.parametrize(
    ("kind", "false"), [("label-flip", lambda y: 2 - y), (Shifted, lambda y: (y + 1) % 3)]
)
def test_false_labels_train_as_such_data_would_and_never_reach_the_evaluation(kind, false):
    inputs, labels = CLASSES["data"]["train"]
    true = [(inputs[start::4], labels[start::4]) for start in range(4)]
    poisoned = [true[0], (true[1][0], false(true[1][1])), *true[2:]]
    attack = {"attack": {"kind": kind, "devices": [1]}}

    def run(clients, changes):
        data = {"kind": "arrays", "train": {"clients": clients}, "test": (inputs, labels)}
        [done] = airfed.run(CLASSES | {"data": data, "link": "ideal"} | changes, progress=False).runs
        return done

    attacked = run(true, attack)
    by_hand, clean = run(poisoned, {}), run(true, {})

    assert attacked.final["test_loss"] == pytest.approx(by_hand.final["test_loss"], rel=1e-5)
    assert attacked.final["test_loss"] > 1.1 * clean.final["test_loss"]


def test_a_share_draws_nested_sets_by_the_seed():
    few, many = (ATTACKS.make({"kind": "sign-flip", "share": share}) for share in (0.1, 0.3))

    assert len(few.among(100, 0)) == 10 and set(few.among(100, 0)) < set(many.among(100, 0))
    assert set(few.among(100, 0)) != set(few.among(100, 1))


def first_round(link, attack, rows=ROWS):
    link = {"max_power": "1 mW", "subcarriers": 16, "path_loss": {"gains": ["-3 dB"]}} | link
    [done] = unstored(fixed_messages(rows), {"rounds": 1, "link": link, "attack": attack})
    return done


LINKS = [{"kind": kind} for kind in (*ANALOG, "non-coherent")]
LINKS += [{"kind": "error-feedback", "scaling": "peak"}, {"kind": "tight-scaling", "packing": "complex"}]
LINKS += [{"kind": "tight-scaling", "server": {"antennas": 3}, "knowledge": 0.9}]


@pytest.mark.parametrize("link", LINKS, ids=str)
def test_an_attacker_sets_no_scale_and_gains_nothing_past_the_power_limit(link):
    loud, louder, silent = (
        first_round(
            link, {"kind": lambda own, honest, round_, scale: scale * own, "scale": scale, "devices": [2]}
        )
        for scale in (-1e4, -1e7, 0)
    )

    assert loud.metrics.get("noise_variance", 0) == pytest.approx(silent.metrics.get("noise_variance", 0))
    assert louder.model.numpy() == pytest.approx(loud.model.numpy(), rel=1e-3, abs=1e-4)
    assert not loud.model.equal(silent.model)
    if link["kind"] in ("over-the-air", "tight-scaling", "error-feedback"):
        assert loud.metrics["peak_power_w"] == pytest.approx(1e-3)
    elif link["kind"] != "one-bit":
        budget = 1e-3 * 16 / 15e3
        assert loud.metrics["energy_j"] - silent.metrics["energy_j"] == pytest.approx(budget, rel=1e-4)


@pytest.mark.parametrize("scale", [100, 1e12])
@pytest.mark.parametrize(("kind", "loudest"), [("tight-scaling", 1), ("broadband", 1), ("over-the-air", 4)])
def test_an_attacker_at_the_limit_arrives_as_loud_as_the_scale_leaves_room_for(kind, loudest, scale):
    """FAir-FL's scale ignores the weights of a quarter, and so leaves room for four times the values."""
    link = {"kind": kind, "channel": Steady, "noise_power": "0 W"}

    done = first_round(link, {"kind": "sign-flip", "devices": [0], "scale": scale}, np.ones((4, 32)))

    assert done.model.numpy() == pytest.approx((3 - loudest) / 4, abs=1e-5)


@pytest.mark.parametrize("link", LINKS, ids=str)
def test_attackers_that_send_alone_leave_the_scale_as_their_true_updates_would(link):
    link = link | {"groups": len(ROWS)}

    plain, attacked = (
        first_round(link, attack) for attack in (None, {"kind": "sign-flip", "devices": [2], "scale": 1e4})
    )

    assert attacked.model.norm() < 10 * plain.model.norm()
    if link["kind"] != "one-bit":
        noise = attacked.metrics.get("noise_variance", 0)
        assert noise == pytest.approx(plain.metrics.get("noise_variance", 0), rel=1e-4)


@pytest.mark.parametrize(
    ("attack", "note"),
    [
        ({"kind": "little-is-enough"}, "was zero"),
        ({"kind": lambda own, honest, round_: own / 0}, "not finite"),
    ],
)
def test_an_attack_that_is_not_what_it_seems_gets_a_note(attack, note):
    """The second cell has one attacker among three."""
    changes = {"attack": attack | {"devices": [0, 1, 3]}, "network": {"kind": "tiers", "edges": 2}}

    [done] = unstored(fixed_messages(ROWS), {"rounds": 1} | changes)

    assert any(note in text for text in done.notes)


def test_an_attacker_within_the_limit_arrives_as_it_is():
    link = {"kind": "over-the-air", "channel": Steady, "noise_power": "0 W"}

    done = first_round(link, {"kind": "sign-flip", "devices": [0], "scale": 2}, np.ones((4, 32)))

    assert done.model.numpy() == pytest.approx(1 / 4) and done.metrics["attackers"] == [0]
    assert done.metrics["aggregation_error"] == pytest.approx((3 / 4) ** 2)


def test_an_edge_is_no_attacker_for_having_its_id():
    backhaul = {"kind": "tight-scaling", "max_power": "0 dBm", "channel": Steady, "noise_power": "0 W"}
    changes = {"rounds": 1, "network": {"kind": "tiers", "edges": 2, "backhaul": backhaul}}
    changes["attack"] = {"kind": "sign-flip", "devices": [0], "scale": 101}

    [done] = unstored(fixed_messages(np.ones((4, 8))), changes)

    assert done.model.numpy() == pytest.approx((3 - 101) / 4) and done.metrics["attackers"] == [0]


def test_a_median_in_groups_learns_where_the_mean_does_not():
    changes = {"data.devices": 20, "attack": {"kind": "sign-flip", "share": 0.1, "scale": 15}}
    changes["link.max_power"] = "10 dBm"

    mean, median = (
        run_classes(changes | own).runs[0].final["test_accuracy"]
        for own in ({}, {"link.groups": 10, "training.aggregator": "median"})
    )

    assert mean < 0.4 and median > 0.8


def test_an_attack_leaves_the_honest_devices_batches_and_channels_alone():
    nothing = {"attack": {"kind": lambda own, honest, round_: own, "devices": [1]}}

    plain, attacked = (models_of(unstored(CLASSES | {"link": "ideal"}, own)) for own in ({}, nothing))

    assert np.array_equal(plain, attacked)


FLIP = {"kind": "sign-flip"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attack": "sign-flip"}, "needs either share"),
        ({"attack": FLIP | {"share": 0.5, "devices": [1]}}, "needs either share"),
        ({"attack": lambda own, honest, round_: own}, "needs either share"),
        ({"attack": FLIP | {"share": 0.1}}, "0.1 of 4 devices is none"),
        ({"attack": FLIP | {"share": 0.9}}, "leaves none of the 4 devices honest"),
        ({"attack": {"kind": "little-is-enough", "share": 0.25}}, "attack.z must be given"),
        ({"attack": FLIP | {"share": 10}}, "attack.share"),
        ({"attack": FLIP | {"devices": [4]}}, "ids run from 0 to 3"),
        ({"attack": FLIP | {"devices": [-1]}}, "attack.devices"),
        ({"attack": FLIP | {"share": 0.5}, "network": "gossip"}, "not modelled under gossip"),
        (SMALL | {"attack": {"kind": "label-flip", "share": 0.5}}, "the task is regression"),
        (
            {
                "attack": {"kind": "little-is-enough", "share": 0.25, "z": 1},
                "link": "ideal",
                "network": {"kind": "buffered", "size": 3},
            },
            "network.waits must be true",
        ),
    ],
)
def test_bad_attacks_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        airfed.run(CLASSES | changes)


def test_an_attack_of_the_wrong_shape_fails_its_run_with_the_cause():
    [run] = run_classes({"attack": {"kind": lambda own, honest, round_: honest, "devices": [0]}}).runs

    assert run.status == "failed" and "a row for each attacker" in run.error
