"""Scheduling and sparsification around any link, which then meets fewer rows or columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from airfed.core.streams import Streams
from airfed.kernels.arrays import on_host
from airfed.kernels.devices import upload
from airfed.links.base import Delivery, Link, Round
from airfed.links.beam_scheduling import ByBeam
from airfed.links.error_feedback import ErrorFeedback
from airfed.links.finding import gains_at_start, prospect_at_start, stay_silent
from airfed.links.ledger import Ledger, table_by_id
from airfed.links.radio import InTurns, RadioLink, slots_in_a_round
from airfed.links.scheduling import Contenders, Everyone, schedule_checked
from airfed.links.settings import link_settings
from airfed.links.sparsifiers import OWN_MASKS_DO_NOT_ADD_UP, Dense, select_checked
from airfed.plugins.plugin import unwrap

if TYPE_CHECKING:
    from torch import Tensor

Send = Callable[[Link, "Tensor", "Tensor", Round], Delivery]

_NEVER = np.array(-1)
_NOBODY = "In some rounds link.scheduling or link.sparsify left nothing to send."
_COLUMNS_CHANGE = (
    "Under link.sparsify, the columns of the updates stand for other parameters in each round. If the "
    "link's memory has a value for each parameter, it must place them by round_.mask."
)


def narrowed(
    send: Send, link: Link, updates: Tensor, weights: Tensor, round_: Round, ledger: Ledger
) -> Delivery:
    ledger.is_narrowed = True
    if isinstance(link_settings(link).scheduling, Everyone):
        return _sparsified(send, link, updates, weights, round_, ledger)
    chosen = _schedule(link, updates, weights, round_, ledger)
    if not chosen.any():
        return _silence(link, updates, round_, updates.shape[1])
    rows = upload(np.flatnonzero(chosen), updates.device)
    shares = weights[rows] / weights[rows].sum()
    own_round = replace(round_, devices=round_.devices[chosen])
    delivery = _sparsified(send, link, updates[rows], shares, own_round, ledger)
    arrived = chosen.copy()
    arrived[chosen] = on_host(delivery.arrived)
    return replace(delivery, arrived=arrived)


def _schedule(
    link: Link, updates: Tensor, weights: Tensor, round_: Round, ledger: Ledger
) -> Bool[np.ndarray, " device"]:
    radio = unwrap(link)
    devices = round_.devices
    seed = round_.streams.seed
    has_radio = isinstance(radio, RadioLink)

    def find_gains() -> np.ndarray:
        return gains_at_start(radio, round_, updates.shape[1]) if has_radio else np.ones(len(devices))

    contenders = Contenders(
        index=round_.index,
        devices=devices.copy(),
        weights=on_host(weights).copy(),
        ages=round_.index - ledger.read_rows("last chosen", devices, _NEVER),
        distances=radio.path_loss.distances_of(devices, seed) if has_radio and radio.path_loss else None,
        streams=Streams(seed).at("scheduling", round_.index),
        _updates=updates,
        _find_gains=find_gains,
    )
    scheduler = link_settings(link).scheduling
    if isinstance(scheduler, ByBeam):
        ledger.aim = scheduler.aim(
            prospect_at_start(radio, round_, updates.shape[1]), contenders.weights.astype(float)
        )
        ledger.metrics |= ledger.aim.metrics
        chosen = ledger.aim.chosen
    else:
        chosen = schedule_checked(scheduler, contenders)
    if chosen.any():
        ledger.write_rows("last chosen", devices[chosen], _NEVER, round_.index)
    ledger.metrics["scheduled"] = devices[chosen].tolist()
    return chosen


def _sparsified(
    send: Send, link: Link, updates: Tensor, weights: Tensor, round_: Round, ledger: Ledger
) -> Delivery:
    sparsifier = link_settings(link).sparsify
    if isinstance(sparsifier, Dense):
        return send(link, updates, weights, round_)
    kept = table_by_id(ledger.read("sparsify").get("kept"), updates, round_.devices, updates.shape[1])
    rows = upload(round_.devices, updates.device)
    owed = updates + kept[rows]
    mask = select_checked(sparsifier, owed, Streams(round_.streams.seed).at("sparsify", round_.index))
    kept[rows] = owed * ~mask
    ledger.write("sparsify", {"kept": kept})

    inner = unwrap(link)
    round_ = replace(round_, mask=mask)
    if mask.ndim == 2:
        if isinstance(inner, RadioLink) and not isinstance(inner, InTurns):
            raise ValueError(f"link.sparsify {OWN_MASKS_DO_NOT_ADD_UP}")
        return send(link, owed * mask, weights, round_)
    if not mask.any():
        return _silence(link, updates, round_, parameters=1)
    delivery = send(link, owed[:, mask], weights, round_)
    if delivery.memory and not isinstance(inner, ErrorFeedback):
        delivery = replace(delivery, notes=(*delivery.notes, _COLUMNS_CHANGE))
    return replace(delivery, update=updates.new_zeros(len(mask)).masked_scatter_(mask, delivery.update))


def _silence(link: Link, updates: Tensor, round_: Round, parameters: int) -> Delivery:
    """The band is held for so many parameters all the same, so a channel in time moves on."""
    radio = unwrap(link)
    metrics = {}
    if isinstance(radio, RadioLink):
        metrics = stay_silent(radio, round_, slots_in_a_round(radio, parameters))
    nobody = np.zeros(len(updates), bool)
    return Delivery(updates.new_zeros(updates.shape[1]), nobody, metrics, round_.memory, (_NOBODY,))
