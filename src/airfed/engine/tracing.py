"""One round of the radio as a run sees it, with no training."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.core.errors import InputError
from airfed.core.memory import require_memory
from airfed.core.streams import Streams
from airfed.engine.setup import set_up
from airfed.experiments.experiment import Experiment
from airfed.experiments.sweep import Point
from airfed.kernels.devices import full_precision
from airfed.links.base import traits_of
from airfed.links.costs import airtime_cost
from airfed.links.round import Round
from airfed.links.schedulers import most_senders
from airfed.links.sparsifiers import UserSparsifier
from airfed.links.uplink import LinkRounds
from airfed.networks.star import Star
from airfed.plugins.blame import blaming
from airfed.radio.arrays import has_array
from airfed.radio.port_rules import Hybrid
from airfed.radio.radio import Radio
from airfed.radio.selection import PortFinder
from airfed.radio.settings import for_devices, for_receiver
from airfed.schemes.packets import takes_what_it_needs
from airfed.schemes.ports import keep_choice, port_finder

if TYPE_CHECKING:
    from torch import Tensor

_BYTES_A_GAIN = 48
"""The planes, and the known and the true gains with a copy of each."""


@dataclass(frozen=True, repr=False)
class Trace:
    """The channel and the chosen ports in the first symbols of one round, as NumPy arrays.

    `airfed.trace` returns it.

    Attributes:
        gains: The complex gains as the signal sees them, with path loss. The axes are symbol, device, port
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
    link: Any = experiment.link
    if not traits_of(link).radio:
        raise InputError(f'{point.source}: a trace needs a radio scheme, such as "over-the-air".')
    streams = Streams(experiment.seed)
    count = experiment.data.devices or len(experiment.data.split(experiment.data.load(), streams))
    link.check(count)
    link = for_receiver(for_devices(link, count), None, experiment.seed)
    devices = experiment.training.participants(count, streams, index)
    gains = symbols * len(devices) * link.channel.ports * link.subcarriers
    require_memory(gains * _BYTES_A_GAIN, f"{point.source}: the trace", "Ask for fewer symbols.")
    if cause := _dependence_on_training(experiment, link.radio, index):
        raise InputError(f"{point.source}: a trace trains nothing, but {cause}")

    with full_precision(), blaming("link"):
        finder = _finder(experiment, link.radio, count, index)
        known, true, ports = finder.trace(symbols)
    if finder.path_gains is not None:
        amplitudes = np.sqrt(finder.path_gains).astype(np.float32)[:, None, None]
        known, true = known * amplitudes, true * amplitudes
    return Trace(true, known, ports, finder.estimator.timeline.data.times(range(symbols)), devices)


def _dependence_on_training(experiment: Experiment, radio: Radio, index: int) -> str | None:
    link: Any = experiment.link
    is_scheduled = traits_of(link).scheduling is not None
    if not isinstance(experiment.network, Star):
        return 'this network decides who sends, and when. Trace network = "star".'
    if traits_of(link).has_groups:
        return "each group sees the channel of its own turn. Remove link.groups."
    if isinstance(link.port_rule, Hybrid) and link.port_rule.criterion != "relative":
        return 'this rule goes by the largest update. Set link.port_rule.criterion = "relative".'
    if has_array(link) and (is_scheduled or link.kind != "over-the-air"):
        return 'this beam goes by what is sent. Trace link.kind = "over-the-air", without link.scheduling.'
    if has_array(link) and experiment.privacy:
        return "this beam goes by the devices' samples. Remove privacy."
    hardware = traits_of(link).hardware
    if radio.settings.channel.reads_time and (hardware.processor or hardware.downlink):
        return "this channel moves on meanwhile. Remove link.processor and link.downlink."
    if index and hardware.battery:
        return "this round depends on whose battery is empty. Trace round 0, or remove link.battery."
    if index and hardware.deadline and radio.first_memory is not None:
        return "this round depends on who sent before. Trace round 0, or remove link.deadline."
    if index and takes_what_it_needs(link) and (radio.first_memory is not None or _counts_airtime(radio)):
        return "this round depends on how long the earlier packets took. Trace round 0."
    if index and isinstance(traits_of(link).sparsify, UserSparsifier) and _counts_airtime(radio):
        return "this round depends on how many values your sparsifier chose before. Trace round 0."
    turns_move_the_clock = radio.usage.access == "time-division" and _counts_airtime(radio)
    if index and is_scheduled and (radio.first_memory is not None or turns_move_the_clock):
        return "this round depends on who sent before. Trace round 0, or remove link.scheduling."
    return None


def _counts_airtime(radio: Radio) -> bool:
    return radio.settings.channel.reads_time and not radio.settings.round_time


@dataclass
class _Listener:
    """A link that sends nothing, but holds the band and chooses its ports as the scheme would."""

    radio: Radio
    slots: int = 1
    senders: int = 1
    is_traced: bool = False
    finder: PortFinder | None = None

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Tensor:
        if self.is_traced:
            self.finder = port_finder(self.radio, round_, self.slots)
            return updates[0]
        if self.radio.first_memory is not None:
            keep_choice(self.radio, round_, port_finder(self.radio, round_, self.slots).select(self.slots))
        if _counts_airtime(self.radio):
            round_.charge(airtime_cost(self.radio, self.slots, self.senders))
        return updates[0]


def _finder(experiment: Experiment, radio: Radio, count: int, index: int) -> PortFinder:
    """Earlier rounds count only through the clock and a rule's memory, which need the model's size."""
    import torch

    training = experiment.training
    listener = _Listener(radio)
    first = 0 if radio.first_memory is not None or _counts_airtime(radio) else index
    if first < index:
        setup = set_up(experiment, experiment.data.load())
        if _counts_airtime(radio) and setup.facts.buffer_values:
            raise InputError("A trace cannot tell how long the model's buffers took. Set link.round_time.")
        listener.slots = radio.slots_for(setup.message_size)
        listener.senders = most_senders(
            traits_of(experiment.link).scheduling, training.count_participants(count)
        )

    rounds = LinkRounds(experiment.seed)
    for number in range(first, index + 1):
        listener.is_traced = number == index
        devices = training.participants(count, Streams(experiment.seed), number)
        rounds.send(number, listener, torch.zeros(len(devices), 1), torch.ones(len(devices)), devices, count)
    assert listener.finder
    return listener.finder
