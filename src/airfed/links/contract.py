"""Holding the user's own link to what the loop, the store and the report rely on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from airfed.core.streams import Streams
from airfed.kernels.arrays import on_host
from airfed.links import accounts
from airfed.links.base import Delivery, Link, OwnAggregate, Purpose, Round
from airfed.links.ledger import Ledger, links_own
from airfed.links.narrowing import narrowed
from airfed.links.radio import BUDGET_SLACK, OVER_BUDGET, RadioLink, analog_uses, round_budget
from airfed.links.readings import DeferredRound, Unread
from airfed.links.settings import sends_everything
from airfed.links.swarm import Flight
from airfed.plugins.plugin import Plugin, unwrap

if TYPE_CHECKING:
    from torch import Tensor

_RESERVED = {"round", "seconds", "train_loss", "test_accuracy", "test_loss", "loss", "loss_gap"}
_RESERVED |= {"run", "series", "seed", "status"}
_ONE_NUMBER = {"channel_uses", "time_s", "energy_j", "snr_db", "aggregation_error", "arrivals"}
"""Metrics that the report adds up or plots."""


class _SchemeStreams(Streams):
    """A scheme that draws a "noise" of its own must not get the receiver's."""

    def at(self, *parts: str | int) -> Streams:
        is_reserved = parts and parts[0] in get_args(Purpose)
        return super().at("scheme", *parts) if is_reserved else super().at(*parts)


def carry(link: Link, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
    """Aggregate over a link, with its scheduling and sparsification. The memory holds the ledger too."""
    ledger = Ledger.within(round_.memory)
    round_ = replace(round_, memory=links_own(round_.memory), ledger=ledger)
    if sends_everything(link):
        delivery = _send(link, updates, weights, round_)
    else:
        delivery = narrowed(_send, link, updates, weights, round_, ledger)
    if _lacks_whole_error(link, ledger):
        delivery = accounts.with_error(delivery, _error_free(unwrap(link), updates, weights), round_)
    if not (ledger.kept or ledger.metrics):
        return delivery
    return replace(
        delivery, metrics={**ledger.metrics, **delivery.metrics}, memory={**delivery.memory, **ledger.kept}
    )


def _lacks_whole_error(link: Link, ledger: Ledger) -> bool:
    """A scheme knows nothing of the error from a scheduler, a sparsifier or the user's code around it."""
    if isinstance(link, RadioLink):
        return ledger.is_narrowed
    has_transmitted = ledger.now is not None
    return has_transmitted or isinstance(unwrap(link), RadioLink | Flight)


def _error_free(link: Link, updates: Tensor, weights: Tensor) -> Tensor:
    # By its class, since asking an object is slow.
    if issubclass(type(link), OwnAggregate):
        return link.error_free(updates, weights.to(updates.dtype))  # type: ignore[attr-defined]
    return accounts.weighted_sum(updates, weights)


def _send(link: Link, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
    """The user's own link may return just the update, and is held to the contract."""
    if not isinstance(link, Plugin):
        return link.aggregate(updates, weights, round_)
    weights = weights.to(updates.dtype)
    if isinstance(link.target, RadioLink):
        return _over_radio(link, updates, weights, round_)
    return _checked(link.aggregate(updates, weights, round_), updates)


def carry_unread(link: Link, updates: Tensor, weights: Tensor, round_: Round) -> Unread:
    """As `carry`, but a built-in link leaves its numbers for the caller to read."""
    if not isinstance(link, Plugin):
        round_ = DeferredRound(**vars(round_))
    delivery = carry(link, updates, weights, round_)
    return delivery if isinstance(delivery, Unread) else Unread(**vars(delivery))


def _over_radio(link: Plugin, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
    """Give a scheme randomness of its own, and note where it spends more than its baselines may."""
    streams = _SchemeStreams(round_.streams.seed, round_.streams.address)
    delivery = _checked(link.aggregate(updates, weights, replace(round_, streams=streams)), updates)
    devices, parameters = updates.shape
    metrics: Mapping[str, Any] = delivery.metrics
    # A scheme may take more symbols than one pass over the parameters does.
    data_uses = metrics.get("channel_uses", 0) - metrics.get("pilot_uses", 0)
    budget = devices * round_budget(link.target, max(analog_uses(link.target, parameters), data_uses))
    if metrics.get("energy_j", 0) > BUDGET_SLACK * budget:
        return replace(delivery, notes=(*delivery.notes, OVER_BUDGET))
    return delivery


def _checked(given: Any, updates: Tensor) -> Delivery:
    import torch

    delivery = given if isinstance(given, Delivery) else Delivery(given, np.ones(len(updates), bool))
    update = torch.as_tensor(delivery.update)
    arrived = on_host(delivery.arrived)
    if update.shape != updates.shape[1:] or arrived.shape != updates.shape[:1] or arrived.dtype != bool:
        raise ValueError(
            f"A link must return an update of shape {tuple(updates.shape[1:])}, and a boolean for each of "
            f"the {len(updates)} devices as `arrived`. These have the shapes {tuple(update.shape)} and "
            f"{arrived.shape}."
        )
    return Delivery(
        update.to(updates).detach(),
        arrived,
        _checked_metrics(delivery.metrics),
        _checked_memory(delivery.memory),
        _as_notes(delivery.notes),
    )


def _checked_metrics(given: Mapping[str, Any]) -> dict[str, Any]:
    metrics = {}
    for key, value in given.items():
        name = str(key)
        if name in _RESERVED:
            raise ValueError(f"A link's metrics cannot be named {name}.")
        metrics[name] = on_host(value).tolist()
        if not _is_storable(metrics[name]):
            raise ValueError(f"The metric {name} must be a real number, a text or a list of them: {value!r}.")
        if name in _ONE_NUMBER and not isinstance(metrics[name], int | float):
            raise ValueError(f"The metric {name} must be one number for all devices.")
    return metrics


def _is_storable(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str | int) and _is_storable(entry) for key, entry in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_storable, value))
    return value is None or isinstance(value, str | int | float)


def _as_notes(given: Any) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def _checked_memory(given: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
    """As a checkpoint gives it back, or a resumed run would meet another memory than a fresh one."""
    memory = {_plain_key(key): on_host(value) for key, value in given.items()}
    for key, array in memory.items():
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise ValueError(f"A link's memory must be arrays of real numbers, which {key!r} is not.")
    return memory


def _plain_key(key: object) -> object:
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    if isinstance(key, str):
        return str(key)
    if isinstance(key, int | np.integer):
        return int(key)
    raise ValueError(f"A link's memory must be named by texts or whole numbers, which {key!r} is not.")
