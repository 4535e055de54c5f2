"""One server, and devices that all work in step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from jaxtyping import Float

from airfed.core.component import Component
from airfed.links.round import Round
from airfed.networks.facts import NetworkFacts
from airfed.networks.parts import Parts

if TYPE_CHECKING:
    from torch import Tensor


class Star(Component):
    """One server. In each round its devices get the model, train, and send over the link."""

    kind: Literal["star"] = "star"

    def advance(self, parts: Parts, model: Float[Tensor, " param"], round_: Round) -> Float[Tensor, " param"]:
        devices = parts.participants(round_)
        received = parts.broadcast(model, devices, round_)
        messages = parts.train(received, devices, round_)
        delivery = parts.upload(messages, devices, round_)
        return parts.step(model, delivery, devices, round_)

    def plan(self, facts: NetworkFacts) -> Self:
        return self
