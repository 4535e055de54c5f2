"""The copies of a network on which the threads work, each piece of work under a seed of its own."""

import contextlib
import queue
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import nn

from airfed.core.streams import generator_state, seeded
from airfed.kernels.choice import HOST, backend_for
from airfed.kernels.operators.channels_last import CHANNELS_LAST
from airfed.kernels.operators.replacing import Operator, replaceable, replaced
from airfed.models.generators import DRAWING, OwnGenerators, Source, drawing_from, global_source
from airfed.models.steps import side_by_side

Result = TypeVar("Result")
Piece = Callable[[nn.Module, int], Result]
"""Does the piece of work of some number on a copy of the network."""
Renew = Callable[[nn.Module], nn.Module]
"""Returns a new network in place of one that has served."""


class Copies:
    """A piece gives the same bits on any copy and thread, and beside any other. It may be done twice."""

    def __init__(
        self, networks: list[nn.Module], device: torch.device, renew: Renew | None, *, channels_last: bool
    ) -> None:
        self.networks = networks
        self._device = device
        self._renew = renew
        self._has_our_operators = backend_for(device) is HOST
        self._channels_last = channels_last and self._has_our_operators
        self._generators = OwnGenerators()
        self.draws: bool | None = None
        """Whether the network draws random numbers, which a graph cannot. None until it has run in turn."""

    def each(self, piece: Piece[Result], seeds: Sequence[int]) -> list[Result]:
        """Work on all threads, unless the network needs the global generators, which they would share."""
        if not self._has_our_operators:
            return self._in_turn(piece, seeds)
        with replaceable([*DRAWING, *(CHANNELS_LAST if self._channels_last else ())]):
            # Building a network draws from those too.
            if self._generators.suffice and not self._renew:
                try:
                    with self._generators.watching():
                        results = self._on_threads(piece, seeds)
                    if self._generators.suffice:
                        return results
                except Exception:
                    if self._generators.suffice:
                        raise
            return self._in_turn(piece, seeds)

    def _on_threads(self, piece: Piece[Result], seeds: Sequence[int]) -> list[Result]:
        free: queue.SimpleQueue[nn.Module] = queue.SimpleQueue()
        for network in self.networks:
            free.put(network)

        def with_free_copy(number: int, channels_last: bool) -> Result:
            network = free.get()
            try:
                with replaced(operators_for(self._generators.source(seeds[number]), channels_last)):
                    return piece(network, number)
            finally:
                free.put(network)

        return self._in_either_layout(with_free_copy, len(seeds), len(self.networks))

    def _in_turn(self, piece: Piece[Result], seeds: Sequence[int]) -> list[Result]:
        def with_global_generators(number: int, channels_last: bool) -> Result:
            if self._renew:
                self.networks = [self._renew(self.networks[0])]
            with seeded(seeds[number], self._device), replaced(operators_for(global_source, channels_last)):
                before = generator_state(self._device)
                result = piece(self.networks[0], number)
                self.draws = self.draws or generator_state(self._device) != before
            return result

        return self._in_either_layout(with_global_generators, len(seeds), threads=1)

    def _in_either_layout(
        self, work: Callable[[int, bool], Result], count: int, threads: int
    ) -> list[Result]:
        def attempt(number: int) -> Result:
            if self._channels_last:
                # A branch that the trial did not take may hold a `view`. Any other error comes again.
                with contextlib.suppress(Exception):
                    return work(number, True)
            return work(number, False)

        return side_by_side(attempt, range(count), threads)


def operators_for(source: Source, channels_last: bool) -> dict[str, Operator]:
    return drawing_from(source, channels_last=channels_last) | (CHANNELS_LAST if channels_last else {})
