"""Edge servers and a cloud, against the flat run and closed forms."""

import numpy as np
import pytest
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

from airfed import InputError, extend

UNEQUAL = CLASSES | {
    "data": CLASSES["data"] | {"devices": 7, "partition": {"kind": "dirichlet", "alpha": 1.0}}
}
DIGITAL = {"kind": "digital", "max_power": "30 dBm", "subcarriers": 4, "bits": 32, "airtime": "needed"}
PLACES = [[-90, 0], [80, 10], [-120, 40], [100, -30]]
EDGES = [[-100, 0], [100, 0]]
PLACED = {"link.max_power": "20 dBm", "link.path_loss": {"positions": PLACES}}
PROCESSOR = {"clock": ["1 Hz", "2 Hz", "4 Hz", "8 Hz"], "cycles_per_sample": 1 / 32}


def tiers(edges, **settings):
    return {"network": {"kind": "tiers", "edges": edges, **settings}}


@pytest.mark.parametrize(
    ("network", "changes"),
    [
        (tiers(3), {}),
        (tiers(7, band="shared"), {"training.participation": 0.4}),
        (tiers(2), {"training.server": "momentum"}),
        (tiers(2, backhaul=DIGITAL), {"link": DIGITAL}),
        (tiers(2), {"link": DIGITAL | {"kind": "ofdma", "airtime": None}}),
    ],
)
def test_a_cloud_in_each_round_equals_flat_fedavg_without_errors(network, changes):
    changes = {"link": {"kind": "ideal"}} | changes
    changes["link"] = {key: value for key, value in changes["link"].items() if value is not None}

    own, flat = unstored(UNEQUAL, changes | network), unstored(UNEQUAL, changes)

    np.testing.assert_allclose(models_of(own), models_of(flat), atol=1e-6)


@pytest.mark.parametrize("band", ["separate", "shared"])
def test_one_edge_equals_the_flat_run_at_each_cloud_round_with_its_noise_and_its_costs(band):
    changes = {"training.algorithm": "scaffold", "link.processor": {}}
    changes |= {"link.downlink": {"kind": "analog", "max_power": "0 dBm"}}

    own, flat = unstored(UNEQUAL, changes | tiers(1, every=3, band=band)), unstored(UNEQUAL, changes)

    np.testing.assert_allclose(models_of(own)[2::3], models_of(flat)[2::3], atol=1e-5)
    assert (models_of(own)[2] == models_of(own)[4]).all()
    assert own[-2].metrics == pytest.approx(flat[-2].metrics, rel=1e-3)


def test_edges_go_their_own_way_between_the_clouds_rounds():
    targets, samples = np.array([1.0, 3.0, -4.0]), np.array([1, 3, 2])
    curvatures = np.array([1.0, 1.0, 4.0])
    clients = [
        (np.full((count, 1), curvature**0.5), np.full(count, target * curvature**0.5))
        for target, count, curvature in zip(targets, samples, curvatures, strict=True)
    ]

    rounds = unstored(regression(clients, local_steps=1), tiers(2, every=3) | {"rounds": 6})

    cloud = 0.0
    for number in (3, 6):
        first, second = cloud, cloud
        for _ in range(3):
            first += 0.2 * (2.5 - first)
            second += 0.8 * (-4 - second)
        cloud = (4 * first + 2 * second) / 6
        assert rounds[number - 1].model.item() == pytest.approx(cloud)


def test_the_noise_is_that_of_the_cells_by_their_squared_weights_and_of_the_cloud():
    size, weights = 1_500, np.array([3, 2]) / 5
    link = {"kind": "over-the-air", "max_power": "-20 dBm", "channel": Steady, "subcarriers": 50}
    backhaul = link | {"max_power": "-10 dBm"}

    [done] = unstored(
        fixed_messages(np.ones((5, size))), tiers(2, backhaul=backhaul) | {"link": link, "rounds": 1}
    )

    cells = np.array([done.metrics[f"cell-{edge}/noise_variance"] for edge in range(2)])
    variance = weights**2 @ cells + done.metrics["backhaul/noise_variance"]
    # F N0 / 2P, for values of one.
    assert cells == pytest.approx(50 * 1e-8 / 2e-5)
    assert RARE < stats.chi2.cdf((done.model - 1).square().sum().item() / variance, size) < 1 - RARE
    assert done.metrics["aggregation_error"] == pytest.approx(weights**2 @ cells, rel=0.2)


def test_the_noise_of_each_edge_is_normal_and_its_own():
    link = {"kind": "over-the-air", "max_power": "-20 dBm", "channel": Steady, "subcarriers": 50}
    noises = []

    class Listening(extend.FedAvg):
        def train(self, received, cohort, round_):
            return received.new_ones(received.shape)

        def update(self, delivery, cohort, round_):
            noises.append((delivery.update.numpy() - 1) / 0.025**0.5)
            return delivery.update

    changes = tiers(2) | {"link": link, "rounds": 2, "training.algorithm": Listening}
    unstored(fixed_messages(np.ones((2, 1_500))), changes)

    assert stats.kstest(np.ravel(noises), stats.norm.cdf).pvalue > RARE
    assert len(set(np.ravel(noises))) > 5_990


def test_cells_compute_side_by_side_and_take_turns_on_a_separate_band():
    changes = {"link.processor": PROCESSOR, "rounds": 1, "link.subcarrier_spacing": "10 Hz"}
    changes |= {"link.downlink": {"kind": "analog", "max_power": "0 dBm"}}

    [separate], [shared] = (
        unstored(CLASSES, changes | tiers(2, band=band)) for band in ("separate", "shared")
    )

    # A transmission takes 0.6 s. The second cell is ready after 0.25 s, and done before the first is ready.
    assert separate.metrics["time_s"] == pytest.approx(2 * 0.6 + 1 + 0.6)
    assert (separate.metrics["channel_uses"], shared.metrics["channel_uses"]) == (4 * 21, 3 * 21)
    del changes["link.processor"]
    [separate], [shared] = (
        unstored(CLASSES, changes | tiers(2, band=band)) for band in ("separate", "shared")
    )
    assert (separate.metrics["time_s"], shared.metrics["time_s"]) == pytest.approx((4 * 0.6, 3 * 0.6))


def test_under_ofdma_each_cell_has_its_share_of_the_band():
    link = {"kind": "ofdma", "max_power": "0 dBm", "channel": Steady, "allocation": "equal"}
    changes = {"link": link | {"processor": PROCESSOR}, "rounds": 1}

    [own], [flat] = unstored(CLASSES, changes | tiers(3)), unstored(CLASSES, changes)

    for name in ("time_s", "energy_j", "channel_uses", "arrivals"):
        assert own.metrics[name] == pytest.approx(flat.metrics[name])


def test_a_device_joins_the_nearest_edge_and_its_gain_leads_there():
    link = {"kind": "tight-scaling", "max_power": "20 dBm", "channel": Steady, "subcarriers": 1}
    link["path_loss"] = {"positions": PLACES, "reference_gain": "0 dB", "exponent": 2}

    [run] = run_classes(tiers(EDGES) | {"link": link, "rounds": 1}).runs

    assert run._topology.groups == (0, 1, 0, 1) and run._topology.edges == ((-100, 0), (100, 0))
    costs = [run.rows[0][f"cell-{edge}/inversion_cost"] for edge in range(2)]
    assert costs == pytest.approx([(100 + 2000) / 2, (500 + 900) / 2])


def test_a_run_that_ends_between_the_clouds_rounds_says_so():
    spare, whole = (unstored(CLASSES, tiers(2, every=3) | {"rounds": rounds}) for rounds in (5, 6))

    assert "After round 5, the cloud's model was still that of round 3" in spare[-1].notes[0]
    assert not any(done.notes for done in spare[:-1] + whole)


def test_the_checks_before_a_run_do_not_go_by_a_server_that_is_far_away():
    far = {"positions": [[x + 50_000, y] for x, y in PLACES]}
    link = {"kind": "ofdma", "max_power": "20 dBm", "path_loss": far, "deadline": "0.1 s"}
    link["scheduling"] = {"kind": "within", "distance": "40 m"}

    [done] = unstored(CLASSES, tiers([[x + 50_000, y] for x, y in EDGES]) | {"link": link, "rounds": 1})

    assert sorted(done.metrics["scheduled"]) == [0, 1, 3] and done.metrics["arrivals"] == 3


def test_a_device_is_as_late_in_its_cell_as_on_the_star():
    changes = {"link": {"kind": "ideal", "processor": {"stragglers": {"delay": "1 s"}}}}

    own, flat = unstored(CLASSES, changes | tiers(3)), unstored(CLASSES, changes)

    assert [done.metrics["time_s"] for done in own] == [done.metrics["time_s"] for done in flat]


def test_a_deadline_and_a_battery_act_in_each_cell():
    link = {"kind": "ideal", "processor": PROCESSOR | {"energy_coefficient": 1}, "deadline": "0.6 s"}
    changes = {"link": link | {"battery": "70 J"}}

    own, flat = unstored(CLASSES, changes | tiers(2)), unstored(CLASSES, changes)

    np.testing.assert_allclose(models_of(own), models_of(flat), atol=1e-6)
    for name in ("late", "devices_left", "time_s", "energy_j"):
        assert [done.metrics[name] for done in own] == pytest.approx([done.metrics[name] for done in flat])


@pytest.mark.parametrize("band", ["separate", "shared"])
def test_it_resumes_to_the_same_bits(band, monkeypatch):
    backhaul = DIGITAL | {"bits": 4, "sparsify": {"kind": "top-k", "share": 0.5}}
    changes = tiers(EDGES, every=2, band=band, backhaul=backhaul) | PLACED
    changes |= {
        "link.kind": "error-feedback",
        "link.channel": {"kind": "waves", "doppler": "5 Hz", "ports": 2},
    }
    changes |= {
        "training.algorithm": "scaffold",
        "training.participation": 0.75,
        "training.learning_rate": 0.1,
    }

    assert resumes_to_the_same_bits(changes, monkeypatch)


BATCH_NORM = {"model": nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (tiers(5), "network.edges = 5 leaves a cell empty, since there are 4 devices"),
        (tiers([*EDGES, [0, 900]]) | PLACED, r"leaves cell 2 empty: .* \[0.0, 900.0\]"),
        (tiers(EDGES), "has positions, but the devices have none"),
        (tiers([[1]]), "must be a count from 1"),
        (tiers(2, band="shared") | PLACED, "network.edges must be positions"),
        (tiers(2, band="shared") | {"link": DIGITAL}, "only for analog signals"),
        (tiers(2, band="shared") | {"link.server.antennas": 2}, "through an array"),
        (tiers(2, every=2) | BATCH_NORM, "model has buffers"),
        (tiers(2, band="shared") | BATCH_NORM, "model has buffers"),
        (tiers(2, backhaul={"scheduling": {"kind": "random", "count": 3}}), "3 is more than the 2 devices"),
        (
            tiers(2, backhaul=DIGITAL | {"processor": {}}),
            "network.backhaul.processor acts on the whole round",
        ),
        (tiers(2, backhaul=DIGITAL | {"threshold": 0.5}), "network.backhaul.threshold has no effect"),
        (
            tiers(2, backhaul=DIGITAL | {"path_loss": {"distances": ["1 m"] * 4}}),
            "network.backhaul.path_loss.distances has 4 entries for 2",
        ),
        (tiers(2) | {"link.channel.ports": 2, "link.port_rule": "least-interference"}, "no other receiver"),
    ],
)
def test_what_makes_no_sense_is_refused_before_the_run(changes, cause):
    with pytest.raises(InputError, match=cause):
        run_classes(changes)
