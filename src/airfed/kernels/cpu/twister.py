"""Dropout's masks: the very ones that PyTorch's `bernoulli_` draws on the CPU, a vector at a time.

PyTorch takes two words of a Mersenne Twister (Matsumoto and Nishimura, 1998) for each value, one by one.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from airfed.kernels.cpu.vectors import bare_inline, leaf

_WORDS, _SHIFT = 624, 397
_STATE = np.dtype([("seed", "u8"), ("left", "i4"), ("seeded", "i4"), ("next", "u8"), ("words", "u8", _WORDS)])
"""The beginning of a generator's state, as PyTorch's checkpoints store it."""
_VALUES_AT_ONCE = 2048
u32 = np.uint32


@bare_inline
def _twisted(word: int, following: int, shifted: int) -> np.uint32:
    joined = u32((word & 0x80000000) | (following & 0x7FFFFFFF))
    return u32(shifted ^ (joined >> 1) ^ (0x9908B0DF if joined & 1 else 0))


@bare_inline
def _twist(words: np.ndarray) -> None:
    for k in range(_WORDS - _SHIFT):
        words[k] = _twisted(words[k], words[k + 1], words[k + _SHIFT])
    for k in range(_WORDS - _SHIFT, _WORDS - 1):
        words[k] = _twisted(words[k], words[k + 1], words[k + _SHIFT - _WORDS])
    words[_WORDS - 1] = _twisted(words[_WORDS - 1], words[0], words[_SHIFT - 1])


@bare_inline
def _tempered(word: int) -> np.uint32:
    once = u32(word ^ (word >> 11))
    twice = u32(once ^ ((once << 7) & 0x9D2C5680))
    thrice = u32(twice ^ ((twice << 15) & 0xEFC60000))
    return u32(thrice ^ (thrice >> 18))


@bare_inline
def _draw_words(words: np.ndarray, used: int, drawn: np.ndarray) -> int:
    """Fill `drawn`, and return how many of the state's `words` are then used."""
    while len(drawn):
        if used == _WORDS:
            _twist(words)
            used = 0
        unused = words[used : used + len(drawn)]
        for k in range(len(unused)):
            drawn[k] = _tempered(unused[k])
        used += len(unused)
        drawn = drawn[len(unused) :]
    return used


@leaf
def _fill(words: np.ndarray, used: int, limit: int, mask: np.ndarray) -> int:
    """A value is one where the last 53 bits of its two words are below the limit."""
    drawn = np.empty(2 * _VALUES_AT_ONCE, u32)
    for first in range(0, len(mask), _VALUES_AT_ONCE):
        part = mask[first : first + _VALUES_AT_ONCE]
        used = _draw_words(words, used, drawn[: 2 * len(part)])
        for k in range(len(part)):
            part[k] = (np.int64(drawn[2 * k] & 0x1FFFFF) << 32 | np.int64(drawn[2 * k + 1])) < limit
    return used


def draw_mask(shape: tuple[int, ...], probability: float, generator: torch.Generator) -> Tensor:
    """Return ones with this probability and else zeros, in float32, and advance the generator."""
    draw = _by_vectors if _is_pytorchs_way() else _by_pytorch
    return draw(shape, probability, generator)


@functools.cache
def _is_pytorchs_way() -> bool:
    """Some of its builds and releases draw in another."""
    ours, theirs = torch.Generator(), torch.Generator()
    are_alike = _by_vectors((_WORDS,), 0.5, ours).equal(_by_pytorch((_WORDS,), 0.5, theirs))
    return are_alike and ours.get_state().equal(theirs.get_state())


def _by_pytorch(shape: tuple[int, ...], probability: float, generator: torch.Generator) -> Tensor:
    return torch.empty(shape, dtype=torch.float32).bernoulli_(probability, generator=generator)


def _by_vectors(shape: tuple[int, ...], probability: float, generator: torch.Generator) -> Tensor:
    saved = generator.get_state()
    [state] = saved.numpy()[: _STATE.itemsize].view(_STATE)
    words = state["words"].astype(u32)
    mask = torch.empty(shape, dtype=torch.float32)
    limit = math.ceil(probability * 2**53)
    used = _fill(words, _WORDS + 1 - int(state["left"]), limit, mask.numpy().reshape(-1))
    state["words"], state["next"], state["left"] = words, used, _WORDS + 1 - used
    generator.set_state(saved)
    return mask
