"""Decentralised SGD between neighbours, after Xing, Simeone and Bi (IEEE JSAC, 2021).

Departures from the paper: analog signals are not compressed, and follow the experiment's scheme. Time slots
come from a plain colouring.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Literal, Self

from jaxtyping import Float
from pydantic import Field, PrivateAttr

from airfed.core.component import OR_NONE, Component, Positive
from airfed.core.errors import SettingError
from airfed.kernels.devices import upload
from airfed.links.round import Round
from airfed.networks.exchange import Exchange, Sums, exchange_for
from airfed.networks.facts import NetworkFacts, own_methods, refuse_buffers
from airfed.networks.graphs import GraphSetting, graph_of
from airfed.networks.parts import DEVICE_MODELS, Parts
from airfed.networks.topology import Topology, positions_in, topology_of
from airfed.networks.uploads import Band

if TYPE_CHECKING:
    from torch import Tensor

_ERRORS_ADD_UP = (
    "The link's errors add up in each device's sum of its neighbours' differences, so at a constant step the "
    'models drift in the end. Set network.decay, or network.sends = "model".'
)
_FAR_APART = (
    "In some rounds the devices' models were far more distant from their mean than that is from zero, so the "
    "mean says little of them. If the disagreement grows, lower network.step."
)


class Gossip(Component):
    """No server: each device keeps its own model, and after its local steps mixes it with its neighbours'.

    That is x ← x + ζ(Wx - x), with W = I - 2L/(λ₂ + λ_max) for the graph's Laplacian L. The mean of the
    models, by the devices' samples, is the one that is evaluated. After Xing, Simeone and Bi (2021).
    """

    kind: Literal["gossip"] = "gossip"
    graph: GraphSetting = "ring"
    """Who are neighbours: a named graph on the devices' ids, a radio range among the positions of
    `link.path_loss`, or a list of pairs of ids. A torus is as square as the number of devices allows."""
    step: Annotated[Positive, Field(le=1)] | None = None
    """The consensus step ζ. If not given, it is 1 without errors, and for whole models.
    For differences it is 0.5 with a `decay` of 30 on an analog link, 0.5 on a digital one, and 0.1 with
    `link.sparsify` or fewer than 4 bits. These are our assumptions, from trial runs."""
    decay: Annotated[Positive | None, OR_NONE] = None
    """The rounds d after which ζ has fallen to half: round t has ζ/(1 + t/d). With "none", or beside a
    given `step` without it, ζ stays."""
    sends: Literal["difference", "model"] = "difference"
    """Whether a device sends the difference from a public copy of its model, or the whole model. Differences
    need far less power or fewer bits, but an analog link's errors add up from round to round."""
    band: Band | None = None
    """Whether devices that are over two hops apart share a time slot, or each has its own. Where the devices
    have positions, those in one slot interfere, and the default is "separate". Otherwise only neighbours hear
    each other, and it is "shared"."""

    _exchange: Exchange = PrivateAttr()
    _topology: Topology | None = PrivateAttr(None)

    def advance(self, parts: Parts, mean: Float[Tensor, " param"], round_: Round) -> Float[Tensor, " param"]:
        state, exchange = round_.state, self._exchange
        own_weights = upload(exchange.graph.own_weights, mean.device).to(mean)[:, None]
        models = state.setdefault(DEVICE_MODELS, mean.expand(len(round_.devices), -1))
        if self.sends == "difference" and "copies" not in state:
            state["copies"], state["sums"] = models, (1 - own_weights) * mean

        devices = parts.participants(round_)
        rows = upload(devices, mean.device)
        models.index_add_(0, rows, parts.train(models.index_select(0, rows), devices, round_))

        # Each device's public copy x̂, and its sum y of the neighbours' copies as it has heard them.
        if self.sends == "difference":
            sent, heard = exchange(parts, models - state["copies"], round_)
            copies, sums = state["copies"].add_(sent), state["sums"].add_(heard)
            round_.note(_ERRORS_ADD_UP, when=isinstance(exchange, Sums) and not self.decay)
        else:
            copies, sums = exchange(parts, models, round_)
        step = (self.step or 1) / (1 + round_.index / (self.decay or math.inf))
        models.add_(sums.addcmul(own_weights - 1, copies), alpha=step)

        centre = models.mean(0)
        disagreement = (models - centre).square_().sum(1).mean()
        round_.record(disagreement=disagreement)
        round_.note(_FAR_APART, when=disagreement > 10 * centre.square().sum())
        return parts.weights(round_.devices) @ models

    def plan(self, facts: NetworkFacts) -> Self:
        facts.refuse(
            "training.server",
            "training.server_learning_rate",
            "training.aggregator",
            "link.downlink",
            reason="it has no server",
        )
        facts.refuse(
            "link.scheduling",
            "link.deadline",
            "link.battery",
            "link.groups",
            reason="each device must hear all its neighbours",
        )
        if own_methods(facts.training.algorithm, "broadcast", "update", "message_size"):
            raise SettingError(
                "training.algorithm",
                'has a server\'s half, but this network has no server. Use "fedavg", or an algorithm that '
                "only has a `train`.",
            )
        if facts.attack:
            raise SettingError("attack", "is not modelled under gossip. Use another network, or remove it.")
        refuse_buffers(facts)
        positions = positions_in(facts)
        band = self.band or ("shared" if positions is None else "separate")
        graph = graph_of(self.graph, facts.devices, positions, reuses=band == "shared")
        exchange = exchange_for(graph, positions, facts)
        if self.sends == "model" and exchange.may_lose_packets:
            raise SettingError(
                "link.airtime", 'must be "needed" for whole models, of which none may be lost.'
            )
        step, decay = exchange.stable_step if self.sends == "difference" and not self.step else (1.0, None)
        decay = self.decay if "decay" in self.model_fields_set else decay
        planned = self.model_copy(update={"step": self.step or step, "decay": decay, "band": band})
        planned._exchange = exchange
        planned._topology = topology_of(facts, graph.slots, is_placed=True, pairs=graph.pairs)
        return planned
