"""The round as a scope, through which every link is called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int

from airfed.core.streams import Streams
from airfed.kernels.arrays import is_tensor, on_host
from airfed.links.base import traits_of
from airfed.links.chain import chain
from airfed.links.computing import Senders
from airfed.links.contract import checked_metric
from airfed.links.costs import TOTALS, Cost, placed, totals
from airfed.links.delivery import Delivery, DeviceMetrics, Memory, error_metrics, in_type_of
from airfed.links.scope import UPLINK, Log, Scope, is_below
from airfed.links.state import State, replace_entries
from airfed.radio.radio import Transmission
from airfed.radio.settings import for_devices, for_receiver

if TYPE_CHECKING:
    from torch import Tensor

_MEMORY = "memory"
_MASK_IS_LOST = (
    "Under link.sparsify, a link within yours got other columns or devices than yours did, and so no mask. "
    "It cannot tell which parameters it sends, as error feedback and the size of a digital packet need."
)


@dataclass(frozen=True)
class Round:
    """One round, as one part of it sees it: with that part's devices, randomness, state and costs.

    A run makes one for each round, and `send` and `scope` make those within it. You make one only to call a
    link yourself. A round that you made has no clock, and its steps see the same channel and noise each time.

    Example:
        >>> import numpy as np
        >>> import torch
        >>> from airfed import extend
        >>> round_ = extend.Round(index=0, streams=extend.Streams(seed=0), devices=np.arange(4))
        >>> cell = extend.TightScaling(max_power="0 dBm")
        >>> updates, weights = torch.ones(2, 640), torch.tensor([0.5, 0.5])
        >>> near = round_.send("near", cell, updates, weights, devices=[0, 1])
        >>> far = round_.send("far", cell, updates, weights, devices=[2, 3])
        >>> near.metrics["channel_uses"], round(round_.elapsed * 15_000)  # Ten symbols each, in turn.
        (640, 20)
        >>> downlink = round_.scope("downlink", start=0.0)  # At the same time as the cells.
        >>> _ = downlink.charge(extend.Cost("downlink", seconds=0.5, shared_energy=10.0))
        >>> downlink.record(quality=0.9)
        >>> downlink.note("The downlink took long.", when=downlink.elapsed > 0.1)
        >>> [cost.cause for cost in round_.costs], round_.now, downlink.path
        (['uplink', 'uplink', 'downlink'], 0.5, ('downlink',))
        >>> round_.exhaust()
    """

    index: int
    """The number of the round, counted from zero."""
    streams: Streams
    """The part's randomness in this round. `streams.generator("name")` gives a NumPy generator."""
    devices: Int[np.ndarray, " device"]
    """[device], the id behind each row of the updates. A device keeps its id throughout the run."""
    memory: Memory = field(default_factory=dict)
    """The arrays that the link returned as `Delivery.memory` in the round before. At first it is empty."""
    threads: int = 1
    """How many threads the part may use."""
    mask: Bool[Tensor, "#device param"] | None = None
    """What `link.sparsify` lets through, or None without it. It is [parameter] if all devices share it, and
    the updates then have only those columns. Otherwise it is [device, parameter].
    """
    state: State = field(default_factory=State, repr=False, compare=False)
    """The part's branch of the run's state. What it stores there is still there in later rounds."""
    _scope: Scope = field(default=None, repr=False, compare=False)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        scope = self._scope
        if scope is None or (scope.is_by_hand and self._is_another_round()):
            streams = self.streams
            object.__setattr__(self, "_scope", Scope(Log(self.index, streams), streams, streams))

    def _is_another_round(self) -> bool:
        """`dataclasses.replace` can make one."""
        return self.index != self._scope.log.index or not is_below(self.streams, self._scope.streams)

    def send(
        self,
        name: str,
        link: Any,
        updates: Float[Tensor, "device param"],
        weights: Float[Tensor, " device"],
        devices: Int[np.ndarray, " device"] | None = None,
        *,
        receiver: str | None = None,
        start: float | None = None,
        state: State | None = None,
    ) -> Delivery:
        """Call a link in a `scope` of its own, with its scheduling, sparsification and groups.

        The link gets its own noise, its own memory and the prefix `name/` for its metrics. Its costs are
        added to this round's.

        Args:
            name: As for `scope`. Each name can send once in a round, and keeps its memory for the next.
            link: An object with a method `aggregate`, such as `extend.Digital(...)`, or such a function.
            updates: [device, parameter], what the devices send.
            weights: [device], their weights in the sum. They must sum to one.
            devices: As for `scope`, with an id for each row.
            receiver: As for `scope`.
            start: As for `scope`.
            state: Where the link keeps its memory, in place of the branch `name`. Give the same branch of
                this round's `state` to groups between which devices move, so that their rows follow them.
        """
        devices = self._ids(devices)
        if updates.ndim != 2 or not updates.shape[:1] == weights.shape == devices.shape:
            raise ValueError(
                f'"{name}" needs updates [device, parameter], with a weight and a device for each row. '
                f"It got the shape {tuple(updates.shape)}, {len(weights)} weights and {len(devices)} devices."
            )
        # Some links divide by the weight of their senders and others do not, so they would disagree.
        if len(devices) and abs(float(weights.sum()) - 1) > 1e-3:
            raise ValueError(
                f'The weights of "{name}" sum to {float(weights.sum()):.4g}. Divide them by their sum, and '
                "multiply the update that is delivered by it."
            )
        link = _as_link(link)
        hardware = traits_of(link).hardware
        if hardware.keys_in_use and hardware != self._scope.log.hardware:
            raise ValueError(
                f'The link of "{name}" has a {hardware.keys_in_use[0]}, which acts on the whole round. Give '
                "it to the experiment's own link instead."
            )
        scope = self._child(name, receiver, None, start)
        branch = self.state.at(name) if state is None else state
        return call_link(link, updates, weights, devices, self, scope, branch)

    def scope(
        self,
        name: str,
        devices: Int[np.ndarray, " device"] | None = None,
        *,
        receiver: str | None = None,
        position: Sequence[float] | None = None,
        start: float | None = None,
    ) -> Round:
        """Return the round for a part within this one, with its own streams, state and prefix for metrics.

        Args:
            name: The same name gives the same streams and state again. Under "uplink", the part has this
                round's channel and noise, and its metrics get no prefix. That suits one link within another.
            devices: [device], the ids of its devices. By default, this round's.
            receiver: A name for another receiver, to which the fading is independent. Give one too where
                the ids stand for other senders, such as edge servers. By default the receiver is this
                round's, so a device sees the channel that `link.coherence` says.
            position: The receiver's [x, y, z] in metres, or [x, y] at the server's height. A `path_loss` with
                the devices' positions then leads there, and not to its `server`.
            start: For a part that runs beside others: when it begins, in seconds after this scope did. By
                default, it begins when all that came before has ended.
        """
        scope = self._child(name, receiver, position, start)
        devices = self._ids(devices)
        mask = _mask_for(self, devices)
        return Round(self.index, scope.streams, devices, {}, self.threads, mask, self.state.at(name), scope)

    def charge(self, cost: Cost) -> Cost:
        """Add a cost to the round, and return it with its devices and its start.

        `receive` charges its transmission itself. What follows in this scope begins when the cost has ended.

        Args:
            cost: The time and the energy of one activity.
        """
        scope = self._scope
        start = scope.now
        cost = placed(cost, start, self.devices)
        if scope.is_by_hand:
            return cost
        scope.add(cost, end=start + cost.duration)
        if cost.cause == UPLINK and cost.channel_uses:
            scope.end_transmission(self.streams)
        return cost

    def record(self, **metrics: Any) -> None:
        """Record metrics of this round, under the scope's prefix. Tensors are read once, as the round ends.

        Args:
            **metrics: Real numbers, texts or lists of them.
        """
        for name in metrics.keys() & TOTALS:
            raise ValueError(f"The metric {name} follows from the round's costs. Use round_.charge.")
        self._scope.record({name: checked_metric(name, value) for name, value in metrics.items()})

    def note(self, text: str, when: Any = True) -> None:
        """Tell the user what they should know to read the result. A run keeps each distinct note once.

        Args:
            text: The note.
            when: Whether it holds. A tensor is read once, as the round ends.
        """
        notes = self._scope.log.notes
        notes[text] = (when if is_tensor(when) else bool(when)) | notes.get(text, False)

    def exhaust(self) -> None:
        """End the run after this round with the status `exhausted`, as an empty battery does."""
        self._scope.log.is_exhausted = True

    @property
    def elapsed(self) -> float:
        """The seconds since this scope began, by all that was charged. It can serve as a `start`."""
        scope = self._scope
        return 0.0 if scope.begin is None else scope.now - scope.begin

    @property
    def now(self) -> float:
        """The seconds since the run began, by all that was charged."""
        return (self._scope.log.start or 0.0) + self._scope.now

    @property
    def costs(self) -> tuple[Cost, ...]:
        """What has been charged in this scope so far, and in those within it."""
        return tuple(self._scope.costs)

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes of the whole round so far, with those of the steps."""
        return tuple(text for text, holds in self._scope.log.notes.items() if holds)

    @property
    def path(self) -> tuple[str, ...]:
        """The names that lead to this scope, without "uplink". They are the prefix of its metrics."""
        return self._scope.path

    @property
    def transmission(self) -> Transmission:
        """Who sends next, when, and from which random numbers. The radio draws the channel from it."""
        return self._scope.transmission(self.streams, self.devices, self._scope.receiver)

    def _child(self, name: str, receiver: str | None, position: Any, start: float | None) -> Scope:
        if not isinstance(name, str) or name in ("", _MEMORY):
            raise ValueError(f'A scope needs a name, such as "cell-0". It cannot be {name!r}.')
        if start is not None and not start >= 0:
            raise ValueError(f"start = {start!r} must be the seconds into this scope, from zero on.")
        if position is not None and np.shape(position) not in ((2,), (3,)):
            raise ValueError(f"position = {position!r} must be [x, y, z] in metres, or [x, y].")
        place = None if position is None else tuple(map(float, position))
        return self._scope.child(name, self.streams, receiver, place, start)

    def _ids(self, devices: Any) -> np.ndarray:
        if devices is None or devices is self.devices:
            return self.devices
        return checked_ids(devices)


def call_link(
    link: Any,
    updates: Tensor,
    weights: Tensor,
    devices: np.ndarray,
    caller: Round,
    scope: Scope,
    state: State,
) -> Delivery:
    """Do what `Round.send` does, for arguments that are checked."""
    log = scope.log
    if scope.names in log.sent:
        raise ValueError(
            f'"{scope.names[-1]}" has sent in this round already. Give each transmission its own name.'
        )
    log.sent.add(scope.names)
    traits = traits_of(link)
    if traits.radio:
        log.round_time = max(log.round_time, traits.radio.settings.round_time or 0)
        link = _fitted(link, scope)
        traits = traits_of(link)
    scope.applied = traits.outer

    mask = _mask_for(caller, devices, updates.shape[1])
    memory = state.at(_MEMORY).data
    round_ = Round(caller.index, scope.streams, devices, memory, caller.threads, mask, state, scope)
    # Before the call, since a link may change the updates in place.
    error_free = traits.error_free(updates, in_type_of(updates, weights))
    senders = senders_of(round_)
    delivery = chain(link, traits, state, senders).aggregate(updates, weights, round_)
    replace_entries(state.at(_MEMORY), delivery.memory)

    metrics = DeviceMetrics.of(delivery.metrics).unread
    # A scheme knows nothing of the error from the links and the code around it.
    if any(senders.around) or any(cost.radio or "snr_db" not in metrics for cost in scope.costs):
        metrics |= error_metrics(delivery.update, error_free)
    scope.record(metrics | totals(scope.costs) if scope.path else metrics)
    for note in delivery.notes:
        round_.note(note)
    charged = DeviceMetrics(metrics, tuple(scope.costs))
    return Delivery(delivery.update, delivery.arrived, charged, {}, delivery.notes, delivery.rows, error_free)


def call_uplink(
    link: Any,
    updates: Tensor,
    weights: Tensor,
    devices: np.ndarray,
    caller: Round,
    senders: Senders | None = None,
) -> Delivery:
    """Call the experiment's link. Its weights are not read, since that would make a GPU wait."""
    scope = caller._child(UPLINK, None, None, None)
    scope.log.hardware = traits_of(link).hardware
    scope.senders = senders
    return call_link(link, updates, weights, devices, caller, scope, caller.state.at(UPLINK))


def senders_of(round_: Round) -> Senders:
    return round_._scope.senders or Senders()


def fitted(link: Any, round_: Round) -> Any:
    """Return a radio link as the round's receiver has it."""
    return _fitted(link, round_._scope)


def _fitted(link: Any, scope: Scope) -> Any:
    """A radio within a link was not planned, but must scale a channel file as the experiment's own does."""
    if population := scope.log.population:
        link = for_devices(link, population)
    return for_receiver(link, scope.receiver.position, scope.streams.seed)


def _mask_for(caller: Round, devices: np.ndarray, columns: int | None = None) -> Tensor | None:
    """A round's mask holds for a part within it that has some of its devices, and the same columns."""
    mask = caller.mask
    if mask is None:
        return None
    if mask.ndim == 1 and columns in (None, mask.sum()):
        return mask
    rows = {device: row for row, device in enumerate(caller.devices.tolist())}
    if mask.ndim == 2 and columns in (None, mask.shape[1]) and rows.keys() >= set(devices.tolist()):
        return mask[[rows[device] for device in devices.tolist()]]
    caller.note(_MASK_IS_LOST)
    return None


def rows_before(round_: Round, table: str, default: Any) -> tuple[Any, bool]:
    """Return the devices' rows as they were before this transmission, and whether none has asked before."""
    scope = round_._scope
    key = scope.names, table, round_.transmission.streams, round_.devices.tobytes()
    is_first = key not in scope.log.before
    if is_first:
        scope.log.before[key] = round_.state.table(table).read(round_.devices, default)
    return scope.log.before[key].copy(), is_first


def count(round_: Round, name: str, amount: float) -> None:
    """Add to a metric that each transmission of a scope contributes to."""
    scope = round_._scope
    scope.record({name: amount + scope.log.metrics.get(scope.full_name(name), 0)})


def checked_ids(devices: Any) -> Int[np.ndarray, " device"]:
    ids = on_host(devices)
    listed = ids.tolist()
    is_list = ids.ndim == 1 and (ids.dtype.kind in "iu" or not listed)
    if not (is_list and min(listed, default=0) >= 0 and len(set(listed)) == len(listed)):
        raise ValueError(
            f"The devices must be distinct ids, such as round_.devices[:2], and not {devices!r}."
        )
    return ids.astype(int)


def _as_link(link: Any) -> Any:
    # A class has its instances' methods, and is callable too.
    if not isinstance(link, type):
        if hasattr(link, "aggregate"):
            return link
        if callable(link):
            return SimpleNamespace(aggregate=link)
        if hasattr(link, "plan"):
            raise ValueError(
                "A link that needs a design first, as the swarm does, can only be the experiment's own."
            )
    raise ValueError(
        'round_.send needs a link that is built, such as extend.Digital(max_power="0 dBm"), or a function '
        f"(updates, weights, round_). It got {link!r:.80}."
    )


def require_sent(link: Any, round_: Round) -> None:
    """A link whose `aggregate` is called directly would silently send everything, and be undisturbed."""
    traits = traits_of(link)
    is_skipped = any(own is not None and own not in round_._scope.applied for own in traits.outer)
    if is_skipped or (traits.radio and traits.radio.settings.interferers):
        raise ValueError(
            "scheduling, sparsify, groups and interferers take effect before a link's aggregate is called. "
            "Call a link that has them with round_.send(name, link, updates, weights)."
        )
