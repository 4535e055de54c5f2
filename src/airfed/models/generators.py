"""A generator for each thread in place of PyTorch's global one, so that dropout can use all cores.

Under the same seed, it gives the draws that the global one would.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from airfed.core.streams import generator_state, seeded
from airfed.kernels.operators.replacing import Operator

_DRAWS = ("bernoulli_.Tensor", "uniform_", "normal_", "exponential_", "random_.from")
"""The operators behind `rand`, `randn`, `randint`, `multinomial` and the like."""


class ThreadGenerators:
    """`channels_last` tells that images have that layout here, although not in plain PyTorch."""

    def __init__(self, *, channels_last: bool) -> None:
        self._channels_last = channels_last
        self._own = threading.local()
        self._draws: list[None] = []
        """A list, since several threads may append to one at once."""
        self.suffice = True
        """Until some work has needed a global generator. What it computed is then void."""

    @property
    def operators(self) -> dict[str, Operator]:
        return dict.fromkeys(_DRAWS, self._draw) | {"bernoulli_.float": self._draw_mask}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Find out whether they `suffice` for the work inside.

        Each draw of theirs also takes one word of the global generator. So its state shows whether a model
        has drawn in another way, seeded it, or wound it back to repeat a draw, as a checkpointed layer does.
        """
        self._draws.clear()
        with seeded(0):
            yield
            found = generator_state()
        with seeded(0):
            _take_words(len(self._draws))
            self.suffice = generator_state() == found

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Give the calling thread its generator."""
        self._own.generator = torch.Generator().manual_seed(seed)
        try:
            yield
        finally:
            del self._own.generator

    def _generator(self, given: torch.Generator | None) -> torch.Generator:
        if given or not hasattr(self._own, "generator"):
            return given or torch.default_generator
        self._draws.append(None)
        _take_words(1)
        return self._own.generator

    def _draw(self, plain: Callable[..., Tensor], *arguments: Any, generator: Any = None) -> Tensor:
        return plain(*arguments, generator=self._generator(generator))

    def _draw_mask(
        self, plain: Callable[..., Tensor], mask: Tensor, probability: float = 0.5, *, generator: Any = None
    ) -> Tensor:
        from airfed.kernels.cpu.twister import draw_mask

        if generator or not 0 <= probability <= 1:
            return plain(mask, probability, generator=generator)
        # PyTorch draws in the order of the memory.
        is_turned = self._channels_last and mask.is_contiguous(memory_format=torch.channels_last)
        ordered = mask if is_turned else mask.permute(sorted(range(mask.ndim), key=mask.stride, reverse=True))
        ordered.copy_(draw_mask(ordered.shape, probability, self._generator(None)))
        return mask


def _take_words(count: int) -> None:
    torch.empty(count, dtype=torch.int32).random_()
