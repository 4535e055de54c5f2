"""The copies of a network on which the threads work, each piece of work under a seed of its own."""

import queue
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import nn

from airfed.core.streams import generator_state, seeded
from airfed.kernels.choice import HOST, backend_for
from airfed.kernels.operators.channels_last import CHANNELS_LAST
from airfed.kernels.operators.replacing import replaced
from airfed.models.generators import ThreadGenerators
from airfed.models.steps import side_by_side

Result = TypeVar("Result")
Piece = Callable[[nn.Module, int], Result]
"""Does the piece of work of some number on a copy of the network."""
Renew = Callable[[nn.Module], nn.Module]
"""Returns a new network in place of one that has served."""


class Copies:
    """A piece gives the same bits on any copy and thread, and beside any other."""

    def __init__(
        self, networks: list[nn.Module], device: torch.device, renew: Renew | None, *, channels_last: bool
    ) -> None:
        self.networks = networks
        self._device = device
        self._renew = renew
        self._generators = ThreadGenerators(channels_last=channels_last)
        self._operators = {}
        if backend_for(device) is HOST:
            self._operators = self._generators.operators | (CHANNELS_LAST if channels_last else {})
        self.draws: bool | None = None
        """Whether the network uses a global generator. None until it has run with one."""

    def each(self, piece: Piece[Result], seeds: Sequence[int]) -> list[Result]:
        """Work on all threads, unless the network needs the global generators, which they would share."""
        # Building a network draws from those too.
        may_share = self._operators and not self._renew
        with replaced(self._operators):
            if may_share and self._generators.suffice:
                with self._generators.watching():
                    results = self._on_threads(piece, seeds)
                if self._generators.suffice:
                    return results
            return self._in_turn(piece, seeds)

    def _on_threads(self, piece: Piece[Result], seeds: Sequence[int]) -> list[Result]:
        free: queue.SimpleQueue[nn.Module] = queue.SimpleQueue()
        for network in self.networks:
            free.put(network)

        def with_free_copy(number: int) -> Result:
            network = free.get()
            try:
                with self._generators.seeded(seeds[number]):
                    return piece(network, number)
            finally:
                free.put(network)

        return side_by_side(with_free_copy, range(len(seeds)), len(self.networks))

    def _in_turn(self, piece: Piece[Result], seeds: Sequence[int]) -> list[Result]:
        def with_global_generators(number: int) -> Result:
            if self._renew:
                self.networks = [self._renew(self.networks[0])]
            with seeded(seeds[number], self._device):
                before = generator_state(self._device)
                result = piece(self.networks[0], number)
                self.draws = self.draws or generator_state(self._device) != before
            return result

        return side_by_side(with_global_generators, range(len(seeds)), threads=1)
