"""What every backend offers. All give the same numbers, within rounding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

if TYPE_CHECKING:
    from torch import Tensor

Array = Any
"""A backend's own kind of array: NumPy's, or a tensor on its device."""
Planes = tuple[Array, Array]
"""The real and the imaginary parts of gains [symbol, device, port, subcarrier], in float32."""


class Address(Protocol):
    """All that a draw depends on."""

    @property
    def key(self) -> np.ndarray: ...
    @property
    def symbols(self) -> range: ...
    @property
    def devices(self) -> Int[np.ndarray, " device"]: ...
    @property
    def subcarriers(self) -> int: ...


class PlaneWaves(NamedTuple):
    """The phase of each wave, in turns, is phases + slopes × place + shifts × time."""

    phases: Float[np.ndarray, "device tap wave"]
    slopes: Float[np.ndarray, "device tap wave"]
    shifts: Float[np.ndarray, "device tap wave"]


class Inversion(NamedTuple):
    """What comes of sending values through inverted channels, in float64."""

    signal: Float[Tensor, " slot"]
    """The sum at the receiver."""
    cost: Float[Tensor, "symbol device"]
    """The sum of 1/|h|² over the slots that are used."""
    load: Float[Tensor, "symbol device"]
    """The transmit power at unit gain."""
    sent: Float[Tensor, " device"]
    """How many values went out."""


class Backend(Protocol):
    def __hash__(self) -> int: ...

    @property
    def name(self) -> str:
        """Recorded with the run."""

    @property
    def chunk_gains(self) -> int:
        """How many gains to draw at once."""

    @property
    def room(self) -> int:
        """How many times more activations to train on at once than fit a core's cache."""

    @property
    def notes(self) -> set[str]:
        """The kernels and graphs that the present run had to do without."""

    def threads(self, allowed: int) -> int:
        """Return how many threads should feed it."""

    def place(self, array: np.ndarray) -> Array: ...

    def number(self, value: float | Tensor) -> float | Tensor:
        """Return one number in a form that mixes with its arrays."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array: ...

    def draw_tied_to_first(self, address: Address, tie: Float[np.ndarray, " port"]) -> Planes:
        """Return h_u = √(1 - tie_u²) z_u + tie_u z_0, for independent Gaussians z. The first tie is one."""

    def draw_mixed(self, address: Address, factor: Float[np.ndarray, "port mode"]) -> Planes:
        """Return h = factor z."""

    def draw_blocks(self, address: Address, blocks: Int[np.ndarray, " port"], share: float) -> Planes:
        """Return h_u = √(1 - share) z_u + √share c_b, where b is the block of port u."""

    def sum_waves(
        self,
        waves: PlaneWaves,
        places: Float[np.ndarray, " port"],
        times: Float[np.ndarray, "symbol visit"],
        ports: Int[np.ndarray, "symbol device visit"],
    ) -> Planes:
        """Return the waves' sum [symbol, device, visit, tap] over the root of their number."""

    def spread_taps(self, taps: Planes, response: tuple[np.ndarray, np.ndarray]) -> Planes:
        """Turn gains [..., tap] into gains [..., subcarrier], by a response [tap, subcarrier]."""

    def score_ports(self, gains: Planes, floor: np.float32) -> tuple[Array, Array]:
        """Return each port's sum of 1/|h|² and its count of subcarriers, over those with |h|² ≥ floor."""

    def gather_power(self, gains: Planes, ports: Array, power: Array, first_slot: int) -> None:
        """Write |h|² of the chosen ports [symbol, device] into `power` [device, slot]."""

    def invert(
        self,
        power: Float[Tensor, "device slot"],
        floor: np.float32,
        values: Float[Tensor, "device slot"],
        weights: Float[Tensor, " device"],
        subcarriers: int,
    ) -> Inversion:
        """Send weights × values through inverted channels, where |h|² ≥ floor."""

    def pooled_convolution(
        self,
        images: Float[Tensor, "device batch channel row column"],
        weight: Float[Tensor, "device filter channel tall wide"],
        bias: Float[Tensor, "device filter"] | None,
        padding: int,
    ) -> Float[Tensor, "device batch filter pooled_row pooled_column"]:
        """Return a convolution with 2×2 max pooling and ReLU, for autograd."""
