"""A link with a server's array and a surface."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import (
    ANALOG,
    CLASSES,
    RARE,
    carry,
    in_rounds,
    make_round,
    numbers,
    radio_link,
    random_updates,
    run_classes,
)

import airfed
from airfed import InputError, beamforming, testing
from airfed.radio.beamforming import finder as array_finder
from airfed.radio.beamforming.aiming import best_stops
from airfed.radio.beamforming.paths import Paths
from airfed.radio.beamforming.settings import Array
from airfed.radio.path_loss import PathLoss
from airfed.radio.selection import Span
from airfed.report import array_map
from airfed.schemes import checks

SIGMAS = stats.norm.isf(RARE / 40)
FLAT = {"kind": "jakes", "spectrum": "flat"}
WAVES = {"kind": "waves", "spectrum": "flat"}
FOUR = {"antennas": 4}
HELD = {"channel": FLAT, "coherence": "round"}
CELL = {
    "server": [0, 0, 10],
    "surface": [40, 5, 5],
    "positions": [[10, 0], [35, 2], [50, -3]],
    "reference_gain": "-20 dB",
}


def finder_of(link, devices, seed=0, weights=None):
    return link.radio.finder(make_round(devices, seed).transmission, slots=1, sizes=weights)


def fading_of(link, devices, seed=0, looks=1):
    return finder_of(link, devices, seed).channel.known(range(looks))


def equal(devices):
    return torch.full((devices,), 1 / devices, dtype=torch.float64)


def cost_db(devices=20, symbols=60, **settings):
    link = radio_link("over-the-air", subcarriers=1, **{"channel": FLAT, "threshold": 0.003} | settings)
    [delivery] = in_rounds(link, torch.ones(devices, symbols), equal(devices))
    return delivery.metrics["beam_cost_db"]


@pytest.mark.parametrize("spectrum", ["flat", {"kind": "exponential", "delay_spread": "20 us"}])
def test_the_link_equals_a_literal_transcription_with_complex_signals(spectrum):
    settings = {
        "subcarriers": 4,
        "threshold": 1e-9,
        "knowledge": 0.9,
        "port_rule": "strongest",
        "channel": {"kind": "jakes", "ports": 3, "spectrum": spectrum},
        "path_loss": CELL,
        "server": {"antennas": 2},
        "surface": {"elements": 5},
    }
    updates, rho = random_updates(3, 12)
    quiet = radio_link("tight-scaling", noise_power="0 W", **settings).aggregate(updates, rho, make_round(3))
    link = radio_link("tight-scaling", noise_power="-90 dBm", **settings)
    noisy = link.aggregate(updates, rho, make_round(3))
    # Only the unit fading and the decisions are the link's own.
    finder = finder_of(link, 3, weights=(rho * updates.norm(dim=1)).numpy())
    updates, rho = updates.double().numpy(), rho.numpy()
    view = finder._see(finder._empty(12), Span(range(3), 4, 0))
    known = np.take_along_axis(view.fading, view.ports[:, :, None, None, None], 2)[:, :, 0]
    true = finder.channel.true_gains(range(3), known, view.ports)
    places = [[*position, 0] for position in CELL["positions"]]
    direct = [0.01 * math.dist(place, CELL["server"]) ** -3 for place in places]
    legs = [
        math.dist(place, CELL["surface"]) * math.dist(CELL["surface"], CELL["server"]) for place in places
    ]

    def channel(fading, t, m, k):
        d, r = np.split(fading[t, m, k % fading.shape[2]], [2])
        return (
            math.sqrt(direct[m]) * d
            + view.from_surface[t] @ np.diag(view.beams.phases[t]) @ r * 0.01 / legs[m]
        )

    estimates, variances, energy = [], [], 0
    for t in range(3):
        f = [view.beams.combiners[t, k % known.shape[2]] for k in range(4)]
        x = np.zeros((3, 4), complex)
        for m, k in np.ndindex(3, 4):
            x[m, k] = rho[m] * updates[m, 4 * t + k] / np.vdot(f[k], channel(known, t, m, k))
        gamma = math.sqrt(link.max_power / (abs(x) ** 2).sum(1).max())
        energy += (abs(gamma * x) ** 2).sum() / 15e3
        for k in range(4):
            y = sum(channel(true, t, m, k) * gamma * x[m, k] for m in range(3))
            estimates.append(np.vdot(f[k], y).real / gamma)
            variances.append(link.noise_power * np.linalg.norm(f[k]) ** 2 / (2 * gamma**2))

    assert quiet.update.numpy() == pytest.approx(estimates, rel=1e-4, abs=1e-6)
    assert not np.allclose(estimates, rho @ updates, rtol=0.05)
    assert noisy.metrics["noise_variance"] == pytest.approx(np.mean(variances), rel=1e-4)
    assert noisy.metrics["energy_j"] == pytest.approx(energy, rel=1e-4)


def test_the_noise_follows_the_cost_that_the_public_solver_finds():
    link = radio_link("tight-scaling", server=FOUR, surface={"elements": 8}, path_loss=CELL, **HELD)
    sizes, rho = np.array([0.3, 0.1, 0.2]), np.array([0.2, 0.5, 0.3])
    updates = torch.from_numpy(np.random.default_rng(0).choice([-1, 1], (3, 64_000)) * sizes[:, None])
    paths = finder_of(link, 3).channel.first_paths()
    beam = beamforming.solve(paths.direct[0, 0], rho * sizes, paths.to_surface[0, 0], paths.from_surface[0])

    delivery = link.aggregate(updates, torch.from_numpy(rho), make_round(3))

    variance = 64 * link.noise_power * beam.objective / (2 * link.max_power)
    errors = delivery.update.numpy() - rho @ updates.numpy()
    assert delivery.metrics["noise_variance"] == pytest.approx(variance, rel=0.01)
    assert stats.kstest(errors, stats.norm(0, math.sqrt(variance)).cdf).pvalue > RARE


def test_one_device_has_the_mean_cost_of_its_rayleigh_antennas():
    link = radio_link("over-the-air", subcarriers=1, channel=FLAT, server={"antennas": 6})

    [delivery] = in_rounds(link, torch.ones(1, 20_000), equal(1))

    # Normal, with the deviation of 1/‖h‖². In dB it is the mean logarithm of a Gamma variable.
    assert delivery.metrics["inversion_cost"] == pytest.approx(1 / 5, rel=SIGMAS / math.sqrt(4 * 20_000))
    assert delivery.metrics["beam_gain_db"] == pytest.approx(10 * special.digamma(6) / math.log(10), abs=0.08)
    assert delivery.metrics["beam_cost_db"] == pytest.approx(-delivery.metrics["beam_gain_db"])


def test_imperfect_knowledge_leaves_the_mean_and_adds_its_variance():
    quiet = {"noise_power": "0 W", "threshold": 1e-9}
    link = radio_link("over-the-air", subcarriers=1, channel=FLAT, server=FOUR, knowledge=0.8, **quiet)
    values = np.array([1.0, 2, -0.5])
    known, *_ = finder_of(link, 3).trace(10_000)

    delivery = link.aggregate(
        torch.from_numpy(values)[:, None].repeat(1, 10_000), torch.ones(3), make_round(3)
    )

    variances = (1 - 0.8**2) / 2 * (values**2 / abs(known[:, :, 0, 0]) ** 2).sum(1)
    assert stats.kstest((delivery.update.numpy() - values.sum()) / variances**0.5, "norm").pvalue > RARE


@pytest.mark.parametrize(("spectrum", "noise"), [("flat", 0), ("independent", 0), ("independent", 2e-4)])
def test_the_blind_combiner_is_unbiased_and_has_its_variance(spectrum, noise):
    gains, values = np.array([1, 0.1, 0.01]), np.array([0.5, -1, 2])
    width = 1 if spectrum == "flat" else 8
    link = radio_link(
        "tight-scaling",
        subcarriers=width,
        noise_power=f"{noise} W",
        channel={"kind": "jakes", "spectrum": spectrum},
        server={"antennas": 8, "combiner": "blind"},
        path_loss={"gains": ["0 dB", "-10 dB", "-20 dB"]},
    )

    delivery = link.aggregate(
        torch.from_numpy(values)[:, None].repeat(1, 40_000), torch.ones(3), make_round(3)
    )

    gamma_squared = link.max_power / (width * 4)
    variance = ((1 / gains).sum() * (gains @ values**2 + noise / gamma_squared) + values.sum() ** 2) / 16
    errors = delivery.update.numpy() - values.sum()
    # Normal, with the sample's own standard errors.
    assert abs(errors.mean()) < SIGMAS * stats.sem(errors)
    assert np.mean(errors**2) == pytest.approx(variance, abs=SIGMAS * stats.sem(errors**2))
    assert delivery.metrics["energy_j"] == pytest.approx(gamma_squared * 40_000 * (values @ values) / 15e3)


@pytest.mark.parametrize(("surface", "power"), [({"phases": "random"}, 16), ({}, 164.0)])
def test_the_mean_power_by_way_of_a_surface(surface, power):
    link = radio_link(
        "over-the-air", subcarriers=1, channel=FLAT, surface={"elements": 16, "gain": "100 dB"} | surface
    )
    finder = finder_of(link, 1)

    found = finder.select(3_000)

    powers = found.power[0] * found.path_gains[0] / 1e10
    # Normal, with the sample's own standard error.
    assert powers.mean() == pytest.approx(power, abs=SIGMAS * stats.sem(powers))


def test_what_bits_random_phases_and_the_matched_combiner_cost():
    def with_surface(**surface):
        return cost_db(8, 20, server={"antennas": 2}, surface={"elements": 24, "gain": "0 dB"} | surface)

    costs = [with_surface(), with_surface(bits=3), with_surface(bits=1), with_surface(phases="random")]

    assert costs == sorted(costs) and costs[1] < costs[0] + 0.7 and costs[2] < costs[0] + 4
    assert 7 < cost_db(server=FOUR | {"combiner": "matched"}) - cost_db(server=FOUR) < 13


def test_ports_and_the_beam_answer_each_other():
    ten = {"channel": FLAT | {"ports": 10}, "server": FOUR}
    one_port = cost_db(server=FOUR)

    # The strongest ports alone gain 2.6 dB.
    assert 3.2 < one_port - cost_db(port_rule="strongest", **ten) < 4.5
    assert abs(one_port - cost_db(port_rule="random", **ten)) < 0.7


@pytest.mark.parametrize(
    "settings",
    [
        {"server": FOUR, "path_loss": {"gains": ["0 dB", "-20 dB"] * 4}},
        {"surface": {"elements": 8, "bits": 2}},
        {"server": {"antennas": 2, "aperture": 1}, "channel": WAVES | {"paths": 8}},
    ],
    ids=["array", "surface", "movable"],
)
def test_more_ports_leave_a_beam_less_error_under_the_default_rule(settings):
    updates, _ = random_updates(8, 64)

    def errors_db(ports):
        channel = settings.get("channel", FLAT) | {"ports": ports, "aperture": 2.0}
        link = radio_link("tight-scaling", coherence="round", **settings | {"channel": channel})
        rounds = (carry(link, updates, equal(8), make_round(8, seed)) for seed in range(20))
        return np.array([-delivery.metrics["snr_db"] for delivery in rounds])

    one, three, twelve = map(errors_db, (1, 3, 12))

    assert one.mean() > three.mean() > twelve.mean()


def test_subcarriers_share_the_load():
    link = radio_link("over-the-air", server=FOUR)

    found = finder_of(link, 20).select(64 * 10)

    # Each subcarrier's own max-min beam leaves 88.
    assert 68 < np.median((1 / found.power).reshape(20, 10, 64).sum(2).max(0)) < 78


@pytest.mark.parametrize(
    "kind", ["over-the-air", "tight-scaling", "cotaf", "optimal-power", "regularised-inversion"]
)
def test_a_surface_that_reflects_nothing_changes_nothing(kind):
    settings = {
        "threshold": 0.5,
        "channel": FLAT | {"ports": 2},
        "path_loss": {"gains": ["-20 dB", "0 dB"] * 3},
    }
    updates, weights = random_updates(6, 6_400)

    plain, reflected = (
        in_rounds(radio_link(kind, surface=surface, **settings), updates, weights)[0]
        for surface in ({}, {"elements": 1, "gain": "-200 dB"})
    )

    assert plain.metrics["truncated_share"] > 0.02
    assert {key: reflected.metrics[key] for key in plain.metrics} == pytest.approx(
        plain.metrics, rel=1e-3, abs=0
    )


@pytest.mark.parametrize("kind", ANALOG)
def test_four_antennas_give_every_scheme_less_noise_than_two_on_uneven_data(kind):
    updates, _ = random_updates(10, 6_400)
    weights = torch.tensor([1.0, 10] * 5) / 55

    two, four = (
        in_rounds(
            radio_link(kind, channel=FLAT, threshold=0.01, server={"antennas": count}), updates, weights
        )[0]
        for count in (2, 4)
    )

    if kind == "cotaf":
        # It scales to the threshold, whatever the channel.
        assert four.metrics["energy_j"] < 0.7 * two.metrics["energy_j"]
    else:
        assert four.metrics["noise_variance"] < 0.7 * two.metrics["noise_variance"]


def test_the_link_keeps_what_its_scheduler_promised():
    updates, _ = random_updates(12, 64)
    updates[::3] *= 5
    weights = torch.tensor([1.0, 10] * 6).double() / 66
    cell = {"server": FOUR, "surface": {"elements": 6, "bits": 1}, "max_power": "-23 dBm", **HELD}
    noise = 64 * 1e-8 / 10**-5.3

    def sent(scheduling):
        deliveries = in_rounds(
            radio_link("tight-scaling", scheduling=scheduling, **cell), updates, weights, 4
        )
        return [(one, 10 ** (one.metrics["beam_cost_db"] / 10)) for one in deliveries]

    for delivery, cost in sent({"kind": "error-limit", "limit": "-12 dB"}):
        assert (
            1 < delivery.arrived.sum() < 12
            and noise * cost * delivery.arrived.sum() ** 2 <= 1.0001 * 10**-1.2
        )
    for delivery, cost in sent("least-gap"):
        gap = 4 * (1 - float(weights[delivery.arrived].sum())) ** 2 + noise * cost
        assert 0.9 < gap / delivery.metrics["selection_gap"] < 1.0001


def test_optimal_power_aims_at_all_devices_alike():
    link = radio_link("optimal-power", server=FOUR, **HELD)
    updates, weights = random_updates(6, 64)

    even, uneven = (in_rounds(link, updates, own)[0].metrics for own in (equal(6), weights))

    assert even["beam_cost_db"] == uneven["beam_cost_db"]


@pytest.mark.parametrize(
    ("server", "cause"), [(FOUR, "fewer than 40"), ({"combiner": "blind"}, "not a file's")]
)
def test_a_channel_file_that_would_mislead_is_refused(server, cause):
    np.save("h.npy", np.exp(1j * np.arange(39)))

    with pytest.raises(InputError, match=cause):
        radio_link(
            "over-the-air", server=server, channel={"kind": "file", "path": "h.npy", "axes": ["snapshot"]}
        )


def test_a_weak_devices_beam_does_not_get_the_strong_ones_truncated():
    link = radio_link("broadband", server=FOUR, path_loss={"gains": ["0 dB"] * 9 + ["-60 dB"]}, **HELD)

    deliveries = in_rounds(link, *random_updates(10, 64), rounds=10)

    assert [delivery.metrics["truncated_share"] for delivery in deliveries] == [0] * 10


def test_the_first_antenna_is_the_lone_one_and_the_others_are_independent():
    link = radio_link(
        "over-the-air", subcarriers=1, channel=FLAT, server={"antennas": 3}, surface={"elements": 2}
    )
    alone, *_ = finder_of(radio_link("over-the-air", subcarriers=1, channel=FLAT), 2).trace(5_000)

    fading = fading_of(link, 2, looks=5_000)

    paths = fading.reshape(-1, 5)
    assert np.array_equal(fading[..., 0], alone)
    assert abs(paths.T @ paths.conj() / len(paths) - np.eye(5)).max() < SIGMAS / math.sqrt(len(paths))


@pytest.mark.parametrize("channel", [WAVES, WAVES | {"rician_factor": 1e6}, FLAT | {"rician_factor": 1e6}])
def test_waves_and_lines_of_sight_are_correlated_along_the_array_by_j0(channel):
    finder = finder_of(radio_link("over-the-air", channel=channel, server=FOUR), 1_000)

    gains = finder.channel.first_paths().direct[0, 0]

    # Normal: each product has a variance of at most two.
    correlations = (gains * gains[:, :1].conj()).mean(0)
    assert correlations == pytest.approx(special.j0(np.pi * np.arange(4)), abs=SIGMAS / math.sqrt(1_000))


def test_the_waves_from_a_surface_have_unit_power_and_that_correlation_at_both_ends():
    link = radio_link("over-the-air", channel=WAVES, server={"antennas": 2}, surface={"elements": 2})

    gains = np.array([finder_of(link, 1, seed).channel.from_surface(range(1))[0] for seed in range(600)])

    # Normal, as above.
    ends = special.j0([0, np.pi])
    assert (gains * gains[:, :1, :1].conj()).mean(0) == pytest.approx(
        np.outer(ends, ends), abs=SIGMAS / 600**0.5
    )


def test_two_antennas_move_to_where_two_single_waves_agree():
    server = Array(antennas=2, aperture=3)
    gains = np.exp(2j * np.pi * np.outer([0.9, 0.9 - 1 / 1.7], server.stops))

    stops = best_stops(server, Paths.without_surface(gains[None, None]), np.ones(2))

    assert np.ptp(server.stops[stops]) == pytest.approx(1.7)
    assert beamforming.solve(gains[:, stops], np.ones(2)).objective == pytest.approx(1 / 2)


def test_movable_antennas_keep_apart_and_gain_on_fixed_ones():
    def link(**server):
        return radio_link(
            "over-the-air", channel=WAVES | {"paths": 4}, coherence="round", server=FOUR | server
        )

    gains = []
    for seed in range(12):
        fixed, moved = finder_of(link(), 20, seed), finder_of(link(aperture=4), 20, seed)
        gains.append(10 * math.log10(moved.select(1).power.min() / fixed.select(1).power.min()))
        places = moved.channel.places
        assert np.diff(places).min() > 0.499 and 0 <= places[0] <= places[-1] <= 4

    assert min(gains) > -0.05 and 1.5 < np.median(gains) < 4.5


def test_a_beam_ages_with_the_doppler_shift():
    def error(doppler):
        channel = WAVES | {"doppler": doppler}
        link = radio_link(
            "tight-scaling",
            channel=channel,
            server=FOUR,
            surface={"elements": 4},
            sounding={"every": 20},
            noise_power="0 W",
        )
        updates, weights = random_updates(5, 64 * 40)
        return float(
            (in_rounds(link, updates, weights)[0].update - weights @ updates.double()).square().mean()
        )

    # While the shift is small, the error grows with its square.
    assert error("0 Hz") < 1e-6 * error("1 Hz") and error("3 Hz") == pytest.approx(9 * error("1 Hz"), rel=0.2)


@pytest.mark.parametrize("settings", [{}, {"server": FOUR, "surface": {"elements": 3, "phases": "random"}}])
def test_a_draw_can_last_the_whole_run(settings):
    def trace(round_, **more):
        link = CLASSES["link"] | {"coherence": "run"} | settings | more
        return airfed.trace(CLASSES | {"link": link}, round=round_, symbols=2)

    first, later = trace(0), trace(3)
    guessed = [trace(round_, knowledge=0.9, server={}, surface={}) for round_ in (0, 3)]

    assert np.array_equal(first.gains, later.gains) and np.array_equal(first.gains[0], first.gains[1])
    assert not np.allclose(first.gains, trace(3, coherence="round").gains)
    assert np.array_equal(guessed[0].gains, guessed[1].gains)
    assert not np.allclose(guessed[0].known, guessed[1].known)


@pytest.mark.parametrize("kind", ANALOG)
def test_every_coherent_scheme_keeps_the_contract_with_an_array(kind):
    link = {"kind": kind, "max_power": "0 dBm", "server": {"antennas": 3}, "surface": {"elements": 4}}

    testing.check_link(link | HELD | {"channel": FLAT | {"ports": 2}})


@pytest.mark.parametrize(
    "settings",
    [
        {"channel": FLAT | {"ports": 3}, "port_rule": "strongest", "knowledge": 0.9, "packing": "complex"},
        {
            "channel": WAVES | {"ports": 3, "doppler": "300 Hz"},
            "port_rule": "sticky",
            "surface": {"elements": 2},
        },
        {"channel": {"kind": "waves", "doppler": "30 Hz"}, "sounding": {"every": 3}, "phase_error": "5 deg"},
        {"server": FOUR | {"combiner": "blind"}, "packing": "complex", "timing_error": "1 us"},
    ],
)
def test_the_result_depends_on_neither_threads_nor_chunks(settings, monkeypatch):
    link = radio_link("tight-scaling", subcarriers=4, **{"server": FOUR} | settings)
    updates, weights = random_updates(5, 81)

    whole = in_rounds(link, updates, weights, rounds=2)[1]
    monkeypatch.setattr(array_finder, "_GAINS_AT_ONCE", 1)
    split = in_rounds(link, updates, weights, rounds=2, threads=2)[1]

    assert whole.update.equal(split.update) and whole.metrics == split.metrics


class SecondIsDead:
    ports = 1

    def __init__(self, amplitude=0):
        self.amplitude = amplitude

    def draw(self, chunk):
        return chunk.gaussians(1) * np.where(chunk.devices == 1, self.amplitude, 1)[:, None, None]


class AllEqual:
    ports = 1

    def draw(self, chunk):
        return np.ones_like(chunk.gaussians(1))


def test_a_dead_device_is_truncated_and_equal_channels_add_up():
    updates, weights = random_updates(3, 40)
    quiet = {"server": FOUR, "subcarriers": 4, "noise_power": "0 W", "threshold": 0.003, "senders": "own"}

    [dead] = in_rounds(radio_link("tight-scaling", channel=SecondIsDead, **quiet), updates, weights)
    [faint] = in_rounds(radio_link("tight-scaling", channel=SecondIsDead(1e-5), **quiet), updates, weights)
    [alike] = in_rounds(radio_link("over-the-air", channel=AllEqual, **quiet), updates, weights)

    quiet["server"] = FOUR | {"combiner": lambda gains, weights: (gains / abs(gains)).sum(0)}
    [own] = in_rounds(radio_link("tight-scaling", channel=SecondIsDead, **quiet), updates, weights)

    assert own.update.equal(dead.update)
    assert dead.update.numpy() == pytest.approx((weights[::2] @ updates[::2].double()).numpy(), abs=1e-7)
    assert dead.metrics["truncated_share"] == pytest.approx(1 / 3)
    assert faint.metrics == dead.metrics and math.isfinite(dead.metrics["beam_gain_db"])
    assert alike.metrics["beam_gain_db"] == pytest.approx(10 * math.log10(4), abs=0.01)


def test_the_schedulers_choose_as_the_public_functions_do():
    cell = {"server": FOUR, "path_loss": {"gains": ["0 dB"] * 4 + ["-45 dB"] * 2}, **HELD}
    updates, weights = random_updates(6, 64)
    noise = 64 * 1e-8 / 1e-3

    def scheduled(scheduling):
        link = radio_link("tight-scaling", scheduling=scheduling, **cell)
        snapshot = link.radio.snapshot(make_round(6).transmission, 64)
        return snapshot.paths.direct[0, 0], carry(link, updates, weights, make_round(6))

    direct, by_gap = scheduled("least-gap")
    _, by_limit = scheduled({"kind": "error-limit", "limit": "-20 dB"})
    _, nobody = scheduled({"kind": "error-limit", "limit": "-90 dB"})
    _, best = scheduled({"kind": "best", "count": 2})

    beam = beamforming.select(direct, weights, noise)
    assert by_gap.arrived.tolist() == beam.chosen.tolist() and not beam.chosen.all()
    assert by_gap.metrics["selection_gap"] == pytest.approx(beam.objective, rel=1e-4)
    assert by_limit.metrics["scheduled"] == [0, 1, 2, 3]
    assert best.metrics["scheduled"] == sorted(np.linalg.norm(direct, axis=1).argsort()[-2:])
    assert not nobody.update.any() and not nobody.arrived.any() and "nothing to send" in nobody.notes[0]


def test_the_users_combiner_gets_the_gains_and_any_scale_will_do():
    def matched(gains, weights, scale=1):
        assert gains.shape == (4, 3) and weights.sum() == pytest.approx(1)
        return scale * np.linalg.svd(gains.T)[0][:, 0]

    def trace(combiner):
        changes = {"link.server": {"antennas": 3, "combiner": combiner}, "link.surface.elements": 2}
        return abs(airfed.trace(CLASSES, changes, symbols=2).gains)

    assert trace({"kind": matched, "scale": 1e9}) == pytest.approx(trace("matched"), rel=1e-4)


@pytest.mark.parametrize(
    ("combiner", "cause"),
    [
        (lambda gains, weights: gains[:, 0], "each of the 3 antennas"),
        (lambda gains, weights: 0 * gains[0], "all zero"),
    ],
)
def test_a_combiner_that_breaks_the_contract_fails_its_run(combiner, cause):
    [run] = run_classes({"link.server": {"antennas": 3, "combiner": combiner}}).runs

    assert run.status == "failed" and cause in run.error


def test_one_antenna_is_the_run_without_a_server_and_an_array_resumes():
    link = {"link.channel": WAVES | {"doppler": "5 Hz"}, "link.scheduling": "least-gap"}
    link |= {"link.server": {"antennas": 2, "aperture": 1}, "link.surface": {"elements": 3, "bits": 1}}

    [plain], [one] = (run_classes(changes).runs for changes in ({}, {"link.server.antennas": 1}))
    run_classes(link | {"rounds": 3})

    assert plain.folder == one.folder
    assert numbers(run_classes(link).runs[0]) == numbers(run_classes(link, out="fresh").runs[0])


def test_the_laws_of_the_surface_paper():
    place = {"server": [-50, 0, 10], "surface": [0, 0, 10], "positions": [[110, 0]]}
    strong, weak = (PathLoss(law=law, **place) for law in ("ris-fl", "ris-fl-weak"))
    wavelength, gain, device = 3e8 / 915e6, 3.1623, np.arange(1)

    cascade = gain**2 * 40**2 * (wavelength / 10) ** 2 * wavelength**2 / (64 * np.pi**3 * 12_200 * 2_500)

    direct = gain * (wavelength / (4 * np.pi * math.hypot(160, 10))) ** 3.76
    assert [*strong.of(device), *weak.of(device)] == pytest.approx([direct] * 2, rel=1e-4, abs=0)
    assert strong.by_surface(device, 0, 40) == pytest.approx(cascade, rel=1e-4, abs=0)
    assert 10 * np.log10(cascade / weak.by_surface(device, 0, 40)) == pytest.approx(22, abs=0.02)


def test_devices_are_dealt_to_their_areas_by_id_and_seed():
    path_loss = PathLoss(areas=[{"x": [0, 1], "y": [5, 5], "z": 2}, {"x": [10, 30], "y": [-1, 1]}])

    places = path_loss.positions_of(np.arange(1_000), 3)

    assert (places[::2, 1:] == [5, 2]).all() and stats.kstest(
        places[1::2, 0], "uniform", (10, 20)
    ).pvalue > RARE
    assert np.array_equal(path_loss.positions_of(np.array([7, 2]), 3), places[[7, 2]])
    assert not np.allclose(path_loss.positions_of(np.arange(1_000), 4), places)
    with pytest.raises(ValueError, match="seed"):
        path_loss.of(np.arange(2))


def test_link_statistics_set_one_antenna_beside_an_array_at_the_same_positions():
    cell = {"link.path_loss": {"areas": [{"x": [1, 100], "y": [0, 0]}]}, "data.devices": 1}
    link = {"link.coherence": "round", "link.channel": FLAT, "link.threshold": 1e-9}

    rows = airfed.measure_link(
        CLASSES, cell | link | {"sweep.link.server.antennas": [1, 8]}, symbols=1_800, progress=False
    )

    # Normal: 300 draws of the logarithm of a Gamma variable, whose deviation is at most 5.6 dB.
    expected = 10 * special.digamma([1, 8]) / math.log(10)
    assert rows["beam_gain_db"].tolist() == pytest.approx(expected, abs=SIGMAS * 5.6 / math.sqrt(300))
    assert np.ptp(rows["beam_gain_db"] + rows["beam_cost_db"]) < 1e-6
    assert "beam_gain_db" not in airfed.measure_link(CLASSES, symbols=10, progress=False)


def test_the_report_maps_the_cell_and_who_was_chosen(quick_report):
    cell = CELL | {"positions": [[10, 0], [35, 2], [50, -3], [9_000, 0]]}
    link = {"link.path_loss": cell, "link.surface.elements": 4, "link.noise_power": "-100 dBm"}
    results = run_classes(
        link | {"link.channel": FLAT, "link.coherence": "run", "link.scheduling": "least-gap"}
    )

    [ax] = array_map.plot(array_map.Cell.of(results.runs[0])).axes

    assert {line.get_label(): line.get_xdata().tolist() for line in ax.lines} == {
        "Server, 1 antenna": [0],
        "Surface, 4 elements": [40],
        "Always chosen: 3": [10, 35, 50],
        "Never chosen: 1": [9_000],
    }
    assert "figures/map-1.pdf" in Path(results.write_report()).read_text()


def test_many_beams_a_round_get_a_note_and_too_many_a_refusal():
    assert "44,480 beams" in checks.notes_on_effort(radio_link("over-the-air", server=FOUR), 20, 44_426)[0]
    assert not checks.notes_on_effort(radio_link("over-the-air", server=FOUR, channel=FLAT), 20, 44_426)
    link = {
        "kind": "over-the-air",
        "max_power": "0 dBm",
        "channel": {"ports": 10},
        "surface": {"elements": 200},
    }
    with pytest.raises(InputError, match=r"link.surface.elements makes .* limit"):
        airfed.run("rivals", {"sweep": {}, "link": link}, progress=False)


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ({"server": {"antennas": 257}}, "link.server.antennas .* 256"),
        ({"surface": {"elements": 1_025}}, "link.surface.elements .* 1,?024"),
        ({"server": {"antennas": 256}, "subcarriers": 8_192, "channel": {"ports": 4}}, "gains at once"),
        ({"server": FOUR | {"aperture": 4}}, 'needs the channel "waves"'),
        ({"server": FOUR | {"aperture": 1}, "channel": WAVES}, "Write 1.5 or more"),
        ({"server": {"antennas": 17, "aperture": 10}, "channel": WAVES}, "limit of 16"),
        (
            {"server": {"aperture": 1, "combiner": "matched"}, "channel": WAVES},
            'needs the combiner "max-min"',
        ),
        ({"server": {"combiner": "blind"}, "channel": {"ports": 2}}, "needs one port"),
        ({"server": {"combiner": "blind"}, "surface": {"elements": 2}}, "unbiased only"),
        ({"server": {"combiner": "blind"}, "channel": {"rician_factor": 1}}, "without a line of sight"),
        ({"server": {"combiner": "maxmin"}}, 'Did you mean "max-min"'),
        ({"kind": "digital", "server": FOUR}, "link.server.* add up in phase"),
        ({"kind": "non-coherent", "surface": {"elements": 2}}, "link.surface.* add up in phase"),
        ({"scheduling": "least-gap", "channel": FLAT}, "fades anew"),
        ({"scheduling": "least-gap", "coherence": "round"}, '"flat"'),
        ({"scheduling": "least-gap", "server": FOUR | {"combiner": "matched"}, **HELD}, "and no other"),
        ({"coherence": "run", "channel": WAVES}, "without time"),
        ({"surface": {"elements": 2, "gain": "0 dB"}, "path_loss": CELL}, "Remove one"),
        (
            {"surface": {"elements": 2}, "path_loss": {"positions": [[1, 1]], "law": "ris-fl"}},
            "must give the position",
        ),
        ({"path_loss": CELL}, "3 entries for 4 devices"),
        ({"path_loss": {"positions": [[0, 0]]}}, "at the server's position"),
        ({"path_loss": {"positions": [1, 2]}}, r"\[x, y, z\] in metres"),
        ({"path_loss": {"distances": ["1 m"], "surface": [1, 1]}}, "positions, areas or disc"),
        ({"path_loss": {"positions": [[1, 1]], "law": "ris-fl", "exponent": 2}}, "has its own"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(link, cause):
    with pytest.raises(InputError, match=cause):
        airfed.run(CLASSES | {"link": CLASSES["link"] | link}, progress=False)
