"""The bookkeeping behind a `Round`: what the whole round has recorded, and each scope's part of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from airfed.core.streams import Streams
from airfed.links.costs import Cost


@dataclass(slots=True)
class Log:
    """What all scopes of one round share."""

    index: int
    streams: Streams
    start: float | None
    """In seconds from the start of the run. A round that was made by hand has no clock."""
    metrics: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    """Each with the condition on which it holds, which may be a tensor."""
    transmissions: dict[tuple[int, ...], int] = field(default_factory=dict)
    """How many were made so far, by the address of their streams."""
    sent: set[tuple[str, ...]] = field(default_factory=set)
    """The full names under which links were called."""
    is_exhausted: bool = False


@dataclass(slots=True)
class Scope:
    log: Log
    parent: Scope | None = None
    names: tuple[str, ...] = ()
    """From the round down to this scope."""
    path: tuple[str, ...] = ()
    """Those of the names that count for streams and metrics."""
    receiver: tuple[str, ...] = ()
    """The address of its channel, below the server's."""
    end: float | None = 0.0
    """When its costs end, in seconds into the round. Without it, the scope takes turns with its parent."""
    applied: tuple[object, object] = (None, None)
    """The scheduler and the sparsifier that stand around its link."""
    costs: list[Cost] = field(default_factory=list)
    """Its own, and those of the scopes within it."""

    @property
    def is_by_hand(self) -> bool:
        """Whether it is the bare round of a caller outside any run."""
        return self.parent is None and self.log.start is None

    @property
    def elapsed(self) -> float:
        return self.parent.elapsed if self.parent and self.end is None else self.end or 0.0

    def add(self, cost: Cost, end: float) -> None:
        self.costs.append(cost)
        if self.end is not None and end > self.end:
            self.end = end
        if self.parent:
            self.parent.add(cost, end)

    def record(self, metrics: dict[str, Any]) -> None:
        if self.path:
            metrics = {"/".join((*self.path, name)): value for name, value in metrics.items()}
        self.log.metrics |= metrics
