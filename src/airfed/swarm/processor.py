"""What computing costs, in time and in energy."""

from typing import Annotated, Self

import numpy as np
from jaxtyping import Float
from pydantic import StrictBool, model_validator

from airfed.core import units
from airfed.core.component import OR_NONE, Component, Positive
from airfed.core.errors import SettingError
from airfed.core.units import typed
from airfed.training.task import Task

BITS_IN_A_NUMBER = 32


class Processor(Component):
    """The computer on every UAV. It does one floating-point operation a cycle, which is our assumption."""

    energy_coefficient: Positive = 1e-28
    """The κ of the chip: one cycle costs κ f² joules at a clock of f hertz. The default is the paper's."""
    clock: units.Frequency = typed("1 GHz")
    """The clock frequency, which sets the time and the energy of a cycle. The default is the paper's."""
    takes_time: StrictBool = True
    """Whether computing takes its part of each round. In the paper it costs only energy."""
    cycles_per_sample: Annotated[Positive | None, OR_NONE] = None
    """The cycles for training on one sample. Without it, they are the model's operations."""
    cycles_per_bit: Annotated[Positive | None, OR_NONE] = None
    """The paper's way to count cycles, in place of the model's operations: so many for each bit of a
    follower's training samples, and of the models that the leader averages. The paper has 1000."""
    sample_size: Annotated[units.Bits | None, OR_NONE] = None
    """The size of one training sample, where cycles are counted by the bit. Without it, each feature takes 32
    bits, which is our assumption."""

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.sample_size and not self.cycles_per_bit:
            raise SettingError("sample_size", "counts only with cycles_per_bit. The paper's is 1000.")
        if self.cycles_per_sample and self.cycles_per_bit:
            raise SettingError("cycles_per_sample", "and cycles_per_bit both set the cycles. Remove one.")
        return self

    def training_cycles(self, task: Task) -> Float[np.ndarray, " device"]:
        """Return each device's cycles in a round."""
        if per_bit := self.cycles_per_bit:
            sample_bits = self.sample_size or BITS_IN_A_NUMBER * task.features
            return per_bit * sample_bits * np.array(task.processed, float)
        return (self.cycles_per_sample or task.operations) * np.array(task.processed, float)

    def averaging_cycles(self, task: Task, packet: float) -> float:
        """Return the server's cycles in a round, for models of `packet` bits from all devices."""
        for_one_model = self.cycles_per_bit * packet if self.cycles_per_bit else 2 * task.parameters
        return len(task.samples) * for_one_model

    def seconds(self, cycles: float) -> float:
        return cycles / self.clock if self.takes_time else 0.0

    def energy(self, cycles: np.ndarray) -> np.ndarray:
        return self.energy_coefficient * self.clock**2 * cycles
