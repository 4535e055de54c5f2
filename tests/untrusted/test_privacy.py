"""Runs under `privacy`: the scale, the target, the account of each device, and the refusals."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import (
    CLASSES,
    RARE,
    Steady,
    fixed_messages,
    models_of,
    regression,
    resumes_to_the_same_bits,
    run_classes,
    unstored,
)
from torch import nn

import airfed
from airfed import InputError, extend
from airfed.engine.guarantees import CONDITIONS
from airfed.links.state import State
from airfed.privacy import epsilon_for, mu_for

SCHEMES = ["over-the-air", "tight-scaling", "broadband", "cotaf"]
PRIVATE = {"privacy": {"clip": 0.5}}


def sending(rows, link, rounds=1, **privacy):
    """Return an experiment in which each device always sends its row."""
    rows = torch.as_tensor(rows)

    class Fixed(extend.FedAvg):
        supports_privacy = True

        def train(self, received, cohort, round_):
            return rows[cohort.devices].to(received)

    table = fixed_messages(rows) | {"rounds": rounds, "link": link, "privacy": {"clip": 0.5} | privacy}
    table["training"]["algorithm"] = Fixed
    return table


def steady(kind, **settings):
    radio = {"max_power": "1 mW", "noise_power": "2e-8 W", "subcarriers": 4, "channel": Steady}
    return {"kind": kind} | radio | settings


@pytest.mark.parametrize(
    ("kind", "gamma_squared"),
    [
        ("over-the-air", 1e-3 / (4 * 0.5**2)),
        ("tight-scaling", 1e-3 / (0.5 / 5) ** 2),
        ("broadband", 3 * 1e-3 / (0.5 / 5) ** 2),
        ("cotaf", 3 * 1e-3 * 0.3**2 / (0.5 / 5) ** 2),
    ],
)
def test_each_scheme_s_scale_and_epsilon_in_closed_form(kind, gamma_squared):
    rounds = unstored(sending(np.ones((5, 12)), steady(kind), rounds=4), {})

    mu = 0.5 / 5 * (gamma_squared / 1e-8) ** 0.5
    assert rounds[0].metrics["noise_variance"] == pytest.approx(1e-8 / gamma_squared)
    assert [done.metrics["epsilon"] for done in rounds] == pytest.approx(
        [epsilon_for([mu] * count) for count in (1, 2, 3, 4)]
    )


def test_a_target_lowers_the_scale_only_where_the_power_does_not():
    table = sending(np.ones((5, 12)), steady("tight-scaling"), rounds=100, epsilon=4.377178)

    held = unstored(table, {})[-1].metrics
    free = unstored(table, {"link.max_power": "1e-11 W"})[-1].metrics

    assert held["noise_variance"] == pytest.approx((10 * 0.5 / 5) ** 2, rel=1e-6)
    assert 4.377177 < held["epsilon"] <= 4.377178 and (held["free_share"], free["free_share"]) == (0, 1)
    assert free["noise_variance"] == pytest.approx(1e-8 * 0.1**2 / 1e-11)
    assert free["privacy_mu"] == pytest.approx(10 * 1e-3**0.5)


def test_own_noise_counts_beside_the_receiver_s_and_trusted_noise_adds_up():
    table = sending(np.ones((5, 12)), steady("tight-scaling", max_power="1e-5 W"), noise=0.1)

    [own], [trusted] = (unstored(table, {"privacy.trusted": trust}) for trust in (False, True))

    thermal = own.metrics["noise_variance"]
    assert own.metrics["privacy_mu"] == pytest.approx(0.1 / (thermal + 0.02**2) ** 0.5)
    assert trusted.metrics["privacy_mu"] == pytest.approx(0.1 / (thermal + 5 * 0.02**2) ** 0.5)


@pytest.mark.parametrize(
    ("kind", "bound", "symbols"),
    [
        ("over-the-air", 2 * 1.1, 1),
        ("tight-scaling", (1.1 + 0.1 * 4**0.5) / 5, 1),
        ("broadband", (1.1 + 0.1 * 12**0.5) / 5, 3),
        ("cotaf", (1.1 + 0.1 * 12**0.5) / 5 / 0.3, 3),
    ],
)
def test_the_scale_leaves_room_for_the_devices_noise(kind, bound, symbols):
    """A value is at most C + 6σ = 1.1, and the noise of n values has a norm of about σ√n."""
    [done] = unstored(sending(np.ones((5, 12)), steady(kind), noise=0.1), {})

    assert done.metrics["noise_variance"] == pytest.approx(1e-8 * bound**2 / (symbols * 1e-3))


@pytest.mark.parametrize(("trusted", "senders"), [(False, 1), (True, 5)])
def test_the_receiver_s_noise_makes_up_only_what_the_devices_noise_lacks(trusted, senders):
    table = sending(np.ones((5, 12)), steady("tight-scaling"), epsilon=4.377178, noise=0.1, trusted=trusted)

    [done] = unstored(table, {})

    assert done.metrics["noise_variance"] == pytest.approx(0.1**2 - senders * 0.02**2, rel=1e-5)


class Faded(Steady):
    """Device 1 has no gain on the first subcarrier, and device 2 on any."""

    def draw(self, chunk):
        gains = super().draw(chunk)
        gains[:, 1, :, 0] = gains[:, 2] = 0
        return gains


def test_a_truncated_device_spends_nothing_and_hides_nobody():
    link, state = steady("tight-scaling", channel=Faded, max_power="1e6 W"), State()

    unstored(sending(np.ones((3, 4)), link, noise=0.25, trusted=True), {}, state)

    assert state["privacy-spent"][[0, 2]] == pytest.approx([(0.5 / 0.25) ** 2, 0])


@pytest.mark.parametrize("kind", SCHEMES)
def test_each_scheme_keeps_its_own_divisor(kind):
    table = sending(np.full((3, 4), 0.1), steady(kind, channel=Faded, max_power="1e6 W", senders="own"))

    [private], [plain] = (unstored(table, changes) for changes in ({}, {"privacy": "none"}))

    assert private.model.numpy() == pytest.approx(plain.model.numpy(), abs=1e-5)


def test_the_devices_noise_is_new_in_each_round_and_on_each_device():
    rounds = unstored(sending(np.zeros((4, 2000)), "ideal", rounds=2, noise=1.0), {})

    first, second = np.diff(models_of(rounds), axis=0, prepend=0)
    assert stats.pearsonr(first, second).pvalue > RARE and stats.kstest(2 * first, "norm").pvalue > RARE


def test_long_updates_are_shortened_and_short_ones_stay():
    link = steady("tight-scaling", max_power="1e6 W")

    [done] = unstored(sending([[3.0, 4.0], [0.1, 0.0]], link), {})

    assert (
        done.model.tolist() == pytest.approx([0.2, 0.2], abs=1e-5) and done.metrics["clipped_updates"] == 0.5
    )


@pytest.mark.parametrize("kind", SCHEMES)
@pytest.mark.parametrize("noise", [0, 0.01, 3])
def test_no_clipped_update_passes_the_power_limit(kind, noise):
    """Each device has all of its update in one slot, and some device has the weakest."""
    link = {"kind": kind, "max_power": "1 mW", "subcarriers": 4, "path_loss": {"gains": ["-6 dB"]}}
    table = sending(9 * np.eye(8), link, rounds=200, noise=noise)

    rounds = [done.metrics for done in unstored(table, {"link.coherence": "round"})]

    if kind in ("over-the-air", "tight-scaling"):
        spent = max(metrics["peak_power_w"] for metrics in rounds)
    else:
        alone = unstored(sending(9 * np.eye(1, 8), link, rounds=200, noise=noise), {})
        spent = max(done.metrics["energy_j"] / done.metrics["time_s"] for done in alone)
    is_tight = not noise and kind in ("tight-scaling", "broadband")
    assert (0.999e-3 if is_tight else 1e-6) < spent <= 1e-3


def test_the_clip_follows_the_memory_of_sparsification():
    link = steady("tight-scaling", max_power="1e6 W", sparsify={"kind": "random", "share": 0.25})

    rounds = unstored(sending(np.full((1, 16), 0.2), link, rounds=12), {})

    norms = np.linalg.norm(np.diff(models_of(rounds), axis=0, prepend=0), axis=1)
    assert norms[0] == pytest.approx(0.4, rel=1e-4) and norms.max() == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"training.participation": 0.4},
        {"link.scheduling": {"kind": "random", "count": 2}},
        {"link.scheduling": {"kind": "round-robin", "count": 1}},
    ],
    ids=str,
)
def test_the_worst_device_counts_with_the_rounds_in_which_it_sent(changes):
    table = sending(np.eye(5), steady("tight-scaling", max_power="1e6 W"), rounds=20)

    rounds = unstored(table, changes)

    sent = (np.diff(models_of(rounds), axis=0, prepend=0) > 0.1).sum(axis=0)
    assert sent.max() < 20
    assert rounds[-1].metrics["privacy_mu"] == pytest.approx(
        sent.max() ** 0.5 * rounds[0].metrics["privacy_mu"]
    )


NETWORKS = [
    {"training.participation": 0.5},
    {"network": {"kind": "tiers", "edges": 2}, "training.participation": 0.5},
    {"link.groups": 2, "training.aggregator": "median"},
    {"link.scheduling": {"kind": "round-robin", "count": 1}},
    {"link.knowledge": 0.8},
    {"link.server.antennas": 2},
    {"link": {"kind": "digital", "max_power": "0 dBm"}},
    {"training.algorithm": "scaffold"},
    {"training.algorithm": {"kind": "feddyn", "alpha": 0.1}},
    {"training.algorithm": "fednova"},
    {"attack": {"kind": "sign-flip", "share": 0.25}},
]


@pytest.mark.parametrize("changes", NETWORKS, ids=str)
def test_a_run_spends_its_target_and_no_more(changes):
    rounds = unstored(
        CLASSES | {"privacy": {"clip": 0.5, "epsilon": 0.5}}, {"link.max_power": "30 dBm"} | changes
    )

    epsilons = [done.metrics["epsilon"] for done in rounds]
    assert epsilons == sorted(epsilons) and 0.4 < epsilons[-1] <= 0.5


@pytest.mark.parametrize("link", ["ideal", CLASSES["link"]], ids=["singly", "together"])
def test_a_fast_device_in_a_buffer_keeps_the_target(link):
    changes = {"link": link, "network": {"kind": "buffered", "size": 3, "staleness": 0}}
    changes["link.processor"] = {"clock": ["1 MHz", "1 kHz", "1 kHz", "1 kHz"]}

    last = unstored(CLASSES | {"privacy": {"clip": 0.5, "epsilon": 0.5}}, changes)[-1]

    assert 0.45 < last.metrics["epsilon"] <= 0.5


def test_an_attacker_neither_clips_nor_has_an_account():
    table, state = sending(np.full((2, 1), 4.0), steady("tight-scaling"), epsilon=1e4), State()

    [done] = unstored(
        table, {"attack": {"kind": "sign-flip", "devices": [1]}, "link.max_power": "1e6 W"}, state
    )

    assert done.model.item() == pytest.approx((0.5 - 4) / 2, abs=0.02)
    assert state["privacy-spent"].tolist() == pytest.approx([mu_for(1e4) ** 2, 0])


def test_a_private_run_resumes_with_its_account(monkeypatch):
    assert resumes_to_the_same_bits({"privacy": {"clip": 0.5, "noise": 0.1}, "link.groups": 2}, monkeypatch)


def test_more_rounds_under_a_target_are_another_run():
    target = {"privacy": {"clip": 0.5, "epsilon": 1}}

    [short], [long] = (run_classes(target | {"rounds": rounds}).runs for rounds in (2, 4))

    assert short.rows[-1]["epsilon"] == pytest.approx(long.rows[-1]["epsilon"]) == pytest.approx(1)


class Renamed(extend.TightScaling):
    pass


class Doubled(extend.TightScaling):
    def aggregate(self, updates, weights, round_):
        return super().aggregate(2 * updates, weights, round_)


class Silent:
    sees_others = False

    def forge(self, own, honest, round_):
        assert not len(honest)
        return 0 * own


class Peeking(extend.FedAvg):
    pass


def with_batchnorm():
    return nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))


def star(parts, model, round_):
    return model


NOISY = {"privacy.noise": 0.1}
TRUSTED = NOISY | {"privacy.trusted": True}
DIGITAL = {"link": {"kind": "digital", "max_power": "0 dBm"}}
BREACHES = [
    (1, {"link.kind": "error-feedback"}),
    (1, {"link.kind": "one-bit"}),
    (1, {"link.kind": "one-bit", "privacy.epsilon": 3}),
    (2, {"link.kind": "optimal-power"}),
    (2, {"link.kind": "regularised-inversion"}),
    (2, {"link.kind": "non-coherent"}),
    (2, {"link.kind": Doubled}),
    (2, {"link": lambda updates, weights, round_: weights @ updates}),
    (2, NOISY | {"link.peak_limit": "0 dBm"}),
    (3, {"link.scheduling": {"kind": "best", "by": "norm", "count": 2}}),
    (3, {"link.scheduling": {"kind": "best", "by": "product", "count": 2}, "link.coherence": "round"}),
    (3, {"link.scheduling": lambda contenders: contenders.norms > 0}),
    (3, DIGITAL | NOISY | {"link.sparsify": {"kind": "top-k", "share": 0.5}}),
    (3, {"link.battery": "1 J"}),
    (4, {"training.algorithm": "scaffold", "training.optimiser": "adam"}),
    (5, {"data.standardise": True}),
    (5, {"data": {"kind": lambda: CLASSES["data"]["train"], "standardise": True}}),
    (5, {"data.task": "regression", "training.learning_rate": "1/smoothness"}),
    (5, {"model": with_batchnorm}),
    (5, {"training.algorithm": Peeking}),
    (5, {"training.algorithm": lambda received, cohort, round_: cohort.train(received)}),
    (5, {"network": "gossip"}),
    (5, {"network": star}),
    (5, {"network": {"kind": "tiers", "edges": 2, "band": "shared"}}),
    (5, {"attack": {"kind": "little-is-enough", "share": 0.25, "z": 1}}),
    (5, {"attack": {"kind": lambda own, honest, round_: own, "share": 0.25}}),
    (6, {"link": "ideal"}),
    (6, DIGITAL),
    (6, DIGITAL | TRUSTED),
    (6, {"link.noise_power": "0 W"}),
    (6, TRUSTED | {"attack": {"kind": "sign-flip", "share": 0.25}}),
    (7, TRUSTED | {"link.server.antennas": 2}),
    (8, TRUSTED | {"link.knowledge": 0.9}),
    (8, TRUSTED | {"link.phase_error": "5 deg"}),
]


@pytest.mark.parametrize(("condition", "changes"), BREACHES)
def test_a_breach_is_refused_with_its_condition(condition, changes):
    with pytest.raises(InputError, match=f"breaks condition {condition}: {CONDITIONS[condition]}"):
        run_classes(PRIVATE | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"link.kind": Renamed},
        {"attack": {"kind": Silent, "share": 0.25}},
        {"link.noise_power": "0 W", "privacy.noise": 1},
        {"model": with_batchnorm, "training.personal": ["0.*"]},
        {"link.scheduling": {"kind": "best", "count": 2}, "link.coherence": "round"},
    ],
)
def test_what_keeps_the_conditions_has_an_epsilon(changes):
    assert unstored(CLASSES | PRIVATE, changes)[-1].metrics["epsilon"] > 0


@pytest.mark.parametrize(
    "kind", ["error-feedback", "one-bit", "optimal-power", "non-coherent", "ofdma", Doubled]
)
def test_on_any_other_link_the_devices_own_noise_counts_alone(kind):
    last = unstored(CLASSES | PRIVATE, {"link.kind": kind, "privacy.noise": 2.0})[-1]

    assert last.metrics["epsilon"] == pytest.approx(epsilon_for([0.5 / 2] * 6))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"privacy": {"epsilon": 3}}, "privacy.clip is missing"),
        ({"network": {"kind": "buffered", "size": 2}}, "network.staleness must be 0"),
        ({"privacy.delta": 1}, "privacy.delta"),
        ({"privacy.trusted": True}, "privacy.trusted has no effect"),
        (DIGITAL | NOISY | {"privacy.epsilon": 3}, "privacy.noise follows from privacy.epsilon"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        airfed.run(CLASSES | PRIVATE, changes) if "privacy" not in changes else run_classes(changes)


def test_the_table_rounds_the_worst_seed_s_epsilon_up():
    cases = {"Plain": {}, "Private": PRIVATE}

    results = run_classes({"cases": cases, "sweep.seed": [0, 1]})

    worst = max(run.rows[-1]["epsilon"] for run in results.runs if run.case == "Private")
    assert results.table()["epsilon"].tolist() == pytest.approx([np.nan, worst], nan_ok=True)
    shown, delta = results.table(as_text=True)["Largest ε"][1].split(" at δ = ")
    assert worst <= float(shown) < 1.01 * worst and float(delta) == 1e-5


@pytest.mark.parametrize("value", [0.1, [0.1, 0.2]])
def test_a_link_s_own_metric_named_epsilon_is_not_shown_as_a_guarantee(value):
    def greedy(updates, weights, round_):
        round_.record(epsilon=value)
        return weights @ updates

    assert "Largest ε" not in run_classes({"link": greedy, "rounds": 1}).table(as_text=True)


def test_a_device_weighs_more_in_its_group_and_so_needs_more_noise():
    table = sending(np.ones((6, 12)), steady("tight-scaling", groups=3), epsilon=4.377178)

    [done] = unstored(table, {})

    assert done.metrics["noise_variance"] == pytest.approx((0.5 / 2) ** 2, rel=1e-5)


def test_an_update_that_is_not_finite_is_sent_as_zeros():
    link = steady("tight-scaling", max_power="1e6 W")

    [done] = unstored(sending([[np.nan, 1], [np.inf, 1], [0.3, 0]], link), {})

    assert done.model.tolist() == pytest.approx([0.1, 0], abs=1e-5)


def test_none_switches_privacy_and_an_attack_off_beside_their_swept_keys():
    table = CLASSES | PRIVATE | {"attack": {"kind": "sign-flip", "share": 0.25}, "rounds": 1}
    table["cases"] = {"Both": {}, "Neither": {"privacy": "none", "attack": "none"}}
    table["sweep"] = {"privacy.clip": [0.1, 1], "attack.scale": [1, 2]}

    runs = airfed.run(table, progress=False).runs

    found = {(run.case, "epsilon" in run.rows[0], "attackers" in run.rows[0]) for run in runs}
    assert (
        found == {("Both", True, True), ("Neither", False, False)} and len({run.folder for run in runs}) == 5
    )


def test_a_link_is_measured_with_its_privacy():
    plain, private = (
        airfed.measure_link(CLASSES, changes, symbols=60)["snr_db"][0]
        for changes in ({}, {"privacy": {"clip": 0.5, "epsilon": 1}})
    )

    assert private < 0 < plain


def test_regression_data_of_zeros_stay_finite():
    table = regression([(np.zeros((1, 2)), np.zeros(1))] * 2) | {"link": steady("tight-scaling")} | PRIVATE

    assert np.isfinite(models_of(unstored(table, {"rounds": 2}))).all()
