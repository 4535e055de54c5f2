"""The generator of `cpu/gaussians.py`, in Triton. Its sixteen lanes are sixteen threads."""

import math

import triton
import triton.language as tl

LANES = tl.constexpr(16)
_WORD_TO_UNIT = tl.constexpr(2.0**-32)
_WORD_TO_ANGLE = tl.constexpr(math.pi / 2**33)


@triton.jit
def _rotate(x: tl.tensor, by: tl.constexpr) -> tl.tensor:
    return (x << by) | (x >> (32 - by))


@triton.jit
def _two_rounds(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    d: tl.tensor,
    r0: tl.constexpr,
    r1: tl.constexpr,
    r2: tl.constexpr,
    r3: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    a, c = a + b, c + d
    b, d = _rotate(b, r0) ^ a, _rotate(d, r1) ^ c
    a, c = a + d, c + b
    return a, _rotate(b, r3) ^ c, c, _rotate(d, r2) ^ a


@triton.jit
def threefry(key: tl.tensor, symbol: tl.tensor, device: tl.tensor, lane: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the state of a generator for each symbol, device and lane. `key` points to four int32."""
    zero = (symbol * 0 + lane * 0).to(tl.uint32)
    k0, k1 = zero + tl.load(key).to(tl.uint32), zero + tl.load(key + 1).to(tl.uint32)
    k2, k3 = zero + tl.load(key + 2).to(tl.uint32), zero + tl.load(key + 3).to(tl.uint32)
    k4 = k0 ^ k1 ^ k2 ^ k3 ^ 0x1BD11BDA
    a, c, d = k0 + lane.to(tl.uint32), k2 + device.to(tl.uint32), k3 + symbol.to(tl.uint32)
    a, b, c, d = _two_rounds(a, k1, c, d, 10, 26, 11, 21)
    a, b, c, d = _two_rounds(a, b, c, d, 13, 27, 23, 5)
    a, b, c, d = _two_rounds(a + k1, b + k2, c + k3, d + k4 + 1, 6, 20, 17, 11)
    a, b, c, d = _two_rounds(a, b, c, d, 25, 10, 18, 20)
    a, b, c, d = _two_rounds(a + k2, b + k3, c + k4, d + k0 + 2, 10, 26, 11, 21)
    a, b, c, d = _two_rounds(a, b, c, d, 13, 27, 23, 5)
    a, b, c, d = a + k3, b + k4, c + k0, d + k1 + 3
    a, c = a + b, c + d
    return a, _rotate(b, 6) ^ a, c, _rotate(d, 20) ^ c


@triton.jit
def _next_word(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, ...]:
    word = _rotate(a + d, 7) + a
    c, d, shifted = c ^ a, d ^ b, b << 9
    return word.to(tl.int32, bitcast=True), a ^ d, b ^ c, c ^ shifted, _rotate(d, 11)


@triton.jit
def _radius(word: tl.tensor) -> tl.tensor:
    """Return √(-ln u). Deep fades have u near 1, where only the signed u - 1 keeps all 32 bits."""
    signed = (word.to(tl.float32) + 0.5) * _WORD_TO_UNIT
    bits = tl.where(word < 0, signed + 1, signed).to(tl.int32, bitcast=True) - 0x3F3504F3
    exponent = bits >> 23
    x = tl.where(exponent == 0, signed, ((bits & 0x7FFFFF) + 0x3F3504F3).to(tl.float32, bitcast=True) - 1)
    s = x / (x + 2)
    z = s * s
    series = (2 + z * (2 / 3)) + z * z * (2 / 5 + z * (2 / 7) + z * z * (2 / 9))
    return tl.sqrt(exponent.to(tl.float32) * -0.6931471805599453 - s * series)


@triton.jit
def _unit_phasor(word: tl.tensor) -> tuple[tl.tensor, ...]:
    x = (word | 3).to(tl.float32) * _WORD_TO_ANGLE
    z = x * x
    sine = x + x * z * (-1 / 6 + z * (1 / 120 + z * (-1 / 5040 + z * (1 / 362880))))
    cosine = 1 + z * (-1 / 2 + z * (1 / 24 + z * (-1 / 720 + z * (1 / 40320))))
    cosine = tl.where((word & 1) != 0, -cosine, cosine)
    swap = (word & 2) != 0
    return tl.where(swap, sine, cosine), tl.where(swap, cosine, sine)


@triton.jit
def next_gaussian(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the real and the imaginary part, and the new state."""
    word, a, b, c, d = _next_word(a, b, c, d)
    radius = _radius(word)
    word, a, b, c, d = _next_word(a, b, c, d)
    cosine, sine = _unit_phasor(word)
    return radius * cosine, radius * sine, a, b, c, d
