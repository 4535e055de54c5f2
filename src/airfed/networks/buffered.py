"""Asynchronous rounds with a buffer: FedBuff (arXiv 2106.06639).

Here the mean goes by the devices' samples, and all uploads share one band.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import PrivateAttr, StrictBool

from airfed.core.component import Component, Count, NonNegative
from airfed.core.errors import SettingError
from airfed.kernels.devices import upload
from airfed.links.delivery import Delivery
from airfed.links.pooling import pool_metrics
from airfed.links.round import Round
from airfed.networks.facts import NetworkFacts, link_of_any_receiver, own_methods
from airfed.networks.parts import Parts

if TYPE_CHECKING:
    from torch import Tensor

Ids = Int[np.ndarray, " device"]


class Buffered(Component):
    """Devices train at their own pace, and the server steps after every `size` updates (FedBuff).

    Each device starts from the newest version of the model, and takes the time of `link.processor`. A round
    is one step of the server. After arXiv 2106.06639.
    """

    kind: Literal["buffered"] = "buffered"
    size: Count
    """The uploads K after which the server steps. One whose packet is lost counts too."""
    staleness: NonNegative = 0.5
    """The exponent a. An update that is τ versions old is scaled by (1 + τ)^-a. The default is our assumption."""
    waits: StrictBool | None = None
    """Whether finished devices wait until K are, send together and start from the next version. Otherwise
    each sends alone and starts again at once. If not given, they wait where the receiver has only a sum, as
    on an analog link, and where K is all devices, which gives the synchronous run."""

    _at_work: int = PrivateAttr(0)

    def advance(self, parts: Parts, model: Float[Tensor, " param"], round_: Round) -> Float[Tensor, " param"]:
        queue = _Queue(parts, round_, parts.broadcast(model, round_.devices, round_))
        buffer, ages = [], []
        slots = [round_] if self.waits else [_slot(round_, number) for number in range(self.size)]
        for slot in slots:
            queue.start_idle_devices(self._at_work, slot)
            devices, received, staleness = queue.take_first_done(self.size // len(slots))
            messages = parts.train(received, devices, slot)
            scales = upload((1.0 + staleness) ** -self.staleness, messages.device).to(messages)
            buffer.append((devices, parts.upload(scales[:, None] * messages, devices, slot)))
            ages += staleness.tolist()

        pool_metrics(round_, slots)
        round_.record(staleness=float(np.mean(ages)), max_staleness=max(ages))
        devices, delivery = buffer[0] if self.waits else _mean_of_single_updates(buffer, parts.samples)
        return parts.step(model, delivery, devices, round_)

    def plan(self, facts: NetworkFacts) -> Self:
        link = link_of_any_receiver(facts)
        at_work = facts.training.count_participants(facts.devices)
        if self.size > at_work:
            raise SettingError(
                "network.size",
                f"= {self.size:,} is more than the {at_work:,} devices that take part. Lower it.",
            )
        facts.refuse("link.deadline", "link.round_time", reason="its server steps when the buffer is full")
        facts.refuse("link.scheduling", reason="the devices that are done first send")
        facts.refuse("link.battery", reason="a battery is checked for each round, and a job spans several")
        algorithm = facts.training.algorithm
        if algorithm.needs_fresh_messages:
            raise SettingError(
                "training.algorithm",
                "keeps the mean of the devices' state at the server, which stale and scaled messages would "
                'falsify. Use "fedavg", with training.proximal or training.server if you like.',
            )
        has_receivers_half = bool(own_methods(algorithm, "update"))
        waits = self.waits
        if waits is None:
            waits = not link.keeps_rows or self.size == at_work
        if not (waits or link.keeps_rows):
            raise SettingError(
                "network.waits", "must be true, since signals add up only if they are sent together."
            )
        if has_receivers_half and not waits:
            raise SettingError(
                "network.waits",
                "must be true, since this algorithm's `update` takes one upload of all K devices.",
            )
        planned = self.model_copy(update={"waits": waits})
        planned._at_work = at_work
        return planned


def _slot(round_: Round, number: int) -> Round:
    """All slots lead to one receiver, so what the link keeps for a device follows it."""
    return replace(round_.scope(f"upload-{number}"), state=round_.state)


def _mean_of_single_updates(buffer: list[tuple[Ids, Delivery]], samples: np.ndarray) -> tuple[Ids, Delivery]:
    """A fast device may be in the buffer more than once."""
    senders = np.concatenate([devices for devices, _ in buffer])
    counts = samples[senders] * np.concatenate([delivery.arrived for _, delivery in buffer])
    shares = (counts / max(counts.sum(), 1)).tolist()
    terms = [share * delivery.update for share, (_, delivery) in zip(shares, buffer, strict=True)]
    devices = np.unique(senders)
    return devices, Delivery(sum(terms[1:], terms[0]), np.isin(devices, senders[counts > 0]))


@dataclass
class _Queue:
    """The devices at work, in the order in which they began. None is trained before its update is used."""

    parts: Parts
    round_: Round
    newest: Float[Tensor, "device value"]
    """This round's version, as each of all devices has heard it."""

    def __post_init__(self) -> None:
        self._state = self.round_.state.at("queue")
        for name in ("devices", "versions", "ends"):
            self._state.setdefault(name, np.zeros(0, int))

    def start_idle_devices(self, at_work: int, slot: Round) -> None:
        state = self._state
        idle = np.setdiff1d(self.round_.devices, state["devices"])
        if (wanted := at_work - len(state["devices"])) < len(idle):
            idle = np.sort(slot.streams.generator("participants").choice(idle, wanted, replace=False))
        state.table("starts").write(idle, self.newest[upload(idle, self.newest.device)])
        state["devices"] = np.r_[state["devices"], idle]
        state["versions"] = np.r_[state["versions"], np.full(len(idle), self.round_.index)]
        state["ends"] = np.r_[state["ends"], self.parts.begin(idle, slot)]

    def take_first_done(self, count: int) -> tuple[Ids, Tensor, Int[np.ndarray, " device"]]:
        """Return their ids, what they started from, and how many versions ago."""
        state = self._state
        first = state["ends"].argsort(kind="stable")[:count]
        first = first[state["devices"][first].argsort()]
        devices, versions = state["devices"][first], state["versions"][first]
        for name in ("devices", "versions", "ends"):
            state[name] = np.delete(state[name], first)
        return devices, state.table("starts").read(devices, self.newest[0]), self.round_.index - versions
