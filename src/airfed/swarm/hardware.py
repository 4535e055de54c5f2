"""What flying costs a UAV."""

import math
from typing import Annotated

from pydantic import Field

from airfed.core import units
from airfed.core.component import Component, Count, Number
from airfed.core.units import typed

GRAVITY = 9.81


class Airframe(Component):
    """The multirotor that every UAV is, which sets the power of flight."""

    mass: units.Mass = typed("1.5 kg")
    """The mass of one UAV, with all that it carries. The default is our assumption."""
    rotors: Annotated[Count, Field(le=100)] = 4
    """The number of rotors. The default is the paper's."""
    rotor_diameter: units.Length = typed("0.254 m")
    """The diameter of each rotor. The default is the paper's."""
    efficiency: Annotated[Number, Field(ge=0.01, le=1)] = 0.7
    """The share of the battery's power that the rotors pass to the air. The default is the paper's."""
    air_density: units.MassDensity = typed("1.225 kg/m^3")
    """The density ϱ of the air. The default is the paper's."""
    max_speed: units.Speed = typed("20 m/s")
    """The highest speed that a design may choose. The default is the paper's."""
    drag_area: units.Area = typed("0.03 m^2")
    """The area A with which the body resists the air, which adds ϱ A v³/(2η) to the power of flight at the
    speed v and the efficiency η. The default is our assumption, and the paper has "0 m^2"."""
    blade_power: units.PowerOrZero = typed("30 W")
    """The power P0 that turning the blades takes in a hover, which grows to P0 (1 + 3v²/v_tip²) at the speed
    v. The default is our assumption for the default rotors, and the paper has "0 W"."""
    tip_speed: units.PositiveSpeed = typed("120 m/s")
    """The speed v_tip of the blades' tips, which matters only with a `blade_power`. The default is our
    assumption."""

    @property
    def span(self) -> float:
        """The width [m] of the airframe, if its rotors just touch on a circle. This is our assumption."""
        if self.rotors == 1:
            return float(self.rotor_diameter)
        radius = self.rotor_diameter / (2 * math.sin(math.pi / self.rotors))
        return 2 * radius + self.rotor_diameter

    def flight_power(self, speed: float) -> float:
        """Return the power [W] of level flight: induced (Zeng et al., eq. (6)), of drag, and of blades."""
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
