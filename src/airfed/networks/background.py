"""Computing that goes on across rounds, on the devices of an asynchronous network."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int

from airfed.links.computing import Computing
from airfed.links.costs import Cost
from airfed.links.round import Round
from airfed.links.state import State
from airfed.training.processor import PerDevice

_JOBS = "run-jobs"


@dataclass
class Jobs:
    """Each device's latest job, by its id. Times are seconds since the run began.

    A round pays for the part of each job's work that falls into it, whether the result is used yet or not.
    """

    ends: PerDevice
    """When its result is ready, or NaN once that is taken."""
    work_ends: PerDevice
    """When its processor stops. A straggler's delay follows."""
    watts: PerDevice
    _unpaid: PerDevice = field(init=False)

    @classmethod
    def of(cls, state: State, count: int, start: float) -> Jobs:
        """Take up those in the run's state, as a round begins. They are changed in place."""
        first = np.array([np.full(count, np.nan), np.zeros(count), np.zeros(count)])
        jobs = cls(*state.setdefault(_JOBS, first))
        jobs._unpaid = jobs._energy_after(start)
        return jobs

    @staticmethod
    def are_in(state: State) -> bool:
        return _JOBS in state

    def begin(self, computing: Computing, now: float) -> PerDevice:
        """Return when each is done."""
        devices = computing.devices
        if not np.isnan(self.ends[devices]).all():
            raise ValueError("A device cannot begin again before parts.train has taken its result.")
        seconds = computing.processor.seconds(computing.cycles, computing.clocks)
        energy = computing.cost().energy
        self.ends[devices] = now + computing.seconds
        self.work_ends[devices] = now + seconds
        self.watts[devices] = np.divide(energy, seconds, out=np.zeros(len(devices)), where=seconds > 0)
        self._unpaid[devices] += energy
        return self.ends[devices]

    def await_results(self, devices: Int[np.ndarray, " device"], repeats: int, round_: Round) -> bool:
        """Let the scope wait for these devices. Return whether they had begun at all."""
        ends = self.ends[devices]
        if np.isnan(ends).all():
            return False
        if np.isnan(ends).any() or repeats > 1:
            raise ValueError(
                "An asynchronous job is timed for one local training, so the algorithm must call "
                "cohort.train once. And of devices that train together, all or none must have begun."
            )
        round_.charge(Cost("compute", seconds=max(0.0, float(ends.max()) - round_.now), devices=devices))
        self.ends[devices] = np.nan
        return True

    def cost(self, end: float) -> Cost:
        """Return the energy of the round that ends then."""
        joules = (self._unpaid - self._energy_after(end)).clip(min=0)
        return Cost("compute", energy=joules, devices=np.arange(len(joules)))

    def _energy_after(self, moment: float) -> PerDevice:
        return self.watts * (self.work_ends - moment).clip(min=0)
