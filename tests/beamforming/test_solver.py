"""The public functions, against reference cases, closed forms and plain enumeration."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import CASES, RARE

from airfed import InputError
from airfed.beamforming import admit, select, solve
from airfed.radio.beamforming import bounds

REFERENCES = json.loads((CASES / "arrays.json").read_text())
"""Synthetic draws. The bounds are a separate solver's, and the best known values those of a long search."""
SIGMAS = stats.norm.isf(RARE / 20)


def instance(reference, scale=1):
    with np.load(CASES / "arrays.npz") as file:
        names = {
            name: f"{reference['group']}_{name}"
            for name in ("direct", "weights", "to_surface", "from_surface")
        }
        arrays = {name: file[key][reference["index"]] for name, key in names.items() if key in file}
    return {
        name: array * scale if name in ("direct", "to_surface") else array for name, array in arrays.items()
    }


def rayleigh(generator, *shape):
    return generator.normal(size=(*shape, 2)) @ [1, 1j] / math.sqrt(2)


def cost_of(beam, direct, weights, to_surface=None, from_surface=None):
    """J, as it is printed."""
    costs = [0]
    for m in np.flatnonzero(beam.chosen):
        h = (
            direct[m]
            if to_surface is None
            else direct[m] + from_surface @ np.diag(beam.phases) @ to_surface[m]
        )
        costs.append(
            weights[m] ** 2 * np.vdot(beam.combiner, beam.combiner).real / abs(np.vdot(beam.combiner, h)) ** 2
        )
    return max(costs)


def name_of(reference):
    return f"{reference['group']}-{reference['index']}"


@pytest.mark.parametrize("reference", REFERENCES, ids=name_of)
@pytest.mark.parametrize("scale", [1e-30, 1, 7e11])
def test_the_reference_cases_at_any_scale(reference, scale):
    arrays = instance(reference, scale)

    beam = solve(**arrays)

    assert beam.objective == pytest.approx(cost_of(beam, **arrays), rel=1e-9, abs=0)
    assert reference["sdr_bound"] <= beam.objective * scale**2 <= 1.05 * reference["best_known"]
    assert beam.bound * scale**2 == pytest.approx(reference["sdr_bound"], rel=1e-4)
    assert beam.bound <= beam.objective and beam.chosen.all()
    assert np.allclose([np.linalg.norm(beam.combiner), *abs(beam.phases)], 1, rtol=1e-12)


@pytest.mark.parametrize("reference", [one for one in REFERENCES if "noise" in one], ids=name_of)
@pytest.mark.parametrize("scale", [1e-30, 1, 7e11])
def test_the_reference_selections_at_any_scale(reference, scale):
    arrays = instance(reference, scale)
    noise = reference["noise"] * scale**2

    beam = select(noise=noise, **arrays)

    share = arrays["weights"][beam.chosen].sum()
    assert beam.objective == pytest.approx(4 * (1 - share) ** 2 + noise * cost_of(beam, **arrays) / share**2)
    assert reference["gap_bound"] <= beam.objective <= 1.02 * reference["gap_bound"]
    assert beam.bound == pytest.approx(reference["gap_bound"], rel=1e-4) and beam.bound <= beam.objective


def test_the_bound_is_computed_only_when_asked_for_and_once(monkeypatch):
    calls = []
    monkeypatch.setattr(bounds, "least_cost", lambda *_: calls.append(1) or 0.5)

    beam = solve(np.eye(2), [0.5, 0.5])
    repr(beam)
    assert not calls

    assert [beam.bound, beam.bound] == [0.5, 0.5] and len(calls) == 1


def test_one_antenna_one_device_and_orthogonal_or_equal_channels():
    generator = np.random.default_rng(0)
    gains, weights = rayleigh(generator, 4, 6), generator.random(4)
    lengths = np.array([1, 1e-3, 5, 0.2])
    orthogonal = np.linalg.qr(gains.T)[0].T * lengths[:, None]
    norm = np.linalg.norm(gains[0])

    for direct, own, expected in [
        (gains[:, :1], weights, max(weights**2 / abs(gains[:, 0]) ** 2)),
        (gains[:1], weights[:1], weights[0] ** 2 / norm**2),
        (orthogonal, weights, sum(weights**2 / lengths**2)),
        (gains[[0, 0, 0, 0]], weights, max(weights**2) / norm**2),
        ([[2j]], [3], 2.25),
    ]:
        beam = solve(direct, own)
        assert [beam.objective, beam.bound] == pytest.approx([expected] * 2, rel=1e-5)


def test_one_devices_mean_cost_under_rayleigh_fading():
    draws = rayleigh(np.random.default_rng(0), 300, 1, 8)

    costs = [solve(direct, [2]).objective for direct in draws]

    # Normal: 1/‖h‖² has the deviation of its mean over √(N - 2).
    assert np.mean(costs) == pytest.approx(4 / 7, rel=SIGMAS / math.sqrt(6 * 300))


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_two_devices(seed, antennas):
    generator = np.random.default_rng(seed)
    gains = rayleigh(generator, 2, antennas) * 10 ** generator.uniform(-0.5, 0.5, (2, 1))
    a, b = sorted(np.linalg.norm(gains, axis=1) ** 2)
    c = abs(np.vdot(*gains))

    expected = 1 / a if c >= a else (a + b - 2 * c) / (a * b - c * c)

    assert solve(gains, [1, 1]).objective == pytest.approx(expected, rel=1e-5)
    assert solve([[1, 0], [0.6, 0.8j]], [1, 1]).objective == pytest.approx(1.25)


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_three_devices_reach_the_bound(seed, antennas):
    beam = solve(rayleigh(np.random.default_rng(seed), 3, antennas), np.ones(3))

    assert beam.bound <= beam.objective <= 1.001 * beam.bound


def test_six_devices_that_stay_above_the_bound():
    half = math.sqrt(0.5)
    beam = solve([[1, 0], [0, 1], *([half, half * turn] for turn in (1, -1, 1j, -1j))], np.ones(6))

    assert [beam.objective, beam.bound] == pytest.approx([3 + math.sqrt(3), 2], rel=1e-5)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 6), st.sampled_from([0, 1, 5]))
def test_any_case_lies_between_its_bound_and_the_orthogonal_one(seed, devices, antennas, elements):
    generator = np.random.default_rng(seed)
    losses = 10 ** generator.uniform(-4, 0, (devices, 1))
    direct, weights = rayleigh(generator, devices, antennas) * losses, generator.random(devices)
    surface = rayleigh(generator, devices, elements) * losses, rayleigh(generator, antennas, elements)

    beam = solve(direct, weights, *surface)

    gains = direct + surface[0] * beam.phases @ surface[1].T
    assert beam.bound <= beam.objective <= sum(weights**2 / np.linalg.norm(gains, axis=1) ** 2) * (1 + 1e-6)
    assert beam.objective == pytest.approx(cost_of(beam, direct, weights, *surface))


def test_a_surface_lines_all_paths_of_one_device_up():
    generator = np.random.default_rng(0)
    direct, to_surface, from_surface = (rayleigh(generator, 1, size) for size in (1, 30, 30))

    beam = solve(direct, [1], to_surface, from_surface)

    largest = abs(direct[0, 0]) + abs(to_surface * from_surface).sum()
    assert [beam.objective, beam.bound] == pytest.approx([largest**-2] * 2, rel=1e-5)


@pytest.mark.parametrize(("bits", "rounded"), [(1, 76), (2, 136), (3, 156.6), (None, 164.0)])
def test_phases_of_few_bits_do_as_well_as_rounding_the_aligned_ones(bits, rounded):
    draws = rayleigh(np.random.default_rng(0), 100, 2, 1, 16)
    aligned = -np.angle(draws[:, 0, 0] * draws[:, 1, 0])
    step = 2 * np.pi / 2 ** (bits or 40)
    plain = abs((draws[:, 0, 0] * draws[:, 1, 0] * np.exp(1j * step * np.round(aligned / step))).sum(1)) ** 2

    beams = [solve([[0]], [1], *draw, bits=bits) for draw in draws]

    powers = np.array([1 / beam.objective for beam in beams])
    # Normal: the closed form is that of the plain rounding.
    assert plain.mean() == pytest.approx(rounded, abs=SIGMAS * stats.sem(plain))
    assert (powers > 0.99 * plain).all() and powers.mean() < 1.00001 * (abs(draws.prod(1)).sum(2) ** 2).mean()
    assert bits is None or np.allclose(np.array([beam.phases for beam in beams]) ** 2**bits, 1)


def test_phases_of_one_bit_are_the_best_of_all_in_a_small_case():
    ratios = []
    for generator in map(np.random.default_rng, range(6)):
        direct, to_surface, from_surface = (rayleigh(generator, *shape) for shape in [(5, 1), (5, 8), (1, 8)])
        patterns = np.array(list(itertools.product([1, -1], repeat=8)))
        least = (1 / abs(direct + to_surface * from_surface @ patterns.T) ** 2).max(0).min()
        ratios.append(solve(direct, np.ones(5), to_surface, from_surface, bits=1).objective / least)

    assert ratios == pytest.approx([1] * 6)


@given(st.integers(0, 10**6), st.floats(-3, 2))
def test_with_one_antenna_both_selections_are_the_best_of_all_sets(seed, exponent):
    generator = np.random.default_rng(seed)
    gains, weights, noise = rayleigh(generator, 7, 1), generator.dirichlet(np.ones(7)), 10**exponent
    costs = weights**2 / abs(gains[:, 0]) ** 2
    sets = np.array(list(itertools.product([False, True], repeat=7)))[1:]
    shares = sets @ weights

    beam = select(gains, 50 * weights, noise)

    least = (4 * (1 - shares) ** 2 + noise * (sets * costs).max(1) / shares**2).min()
    assert [beam.objective, beam.bound] == pytest.approx([least] * 2, rel=1e-5)
    assert admit(gains, weights, noise).chosen.tolist() == (costs <= noise).tolist()


def test_with_one_antenna_the_cost_and_the_admitted_follow_their_laws():
    draws = rayleigh(np.random.default_rng(0), 150, 10, 1)
    weights = np.linspace(0.1, 1, 10)

    costs = [solve(direct, weights).objective for direct in draws]
    admitted = sum(admit(direct, np.ones(10), 2).chosen.sum() for direct in draws)

    assert stats.kstest(costs, lambda x: np.exp(-(weights**2).sum() / x)).pvalue > RARE
    assert stats.binomtest(int(admitted), 1_500, math.exp(-1 / 2)).pvalue > RARE


@pytest.mark.parametrize("devices", [8, 60])
def test_the_admitted_keep_the_limit_and_one_more_would_not(devices):
    direct, weights = rayleigh(np.random.default_rng(1), devices, 3), np.ones(devices)

    beam = admit(direct, weights, 0.8)

    assert 1 < beam.chosen.sum() < devices and beam.bound <= beam.objective <= 0.8
    assert beam.objective == pytest.approx(cost_of(beam, direct, weights))
    one_more = beam.chosen | np.eye(devices, dtype=bool)[~beam.chosen]
    assert all(solve(direct, chosen).objective > 0.8 for chosen in one_more)


def test_a_dead_device_is_named_or_left_out():
    direct = [[1, 0], [0, 0], [0, 1]]

    with pytest.raises(InputError, match="No beam reaches device 1"):
        solve(direct, [1, 1, 1])
    with pytest.raises(InputError, match="No beam reaches device 1"):
        solve(direct, [1, 1, 1], np.ones((3, 2)), np.zeros((2, 2)))
    without = solve(direct, [1, 0, 1])
    selected = select(direct, [1, 1, 1], 0.1)
    by_surface = solve(direct, [0, 1, 0], [[0, 0], [2, 5], [0, 0]], [[3, 0], [4, 0]])

    assert [without.objective, without.bound] == pytest.approx([2, 2], rel=1e-5)
    assert [selected.objective, selected.bound] == pytest.approx(
        [4 / 9 + 0.1 * (2 / 9) / (4 / 9)] * 2, rel=1e-5
    )
    assert [by_surface.objective, by_surface.bound] == pytest.approx([0.01, 0.01], rel=1e-5)
    for beam in (without, selected, admit(direct, [1, 1, 1], 1e300)):
        assert beam.chosen.tolist() == [True, False, True]


def test_an_empty_selection():
    nobody = admit(np.eye(2), [1, 1], 0.5)

    assert not nobody.chosen.any() and nobody.objective == nobody.bound == 0
    assert np.linalg.norm(nobody.combiner) == pytest.approx(1)
    assert select(np.eye(2), [1, 1], 1e30).chosen.any() and select(np.eye(2), [1, 1], 0).objective == 0
    with pytest.raises(InputError, match="No device can be chosen"):
        select(np.zeros((2, 2)), [1, 1], 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"direct": np.ones((3, 257))}, "257 antennas, past the limit of 256"),
        ({"direct": np.ones((1_001, 2))}, "1,001 devices, past the limit of 1,000"),
        ({"to_surface": np.ones((3, 1_025)), "from_surface": np.ones((2, 1_025))}, "limit of 1,024"),
        ({"direct": np.ones((2, 3))}, "3 weights for the 2 devices"),
        ({"direct": np.ones(3)}, r"must be an array \[device, antenna\]"),
        ({"direct": [[1, 2], [3]]}, "must be an array"),
        ({"direct": np.ones((3, 0))}, "has no antenna"),
        ({"direct": np.full((3, 2), np.nan)}, "not finite"),
        ({"direct": np.full((3, 2), 1e-200)}, "no float can hold"),
        ({"weights": [1, -1, 1]}, "not negative"),
        ({"weights": [0, 0, 0]}, "above zero"),
        ({"to_surface": np.ones((3, 4))}, "given together"),
        (
            {"to_surface": np.ones((3, 4)), "from_surface": np.ones((4, 2))},
            r"\[antenna, element\], here \(2, 4\)",
        ),
        ({"noise": 1e300}, "no float can hold"),
        ({"bits": 0}, "from 1 to 8"),
        ({"noise": -70}, "not dB"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        select(**{"direct": np.ones((3, 2)), "weights": [1, 1, 1], "noise": 1} | arguments)
