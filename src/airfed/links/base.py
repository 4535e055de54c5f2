"""What the training loop and a link say to each other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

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
Purpose = Literal["fading", "noise", "rounding"]


@dataclass(frozen=True)
class Round:
    """What a link is told of the round in which it is called.

    A run makes one for each round. You make one only to call a link yourself, as here.

    Example:
        >>> import numpy as np
        >>> from airfed.extend import Round, Streams
        >>> round_ = Round(index=0, streams=Streams(seed=0), devices=np.array([2, 5]))
        >>> first = round_.streams.generator("dither").random()
        >>> first == round_.streams.generator("dither").random()  # The same name gives the same numbers.
        True
    """

    index: int
    """The number of the round, counted from zero."""
    streams: Streams
    """The link's randomness in this round. `streams.generator("name")` gives a NumPy generator."""
    devices: Int[np.ndarray, " device"]
    """[device], the id behind each row of the updates. A device keeps its id throughout the run."""
    memory: Memory = field(default_factory=dict)
    """The arrays that the link returned as `Delivery.memory` in the round before. At first it is empty."""
    threads: int = 1
    """How many threads the link may use."""
    mask: Bool[Tensor, "#device param"] | None = None
    """What `link.sparsify` lets through, or None without it. It is [parameter] if all devices share it, and
    the updates then have only those columns. Otherwise it is [device, parameter].
    """
    ledger: Ledger | None = field(default=None, repr=False, compare=False)
    """What the built-in steps keep for themselves, such as the clock. A link leaves it alone."""


@dataclass(frozen=True)
class Delivery:
    """What a link hands to the server at the end of a round.

    A link may return the bare update instead. All devices then count as arrived.

    Example:
        >>> from airfed import testing
        >>> from airfed.extend import Delivery
        >>> def only_even_ids(updates, weights, round_):
        ...     arrived = round_.devices % 2 == 0
        ...     update = weights[arrived] @ updates[arrived]
        ...     return Delivery(update, arrived, metrics={"arrivals": int(arrived.sum())})
        >>> testing.check_link(only_even_ids)
    """

    update: Float[Tensor, " param"]
    """[parameter], the estimate of the weighted sum of the updates, from which the server takes its step."""
    arrived: Bool[np.ndarray, " device"]
    """[device], True for each device whose update counted."""
    metrics: Mapping[str, float | list[int]] = field(default_factory=dict)
    """Numbers to record for this round, by name. Each becomes a column of the run's metrics."""
    memory: Memory = field(default_factory=dict)
    """Named arrays of real numbers, which come back as the next `Round.memory`. They are checkpointed."""
    notes: tuple[str, ...] = ()
    """What the user should know to read the result. Each distinct note is kept once."""


class Link(Protocol):
    def aggregate(
        self, updates: Float[Tensor, "device param"], weights: Float[Tensor, " device"], round_: Round
    ) -> Delivery:
        """Carry the devices' updates to the server.

        Args:
            updates: [device, parameter], what local training changed on each device, Δ.
            weights: [device], each one's share ρ of the data. They sum to one.
            round_: The round's number, devices, randomness and memory.
        """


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


def step_streams(round_: Round, purpose: Purpose) -> Streams:
    """Return the streams of a built-in step."""
    # Not `round_.streams.at`, which keeps the user's own scheme away from these.
    streams = Streams.at(round_.streams, purpose)
    if purpose != "noise" or not round_.ledger:
        return streams
    # Each reception of a round has noise of its own.
    earlier = round_.ledger.noises.count(streams)
    round_.ledger.noises.append(streams)
    return streams.at("again", earlier) if earlier else streams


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
