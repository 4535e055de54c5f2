"""What pilots cost and what they tell; errors of synchronisation; rules with a memory."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import ANALOG, CLASSES, RARE, in_rounds, make_round, radio_link, random_updates, run_classes

import airfed
from airfed import extend, testing
from airfed.kernels.cpu.backend import Numba

T = 1 / 15e3
SIGMAS = stats.norm.isf(RARE / 40)
QUIET = {"noise_power": "0 W", "threshold": 1e-9}
MOVING = {"kind": "waves", "ports": 3, "aperture": 1.0, "doppler": "400 Hz"}
SOUNDING = {"every": 4, "switch_time": "10 us"}


class Turning:
    """A user's channel in time: each port is a phasor that turns at a speed of its own."""

    ports = 3

    def draw(self, chunk):
        first = chunk.for_run().gaussians(self.ports)
        return first * np.exp(2j * np.pi * 300 * np.outer(chunk.times, [1, 2, 3]))[:, None, :, None]


def traced(link, round=0, symbols=10, devices=4):
    changes = {"link": {"kind": "over-the-air", "max_power": "0 dBm"} | link, "data.devices": devices}
    return airfed.trace(CLASSES, changes, round=round, symbols=symbols)


def at_chosen(trace, gains):
    return np.take_along_axis(gains, trace.ports[..., None, None], 2)[:, :, 0]


def arriving_gains(link, devices=1, size=4_096):
    """Return the factor on each of the values that one device sends, in a run's first round."""
    [delivery] = in_rounds(link, torch.ones(devices, size), torch.ones(devices) / devices)
    return delivery.update.numpy()


@pytest.mark.parametrize("kind", [*ANALOG, "non-coherent"])
def test_channel_uses_and_time_include_the_pilots(kind):
    link = radio_link(kind, channel=MOVING, sounding=SOUNDING, subcarriers=8)
    slots = 2 * 75 if kind == "non-coherent" else 75

    [delivery] = in_rounds(link, *random_updates(3, 75))

    symbols = math.ceil(slots / 8)
    pilots = math.ceil(symbols / 4) * 3
    assert delivery.metrics["channel_uses"] == slots + pilots * 8
    assert delivery.metrics["pilot_uses"] == pilots * 8
    assert delivery.metrics["time_s"] == pytest.approx(symbols * T + pilots * (T + 10e-6))


def test_a_fixed_antenna_pays_for_no_switch():
    link = radio_link("over-the-air", channel="waves", sounding=SOUNDING, subcarriers=8)

    [delivery] = in_rounds(link, *random_updates(2, 32))

    assert delivery.metrics["time_s"] == pytest.approx(5 * T)


@pytest.mark.parametrize("power", ["-60 dBm", "20 dBm"])
def test_each_digital_turn_counts_in_full_with_its_own_pilots(power):
    link = radio_link("digital", channel=MOVING, sounding=SOUNDING, subcarriers=8, airtime=3, max_power=power)

    [delivery] = in_rounds(link, *random_updates(2, 75))

    symbols, pilots = 30, 8 * 3
    assert delivery.metrics["channel_uses"] == 2 * 8 * (symbols + pilots)
    assert delivery.metrics["time_s"] == pytest.approx(2 * (symbols * T + pilots * (T + 10e-6)))


def largest_by_id(owed, streams):
    """A user's sparsifier, with a longer packet for each further device."""
    return torch.arange(owed.shape[1]) < 50 * torch.arange(1, len(owed) + 1)[:, None]


@pytest.mark.parametrize(
    ("sparsify", "bits"),
    [
        ("none", 4_000),
        ({"kind": "random", "share": 0.1}, 400),
        ({"kind": "top-k", "share": 0.1}, 400 + math.log2(math.comb(1_000, 100))),
        (largest_by_id, 400 + math.log2(math.comb(1_000, 100))),
    ],
)
def test_a_digital_turn_is_made_for_its_packet_and_the_clock_agrees(sparsify, bits):
    link = radio_link("digital", channel=Recording, subcarriers=1, sparsify=sparsify)
    Recording.starts.clear()

    first, _ = in_rounds(link, *random_updates(2, 1_000), rounds=2)

    assert first.metrics["time_s"] == pytest.approx(2 * math.ceil(bits / 4) * T)
    assert Recording.starts == pytest.approx([0, first.metrics["time_s"]])
    assert first.arrived.all()


@pytest.mark.parametrize(
    ("settings", "pilots"),
    [
        ({"server": {"antennas": 4}}, 4),
        ({"server": {"antennas": 2}, "surface": {"elements": 5}}, 7),
        ({"server": {"antennas": 2}, "surface": {"elements": 5, "phases": "random"}}, 2),
    ],
)
def test_each_antenna_and_each_optimised_element_takes_a_pilot_on_each_port(settings, pilots):
    link = {"channel": MOVING | {"spectrum": "flat"}, "sounding": SOUNDING, "subcarriers": 3} | settings

    # As many as the model of the trace has: seven symbols, after two soundings.
    [delivery] = in_rounds(radio_link("over-the-air", **link), *random_updates(4, 21))

    sounding = 3 * (pilots * T + 10e-6)
    assert delivery.metrics["pilot_uses"] == 2 * 3 * pilots * 3
    assert delivery.metrics["time_s"] == pytest.approx(7 * T + 2 * sounding)
    assert traced(link, round=1).times[0] == pytest.approx(7 * T + 3 * sounding)


class Clockwork:
    """Its gain tells when it was drawn."""

    ports = 2

    def draw(self, chunk):
        return np.ones_like(chunk.gaussians(2)) * (1 + chunk.times / T)[:, None, None, None]


def test_each_antenna_is_known_as_it_was_at_its_own_pilot():
    link = radio_link("over-the-air", channel=Clockwork, sounding={"every": 4}, server={"antennas": 3})

    known = link.radio.finder(make_round(1).transmission, slots=1).channel.known(range(2))

    np.testing.assert_allclose(known[:, 0, :, 0] - 1, [[[0, 1, 2], [3, 4, 5]], [[10, 11, 12], [13, 14, 15]]])


@pytest.mark.parametrize(
    ("settings", "pilot_uses"),
    [
        ({"channel": MOVING | {"ports": 1}}, None),
        ({"channel": MOVING, "port_rule": "random"}, None),
        ({"channel": MOVING | {"ports": 1}, "scheduling": {"kind": "best", "count": 1}}, 8),
    ],
)
def test_a_non_coherent_scheme_pays_for_pilots_only_to_choose_by_them(settings, pilot_uses):
    link = radio_link("non-coherent", sounding=SOUNDING, subcarriers=8, **settings)

    [delivery] = in_rounds(link, *random_updates(2, 16))

    assert delivery.metrics.get("pilot_uses") == pilot_uses
    assert delivery.metrics["channel_uses"] == 32 + (pilot_uses or 0)


def nobody_at_first(contenders):
    return np.full(len(contenders.devices), contenders.index > 0)


@pytest.mark.parametrize(("sounding", "pilots"), [("none", 0), ({"every": 2}, 2)])
def test_a_silent_round_takes_its_time_and_its_pilots_and_the_channel_moves_on(sounding, pilots):
    settings = {"channel": Recording, "sounding": sounding, "subcarriers": 4, "coherence": "round"}
    link = radio_link("over-the-air", scheduling=nobody_at_first, **settings)
    Recording.starts.clear()

    silent, sent = in_rounds(link, *random_updates(2, 12), rounds=2)

    assert silent.metrics["energy_j"] == 0 and silent.metrics.get("pilot_uses", 0) == 4 * pilots
    assert silent.metrics["time_s"] == sent.metrics["time_s"] == pytest.approx((3 + pilots) * T)
    assert Recording.starts[0] == pytest.approx((3 + pilots) * T)


def test_each_port_is_known_as_it_was_at_its_own_pilot():
    link = {"channel": Turning, "sounding": SOUNDING, "round_time": "10 ms", "subcarriers": 2}

    trace = traced(link, round=2)

    now, speeds = 20e-3, 2j * np.pi * 300 * np.array([1, 2, 3])[:, None]
    at_zero = trace.gains[0] * np.exp(-speeds * trace.times[0])
    for symbol in range(10):
        if symbol % 4 == 0:
            known = at_zero * np.exp(speeds * (now + (T + 10e-6) * np.arange(3)[:, None]))
            now += 3 * (T + 10e-6)
        assert trace.times[symbol] == pytest.approx(now)
        np.testing.assert_allclose(trace.known[symbol], known, atol=1e-5)
        np.testing.assert_allclose(trace.gains[symbol], at_zero * np.exp(speeds * now), atol=1e-5)
        now += T
    assert (trace.ports[:4] == trace.ports[0]).all()
    testing.check_channel(Turning)


class SameWaves:
    """The built-in waves, through the door of a plug-in."""

    ports = 3

    def draw(self, chunk):
        return radio_link("over-the-air", channel=MOVING).channel.draw(chunk)


def test_the_quick_path_of_the_waves_equals_that_of_a_plugin():
    link = {"sounding": SOUNDING}

    built_in, plugin = (traced(link | {"channel": channel}, round=3) for channel in (MOVING, SameWaves))

    np.testing.assert_allclose(built_in.known, plugin.known, atol=1e-5)
    np.testing.assert_allclose(built_in.gains, plugin.gains, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"channel": MOVING, "sounding": SOUNDING | {"pilot_snr": "15 dB"}, "port_rule": "sticky"},
        {"channel": MOVING | {"rician_factor": 2}, "knowledge": 0.9, "phase_error": "20 deg"},
        {"channel": Turning, "sounding": SOUNDING, "timing_error": "4 us"},
        {
            "channel": {"kind": "jakes", "ports": 3},
            "coherence": "round",
            "sounding": SOUNDING | {"pilot_snr": "5 dB"},
        },
        {"channel": {"kind": "jakes", "ports": 3}, "port_rule": "sticky", "phase_error": "20 deg"},
    ],
)
def test_a_later_round_delivers_what_its_trace_says(settings):
    link = {"subcarriers": 3, "port_rule": "strongest", "noise_power": "0 W", "threshold": 0.4}
    link |= {"senders": "own"} | settings
    # As many as the model of the trace has.
    updates, weights = random_updates(4, 21)

    *_, delivery = in_rounds(radio_link("over-the-air", **link), updates, weights, rounds=3)

    trace = traced(link, round=2, symbols=7)
    known, true = (
        at_chosen(trace, gains).swapaxes(0, 1).reshape(4, 21) for gains in (trace.known, trace.gains)
    )
    expected = weights.numpy() @ (updates.numpy() * (abs(known) >= 0.4) * (true / known).real)
    np.testing.assert_allclose(delivery.update, expected, atol=1e-6)


def test_the_signal_of_a_fixed_antenna_fades_with_its_age():
    channel = {"kind": "waves", "doppler": "600 Hz"}
    settings = {"channel": channel, "sounding": {"every": 8}, "subcarriers": 4_096}
    trace = traced(settings, symbols=8)
    kept = abs(trace.known[0]) >= 0.5

    gains = arriving_gains(
        radio_link("over-the-air", **settings, noise_power="0 W", threshold=0.5, senders="own"), 4, 8 * 4_096
    )

    ages = T * np.arange(1, 9)
    found = gains.reshape(8, -1).mean(axis=1) / kept.mean()
    # Normal: above this threshold, the variance of a ratio is below one.
    np.testing.assert_allclose(found, special.j0(2 * np.pi * 600 * ages), atol=SIGMAS / np.sqrt(kept.sum()))


def test_noisy_pilots_leave_the_line_of_sight_known():
    channel = {"kind": "waves", "rician_factor": 3, "doppler": "1 kHz", "ports": 2}
    link = {"channel": channel, "subcarriers": 4_096}

    noisy = traced(link | {"sounding": {"every": 1, "pilot_snr": "0 dB"}}, symbols=2).known
    exact = traced(link | {"sounding": {"every": 1}}, symbols=2).known

    # Normal: the mean over the band is the line of sight, and of the scattering's quarter a fifth is known.
    np.testing.assert_allclose(noisy.mean(axis=3), exact.mean(axis=3), atol=SIGMAS / 64)
    np.testing.assert_allclose(noisy.var(axis=3), 0.05, atol=0.05 * SIGMAS / 64)


@pytest.mark.parametrize("kind", [*ANALOG, "digital", "non-coherent"])
def test_noiseless_pilots_change_no_update_of_a_device_that_stands(kind):
    settings = {"channel": {"kind": "waves", "ports": 5, "doppler": "0 Hz"}, "subcarriers": 8}
    updates, weights = random_updates(3, 75)

    free = in_rounds(radio_link(kind, **settings), updates, weights, rounds=2)
    paid = in_rounds(radio_link(kind, sounding=SOUNDING, **settings), updates, weights, rounds=2)

    assert paid[1].update.equal(free[1].update)
    assert paid[1].metrics.get("port_switches") == (None if kind == "digital" else 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"channel": MOVING, "sounding": SOUNDING | {"pilot_snr": "15 dB"}, "phase_error": "5 deg"},
        {"channel": MOVING, "port_rule": "sticky", "timing_error": "1 us"},
        {"channel": Turning, "sounding": SOUNDING, "port_rule": "random"},
    ],
)
def test_neither_chunks_nor_threads_change_a_bit(settings, monkeypatch):
    link = radio_link("tight-scaling", subcarriers=8, **settings)
    updates, weights = random_updates(3, 403)
    expected = in_rounds(link, updates, weights, rounds=2)[1]
    monkeypatch.setattr(Numba, "chunk_gains", 300)

    found = in_rounds(link, updates, weights, rounds=2, threads=2)[1]

    assert found.update.equal(expected.update) and found.metrics == expected.metrics


def test_a_round_that_holds_its_channel_holds_its_port_to_the_last_symbol():
    link = radio_link(
        "broadband", channel={"kind": "independent", "ports": 8}, coherence="round", subcarriers=8
    )

    ports = extend.select_ports(link, torch.ones(20, 17), make_round(20))

    assert ports.power[:, 16].equal(ports.power[:, 0])


@pytest.mark.parametrize("lasting", ["symbol", "round"])
def test_a_phase_error_has_the_mean_and_the_variance_of_its_cosine(lasting):
    link = radio_link("over-the-air", phase_error="0.7 rad", phase_coherence=lasting, subcarriers=1, **QUIET)

    if lasting == "symbol":
        gains = arriving_gains(link, size=20_000)
    else:
        rounds = in_rounds(link, torch.ones(1, 2), torch.ones(1), rounds=600)
        gains, second = np.array([delivery.update.numpy() for delivery in rounds]).T
        np.testing.assert_allclose(gains, second, atol=1e-6)

    mean = math.exp(-(0.7**2) / 2)
    variance = (1 + math.exp(-2 * 0.7**2)) / 2 - mean**2
    # Normal, by the central limit theorem. The squared deviations have a deviation below 0.2.
    assert gains.mean() == pytest.approx(mean, abs=SIGMAS * math.sqrt(variance / len(gains)))
    assert gains.var() == pytest.approx(variance, abs=SIGMAS * 0.2 / math.sqrt(len(gains)))


def test_a_late_device_turns_each_subcarrier_by_its_distance_from_the_carrier():
    trace = traced({"timing_error": "4 us", "subcarriers": 8}, symbols=2, devices=300)

    angles = np.angle(trace.gains / trace.known)[:, :, 0]

    lateness = (angles[0, :, 0] - angles[0, :, 1]) / (2 * np.pi * 15e3)
    expected = -2 * np.pi * 15e3 * np.outer(lateness, np.arange(8) - 3.5)
    np.testing.assert_allclose(angles, [expected, expected], atol=1e-4)
    assert stats.kstest(lateness, "uniform", (0, 4e-6)).pvalue > RARE


def test_the_sticky_rule_switches_only_for_its_margin_within_and_across_rounds():
    link = {"channel": MOVING, "sounding": {"every": 2}, "subcarriers": 3}
    link["port_rule"] = {"kind": "sticky", "margin": "3 dB"}
    [run] = run_classes({"link": CLASSES["link"] | link, "rounds": 3}).runs

    ports = None
    for index, row in enumerate(run.rows):
        trace = traced(link, round=index, symbols=7)
        switches = 0
        for power, chosen in zip((abs(trace.known[::2]) ** 2).sum(3), trace.ports[::2], strict=True):
            best = power.argmax(1)
            ports = best if ports is None else ports
            moves = power.max(1) > 10**0.3 * power[range(4), ports]
            ports = np.where(moves, best, ports)
            switches += moves.sum()
            assert chosen.tolist() == ports.tolist()
        assert row["port_switches"] == switches > 0


class Cycling:
    """A user's rule with a memory: the next port at each sounding."""

    def first_memory(self, ports):
        return np.array([0, ports])

    def choose(self, candidates):
        looks, ports = candidates.memory.T
        return extend.Choice((looks % ports)[None], memory=np.c_[looks + 1, ports])


def test_a_rules_memory_follows_the_device_and_waits_while_it_sits_out():
    link = radio_link("over-the-air", channel=MOVING, sounding={"every": 1}, port_rule=Cycling, subcarriers=4)
    groups = [[0, 5], [2, 5], [0, 2]]

    deliveries = in_rounds(link, *random_updates(2, 8), groups=groups)

    assert [delivery.metrics["port_switches"] for delivery in deliveries] == [2, 3, 4]
    testing.check_port_rule(Cycling)
    testing.check_port_rule("sticky")


class Forgetful(Cycling):
    def choose(self, candidates):
        return super().choose(candidates).ports


def unannounced(candidates):
    return extend.Choice(candidates.cost.argmin(2), memory=np.zeros(3))


@pytest.mark.parametrize(
    ("rule", "cause"), [(Forgetful, "memory=..."), (unannounced, "needs a method first_memory")]
)
def test_a_rule_that_breaks_the_contract_of_memory_is_told(rule, cause):
    with pytest.raises(AssertionError, match=cause):
        testing.check_port_rule(rule)


class Recording:
    ports = 1
    starts: list = []  # noqa: RUF012

    def draw(self, chunk):
        if chunk.symbols.start == 0:
            self.starts.append(chunk.times[0])
        return chunk.gaussians(1)


class Twice(extend.OverTheAir):
    def aggregate(self, updates, weights, round_):
        super().aggregate(updates[:, : 4 * (round_.index + 1)], weights, round_)
        return super().aggregate(updates, weights, round_)


@pytest.mark.parametrize(
    ("kind", "settings", "symbols"),
    [
        ("over-the-air", {}, [0, 3, 6]),
        ("over-the-air", {"round_time": "1 ms"}, [0, 15, 30]),
        ("digital", {"airtime": 2}, [0, 12, 24]),
        (Twice, {}, [0, 1, 4, 6, 9, 12]),
    ],
)
def test_each_transmission_begins_when_the_one_before_has_ended(kind, settings, symbols):
    link = radio_link(kind, channel=Recording, subcarriers=4, **settings)
    Recording.starts.clear()

    in_rounds(link, *random_updates(2, 12), rounds=3)

    assert Recording.starts == pytest.approx([T * symbol for symbol in symbols])


class Memoryless:
    ports = 2

    def draw(self, chunk):
        return chunk.gaussians(2)


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ({"sounding": SOUNDING}, "fades anew in each symbol"),
        ({"sounding": SOUNDING, "channel": Memoryless}, "fades anew in each symbol"),
        ({"sounding": SOUNDING, "channel": MOVING, "knowledge": 0.9}, "Set sounding.pilot_snr instead"),
        ({"sounding": {"every": 0}, "channel": MOVING}, "sounding.every = 0"),
        ({"sounding": SOUNDING, "channel": MOVING, "round_time": "0.8 ms"}, "shorter than the 0.00086 s"),
        ({"kind": "digital", "round_time": "1 ms"}, "shorter than the 0.0016 s"),
        ({"channel": MOVING | {"doppler": "2 kHz"}}, "doppler.* passes 1500 Hz"),
        ({"channel": MOVING, "sounding": SOUNDING, "server": {"aperture": 2}}, "movable antennas"),
        ({"timing_error": "5 us"}, "passes the cyclic prefix of 4.69 us"),
        ({"phase_error": "-1 deg"}, "must not be negative"),
        ({"phase_error": 10}, 'Write "10 deg"'),
        ({"port_rule": {"kind": "sticky", "margin": "-1 dB"}}, "must be 0 dB or more"),
    ],
)
def test_what_physics_does_not_allow_is_refused_before_the_run(link, cause):
    with pytest.raises(airfed.InputError, match=cause):
        run_classes({"link": link})


def test_a_users_scheme_that_overruns_the_round_fails_with_the_reason():
    [run] = run_classes({"link.kind": Twice, "link.round_time": "0.5 ms"}).runs

    assert run.status == "failed" and run.rounds == 0
    assert "link.round_time = 0.0005 s is shorter" in run.error


def test_a_case_turns_a_shared_setting_off_with_none():
    link = CLASSES["link"] | {"channel": MOVING}
    costly = link | {"sounding": SOUNDING, "peak_limit": "-60 dBm", "round_time": "1 s"}
    free = dict.fromkeys(("link.sounding", "link.peak_limit", "link.round_time"), "none")

    [run] = run_classes({"link": costly, "cases": {"Free": free}}).runs

    assert run.folder == run_classes({"link": link}).runs[0].folder


def test_link_statistics_show_the_pilots():
    link = CLASSES["link"] | {"kind": "broadband", "channel": MOVING, "sounding": {"every": 9}}

    row = airfed.measure_link(CLASSES, {"link": link}, symbols=36, progress=False).iloc[0]

    # One sounding of three ports, in 4 × 3 channel uses, serves the 21 parameters.
    assert row["pilot_share"] == pytest.approx(12 / (12 + 21))


def test_link_statistics_average_over_many_surroundings():
    link = {"kind": "over-the-air", "max_power": "0 dBm", "threshold": 1, "round_time": "1 ms"}
    link |= {"channel": {"kind": "waves", "spectrum": "flat"}, "sounding": {"every": 4}}

    row = airfed.measure_link(CLASSES, {"link": link}, symbols=3_000, progress=False).iloc[0]

    # Binomial, over 500 runs of four devices, beside the bias of 64 waves.
    assert row["truncated_share"] == pytest.approx(
        1 - 1 / math.e, abs=0.006 + SIGMAS * 0.5 / math.sqrt(2_000)
    )


@pytest.mark.parametrize("kind", ["over-the-air", "digital"])
def test_a_round_time_is_the_length_of_the_round(kind):
    airtime = run_classes({"link.kind": kind}).metrics()["time_s"]

    metrics = run_classes({"link.kind": kind, "link.round_time": "2 s"}).metrics()

    assert list(metrics["total_time_s"]) == [2, 4, 6, 8, 10, 12]
    assert list(metrics["uplink_time_s"]) == list(airtime)
