"""What flying and computing cost."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from airfed.core import units
from airfed.core.component import Component, Count, Number, Positive
from airfed.core.units import typed

GRAVITY = 9.81


class Airframe(Component):
    """A multirotor. The mass is our assumption, and the other defaults are the paper's Table I."""

    mass: units.Mass = typed("1.5 kg")
    rotors: Annotated[Count, Field(le=100)] = 4
    rotor_diameter: units.Length = typed("0.254 m")
    efficiency: Annotated[Number, Field(ge=0.01, le=1)] = 0.7
    air_density: units.MassDensity = typed("1.225 kg/m^3")
    max_speed: units.Speed = typed("20 m/s")
    drag_area: units.Area = typed("0 m^2")
    """A of the parasitic power ϱ A v³/(2η), which the paper leaves out."""
    blade_power: units.PowerOrZero = typed("0 W")
    """P0 of the blades' profile power P0 (1 + 3v²/v_tip²), which the paper leaves out."""
    tip_speed: units.PositiveSpeed = typed("120 m/s")

    @property
    def span(self) -> float:
        """The width [m] of the airframe, if its rotors just touch on a circle. This is our assumption."""
        if self.rotors == 1:
            return float(self.rotor_diameter)
        radius = self.rotor_diameter / (2 * math.sin(math.pi / self.rotors))
        return 2 * radius + self.rotor_diameter

    def flight_power(self, speed: float) -> float:
        """Return the power [W] of level flight; Zeng et al., eq. (6), solved for the induced velocity."""
        thrust = self.mass * GRAVITY
        hover = 2 * thrust / (self.rotors * self.rotor_diameter**2 * math.pi * self.air_density)
        # This form of (√(v⁴ + 4c²) - v²)/2 does not cancel at high speed.
        induced = math.sqrt(2 * hover**2 / (math.hypot(speed**2, 2 * hover) + speed**2))
        drag = self.air_density * self.drag_area * speed**3 / 2
        blades = self.blade_power * (1 + 3 * (speed / self.tip_speed) ** 2)
        return (induced * thrust + drag) / self.efficiency + blades

    def best_speed(self) -> float:
        """Return the speed of least power. Speed enters nothing else, so every solver takes this one."""
        from scipy.optimize import minimize_scalar

        inner = minimize_scalar(self.flight_power, bounds=(0, self.max_speed), method="bounded").x
        return float(min((self.max_speed, 0.0, inner), key=self.flight_power))


class Processor(Component):
    """The computer on each UAV; the paper's Table I."""

    energy_coefficient: Positive = 1e-28
    cycles_per_bit: Positive = 1000.0
    clock: units.Frequency = typed("1 GHz")
    sample_size: units.Bits | None = None
    """The size of a training sample. By default a feature takes 32 bits."""

    def energy(self, bits: np.ndarray) -> np.ndarray:
        """Return κ C φ² bits [J]."""
        return self.energy_coefficient * self.cycles_per_bit * self.clock**2 * bits
