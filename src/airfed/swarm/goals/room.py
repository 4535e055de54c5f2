"""Where the UAVs may go: each within its radius, and all apart."""

import numpy as np
from jaxtyping import Bool, Complex, Float

from airfed.core.errors import SettingError
from airfed.swarm.goals.brief import Free
from airfed.swarm.settings import Swarm
from airfed.swarm.violations import name_of

_SAFETY_MARGIN = 1e-4
"""A share of the separation, against rounding."""
_ATTEMPTS = 8

Places = Complex[np.ndarray, "*draft uav"]


class Room:
    def __init__(self, swarm: Swarm, free: frozenset[Free]) -> None:
        self.homes = swarm.places
        self.separation = swarm.separation
        distances = np.abs(self.homes[:, None] - self.homes)
        self.scale = float(distances[0, 1:].mean()) / 2
        """A length [m] over which the links change much."""

        self.radii = np.zeros(len(self.homes))
        if "leader.position" in free:
            anywhere = 2 * (distances[0].max() + self.separation)
            self.radii[0] = anywhere if swarm.leader.radius is None else swarm.leader.radius
        if "followers.position" in free:
            self.radii[1:] = [follower.radius for follower in swarm.members]
        self.movers = np.flatnonzero(self.radii)

        closest = distances - self.radii[:, None] - self.radii
        can_change = self.radii[:, None] + self.radii > 0
        self._pairs = np.nonzero(np.triu(can_change & (closest < 1.01 * self.separation), 1))

    def margins(self, places: Places) -> Float[np.ndarray, "*draft constraint"]:
        """Return a number for each radius and pair that could collide, which is negative where it fails."""
        moved = np.abs(places - self.homes)[..., self.movers] / self.radii[self.movers]
        return np.concatenate([(1 - moved**2) / 2, self._clearances(places)], axis=-1)

    def _clearances(self, places: Places) -> Float[np.ndarray, "*draft pair"]:
        one, other = self._pairs
        return np.abs(places[..., one] - places[..., other]) / self.separation - 1

    def holds(self, places: Places) -> Bool[np.ndarray, "*draft"]:
        """Tell whether those that may move keep their distance."""
        return np.asarray((self._clearances(places) >= -1e-9).all(axis=-1))

    def within_radii(self, places: Places) -> Places:
        moves = places - self.homes
        # The rounding of a position must not carry it past the edge.
        reach = np.maximum(self.radii - 1e-7, 0)
        is_outside = np.abs(moves) > reach
        return np.where(is_outside, self.homes + reach * np.exp(1j * np.angle(moves)), places)

    def parted(self, places: Complex[np.ndarray, " uav"]) -> Complex[np.ndarray, " uav"]:
        """Return places near these that keep the separation, or else the least crowded that were found."""
        if self.holds(places):
            return places
        generator = np.random.default_rng(0)
        attempts = []
        for attempt in range(_ATTEMPTS):
            # The first shake only breaks a symmetry, such as that of a line.
            size = 0.01 * self.separation if attempt == 0 else np.minimum(self.radii, self.scale)
            shake = size * (generator.standard_normal((len(places), 2)) @ [1, 1j])
            attempts.append(self._pushed_apart(places + shake))
            if self.holds(attempts[-1]):
                break
        return max(attempts, key=lambda found: self._clearances(found).min())

    def _pushed_apart(self, places: np.ndarray) -> np.ndarray:
        from scipy.optimize import least_squares

        def decoded(point: np.ndarray) -> np.ndarray:
            return self.within_radii(self.homes + self.separation * np.ascontiguousarray(point).view(complex))

        def overlaps(point: np.ndarray) -> np.ndarray:
            return np.minimum(self._clearances(decoded(point)) - _SAFETY_MARGIN, 0)

        # From inside the radii, since beyond them a step changes nothing.
        start = 0.99 * (self.within_radii(places) - self.homes) / self.separation
        return decoded(least_squares(overlaps, start.view(float), max_nfev=100).x)

    def require(self) -> None:
        """Refuse radii within which no layout keeps the separation."""
        places = self.parted(self.homes)
        if self.holds(places):
            return
        closest = self._clearances(places).argmin()
        one, other = (int(uavs[closest]) for uavs in self._pairs)
        raise SettingError(
            "link.allocation.free",
            f"leaves no room for a separation of {self.separation:.6g} m: within their radii, the best "
            f"layout found keeps {name_of(one)} and {name_of(other)} only "
            f"{abs(places[one] - places[other]):.4g} m apart. Widen a radius, move the positions apart, or "
            "lower link.limits.separation.",
        )
