"""The generator of `cpu/gaussians.py`, on tensors. Words are int32, whose sums wrap around."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from airfed.kernels.backend import Address
from airfed.kernels.devices import upload

_LANES = 16
_PARTS = 8
"""A draw goes in so many, since its temporaries take eight times the memory of its result."""
_ROTATIONS = ((10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20))
_ROUNDS = 13
_PARITY = 0x1BD11BDA


def _rotate(words: Tensor, bits: int) -> Tensor:
    return (words << bits) | ((words >> (32 - bits)) & (2**bits - 1))


def _threefry(address: Address, device: torch.device) -> list[Int[Tensor, "symbol device lane"]]:
    """Threefry-4x32 (Salmon et al., 2011), at the counters (lane, 0, device, symbol)."""
    key = address.key.view(np.int32).tolist()
    key.append(_PARITY ^ key[0] ^ key[1] ^ key[2] ^ key[3])
    lanes = torch.arange(_LANES, dtype=torch.int32, device=device)
    ids = upload(address.devices.astype(np.int32), device)[:, None]
    symbols = torch.arange(address.symbols.start, address.symbols.stop, dtype=torch.int32, device=device)
    counters = torch.broadcast_tensors(lanes, 0 * lanes, ids, symbols[:, None, None])
    words = [counter + part for counter, part in zip(counters, key, strict=False)]
    for number in range(_ROUNDS):
        partners = (3, 1) if number % 2 else (1, 3)
        for own, partner, bits in zip((0, 2), partners, _ROTATIONS[number % 8], strict=True):
            words[own] = words[own] + words[partner]
            words[partner] = _rotate(words[partner], bits) ^ words[own]
        if number % 4 == 3:
            injection = number // 4 + 1
            words = [word + key[(injection + k) % 5] for k, word in enumerate(words)]
            words[3] += injection
    return words


def _xoshiro(state: list[Tensor], count: int) -> Int[Tensor, "symbol device step lane"]:
    """xoshiro128++ (Blackman and Vigna, 2021). It advances `state`."""
    a, b, c, d = state
    firsts, lasts = [], []
    for _ in range(count):
        firsts.append(a)
        lasts.append(d)
        c, d, shifted = c ^ a, d ^ b, b << 9
        a, b, c, d = a ^ d, b ^ c, c ^ shifted, _rotate(d, 11)
    state[:] = a, b, c, d
    first = torch.stack(firsts, dim=2)
    return _rotate(first + torch.stack(lasts, dim=2), 7) + first


def _radius(words: Tensor) -> Tensor:
    """Return √(-ln u), for u = (unsigned word + 1/2) / 2^32. Near u = 1, only u - 1 keeps all the bits."""
    signed = (words.float() + 0.5) * 2.0**-32
    return (-torch.where(words < 0, signed.log1p(), signed.log())).sqrt()


def _unit_phasor(words: Tensor) -> tuple[Tensor, Tensor]:
    """30 bits give an angle within ±π/4, and two its quadrant."""
    angle = (words | 3).float() * (math.pi / 2**33)
    sine = angle.sin()
    cosine = torch.where(words & 1 != 0, -angle.cos(), angle.cos())
    swap = words & 2 != 0
    return torch.where(swap, sine, cosine), torch.where(swap, cosine, sine)


def draw(
    address: Address, modes: int, device: torch.device
) -> Float[Tensor, "2 symbol device mode subcarrier"]:
    """Return the real and the imaginary parts of independent Gaussians of unit power."""
    count = modes * address.subcarriers
    state = _threefry(address, device)
    symbols, devices, _ = state[0].shape
    planes = torch.empty(
        2, symbols, devices, math.ceil(count / _LANES), _LANES, dtype=torch.float32, device=device
    )
    for part in planes.chunk(_PARTS, dim=3):
        words = _xoshiro(state, 2 * part.shape[3])
        torch.mul(torch.stack(_unit_phasor(words[:, :, 1::2])), _radius(words[:, :, ::2]), out=part)
    return planes.flatten(3)[..., :count].unflatten(3, (modes, address.subcarriers))
