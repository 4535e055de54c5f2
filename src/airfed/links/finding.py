"""A radio link's settings and ledger, joined into the search for ports of one transmission."""

from __future__ import annotations

import functools
import math

import numpy as np
from jaxtyping import Float

from airfed.core.streams import Streams
from airfed.kernels.arrays import on_host
from airfed.kernels.backend import Backend
from airfed.kernels.choice import HOST
from airfed.links import arrays
from airfed.links.base import Round, step_streams
from airfed.links.beam_scheduling import ChannelSnapshot
from airfed.links.ledger import Ledger
from airfed.links.radio import (
    InTurns,
    RadioLink,
    estimator_of,
    fading_lasts,
    packed,
    path_gains_of,
    require_room,
    symbol_width,
    timeline_of,
)
from airfed.links.readings import Scalar
from airfed.links.scheduling import Counted
from airfed.radio.beamforming.combiners import Blind
from airfed.radio.beamforming.finder import finder_for_array
from airfed.radio.beamforming.paths import Beams
from airfed.radio.channels import CHANNELS
from airfed.radio.fading import Fading
from airfed.radio.gains import Chunk
from airfed.radio.port_rules import PORT_RULES, Budget, first_memory_of, total_power
from airfed.radio.selection import PortFinder, Selection
from airfed.radio.synchronisation import Misalignment
from airfed.radio.waves import Waves

_NO_PORT = np.array(-1)


class BeamRound(Round):
    """A round that reports the metrics of a beam even for a single antenna, to compare arrays with."""


def has_beam_metrics(link: RadioLink, round_: Round) -> bool:
    return arrays.has_array(link) or isinstance(round_, BeamRound)


def find_ports(
    link: RadioLink,
    round_: Round,
    slots: int,
    peak: Scalar,
    backend: Backend = HOST,
    sizes: Float[np.ndarray, " device"] | None = None,
) -> Selection:
    """Select the ports for one transmission, and note in the ledger what the next one builds on.

    `sizes` are the amplitudes with which the devices should arrive, up to a factor. A beam goes by them.
    """
    ledger = round_.ledger or Ledger()
    airtime = airtime_of(link, slots, len(round_.devices))
    # A scheme of the user's may send some of the chosen devices at a time.
    aim = ledger.aim if ledger.aim and ledger.aim.chosen.sum() == len(round_.devices) else None
    weights = arrays.usable_weights(aim.weights[aim.chosen] if aim else sizes, len(round_.devices))
    finder = finder_of(
        link, round_, start_of(link, round_, airtime), peak, backend, weights, aim.beam if aim else None
    )
    _hold_the_band(link, round_, ledger, until=finder.estimator.timeline.start + airtime)

    found = finder.select(slots, round_.threads)
    if has_beam_metrics(link, round_) and not isinstance(link.server.combiner, Blind):
        ledger.metrics |= arrays.beam_metrics(link, found, _direct_gains(link, round_), weights)
    first_memory = first_memory_of(link.port_rule, link.channel.ports)
    if first_memory is not None and found.memory is not None:
        ledger.write_rows("port rule", round_.devices, first_memory, found.memory)
    ports_last = first_memory is not None or timeline_of(link).sounding or isinstance(link.channel, Waves)
    # A turn has ports for its full length, although its device may be done long before.
    if ports_last and not isinstance(link, InTurns):
        _count_switches(ledger, round_.devices, on_host(found.ports))
    return found


def stay_silent(link: RadioLink, round_: Round, slots: int) -> dict[str, float]:
    """Let the time of one transmission pass, with its pilots and no sender. Return its metrics."""
    airtime = airtime_of(link, slots, devices=1)
    _hold_the_band(link, round_, round_.ledger or Ledger(), until=start_of(link, round_, airtime) + airtime)
    return {"peak_power_w": 0.0, "energy_j": 0.0, **airtime_metrics(link, slots, devices=1)}


def _hold_the_band(link: RadioLink, round_: Round, ledger: Ledger, until: float) -> None:
    ledger.now = until
    if round_time := link.round_time:
        require_room(link, until - round_.index * round_time)
    elif reads_the_clock(link):
        ledger.write("clock", {"now": np.array(until)})


def finder_of(
    link: RadioLink,
    round_: Round,
    start: float,
    peak: Scalar,
    backend: Backend = HOST,
    weights: Float[np.ndarray, " device"] | None = None,
    beam: Beams | None = None,
) -> PortFinder:
    if not arrays.has_array(link):
        return _for_one_antenna(link, round_, start, peak, backend)
    finder = _for_one_antenna(link, round_, start, peak, HOST)
    channel = arrays.array_channel_of(link, finder, round_.streams.seed)
    weights = arrays.usable_weights(weights, len(round_.devices))
    return finder_for_array(finder, link.server, channel, weights, beam)


def _for_one_antenna(
    link: RadioLink, round_: Round, start: float, peak: Scalar, backend: Backend
) -> PortFinder:
    memory = first_memory_of(link.port_rule, link.channel.ports)
    if not (isinstance(link.channel, Fading) and PORT_RULES.is_built_in(link.port_rule) and memory is None):
        # Other channels and rules are written for NumPy.
        backend = HOST
    if memory is not None:
        memory = (round_.ledger or Ledger()).read_rows("port rule", round_.devices, memory)
    misalignment = None
    if link.phase_error or link.timing_error:
        phase_is_held = link.phase_coherence == "round"
        misalignment = Misalignment(link.phase_error, phase_is_held, link.timing_error)
    key = step_streams(round_, "fading").key()
    band = link.subcarriers, link.subcarrier_spacing
    return PortFinder(
        estimator_of(link, start),
        link.port_rule,
        # Two parameters on a subcarrier share its power.
        Budget(link.threshold, link.max_power / packed(link), link.noise_power, backend.number(peak)),
        Chunk(key, range(0), round_.devices, *band, backend=backend, run_key=_run_key(round_.streams.seed)),
        path_gains_of(link, round_.devices, round_.streams.seed),
        misalignment,
        memory,
    )


def _direct_gains(link: RadioLink, round_: Round) -> Float[np.ndarray, " device"]:
    gains = path_gains_of(link, round_.devices, round_.streams.seed)
    return np.ones(len(round_.devices)) if gains is None else gains


def airtime_of(link: RadioLink, slots: int, devices: int) -> float:
    """Return the seconds that a transmission holds the band for."""
    return airtime_metrics(link, slots, devices)["time_s"]


def airtime_metrics(link: RadioLink, slots: int, devices: int) -> dict[str, float]:
    """Return the channel uses and the seconds of a transmission. Each turn has soundings of its own."""
    turns = devices if isinstance(link, InTurns) else 1
    timeline = timeline_of(link)
    symbols = math.ceil(slots / link.subcarriers)
    pilot_uses = turns * timeline.pilots(symbols) * link.subcarriers
    metrics = {"channel_uses": turns * slots + pilot_uses, "time_s": turns * timeline.airtime(symbols)}
    return metrics | {"pilot_uses": pilot_uses} if timeline.sounding else metrics


def most_senders(link: RadioLink, devices: int) -> int:
    scheduling = link.scheduling
    return min(devices, scheduling.count) if isinstance(scheduling, Counted) else devices


def start_of(link: RadioLink, round_: Round, airtime: float) -> float:
    """Return when the next transmission begins. Without a ledger, each earlier round took `airtime`."""
    ledger = round_.ledger or Ledger()
    if ledger.now is not None:
        return ledger.now
    if round_time := link.round_time:
        return round_.index * round_time
    return float(ledger.read("clock").get("now", round_.index * airtime))


def reads_the_clock(link: RadioLink) -> bool:
    return isinstance(link.channel, Waves) or not CHANNELS.is_built_in(link.channel)


def gains_at_start(link: RadioLink, round_: Round, slots: int) -> Float[np.ndarray, " device"]:
    """Return what a scheduler can know of each device's power gain."""
    finder = _at_start(link, round_, slots)
    if arrays.has_array(link):
        channel = arrays.array_channel_of(link, finder, round_.streams.seed)
        return channel.first_paths().mean_gains() if fading_lasts(link) else channel.mean_gains
    gains = _direct_gains(link, round_)
    if not fading_lasts(link):
        return gains
    return gains * total_power(finder.first_look())[0].max(axis=1) / link.subcarriers


def mean_gains(link: RadioLink, round_: Round) -> Float[np.ndarray, " device"]:
    """Return each device's mean power gain, summed over the antennas. A surface has random phases."""
    gains = _direct_gains(link, round_)
    if arrays.has_array(link):
        channel = arrays.array_channel_of(link, _at_start(link, round_, slots=1), round_.streams.seed)
        gains = channel.mean_gains * link.server.antennas
    return gains


def prospect_at_start(link: RadioLink, round_: Round, slots: int) -> ChannelSnapshot:
    """Movable antennas count as a fixed array here, which they can only better."""
    channel = arrays.array_channel_of(link, _at_start(link, round_, slots), round_.streams.seed)
    return ChannelSnapshot(
        channel.first_paths(), channel.surface.bits, link.noise_power * symbol_width(link) / link.max_power
    )


def _at_start(link: RadioLink, round_: Round, slots: int) -> PortFinder:
    start = start_of(link, round_, airtime_of(link, slots, len(round_.devices)))
    return _for_one_antenna(link, round_, start, 1.0, HOST)


def _count_switches(ledger: Ledger, devices: np.ndarray, ports: np.ndarray) -> None:
    before = np.vstack([ledger.read_rows("ports", devices, _NO_PORT), ports[:-1]])
    switches = int(np.count_nonzero((ports != before) & (before != _NO_PORT)))
    ledger.metrics["port_switches"] = ledger.metrics.get("port_switches", 0) + switches
    ledger.write_rows("ports", devices, _NO_PORT, ports[-1])


@functools.lru_cache(maxsize=8)
def _run_key(seed: int) -> np.ndarray:
    return Streams(seed).key("channel of the run")
