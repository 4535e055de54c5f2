"""A link's numbers, left as tensors so that the loop can read all of a round's at once.

Each reading makes a GPU wait. The user's own link, and whoever calls a link directly, gets plain numbers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from airfed.kernels.devices import read
from airfed.links.base import Delivery, Round

if TYPE_CHECKING:
    from torch import Tensor

Scalar = Any
"""A float or, in a `DeferredRound`, a tensor of one number."""


class DeferredRound(Round):
    """A round whose caller takes an `Unread` delivery."""


@dataclass(frozen=True)
class Unread(Delivery):
    """A delivery whose `arrived` and metrics may be tensors."""

    arrived: Any
    alerts: Mapping[str, Any] = field(default_factory=dict)
    """Notes, each with the condition on which it holds."""

    @property
    def numbers(self) -> dict[str, Any]:
        return {"arrived": self.arrived, "metrics": dict(self.metrics), "alerts": dict(self.alerts)}

    def settled(self, numbers: Mapping[str, Any]) -> Delivery:
        """Return the delivery, given its `numbers` as they were read."""
        notes = (*self.notes, *(note for note, holds in numbers["alerts"].items() if holds))
        return Delivery(self.update, numbers["arrived"], numbers["metrics"], self.memory, notes)


def scalar(value: Tensor, round_: Round) -> Scalar:
    return value if isinstance(round_, DeferredRound) else float(value)


def hand_over(delivery: Unread, round_: Round) -> Delivery:
    return delivery if isinstance(round_, DeferredRound) else delivery.settled(read(delivery.numbers))
