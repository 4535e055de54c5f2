"""Scheduling, as a link around a link that then gets only the chosen devices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Int

from airfed.core.streams import Streams
from airfed.kernels.arrays import on_host
from airfed.kernels.devices import upload
from airfed.links.base import Link
from airfed.links.contract import Checked
from airfed.links.delivery import Delivery, DeviceMetrics
from airfed.radio.beamforming.settings import Aim
from airfed.radio.radio import Radio

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round
    from airfed.links.schedulers import ByBeam, Scheduler

LAST_SCHEDULED = "last-scheduled"
_NEVER = -1
_NOBODY = "In some rounds link.scheduling left nothing to send."


@dataclass(frozen=True)
class Contenders:
    """The devices that have trained in a round, as a scheduler sees them.

    A scheduler returns a boolean for each, True for those that send. What it learns here costs no airtime.

    Example:
        >>> from airfed import testing
        >>> def two_largest(contenders):
        ...     return contenders.best(contenders.norms, 2)
        >>> testing.check_link({"kind": "ideal", "scheduling": two_largest})
    """

    index: int
    """The number of the round, counted from zero."""
    devices: Int[np.ndarray, " device"]
    """[device], the ids, which stay the same throughout the run."""
    weights: Float[np.ndarray, " device"]
    """[device], each one's share of the contenders' data. They sum to one."""
    ages: Int[np.ndarray, " device"]
    """[device], the rounds since each was last chosen, or since the run began. The least is one."""
    distances: Float[np.ndarray, " device"] | None
    """[device], to the server in metres. It is None unless the link's path loss has distances or positions.
    """
    streams: Streams
    """The scheduler's own randomness in this round. `streams.generator()` gives a NumPy generator."""
    _updates: Tensor = field(repr=False)
    _find_gains: Callable[[], np.ndarray] = field(repr=False)

    @functools.cached_property
    def norms(self) -> Float[np.ndarray, " device"]:
        """[device], the Euclidean norm ‖Δ‖ of each update."""
        return on_host(self._updates.norm(dim=1))

    @functools.cached_property
    def gains(self) -> Float[np.ndarray, " device"]:
        """[device], each one's power gain, as a ratio. It is one on a link without a radio.

        It is the path gain, times the best port's mean known power |ĥ|² as the round begins. Fading that is
        drawn anew in each symbol does not count.
        """
        return self._find_gains()

    def best(self, scores: Float[np.ndarray, " device"], count: int) -> Bool[np.ndarray, " device"]:
        """Return booleans [device] that mark the highest scores. Of equal ones, the lower id wins.

        Args:
            scores: [device], a number for each contender.
            count: How many to mark. If there are fewer contenders, all are marked.
        """
        ranking = np.lexsort((self.devices, -np.asarray(scores, float)))
        return np.isin(np.arange(len(ranking)), ranking[:count])


@dataclass(frozen=True)
class Scheduled:
    link: Link
    scheduler: Scheduler
    radio: Radio | None

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        devices = round_.devices
        if not len(devices):
            return self.link.aggregate(updates, weights, round_)
        seed = round_.streams.seed
        path_loss = self.radio.settings.path_loss if self.radio else None
        last_chosen = round_.state.table(LAST_SCHEDULED)
        contenders = Contenders(
            index=round_.index,
            devices=devices.copy(),
            weights=on_host(weights).copy(),
            ages=round_.index - last_chosen.read(devices, _NEVER),
            distances=path_loss.distances_of(devices, seed) if path_loss else None,
            streams=Streams(seed).at("scheduling", round_.index, *round_.path),
            _updates=updates,
            _find_gains=lambda: self._gains(round_, updates.shape[1]),
        )
        chosen = self.scheduler.choose(contenders)
        round_.note(_NOBODY, when=not chosen.any())
        last_chosen.write(devices[chosen], np.full(np.count_nonzero(chosen), round_.index))
        return send_chosen(self.link, chosen, updates, weights, round_)

    def _gains(self, round_: Round, slots: int) -> Float[np.ndarray, " device"]:
        if self.radio is None:
            return np.ones(len(round_.devices))
        return self.radio.gains_at_start(round_.transmission, slots)


@dataclass(frozen=True)
class BeamScheduled:
    """The devices are chosen together with a beam. The server keeps to it, or the choice would not hold."""

    link_for: Callable[[Aim], Link]
    scheduler: ByBeam
    radio: Radio

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        if not len(updates):
            return Checked(None, self.radio).aggregate(updates, weights, round_)
        snapshot = self.radio.snapshot(round_.transmission, updates.shape[1])
        choice = self.scheduler.choose_with_beam(snapshot, on_host(weights).astype(float))
        chosen = choice.chosen
        round_.record(**choice.metrics)
        round_.note(_NOBODY, when=not chosen.any())
        link = self.link_for(Aim(round_.devices[chosen], choice.weights[chosen], choice.beam))
        return send_chosen(link, chosen, updates, weights, round_)


def send_chosen(
    link: Link, chosen: Bool[np.ndarray, " device"], updates: Tensor, weights: Tensor, round_: Round
) -> Delivery:
    devices = round_.devices[chosen]
    rows = upload(np.flatnonzero(chosen), updates.device)
    own_round = replace(round_, devices=devices)
    if round_.mask is not None and round_.mask.ndim == 2:
        own_round = replace(own_round, mask=round_.mask[rows])
    delivery = link.aggregate(updates[rows], weights[rows] / weights[rows].sum(), own_round)
    arrived = chosen.copy()
    arrived[chosen] = delivery.arrived
    metrics = DeviceMetrics({"scheduled": devices.tolist()}) | delivery.metrics
    return replace(delivery, arrived=arrived, metrics=metrics)
