"""What a radio's array and surface make of a transmission."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from airfed.core.units import to_decibels
from airfed.kernels.arrays import on_host
from airfed.radio.beamforming.array_channel import ArrayChannel
from airfed.radio.beamforming.combiners import Blind
from airfed.radio.beamforming.paths import Beams
from airfed.radio.candidates import power_floor
from airfed.radio.channels import is_flat
from airfed.radio.selection import PortFinder, Selection
from airfed.radio.settings import RadioSettings

_LIGHTEST = 1e-6
"""The least weight, over the largest. A device with nothing to send must still have a finite cost."""


def has_array(settings: RadioSettings) -> bool:
    """Tell whether the server is anything but one fixed antenna."""
    server = settings.server
    is_plain = server.antennas == 1 and server.aperture is None and not isinstance(server.combiner, Blind)
    return settings.surface.elements > 0 or not is_plain


def sounded_paths(settings: RadioSettings) -> int:
    """Return the pilot symbols that one port takes.

    A blind server needs only the sum of all gains, which its antennas hear at once. Elements whose phases are
    not optimised are heard as part of each antenna's gain.
    """
    if isinstance(settings.server.combiner, Blind):
        return 1
    return settings.server.antennas + (
        settings.surface.elements if settings.surface.phases == "optimised" else 0
    )


def gains_in_a_look(settings: RadioSettings, devices: int, *, moving: bool = True) -> int:
    """While they are `moving`, the antennas try all their stops."""
    server = settings.server
    paths = server.antennas + settings.surface.elements
    if moving and server.aperture is not None:
        paths += len(server.stops) * server.antennas
    return devices * settings.channel.ports * paths * distinct_subcarriers(settings)


def element_gains(
    settings: RadioSettings,
    direct: Float[np.ndarray, " device"],
    devices: Int[np.ndarray, " device"],
    seed: int,
) -> Float[np.ndarray, " device"]:
    """Return the mean power gains by way of one element of the surface."""
    if settings.path_loss and settings.path_loss.surface:
        return settings.path_loss.by_surface(devices, seed, settings.surface.elements)
    return settings.surface.gain * direct


def array_channel(settings: RadioSettings, finder: PortFinder, seed: int) -> ArrayChannel:
    """Return the channel of the fixed array and the surface."""
    devices = finder.address.devices
    direct = finder.mean_gains
    reflected = element_gains(settings, direct, devices, seed)
    address = replace(finder.address, subcarriers=distinct_subcarriers(settings))
    return ArrayChannel(
        finder.estimator, address, settings.server.fixed_places, settings.surface, direct, reflected
    )


def aim_for(
    settings: RadioSettings, devices: Int[np.ndarray, " device"], sizes: Float[np.ndarray, " device"] | None
) -> tuple[Float[np.ndarray, " device"], Beams | None]:
    """Return the weights w of the beam, and any beam that it must do no worse than."""
    if aim := settings.server.aim_at(devices):
        return usable_weights(aim.weights, len(devices)), aim.beam
    return usable_weights(sizes, len(devices)), None


def usable_weights(sizes: Float[np.ndarray, " device"] | None, devices: int) -> Float[np.ndarray, " device"]:
    """Return w, which sums to one. All count alike where the updates are zero or have diverged."""
    if sizes is None or not 0 < sizes.max() < math.inf:
        return np.full(devices, 1 / devices)
    weights = np.maximum(sizes / sizes.max(), _LIGHTEST)
    return weights / weights.sum()


def has_beam_metrics(settings: RadioSettings) -> bool:
    return (has_array(settings) or settings.server.is_compared) and not isinstance(
        settings.server.combiner, Blind
    )


def beam_metrics(
    settings: RadioSettings,
    found: Selection,
    direct_gains: Float[np.ndarray, " device"],
    weights: Float[np.ndarray, " device"],
) -> dict[str, float]:
    """Return J over what is sent, and its gain over one antenna without fading. Both are means of dB."""
    width = distinct_subcarriers(settings)
    # On a flat channel, a symbol's first subcarrier stands for all.
    power = on_host(found.power)[:, :: settings.subcarriers // width]
    inverses = np.divide(1, power, out=np.zeros(power.shape), where=power >= power_floor(settings.threshold))
    first_slots = np.arange(0, power.shape[1], width)
    by_symbol = np.add.reduceat(inverses, first_slots, axis=1) / np.diff(first_slots, append=power.shape[1])
    path_gains = direct_gains if found.path_gains is None else found.path_gains
    costs = (by_symbol * (weights**2 / path_gains)[:, None]).max(0)
    if not costs.any():
        return {}
    cost_db = float(np.mean(10 * np.log10(costs[costs > 0])))
    return {"beam_cost_db": cost_db, "beam_gain_db": to_decibels((weights**2 / direct_gains).max()) - cost_db}


def distinct_subcarriers(settings: RadioSettings) -> int:
    return 1 if is_flat(settings.channel, settings.subcarriers) else settings.subcarriers
