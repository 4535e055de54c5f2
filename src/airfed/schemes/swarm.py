"""Learning in a UAV swarm: Zeng et al. (arXiv 2002.08196), with aggregation (9)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from airfed.core.errors import SettingError, UnknownSetting
from airfed.core.streams import Streams
from airfed.core.units import JOULES_IN_A_WH
from airfed.kernels.devices import upload
from airfed.links.base import Plan
from airfed.links.costs import Cost
from airfed.links.delivery import Delivery, DeviceMetrics, rows_of, weighted_sum
from airfed.links.round import Round
from airfed.swarm.aggregation import Aggregation, boosts
from airfed.swarm.allocations import ALLOCATIONS, Allocator, Optimal
from airfed.swarm.assessment import Assessment
from airfed.swarm.channel import transmission_delay
from airfed.swarm.choice import ChosenDesign, choose
from airfed.swarm.notes import warnings_on
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.settings import Swarm
from airfed.swarm.summary import summarise
from airfed.swarm.violations import Constraint, Violation
from airfed.training.task import Task

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK_ROUNDS = 64
"""Rounds whose channels are drawn together, since one round alone is mostly overhead."""
_CANNOT_FLY = (
    Constraint.SEPARATION,
    Constraint.COMPUTING,
    Constraint.POWER,
    Constraint.SPEED,
    Constraint.TOTAL_POWER,
    Constraint.TOTAL_BANDWIDTH,
)
"""No run may break these. The other limits are on chances, and a run records how often they fail."""


class SwarmLink(Swarm):
    """Followers send whole models to a leader, and count if they meet both deadlines (Zeng et al.).

    Example:
        Unlike the other links, it has no `aggregate` of its own, since its design depends on the learning
        job. `plan` returns the link that carries the updates.

        >>> from airfed.extend import SwarmLink
        >>> link = SwarmLink(formation={"shape": "line", "count": 3, "spacing": "15 m"}, max_power="1 W")
        >>> [follower.position for follower in link.members]
        [(-15.0, 0.0), (-30.0, 0.0), (-45.0, 0.0)]
    """

    keeps_rows: ClassVar[bool] = True
    """Its deliveries have `rows`."""

    kind: Literal["swarm"] = "swarm"
    allocation: Annotated[Allocator, ALLOCATIONS] = Optimal()
    """How the powers, the time split and the speed are chosen. A design for a goal may also choose the
    round's length and the layout."""
    aggregation: Aggregation = "renormalised"
    """How the leader weights the models that arrive. "renormalised" is the paper's mean over them, by their
    samples; "unnormalised" keeps each one's share of all samples; and "unbiased" divides that share by its
    chance to arrive."""

    @classmethod
    def _keys_to_offer(cls, unknown: str) -> set[str]:
        if unknown in ("scheduling", "sparsify"):
            raise SettingError(
                unknown,
                "does not fit the swarm, whose design gives every follower a band and a deadline for a "
                "whole model. For fewer followers in a round, use training.participation.",
            )
        if unknown == "groups":
            raise UnknownSetting(unknown, "is for links that deliver a sum. The swarm has each update.")
        if unknown == "battery":
            raise UnknownSetting(unknown, "is called limits.energy in a swarm, whose design keeps to it.")
        return super()._keys_to_offer(unknown)

    def plan(self, task: Task) -> Plan:
        """Choose the allocation, and check it with exact probabilities.

        airfed calls this before a run's first round.

        Args:
            task: What is known of the learning job: the samples on each follower, the size of the model
                and the rounds.

        Returns:
            A plan. Its `link` carries the updates, its `design` is what `airfed design` shows, and its
                `refusal` says why the swarm cannot fly, or is None.

        Example:
            >>> from airfed.extend import SwarmLink
            >>> from airfed.training.task import Task
            >>> link = SwarmLink(followers=[{"position": [-30, 0]}], allocation="even-split")
            >>> task = Task(samples=(100,), processed=(100,), features=4, parameters=5, rounds=10)
            >>> plan = link.plan(task)
            >>> plan.refusal is None, plan.design["allocation"]["uplink_share"]
            (True, 0.5)
        """
        choice = choice_of(self, task)
        answer = choice.answer
        checked = choice.outcome.checked
        design = summarise(choice, task)
        flight = Flight(checked.problem, answer.allocation, boosts(self.aggregation, checked))
        broken = choice.violations
        constraints = {violation.constraint for violation in broken}
        notes = tuple(warnings_on(choice, task))
        refusal = None
        if impossible := [violation.message for violation in broken if violation.constraint in _CANNOT_FLY]:
            refusal = "\n".join(["The swarm cannot fly.", *impossible])
        # A small battery only ends the flight early, and the rounds until then are a result.
        elif constraints - {Constraint.ENERGY} and self._seeks_the_optimum:
            advice = 'To fly regardless, give a fixed allocation or link.allocation = "even-split".'
            verdict = "The design is not feasible." if choice.solution else "No allocation is feasible."
            refusal = "\n".join([verdict, *design["violated"], *notes, advice])
        elif flight.is_exhausted(spent=0):
            refusal = f"A battery of link.limits.energy = {self.limits.energy:g} J does not last one round."
        elif constraints == {Constraint.ENERGY} and math.isfinite(checked.rounds):
            notes = (_on_a_small_battery(checked), *notes)
        elif broken:
            notes = (_warning(broken), *notes)
        # Without Theorem 1, the experiment's rounds enter the plan for the batteries.
        depends_on_rounds = answer.energy_bound and checked.problem.convergence is None
        return Plan(flight, design, notes, refusal, depends_on_rounds)

    @property
    def _seeks_the_optimum(self) -> bool:
        """Whether the default solver chooses all of the allocation, so that no other would be feasible."""
        return isinstance(self.allocation, Optimal) and self.allocation.solver == "quadrature"


def choice_of(link: SwarmLink, task: Task) -> ChosenDesign:
    swarm = Swarm.model_construct(**{name: getattr(link, name) for name in Swarm.model_fields})
    return choose(swarm.with_followers_for(len(task.samples)), link.allocation, link.aggregation, task)


def _on_a_small_battery(checked: Assessment) -> str:
    return (
        f"The {checked.rounds:,.0f} planned rounds need link.limits.energy = {checked.energy.max():.6g} J. "
        "With less, a run ends as exhausted when a battery is empty."
    )


def _warning(broken: Sequence[Violation]) -> str:
    first, *others = broken
    warning = f"The allocation is not feasible: {first.message}"
    if others:
        warning += f" ({len(others)} more: see airfed design.)"
    return warning


@dataclass(frozen=True, eq=False)
class Flight:
    """A swarm under one allocation. Its memory is the energy that each UAV has spent."""

    keeps_rows: ClassVar[bool] = True

    problem: Problem
    allocation: Allocation
    boosts: np.ndarray | None

    def aggregate(self, updates: Tensor, weights: Tensor, round_: Round) -> Delivery:
        if round_.path:
            raise ValueError(
                "A swarm has one design and one set of batteries, so it can only be the one uplink."
            )
        devices = round_.devices
        block_index, row = divmod(round_.index, _BLOCK_ROUNDS)
        block = _draw_block(self, round_.streams.seed, block_index)
        arrived = block.in_time[row][devices]
        shares = self._shares(weights, arrived, devices)

        working = _at_work(self, tuple(devices.tolist()))
        radio_energy = working.uavs * block.radio_energy[row] + self.problem.circuit_energy
        spent = round_.memory.get("spent", 0) + (
            self._flight_energy + (radio_energy + working.compute_energy)
        )
        if self.is_exhausted(spent):
            round_.exhaust()
        channel_uses = float(block.airtime[row] @ working.bandwidths)
        followers = working.flight.devices
        slot = self.allocation.uplink_share * self.problem.radio_time
        uplink = Cost("uplink", slot, radio_energy[1:], channel_uses=channel_uses, devices=followers)
        downlink = Cost("downlink", self.problem.radio_time - slot, None, radio_energy[0], devices=followers)
        costs = tuple(map(round_.charge, (working.flight, working.compute, uplink, downlink)))

        in_time = [device + 1 for device in devices[arrived].tolist()]
        joules = spent.tolist()
        metrics = {
            "arrived": in_time,
            "arrivals": len(in_time),
            "control_misses": block.control_misses[row],
            "battery_j": self.problem.swarm.limits.energy - max(joules),
            "spent_wh": [one / JOULES_IN_A_WH for one in joules],
        }
        update = weighted_sum(updates, shares)
        rows = rows_of(updates, arrived)
        return Delivery(update, arrived, DeviceMetrics(metrics, costs), {"spent": spent}, rows=rows)

    def _shares(self, weights: Tensor, arrived: np.ndarray, devices: np.ndarray) -> Tensor:
        """Return each update's share of the leader's step."""
        if self.boosts is not None:
            return weights * upload(arrived * self.boosts[devices], weights.device)
        # On so few values, NumPy takes a third of PyTorch's time.
        shares: Any = (
            weights.numpy() * arrived if weights.is_cpu else weights * upload(arrived, weights.device)
        )
        return upload(shares / shares.sum() if arrived.any() else shares, weights.device)

    def is_exhausted(self, spent: Float[np.ndarray, " uav"] | float) -> bool:
        """Tell whether some battery might not last another round."""
        at_most = spent + self._costliest_round
        return bool(max(at_most.tolist()) > self.problem.swarm.limits.energy)

    @functools.cached_property
    def _flight_energy(self) -> float:
        return self.problem.flight_energy(self.allocation.speed)

    @functools.cached_property
    def _costliest_round(self) -> np.ndarray:
        return self.problem.round_energy(self.allocation, math.inf)


class _Working(NamedTuple):
    """What follows from who takes part in a round. The others still fly, but neither compute nor send."""

    uavs: Float[np.ndarray, " uav"]
    """One for each that works. The leader comes first."""
    bandwidths: Float[np.ndarray, " follower"]
    compute_energy: Float[np.ndarray, " uav"]
    compute: Cost
    flight: Cost


@functools.lru_cache(maxsize=2)
def _at_work(flight: Flight, devices: tuple[int, ...]) -> _Working:
    problem = flight.problem
    followers, taking_part = np.arange(problem.count), set(devices)
    uavs = np.array([True, *(follower in taking_part for follower in range(problem.count))], float)
    computing = uavs * problem.compute_energy
    flying = problem.flight_energy(flight.allocation.speed)
    return _Working(
        uavs,
        uavs[1:] * flight.allocation.bandwidths,
        computing,
        Cost("compute", problem.compute_time, computing[1:], computing[0], devices=followers),
        # The flight has no time of its own, since all else takes place within it.
        Cost("flight", None, np.full(problem.count, flying), flying, devices=followers),
    )


@dataclass(frozen=True, eq=False)
class _Block:
    """What the channel does in some rounds in a row."""

    in_time: Bool[np.ndarray, "round follower"]
    """Who meets all deadlines."""
    control_misses: list[int]
    airtime: Float[np.ndarray, "round follower"]
    """Of the uplinks [s]."""
    radio_energy: Float[np.ndarray, "round uav"]


@functools.lru_cache(maxsize=2)
def _draw_block(flight: Flight, seed: int, index: int) -> _Block:
    problem = flight.problem
    swarm = problem.swarm
    allocation = flight.allocation
    bands = np.array(allocation.bandwidths)
    generator = Streams(seed).generator("swarm", index)
    up, down = problem.channel.draw(generator, _BLOCK_ROUNDS, bands, swarm.downlink_bandwidth)
    uplink_delay = transmission_delay(up * allocation.powers, payload=problem.packet, bandwidth=bands)
    downlink_delay = transmission_delay(
        down * allocation.leader_power, payload=problem.packet, bandwidth=swarm.downlink_bandwidth
    )
    slot = allocation.uplink_share * problem.radio_time
    has_trained = generator.random(uplink_delay.shape) < problem.punctuality
    airtime = has_trained * np.minimum(uplink_delay, slot)
    return _Block(
        in_time=has_trained & (uplink_delay <= slot) & (downlink_delay <= problem.radio_time - slot),
        control_misses=(downlink_delay > problem.delay_limits).sum(1).tolist(),
        airtime=airtime,
        radio_energy=problem.radio_energy(allocation, airtime) / swarm.amplifier_efficiency,
    )
