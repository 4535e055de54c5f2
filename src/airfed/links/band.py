"""A band on which several receivers listen at once, so that each hears the others' senders too."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from airfed.links.costs import Cost, totals
from airfed.links.delivery import Delivery
from airfed.links.scope import Receiver
from airfed.radio.radio import Transmission

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round

_FRAMES_A_CALL = 40
"""Room on Python's stack for one link, with the links around it."""
_ONE_TRANSMISSION = (
    "On a shared band, a link must send once in a round, and end that with extend.receive. Only that step "
    'hears the other receivers\' devices. Write band = "separate".'
)


@dataclass
class SharedBand:
    """No receiver can finish before all have sent, and a link sends and receives within one call.

    So the first link to reach `hear` makes the other calls from there, and each of those does the same.
    """

    senders: dict[Receiver, np.ndarray]
    """The ids of the devices that take part at each receiver."""
    _waiting: list[Callable[[], None]] = field(default_factory=list)
    _signals: dict[Receiver, list[Tensor]] = field(default_factory=dict)
    _have_sent: set[Receiver] = field(default_factory=set)

    def others(self, own: Receiver) -> list[Receiver]:
        if own not in self.senders:
            raise ValueError(_ONE_TRANSMISSION)
        return [receiver for receiver in self.senders if receiver != own]

    def leak(self, receiver: Receiver, signal: Tensor) -> None:
        """Add to what reaches a receiver. Signals of one length are summed, which bounds the memory."""
        signals = self._signals.setdefault(receiver, [])
        if signals and signals[-1].shape == signal.shape:
            signals[-1] += signal
        else:
            signals.append(signal)

    def hear(self, own: Receiver) -> list[Tensor]:
        """Return what reaches a receiver whose own devices have sent."""
        if own in self._have_sent:
            raise ValueError(_ONE_TRANSMISSION)
        self._have_sent.add(own)
        self._call_the_rest()
        return self._signals.pop(own, [])

    def _call_the_rest(self) -> None:
        while self._waiting:
            self._waiting.pop()()


def at_once(
    calls: Sequence[Callable[[], Delivery]], rounds: Sequence[Round], senders: Sequence[np.ndarray] | None
) -> list[Delivery]:
    """Make the calls of several receivers' links in one slot, which begins when the last of them is ready.

    `senders` are each one's devices, if the others hear them.
    """
    receivers = [round_._scope.receiver for round_ in rounds]
    if len({receiver.address for receiver in receivers}) < len(receivers):
        raise ValueError("On a shared band, each scope needs a `receiver` of its own.")
    start = max(round_._scope.now for round_ in rounds)
    for round_ in rounds:
        round_._scope.wait(start)
    if senders is None:
        return [call() for call in calls]
    band = SharedBand(dict(zip(receivers, senders, strict=True)))
    deliveries: dict[int, Delivery] = {}

    def call_on_the_band(number: int) -> None:
        scope = rounds[number]._scope
        scope.band = band
        deliveries[number] = delivery = calls[number]()
        scope.band = None
        if delivery.arrived.any() and scope.receiver not in band._have_sent:
            raise ValueError(_ONE_TRANSMISSION)

    band._waiting = [functools.partial(call_on_the_band, number) for number in reversed(range(len(rounds)))]
    depth = sys.getrecursionlimit()
    sys.setrecursionlimit(depth + _FRAMES_A_CALL * len(rounds))
    try:
        band._call_the_rest()
    finally:
        sys.setrecursionlimit(depth)
    return [deliveries[number] for number in range(len(rounds))]


def in_turns(calls: Sequence[Callable[[], Delivery]], rounds: Sequence[Round]) -> list[Delivery]:
    """Make them one after another, in the order in which they are ready."""
    deliveries: dict[int, Delivery] = {}
    free_from = 0.0
    for number in sorted(range(len(rounds)), key=lambda number: rounds[number]._scope.now):
        scope = rounds[number]._scope
        scope.wait(free_from)
        deliveries[number] = calls[number]()
        free_from = scope.now
    return [deliveries[number] for number in range(len(rounds))]


def reuse(deliveries: Sequence[Delivery]) -> Cost:
    """Return the cost that takes back the channel uses which one slot's receivers counted more than once."""
    counted = [totals(delivery.costs) for delivery in deliveries]
    uses = {name: [one[name] for one in counted if name in one] for name in ("channel_uses", "pilot_uses")}
    return Cost("uplink", **{name: max(each) - sum(each) for name, each in uses.items() if each})


def band_of(round_: Round) -> tuple[SharedBand | None, Receiver]:
    return round_._scope.band, round_._scope.receiver


def other_receivers(round_: Round) -> list[tuple[tuple[float, ...] | None, Transmission]]:
    """Return where each other receiver of the round's band stands, and the next transmission toward it."""
    band, own = band_of(round_)
    scope = round_._scope
    others = band.others(own) if band else []
    return [(other.position, scope.transmission(round_.streams, round_.devices, other)) for other in others]
