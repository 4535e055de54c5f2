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
from airfed.links.base import Traits
from airfed.links.delivery import Delivery, weighted_sum
from airfed.links.pooling import mean_of_arrived, pool_metrics, record_error_of_mean
from airfed.links.round import Round
from airfed.networks.facts import NetworkFacts, own_methods, require_undesigned_link
from airfed.networks.fleet import Ids
from airfed.networks.parts import Parts

if TYPE_CHECKING:
    from torch import Tensor


class Buffered(Component):
    """Devices train at their own pace, and the server steps after every `size` updates (FedBuff).

    Each device starts from the newest version of the model, and takes the time of `link.processor`. A round
    is one step of the server. After arXiv 2106.06639.
    """

    kind: Literal["buffered"] = "buffered"
    size: Count
    """The uploads K after which the server steps. One whose packet is lost counts too."""
    staleness: NonNegative = 0.5
    """An update that is τ versions old is scaled by (1 + τ) to minus this power. The default is our
    assumption."""
    waits: StrictBool | None = None
    """Whether finished devices wait until K are, send together and start from the next version. Otherwise
    each sends alone and starts again at once. If not given, they wait where the receiver has only a sum, as
    on an analog link, where the algorithm has an `update` of its own, under a robust aggregator, and where K
    is all devices."""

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
        devices, delivery = buffer[0] if self.waits else _of_single_updates(buffer, parts, round_)
        return parts.step(model, delivery, devices, round_)

    def plan(self, facts: NetworkFacts) -> Self:
        link = require_undesigned_link(facts)
        at_work = facts.training.count_participants(facts.devices)
        if self.size > at_work:
            raise SettingError(
                "network.size",
                f"= {self.size:,} is more than the {at_work:,} devices that take part. Lower it.",
            )
        facts.refuse("link.deadline", "link.round_time", reason="its server steps when the buffer is full")
        facts.refuse("link.scheduling", reason="the devices that are done first send")
        facts.refuse("link.battery", reason="a battery is checked for each round, and a job spans several")
        if facts.training.algorithm.needs_fresh_messages:
            raise SettingError(
                "training.algorithm",
                "keeps the mean of the devices' state at the server, which stale and scaled messages would "
                'falsify. Use "fedavg", with training.proximal or training.server if you like.',
            )
        if link.sets_clocks and link.hardware.processor:
            raise SettingError(
                "link.allocation",
                'would choose clocks for work that is done by then. Use "shortest-round" or "equal".',
            )
        if self.staleness and link.error_free is not weighted_sum:
            raise SettingError("network.staleness", "must be 0, since this link's vote ignores a scale.")
        if self.staleness and facts.privacy:
            raise SettingError(
                "network.staleness", "must be 0 under privacy, whose clip would undo the scale."
            )
        planned = self.model_copy(update={"waits": self._waits(link, facts, at_work)})
        if facts.attack and facts.attack.sees_others and not planned.waits:
            raise SettingError("network.waits", "must be true, or the attackers see no honest update.")
        planned._at_work = at_work
        return planned

    def _waits(self, link: Traits, facts: NetworkFacts, at_work: int) -> bool:
        if not link.keeps_rows:
            need = "signals add up only if they are sent together"
        elif own_methods(facts.training.algorithm, "update"):
            need = "this algorithm's `update` takes one upload of all K devices"
        elif facts.training.robust_aggregator:
            need = "training.aggregator takes one upload of all K devices"
        else:
            return self.size == at_work if self.waits is None else self.waits
        if self.waits is False:
            raise SettingError("network.waits", f"must be true, since {need}.")
        return True


def _slot(round_: Round, number: int) -> Round:
    """All slots lead to one receiver, so what the link keeps for a device follows it."""
    return replace(round_.scope(f"upload-{number}"), state=round_.state)


def _of_single_updates(
    buffer: list[tuple[Ids, Delivery]], parts: Parts, round_: Round
) -> tuple[Ids, Delivery]:
    """Return them as one delivery. A fast device may be in the buffer more than once."""
    senders, deliveries = zip(*buffer, strict=True)
    samples = parts.samples[np.array(senders)]
    record_error_of_mean(deliveries, list(samples), round_)
    arrived = [devices[delivery.arrived] for devices, delivery in buffer]
    devices = np.unique(senders)
    return devices, Delivery(
        mean_of_arrived(deliveries, list(samples)), np.isin(devices, np.concatenate(arrived))
    )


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
        if not len(state["devices"]):
            idle = self.parts.participants(slot)
        elif (wanted := at_work - len(state["devices"])) < len(idle):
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
