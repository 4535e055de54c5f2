"""The Shannon rate of a packet over fading, for links that send for as long as a packet needs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from airfed.kernels.arrays import on_host
from airfed.links.round import Round
from airfed.radio.channels import is_flat
from airfed.radio.radio import Radio
from airfed.schemes.ports import select_for_slots

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.schemes.base import RadioLink

_FEWEST_SYMBOLS = 64
_INDEPENDENT_GAINS = 2**18
"""Where each symbol fades anew, a sample of so many gains stands for a longer packet."""
_GAINS_IN_TIME = 2**24
_FIRST_PART_ONLY = (
    "Some packets lasted longer than their fading could be followed, so their rate is that of their first "
    "part. Fewer subcarriers with a wider spacing let it be followed for longer."
)


@dataclass(frozen=True)
class PacketFading:
    powers: Float[np.ndarray, "device slot"]
    """The true power gains at the chosen ports, with the path gain."""

    @classmethod
    def drawn(cls, link: RadioLink, round_: Round, seconds: float, peak: Tensor) -> PacketFading:
        """Draw the whole band for about the `seconds` that the packets will take."""
        symbols = _symbols_to_draw(link.radio, round_, seconds)
        ports = select_for_slots(link, round_, symbols * link.subcarriers, peak)
        stride = link.subcarriers if is_flat(link.channel, link.subcarriers) else 1
        return cls(on_host(ports.true_power[:, ::stride]) * on_host(ports.path_gain).astype(float)[:, None])

    def steady_gains(self, snr: Float[np.ndarray, " device"]) -> Float[np.ndarray, " device"]:
        """Return the gains without fading that give the same mean rate. `snr` is that at a gain of one."""
        return np.expm1(np.log1p(snr[:, None] * self.powers).mean(axis=1)) / snr


def seconds_at_the_worst_rate(
    link: Any, bits: int, peak: Tensor, round_: Round, interference: np.ndarray | float = 0.0
) -> float:
    """Return how long one packet takes to reach all of the round's devices, from where its receiver stands.

    `interference` is what each of them hears on the whole band, in watts.
    """
    radio = link.radio
    noise = np.full(len(round_.devices), radio.noise_density * radio.bandwidth) + interference
    snr = radio.full_power / noise

    def seconds_for(gains: np.ndarray) -> float:
        if not gains.all():
            raise ValueError("A device with a gain of zero never gets a digital broadcast. Remove it.")
        return bits * math.log(2) / (data_share(radio) * radio.bandwidth * math.log1p((snr * gains).min()))

    expected = seconds_for(radio.direct_gains(round_.devices, round_.streams.seed))
    return seconds_for(PacketFading.drawn(link, round_, expected, peak).steady_gains(snr))


def _symbols_to_draw(radio: Radio, round_: Round, seconds: float) -> int:
    settings = radio.settings
    if settings.coherence != "symbol":
        return 1
    needed = max(1, math.ceil(min(seconds * settings.subcarrier_spacing, 2**62)))
    gains = _GAINS_IN_TIME if radio.fading_lasts else _INDEPENDENT_GAINS
    most = max(_FEWEST_SYMBOLS, gains // (len(round_.devices) * settings.subcarriers))
    round_.note(_FIRST_PART_ONLY, when=radio.fading_lasts and needed > most)
    return min(needed, most)


def data_share(radio: Radio) -> float:
    """Return the share of the airtime that the pilots leave to data."""
    timeline = radio.timeline
    every = timeline.sounding.every if timeline.sounding else 1
    return every / timeline.spacing / timeline.airtime(every)


def uses_of(radio: Radio, channel_uses: float) -> dict[str, float | None]:
    """Return the fields of a `Cost` for so many channel uses, of which the pilots have their share."""
    pilot_uses = channel_uses * (1 - data_share(radio)) if radio.timeline.sounding else None
    return {"channel_uses": channel_uses, "pilot_uses": pilot_uses}
