"""How each device of a graph gets the weighted sum of its neighbours' values, on each kind of link."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.core.units import FLOAT_BITS
from airfed.kernels.devices import upload
from airfed.links.base import traits_of
from airfed.links.costs import Cost
from airfed.links.delivery import error_metrics, weighted_sum
from airfed.links.pooling import pool_metrics
from airfed.links.round import Round
from airfed.networks.facts import NetworkFacts, require_undesigned_link
from airfed.networks.graphs import Graph
from airfed.networks.parts import Parts
from airfed.networks.uploads import Upload, require_interference_model
from airfed.plugins.plugin import unwrap
from airfed.radio.measured import Measured
from airfed.radio.radio import Radio
from airfed.schemes import multicast
from airfed.schemes.digital import MOSTLY_LATE, Digital
from airfed.schemes.ideal import Ideal
from airfed.schemes.packets import PacketLink

if TYPE_CHECKING:
    from torch import Tensor


class Exchanged(NamedTuple):
    sent: Float[Tensor, "device param"]
    """What each device knows to have sent: its values, after any compression."""
    heard: Float[Tensor, "device param"]
    """Each one's estimate of Σ_j W_ij sent_j over its neighbours j."""


@dataclass(frozen=True)
class Exchange(abc.ABC):
    graph: Graph
    link: Any
    positions: Float[np.ndarray, "device 3"] | None

    @abc.abstractmethod
    def __call__(self, parts: Parts, values: Float[Tensor, "device param"], round_: Round) -> Exchanged: ...

    @property
    @abc.abstractmethod
    def stable_step(self) -> tuple[float, float | None]:
        """The consensus step and its decay at which differences stayed stable in our trials."""

    @property
    def may_lose_packets(self) -> bool:
        return isinstance(self.link, Digital) and self.link.airtime != "needed"

    def _neighbourhood(self, device: int, round_: Round, start: float) -> Round:
        name = f"device-{device}"
        position = None if self.positions is None else self.positions[device].tolist()
        return round_.scope(
            name, self.graph.neighbours[device], receiver=name, position=position, start=start
        )

    def _charge_listening(self, devices: np.ndarray, seconds: float, round_: Round) -> None:
        radio = traits_of(self.link).radio
        if radio and (watts := radio.settings.circuit_power):
            round_.charge(Cost("circuits", energy=np.full(len(devices), watts * seconds), devices=devices))


class Sums(Exchange):
    """In a device's slot, its neighbours send to it at once, and the link delivers their mean."""

    @property
    def stable_step(self) -> tuple[float, float | None]:
        return 0.5, 30.0

    def __call__(self, parts: Parts, values: Tensor, round_: Round) -> Exchanged:
        heard = values.new_empty(values.shape)
        scopes: list[Round] = []
        for receivers in self.graph.by_slot():
            start = round_.elapsed
            uploads = [
                _of_equal_weights(values, self._neighbourhood(one, round_, start)) for one in receivers
            ]
            deliveries = parts.upload_all(uploads, round_, "apart" if self.positions is None else "shared")
            for device, delivery in zip(receivers, deliveries, strict=True):
                if not delivery.arrived.all():
                    raise ValueError("Under gossip, a link must estimate the mean of all and lose no update.")
                heard[device] = self.graph.weight * len(delivery.arrived) * delivery.update
            self._charge_listening(np.array(receivers), round_.elapsed - start, round_)
            scopes += [one.round_ for one in uploads]
        pool_metrics(round_, scopes)
        return Exchanged(values, heard)


def _of_equal_weights(values: Tensor, scope: Round) -> Upload:
    senders = scope.devices
    return Upload(
        values.index_select(0, upload(senders, values.device)), senders, scope, np.ones(len(senders))
    )


@dataclass(frozen=True)
class Packets(Exchange):
    """In its slot, a device sends one compressed packet to all its neighbours, as in CHOCO-SGD.

    What compression leaves out stays in the difference from the public copy, and so is sent later. So does a
    packet that misses the end of its turn at any neighbour.
    """

    interference: tuple[multicast.Disturbance, ...] = ()
    """By sender."""

    @property
    def stable_step(self) -> tuple[float, float | None]:
        bits = getattr(self.link, "bits", FLOAT_BITS)
        if traits_of(self.link).sparsify or bits < 4:
            return 0.1, None
        return 0.5 if bits < FLOAT_BITS else 1.0, None

    def __call__(self, parts: Parts, values: Tensor, round_: Round) -> Exchanged:
        link = self.link
        mask = link.sparsify.select(values, Streams(round_.streams.seed).at("sparsify", round_.index))
        sent = values * mask
        if not isinstance(link, Digital):
            return Exchanged(sent, self._sums(sent))
        sent, bits = multicast.packets_of(link, sent, mask, round_)
        arrived = np.empty(len(values), bool)
        for senders in self.graph.by_slot():
            arrived[senders] = self._send(np.array(senders), bits, sent, round_)
        sent[upload(np.flatnonzero(~arrived), values.device)] = 0
        heard = self._sums(sent)
        round_.record(arrivals=int(arrived.sum()), outage=1 - arrived.mean())
        round_.record(**error_metrics(heard.flatten(), self._sums(values).flatten()))
        round_.note(MOSTLY_LATE, when=arrived.mean() < 0.5)
        return Exchanged(sent, heard)

    def _sums(self, values: Tensor) -> Tensor:
        sums = values.new_empty(values.shape)
        for device, neighbours in enumerate(self.graph.neighbours):
            sums[device] = values.index_select(0, upload(neighbours, values.device)).sum(0)
        return sums.mul_(self.graph.weight)

    def _send(self, senders: np.ndarray, bits: np.ndarray, sent: Tensor, round_: Round) -> np.ndarray:
        """Charge one slot, and return whose packets are through."""
        turn = multicast.Turn.of(self.link, int(bits.max()), sent.shape[1])
        scopes = [self._neighbourhood(device, round_, round_.elapsed) for device in senders]
        needed = np.array(
            [
                turn.seconds_needed(bits[device], sent[device], self.interference[device], scope)
                for device, scope in zip(senders, scopes, strict=True)
            ]
        )
        cost = round_.charge(turn.cost(senders, needed))
        for scope, seconds in zip(scopes, cost.active, strict=True):
            self._charge_listening(scope.devices, seconds, round_)
        pool_metrics(round_, scopes)
        return needed <= turn.seconds


def exchange_for(graph: Graph, positions: np.ndarray | None, facts: NetworkFacts) -> Exchange:
    """Refuse a link that cannot join devices."""
    link, traits = facts.link, require_undesigned_link(facts)
    if traits.radio:
        _check_radio(traits.radio, facts)
    if type(link) is Ideal:
        return Packets(graph, link, positions)
    if type(link) is Digital:
        if link.bits == 1:
            raise SettingError(
                "link.bits", "must be 2 or more under gossip, or the rounding errors would grow."
            )
        return Packets(graph, link, positions, _interference(graph, positions, facts))
    if isinstance(unwrap(link), PacketLink):
        raise SettingError(
            "link.kind", 'sends packets to one server. Only "digital" itself sends them to all neighbours.'
        )
    if traits.error_free is not weighted_sum:
        raise SettingError(
            "link.kind", "does not deliver a sum, which gossip needs of the neighbours' values."
        )
    facts.refuse("link.sparsify", reason='only "digital" and "ideal" send the same values to all neighbours')
    if positions is not None and len(graph.by_slot()) < facts.devices:
        require_interference_model(traits)
    return Sums(graph, link, positions)


def _check_radio(radio: Radio, facts: NetworkFacts) -> None:
    facts.refuse("link.server", "link.surface", reason="it has no server")
    settings = radio.settings
    if isinstance(settings.channel, Measured):
        raise SettingError(
            "link.channel", "has the gains to one receiver only, but gossip needs those of each pair."
        )
    path_loss = settings.path_loss
    if path_loss and len(path_loss.gains + path_loss.distances) > 1:
        raise SettingError(
            "link.path_loss",
            "leads to a server, which gossip lacks. Give the devices' positions, or one entry for all pairs.",
        )
    if path_loss and path_loss.needs_a_mast:
        raise SettingError(
            "link.path_loss.law", f'= "{path_loss.law}" holds from a mast, not between devices. Use "power".'
        )


def _interference(
    graph: Graph, positions: np.ndarray | None, facts: NetworkFacts
) -> tuple[multicast.Disturbance, ...]:
    if positions is None:
        return (multicast.Disturbance(),) * facts.devices
    return multicast.interference_in_slots(facts.link, positions, graph.neighbours, graph.slots, facts.seed)
