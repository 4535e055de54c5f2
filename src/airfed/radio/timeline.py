"""When each pilot and each data symbol of a transmission is on the air."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from jaxtyping import Float

from airfed.core import units
from airfed.core.component import OR_NONE, Component, Count


class Sounding(Component):
    """Pilots. A device has one radio chain, so it visits its ports one after another to hear them."""

    every: Count
    """The number of data symbols from one sounding to the next, during which a device keeps its port and what
    it heard there. Each round begins with a sounding.
    """
    switch_time: units.Delay = units.typed("0 us")
    """The time that a device needs to move to a port, beside the pilots that it hears there. A
    fixed antenna needs none.
    """
    pilot_snr: Annotated[units.Decibels | None, OR_NONE] = None
    """A pilot's signal-to-noise ratio on one subcarrier, at a port of mean gain. It is the same for all
    devices, whatever their path loss. Without it, the pilots have no noise.
    """


@dataclass(frozen=True)
class Clock:
    """Evenly spaced moments [s], with a pause after `every` of them."""

    start: float
    step: float
    every: int = 1
    pause: float = 0.0

    def times(self, moments: range) -> Float[np.ndarray, " moment"]:
        numbers = np.array(moments)
        return self.start + numbers * self.step + numbers // self.every * self.pause


@dataclass(frozen=True)
class Timeline:
    """A sounding comes before the first data symbol, and again after every so many."""

    spacing: float
    """Between subcarriers [Hz], which is the inverse of a symbol's duration."""
    ports: int
    sounding: Sounding | None = None
    start: float = 0.0
    """In seconds from the start of the run."""
    paths: int = 1
    """The pilot symbols on each port: one for each antenna or element whose gain must be known."""

    @property
    def dwell(self) -> float:
        """From one port's first pilot to the next port's [s]."""
        if not self.sounding:
            return 0.0
        return self.paths / self.spacing + (self.sounding.switch_time if self.ports > 1 else 0.0)

    def pilots(self, symbols: int) -> int:
        """Return the pilot symbols that so many data symbols need."""
        return self._soundings(symbols) * self.ports * self.paths

    def airtime(self, symbols: int) -> float:
        """Return the seconds that so many data symbols take, with their pilots."""
        return symbols / self.spacing + self._soundings(symbols) * self.ports * self.dwell

    def _soundings(self, symbols: int) -> int:
        return math.ceil(symbols / self.sounding.every) if self.sounding else 0

    @property
    def data(self) -> Clock:
        if not self.sounding:
            return Clock(self.start, 1 / self.spacing)
        pause = self.ports * self.dwell
        return Clock(self.start + pause, 1 / self.spacing, self.sounding.every, pause)

    @property
    def looks(self) -> Clock:
        """When the devices look at their first port: at each sounding, or else at each symbol."""
        return Clock(self.start, self.airtime(self.sounding.every if self.sounding else 1))

    def looks_at(self, path: int) -> Clock:
        """Return when the devices hear one antenna or element on their first port."""
        delay = path % self.paths / self.spacing if self.sounding else 0.0
        return replace(self.looks, start=self.start + delay)
