"""What a channel is, and the built-in ones."""

from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Complex

from airfed.core.kinds import Kinds
from airfed.core.streams import Streams
from airfed.plugins.blame import blaming
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin, unwrap
from airfed.radio.fading import Blocks, Fading, IndependentPorts, Jakes, ReferencePort
from airfed.radio.gains import Chunk, Gains
from airfed.radio.measured import Measured
from airfed.radio.sionna import SionnaTdl
from airfed.radio.spectra import Flat
from airfed.radio.timeline import Clock
from airfed.radio.waves import Waves


class Channel(Protocol):
    """A `ChannelModel`, or the user's channel in its adapter."""

    @property
    def ports(self) -> int: ...

    @property
    def reads_time(self) -> bool: ...

    @property
    def needs_numpy(self) -> bool: ...

    def follows_time(self, subcarriers: int) -> bool: ...

    def draw(self, chunk: Chunk) -> Gains:
        """Return the complex gains [symbol, device, port, subcarrier] that the devices know."""


@runtime_checkable
class OwnScattering(Protocol):
    """A channel of which imperfect CSI misses something other than independent Gaussians."""

    def unknown(self, chunk: Chunk) -> Gains:
        """Return fresh scattering on one port."""


@runtime_checkable
class LineOfSight(Protocol):
    """A channel with a mean, which the devices know exactly."""

    def line_of_sight(self) -> Complex[np.ndarray, " port"]: ...


class UserChannel(Plugin):
    reads_time = True
    needs_numpy = True

    def follows_time(self, subcarriers: int) -> bool:
        """It is tried: several symbols at one moment must see the same gains."""
        key, run_key = Streams(0).key(0), Streams(0).key(1)
        stopped = Clock(start=0, step=0)
        chunk = Chunk(key, range(16), np.arange(1), subcarriers, run_key=run_key, clock=stopped)
        with blaming("link.channel"):
            gains = self.draw(chunk).as_complex()
        return bool(np.allclose(gains, gains[0], atol=1e-5))

    def draw(self, chunk: Chunk) -> Gains:
        """The kernels check no index, so the shape and the layout in memory are settled here."""
        given = self.target.draw(chunk)
        gains = Gains.of(given if isinstance(given, Gains) else np.asarray(given))
        if not (np.isfinite(gains.real).all() and np.isfinite(gains.imag).all()):
            raise ValueError("The channel returned gains that are not finite.")
        wanted = (len(chunk.symbols), len(chunk.devices), self.ports, chunk.subcarriers)
        if not gains.real.shape == gains.imag.shape == wanted:
            raise ValueError(
                f"A channel must return [symbol, device, port, subcarrier], here {wanted}, not "
                f"{gains.real.shape}."
            )
        return gains


CHANNELS = Kinds(
    "channel",
    ReferencePort,
    Jakes,
    Blocks,
    IndependentPorts,
    Waves,
    Measured,
    SionnaTdl,
    plugin=WithMethod("draw", adapter=UserChannel),
)


def draws_per_port(channel: Channel, subcarriers: int) -> int:
    """Return the values that one port takes in one symbol: its subcarriers, or else its taps."""
    taps = channel.count_taps(subcarriers) if isinstance(channel, Fading) else 1
    return max(subcarriers, taps)


def is_flat(channel: Channel, subcarriers: int) -> bool:
    """Tell whether all subcarriers are sure to fade together."""
    if isinstance(channel, Measured):
        return subcarriers == 1 or "subcarrier" not in channel.axes
    inner = unwrap(channel)
    return subcarriers == 1 or (isinstance(inner, Fading) and isinstance(inner.spectrum, Flat))
