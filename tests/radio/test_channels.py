import numba
import numpy as np
import pytest
from scipy import integrate, special, stats
from support import RARE

from airfed.core.streams import Streams
from airfed.kernels.cpu import gaussians, vectors
from airfed.radio.fading import Jakes, ReferencePort
from airfed.radio.gains import Chunk


def draw(channel, draws, seed=0):
    """Return complex gains [draw, port]."""
    gains = channel.draw(Chunk(Streams(seed).key(), range(draws // 200), np.arange(4), 50)).as_complex()
    return np.moveaxis(gains, 2, 3).reshape(draws, channel.ports).astype(complex)


@numba.njit
def seeds(key, symbol, device):
    out = np.empty((4, 16), np.int32)
    for row, vector in enumerate(gaussians.threefry(key, symbol, device)):
        vectors.store(out, 16 * row, vector)
    return out.view(np.uint32)


def test_the_seeds_are_threefry_4x32_with_13_rounds():
    first_lane = seeds(np.zeros(4, np.uint32), 0, 0)[:, 0]

    assert [*first_lane] == [0x531C7E4F, 0x39491EE5, 0x2C855A92, 0x3D6ABF9A]  # Random123's test vector


def test_each_lane_is_xoshiro128_plus_plus():
    key, words = Streams(3).key(), np.empty((50, 16), np.int32)

    gaussians.random_words(key, 5, 7, words.reshape(-1))

    def rotate(word, bits):
        return (word << np.uint32(bits)) | (word >> np.uint32(32 - bits))

    state = seeds(key, 5, 7)
    for row in words.view(np.uint32):
        np.testing.assert_array_equal(row, rotate(state[0] + state[3], 7) + state[0])
        shifted = state[1] << np.uint32(9)
        for target, source in ((2, 0), (3, 1), (1, 2), (0, 3)):
            state[target] ^= state[source]
        state[2] ^= shifted
        state[3] = rotate(state[3], 11)


def test_the_polynomial_logarithm_is_exact_to_float32_from_the_deepest_fade_to_the_far_tail():
    steps = np.geomspace(1, 2**32 - 1, 4800).astype(np.uint32) - np.uint32(1)
    words = np.concatenate([steps, ~steps])
    angles = np.random.default_rng(0).integers(2**32, size=len(words), dtype="u4")
    real, imag = np.empty((2, len(words)), np.float32)

    alternating = np.stack([words.reshape(-1, 16), angles.reshape(-1, 16)], axis=1)
    gaussians.box_muller(alternating.ravel().view(np.int32), real, imag, len(words))

    np.testing.assert_allclose(real**2 + imag**2, -np.log((words + 0.5) / 2**32), rtol=1e-6)


@pytest.mark.parametrize("channel", [ReferencePort(), ReferencePort(ports=10), Jakes(), Jakes(ports=10)])
def test_a_port_is_rayleigh_with_a_uniform_phase(channel):
    gains = draw(channel, 200_000)[:, -1]

    assert stats.kstest(np.abs(gains) ** 2, "expon").pvalue > RARE
    assert stats.kstest(np.angle(gains), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > RARE


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_symbols_devices_and_subcarriers_fade_independently(axis):
    gains = ReferencePort().draw(Chunk(Streams(0).key(), range(64), np.arange(64), 64)).as_complex()
    gains = np.moveaxis(gains, axis, 0)
    even, odd = gains[::2].ravel(), gains[1::2].ravel()

    for part in (np.real, np.imag, np.abs):
        assert stats.pearsonr(part(even), part(odd)).pvalue > RARE


def bessel_matrix(ports, aperture):
    offsets = np.subtract.outer(np.arange(ports), np.arange(ports))
    return special.j0(2 * np.pi * aperture * offsets / (ports - 1))


def assert_covariance(gains, expected):
    sample = gains.T @ gains.conj() / len(gains)
    assert np.abs(sample - expected).max() < 6 / np.sqrt(len(gains))


def test_the_papers_ports_are_tied_to_the_first_alone():
    mu = bessel_matrix(6, 0.5)[0]
    expected = np.outer(mu, mu)
    np.fill_diagonal(expected, 1)

    assert_covariance(draw(ReferencePort(ports=6), 100_000), expected)


@pytest.mark.parametrize(
    ("ports", "aperture", "draws"), [(6, 0.5, 100_000), (30, 4, 50_000), (500, 0.5, 8000)]
)
def test_jakes_has_the_bessel_covariance_and_unit_power_on_dense_ports(ports, aperture, draws):
    assert_covariance(draw(Jakes(ports=ports, aperture=aperture), draws), bessel_matrix(ports, aperture))


def wong_outage(ports):
    mu2 = bessel_matrix(ports, 0.5)[0, 1:] ** 2
    return integrate.quad(
        lambda t: np.exp(-t) * stats.ncx2.cdf(2 / (1 - mu2), 2, 2 * mu2 * t / (1 - mu2)).prod(), 0, 1
    )[0]


@pytest.mark.parametrize(("ports", "outage"), [(2, 0.4123964), (5, 0.1476001), (20, 0.0017631)])
def test_outage_follows_wongs_integral(ports, outage):
    hits = np.count_nonzero(np.abs(draw(ReferencePort(ports=ports), 200_000)).max(axis=1) < 1)

    assert wong_outage(ports) == pytest.approx(outage, abs=1e-7)
    assert stats.binomtest(hits, 200_000, outage).pvalue > RARE


def test_jakes_outage_stops_falling_with_more_ports():
    outage = np.mean(np.abs(draw(Jakes(ports=100), 100_000)).max(axis=1) < 1)

    assert outage == pytest.approx(0.286, abs=0.008)


@pytest.mark.parametrize("channel", [ReferencePort(ports=3), Jakes(ports=3)])
def test_a_gain_depends_on_its_address_alone(channel):
    key = Streams(1).key()

    whole = channel.draw(Chunk(key, range(6), np.arange(5), 7)).as_complex()
    part = channel.draw(Chunk(key, range(2, 4), np.array([4, 1]), 7)).as_complex()

    assert np.array_equal(part, whole[2:4][:, [4, 1]])


def test_addresses_that_differ_by_a_trailing_zero_do_not_collide():
    assert not np.array_equal(Streams(7).key(3), Streams(7).key(3, 0))
