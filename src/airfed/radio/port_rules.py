"""Rules by which each device picks one port for an OFDM symbol."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import ClassVar, Literal, Protocol

import numpy as np
from jaxtyping import Float
from pydantic import field_validator

from airfed.core import units
from airfed.core.component import Component, Positive
from airfed.core.kinds import Kinds
from airfed.kernels.arrays import at_ports, namespace
from airfed.plugins.building import WithMethod
from airfed.plugins.plugin import Plugin
from airfed.radio.candidates import Budget, Candidates, Choice
from airfed.radio.gains import Gains

_LEAST_NOISE = 1e-25
"""[W]. Without any noise, the cost of inversion still breaks ties."""


class PortRule(Protocol):
    @property
    def needs_plain_gains(self) -> bool:
        """Whether it must get NumPy's arrays, with every subcarrier even of a flat channel."""

    def choose(self, candidates: Candidates) -> Choice: ...


class _Rule(Component):
    needs_plain_gains: ClassVar[bool] = False


class FewestTruncated(_Rule):
    """Take the port that truncates the fewest subcarriers, and of those the cheapest to invert.

    The rule is ours. Unlike `Robust`, it gives a port no credit for the subcarriers on which it sends
    nothing. Unlike `Accuracy`, it still gains where no port truncates any.

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_port_rule(extend.FewestTruncated())
    """

    kind: Literal["fewest-truncated"] = "fewest-truncated"

    def choose(self, candidates: Candidates) -> Choice:
        """Return the ports with the least cost among those that keep the most subcarriers.

        Args:
            candidates: Every port of every device, for some symbols.
        """
        return _least_of_those_that_keep_most(candidates.cost, candidates)


class LeastInterference(_Rule):
    """Of the ports that truncate the fewest subcarriers, take that with the least noise and interference.

    A device counts the noise that its inversion costs its own receiver, and the interference that it causes
    at the others of a shared band. It knows its gains to those as well as its own. The rule is ours.
    """

    kind: Literal["least-interference"] = "least-interference"
    weight: Positive = 1.0
    """How much an error at another receiver counts, against an equal one at the device's own."""

    def choose(self, candidates: Candidates) -> Choice:
        # Both are errors of one value over its square, where this device sets the scale.
        budget = candidates.budget
        noise = candidates.cost * (max(budget.noise_power, _LEAST_NOISE) / budget.max_power)
        interference = candidates.leakage / candidates.chunk.subcarriers
        return _least_of_those_that_keep_most(noise + self.weight * interference, candidates)


def _least_of_those_that_keep_most(scores: np.ndarray, candidates: Candidates) -> Choice:
    xp = namespace(scores)
    keeps_most = candidates.kept == xp.amax(candidates.kept, 2)[..., None]
    return Choice(xp.where(keeps_most, scores, math.inf).argmin(axis=2))


class Robust(_Rule):
    """Take the port that is cheapest to invert, for the least noise; FAir-FL, eq. (32).

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_port_rule(extend.Robust())
    """

    kind: Literal["robust"] = "robust"

    def choose(self, candidates: Candidates) -> Choice:
        """Return the ports with the least cost. Of equal ones, the lowest wins.

        Args:
            candidates: Every port of every device, for some symbols.
        """
        return Choice(candidates.cost.argmin(axis=2), robust=True)


class Accuracy(_Rule):
    """Take the port that truncates the fewest subcarriers; FAir-FL, eq. (34).

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_port_rule(extend.Accuracy())
    """

    kind: Literal["accuracy"] = "accuracy"

    def choose(self, candidates: Candidates) -> Choice:
        """Return the ports that keep the most subcarriers. Of equal ones, the lowest wins.

        Args:
            candidates: Every port of every device, for some symbols.
        """
        return Choice(candidates.kept.argmax(axis=2))


class Hybrid(_Rule):
    """Follow the accuracy rule unless it would be too noisy, then the robust rule; FAir-FL, eq. (35).

    Example:
        >>> from airfed import extend, testing
        >>> testing.check_port_rule(extend.Hybrid(noise_limit=0.01))
    """

    kind: Literal["hybrid"] = "hybrid"
    noise_limit: Positive = 0.001
    """The noise ψ above which all devices switch to the robust rule for a symbol. The default is the FAir-FL
    paper's value.
    """
    criterion: Literal["relative", "variance", "as-printed"] = "relative"
    """What is compared with noise_limit: the noise's variance over the square of the largest update
    ("relative"), that variance itself ("variance"), or the paper's N0/(2γ) with N0 in watts ("as-printed").
    The default is our reading of the paper.
    """

    def choose(self, candidates: Candidates) -> Choice:
        """Return the accuracy rule's ports, or the robust rule's in each symbol that would be too noisy.

        Args:
            candidates: Every port of every device, for some symbols.
        """
        accurate = _ACCURACY.choose(candidates).ports
        robust = self._noise(at_ports(candidates.cost, accurate), candidates.budget) > self.noise_limit
        return Choice(
            namespace(robust).where(robust[:, None], _ROBUST.choose(candidates).ports, accurate), robust
        )

    def _noise(self, cost: Float[np.ndarray, "symbol device"], budget: Budget) -> np.ndarray:
        relative = budget.relative_noise(cost)
        if self.criterion == "relative":
            return relative
        variance = relative * budget.peak * budget.peak
        return variance if self.criterion == "variance" else (variance * budget.noise_power / 2) ** 0.5


class Strongest(_Rule):
    """Take the port with the most power over all subcarriers."""

    kind: Literal["strongest"] = "strongest"

    def choose(self, candidates: Candidates) -> Choice:
        return Choice(total_power(candidates.gains).argmax(axis=2))


class Sticky(_Rule):
    """Stay on a port until the strongest has more power by a margin."""

    kind: Literal["sticky"] = "sticky"
    margin: units.Decibels = units.typed("1 dB")
    """How much more power the strongest port must have than the present one, before a device switches to it.
    The default is our assumption.
    """

    @field_validator("margin")
    @classmethod
    def _check_margin(cls, margin: float) -> float:
        if margin < 1:
            raise ValueError("must be 0 dB or more.")
        return margin

    def first_memory(self, ports: int) -> int:
        return -1

    def choose(self, candidates: Candidates) -> Choice:
        [power] = total_power(candidates.gains)
        last = np.asarray(candidates.memory)
        is_good_enough = self.margin * power[np.arange(len(power)), last] >= power.max(axis=1)
        ports = np.where((last >= 0) & is_good_enough, last, power.argmax(axis=1))
        return Choice(ports[None], memory=ports)


def total_power(gains: Gains) -> Float[np.ndarray, "symbol device port"]:
    dot = namespace(gains.real).einsum
    return dot("...f,...f", gains.real, gains.real) + dot("...f,...f", gains.imag, gains.imag)


class Random(_Rule):
    """Take any port, which gains nothing: a control."""

    kind: Literal["random"] = "random"

    def choose(self, candidates: Candidates) -> Choice:
        xp, ports = namespace(candidates.cost), candidates.cost.shape[2]
        return Choice(xp.asarray(candidates.chunk.uniforms() * ports, dtype=xp.int64).clip(0, ports - 1))


_ROBUST, _ACCURACY = Robust(), Accuracy()


class UserRule(Plugin):
    needs_plain_gains = True

    def choose(self, candidates: Candidates) -> Choice:
        """The kernels check no index, so the ports are checked here."""
        given = self.target.choose(candidates)
        choice = given if isinstance(given, Choice) else Choice(given)
        ports = np.asarray(choice.ports)
        *shape, count = candidates.cost.shape
        has_form = list(ports.shape) == shape and ports.dtype.kind in "iu"
        if not has_form or ports.min() < 0 or ports.max() >= count:
            raise ValueError(
                f"A port rule must return whole numbers from 0 to {count - 1}, shaped [symbol, device], here "
                f"{shape}. It returned {ports.dtype} of the shape {list(ports.shape)}."
            )
        memory = _checked_memory(choice, candidates)
        return Choice(np.ascontiguousarray(ports, np.int64), choice.robust, memory)


PORT_RULES = Kinds(
    "port rule",
    FewestTruncated,
    LeastInterference,
    Robust,
    Accuracy,
    Hybrid,
    Strongest,
    Sticky,
    Random,
    plugin=WithMethod("choose", 1, UserRule),
)


def _checked_memory(choice: Choice, candidates: Candidates) -> np.ndarray | None:
    before = candidates.memory
    if before is None:
        if choice.memory is not None:
            raise ValueError("A port rule that returns a memory needs a method first_memory(self, ports).")
        return None
    memory = np.asarray(choice.memory)
    if memory.shape != before.shape or not np.can_cast(memory.dtype, before.dtype, "same_kind"):
        raise ValueError(
            f"A port rule with a first_memory must return Choice(ports, memory=...) with what it got: "
            f"{before.dtype} of the shape {list(before.shape)}. It returned {memory.dtype} of the shape "
            f"{list(memory.shape)}."
        )
    return memory.astype(before.dtype)


def first_memory_of(rule: PortRule, ports: int) -> np.ndarray | None:
    """Return one device's memory before its first choice, if the rule has any."""
    first_memory = getattr(rule, "first_memory", None)
    if not callable(first_memory):
        return None
    memory = np.asarray(first_memory(ports))
    if memory.dtype.kind not in "biuf":
        raise ValueError("A port rule's first_memory must return a real number, or an array of them.")
    return memory


def choose_in_order(rule: PortRule, candidates: Candidates, memory: np.ndarray | None) -> Choice:
    """Return the rule's choice. A rule with a memory gets one symbol after another."""
    if memory is None:
        return rule.choose(candidates)
    gains, chunk = candidates.gains, candidates.chunk
    ports = np.empty(candidates.cost.shape[:2], np.int64)
    robust = np.empty(len(ports), bool)
    for index in range(len(ports)):
        one = slice(index, index + 1)
        own = replace(
            candidates,
            gains=Gains(gains.real[one], gains.imag[one]),
            cost=candidates.cost[one],
            kept=candidates.kept[one],
            chunk=replace(chunk, symbols=chunk.symbols[one]),
            memory=memory,
        )
        choice = rule.choose(own)
        ports[one] = choice.ports
        robust[one] = choice.robust
        memory = choice.memory
    return Choice(ports, robust, memory)
