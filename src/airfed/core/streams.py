"""Randomness with an address, so that no generator is shared or saved."""

import contextlib
import random
import threading
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

GLOBAL_GENERATORS = threading.RLock()
"""A thread holds it while it uses them beside other threads."""


@dataclass(frozen=True)
class Streams:
    """Independent random streams below one address, such as (seed, "link", round).

    A plug-in gets them ready, as `round_.streams`. What it draws from them repeats with the run's seed, in
    whatever order and on whichever worker it is called.

    Example:
        >>> from airfed.extend import Streams
        >>> streams = Streams(seed=0).at("link", 3)
        >>> streams.generator("dither").random() == streams.generator("dither").random()
        True
        >>> streams.generator("dither").random() == streams.generator("mask").random()
        False
        >>> streams.key("dither").shape
        (4,)
    """

    seed: int
    """The run's seed."""
    address: tuple[int, ...] = ()
    """The way from the seed to these streams."""

    def at(self, *parts: str | int) -> "Streams":
        """Return the streams below a purpose (a word) or an index.

        Args:
            parts: The steps down from this address, each a word or a whole number.
        """
        words = [zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in parts]
        return Streams(self.seed, self.address + tuple(words))

    def generator(self, *parts: str | int) -> np.random.Generator:
        """Return a fresh generator; the same address always gives the same draws.

        Args:
            parts: The steps down from this address, each a word or a whole number.
        """
        return np.random.Generator(np.random.PCG64(self.at(*parts)._sequence()))

    def key(self, *parts: str | int) -> np.ndarray:
        """Return four 32-bit words that key a counter-based generator.

        Args:
            parts: The steps down from this address, each a word or a whole number.
        """
        return self.at(*parts)._sequence().generate_state(4)

    def _sequence(self) -> np.random.SeedSequence:
        # A spawn key, since the entropy lists [7, 3] and [7, 3, 0] would collide.
        return np.random.SeedSequence(self.seed, spawn_key=self.address)


@contextlib.contextmanager
def seeded(seed: int, device: Any = None) -> Iterator[None]:
    """Seed the global generators, which the user's code may draw from, and give them back as they were."""
    import torch

    gpus = [device] if device and device.type == "cuda" else []
    numpys, pythons = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        np.random.seed(divmod(seed, 2**32))
        random.seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpys)
            random.setstate(pythons)


def generator_state(device: Any = None) -> object:
    """Return something that changes whenever one of the global generators draws."""
    import torch

    on_gpu = [torch.cuda.get_rng_state(device)] if device and device.type == "cuda" else []
    torchs = [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu)]
    _, words, *place = np.random.get_state()
    return torchs, np.asarray(words).tobytes(), place, random.getstate()
