"""Complex Gaussians at an address: Threefry turns the address into the seeds of 16 xoshiro generators."""

from typing import Any

import numpy as np

from airfed.kernels.cpu.alignment import aligned_empty
from airfed.kernels.cpu.vectors import (
    bits_of,
    from_bits,
    inline,
    leaf,
    like,
    load,
    rotate,
    sqrt,
    store,
    to_float,
    where,
)

LANES = 16
"""Fixed, so that the draws do not depend on the width of the machine's registers."""
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
aligned = inline(aligned_empty)


@inline
def _two_rounds(a: Any, b: Any, c: Any, d: Any, r0: int, r1: int, r2: int, r3: int) -> Any:
    a, c = a + b, c + d
    b, d = rotate(b, r0) ^ a, rotate(d, r1) ^ c
    a, c = a + d, c + b
    return a, rotate(b, r3) ^ c, c, rotate(d, r2) ^ a


@inline
def threefry(key: np.ndarray, symbol: int, device: int) -> Any:
    """Threefry-4x32 with 13 rounds (Salmon et al., 2011), at the counters (lane, 0, device, symbol)."""
    k0, k1, k2, k3 = key[0], key[1], key[2], key[3]
    k4 = 0x1BD11BDA ^ k0 ^ k1 ^ k2 ^ k3
    a = load(_LANE_NUMBERS, 0, LANES) + k0
    a, b, c, d = _two_rounds(a, like(a, k1), like(a, device) + k2, like(a, symbol) + k3, 10, 26, 11, 21)
    a, b, c, d = _two_rounds(a, b, c, d, 13, 27, 23, 5)
    a, b, c, d = _two_rounds(a + k1, b + k2, c + k3, d + k4 + 1, 6, 20, 17, 11)
    a, b, c, d = _two_rounds(a, b, c, d, 25, 10, 18, 20)
    a, b, c, d = _two_rounds(a + k2, b + k3, c + k4, d + k0 + 2, 10, 26, 11, 21)
    a, b, c, d = _two_rounds(a, b, c, d, 13, 27, 23, 5)
    a, b, c, d = a + k3, b + k4, c + k0, d + k1 + 3
    a, c = a + b, c + d
    return a, rotate(b, 6) ^ a, c, rotate(d, 20) ^ c


@inline
def next_words(state: Any, words: np.ndarray, count: int) -> Any:
    """Fill a whole number of vectors with xoshiro128++ (Blackman and Vigna, 2021), and return its state."""
    a, b, c, d = state
    for at in range(0, count, LANES):
        store(words, at, rotate(a + d, 7) + a)
        c, d, shifted = c ^ a, d ^ b, b << 9
        a, b, c, d = a ^ d, b ^ c, c ^ shifted, rotate(d, 11)
    return a, b, c, d


@leaf
def random_words(key: np.ndarray, symbol: int, device: int, words: np.ndarray) -> None:
    next_words(threefry(key, symbol, device), words, words.size)


@inline
def _split_uniform(word: Any) -> Any:
    """Return e and x with u = 2^e (1 + x) and 1 + x near one, for u = (unsigned word + 1/2) / 2^32."""
    # Deep fades have u near 1, where a float holds 24 bits. The signed value u - 1 keeps all 32.
    signed = (to_float(word) + 0.5) * 2.0**-32
    bits = bits_of(where(word < 0, signed + 1, signed)) - 0x3F3504F3
    exponent = bits >> 23
    return to_float(exponent), where(exponent == 0, signed, from_bits((bits & 0x7FFFFF) + 0x3F3504F3) - 1)


@inline
def _minus_log(exponent: Any, s: Any) -> Any:
    """Return -ln u from s = x / (x + 2), by the series of ln(1 + x) = 2 atanh s."""
    z = s * s
    series = (2 + z * (2 / 3)) + z * z * (2 / 5 + z * (2 / 7) + z * z * (2 / 9))
    return exponent * -0.6931471805599453 - s * series


@inline
def _unit_phasor(word: Any) -> Any:
    """Return a uniform point on the circle: 30 bits give an angle within ±π/4, and two its quadrant."""
    x = to_float(word | 3) * (np.pi / 2**33)
    z = x * x
    sine = x + x * z * (-1 / 6 + z * (1 / 120 + z * (-1 / 5040 + z * (1 / 362880))))
    cosine = 1 + z * (-1 / 2 + z * (1 / 24 + z * (-1 / 720 + z * (1 / 40320))))
    cosine = from_bits(bits_of(cosine) ^ (word << 31))
    swap = (word << 30) < 0
    return where(swap, sine, cosine), where(swap, cosine, sine)


@inline
def find_radii(words: np.ndarray, radii: np.ndarray, scratch: np.ndarray, count: int) -> None:
    # Short loops overlap their iterations, where one long chain of operations would wait on itself.
    for at in range(0, count, LANES):
        exponent, x = _split_uniform(load(words, 2 * at, LANES))
        store(radii, at, exponent)
        store(scratch, at, x / (x + 2))
    for at in range(0, count, LANES):
        store(radii, at, sqrt(_minus_log(load(radii, at, LANES), load(scratch, at, LANES))))


@inline
def gaussian(words: np.ndarray, radii: np.ndarray, at: int) -> Any:
    radius = load(radii, at, LANES)
    cosine, sine = _unit_phasor(load(words, 2 * at + LANES, LANES))
    return radius * cosine, radius * sine


@leaf
def box_muller(words: np.ndarray, real: np.ndarray, imag: np.ndarray, count: int) -> None:
    """Turn alternate vectors of words into radii and angles, and so into `count` Gaussians of unit power."""
    find_radii(words, real, imag, count)
    for at in range(0, count, LANES):
        x, y = gaussian(words, real, at)
        store(real, at, x)
        store(imag, at, y)


@inline
def workspace(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return room for the words, real parts and imaginary parts of `count` Gaussians."""
    size = -(-count // LANES) * LANES
    return aligned(2 * size, np.int32), aligned(size, np.float32), aligned(size, np.float32)


@inline
def draw(key: np.ndarray, symbol: int, device: int, space: Any) -> None:
    words, real, imag = space
    random_words(key, symbol, device, words)
    box_muller(words, real, imag, real.size)
