"""What computing costs a device, in time and in energy. Every link has the same processor."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, PlainSerializer, PlainValidator, StrictBool, model_validator

from airfed.core import units
from airfed.core.component import OR_NONE, Component, OffIf, Positive
from airfed.core.errors import SettingError
from airfed.core.kinds import Kinds
from airfed.core.streams import Streams
from airfed.core.units import typed
from airfed.plugins.functions import AsFunction
from airfed.plugins.plugin import Plugin
from airfed.training.task import Task

PerDevice = Float[np.ndarray, " device"]


class ClockRange(NamedTuple):
    slowest: units.Quantity
    fastest: units.Quantity


def _parse_clock(given: Any) -> Any:
    if isinstance(given, ClockRange):
        return given
    if isinstance(given, Mapping):
        if given.keys() != {"from", "to"}:
            raise ValueError('must be a range such as { from = "0.5 GHz", to = "2 GHz" }.')
        clocks = ClockRange(units.HERTZ.parse(given["from"]), units.HERTZ.parse(given["to"]))
        if clocks.slowest > clocks.fastest:
            raise ValueError("must rise from its first clock to its last.")
        return clocks
    if isinstance(given, list | tuple) and given:
        return tuple(map(units.HERTZ.parse, given))
    return units.HERTZ.parse(given)


def _dump_clock(clock: Any, info: Any) -> Any:
    if isinstance(clock, units.Quantity):
        return float(clock) if info.context == "si" else clock.text
    clocks = [_dump_clock(one, info) for one in clock]
    return dict(zip(("from", "to"), clocks, strict=True)) if isinstance(clock, ClockRange) else clocks


class ExponentialDelay(Component):
    """In each round, some devices take longer by a time that is exponentially distributed."""

    kind: Literal["exponential"] = "exponential"
    delay: units.DurationOrZero = typed("0 s")
    """The mean of a straggler's delay. At zero there are no stragglers."""
    share: Annotated[Positive, Field(le=1)] = 1.0
    """The chance that a device is a straggler in a round."""

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if self.share < 1 and "delay" not in self.model_fields_set:
            raise SettingError("delay", 'is missing. Write the mean delay of a straggler, such as "1 s".')
        return self

    def __call__(self, count: int, generator: np.random.Generator) -> PerDevice:
        # Two draws a device, so that its delay does not depend on how many others there are.
        chances, quantiles = generator.random((count, 2)).T
        return (chances < self.share) * self.delay * -np.log1p(-quantiles)

    def chance_within(self, seconds: PerDevice) -> PerDevice:
        """Return the chance that a delay is at most so many seconds."""
        late = self.share * np.exp(-np.maximum(seconds, 0) / self.delay) if self.delay else 0
        return (seconds >= 0) * (1.0 - late)


class UserDelay(Plugin):
    def __call__(self, count: int, generator: np.random.Generator) -> PerDevice:
        delays = np.asarray(self.target(count, generator), float)
        if delays.shape != (count,) or not (np.isfinite(delays) & (delays >= 0)).all():
            raise SettingError(
                "link.processor.stragglers", f"must return {count} finite seconds, none of them negative."
            )
        return delays


def _has_no_delay(stragglers: object) -> bool:
    return isinstance(stragglers, ExponentialDelay) and not stragglers.delay


STRAGGLERS = Kinds("straggler model", ExponentialDelay, plugin=AsFunction(UserDelay, ("count", "generator")))


class DeviceProcessor(Component):
    """The computer of each device. Work of w cycles at the clock f takes w/f seconds and κwf² joules."""

    clock: Annotated[Any, PlainValidator(_parse_clock), PlainSerializer(_dump_clock)] = "1 GHz"
    """The clock frequency. It may also be a list with one for each device, or a range such as
    `{ from = "0.5 GHz", to = "2 GHz" }`, from which the seed draws each device's. The default is that of Zeng
    et al."""
    energy_coefficient: Positive = 1e-28
    """The κ of the chip. The default is that of Zeng et al."""
    takes_time: StrictBool = True
    """Whether computing takes its part of each round. In the paper of Zeng et al. it costs only energy."""
    cycles_per_sample: Annotated[Positive | None, OR_NONE] = None
    """The cycles for training on one sample. Without it, they are the model's floating-point operations. One
    operation a cycle is our assumption."""
    cycles_per_bit: Annotated[Positive | None, OR_NONE] = None
    """Another way to count cycles: so many for each bit of a device's training samples, and of the models
    that a swarm's leader averages. Zeng et al. have 1000."""
    sample_size: Annotated[units.Bits | None, OR_NONE] = None
    """The size of one training sample, where cycles are counted by the bit. Without it, each feature takes 32
    bits, which is our assumption."""
    stragglers: Annotated[ExponentialDelay | UserDelay, STRAGGLERS, OffIf(_has_no_delay)] = ExponentialDelay()
    """A random delay after the computing, which costs no energy. Your own is a function (count, generator)
    that returns the seconds of all devices."""

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.sample_size and not self.cycles_per_bit:
            raise SettingError("sample_size", "counts only with cycles_per_bit. The paper's is 1000.")
        if self.cycles_per_sample and self.cycles_per_bit:
            raise SettingError("cycles_per_sample", "and cycles_per_bit both set the cycles. Remove one.")
        return self

    def identity(self) -> dict[str, Any]:
        """A range is not the list of its two ends."""
        return super().identity() | self.model_dump(include={"clock"}, context="si")

    @property
    def has_stragglers(self) -> bool:
        return not _has_no_delay(self.stragglers)

    @property
    def can_be_late(self) -> bool:
        return self.takes_time or self.has_stragglers

    def clocks(self, count: int, seed: int) -> PerDevice:
        if isinstance(self.clock, ClockRange):
            return Streams(seed).generator("clocks").uniform(self.clock.slowest, self.clock.fastest, count)
        listed = np.array(self.clock, float, ndmin=1)
        if len(listed) not in (1, count):
            raise SettingError("link.processor.clock", f"has {len(listed)} entries for {count} devices.")
        return np.resize(listed, count)

    def training_cycles(self, task: Task) -> PerDevice:
        """Return each device's cycles in a round."""
        if per_bit := self.cycles_per_bit:
            sample_bits = self.sample_size or units.FLOAT_BITS * task.features
            return per_bit * sample_bits * np.array(task.processed, float)
        return (self.cycles_per_sample or task.operations) * np.array(task.processed, float)

    def averaging_cycles(self, task: Task, packet: float) -> float:
        """Return the server's cycles in a round, for models of `packet` bits from all devices."""
        for_one_model = self.cycles_per_bit * packet if self.cycles_per_bit else 2 * task.parameters
        return len(task.samples) * for_one_model

    def seconds(self, cycles: np.ndarray, clocks: np.ndarray) -> np.ndarray:
        return cycles / clocks * self.takes_time

    def training_seconds(self, task: Task) -> PerDevice:
        return self.seconds(self.training_cycles(task), self.clocks(len(task.samples), task.seed))

    def energy(self, cycles: np.ndarray, clocks: np.ndarray) -> np.ndarray:
        return self.energy_coefficient * clocks**2 * cycles

    def delays(self, count: int, streams: Streams) -> PerDevice:
        """Return those of all devices in one round."""
        return self.stragglers(count, streams.generator()) if self.has_stragglers else np.zeros(count)
