"""The bookkeeping behind a `Round`: its times, its random addresses, and what it has recorded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from airfed.core.streams import Streams
from airfed.links.base import Hardware
from airfed.links.costs import Cost
from airfed.radio.radio import Transmission

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.band import SharedBand
    from airfed.links.computing import Senders

UPLINK = "uplink"
"""A scope of this name has its parent's channel and noise, and adds nothing to the names of its metrics."""


class _LinkStreams(Streams):
    """The experiment's link shares its address with the radio, whose words lead it elsewhere."""

    def at(self, *parts: str | int) -> Streams:
        is_reserved = parts and parts[0] in ("fading", "noise", "rounding")
        below = Streams.at(self, "scheme", *parts) if is_reserved else Streams.at(self, *parts)
        return _LinkStreams(below.seed, below.address)


class Receiver(NamedTuple):
    """By default, the server."""

    address: tuple[str, ...] = ()
    """Of its channel, below the server's."""
    position: tuple[float, ...] | None = None


class Forgery(NamedTuple):
    """The attackers of one upload, with a row of each kind for each."""

    ids: np.ndarray
    true: Tensor
    forged: Tensor


@dataclass(slots=True)
class Log:
    """What all scopes of one round share."""

    index: int
    radio_streams: Streams
    """For what lasts the round."""
    start: float | None = None
    """In seconds from the start of the run. A round that was made by hand has no clock."""
    population: int | None = None
    """How many devices the experiment has, if that is known."""
    round_time: float = 0
    """The longest that a radio has asked for."""
    metrics: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    """Each with the condition on which it holds, which may be a tensor."""
    transmissions: dict[tuple[int, ...], int] = field(default_factory=dict)
    """How many were made so far, by their address."""
    sent: set[tuple[str, ...]] = field(default_factory=set)
    """The full names under which links were called."""
    before: dict[object, Any] = field(default_factory=dict)
    """Rows of the state as they were before a transmission."""
    is_exhausted: bool = False
    hardware: Hardware = field(default_factory=Hardware)
    """That of the experiment's link."""


@dataclass(slots=True)
class Scope:
    """Times are seconds into the round."""

    log: Log
    streams: Streams
    """For the part's own draws."""
    radio_streams: Streams
    """For the fading and the noise of its transmissions."""
    parent: Scope | None = None
    names: tuple[str, ...] = ()
    """From the round down to this scope."""
    path: tuple[str, ...] = ()
    """The same without `UPLINK`."""
    receiver: Receiver = Receiver()  # noqa: RUF009
    begin: float | None = 0.0
    """Without it, the scope begins when it is first used."""
    end: float | None = 0.0
    """When its costs end. Without it, the scope takes turns with its parent."""
    applied: tuple[object, ...] = ()
    """The `Traits.outer` that stand around its link."""
    costs: list[Cost] = field(default_factory=list)
    """Its own, and those of the scopes within it."""
    senders: Senders | None = None
    """Only the scope of the experiment's link has them."""
    band: SharedBand | None = None
    """While its receiver listens on one."""
    forgery: Forgery | None = None
    """Under an attack. The steps of a scheme hold the attackers to the radio's limits by it."""

    def child(
        self,
        name: str,
        streams: Streams,
        receiver: str | None,
        position: tuple[float, ...] | None,
        start: float | None,
    ) -> Scope:
        """`streams` are those of the calling `Round`, as in `transmission`."""
        names = (*self.names, name)
        radio = self._radio_streams_for(streams)
        path = self.path
        if name != UPLINK:
            radio, path = radio.at("scope", name), (*path, name)
        own = _LinkStreams(radio.seed, radio.address) if names == (UPLINK,) else streams.at("part", name)
        listener = self.receiver if receiver is None else Receiver(("receiver", *self.path, receiver))
        if position is not None:
            listener = listener._replace(position=position)
        begin = None if start is None else self.origin() + start
        return Scope(
            self.log,
            own,
            radio,
            self,
            names,
            path,
            listener,
            begin,
            begin,
            band=self.band,
            forgery=self.forgery,
        )

    @property
    def is_by_hand(self) -> bool:
        """Whether it is the bare round of a caller outside any run."""
        return self.parent is None and self.log.start is None

    @property
    def now(self) -> float:
        return self.parent.now if self.parent and self.end is None else self.end or 0.0

    def origin(self) -> float:
        """Return its beginning, which is fixed from here on."""
        if self.begin is None:
            self.begin = self.now
        return self.begin

    def wait(self, until: float) -> None:
        """From here on it no longer takes turns with its parent."""
        self.origin()
        self.end = max(self.now, until)

    def add(self, cost: Cost, end: float) -> None:
        self.origin()
        self.costs.append(cost)
        if self.end is not None and end > self.end:
            self.end = end
        if self.parent:
            self.parent.add(cost, end)

    def full_name(self, metric: str) -> str:
        return "/".join((*self.path, metric))

    def record(self, metrics: dict[str, Any]) -> None:
        if self.path:
            metrics = {self.full_name(name): value for name, value in metrics.items()}
        self.log.metrics |= metrics

    def transmission(self, streams: Streams, devices: np.ndarray, receiver: Receiver) -> Transmission:
        log = self.log
        radio = self._radio_streams_for(streams).at(*receiver.address)
        earlier = log.transmissions.get(radio.address, 0)
        return Transmission(
            log.index,
            devices,
            streams=radio.at("again", earlier) if earlier else radio,
            round_streams=log.radio_streams.at(*receiver.address),
            run_streams=Streams(log.radio_streams.seed).at(*receiver.address),
            round_start=log.start,
            elapsed=self.now,
        )

    def end_transmission(self, streams: Streams) -> None:
        address = self._radio_streams_for(streams).at(*self.receiver.address).address
        self.log.transmissions[address] = self.log.transmissions.get(address, 0) + 1

    def _radio_streams_for(self, streams: Streams) -> Streams:
        """A part may hand its steps streams further down its own, and the radio's then go as far."""
        if streams is self.streams:
            return self.radio_streams
        if not is_below(streams, self.streams):
            return Streams(streams.seed, streams.address)
        return self.radio_streams.at(*streams.address[len(self.streams.address) :])


def is_below(streams: Streams, above: Streams) -> bool:
    return streams.seed == above.seed and streams.address[: len(above.address)] == above.address
