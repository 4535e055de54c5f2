"""The robust rules against Flower's, and the groups that bring them over the air."""

import math

import numpy as np
import pytest
import torch
from flwr.server.strategy import aggregate as flower
from scipy import optimize, stats
from support import (
    ANALOG,
    CLASSES,
    RARE,
    Steady,
    fixed_messages,
    in_rounds,
    make_round,
    models_of,
    numbers,
    radio_link,
    random_updates,
    resumes_to_the_same_bits,
    run_classes,
    unstored,
)

from airfed import InputError, extend
from airfed.algorithms.aggregators import AGGREGATORS

POINTS = np.array([(0, 0), (1, 0), (0, 2), (3, 1), (2, 4), (9, -7), (12, 10)], np.float32)
RULES = [
    "median",
    {"kind": "trimmed-mean", "share": 0.3},
    {"kind": "krum", "attackers": 2},
    "geometric-median",
]
VALUES = [(2, 1), (2, 1), (1, 0), (1.933158, 1.090210)]
LOUD = {"max_power": "90 dBm", "threshold": 1e-4}


def combined(rule, rows):
    rows = torch.as_tensor(rows)
    return AGGREGATORS.make(rule).combine(rows, torch.full((len(rows),), 1 / len(rows))).numpy()


@pytest.mark.parametrize(("rule", "expected"), list(zip(RULES, VALUES, strict=True)))
@pytest.mark.parametrize(
    "link",
    [
        "ideal",
        {"kind": "digital", "max_power": "30 dBm", "bits": 32, "airtime": "needed"},
        {"kind": "tight-scaling", "groups": 7} | LOUD,
    ],
    ids=["ideal", "digital", "in groups"],
)
def test_the_reference_values_in_a_run(rule, expected, link):
    [done] = unstored(fixed_messages(POINTS), {"rounds": 1, "link": link, "training.aggregator": rule})

    assert done.model.tolist() == pytest.approx(expected, abs=1e-6 if link == "ideal" else 1e-4)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 10, 37, 100])
def test_the_rules_equal_flower_s(count):
    rng = np.random.default_rng(count)
    rows = (rng.normal(size=(count, 1500)) * rng.lognormal(size=(count, 1))).astype(np.float32)
    results = [([row], 1 + number) for number, row in enumerate(rows)]

    assert np.array_equal(combined("median", rows), flower.aggregate_median(results)[0])
    for share in (0.1, 0.29, 0.49):
        trimmed = combined({"kind": "trimmed-mean", "share": share}, rows)
        assert trimmed == pytest.approx(flower.aggregate_trimmed_avg(results, share)[0], abs=1e-5)
    for attackers in (0, 1, count // 3, count):
        chosen = combined({"kind": "krum", "attackers": attackers}, rows)
        assert np.array_equal(chosen, flower.aggregate_krum(results, attackers, 0)[0])


@pytest.mark.parametrize("seed", range(5))
def test_no_point_is_closer_to_all_than_the_geometric_median(seed):
    rng = np.random.default_rng(seed)
    rows = 100 + rng.standard_cauchy((rng.integers(3, 12), 3))
    rows[1:seed] = rows[0]

    def distance(point):
        return np.linalg.norm(rows - point, axis=1).sum()

    best = optimize.minimize(
        distance, rows.mean(0), method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}
    )
    assert distance(combined("geometric-median", rows)) < best.fun * (1 + 1e-4)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("forged", [1e6, 3e38, math.inf, math.nan])
def test_two_wild_rows_of_seven_leave_the_result_among_the_honest(rule, forged):
    rows = POINTS.copy()
    rows[5:] = forged

    result = combined(rule, rows)

    assert (result >= 0).all() and (result <= 4).all()


def test_only_the_updates_that_arrive_count():
    def lossy(updates, weights, round_):
        arrived = round_.devices < 3
        return extend.Delivery(weights @ updates, arrived, rows=updates[arrived])

    class Lossy:
        keeps_rows = True
        aggregate = staticmethod(lossy)

    def weighing(rows, weights):
        return weights @ rows

    for rule, expected in (("median", [0, 0]), (weighing, [1 / 3, 2 / 3])):
        [done] = unstored(fixed_messages(POINTS), {"rounds": 1, "link": Lossy, "training.aggregator": rule})
        assert done.model.tolist() == pytest.approx(expected)


def test_a_swarm_takes_a_median():
    swarm = {
        "kind": "swarm",
        "formation": {"shape": "line", "count": 7, "spacing": "15 m"},
        "allocation": "even-split",
    }

    [done] = unstored(fixed_messages(POINTS), {"rounds": 1, "link": swarm, "training.aggregator": "median"})

    arrived = np.array(done.metrics["arrived"]) - 1
    assert len(arrived) > 2 and done.model.tolist() == np.median(POINTS[arrived], axis=0).tolist()


@pytest.mark.parametrize("aggregator", ["mean", *RULES])
@pytest.mark.parametrize("kind", ["over-the-air", "error-feedback"])
def test_one_group_and_no_attacker_are_the_plain_run(kind, aggregator):
    changes = {
        "link.groups": 1,
        "training.aggregator": aggregator,
        "attack": {"kind": "sign-flip", "share": 0},
    }

    [plain], [same] = (run_classes({"link.kind": kind} | own).runs for own in ({}, changes))

    assert numbers(same) == numbers(plain)


@pytest.mark.parametrize("kind", [*ANALOG, "non-coherent"])
def test_each_group_pays_for_its_airtime(kind):
    sounding = {"coherence": "round", "sounding": {"every": 4}, "channel": {"ports": 2}}
    updates, weights = random_updates(12, 640)

    [one], [five] = (
        in_rounds(radio_link(kind, groups=count, **sounding), updates, weights) for count in (1, 5)
    )

    for cost in ("time_s", "channel_uses", "pilot_uses"):
        assert five.metrics[cost] == pytest.approx(5 * one.metrics[cost])
    assert five.arrived.all() and five.rows is None


def test_a_scheme_with_physics_of_its_own_pays_for_each_group():
    class Exact(extend.RadioLink):
        def aggregate(self, updates, weights, round_):
            return weights.float() @ updates

    updates, weights = random_updates(12, 640)

    [delivery] = in_rounds(Exact(max_power="0 dBm", groups=5), updates, weights)

    assert delivery.metrics["channel_uses"] == 5 * 640
    assert delivery.update.numpy() == pytest.approx((weights.float() @ updates).numpy(), abs=1e-7)


def test_groups_have_noise_of_their_own():
    """Each of G groups has 1/G of the devices, so under tight scaling its mean has G² times the noise."""
    updates, weights = torch.ones(8, 6400), torch.full((8,), 1 / 8)

    [one], [four] = (
        in_rounds(radio_link("tight-scaling", channel=Steady, groups=count), updates, weights)
        for count in (1, 4)
    )

    low, high = stats.f.ppf([RARE / 2, 1 - RARE / 2], 6400, 6400)
    assert low < four.metrics["aggregation_error"] / one.metrics["aggregation_error"] / (16 / 4) < high


def test_what_a_device_owes_follows_it_from_group_to_group():
    link = radio_link("error-feedback", groups=3, threshold=1.0, noise_power="0 W")
    updates, weights = random_updates(6, 64)

    total = sum(delivery.update for delivery in in_rounds(link, updates, weights, rounds=300)) / 300

    assert (total - weights.float() @ updates).norm() < 0.02 * (weights.float() @ updates).norm()


@pytest.mark.parametrize(("attackers", "expected"), [(5, 4.608201), (10, 8.324953)])
def test_attackers_spoil_as_many_groups_as_the_hypergeometric_law_says(attackers, expected):
    changes = {"rounds": 150, "link.groups": 20, "link.kind": "ideal"}
    table = fixed_messages(np.ones((100, 1))) | {"attack": {"kind": "sign-flip", "share": attackers / 100}}

    spoiled = [done.metrics["spoiled_groups"] for done in unstored(table | {"link": {}}, changes)]

    assert 20 * (1 - math.comb(95, attackers) / math.comb(100, attackers)) == pytest.approx(expected)
    assert abs(np.mean(spoiled) - expected) < stats.t.isf(RARE / 2, 149) * stats.sem(spoiled)


@pytest.mark.parametrize(
    "changes",
    [
        {"link.scheduling": {"kind": "random", "count": 3}},
        {"link.sparsify": {"kind": "random", "share": 0.5}},
        {"network": {"kind": "tiers", "edges": 2}},
        {"network": {"kind": "buffered", "size": 3}},
        {"training.algorithm": "scaffold"},
    ],
    ids=str,
)
def test_at_high_power_the_mean_of_the_groups_is_the_mean_of_all(changes):
    table = CLASSES | {"link": CLASSES["link"] | LOUD}

    whole, grouped = (models_of(unstored(table, changes | {"link.groups": count})) for count in (1, 2))

    assert grouped == pytest.approx(whole, abs=1e-3)


def test_a_robust_run_under_attack_resumes(monkeypatch):
    changes = {"link.kind": "error-feedback", "link.groups": 3, "training.aggregator": "geometric-median"}

    assert resumes_to_the_same_bits(changes | {"attack": {"kind": "gaussian", "devices": [1]}}, monkeypatch)


@pytest.mark.parametrize(("rule", "is_noted"), [("median", False), ("trimmed-mean", True), (RULES[2], True)])
def test_a_rule_with_too_few_updates_says_so(rule, is_noted):
    [done] = unstored(CLASSES, {"rounds": 1, "link": "ideal", "training.aggregator": rule})

    assert any("fewer than" in note for note in done.notes) == is_noted


def test_one_group_is_the_mean_on_a_link_with_single_updates_too():
    [done] = unstored(
        fixed_messages(POINTS), {"rounds": 1, "link.groups": 1, "training.aggregator": "median"}
    )

    assert done.model.numpy() == pytest.approx(POINTS.mean(0)) and "fewer than" in done.notes[0]


def test_a_buffer_waits_for_a_robust_rule():
    changes = {"rounds": 1, "network": {"kind": "buffered", "size": 3}, "training.aggregator": "median"}

    [done] = unstored(fixed_messages(POINTS), changes)

    assert done.model.tolist() == [0, 0]


class OwnRows(extend.FedAvg):
    needs_rows = True


MEDIAN = {"training.aggregator": "median"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (MEDIAN, "needs single updates.*link.groups"),
        (MEDIAN | {"link": "ideal", "training.algorithm": "scaffold"}, "does not suit this algorithm"),
        (MEDIAN | {"link": "ideal", "network": "gossip"}, "training.aggregator does not suit this network"),
        (
            MEDIAN | {"link": "ideal", "network": {"kind": "buffered", "size": 3, "waits": False}},
            "must be true",
        ),
        (MEDIAN | {"link": "ideal", "training.algorithm": OwnRows}, "takes the single updates"),
        ({"link.groups": 5}, "5 is more than the 4 devices that send"),
        ({"link.groups": 3, "link.scheduling": {"kind": "random", "count": 2}}, "more than the 2 devices"),
        ({"link.groups": 0}, "link.groups"),
        ({"link.groups": 2, "link.kind": "digital"}, "is for links that deliver a sum"),
        ({"link.groups": 2, "network": "gossip"}, "link.groups does not suit this network"),
        ({"link.groups": 2, "network": {"kind": "tiers", "edges": 2, "band": "shared"}}, "one after another"),
        ({"link.groups": 4, "link.round_time": "1 ms"}, "is shorter than"),
        ({"link": "ideal", "training.aggregator": "krum"}, "attackers is missing"),
        ({"link": "ideal", "training.aggregator": {"kind": "trimmed-mean", "share": 0.5}}, "share"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        run_classes(changes)


def test_groups_are_never_skipped_or_formed_twice():
    class OwnGroups(extend.TightScaling):
        groups: int = 4

    with pytest.raises(ValueError, match="Rename yours"):
        OwnGroups(max_power="0 dBm")
    with pytest.raises(ValueError, match=r"round_\.send"):
        radio_link("tight-scaling", groups=2).aggregate(*random_updates(4, 64), make_round(4))
