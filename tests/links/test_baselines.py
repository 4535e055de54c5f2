"""The optimum for fading, energy detection, equal knowledge, complex packing and the amplifier."""

import math
from unittest import mock

import numpy as np
import pydantic
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from support import ANALOG, CLASSES, RARE, in_rounds, make_round, radio_link, random_updates, run_classes

import airfed
from airfed import extend, testing
from airfed.schemes import regularised_inversion

P, F = 1e-3, 64
SIGMAS = stats.norm.isf(RARE / 40)


def signs(devices, size):
    return torch.from_numpy(np.random.default_rng(0).choice([-1, 1], (devices, size)).astype("f4"))


def spent_share(link, delivery, devices, size):
    """Return the mean device's energy over its budget, which is P for each analog symbol."""
    budget = link.max_power * math.ceil(size / link.subcarriers) / link.subcarrier_spacing
    return delivery.metrics["energy_j"] / devices / budget


@pytest.mark.parametrize(("noise", "price", "error"), [(0.5, 0.0573, 1.58), (0.05, 0.0109, 0.254)])
def test_regularised_inversion_reaches_the_known_optimum(noise, price, error):
    # A unit budget for each parameter, and σ² in the real part.
    link = radio_link("regularised-inversion", max_power="64 W", noise_power=f"{2 * noise} W", senders="own")
    updates = signs(20, 192_000)
    gains = torch.from_numpy(np.random.default_rng(1).exponential(size=(20, 50_000)))

    delivery = link.aggregate(updates, torch.ones(20), make_round(20))
    prices, _ = regularised_inversion.solve(gains / noise, torch.ones_like(gains))

    # Normal: each tolerance is five standard errors. At little noise, a few deep fades decide the price.
    assert (delivery.update - updates.sum(0)).square().mean() == pytest.approx(error, rel=0.02)
    assert prices.mean() == pytest.approx(price, rel=0.02 if noise == 0.5 else 0.15)
    assert spent_share(link, delivery, *updates.shape) == pytest.approx(1, rel=1e-4)


def test_no_other_powers_within_the_budgets_leave_less_error():
    gains = np.random.default_rng(0).exponential(size=(3, 6)) * [[30], [3], [0.3]]

    squares = np.array([[0.5], [1], [0.2]])

    def error(powers):
        # Of the best linear estimate of the sum.
        amplitudes = np.sqrt(gains * powers.reshape(gains.shape))
        explained = (np.sqrt(squares) * amplitudes).sum(0) ** 2 / (np.square(amplitudes).sum(0) + 1)
        return squares.sum() - explained.mean()

    solved = regularised_inversion.solve(torch.from_numpy(gains), torch.from_numpy(squares.repeat(6, 1)))

    prices, inverse_level = (part.numpy() for part in solved)
    ours = squares * gains * inverse_level / (gains * inverse_level + prices[:, None]) ** 2
    budgets = {"type": "ineq", "fun": lambda powers: 1 - powers.reshape(gains.shape).mean(1)}
    best = optimize.minimize(
        error, np.full(18, 0.5), bounds=[(1e-12, 6)] * 18, constraints=budgets, tol=1e-12
    )
    assert error(ours) == pytest.approx(best.fun, rel=1e-3)


@given(st.integers(0, 2**31), st.integers(1, 6), st.integers(1, 300), st.floats(-8, 12), st.floats(0, 8))
def test_no_device_passes_its_budget_at_any_scale(seed, devices, slots, decades, spread):
    rng = np.random.default_rng(seed)
    gains = rng.exponential(size=(devices, slots)) * 10 ** (decades - spread * rng.random((devices, 1)))
    gains[rng.random(gains.shape) < 0.1] = 0

    squares = torch.from_numpy(rng.random((devices, 1)).round(1) * rng.exponential(size=gains.shape) ** 3)

    prices, inverse_level = regularised_inversion.solve(torch.from_numpy(gains), squares)

    arriving = torch.from_numpy(gains) * inverse_level
    assert ((squares * arriving / (arriving + prices[:, None]) ** 2).mean(1) <= 1 + 1e-5).all()


@pytest.mark.parametrize("power", ["-50 dBm", "-30 dBm", "0 dBm", "60 dBm"])
@pytest.mark.parametrize("coherence", ["symbol", "round"])
def test_the_optimum_for_fading_is_never_worse_than_the_static_one(power, coherence):
    settings = {"max_power": power, "coherence": coherence, "channel": {"spectrum": "flat"}, "senders": "own"}
    settings["path_loss"] = {"gains": ["0 dB", "-3 dB", "-10 dB", "-30 dB"]}
    updates = signs(4, 32_000)

    def error(kind):
        delivery = radio_link(kind, **settings).aggregate(updates, torch.ones(4), make_round(4))
        return (delivery.update - updates.sum(0)).square().mean()

    # They share the noise. On a held flat channel, they are one scheme.
    assert error("regularised-inversion") <= 1.02 * error("optimal-power")


@pytest.mark.parametrize("kind", ["regularised-inversion", "non-coherent"])
def test_the_new_schemes_cope_with_no_noise_one_device_and_a_threshold_that_nothing_passes(kind):
    updates, weights = random_updates(1, 5)
    for settings in ({"noise_power": "0 W"}, {"threshold": 100}, {"max_power": "-200 dBm"}):
        [delivery] = in_rounds(radio_link(kind, **settings), updates, weights)
        assert delivery.update.isfinite().all()
    updates[0, 0] = math.nan
    assert in_rounds(radio_link(kind), updates, weights)[0].update.isnan().any()


def test_the_budget_holds_where_all_large_values_meet_one_fade():
    channel = {"kind": "waves", "doppler": "100 Hz", "spectrum": "flat"}
    link = radio_link("regularised-inversion", channel=channel, max_power="-10 dBm")
    updates = signs(1, 6_400) * torch.where(torch.arange(6_400) < 200, 1, 0.01)

    deliveries = in_rounds(link, updates, torch.ones(1), rounds=20)

    assert max(spent_share(link, one, 1, 6_400) for one in deliveries) == pytest.approx(1, rel=1e-4)


def repeated(values, copies):
    return torch.tensor(values)[:, None].repeat(1, copies), torch.ones(len(values)) / len(values)


@pytest.mark.parametrize("spectrum", ["independent", "flat"])
def test_energy_detection_is_unbiased_and_has_its_variance(spectrum):
    losses = np.array([1, 0.5, 0.1, 1])
    path_loss = {"gains": [f"{10 * math.log10(loss)} dB" for loss in losses]}
    link = radio_link(
        "non-coherent",
        noise_power="-4 dBm",
        path_loss=path_loss,
        subcarriers=2,
        channel={"spectrum": spectrum},
    )
    updates, weights = repeated([0.4, 0.8, -0.2, 0.0], 100_000)

    delivery = link.aggregate(updates, weights, make_round(4))

    magnitudes = np.array([0.1, 0.2, 0.05, 0])
    noise = link.noise_power * (magnitudes / losses).max() / (P / 2)
    variance = (0.3 + noise) ** 2 + (0.05 + noise) ** 2
    found = delivery.update.double()
    # Normal. The kurtosis of a difference of exponentials is at most nine.
    assert found.mean() == pytest.approx(0.25, abs=SIGMAS * math.sqrt(variance / 100_000))
    assert found.var() == pytest.approx(variance, rel=SIGMAS * math.sqrt(8 / 100_000))
    needs = magnitudes / losses
    assert spent_share(link, delivery, *updates.shape) == pytest.approx(needs.mean() / needs.max())
    assert delivery.metrics["channel_uses"] == 200_000


@pytest.mark.parametrize("channel", [{"rician_factor": 100}, {"kind": "independent", "ports": 6}])
def test_energy_detection_stays_unbiased_with_a_line_of_sight_and_with_ports(channel):
    link = radio_link("non-coherent", subcarriers=2, channel=channel)

    delivery = link.aggregate(*repeated([1.0, 1.0, 1.0], 100_000), make_round(3))

    # Normal: the variance is at most one.
    assert delivery.update.mean() == pytest.approx(1, abs=SIGMAS / math.sqrt(100_000))


INVERTING = ["over-the-air", "tight-scaling", "broadband", "cotaf", "optimal-power", "regularised-inversion"]


@pytest.mark.parametrize("kind", INVERTING)
@pytest.mark.parametrize("ports", [1, 3])
def test_the_expected_senders_are_one_number_that_removes_the_bias(kind, ports):
    settings = {"threshold": 0.8, "channel": {"ports": ports}, "max_power": "0 dBm"}
    updates, weights = repeated([1.0] * 5, 64_000)

    def received(senders):
        return radio_link(kind, senders=senders, **settings).aggregate(updates, weights, make_round(5)).update

    expected, actual = received("expected"), received("actual")

    # Normal: the deviation of one estimate is below a half.
    assert expected.mean() == pytest.approx(1, abs=SIGMAS * 0.5 / math.sqrt(64_000))
    assert expected.std() > 0.3 > 5 * actual[actual != 0].std()


def test_the_expected_senders_are_the_rounds_mean_share():
    link = radio_link("broadband", threshold=0.8, noise_power="0 W")
    updates, weights = random_updates(3, 7)
    keep = extend.select_ports(link, updates, make_round(3)).keep

    delivery = link.aggregate(updates, weights, make_round(3))

    share = weights.float() @ keep.float().mean(1)
    torch.testing.assert_close(delivery.update, weights.float() @ (updates * keep) / share)


def test_regularised_inversion_samples_a_model_of_more_than_2_to_the_24_parameters():
    gains = torch.ones(1, 1, dtype=torch.float64).expand(1, 2**24 + 4)

    stop = mock.patch.object(regularised_inversion, "_best_prices", side_effect=InterruptedError)
    with stop as prices, pytest.raises(InterruptedError):
        regularised_inversion.solve(gains, gains)

    assert prices.call_args.args[0].shape == (1, 2_048)


@pytest.mark.parametrize("channel", [{"ports": 1}, {"kind": "jakes", "ports": 2}, {"kind": "waves"}])
def test_where_the_fading_lasts_every_antenna_gets_the_rounds_mean(channel):
    settings = {"coherence": "round", "threshold": 0.7, "noise_power": "0 W", "senders": "expected"}

    deliveries = in_rounds(
        radio_link("broadband", channel=channel, **settings), *repeated([1.0] * 3, 64), rounds=3
    )

    assert [float(one.update.mean()) for one in deliveries] == pytest.approx([1] * 3)


def test_error_feedback_expects_all_that_is_owed():
    updates, weights = random_updates(3, 100)

    own, expected = (
        in_rounds(radio_link("error-feedback", senders=one), updates, weights) for one in ("own", "expected")
    )

    assert own[0].update.equal(expected[0].update)


def literal(link, updates, weights, scaling_of):
    """Send complex symbols as a script would. Return the sum at the server, and the powers."""
    devices, size = updates.shape
    symbols = math.ceil(size / 2 / F)
    values = np.zeros((devices, 2 * symbols * F))
    values[:, :size] = weights.numpy()[:, None] * updates.numpy()
    packed = (values[:, ::2] + 1j * values[:, 1::2]).reshape(devices, symbols, F).swapaxes(0, 1)
    changes = {"link": link, "data.devices": devices}
    trace = airfed.trace(CLASSES, changes, symbols=symbols)
    known, true = trace.known[:, :, 0], trace.gains[:, :, 0]
    unit = packed * (abs(known) >= link.threshold) / known
    gamma = np.sqrt(P / scaling_of((abs(unit) ** 2).sum(2)))[:, None, None]
    x = gamma * unit
    if link.peak_limit:
        x *= np.minimum(1, link.peak_limit / (abs(x) ** 2).sum(2, keepdims=True)) ** 0.5
    y = ((true * x).sum(1) / gamma[:, 0]).ravel()
    return np.c_[y.real, y.imag].ravel()[:size], (abs(x) ** 2).sum(2)


@pytest.mark.parametrize("extra", [{}, {"peak_limit": "-3 dBm"}])
def test_packing_and_clipping_equal_a_transcription_with_complex_signals(extra):
    settings = {"packing": "complex", "senders": "own", "knowledge": 0.9, "phase_error": "30 deg"}
    link = radio_link("tight-scaling", noise_power="0 W", **settings, **extra)
    updates, weights = random_updates(4, 301)

    [delivery] = in_rounds(link, updates, weights)

    update, powers = literal(link, updates, weights, lambda load: load.max(1))
    np.testing.assert_allclose(delivery.update, update, atol=1e-6)
    assert delivery.metrics["energy_j"] == pytest.approx(powers.sum() / 15e3, rel=1e-5)
    assert delivery.metrics["peak_power_w"] == pytest.approx(link.peak_limit or P)
    assert (delivery.metrics["channel_uses"], delivery.metrics["time_s"]) == (151, 3 / 15e3)
    if extra:
        assert delivery.metrics["clipped_share"] == np.isclose(powers, link.peak_limit).mean() > 0


@pytest.mark.parametrize("kind", ANALOG)
def test_two_parameters_share_a_subcarriers_power(kind):
    updates, weights = signs(4, 2**17), torch.full((4,), 0.25)
    real = radio_link(kind, threshold=0.3, port_rule="strongest")
    packed = radio_link(kind, threshold=0.3, port_rule="strongest", packing="complex", max_power="2 mW")

    one, two = (link.aggregate(updates, weights, make_round(4)).metrics for link in (real, packed))

    # With twice the power for half the time, each parameter fares as before.
    assert two["time_s"] == one["time_s"] / 2
    assert two["energy_j"] == pytest.approx(one["energy_j"], rel=0.03)
    assert two["noise_variance"] == pytest.approx(one["noise_variance"], rel=0.05)
    testing.check_link({"kind": kind, "max_power": "0 dBm", "packing": "complex"})


def test_the_hybrid_rule_judges_the_noise_that_packing_leaves():
    settings = {"packing": "complex", "senders": "own", "channel": {"ports": 4}}
    updates, weights = random_updates(3, 128)

    def metrics(rule):
        return (
            radio_link("over-the-air", port_rule=rule, **settings)
            .aggregate(updates, weights, make_round(3))
            .metrics
        )

    noise = metrics("accuracy")["relative_noise"]

    assert metrics({"kind": "hybrid", "noise_limit": 0.99 * noise})["robust_share"] == 1
    assert metrics({"kind": "hybrid", "noise_limit": 1.01 * noise})["robust_share"] == 0


@pytest.mark.parametrize("kind", [*ANALOG, "non-coherent", "digital"])
def test_no_symbol_passes_the_amplifiers_limit_and_a_high_one_changes_nothing(kind):
    updates, weights = random_updates(4, 1_000)

    def send(**limit):
        return in_rounds(radio_link(kind, **limit), updates, weights)[0]

    free = send()
    half = free.metrics["peak_power_w"] / 2

    assert send(peak_limit="1 kW").update.equal(free.update)
    clipped = send(peak_limit=f"{half} W")
    assert clipped.metrics["peak_power_w"] == pytest.approx(half)
    assert clipped.metrics["energy_j"] < free.metrics["energy_j"]
    assert kind == "digital" or not clipped.update.equal(free.update)


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ({"kind": "digital", "packing": "complex"}, "uses both parts of a subcarrier already"),
        ({"kind": "non-coherent", "packing": "complex"}, "has no phase"),
        ({"kind": "error-feedback", "senders": "actual"}, "make up twice"),
    ],
)
def test_what_a_scheme_cannot_do_is_refused_with_the_reason(link, cause):
    with pytest.raises(airfed.InputError, match=cause):
        run_classes({"link": {"max_power": "0 dBm"} | link})


def test_a_subclass_may_change_the_default_of_any_setting():
    class Limited(extend.Broadband):
        peak_limit: extend.Power = "-20 dBm"
        threshold: float = 0.5
        senders: str = "expected"

    updates, weights = random_updates(3, 200)
    typed_out = radio_link("broadband", peak_limit="-20 dBm", threshold=0.5, senders="expected")

    [found] = in_rounds(radio_link(Limited), updates, weights)

    [expected] = in_rounds(typed_out, updates, weights)
    torch.testing.assert_close(found.update, expected.update)
    assert found.metrics["peak_power_w"] == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("peak_limit", 0.01), ("phase_error", 0.1), ("scheduling", "all"), ("server", "mine"), ("senders", 3)],
)
def test_a_subclass_that_gives_a_setting_another_meaning_is_refused(name, value):
    scheme = pydantic.create_model("Mine", __base__=extend.Broadband, **{name: (type(value), value)})

    with pytest.raises(airfed.InputError, match=f"{name} is a setting of airfed's links, which Mine uses"):
        radio_link(scheme)


@pytest.mark.parametrize("member", [lambda self, sent: 1, property(lambda self: "own")])
def test_a_method_with_the_name_of_a_setting_is_refused(member):
    with pytest.raises(TypeError, match="senders is a setting of airfed's links"):

        class Mine(extend.RadioLink):
            senders = member
