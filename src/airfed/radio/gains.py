"""Channel gains for a chunk of OFDM symbols, and the address from which they are drawn."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.kernels.arrays import namespace
from airfed.kernels.backend import Backend
from airfed.kernels.choice import HOST
from airfed.radio.timeline import Clock


@dataclass(frozen=True)
class Chunk:
    """Some consecutive OFDM symbols of some devices, with the randomness that belongs to them.

    A round is worked through in chunks that fit the processor's cache. A channel's `draw` gets one, and a
    port rule finds its own in `candidates.chunk`. A number that is drawn depends on the key, the symbol and
    the device's id, and not on how the round was cut. So results are the same with any number of threads.

    Example:
        >>> from dataclasses import replace
        >>> import numpy as np
        >>> from airfed.extend import Chunk, Streams
        >>> chunk = Chunk(Streams(0).key(), symbols=range(3), devices=np.arange(2), subcarriers=8)
        >>> gains = chunk.gaussians(ports=4)
        >>> gains.shape, chunk.uniforms().shape, chunk.for_run().gaussians(4).shape
        ((3, 2, 4, 8), (3, 2), (1, 2, 4, 8))
        >>> np.array_equal(replace(chunk, symbols=range(2, 3)).gaussians(4), gains[2:])
        True
        >>> np.array_equal(chunk.for_round().gaussians(4), gains[:1])
        True
        >>> np.array_equal(chunk.planes(4).as_complex(), gains)
        True
        >>> np.array_equal(chunk.at("shadowing").gaussians(4), gains)
        False
    """

    key: np.ndarray
    """Four 32-bit words from which the numbers are drawn. Each transmission has its own."""
    symbols: range
    """The numbers of the symbols within their transmission, counted from zero."""
    devices: Int[np.ndarray, " device"]
    """[device], the ids, which stay the same throughout the run."""
    subcarriers: int
    """How many subcarriers to draw for each symbol."""
    spacing: float = 15e3
    """The distance between subcarriers, in hertz."""
    backend: Backend = HOST
    """What draws and holds the gains. The user's own channel or rule always gets NumPy's arrays."""
    run_key: np.ndarray | None = None
    """Like `key`, but the same in every round of a run."""
    clock: Clock | None = None
    """When the symbols are on the air; read it through `times`. Without one, they follow each other from 0 s.
    """
    place: float = 0.0
    """For the channel `waves`: where they arrive along the server's array or the surface, in wavelengths."""
    round_key: np.ndarray | None = None
    """Like `key`, but the same in every transmission of a round. Without it, `key` is that."""

    @property
    def times(self) -> Float[np.ndarray, " symbol"]:
        """[symbol], the time at which each symbol begins, in seconds from the start of the run."""
        return (self.clock or Clock(0, 1 / self.spacing)).times(self.symbols)

    def for_run(self) -> Chunk:
        """Return a chunk of one symbol whose draws are the same throughout the run."""
        return replace(self, key=self.key if self.run_key is None else self.run_key, symbols=range(1))

    def for_round(self) -> Chunk:
        """Return a chunk of one symbol whose draws are the same throughout the round."""
        return replace(self, key=self.key if self.round_key is None else self.round_key, symbols=range(1))

    def at(self, purpose: str) -> Chunk:
        """Return the same symbols and devices with randomness of their own.

        Args:
            purpose: Any word. Each gives numbers that are independent of those of every other.
        """
        run_key = None if self.run_key is None else _key_below(self.run_key, purpose)
        round_key = None if self.round_key is None else _key_below(self.round_key, purpose)
        return replace(self, key=_key_below(self.key, purpose), run_key=run_key, round_key=round_key)

    def gaussians(self, ports: int) -> Complex[np.ndarray, "symbol device port subcarrier"]:
        """Return independent complex Gaussians [symbol, device, port, subcarrier] of unit power.

        The same chunk gives the same numbers again. For others, use `at`.

        Args:
            ports: How many to draw for each symbol, device and subcarrier.
        """
        return self.planes(ports).as_complex()

    def uniforms(self) -> Float[np.ndarray, "symbol device"]:
        """Return independent numbers [symbol, device] that are uniform in [0, 1)."""
        power = abs(replace(self.at("uniforms"), subcarriers=1).gaussians(1)[:, :, 0, 0]) ** 2
        return (-namespace(power).expm1(-power)).clip(0, 1 - 2.0**-24)

    def planes(self, ports: int) -> Gains:
        """Return the numbers of `gaussians` as `Gains`, which saves a copy.

        Args:
            ports: How many to draw for each symbol, device and subcarrier.
        """
        untied = np.eye(1, ports)[0]
        return Gains(*self.backend.draw_tied_to_first(self, untied))


def _key_below(key: np.ndarray, purpose: str) -> np.ndarray:
    return np.random.SeedSequence(key.tolist(), spawn_key=[zlib.crc32(purpose.encode())]).generate_state(4)


@dataclass(frozen=True)
class Gains:
    """Complex channel gains h [symbol, device, port, subcarrier], before path loss.

    They are held as two float32 arrays, since interleaved complex numbers would not vectorise.

    Example:
        >>> import numpy as np
        >>> from airfed.extend import Chunk, Gains, Streams
        >>> gains = Gains.of(np.array([[[[3 + 4j, 1j]]]]))  # One symbol, device and port; two subcarriers.
        >>> gains.power.tolist()
        [[[[25.0, 1.0]]]]
        >>> gains.first_subcarriers(1).as_complex().tolist()
        [[[[(3+4j)]]]]
        >>> Gains.empty(Chunk(Streams(0).key(), range(3), np.arange(2), subcarriers=8), ports=4).real.shape
        (3, 2, 4, 8)
    """

    real: Float[np.ndarray, "symbol device port subcarrier"]
    """[symbol, device, port, subcarrier], the real parts."""
    imag: Float[np.ndarray, "symbol device port subcarrier"]
    """[symbol, device, port, subcarrier], the imaginary parts."""

    @classmethod
    def empty(cls, chunk: Chunk, ports: int) -> Gains:
        """Return gains of a chunk's shape whose values are not yet set, for a channel to fill.

        Args:
            chunk: It gives the symbols, the devices and the subcarriers.
            ports: How many each device has.
        """
        planes = np.empty((2, len(chunk.symbols), len(chunk.devices), ports, chunk.subcarriers), np.float32)
        return cls(planes[0], planes[1])

    @classmethod
    def of(cls, gains: Complex[np.ndarray, "symbol device port subcarrier"] | Gains) -> Gains:
        """Return a copy as contiguous float32 arrays, which the kernels need.

        Args:
            gains: [symbol, device, port, subcarrier], as a complex array or as `Gains`.
        """
        return cls(*(np.array(part, np.float32, order="C") for part in (gains.real, gains.imag)))

    @property
    def power(self) -> Float[np.ndarray, "symbol device port subcarrier"]:
        """[symbol, device, port, subcarrier], the power gains |h|², as ratios."""
        return self.real * self.real + self.imag * self.imag

    def as_complex(self) -> Complex[np.ndarray, "symbol device port subcarrier"]:
        """Return the gains as one complex array [symbol, device, port, subcarrier]."""
        return self.real + 1j * self.imag

    def first_subcarriers(self, count: int) -> Gains:
        """Return a copy with only the first subcarriers.

        Args:
            count: How many to keep.
        """
        # The product is a contiguous copy, in NumPy and PyTorch alike.
        return Gains(self.real[..., :count] * 1, self.imag[..., :count] * 1)
