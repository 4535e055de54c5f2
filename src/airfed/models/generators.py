"""A generator for each piece of work in place of PyTorch's global one, so that dropout can use all cores.

Under the same seed, it gives the draws that the global one would.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from airfed.core.streams import GLOBAL_GENERATORS, generator_state, seeded
from airfed.kernels.operators.replacing import Operator

_MASK = "bernoulli_.float"
DRAWING = (_MASK, "bernoulli_.Tensor", "uniform_", "normal_", "exponential_", "random_.from")
"""The operators behind dropout, `rand`, `randn`, `randint`, `multinomial` and the like."""

Source = Callable[[], torch.Generator]
"""Gives the generator for a draw."""


def global_source() -> torch.Generator:
    return torch.default_generator


class OwnGenerators:
    def __init__(self) -> None:
        self._count = 0
        self.suffice = True
        """Until some work has needed a global generator. What it computed, or raised, is then void."""

    def source(self, seed: int) -> Source:
        generator = torch.Generator().manual_seed(seed)

        def counted() -> torch.Generator:
            with GLOBAL_GENERATORS:
                self._count += 1
                _take_words(1)
            return generator

        return counted

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Find out whether they `suffice` for the work inside.

        Each draw of theirs also takes one word of the global generator. So its state shows whether a model
        has drawn in another way, seeded it, or wound it back to repeat a draw, as a checkpointed layer does.
        """
        self._count = 0
        with seeded(0):
            try:
                yield
            finally:
                found = generator_state()
                with seeded(0):
                    _take_words(self._count)
                    self.suffice = generator_state() == found


def drawing_from(source: Source, *, channels_last: bool) -> dict[str, Operator]:
    """`channels_last` tells that images have that layout here, although not in plain PyTorch."""

    def draw(plain: Callable[..., Tensor], values: Tensor, *arguments: Any, generator: Any = None) -> Tensor:
        draw_into = functools.partial(plain, generator=generator or source())
        # PyTorch draws in the order of the memory.
        if channels_last and values.is_contiguous(memory_format=torch.channels_last):
            return values.copy_(draw_into(values.new_empty(values.shape), *arguments))
        return draw_into(values, *arguments)

    def draw_mask(
        plain: Callable[..., Tensor], mask: Tensor, probability: float = 0.5, *, generator: Any = None
    ) -> Tensor:
        from airfed.kernels.cpu import twister

        if generator or not 0 <= probability <= 1:
            return draw(plain, mask, probability, generator=generator)
        is_turned = channels_last and mask.is_contiguous(memory_format=torch.channels_last)
        ordered = mask if is_turned else mask.permute(sorted(range(mask.ndim), key=mask.stride, reverse=True))
        ordered.copy_(twister.draw_mask(ordered.shape, probability, source()))
        return mask

    return dict.fromkeys(DRAWING, draw) | {_MASK: draw_mask}


def _take_words(count: int) -> None:
    torch.empty(count, dtype=torch.int32).random_()
