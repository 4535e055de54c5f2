"""The turn that errors of phase and timing give to a device's signal."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Complex

from airfed.kernels.choice import HOST
from airfed.radio.gains import Chunk

CYCLIC_PREFIX = 144 / 2048
"""As a share of a symbol. It is that of LTE and 5G, and our assumption."""


@dataclass(frozen=True)
class Misalignment:
    phase: float
    """The deviation σ of a Gaussian phase [rad]."""
    phase_is_held: bool
    """Whether one phase lasts the whole round."""
    timing: float
    """The largest lateness [s]. Each device's is uniform up to it, and lasts the round."""

    def turns(self, chunk: Chunk) -> Complex[np.ndarray, "#symbol device #subcarrier"]:
        """Return factors of magnitude one."""
        each_symbol = replace(chunk, subcarriers=1, backend=HOST)
        once = each_symbol.for_round()
        drawn = (once if self.phase_is_held else each_symbol).at("phase error").planes(1)
        turns = np.exp(1j * (self.phase * math.sqrt(2)) * drawn.real[:, :, 0])
        if self.timing:
            lateness = self.timing * once.at("timing error").uniforms()[..., None]
            # The carrier lies at the band's centre, and its own turn is part of the phase error.
            frequencies = chunk.spacing * (np.arange(chunk.subcarriers) - (chunk.subcarriers - 1) / 2)
            turns = turns * np.exp(-2j * np.pi * lateness * frequencies).astype(np.complex64)
        return chunk.backend.place(turns.astype(np.complex64))
