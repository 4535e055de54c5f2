"""Every refusal of a radio link's settings, but for those without effect, which are in unused.py.

`check_settings` runs when a link is built, so it also holds for a link within a link. The other checks need
the learning job, and run before its first round.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from airfed.core.errors import SettingError
from airfed.links.base import traits_of
from airfed.links.schedulers import Best, ByBeam, Counted, Within, most_senders
from airfed.links.sparsifiers import OWN_MASKS_DO_NOT_ADD_UP, TopK
from airfed.plugins.plugin import unwrap
from airfed.radio.arrays import distinct_subcarriers, gains_in_a_look, has_array
from airfed.radio.beamforming.combiners import Blind, MaxMin
from airfed.radio.beamforming.instances import MAX_DEVICES
from airfed.radio.beamforming.settings import Array, Surface
from airfed.radio.channels import is_flat
from airfed.radio.fading import MAX_PORTS
from airfed.radio.measured import Measured
from airfed.radio.radio import require_room
from airfed.radio.settings import Usage, for_devices
from airfed.radio.synchronisation import CYCLIC_PREFIX
from airfed.radio.waves import Waves
from airfed.training.task import Task

if TYPE_CHECKING:
    from airfed.schemes.base import RadioLink

MAX_GAINS_IN_A_SYMBOL = 2**24
MAX_GAINS_IN_A_LOOK = 2**24
MAX_GAINS_IN_A_ROUND = 2**30
_MANY_GAINS = 2**21
"""So many take about a second."""
_SNAPSHOTS_A_PATH = 10
_FASTEST_FADING = 0.1
"""The Doppler shift over the spacing, at which the subcarriers leak -18 dB into each other."""
_FADES_ANEW = (
    'since this channel fades anew in each symbol. Use the channel "waves", or link.coherence = "round".'
)
_QUICKER = 'One beam a round is far quicker: set link.channel.spectrum = "flat" and link.coherence = "round".'


def check_settings(link: RadioLink) -> None:
    """Keys are relative to the link."""
    if not isinstance(link.usage, Usage):
        raise SettingError("usage", "must be an extend.Usage. Rename a setting of yours that has this name.")
    if link.round_time and link.processor and link.processor.has_stragglers and not link.deadline:
        raise SettingError("round_time", "cannot hold for every straggler. Add link.deadline.")
    _check_channel(link)
    _check_access(link)
    _check_array(link)
    _check_scheduler(link)
    _check_interferers(link)


def check_job(link: RadioLink, devices: int) -> None:
    """Keys are relative to the experiment."""
    ports = link.channel.ports
    subcarriers = max(link.subcarriers, _downlinks_subcarriers(link))
    gains = devices * ports * subcarriers
    if gains > MAX_GAINS_IN_A_SYMBOL:
        raise SettingError(
            "link.channel.ports",
            f"= {ports} with {devices:,} devices and {subcarriers} subcarriers makes "
            f"{gains:,} gains a symbol, past the limit of {MAX_GAINS_IN_A_SYMBOL:,}. Lower one of them.",
        )
    if link.path_loss:
        link.path_loss.check(devices)
    if isinstance(link.channel, Measured):
        threshold = link.threshold if link.usage.access == "coherent" else 0
        link.channel.check(devices, link.subcarriers, threshold)
    if isinstance(link.channel, Waves):
        link.channel.check(devices, subcarriers)
    _check_array_size(link, devices)
    _check_contenders(for_devices(link, devices), devices)


def check_round_time(link: object, devices: np.ndarray, task: Task) -> None:
    """Refuse a round time that the first round, with these devices, is sure to pass."""
    traits = traits_of(link)
    radio = traits.radio
    if not (radio and radio.settings.round_time) or traits.is_opaque:
        return
    if traits.sparsify and traits.sparsify.count(task.parameters) is None:
        return
    is_foreseen = traits.scheduling is None or isinstance(traits.scheduling, Counted)
    senders = most_senders(traits.scheduling, len(devices)) if is_foreseen else 1
    airtime = radio.airtime(radio.slots_for(task.parameters), senders).seconds
    # A link that plans its devices sends the buffers within its packets, which is quicker than in turns.
    buffer_values = 0 if traits.plans_devices else task.buffer_values
    symbols = radio.buffer_symbols(radio.mean_gains(devices, task.seed), buffer_values)
    buffer_time = np.sort(symbols)[:senders].sum() / radio.settings.subcarrier_spacing
    computing = 0.0
    processor, deadline, battery, _ = traits.hardware
    if processor:
        seconds = processor.training_seconds(task)[devices]
        # An allocation need not wait for all devices, and one with too small a battery never starts.
        may_leave_out = battery or traits.sets_clocks or (traits.plans_devices and deadline)
        computing = min(seconds.min() if may_leave_out else seconds.max(), deadline or math.inf)
    if deadline:
        # It may leave one sender.
        airtime, buffer_time = radio.airtime(radio.slots_for(task.parameters), 1).seconds, 0.0
    elif traits.groups:
        airtime *= min(traits.groups, senders)
    require_room(radio.settings.round_time, computing + airtime + buffer_time, buffer_time)


def check_reach(link: RadioLink, devices: int) -> None:
    """Refuse a distance from the server within which no device stands."""
    scheduling = link.scheduling
    if isinstance(scheduling, Within) and link.path_loss and not link.path_loss.has_drawn_positions:
        nearest = np.min(link.path_loss.distances_of(np.arange(devices)))  # type: ignore[arg-type]
        if nearest > scheduling.distance:
            raise SettingError(
                "link.scheduling.distance", f"leaves no device. The nearest is at {nearest:g} m."
            )


def _downlinks_subcarriers(link: RadioLink) -> int:
    return getattr(link.downlink, "subcarriers", None) or link.subcarriers


def _check_channel(link: RadioLink) -> None:
    ports = getattr(link.channel, "ports", None)
    if not (isinstance(ports, int) and 1 <= ports <= MAX_PORTS):
        raise SettingError("channel", f"needs `ports`, a whole number up to the limit of {MAX_PORTS:,}.")
    if isinstance(link.channel, Measured) and _downlinks_subcarriers(link) != link.subcarriers:
        raise SettingError("downlink.subcarriers", "must be the uplink's, by which a channel file is scaled.")
    fastest = _FASTEST_FADING * link.subcarrier_spacing
    if isinstance(link.channel, Waves) and link.channel.doppler > fastest:
        raise SettingError(
            "channel.doppler",
            f"passes {fastest:g} Hz, a tenth of subcarrier_spacing. The subcarriers would disturb each "
            "other, which is not modelled. Lower it, or raise the spacing.",
        )
    prefix = CYCLIC_PREFIX / link.subcarrier_spacing
    if link.timing_error > prefix:
        raise SettingError(
            "timing_error",
            f"passes the cyclic prefix of {prefix * 1e6:.3g} us. Overlapping symbols are not modelled.",
        )
    if link.sounding and link.knowledge < 1:
        raise SettingError(
            "knowledge",
            "follows from the pilots where there is sounding. Set sounding.pilot_snr instead.",
        )
    if link.sounding and not link.radio.fading_lasts:
        raise SettingError("sounding", f"cannot tell of later symbols, {_FADES_ANEW}")
    if link.coherence == "run" and link.channel.follows_time(link.subcarriers):
        raise SettingError(
            "coherence", '= "run" is for channels without time. Waves stay at a Doppler shift of 0 Hz.'
        )


def _check_access(link: RadioLink) -> None:
    usage = link.usage
    if isinstance(link.sparsify, TopK) and not usage.is_orthogonal:
        raise SettingError("sparsify", f'= "top-k" {OWN_MASKS_DO_NOT_ADD_UP}')
    if usage.resends_truncated and link.senders == "actual":
        raise SettingError(
            "senders", '= "actual" would make up twice for what is truncated, since it is sent later.'
        )
    if usage.access == "coherent":
        return
    if link.packing == "complex":
        reason = "uses both parts of a subcarrier already" if usage.is_orthogonal else "has no phase"
        raise SettingError("packing", f'= "complex" is for coherent analog schemes. "{link.kind}" {reason}.')
    reason = f'sets a beam for signals that add up in phase. Those of "{link.kind}" do not.'
    if link.surface.elements:
        raise SettingError("surface", reason)
    if has_array(link):
        raise SettingError("server", reason)
    if isinstance(link.scheduling, ByBeam):
        raise SettingError("scheduling", reason)


def _check_array(link: RadioLink) -> None:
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
        if link.channel.ports != 1:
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
    if surface.elements and path_loss and path_loss.has_ris_law and not path_loss.surface:
        raise SettingError(
            "path_loss.surface", f'must give the position that the law "{path_loss.law}" needs.'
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
            f"draws one. With fewer than {_SNAPSHOTS_A_PATH * paths:,}, many would see the same gains.",
        )


def _check_scheduler(link: RadioLink) -> None:
    if isinstance(link.scheduling, Within) and (not link.path_loss or link.path_loss.gains):
        raise SettingError(
            "scheduling", '= "within" needs link.path_loss.distances, positions, areas or disc.'
        )
    if isinstance(link.scheduling, ByBeam):
        kind = link.scheduling.kind
        if not isinstance(link.server.combiner, MaxMin):
            raise SettingError("scheduling", f'= "{kind}" chooses for the combiner "max-min", and no other.')
        if not is_flat(link.channel, link.subcarriers):
            raise SettingError(
                "scheduling",
                f'= "{kind}" needs a built-in channel, or a subclass of one, with spectrum = "flat".',
            )
        if not link.radio.fading_lasts:
            raise SettingError("scheduling", f"cannot choose for a whole round, {_FADES_ANEW}")


def _check_interferers(link: RadioLink) -> None:
    if not link.interferers:
        return
    if not (link.path_loss and link.path_loss.has_positions):
        raise SettingError("interferers", "need link.path_loss with the devices' positions, areas or disc.")
    if link.surface.elements:
        raise SettingError("interferers", "would be reflected by link.surface too, which is not modelled.")
    link.path_loss.check_senders("interferers", [interferer.position[2] for interferer in link.interferers])


def _check_contenders(link: RadioLink, devices: int) -> None:
    scheduling = link.scheduling
    if isinstance(scheduling, Counted) and scheduling.count > devices:
        raise SettingError(
            "link.scheduling.count", f"= {scheduling.count} is more than the {devices} devices."
        )
    if isinstance(scheduling, Best) and scheduling.needs_gains:
        gains = link.radio.direct_gains(np.arange(devices), seed=0)
        if not (np.ptp(gains) > 0 or link.radio.fading_lasts):
            raise SettingError("link.scheduling", f"finds no channel better than another, {_FADES_ANEW}")


def _check_array_size(link: RadioLink, devices: int) -> None:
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
    beams = looks * distinct_subcarriers(link)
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


def _larger_part(link: RadioLink) -> str:
    has_more_elements = link.surface.elements > link.server.antennas
    return "link.surface.elements" if has_more_elements else "link.server.antennas"
