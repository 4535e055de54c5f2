"""From the known gains to a beam, as the settings ask."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float, Int

from airfed.radio.beamforming.combiners import Combiner, MaxMin
from airfed.radio.beamforming.descent import FULL, quick_course, search
from airfed.radio.beamforming.paths import Beams, Paths


@dataclass(frozen=True)
class Aimer:
    combiner: Combiner | MaxMin
    weights: Float[np.ndarray, " device"]
    devices: Int[np.ndarray, " device"]
    """Stable ids."""
    bits: int | None
    is_thorough: bool
    """Whether beams are so few that each can take the full course."""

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
        course = FULL if self.is_thorough else quick_course(paths)
        # The descent amplifies rounding, so the order of the rows must not reach it.
        order = self.devices.argsort()
        return search(paths.of_devices(order), self.weights[None, order], course, bits=self.bits, start=start)
