"""What the server makes of the update that the link delivers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from jaxtyping import Float

from airfed.core.component import Component, Positive
from airfed.core.kinds import Kinds
from airfed.kernels.arrays import on_host
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin
from airfed.training.optimisers import Decay

if TYPE_CHECKING:
    from torch import Tensor

ServerState = Mapping[str, Any]
"""Named tensors, which are checkpointed. It is empty in the first round."""


class Server(Protocol):
    def step(
        self, update: Float[Tensor, " param"], state: ServerState
    ) -> tuple[Float[Tensor, " param"], ServerState]:
        """Return what is added to the model, before the server's learning rate, and the next state."""


class Sgd(Component):
    """Add the update as it is."""

    kind: Literal["sgd"] = "sgd"

    def step(self, update: Tensor, state: ServerState) -> tuple[Tensor, ServerState]:
        return update, {}


class Momentum(Component):
    """Add an exponentially decaying sum of all updates so far (FedAvgM, arXiv 1909.06335)."""

    kind: Literal["momentum"] = "momentum"
    momentum: Decay = 0.9
    """The share of the sum that is kept from one round to the next."""

    def step(self, update: Tensor, state: ServerState) -> tuple[Tensor, ServerState]:
        velocity = self.momentum * state.get("velocity", 0) + update
        return velocity, {"velocity": velocity}


class _Adaptive(Component):
    """Each parameter moves by about `rate`, whatever the size of its updates (arXiv 2003.00295)."""

    kind: str
    rate: Positive = 0.01
    """η, about how far each parameter moves in a round. The default is our assumption."""
    beta_1: Decay = 0.9
    """The share of the mean update that is kept from one round to the next."""
    beta_2: Decay = 0.99
    """The share of the mean square that is kept from one round to the next."""
    tau: Positive = 0.001
    """It keeps the divisor above zero."""

    def _move(self, update: Tensor, state: ServerState, square: Tensor) -> tuple[Tensor, ServerState]:
        mean = self.beta_1 * state.get("mean", 0) + (1 - self.beta_1) * update
        return self.rate * mean / (square.sqrt() + self.tau), {"mean": mean, "square": square}


class Adam(_Adaptive):
    """Divide the mean update by its root mean square (FedAdam), with Flower's correction of the start."""

    kind: Literal["adam"] = "adam"

    def step(self, update: Tensor, state: ServerState) -> tuple[Tensor, ServerState]:
        square = self.beta_2 * state.get("square", 0) + (1 - self.beta_2) * update.square()
        move, moments = self._move(update, state, square)
        rounds = int(state.get("rounds", 0)) + 1
        correction = math.sqrt(1 - self.beta_2 ** (rounds + 1)) / (1 - self.beta_1 ** (rounds + 1))
        return correction * move, {**moments, "rounds": rounds}


class Yogi(_Adaptive):
    """As FedAdam, but the mean square changes by bounded steps (FedYogi)."""

    kind: Literal["yogi"] = "yogi"

    def step(self, update: Tensor, state: ServerState) -> tuple[Tensor, ServerState]:
        before = state.get("square", 0)
        newest = update.square()
        return self._move(update, state, before + (1 - self.beta_2) * newest * (newest - before).sign())


class UserServer(Plugin):
    def step(self, update: Tensor, state: ServerState) -> tuple[Tensor, ServerState]:
        """The state comes back as tensors, whatever was returned."""
        import torch

        tensors = {name: torch.as_tensor(value, device=update.device) for name, value in state.items()}
        match self.target.step(update, tensors):
            case (torch.Tensor() as move, Mapping() as after) if move.shape == update.shape:
                return move.to(update).detach(), {
                    name: _storable(name, value) for name, value in after.items()
                }
        raise ValueError(
            f"A server's step must return a tensor of the shape {tuple(update.shape)}, and its state as a "
            "dict."
        )


def _storable(name: object, value: object) -> np.ndarray:
    array = on_host(value)
    if not isinstance(name, str) or array.dtype.kind not in "biuf":
        raise ValueError(f"A server's state must hold real numbers or arrays under texts, unlike {name!r}.")
    return array


SERVERS = Kinds("server", Sgd, Momentum, Adam, Yogi, plugin=WithMethod("step", 2, UserServer))
