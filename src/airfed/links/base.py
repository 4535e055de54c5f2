"""What the training loop and a link say to each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from airfed.core.streams import Streams
from airfed.links.ledger import Ledger, links_own
from airfed.plugins.plugin import Plugin, unwrap
from airfed.training.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.swarm.design import SwarmDesign


Memory = Mapping[str, Any]
"""Named arrays. A built-in link may keep them as tensors on the GPU."""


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
    mask: Bool[Tensor, "#device param"] | None = None
    """What `link.sparsify` lets through. If all devices share it, the updates have only those columns."""
    ledger: Ledger | None = field(default=None, repr=False, compare=False)
    """The shared steps' own."""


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
    design: SwarmDesign | None = None
    """What was decided, as plain data that is stored with the run."""
    notes: tuple[str, ...] = ()
    """What the user is told before the run."""
    refusal: str | None = None
    """Why the run cannot take place."""
    depends_on_rounds: bool = False
    revision: int = 0
    """As a component's, for a correction that only the plan can tell has touched this run."""


@runtime_checkable
class Planner(Protocol):
    """Settings that become a link once the learning job is known."""

    def plan(self, task: Task) -> Plan: ...


@runtime_checkable
class Exhaustible(Protocol):
    """A link that can run out, as a battery does."""

    def exhausted(self, memory: Memory) -> bool:
        """Tell whether it cannot carry another round."""


@runtime_checkable
class OwnAggregate(Protocol):
    """A link that aims at something other than the weighted sum."""

    def error_free(self, updates: Tensor, weights: Tensor) -> Tensor:
        """Return what it would deliver over a perfect channel."""


def plan_for(link: Any, task: Task) -> Plan:
    planner = unwrap(link)
    if not isinstance(planner, Planner):
        return Plan(link)
    plan = planner.plan(task)
    if isinstance(link, Plugin):
        # A plug-in stays in its wrapper, which takes its source to the workers.
        return replace(plan, link=replace(link, target=plan.link))
    return plan


def is_exhausted(link: Link, memory: Memory) -> bool:
    inner = unwrap(link)
    # By its class, since asking an object takes as long as a whole round of least squares.
    return issubclass(type(inner), Exhaustible) and inner.exhausted(links_own(memory))
