"""What a channel is, and the built-in ones."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Complex

from airfed.core.kinds import Kinds
from airfed.plugins.building import WithMethod
from airfed.radio.fading import Blocks, Fading, IndependentPorts, Jakes, ReferencePort
from airfed.radio.gains import Chunk, Gains
from airfed.radio.measured import Measured
from airfed.radio.sionna import SionnaTdl


class Channel(Protocol):
    @property
    def ports(self) -> int: ...

    def draw(self, chunk: Chunk) -> Gains | np.ndarray:
        """Return the complex gains [symbol, device, port, subcarrier] that the devices know."""


@runtime_checkable
class OwnScattering(Protocol):
    """A channel of which imperfect knowledge misses something other than independent Gaussians."""

    def unknown(self, chunk: Chunk) -> Gains:
        """Return fresh scattering on one port."""


@runtime_checkable
class LineOfSight(Protocol):
    """A channel with a mean, which the devices know exactly."""

    def line_of_sight(self) -> Complex[np.ndarray, " port"]: ...


CHANNELS = Kinds(
    "channel",
    ReferencePort,
    Jakes,
    Blocks,
    IndependentPorts,
    Measured,
    SionnaTdl,
    plugin=WithMethod("draw"),
)


def draws_per_port(channel: Channel, subcarriers: int) -> int:
    """Return the values that one port takes in one symbol: its subcarriers, or else its taps."""
    profile = channel.spectrum.profile() if isinstance(channel, Fading) else None
    if profile is None:
        return subcarriers
    delays, _ = profile
    return max(subcarriers, len(delays))


def draw_checked(channel: Channel, chunk: Chunk) -> Gains:
    """The kernels check no index, so the shape and the layout in memory are settled here."""
    gains: Any = channel.draw(chunk)
    if not isinstance(channel, Fading):
        gains = Gains.of(gains if isinstance(gains, Gains) else np.asarray(gains))
        if not (np.isfinite(gains.real).all() and np.isfinite(gains.imag).all()):
            raise ValueError("The channel returned gains that are not finite.")
    wanted = (len(chunk.symbols), len(chunk.devices), channel.ports, chunk.subcarriers)
    if not tuple(gains.real.shape) == tuple(gains.imag.shape) == wanted:
        raise ValueError(
            f"A channel must return [symbol, device, port, subcarrier], here {wanted}, not "
            f"{gains.real.shape}."
        )
    return gains
