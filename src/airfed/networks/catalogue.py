"""What a network is, and the built-in ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from jaxtyping import Float

from airfed.core.kinds import Kinds
from airfed.kernels.arrays import is_tensor
from airfed.links.base import traits_of
from airfed.links.round import Round
from airfed.networks.buffered import Buffered
from airfed.networks.facts import NetworkFacts
from airfed.networks.gossip import Gossip
from airfed.networks.parts import Parts
from airfed.networks.star import Star
from airfed.networks.tiers import Tiers
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin, planned
from airfed.radio.port_rules import LeastInterference
from airfed.radio.radio import Radio
from airfed.schemes.unused import Unused, unused_settings

if TYPE_CHECKING:
    from torch import Tensor


class Network(Protocol):
    def plan(self, facts: NetworkFacts) -> Self:
        """Return the network for one run, or raise an error that says why it cannot work there."""

    def advance(self, parts: Parts, model: Float[Tensor, " param"], round_: Round) -> Float[Tensor, " param"]:
        """Do one round, and return the model that is evaluated, stored and handed to the next."""


class UserNetwork(Plugin):
    def plan(self, facts: NetworkFacts) -> Self:
        return planned(self, facts, "advance", "a network")

    def advance(self, parts: Parts, model: Tensor, round_: Round) -> Tensor:
        after = self.target.advance(parts, model, round_)
        if not (is_tensor(after) and after.shape == model.shape):
            raise ValueError(
                f"A network must return the next model, a tensor of the shape {tuple(model.shape)}."
            )
        # A copy, as a resumed run has one: the network may keep and change the same tensor in its state.
        return after.detach().to(model).clone()


NETWORKS = Kinds("network", Star, Buffered, Tiers, Gossip, plugin=WithMethod("advance", 3, UserNetwork))


def listens_at_the_server(network: Network) -> bool:
    """Tell whether `link.path_loss.server` is known to be where a receiver stands."""
    return isinstance(network, Star | Buffered) or (
        isinstance(network, Tiers) and isinstance(network.edges, int)
    )


class Demands(NamedTuple):
    """What decides a network's memory."""

    devices: int
    """Those that train and send at once."""
    kept_models: int = 0
    working_models: int = 0
    """Further ones, within a round."""
    receivers: int = 1
    """Those that are amid a transmission at once."""


def demands_of(network: Network, participants: int, devices: int) -> Demands:
    if isinstance(network, Buffered):
        return Demands(network.size, kept_models=participants, working_models=participants)
    if isinstance(network, Tiers):
        # One cell may have nearly all devices.
        cells = network.count
        return Demands(participants, cells, 8 * cells, cells if network.band == "shared" else 1)
    if isinstance(network, Gossip):
        # Each device's model and what it hears, and with differences its public copy and its sum.
        kept = devices * (3 if network.sends == "difference" else 2)
        return Demands(participants, kept, working_models=3 * devices)
    return Demands(participants)


def unused_in(network: Network, link: object) -> Iterator[Unused]:
    """Yield the settings that a built-in network leaves without effect."""
    if not _may_interfere(network, traits_of(link).radio):
        yield from _unused_rule(link)
    if isinstance(network, Tiers):
        for unused in (*unused_settings(network.backhaul, network.count), *_unused_rule(network.backhaul)):
            key, reason, *causes = (
                text.replace("link.", "network.backhaul.")
                for text in (unused.key, unused.reason, *unused.causes)
            )
            yield Unused(key, reason, tuple(causes), unused.is_meant)


def _may_interfere(network: Network, radio: Radio | None) -> bool:
    if not isinstance(network, Tiers | Gossip):
        return isinstance(network, UserNetwork)
    if not (radio and network.band == "shared" and radio.usage.access == "coherent"):
        return False
    if isinstance(network, Tiers):
        return network.count > 1
    path_loss = radio.settings.path_loss
    return bool(path_loss and path_loss.has_positions) and network.graph != "complete"


def _unused_rule(link: object) -> Iterator[Unused]:
    radio = traits_of(link).radio
    if radio and isinstance(radio.settings.port_rule, LeastInterference):
        reason = 'no other receiver hears these devices. It needs analog signals and network.band = "shared".'
        yield Unused("link.port_rule", reason, ("network.kind", "network.band"), is_meant=False)
