"""Cells on a shared band, and interferers from outside."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats
from support import ANALOG, CLASSES, RARE, Steady, fixed_messages, in_rounds, models_of, run_classes, unstored

from airfed import InputError, extend
from airfed.core.streams import Streams
from airfed.networks.catalogue import NETWORKS
from airfed.radio.radio import Transmission
from airfed.schemes.catalogue import LINKS
from airfed.schemes.power_control import denoising_factor

PLACES = np.array([[-3.0, 1], [2, 0.5], [-1, -1], [4, 2], [0.5, 0]])
EDGES = np.array([[-2.0, 0], [2, 0]])
CELLS = [np.array([0, 2]), np.array([1, 3, 4])]
PATH_LOSS = {"positions": PLACES.tolist(), "reference_gain": "-10 dB"}
SHARED = {"kind": "tiers", "edges": EDGES.tolist(), "band": "shared"}
BANDS = "shared", "separate"
WIDTH, SYMBOLS, POWER, NOISE, THRESHOLD = 4, 5, 1e-3, 1e-7, 0.4


def estimates(updates, link, network=SHARED):
    """Return what each edge makes of the first round."""
    found = []

    def recording(parts, model, round_):
        step = parts.step
        object.__setattr__(
            parts, "step", lambda *given: found.append(given[1].update.numpy()) or step(*given)
        )
        return planned.advance(parts, model, round_)

    planned = NETWORKS.make(network).plan(extend.NetworkFacts(len(updates), 1, 0, LINKS.make(link), None, 0))
    unstored(fixed_messages(updates), {"link": link, "network": recording, "rounds": 1})
    return found


class Air:
    """The random numbers of the round, from the addresses of its scopes."""

    def __init__(self, link):
        self.radio = LINKS.make(link).radio

    def streams(self, cell, edge):
        return Streams(0).at("link", 0, "scope", f"cell-{cell}", "receiver", f"edge-{edge}")

    def gains(self, cell, edge):
        """Return the known and the true gains [symbol, device, port, subcarrier] of a cell's devices."""
        receiver = "receiver", f"edge-{edge}"
        lasting = Streams(0).at("link", 0, *receiver), Streams(0).at(*receiver)
        finder = self.radio.finder(Transmission(0, CELLS[cell], self.streams(cell, edge), *lasting, 0, 0), 1)
        known, true, _ = finder.trace(SYMBOLS)
        paths = (0.1 * np.linalg.norm(PLACES[CELLS[cell]] - EDGES[edge], axis=1) ** -3.0).clip(max=1) ** 0.5
        if cell != edge:
            paths = paths * np.exp(2j * np.pi * finder.address.for_run().at("path phase").uniforms()[0])
        return known * paths[:, None, None], true * paths[:, None, None], abs(known) >= THRESHOLD


def transcription(updates, link):
    """y_r = Σ_m h_rm x_m + z_r, with x_m = γ ρ Δ/ĥ, one symbol at a time."""
    air, packing = Air(link), 2 if link.get("packing") == "complex" else 1
    values = updates if packing == 1 else updates[:, ::2] + 1j * updates[:, 1::2]
    values = values.reshape(len(updates), SYMBOLS, WIDTH)
    gains = {pair: air.gains(*pair) for pair in itertools.product(range(2), repeat=2)}
    heard, scales = np.zeros((2, SYMBOLS, WIDTH), complex), np.zeros((2, SYMBOLS))
    for cell, symbol in itertools.product(range(2), range(SYMBOLS)):
        known, _, keep = (array[symbol] for array in gains[cell, cell])
        signals = []
        for row, device in enumerate(CELLS[cell]):
            inverse = keep[row] / abs(known[row]) ** 2
            score = inverse.sum(1) * NOISE / POWER
            if link["port_rule"] != "fewest-truncated":
                leaked = (inverse * abs(gains[cell, 1 - cell][0][symbol, row]) ** 2).mean(1)
                score = score + link["port_rule"]["weight"] * leaked
            port = min(range(len(score)), key=lambda port: (-keep[row, port].sum(), score[port]))
            signal = keep[row, port] * values[device, symbol] / len(CELLS[cell]) / known[row, port]
            signals.append((row, port, signal))
        scales[cell, symbol] = gamma = math.sqrt(POWER / max((abs(one) ** 2).sum() for *_, one in signals))
        for (row, port, signal), edge in itertools.product(signals, range(2)):
            sent = gamma * signal
            limit = POWER / 2 if "peak_limit" in link else math.inf
            sent = sent * min(1, math.sqrt(limit / max((abs(sent) ** 2).sum(), 1e-30)))
            heard[edge, symbol] += gains[cell, edge][1][symbol, row, port] * sent
    found = []
    for edge in range(2):
        chunk = extend.Chunk(air.streams(edge, edge).key("noise"), range(1), np.zeros(1, int), 64)
        noise = 2**0.5 * chunk.gaussians(1).real.ravel()[: updates.shape[1]].astype(float)
        noise = noise if packing == 1 else noise[::2] + 1j * noise[1::2]
        estimate = ((heard[edge] + math.sqrt(NOISE / 2) * noise.reshape(SYMBOLS, WIDTH)).T / scales[edge]).T
        found.append(
            estimate.real.ravel() if packing == 1 else np.ascontiguousarray(estimate).ravel().view(float)
        )
    return found


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"packing": "complex", "peak_limit": f"{POWER / 2} W"},
        {"port_rule": {"kind": "least-interference", "weight": 0.01}},
        {"port_rule": {"kind": "least-interference", "weight": 1}, "coherence": "round", "knowledge": 0.9},
        {"channel": {"kind": "waves", "ports": 3, "doppler": "500 Hz", "rician_factor": 1}},
    ],
)
def test_two_cells_equal_a_transcription_with_complex_signals(changes):
    link = {"kind": "tight-scaling", "max_power": f"{POWER} W", "noise_power": f"{NOISE} W", "senders": "own"}
    link |= {"subcarriers": WIDTH, "threshold": THRESHOLD, "path_loss": PATH_LOSS, "channel": {"ports": 3}}
    link |= {"port_rule": "fewest-truncated"} | changes
    size = WIDTH * SYMBOLS * (2 if "packing" in link else 1)
    updates = np.random.default_rng(0).normal(size=(5, size)) + np.linspace(-1, 1, size)

    found, alone = estimates(updates, link), estimates(updates, link, SHARED | {"band": "separate"})

    np.testing.assert_allclose(found, transcription(updates, link), atol=2e-5)
    assert np.abs(np.subtract(found, alone)).max() > 0.05


class FixedAmplitudes(extend.RadioLink):
    """Each value arrives with its device's amplitude, and the sum is multiplied by a factor."""

    amplitudes: tuple[float, ...]
    factor: float

    def aggregate(self, updates, weights, round_):
        amplitudes = torch.tensor(self.amplitudes)[round_.devices]
        sent = extend.superpose(extend.select_ports(self, updates, round_), updates, amplitudes)
        return extend.receive(sent, 1.0, torch.tensor(1 / self.factor))


def test_the_best_receive_factor_gives_the_least_error_of_the_sum():
    size, best, least = 1_900, 1.1450382, 0.2824427
    updates = np.random.default_rng(0).choice([-1.0, 1.0], (4, size))
    # The other cell's first device arrives with a random phase, and its second one is silent.
    link = {"kind": FixedAmplitudes, "max_power": "1 kW", "noise_power": "0.02 W", "channel": Steady}
    network = {"kind": "tiers", "edges": 2, "band": "shared"}
    [turn] = (
        LINKS.make(link | {"amplitudes": [], "factor": 1.0})
        .radio.finder(
            Transmission(0, np.array([2]), Streams(0), Streams(0), Streams(0).at("receiver", "edge-0"), 0, 0),
            1,
        )
        .address.for_run()
        .at("path phase")
        .uniforms()[0]
    )
    link["amplitudes"] = [1, 0.5, 0.05**0.5 / math.cos(2 * math.pi * turn), 0]

    errors = [
        np.square(estimates(updates, link | {"factor": factor}, network)[0] - updates[:2].sum(0))
        for factor in (best, 0.7 * best, 1.3 * best)
    ]

    # The mean of 1,900 squares is normal: five standard errors.
    assert errors[0].mean() == pytest.approx(least, abs=5 * errors[0].std() / size**0.5)
    assert min(errors[1].mean(), errors[2].mean()) > 1.5 * least
    assert pytest.approx((best, least)) == (1.5 / (1.25 + 0.06), 2 - 1.5**2 / (1.25 + 0.06))


def test_power_control_counts_interference_in_its_receive_factor():
    """Where both devices are too weak to invert, the factor is Σa/(Σa² + I + s²)."""
    amplitudes = torch.tensor([[0.2], [0.1]], dtype=torch.float64)
    link = {"kind": "optimal-power", "max_power": "1 W", "noise_power": "0.02 W", "channel": Steady}
    link |= {"subcarriers": 1, "senders": "own"}
    link["path_loss"] = {"positions": [[5, 0], [10, 0]], "reference_gain": "0 dB", "exponent": 2}
    link["interferers"] = [{"position": [0, 10], "power": "10 W"}]

    [delivery] = in_rounds(LINKS.make(link), torch.ones(2, 8), torch.tensor([0.5, 0.5]))

    factor = 0.3 / (0.05 + 0.05 + 0.01)
    assert denoising_factor(amplitudes**2, 0.06).item() == pytest.approx(factor**-2)
    assert delivery.metrics["noise_variance"] == pytest.approx(0.06 * (factor / 2) ** 2, rel=1e-5)


def test_power_control_expects_only_those_of_other_cells_that_take_part():
    link = {"kind": "optimal-power", "max_power": "1 W", "noise_power": "0.1 W", "channel": Steady}
    link |= {"subcarriers": 1, "senders": "own"}
    changes = {"link": link, "network": SHARED | {"edges": 2}, "training.participation": 0.5, "rounds": 1}
    participants = []

    def ones(received, cohort, round_):
        participants.append(len(cohort.devices))
        return received.new_ones(received.shape)

    rounds = unstored(fixed_messages(np.ones((8, 2))), changes | {"training.algorithm": ones})

    own, others = participants[:2]
    factor = own / (own + (0.1 + others) / 2)
    assert own + others == 4 and rounds[0].metrics["cell-0/noise_variance"] == pytest.approx(
        0.05 * (factor / own) ** 2
    )


@pytest.mark.parametrize("kind", ANALOG)
def test_each_analog_scheme_hears_a_near_neighbour_and_not_a_far_one(kind):
    link = {"kind": kind, "max_power": "0 dBm", "noise_power": "-70 dBm", "subcarriers": 4}
    updates = np.random.default_rng(0).normal(size=(4, 64))

    def change(distance):
        edges = [[0, 0], [distance, 0]]
        places = [[0, 2], [0, -2], [distance, 2], [distance, -2]]
        placed = link | {"path_loss": {"positions": places, "reference_gain": "0 dB"}}
        shared, separate = (
            estimates(updates, placed, SHARED | {"edges": edges, "band": one}) for one in BANDS
        )
        return np.linalg.norm(np.subtract(shared, separate)) / np.linalg.norm(separate)

    assert change(2) > 0.1 and change(1e6) < 1e-3


def test_equal_updates_interfere_coherently_which_gaussian_noise_would_not():
    link = {"kind": "tight-scaling", "max_power": "0 dBm", "noise_power": "0 W", "channel": Steady}
    [update] = np.random.default_rng(0).normal(size=(1, 200))

    first, _ = estimates(np.tile(update, (4, 1)), link, SHARED | {"edges": 2})

    assert abs(np.corrcoef(first - update, update)[0, 1]) == pytest.approx(1, abs=1e-4)


def test_the_interference_variance_is_the_mean_square_of_what_the_neighbour_adds():
    link = {"kind": "tight-scaling", "max_power": "0 dBm", "noise_power": "0 W", "threshold": 1e-9}
    updates = np.random.default_rng(0).normal(size=(4, 200))
    network = SHARED | {"edges": 2}

    first, _ = estimates(updates, link, network)
    [done] = unstored(fixed_messages(updates), {"link": link, "network": network, "rounds": 1})

    added = np.square(first - updates[:2].mean(0)).mean()
    assert done.metrics["cell-0/interference_variance"] == pytest.approx(added, rel=1e-4)


def test_the_rule_that_weighs_interference_causes_less_of_it():
    link = {"kind": "tight-scaling", "max_power": "0 dBm", "channel": {"kind": "independent", "ports": 10}}
    link |= {"subcarriers": 1}
    experiment = fixed_messages(np.random.default_rng(0).normal(size=(4, 1_000)))

    usual, weighing = (
        unstored(
            experiment, {"link": link | {"port_rule": rule}, "network": SHARED | {"edges": 2}, "rounds": 1}
        )
        for rule in ("fewest-truncated", "least-interference")
    )

    assert weighing[0].metrics["interference_variance"] < 0.6 * usual[0].metrics["interference_variance"]


def test_many_cells_share_a_band_with_schedulers_masks_and_silent_cells():
    link = CLASSES["link"] | {"kind": "tight-scaling", "sparsify": {"kind": "random", "share": 0.5}}
    link["scheduling"] = lambda contenders: contenders.devices % 4 > 0
    changes = {"link": link, "data.devices": 60, "network": SHARED | {"edges": 60}, "rounds": 1}

    [done] = unstored(CLASSES, changes)

    assert len(done.metrics["scheduled"]) == 45 and done.metrics["interference_variance"] > 0
    assert done.metrics["channel_uses"] == 10


class Twice(extend.TightScaling):
    def aggregate(self, updates, weights, round_):
        super().aggregate(updates, weights, round_)
        return super().aggregate(updates, weights, round_)


class Deaf(extend.RadioLink):
    def aggregate(self, updates, weights, round_):
        return weights @ updates


@pytest.mark.parametrize("scheme", [Twice, Deaf])
def test_a_scheme_that_would_escape_the_interference_fails(scheme):
    with pytest.raises(ValueError, match="a link must send once in a round"):
        unstored(CLASSES, {"link.kind": scheme, "network": SHARED | {"edges": 2}})


OUTSIDE = [{"position": [0, 10], "power": "1 mW"}, {"position": [6, 0, 8], "power": "3 mW"}]


@pytest.mark.parametrize("kind", ["over-the-air", "non-coherent", "digital", "ofdma"])
def test_outside_interferers_add_their_mean_power_to_the_noise(kind):
    link = {"kind": kind, "max_power": "0 dBm", "subcarriers": 4}
    link["path_loss"] = {"positions": PLACES[:4].tolist(), "reference_gain": "-10 dB"}
    link["downlink"] = {"kind": "analog", "max_power": "20 dBm"}
    # 4 mW × 0.1 × 10^-3, on four subcarriers.
    louder = link | {"noise_power": "1.1e-7 W", "downlink": link["downlink"] | {"noise_power": "1e-8 W"}}

    disturbed = unstored(CLASSES, {"link": link | {"noise_power": "1e-8 W", "interferers": OUTSIDE}})
    expected = unstored(CLASSES, {"link": louder})

    np.testing.assert_allclose(models_of(disturbed), models_of(expected), atol=1e-5)
    assert disturbed[-1].metrics == pytest.approx(expected[-1].metrics, rel=1e-4)


def test_each_edge_hears_an_interferer_from_its_own_place():
    link = {
        "kind": "over-the-air",
        "max_power": "1 W",
        "noise_power": "0 W",
        "channel": Steady,
        "subcarriers": 1,
    }
    link |= {"path_loss": PATH_LOSS, "interferers": [{"position": [6, 0], "power": "1 W"}]}
    changes = {"link": link, "network": SHARED | {"band": "separate"}, "rounds": 1}

    [done] = unstored(fixed_messages(np.ones((5, 3))), changes)

    farthest = [
        np.linalg.norm(PLACES[cell] - edge, axis=1).max() for cell, edge in zip(CELLS, EDGES, strict=True)
    ]
    found = [done.metrics[f"cell-{edge}/noise_variance"] for edge in range(2)]
    assert found == pytest.approx((np.array(farthest) / [8, 4]) ** 3 / 2)


def test_each_pair_has_shadowing_of_its_own_and_an_edge_has_the_masts_height():
    table = {"law": "uma-nlos", "positions": [[0, 100, 1.5]]}
    plain, shadowed = (
        LINKS.make({"kind": "digital", "max_power": "0 dBm", "path_loss": one}).path_loss
        for one in (table, table | {"shadowing": "6 dB"})
    )
    devices = np.arange(2_000)

    first, second = (
        10 * np.log10(shadowed.seen_from(edge).of(devices, 0) / plain.of(devices))
        for edge in ([0, 0], [0, 200])
    )

    assert (shadowed.seen_from([0, 0]).of(devices, 0) == shadowed.of(devices, 0)).all()
    assert stats.kstest(second, stats.norm(0, 6).cdf).pvalue > RARE
    assert stats.pearsonr(first, second).pvalue > RARE


def test_interferers_need_positions_and_are_not_skipped_by_a_direct_call():
    with pytest.raises(
        InputError, match=r"link\.interferers.* need link\.path_loss with the devices' positions"
    ):
        run_classes({"link.interferers": OUTSIDE})
    link = extend.Digital(max_power="0 dBm", path_loss=PATH_LOSS, interferers=OUTSIDE)

    with pytest.raises(ValueError, match="interferers take effect before"):
        link.aggregate(torch.ones(2, 4), torch.ones(2) / 2, extend.Round(0, Streams(0), np.arange(2)))
