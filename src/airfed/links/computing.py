"""The devices' computing in one round, and the deadline as a link around a link."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from jaxtyping import Bool, Int

from airfed.links.base import Around, Link
from airfed.links.costs import Cost
from airfed.links.delivery import Delivery
from airfed.links.scheduled import send_chosen
from airfed.training.processor import DeviceProcessor, PerDevice

if TYPE_CHECKING:
    from torch import Tensor

    from airfed.links.round import Round

NOBODY_IN_TIME = "In some rounds no device met link.deadline, so a receiver got nothing. Raise the deadline."


@dataclass(frozen=True)
class Computing:
    """Times count from when the devices have the model. A straggler's delay follows its work."""

    processor: DeviceProcessor
    devices: Int[np.ndarray, " device"]
    cycles: PerDevice
    clocks: PerDevice
    delays: PerDevice
    deadline: float = math.inf

    @property
    def seconds(self) -> PerDevice:
        return self.processor.seconds(self.cycles, self.clocks) + self.delays

    @property
    def is_in_time(self) -> Bool[np.ndarray, " device"]:
        return self.seconds <= self.deadline * (1 + 1e-12)

    def of(self, devices: Int[np.ndarray, " device"]) -> Self:
        """Return that of some devices. One that has not computed has no work."""
        rows = {device: row for row, device in enumerate(self.devices.tolist())}
        picked = np.array([rows.get(device, -1) for device in devices.tolist()], int)
        cycles, delays = (np.append(values, 0)[picked] for values in (self.cycles, self.delays))
        return replace(self, devices=devices, cycles=cycles, clocks=self.clocks[picked], delays=delays)

    def cost(self, until: PerDevice | float = math.inf) -> Cost:
        """A device stops at the deadline, or at `until` if that is sooner, and pays for what it has done."""
        stop = np.minimum(until, self.deadline)
        done = np.minimum(self.cycles, stop * self.clocks) if self.processor.takes_time else self.cycles
        energy = self.processor.energy(done, self.clocks)
        return Cost("compute", np.minimum(self.seconds, stop), energy, devices=self.devices)


@dataclass(frozen=True)
class Senders:
    """What the experiment's link may know of its devices, beside their updates."""

    computing: Computing | None = None
    energy_left: PerDevice | None = None
    """In each of all devices' batteries, by id."""
    buffer_values: int = 0
    """What each sends beside its update."""
    band_share: float = 1.0
    """Their share of the band, on a link that divides it among them."""
    around: Around = Around()  # noqa: RUF009


@dataclass(frozen=True)
class Punctual:
    """Only the devices that have computed by the deadline reach the link within."""

    link: Link
    computing: Computing

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        in_time = self.computing.of(round_.devices).is_in_time
        round_.record(late=int(np.count_nonzero(~in_time)))
        round_.note(NOBODY_IN_TIME, when=not in_time.any())
        return send_chosen(self.link, in_time, updates, weights, round_)
