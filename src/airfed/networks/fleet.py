"""The devices as hardware: what their training costs, and when their batteries are empty."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Int

from airfed.core.errors import SettingError
from airfed.core.streams import Streams
from airfed.kernels.arrays import on_host
from airfed.links.accounts import with_losses
from airfed.links.base import Traits
from airfed.links.computing import Computing
from airfed.links.costs import Cost
from airfed.links.round import Round
from airfed.links.state import State
from airfed.networks.background import Jobs
from airfed.training.task import Task

Ids = Int[np.ndarray, " device"]

_SPENT = "run-spent"
_COSTLIEST = "run-costliest"
_OVERDRAWN = (
    "Some device's last round cost more than any before it, and more than was left of link.battery. "
    "That round counts in full."
)


@dataclass(frozen=True)
class Fleet:
    """What holds for a whole run. Making one refuses a deadline or a battery that suits no device."""

    training: Computing | None = None
    """One local training of each of all devices, without stragglers."""
    battery: float | None = None
    link_plans_devices: bool = False
    sure_energy: np.ndarray | float = 0.0
    """What each device's first round is known to take."""

    @classmethod
    def of(cls, link: Traits, task: Task) -> Self:
        processor, deadline, battery, _ = link.hardware
        training = None
        if processor:
            count = len(task.samples)
            cycles, clocks = processor.training_cycles(task), processor.clocks(count, task.seed)
            deadline = deadline or math.inf
            training = Computing(processor, np.arange(count), cycles, clocks, np.zeros(count), deadline)
            if not training.is_in_time.any():
                raise SettingError(
                    "link.deadline",
                    f"= {deadline:g} s is met by no device: the fastest computes for "
                    f"{training.seconds.min():.4g} s. Raise it, or train on fewer samples in a round.",
                )
        sure_energy = training.cost().energy if training and not link.sets_clocks else 0.0
        if battery and (least := np.min(sure_energy)) > battery:
            raise SettingError(
                "link.battery",
                f"= {battery:g} J lasts no device for one round, whose computing takes {least:.4g} J.",
            )
        return cls(training, battery, link.plans_devices, sure_energy)


@dataclass
class _Unsent:
    """What one receiver's devices have computed since they last sent."""

    round_: Round
    computing: Computing
    start: float
    """In seconds into the receiver's scope."""
    charged: int
    """How many costs the scope had after it."""


@dataclass
class FleetRound:
    """The computing and the batteries of one round."""

    fleet: Fleet
    count: int
    """Of all devices."""
    state: State
    """The run's whole tree."""
    start: float = 0.0
    """The seconds from the start of the run to that of the round."""
    drawn: list[Cost] = field(default_factory=list)
    """What the batteries pay for."""
    _unsent: dict[tuple[str, ...], _Unsent] = field(default_factory=dict)
    _draws: dict[int, int] = field(default_factory=dict)
    """How many delays each device has had. Its first is that of the star, in whatever group it trains."""

    def charged(self, devices: Ids) -> Ids:
        """Return those whose battery would last another round as costly as their costliest."""
        if not self.fleet.battery:
            return devices
        spent, costliest = self._accounts()
        return devices[(spent + costliest)[devices] <= self.fleet.battery * (1 + 1e-12)]

    def begin(self, devices: Ids, round_: Round) -> np.ndarray:
        """Let these devices start a job, and return when each is done, in seconds since the run began."""
        if self.fleet.training is None:
            return np.full(len(devices), round_.now)
        if self.fleet.battery or self.fleet.training.deadline < math.inf:
            raise ValueError("link.battery and link.deadline hold for one round, which parts.begin outlasts.")
        return self._jobs.begin(self._drawn(self.fleet.training, devices, 1, round_), round_.now)

    @functools.cached_property
    def _jobs(self) -> Jobs:
        return Jobs.of(self.state, self.count, self.start)

    def _drawn(self, training: Computing, devices: Ids, repeats: int, round_: Round) -> Computing:
        ids = devices.tolist()
        earlier = max((self._draws.get(device, 0) for device in ids), default=0)
        self._draws |= dict.fromkeys(ids, earlier + 1)
        streams = Streams(round_.streams.seed).at("stragglers", round_.index, earlier)
        delays = training.processor.delays(self.count, streams)
        return _part(replace(training, cycles=repeats * training.cycles, delays=delays), devices)

    def compute(self, devices: Ids, repeats: int, round_: Round) -> None:
        """Note that these devices have trained so many times. Charge for it, unless the link will."""
        training = self.fleet.training
        if training is None or (
            Jobs.are_in(self.state) and self._jobs.await_results(devices, repeats, round_)
        ):
            return
        computing = self._drawn(training, devices, repeats, round_)

        before = self._unsent.get(round_.path)
        start = round_.elapsed
        follows_directly = before and before.round_ is round_ and before.charged == len(round_.costs)
        if before and follows_directly and not np.isin(devices, before.computing.devices).any():
            # A network may train a receiver's devices in groups, but they work side by side.
            start = before.start
        if not self.fleet.link_plans_devices:
            round_.scope("compute", devices, start=start).charge(computing.cost())
        if before:
            computing = _joined(training, before.computing, computing)
        self._unsent[round_.path] = _Unsent(round_, computing, start, len(round_.costs))

    def take(self, round_: Round) -> Computing | None:
        """Return what a receiver's devices have computed, as they begin to send."""
        unsent = self._unsent.pop(round_.path, None)
        return unsent.computing if unsent else None

    def charge_the_rest(
        self, computing: Computing, costs: tuple[Cost, ...], start: float, round_: Round
    ) -> None:
        """Charge for the computing that is not among the `costs` of a link which times it."""
        if not self.fleet.link_plans_devices:
            return
        timed = [device for cost in costs if cost.cause == "compute" for device in cost.devices.tolist()]
        others = np.setdiff1d(computing.devices, timed)
        if not len(others):
            return
        rest = computing.of(others)
        # The server knows who will be late, and waits for the deadline only if all are.
        until = max(round_.elapsed - start, rest.seconds[rest.is_in_time].max(initial=0))
        cost = rest.cost(until if computing.is_in_time.any() else math.inf)
        round_.scope("compute", others, start=start).charge(cost)

    def finish(self, round_: Round) -> None:
        for unsent in self._unsent.values():
            if not unsent.computing.is_in_time.all():
                raise ValueError(
                    "link.deadline leaves devices out in parts.upload, but this network did not call that in "
                    "the scope in which they trained."
                )
            known = len(unsent.round_.costs)
            self.charge_the_rest(unsent.computing, (), unsent.start, unsent.round_)
            self.drawn += unsent.round_.costs[known:]
        if Jobs.are_in(self.state):
            round_.charge(self._jobs.cost(round_.now))
        if self.fleet.battery:
            self._drain(self.fleet.battery, round_)

    def energy_left(self) -> np.ndarray | None:
        """Return what each of all devices has, after what this round has drawn so far."""
        return self.fleet.battery - self._accounts()[0] - self._joules() if self.fleet.battery else None

    def _joules(self) -> np.ndarray:
        joules = np.zeros(self.count)
        for cost in with_losses(self.drawn):
            if cost.energy is not None:
                joules[cost.devices] += on_host(cost.energy)
        return joules

    def _drain(self, battery: float, round_: Round) -> None:
        joules = self._joules()
        if not round_.index and (least := joules.min()) > battery * (1 + 1e-9):
            raise SettingError(
                "link.battery",
                f"= {battery:g} J lasts no device for one round, which takes {least:.4g} J or more.",
            )
        spent, costliest = self._accounts()
        spent = spent + joules
        self.state[_SPENT], self.state[_COSTLIEST] = spent, np.maximum(costliest, joules)
        left = len(self.charged(np.arange(self.count)))
        round_.record(battery_j=battery - float(spent.max()), devices_left=left)
        round_.note(_OVERDRAWN, when=spent.max() > battery * (1 + 1e-9))
        if not left:
            round_.exhaust()

    def _accounts(self) -> tuple[np.ndarray, np.ndarray]:
        if _SPENT in self.state:
            return self.state[_SPENT], self.state[_COSTLIEST]
        return np.zeros(self.count), np.zeros(self.count) + self.fleet.sure_energy


def _part(everyone: Computing, devices: Ids) -> Computing:
    """As `Computing.of`, but at no cost for the devices that are idle."""
    cycles, clocks, delays = everyone.cycles[devices], everyone.clocks[devices], everyone.delays[devices]
    return replace(everyone, devices=devices, cycles=cycles, clocks=clocks, delays=delays)


def _joined(everyone: Computing, first: Computing, second: Computing) -> Computing:
    devices = np.union1d(first.devices, second.devices)
    first, second = first.of(devices), second.of(devices)
    return replace(
        _part(everyone, devices), cycles=first.cycles + second.cycles, delays=first.delays + second.delays
    )
