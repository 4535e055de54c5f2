"""What the training loop and a link say to each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from airfed.core.streams import Streams
from airfed.plugins.plugin import Plugin
from airfed.training.task import Task

if TYPE_CHECKING:
    from torch import Tensor


Memory = Mapping[str, Any]
"""Named arrays. A built-in link may keep them as tensors on the GPU."""

_RESERVED = {"round", "seconds", "train_loss", "test_accuracy", "test_loss", "loss", "loss_gap"}
_RESERVED |= {"run", "series", "seed", "status"}
_TOTALS = {"channel_uses", "time_s", "energy_j", "snr_db", "arrivals"}


@dataclass(frozen=True)
class Round:
    index: int
    """Counted from zero."""
    streams: Streams
    """The link's randomness in this round."""
    devices: Int[np.ndarray, " device"]
    """The stable id behind each row of the updates."""
    memory: Memory = field(default_factory=dict)
    """What the link returned as memory in the round before."""
    threads: int = 1


@dataclass(frozen=True)
class Delivery:
    update: Float[Tensor, " param"]
    """What the server adds to the model."""
    arrived: Bool[np.ndarray, " device"]
    """Who counted."""
    metrics: Mapping[str, float | list[int]] = field(default_factory=dict)
    memory: Memory = field(default_factory=dict)
    """Arrays to carry into the next round. They are checkpointed."""
    notes: tuple[str, ...] = ()
    """What the user should know to read the result. Each distinct note is kept once."""


class Link(Protocol):
    def aggregate(
        self, updates: Float[Tensor, "device param"], weights: Float[Tensor, " device"], round_: Round
    ) -> Delivery:
        """Carry the updates Δ_m to the server. The weights ρ_m sum to one."""


@dataclass(frozen=True)
class Plan:
    """A link that is ready for one learning job."""

    link: Link
    design: Mapping[str, Any] | None = None
    """What was decided, as plain data that is stored with the run."""
    notes: tuple[str, ...] = ()
    """What the user is told before the run."""
    refusal: str | None = None
    """Why the run cannot take place."""
    depends_on_rounds: bool = False
    revision: int = 0
    """As a component's, for a correction that only the plan can tell has touched this run."""


class Planner(Protocol):
    """Settings that become a link once the learning job is known."""

    def plan(self, task: Task) -> Plan: ...


def carry(link: Link, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
    """Aggregate over a link. The user's own may return just the update, and is held to the contract."""
    if type(link).__module__.startswith("airfed.links."):
        return link.aggregate(updates, weights, round_)
    import torch

    given = link.aggregate(updates, weights.to(updates.dtype), round_)
    delivery = given if isinstance(given, Delivery) else Delivery(given, np.ones(len(updates), bool))
    update, arrived = torch.as_tensor(delivery.update).to(updates).detach(), on_host(delivery.arrived)
    if update.shape != updates.shape[1:] or arrived.shape != updates.shape[:1] or arrived.dtype != bool:
        raise ValueError(
            f"A link must return an update of shape {tuple(updates.shape[1:])}, and a boolean for each of "
            f"the {len(updates)} devices as `arrived`. These have the shapes {tuple(update.shape)} and "
            f"{arrived.shape}."
        )
    if taken := _RESERVED & delivery.metrics.keys():
        raise ValueError(f"A link's metrics cannot be named {', '.join(sorted(taken))}.")
    metrics = {name: on_host(value).tolist() for name, value in delivery.metrics.items()}
    for name in _TOTALS & metrics.keys():
        if not isinstance(metrics[name], int | float):
            raise ValueError(f"The metric {name} must be one number for all devices.")
    # Always NumPy, or a resumed run would meet another type than a fresh one.
    memory = {name: on_host(value) for name, value in delivery.memory.items()}
    if odd := [name for name, array in memory.items() if array.dtype.kind not in "biuf"]:
        raise ValueError(f"A link's memory must be arrays of real numbers, which {odd[0]!r} is not.")
    return Delivery(update, arrived, metrics, memory, tuple(delivery.notes))


def on_host(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def plan_for(link: Any, task: Task) -> Plan:
    if not hasattr(link, "plan"):
        return Plan(link)
    plan = link.plan(task)
    # A plug-in stays in its wrapper, which takes its source to the workers.
    return replace(plan, link=replace(link, target=plan.link)) if isinstance(link, Plugin) else plan


def is_exhausted(link: Link, memory: Memory) -> bool:
    """Ask a link with an `exhausted(memory)` method whether it cannot carry another round."""
    return hasattr(link, "exhausted") and link.exhausted(memory)
