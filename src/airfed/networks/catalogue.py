"""What a network is, and the built-in ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from jaxtyping import Float

from airfed.core.kinds import Kinds
from airfed.kernels.arrays import is_tensor
from airfed.links.round import Round
from airfed.networks.parts import Parts
from airfed.networks.star import Star
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin

if TYPE_CHECKING:
    from torch import Tensor


class Network(Protocol):
    def advance(self, parts: Parts, model: Float[Tensor, " param"], round_: Round) -> Float[Tensor, " param"]:
        """Do one round, and return the model that is evaluated, stored and handed to the next."""


class UserNetwork(Plugin):
    def advance(self, parts: Parts, model: Tensor, round_: Round) -> Tensor:
        after = self.target.advance(parts, model, round_)
        if not (is_tensor(after) and after.shape == model.shape):
            raise ValueError(
                f"A network must return the next model, a tensor of the shape {tuple(model.shape)}."
            )
        # A copy, as a resumed run has one: the network may keep and change the same tensor in its state.
        return after.detach().to(model).clone()


NETWORKS = Kinds("network", Star, plugin=WithMethod("advance", 3, UserNetwork))
