"""What a link is: one method, and what it may declare beside it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from jaxtyping import Float

from airfed.links.delivery import Delivery, weighted_sum
from airfed.plugins.plugin import Plugin
from airfed.training.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round
    from airfed.links.schedulers import Scheduler
    from airfed.links.sparsifiers import Sparsifier
    from airfed.radio.radio import Radio
    from airfed.training.processor import DeviceProcessor


class Link(Protocol):
    def aggregate(
        self, updates: Float[Tensor, "device param"], weights: Float[Tensor, " device"], round_: Round
    ) -> Delivery:
        """Carry the devices' updates to the receiver. Their weights ρ sum to one."""


class Aggregator(Protocol):
    @property
    def fewest_rows(self) -> int:
        """How many it needs to withstand its attackers."""

    def combine(self, rows: Float[Tensor, "row param"], weights: Tensor) -> Float[Tensor, " param"]:
        """Make one update of the devices' or the groups'. Their weights sum to one."""


class Around(NamedTuple):
    """What `attack`, `training.aggregator` and `privacy` put around the experiment's own link."""

    attack: Callable[[Link], Link] | None = None
    aggregator: Aggregator | None = None
    privacy: Callable[[Link], Link] | None = None


class Hardware(NamedTuple):
    """The keys of a link that act on the whole round. Only those of the experiment's own link can."""

    processor: DeviceProcessor | None = None
    deadline: float | None = None
    """On the computing."""
    battery: float | None = None
    downlink: Any = None

    @property
    def keys_in_use(self) -> list[str]:
        return [key for key, value in zip(self._fields, self, strict=True) if value is not None]


class Traits(NamedTuple):
    """What the callers of a link may know of it."""

    radio: Radio | None = None
    scheduling: Scheduler | None = None
    sparsify: Sparsifier | None = None
    groups: int | None = None
    """How many send one after another, if the user has said so."""
    keeps_rows: bool = False
    """Whether its deliveries have `rows`."""
    error_free: Callable[[Tensor, Tensor], Tensor] = weighted_sum
    """Gives what it would deliver over a perfect channel."""
    is_opaque: bool = False
    """Whether its code may read any setting and send any amount, whatever its radio's `Usage` says."""
    hardware: Hardware = Hardware()
    plans_devices: bool = False
    """Whether its devices send as soon as each is ready. It then charges for their computing and buffers."""
    sets_clocks: bool = False
    """Whether it may slow the devices' processors."""
    slots_for: Callable[[int], int] | None = None
    """With a radio: a device's slots for the columns that the link gets, and not for a whole model."""

    @property
    def has_groups(self) -> bool:
        return (self.groups or 1) > 1

    @property
    def outer(self) -> tuple[object, ...]:
        """The settings that take effect before its `aggregate` is called."""
        return self.scheduling, self.sparsify, self.groups if self.has_groups else None


def traits_of(link: Any) -> Traits:
    if own := getattr(type(link), "_traits", None):
        return own(link)
    return declared_traits(link)


def declared_traits(link: Any) -> Traits:
    """Return those that any object can declare, by an attribute of their name."""
    error_free = getattr(link, "error_free", None)
    return Traits(
        keeps_rows=getattr(link, "keeps_rows", False),
        error_free=error_free if callable(error_free) else weighted_sum,
    )


@dataclass(frozen=True)
class Plan:
    """A link that is ready for one learning job."""

    link: Link
    design: Any = None
    """What was decided, as plain data that is stored with the run."""
    notes: tuple[str, ...] = ()
    """What the user is told before the run."""
    refusal: str | None = None
    """Why the run cannot take place."""
    depends_on_rounds: bool = False


def plan_for(link: Any, task: Task) -> Plan:
    """A link that must know the learning job first has a method `plan`."""
    plan = getattr(link, "plan", None)
    return plan(task) if callable(plan) else Plan(link)


class UserLink(Plugin):
    """Its `beside` are the keys of `LinkSettings`, where the user's code has none of its own."""

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        return self.target.aggregate(updates, weights.to(updates.dtype), round_)

    def plan(self, task: Task) -> Plan:
        plan = plan_for(self.target, task)
        # It stays in its adapter, which takes its source to the workers.
        return replace(plan, link=replace(self, target=plan.link))

    def _traits(self) -> Traits:
        own = traits_of(self.target)
        around = traits_of(self.beside)
        pairs = zip(around.hardware, own.hardware, strict=True)
        return own._replace(
            scheduling=around.scheduling or own.scheduling,
            sparsify=around.sparsify or own.sparsify,
            groups=around.groups or own.groups,
            keeps_rows=own.keeps_rows and not around.has_groups,
            hardware=Hardware._make(beside or inner for beside, inner in pairs),
            is_opaque=True,
        )
