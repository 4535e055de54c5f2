"""Channel gains for a chunk of OFDM symbols, and the address from which they are drawn."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.kernels.arrays import namespace
from airfed.kernels.backend import Backend
from airfed.kernels.choice import HOST
from airfed.radio.timeline import Clock


@dataclass(frozen=True)
class Chunk:
    """The address of a cache-sized run of OFDM symbols. A gain depends on its own address alone."""

    key: np.ndarray
    """The round's key for the counter-based generator."""
    symbols: range
    devices: Int[np.ndarray, " device"]
    """Stable ids."""
    subcarriers: int
    spacing: float = 15e3
    """Between subcarriers [Hz]."""
    gpu: Any = None
    """It has no effect, and stays for programs that pass it."""
    backend: Backend = HOST
    """What draws and holds the gains. The user's own channel or rule always meets NumPy's arrays."""
    run_key: np.ndarray | None = None
    """Like `key`, but the same in every round of a run."""
    clock: Clock | None = None
    place: float = 0.0
    """For waves: where they arrive along the server's array or the surface, in wavelengths."""

    @property
    def times(self) -> Float[np.ndarray, " symbol"]:
        """At which each symbol begins, in seconds from the start of the run."""
        return (self.clock or Clock(0, 1 / self.spacing)).times(self.symbols)

    def for_run(self) -> Chunk:
        """Return a chunk of one symbol whose draws are the same throughout the run."""
        return replace(self, key=self.key if self.run_key is None else self.run_key, symbols=range(1))

    def at(self, purpose: str) -> Chunk:
        """Return the same symbols and devices with randomness of their own."""
        run_key = None if self.run_key is None else _key_below(self.run_key, purpose)
        return replace(self, key=_key_below(self.key, purpose), run_key=run_key)

    def gaussians(self, ports: int) -> Complex[np.ndarray, "symbol device port subcarrier"]:
        """Return independent complex Gaussians of unit power. The same chunk gives the same again."""
        return self.planes(ports).as_complex()

    def uniforms(self) -> Float[np.ndarray, "symbol device"]:
        """Return independent numbers in [0, 1)."""
        power = abs(replace(self.at("uniforms"), subcarriers=1).gaussians(1)[:, :, 0, 0]) ** 2
        return (-namespace(power).expm1(-power)).clip(0, 1 - 2.0**-24)

    def planes(self, ports: int) -> Gains:
        untied = np.eye(1, ports)[0]
        return Gains(*self.backend.draw_tied_to_first(self, untied))


def _key_below(key: np.ndarray, purpose: str) -> np.ndarray:
    return np.random.SeedSequence(key.tolist(), spawn_key=[zlib.crc32(purpose.encode())]).generate_state(4)


@dataclass(frozen=True)
class Gains:
    """Channel gains h as two planes: interleaved complex numbers would not vectorise."""

    real: Float[np.ndarray, "symbol device port subcarrier"]
    imag: Float[np.ndarray, "symbol device port subcarrier"]

    @classmethod
    def empty(cls, chunk: Chunk, ports: int) -> Gains:
        planes = np.empty((2, len(chunk.symbols), len(chunk.devices), ports, chunk.subcarriers), np.float32)
        return cls(planes[0], planes[1])

    @classmethod
    def of(cls, gains: Complex[np.ndarray, "symbol device port subcarrier"] | Gains) -> Gains:
        """Return contiguous float32 planes, as the kernels need them."""
        return cls(*(np.array(part, np.float32, order="C") for part in (gains.real, gains.imag)))

    @property
    def power(self) -> Float[np.ndarray, "symbol device port subcarrier"]:
        """|h|²."""
        return self.real * self.real + self.imag * self.imag

    def as_complex(self) -> Complex[np.ndarray, "symbol device port subcarrier"]:
        return self.real + 1j * self.imag

    def first_subcarriers(self, count: int) -> Gains:
        # The product is a contiguous copy, in NumPy and PyTorch alike.
        return Gains(self.real[..., :count] * 1, self.imag[..., :count] * 1)
