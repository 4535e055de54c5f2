"""Runs on neighbouring data sets, whose models alone tell the real shift and the real noise.

Device 0 has one sample whose target is so far off that its update always has the same direction, and is
clipped. The others' updates are zero. Both runs have the same noise, so their difference is the shift.
"""

import numpy as np
import pytest
import torch
from scipy import stats
from support import RARE, models_of, regression, unstored

import airfed
from airfed.privacy import epsilon_for

WIDTH, SYMBOLS, ROUNDS, CLIP = 4096, 2, 3, 0.5
SIZE = WIDTH * SYMBOLS
SCHEMES = ["over-the-air", "tight-scaling", "broadband", "cotaf"]
DENSE = np.full(SIZE, SIZE**-0.5)
SAMPLES = [2, 1, 1]


def zero_model():
    layer = torch.nn.Linear(SIZE, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    return layer


def experiment(features, link, **privacy):
    clients = [(np.zeros((count, SIZE)), np.zeros(count)) for count in SAMPLES]
    clients[0] = np.tile(features, (SAMPLES[0], 1)), np.full(SAMPLES[0], 1e4)
    radio = {} if link["kind"] == "ideal" else {"max_power": "-20 dBm", "subcarriers": WIDTH}
    tables = {"model": zero_model, "link": radio | link, "privacy": {"clip": CLIP} | privacy}
    return regression(clients, local_steps=1) | {"rounds": ROUNDS} | tables


def steps_of(features, link, **privacy):
    """Return the changes of the model [round, symbol, slot], and the metrics of the last round."""
    rounds = unstored(experiment(features, link, **privacy), {})
    changes = np.diff(models_of(rounds).astype(float), axis=0, prepend=0)
    return changes.reshape(ROUNDS, SYMBOLS, WIDTH), rounds[-1].metrics


def audit(link, other=0 * DENSE, **privacy):
    """Return the measured μ of an update that lies wholly in each round's worst slot, and the metrics."""
    with_data, metrics = steps_of(DENSE, link, **privacy)
    without, _ = steps_of(other, link, **privacy)
    noise, _ = steps_of(0 * DENSE, link, **privacy)
    shifts = abs(with_data - without) * SIZE**0.5
    deviations = np.sqrt(np.square(noise).mean(axis=2, keepdims=True))
    return np.linalg.norm((shifts / deviations).max(axis=(1, 2))), metrics


LOW, HIGH = np.sqrt(WIDTH / stats.chi2.isf([RARE / 12, 1 - RARE / 12], WIDTH))
"""The χ² law's bounds on a measured μ over the true one: about 6% each way."""


@pytest.mark.parametrize("kind", SCHEMES)
@pytest.mark.parametrize("privacy", [{}, {"epsilon": 2}, {"epsilon": 2, "noise": 0.3}], ids=str)
def test_the_measured_mu_is_the_reported_one(kind, privacy):
    # Few slots are truncated, so that the devices' noise is the same on nearly all.
    measured, metrics = audit({"kind": kind, "threshold": 0.01}, **privacy)

    reported = metrics["privacy_mu"]
    assert metrics["epsilon"] == epsilon_for(reported) <= privacy.get("epsilon", np.inf)
    # The estimate carries the others' noise too, which the account must not count.
    assert measured < HIGH * reported and (measured > LOW * reported or "noise" in privacy)


@pytest.mark.parametrize(
    ("link", "privacy"),
    [
        ({"channel": {"ports": 4}, "port_rule": {"kind": "hybrid", "criterion": "variance"}}, {}),
        ({"path_loss": {"gains": ["-3 dB", "-9 dB", "0 dB"]}}, {}),
        ({"packing": "complex", "subcarriers": WIDTH // 2}, {}),
        ({"senders": "own"}, {"epsilon": 8}),
        ({"threshold": 0.001}, {"noise": 0.05, "trusted": True}),
        ({"threshold": 0.001}, {"noise": 0.2, "trusted": True, "epsilon": 8}),
    ],
    ids=str,
)
def test_the_account_is_tight_on_other_radios_and_with_trusted_noise(link, privacy):
    measured, metrics = audit({"kind": "tight-scaling"} | link, **privacy)

    assert LOW < measured / metrics["privacy_mu"] < HIGH


def test_replaced_data_can_shift_twice_as_far():
    measured, metrics = audit({"kind": "tight-scaling"}, other=-DENSE, neighbours="replaced")

    assert LOW < measured / metrics["privacy_mu"] < HIGH


@pytest.mark.parametrize(
    "link",
    [
        {"knowledge": 0.7},
        {"phase_error": "40 deg"},
        {"peak_limit": "-50 dBm"},
        {"groups": 2},
        {"server": {"antennas": 3}, "coherence": "round", "channel": {"spectrum": "flat"}},
        {
            "server": {"antennas": 3, "combiner": "blind"},
            "coherence": "round",
            "channel": {"spectrum": "flat"},
        },
        {"surface": {"elements": 3}, "coherence": "round", "channel": {"spectrum": "flat"}},
    ],
    ids=str,
)
def test_the_model_never_shows_more_than_is_reported(link):
    measured, metrics = audit({"kind": "tight-scaling"} | link)

    assert 0 < measured < HIGH * metrics["privacy_mu"]


@pytest.mark.parametrize("kind", SCHEMES)
def test_nothing_outside_an_update_depends_on_the_data(kind):
    half = DENSE * (np.arange(SIZE) % 2)

    (one, metrics), (other, others) = (steps_of(data, {"kind": kind}) for data in (half, 0 * half))

    assert np.array_equal(one[..., ::2], other[..., ::2]) and not np.array_equal(one, other)
    assert metrics["epsilon"] == others["epsilon"]


@pytest.mark.parametrize("privacy", [{"noise": 2.0}, {"epsilon": 3}])
def test_a_device_that_adds_its_own_noise_is_hidden_by_it(privacy):
    """With single updates, the receiver sees device 0 under its own noise alone, as this aggregator does."""
    link = {"kind": "ideal"}
    first = {"training.aggregator": lambda rows, weights: rows[0]}
    runs = [unstored(experiment(data, link, **privacy), first) for data in (DENSE, 0 * DENSE)]
    with_data, noise = (np.diff(models_of(rounds).astype(float), axis=0, prepend=0) for rounds in runs)

    measured = np.linalg.norm(np.linalg.norm(with_data - noise, axis=1) / noise.std(axis=1))

    metrics = runs[0][-1].metrics
    assert LOW < measured / metrics["privacy_mu"] < HIGH
    assert metrics["epsilon"] == pytest.approx(privacy.get("epsilon", epsilon_for([CLIP / 2] * ROUNDS)))


def scale_of(metrics):
    """Return γ over the thermal noise's deviation, for one scale a round and no divisor."""
    return metrics["noise_variance"] ** -0.5


@pytest.mark.parametrize("packing", ["real", "complex"])
def test_imperfect_csi_counts_the_complex_amplitude_that_arrives(packing):
    link = {"kind": "over-the-air", "knowledge": 0.7, "senders": "own", "packing": packing}
    link["subcarriers"] = SIZE if packing == "real" else SIZE // 2
    table = experiment(DENSE, link) | {"rounds": 1}
    seen = airfed.trace(table, symbols=1)
    true, known = seen.gains[0, :, 0], seen.known[0, :, 0]
    amplitudes = np.where(abs(known) >= 0.3, abs(true / known), 0).max(axis=1)

    [done] = unstored(table, {})

    expected = (np.array(SAMPLES) / 4 * CLIP * amplitudes).max() * scale_of(done.metrics)
    assert done.metrics["privacy_mu"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("surface", [{}, {"elements": 5, "gain": "0 dB"}])
@pytest.mark.parametrize("packing", ["real", "complex"])
def test_an_array_counts_what_all_antennas_hear(surface, packing):
    heard = []

    def first_antenna(gains, weights):
        heard.append(gains.copy())
        return np.eye(1, gains.shape[1])[0]

    link = {
        "kind": "over-the-air",
        "threshold": 1e-3,
        "senders": "own",
        "coherence": "round",
        "packing": packing,
    }
    link |= {"channel": {"spectrum": "flat"}, "path_loss": {"gains": ["-3 dB", "-9 dB", "0 dB"]}}
    link |= {"server": {"antennas": 4, "combiner": first_antenna}, "surface": surface}

    [done] = unstored(experiment(DENSE, link), {"rounds": 1})

    amplitudes = np.linalg.norm(heard[-1], axis=1) / abs(heard[-1][:, 0])
    expected = (np.array(SAMPLES) / 4 * CLIP * amplitudes).max() * scale_of(done.metrics)
    assert done.metrics["privacy_mu"] == pytest.approx(expected, rel=1e-4)


def test_imperfect_csi_counts_through_a_surface_too():
    """One antenna hears just what the beam leaves, which a trace shows."""
    link = {
        "kind": "over-the-air",
        "knowledge": 0.7,
        "senders": "own",
        "coherence": "round",
        "threshold": 1e-3,
    }
    link |= {"channel": {"spectrum": "flat"}, "surface": {"elements": 3, "phases": "random", "gain": "0 dB"}}
    table = experiment(DENSE, link) | {"rounds": 1}
    seen = airfed.trace(table, {"privacy": "none"}, symbols=1)

    [done] = unstored(table, {})

    amplitudes = abs(seen.gains / seen.known)[0, :, 0, 0]
    expected = (np.array(SAMPLES) / 4 * CLIP * amplitudes).max() * scale_of(done.metrics)
    assert done.metrics["privacy_mu"] == pytest.approx(expected, rel=1e-4)


def test_a_blind_array_counts_each_device_s_true_gain():
    """With one antenna and one device, the estimate is |h|² times the update, and the antenna hears |h|."""
    link = {"kind": "over-the-air", "server": {"combiner": "blind"}, "coherence": "round"}
    link |= {"channel": {"spectrum": "flat"}, "path_loss": {"gains": ["-9 dB"]}}
    tables = [experiment(data, link) for data in (DENSE, 0 * DENSE)]
    for table in tables:
        del table["data"]["train"]["clients"][1:]

    [with_data], [noise] = (unstored(table, {"rounds": 1}) for table in tables)

    measured = (with_data.model - noise.model).norm() / noise.model.std()
    assert LOW < measured / noise.metrics["privacy_mu"] < HIGH


def test_interference_hides_nothing():
    link = {"kind": "over-the-air", "path_loss": {"positions": [[2, 1], [3, 1], [4, 2]]}, "threshold": 0.01}
    loud = link | {"interferers": [{"position": [1, 1], "power": "0 dBm"}]}

    [quiet], [disturbed] = (unstored(experiment(DENSE, one), {"rounds": 1}) for one in (link, loud))

    assert disturbed.metrics["noise_variance"] > 100 * quiet.metrics["noise_variance"]
    assert disturbed.metrics["epsilon"] == pytest.approx(quiet.metrics["epsilon"])
