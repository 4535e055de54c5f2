"""From the known gains to a beam, and to the places of movable antennas, as the settings ask."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.radio.beamforming.combiners import Combiner, MaxMin
from airfed.radio.beamforming.descent import FULL, quick_schedule, search
from airfed.radio.beamforming.paths import Beams, Paths
from airfed.radio.beamforming.settings import SPACING, Array

_MOST_SWEEPS = 3


@dataclass(frozen=True)
class Aimer:
    combiner: Combiner | MaxMin
    weights: Float[np.ndarray, " device"]
    devices: Int[np.ndarray, " device"]
    """Stable ids."""
    bits: int | None
    is_thorough: bool
    """Whether beams are so few that each can take the full schedule."""

    def aim(
        self, paths: Paths, phases: Complex[np.ndarray, "case element"] | None, start: Beams | None = None
    ) -> Beams:
        """Without `phases`, the surface gets those of the max-min beam, whatever the combiner."""
        if phases is not None:
            start = Beams(start.combiners, start.phases[:, :0]) if start else None
            return Beams(self.aim(paths.through(phases), None, start).combiners, phases)
        if isinstance(self.combiner, MaxMin):
            return self._max_min(paths, start)
        phases = self._max_min(paths, start).phases if paths.elements else paths.direct[:, 0, 0, :0]
        gains = paths.through(phases).direct
        return Beams(self.combiner.combine(gains, self.weights), phases)

    def _max_min(self, paths: Paths, start: Beams | None) -> Beams:
        schedule = FULL if self.is_thorough else quick_schedule(paths)
        # The descent amplifies rounding, so the order of the rows must not reach it.
        order = self.devices.argsort()
        return search(
            paths.of_devices(order), self.weights[None, order], schedule, bits=self.bits, start=start
        )


def best_stops(
    server: Array, at_all_stops: Paths, weights: Float[np.ndarray, " device"]
) -> Int[np.ndarray, " antenna"]:
    """Start as a fixed array, and move one antenna at a time to the stop at which J is least.

    `at_all_stops` has one case, with a stop in the place of each antenna. A surface keeps the phases that
    suit the fixed array meanwhile.
    """
    stops = server.stops
    taken = np.searchsorted(stops, server.fixed_places)
    fixed = Paths(
        at_all_stops.direct[..., taken], at_all_stops.to_surface, at_all_stops.from_surface[:, taken]
    )
    beam = search(fixed, weights[None], FULL)
    gains = at_all_stops.through(beam.phases).direct[0]
    # No place helps a device without gains.
    weights = weights[None] * gains.any(axis=(0, 2))
    least = fixed.costs(beam, weights).max()
    for _ in range(_MOST_SWEEPS):
        before = least
        for antenna in range(server.antennas):
            others = stops[np.delete(taken, antenna)]
            free = np.flatnonzero((np.abs(stops[:, None] - others) > SPACING - 1e-9).all(1))
            tried = np.where(np.arange(server.antennas) == antenna, free[:, None], taken)
            paths = Paths.without_surface(np.moveaxis(gains[..., tried], 2, 0))
            costs = paths.costs(search(paths, weights, quick_schedule(paths)), weights).max(1)
            if costs.min() < least:
                taken, least = tried[costs.argmin()], costs.min()
        if least == before:
            break
    return np.sort(taken)
