"""Robust aggregation as links around a link: on its single updates, or on the sums of random groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from airfed.core.streams import Streams
from airfed.kernels.devices import upload
from airfed.links.attacks import attackers_in
from airfed.links.base import Aggregator, Link
from airfed.links.delivery import Delivery, DeviceMetrics, Memory, in_type_of, rows_of, weighted_sum
from airfed.links.pooling import pool_metrics

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round

_TOO_FEW = (
    "In some rounds training.aggregator had fewer than the {} updates or groups that it needs to withstand "
    "its attackers."
)
_FEWER_GROUPS = "In some rounds fewer devices than link.groups sent to a receiver, so each was a group."


@dataclass(frozen=True)
class Aggregated:
    """The aggregator makes the update from the rows that arrive."""

    link: Link
    aggregator: Aggregator

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        delivery = self.link.aggregate(updates, weights, round_)
        if not delivery.arrived.any():
            return delivery
        if delivery.rows is None:
            raise ValueError("The link declares keeps_rows, but its delivery has no `rows`.")
        shares = rows_of(weights, delivery.arrived)
        return replace(delivery, update=_combined(delivery.rows, shares, self.aggregator, round_))


@dataclass(frozen=True)
class InGroups:
    """Random groups send one after another, and the aggregator takes their means; after Sifaou and Li."""

    link: Link
    count: int
    aggregator: Aggregator | None

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        import torch

        if self.count == 1 or not updates.numel():
            _note_too_few(1, self.aggregator, round_)
            return self.link.aggregate(updates, weights, round_)
        round_.note(_FEWER_GROUPS, when=len(updates) < self.count)
        groups = self._drawn(round_)
        arrived = np.empty(len(updates), bool)
        memory = round_.memory
        scopes, means, shares = [], [], []
        for number, members in enumerate(groups):
            rows = upload(members, updates.device)
            scope = _scope_of_group(round_, number, members, memory)
            delivery = self.link.aggregate(updates[rows], weights[rows] / weights[rows].sum(), scope)
            scope._scope.record(DeviceMetrics.of(delivery.metrics).unread)
            scopes.append(scope)
            arrived[members], memory = delivery.arrived, delivery.memory
            for note in delivery.notes:
                round_.note(note)
            if delivery.arrived.any():
                means.append(delivery.update)
                shares.append(weights[rows] @ upload(delivery.arrived, rows.device).to(weights))

        pool_metrics(round_, scopes)
        if round_._scope.forgery:
            round_.record(spoiled_groups=sum(attackers_in(scope) is not None for scope in scopes))
        update = updates.new_zeros(updates.shape[1])
        if means:
            update = _combined(torch.stack(means), torch.stack(shares), self.aggregator, round_)
        return Delivery(update, arrived, memory=memory)

    def _drawn(self, round_: Round) -> list[Int[np.ndarray, " member"]]:
        """Return each group's rows. Their sizes differ by one at most, and none is empty."""
        devices = round_.devices
        generator = Streams(round_.streams.seed).generator("groups", round_.index, *round_.path)
        order = generator.random(devices.max() + 1)[devices].argsort()
        return [np.sort(rows) for rows in np.array_split(order, min(self.count, len(devices)))]


def _scope_of_group(round_: Round, number: int, members: np.ndarray, memory: Memory) -> Round:
    """Devices change groups, so all groups share the link's state."""
    scope = round_.scope(f"group-{number}", round_.devices[members])
    scope._scope.applied = round_._scope.applied
    return replace(scope, state=round_.state, memory=memory)


def _combined(
    rows: Float[Tensor, "row param"], shares: Tensor, aggregator: Aggregator | None, round_: Round
) -> Float[Tensor, " param"]:
    weights = in_type_of(rows, shares / shares.sum())
    if aggregator is None:
        return weighted_sum(rows, weights)
    _note_too_few(len(rows), aggregator, round_)
    return aggregator.combine(rows, weights)


def _note_too_few(rows: int, aggregator: Aggregator | None, round_: Round) -> None:
    if aggregator and rows < aggregator.fewest_rows:
        round_.note(_TOO_FEW.format(aggregator.fewest_rows))
