"""The rules that choose which of a round's devices get to send."""

from __future__ import annotations

import sys
from typing import Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from airfed.core import units
from airfed.core.component import Component, Count
from airfed.core.kinds import Kinds
from airfed.kernels.arrays import on_host
from airfed.links.scheduled import Contenders
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin
from airfed.radio.beamforming.paths import Beams
from airfed.radio.beamforming.selection import least_gap, most_within
from airfed.radio.radio import ChannelSnapshot


class Scheduler(Protocol):
    @property
    def needs_gains(self) -> bool:
        """Whether it may go by the channel, which the devices must then know."""

    @property
    def needs_radio(self) -> bool: ...

    def choose(self, contenders: Contenders) -> Bool[np.ndarray, " device"]: ...


class _Scheduler(Component):
    @property
    def needs_gains(self) -> bool:
        return False

    @property
    def needs_radio(self) -> bool:
        return self.needs_gains


class Everyone(_Scheduler):
    """All devices send."""

    kind: Literal["all"] = "all"

    def choose(self, contenders: Contenders) -> np.ndarray:
        return np.ones(len(contenders.devices), bool)


class Counted(_Scheduler):
    kind: str
    count: Count
    """How many devices send in a round. If fewer take part in it, all of them send."""


class Best(Counted):
    """Those send that have the best channel, the largest update, the best of both, or have waited longest."""

    kind: Literal["best"] = "best"
    by: Literal["channel", "norm", "product", "age"] = "channel"
    """What the devices are ranked by: the power gain of the "channel", the "norm" of the update, the
    "product" of the channel's magnitude and that norm, or the "age", which is the rounds since a device was
    last chosen.
    """

    @property
    def needs_gains(self) -> bool:
        return self.by in ("channel", "product")

    def choose(self, contenders: Contenders) -> np.ndarray:
        return contenders.best(self._scores(contenders), self.count)

    def _scores(self, contenders: Contenders) -> np.ndarray:
        match self.by:
            case "channel":
                return contenders.gains
            case "norm":
                return contenders.norms
            case "product":
                return np.sqrt(contenders.gains) * contenders.norms
            case "age":
                return contenders.ages


class RoundRobin(Counted):
    """The devices take turns, in the order of their ids."""

    kind: Literal["round-robin"] = "round-robin"

    def choose(self, contenders: Contenders) -> np.ndarray:
        places = contenders.devices.argsort().argsort()
        return (places - contenders.index * self.count) % len(places) < self.count


class Lottery(Counted):
    """Any devices send: a control."""

    kind: Literal["random"] = "random"

    def choose(self, contenders: Contenders) -> np.ndarray:
        draws = contenders.streams.generator().random(contenders.devices.max() + 1)
        return contenders.best(draws[contenders.devices], self.count)


class Within(_Scheduler):
    """Only the devices in the cell's interior send, after arXiv 1812.11494."""

    kind: Literal["within"] = "within"
    distance: units.Length
    """The farthest that a device may be from the server and still send. It needs the distances, positions or
    areas of link.path_loss.
    """

    @property
    def needs_radio(self) -> bool:
        return True

    def choose(self, contenders: Contenders) -> np.ndarray:
        return np.asarray(contenders.distances) <= self.distance


class BeamChoice(NamedTuple):
    chosen: Bool[np.ndarray, " device"]
    weights: Float[np.ndarray, " device"]
    """Those by which the beam was found."""
    beam: Beams | None
    metrics: dict[str, float]


class ByBeam(_Scheduler):
    """It goes by what a max-min beam can do for the devices as the round begins."""

    kind: str

    @property
    def needs_gains(self) -> bool:
        return True

    def choose_with_beam(self, snapshot: ChannelSnapshot, shares: Float[np.ndarray, " device"]) -> BeamChoice:
        raise NotImplementedError


class LeastGap(ByBeam):
    """Those send with whom the data left out and the noise together cost least; arXiv 2011.10282."""

    kind: Literal["least-gap"] = "least-gap"

    def choose_with_beam(self, snapshot: ChannelSnapshot, shares: np.ndarray) -> BeamChoice:
        if np.isinf(snapshot.paths.least_costs(shares)).all():
            return BeamChoice(np.zeros(len(shares), bool), shares, None, {})
        pick = least_gap(snapshot.paths, shares, snapshot.noise, snapshot.bits)
        return BeamChoice(pick.chosen, shares, pick.beam, {"selection_gap": pick.objective})


class ErrorLimit(ByBeam):
    """As many send as can be heard with noise below a limit; arXiv 1812.11750."""

    kind: Literal["error-limit"] = "error-limit"
    limit: units.Decibels
    """The most noise that a chosen device may have after the combiner, over its own signal, if it spreads its
    power evenly over a symbol.
    """

    def choose_with_beam(self, snapshot: ChannelSnapshot, shares: np.ndarray) -> BeamChoice:
        limit = self.limit / snapshot.noise if snapshot.noise else sys.float_info.max
        weights = np.ones(len(shares))
        pick = most_within(snapshot.paths, weights, limit, snapshot.bits)
        return BeamChoice(pick.chosen, weights, pick.beam, {})


class UserScheduler(Plugin):
    needs_gains = True
    needs_radio = False

    def choose(self, contenders: Contenders) -> Bool[np.ndarray, " device"]:
        chosen = on_host(self.target.choose(contenders))
        # Numbers could be ids or places in the round.
        if chosen.dtype != bool or chosen.shape != contenders.devices.shape:
            raise ValueError(
                f"A scheduler must return a boolean for each of the {len(contenders.devices)} contenders, as "
                f"contenders.best(scores, count) does. It returned {chosen.dtype} of the shape "
                f"{chosen.shape}."
            )
        return chosen


SCHEDULERS = Kinds(
    "scheduler",
    Everyone,
    Best,
    RoundRobin,
    Lottery,
    Within,
    LeastGap,
    ErrorLimit,
    plugin=WithMethod("choose", 1, UserScheduler),
)


def most_senders(scheduler: Scheduler | None, devices: int) -> int:
    return min(devices, scheduler.count) if isinstance(scheduler, Counted) else devices
