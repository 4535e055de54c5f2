"""A radio link's server and surface: what they can go with, and what they make of a transmission."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from airfed.core.errors import SettingError
from airfed.core.units import to_decibels
from airfed.kernels.arrays import on_host
from airfed.links.beam_scheduling import ByBeam
from airfed.plugins.plugin import unwrap
from airfed.radio.beamforming.array_channel import ArrayChannel
from airfed.radio.beamforming.combiners import Blind, MaxMin
from airfed.radio.beamforming.instances import MAX_DEVICES
from airfed.radio.beamforming.settings import Array, Surface
from airfed.radio.channels import is_flat
from airfed.radio.measured import Measured
from airfed.radio.port_rules import power_floor
from airfed.radio.selection import PortFinder, Selection
from airfed.radio.waves import Waves

if TYPE_CHECKING:
    from airfed.links.radio import RadioLink

MAX_GAINS_IN_A_LOOK = 2**24
MAX_GAINS_IN_A_ROUND = 2**30
_MANY_GAINS = 2**21
"""So many take about a second."""
_SNAPSHOTS_A_PATH = 10
_LIGHTEST = 1e-6
"""The least weight, over the largest. A device with nothing to send must still have a finite cost."""
_QUICKER = 'One beam a round is far quicker: set link.channel.spectrum = "flat" and link.coherence = "round".'


def has_array(link: RadioLink) -> bool:
    """Tell whether the server is anything but one fixed antenna."""
    server = link.server
    is_plain = server.antennas == 1 and server.aperture is None and not isinstance(server.combiner, Blind)
    return link.surface.elements > 0 or not is_plain


def sounded_paths(link: RadioLink) -> int:
    """Return the pilot symbols that one port takes.

    A blind server needs only the sum of all gains, which its antennas hear at once. Elements whose phases are
    not optimised are heard as part of each antenna's gain.
    """
    if isinstance(link.server.combiner, Blind):
        return 1
    return link.server.antennas + (link.surface.elements if link.surface.phases == "optimised" else 0)


def check_settings(link: RadioLink) -> None:
    """Keys are relative to the link."""
    server, surface = link.server, link.surface
    if server.aperture is not None and not isinstance(unwrap(link.channel), Waves):
        raise SettingError("server.aperture", 'needs the channel "waves", which has a gain at every place.')
    if server.aperture is not None and link.sounding:
        raise SettingError(
            "sounding",
            "does not model the pilots by which movable antennas find their places. Remove it, or "
            "server.aperture.",
        )
    if isinstance(server.combiner, Blind):
        if getattr(link.channel, "rician_factor", 0):
            raise SettingError(
                "server.combiner",
                '= "blind" is unbiased only without a line of sight (channel.rician_factor).',
            )
        if getattr(link.channel, "ports", 1) != 1:
            raise SettingError(
                "server.combiner", '= "blind" needs one port: its devices cannot tell the best.'
            )
        if surface.elements and surface.phases != "random":
            raise SettingError(
                "server.combiner", '= "blind" is unbiased only with surface.phases = "random".'
            )
    if isinstance(link.channel, Measured) and has_array(link):
        _check_file(link.channel, server, surface)
    path_loss = link.path_loss
    if path_loss and path_loss.surface and not surface.is_default("gain"):
        raise SettingError(
            "surface.gain", "follows from the position path_loss.surface. Remove one of the two."
        )
    if surface.elements and path_loss and path_loss.law != "power" and not path_loss.surface:
        raise SettingError(
            "path_loss.surface", f'must give the position that the law "{path_loss.law}" needs.'
        )
    if isinstance(link.scheduling, ByBeam):
        kind = link.scheduling.kind
        if not isinstance(server.combiner, MaxMin):
            raise SettingError("scheduling", f'= "{kind}" chooses for the combiner "max-min", and no other.')
        if not is_flat(link.channel, link.subcarriers):
            raise SettingError(
                "scheduling",
                f'= "{kind}" needs a built-in channel, or a subclass of one, with spectrum = "flat".',
            )


def _check_file(channel: Measured, server: Array, surface: Surface) -> None:
    if isinstance(server.combiner, Blind):
        raise SettingError(
            "server.combiner", '= "blind" needs gains of zero mean and equal power, not a file\'s.'
        )
    paths = server.antennas + surface.elements
    if channel.snapshots < _SNAPSHOTS_A_PATH * paths:
        raise SettingError(
            "channel.path",
            f"holds {channel.snapshots:,} snapshots, of which each of the {paths:,} antennas and elements "
            f"draws one. With fewer than {_SNAPSHOTS_A_PATH * paths:,}, many would meet the same gains.",
        )


def check_size(link: RadioLink, devices: int) -> None:
    if not (has_array(link) or isinstance(link.scheduling, ByBeam)):
        return
    if devices > MAX_DEVICES:
        raise SettingError("data.devices", f"= {devices:,} is past the limit of {MAX_DEVICES:,} for a beam.")
    gains = gains_in_a_look(link, devices)
    if gains > MAX_GAINS_IN_A_LOOK:
        raise SettingError(
            _larger_part(link),
            f"makes {gains:,} gains at once on all devices, ports and subcarriers, past the limit of "
            f'{MAX_GAINS_IN_A_LOOK:,}. Lower it, or set link.channel.spectrum = "flat".',
        )


def notes_on_effort(link: RadioLink, devices: int, slots: int) -> tuple[str, ...]:
    """Refuse a round that would take many minutes, and tell of one that takes seconds but need not."""
    if not has_array(link):
        return ()
    sounding = link.sounding
    symbols = math.ceil(slots / link.subcarriers)
    looks = math.ceil(symbols / sounding.every) if sounding else symbols if link.coherence == "symbol" else 1
    beams = looks * _distinct_subcarriers(link)
    gains = looks * gains_in_a_look(link, devices, moving=False)
    if gains > MAX_GAINS_IN_A_ROUND:
        raise SettingError(
            _larger_part(link),
            f"makes {gains:,} gains in {beams:,} beams, past the limit of {MAX_GAINS_IN_A_ROUND:,}. "
            f"{_QUICKER}",
        )
    if gains > _MANY_GAINS and beams > 1:
        return (f"The server must find {beams:,} beams, one for each fade in time and frequency. {_QUICKER}",)
    return ()


def gains_in_a_look(link: RadioLink, devices: int, *, moving: bool = True) -> int:
    """While they are `moving`, the antennas try all their stops."""
    server = link.server
    paths = server.antennas + link.surface.elements
    if moving and server.aperture is not None:
        paths += len(server.stops) * server.antennas
    return devices * link.channel.ports * paths * _distinct_subcarriers(link)


def array_channel_of(link: RadioLink, finder: PortFinder, seed: int) -> ArrayChannel:
    """Return the channel of the fixed array and the surface."""
    surface, devices = link.surface, finder.address.devices
    direct = np.ones(len(devices)) if finder.path_gains is None else finder.path_gains
    reflected = surface.gain * direct
    if link.path_loss and link.path_loss.surface:
        reflected = link.path_loss.by_surface(devices, seed, surface.elements)
    address = replace(finder.address, subcarriers=_distinct_subcarriers(link))
    return ArrayChannel(finder.estimator, address, link.server.fixed_places, surface, direct, reflected)


def usable_weights(sizes: Float[np.ndarray, " device"] | None, devices: int) -> Float[np.ndarray, " device"]:
    """Return w, which sums to one. All count alike where the updates are zero or have diverged."""
    if sizes is None or not 0 < sizes.max() < math.inf:
        return np.full(devices, 1 / devices)
    weights = np.maximum(sizes / sizes.max(), _LIGHTEST)
    return weights / weights.sum()


def beam_metrics(
    link: RadioLink,
    found: Selection,
    direct_gains: Float[np.ndarray, " device"],
    weights: Float[np.ndarray, " device"],
) -> dict[str, float]:
    """Return J over what is sent, and its gain over one antenna without fading. Both are means of dB."""
    width = _distinct_subcarriers(link)
    # On a flat channel, a symbol's first subcarrier stands for all.
    power = on_host(found.power)[:, :: link.subcarriers // width]
    inverses = np.divide(1, power, out=np.zeros(power.shape), where=power >= power_floor(link.threshold))
    first_slots = np.arange(0, power.shape[1], width)
    by_symbol = np.add.reduceat(inverses, first_slots, axis=1) / np.diff(first_slots, append=power.shape[1])
    path_gains = direct_gains if found.path_gains is None else found.path_gains
    costs = (by_symbol * (weights**2 / path_gains)[:, None]).max(0)
    if not costs.any():
        return {}
    cost_db = float(np.mean(10 * np.log10(costs[costs > 0])))
    return {"beam_cost_db": cost_db, "beam_gain_db": to_decibels((weights**2 / direct_gains).max()) - cost_db}


def _distinct_subcarriers(link: RadioLink) -> int:
    return 1 if is_flat(link.channel, link.subcarriers) else link.subcarriers


def _larger_part(link: RadioLink) -> str:
    has_more_elements = link.surface.elements > link.server.antennas
    return "link.surface.elements" if has_more_elements else "link.server.antennas"
