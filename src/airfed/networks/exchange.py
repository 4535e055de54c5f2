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
from airfed.networks.band import Upload, require_interference_model
from airfed.networks.facts import NetworkFacts, link_of_any_receiver, positions_in
from airfed.networks.graphs import Graph
from airfed.networks.parts import Parts
from airfed.plugins.plugin import unwrap
from airfed.radio.measured import Measured
from airfed.radio.radio import Radio
from airfed.schemes import multicast
from airfed.schemes.digital import Digital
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
        return 0.5, 30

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
    weights = upload(np.full(len(senders), 1 / len(senders)), values.device)
    return Upload(values.index_select(0, upload(senders, values.device)), senders, scope, weights)


@dataclass(frozen=True)
class Packets(Exchange):
    """In its slot, a device sends one compressed packet to all its neighbours, as in CHOCO-SGD.

    What compression leaves out stays in the difference from the public copy, and so is sent later.
    """

    interference: tuple[Float[np.ndarray, " neighbour"], ...] = ()
    """The watts that each device's neighbours hear of others, while it sends."""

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
        if isinstance(link, Digital):
            sent, bits = multicast.packets_of(link, sent, mask, round_)
            for senders in self.graph.by_slot():
                self._send(np.array(senders), bits, sent, round_)
            round_.record(**error_metrics(sent.flatten(), values.flatten()))
        heard = values.new_empty(values.shape)
        for device, neighbours in enumerate(self.graph.neighbours):
            heard[device] = self.graph.weight * sent[upload(neighbours, values.device)].sum(0)
        return Exchanged(sent, heard)

    def _send(self, senders: np.ndarray, bits: np.ndarray, sent: Tensor, round_: Round) -> None:
        scopes = [self._neighbourhood(device, round_, round_.elapsed) for device in senders]
        seconds = [
            multicast.seconds_to_all(self.link, bits[device], sent[device], self.interference[device], scope)
            for device, scope in zip(senders, scopes, strict=True)
        ]
        round_.charge(multicast.cost_of(self.link, senders, np.array(seconds)))
        for scope, own in zip(scopes, seconds, strict=True):
            self._charge_listening(scope.devices, own, round_)
        pool_metrics(round_, scopes)


def exchange_for(graph: Graph, facts: NetworkFacts) -> Exchange:
    """Refuse a link that cannot join devices."""
    link, traits = facts.link, link_of_any_receiver(facts)
    positions = positions_in(facts)
    if traits.radio:
        _check_radio(traits.radio, facts)
    if type(link) is Ideal:
        return Packets(graph, link, positions)
    if type(link) is Digital:
        if link.airtime != "needed" and "airtime" in link.model_fields_set:
            raise SettingError("link.airtime", 'must be "needed" under gossip, where no packet may be lost.')
        return Packets(graph, link, positions, _interference(graph, facts))
    if isinstance(unwrap(link), PacketLink):
        raise SettingError(
            "link.kind", 'shares a server among many. Between neighbours, packets go by "digital".'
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


def _interference(graph: Graph, facts: NetworkFacts) -> tuple[np.ndarray, ...]:
    positions = positions_in(facts)
    if positions is None:
        return tuple(np.zeros(len(neighbours)) for neighbours in graph.neighbours)
    return multicast.interference_in_slots(facts.link, positions, graph.neighbours, graph.slots, facts.seed)
