"""The gain of a directional antenna; Zeng et al., eqs. (2) and (3)."""

from dataclasses import dataclass

import numpy as np


def wrap(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi


@dataclass(frozen=True)
class Pattern:
    side_lobe: float
    steps: int | None = None
    """M of the staircase (3), or None for the smooth lobe (2)."""

    def gain(self, offset: np.ndarray) -> np.ndarray:
        """Return the gain at an angle [rad] from the boresight."""
        x = np.abs(wrap(offset))
        level = x if self.steps is None else np.minimum(np.floor(x * self.steps), self.steps - 1) / self.steps
        return np.where(x <= 1, np.cos(np.pi / 2 * level) ** 2, self.side_lobe)

    @property
    def edges(self) -> np.ndarray:
        """The offsets at which the gain jumps."""
        return np.array([-1.0, 1.0]) if self.steps is None else np.linspace(-1, 1, 2 * self.steps + 1)
