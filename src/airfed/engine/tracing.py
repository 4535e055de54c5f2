"""One round of the radio as a run meets it, with no training."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.core.errors import InputError
from airfed.core.memory import require_memory
from airfed.core.streams import Streams
from airfed.experiments.experiment import Experiment
from airfed.experiments.sweep import Point
from airfed.kernels.devices import full_precision
from airfed.links.arrays import has_array
from airfed.links.base import Round
from airfed.links.finding import airtime_of, find_ports, finder_of, most_senders, reads_the_clock, start_of
from airfed.links.ledger import Ledger
from airfed.links.over_the_air import OverTheAir
from airfed.links.radio import InTurns, RadioLink, for_devices, slots_in_a_round
from airfed.links.scheduling import Everyone
from airfed.plugins.blame import blaming
from airfed.plugins.plugin import unwrap
from airfed.radio.port_rules import Hybrid, first_memory_of
from airfed.radio.selection import PortFinder

_BYTES_A_GAIN = 48
"""The planes, and the known and the true gains with a copy of each."""


@dataclass(frozen=True, repr=False)
class Trace:
    """The channel and the chosen ports in the first symbols of one round, as NumPy arrays.

    `airfed.trace` returns it.

    Attributes:
        gains: The complex gains as the signal meets them, with path loss. The axes are symbol, device, port
            and subcarrier. With an array or a surface, they are what the beam leaves.
        known: The same gains as the devices know them, with the same axes.
        ports: The chosen port of each symbol and device, counted from zero. In a run, a last symbol with idle
            subcarriers may choose otherwise.
        times: When each data symbol begins, in seconds from the start of the run. Pilots between the symbols
            take time too. On a built-in channel without time, and without a `round_time`, they count from the
            start of the round.
        devices: The ids of the devices that take part in the round, before any scheduling.

    Example:
        >>> import airfed
        >>> seen = airfed.trace("quickstart", symbols=3)
        >>> seen
        Trace of 3 symbols, 20 devices, 10 ports and 64 subcarriers
        >>> symbol, device = 0, 5
        >>> chosen = seen.ports[symbol, device]
        >>> seen.gains[symbol, device, chosen].shape
        (64,)
    """

    gains: Complex[np.ndarray, "symbol device port subcarrier"]
    known: Complex[np.ndarray, "symbol device port subcarrier"]
    ports: Int[np.ndarray, "symbol device"]
    times: Float[np.ndarray, " symbol"]
    devices: Int[np.ndarray, " device"]

    def __repr__(self) -> str:
        return "Trace of {} symbols, {} devices, {} ports and {} subcarriers".format(*self.gains.shape)


def trace(point: Point, index: int, symbols: int) -> Trace:
    experiment = point.experiment
    link = unwrap(experiment.link)
    if not isinstance(link, RadioLink):
        raise InputError(f'{point.source}: a trace needs a radio scheme, such as "over-the-air".')
    streams = Streams(experiment.seed)
    count = experiment.data.devices or len(experiment.data.split(experiment.data.load(), streams))
    link.check(count)
    link = for_devices(link, count)
    devices = experiment.training.participants(count, streams, index)
    gains = symbols * len(devices) * link.channel.ports * link.subcarriers
    require_memory(gains * _BYTES_A_GAIN, f"{point.source}: the trace", "Ask for fewer symbols.")
    if cause := _dependence_on_training(link, index):
        raise InputError(f"{point.source}: a trace trains nothing, but {cause}")

    with full_precision(), blaming("link"):
        finder = _finder(experiment, link, count, index)
        known, true, ports = finder.trace(symbols)
    if finder.path_gains is not None:
        amplitudes = np.sqrt(finder.path_gains).astype(np.float32)[:, None, None]
        known, true = known * amplitudes, true * amplitudes
    return Trace(true, known, ports, finder.estimator.timeline.data.times(range(symbols)), devices)


def _dependence_on_training(link: RadioLink, index: int) -> str | None:
    is_scheduled = not isinstance(link.scheduling, Everyone)
    if isinstance(link.port_rule, Hybrid) and link.port_rule.criterion != "relative":
        return 'this rule goes by the largest update. Set link.port_rule.criterion = "relative".'
    if has_array(link) and (is_scheduled or type(link) is not OverTheAir):
        return 'this beam goes by what is sent. Trace link.kind = "over-the-air", without link.scheduling.'
    remembers = first_memory_of(link.port_rule, link.channel.ports) is not None
    turns_move_the_clock = isinstance(link, InTurns) and reads_the_clock(link) and not link.round_time
    if index and is_scheduled and (remembers or turns_move_the_clock):
        return "this round depends on who sent before. Trace round 0, or remove link.scheduling."
    return None


def _finder(experiment: Experiment, link: RadioLink, count: int, index: int) -> PortFinder:
    """Earlier rounds count only through the clock and a rule's memory, which need the model's size."""
    streams = Streams(experiment.seed)

    def round_at(number: int, ledger: Ledger) -> Round:
        devices = experiment.training.participants(count, streams, number)
        return Round(number, streams.at("link", number), devices, ledger=ledger)

    remembers = first_memory_of(link.port_rule, link.channel.ports) is not None
    counts_airtime = reads_the_clock(link) and not link.round_time
    ledger = Ledger()
    airtime = 0.0
    if index and (remembers or counts_airtime):
        facts = experiment.model.examine(experiment.data.load())
        slots = slots_in_a_round(link, facts.parameters)
        if counts_airtime and facts.buffer_values:
            raise InputError("A trace cannot tell how long the model's buffers took. Set link.round_time.")
        if counts_airtime:
            airtime = airtime_of(
                link, slots, most_senders(link, experiment.training.count_participants(count))
            )
        for earlier in range(index if remembers else 0):
            find_ports(link, round_at(earlier, ledger), slots, peak=1.0)
            ledger = Ledger(ledger.kept)
    round_ = round_at(index, ledger)
    return finder_of(link, round_, start_of(link, round_, airtime), peak=1.0)
