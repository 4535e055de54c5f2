"""Which value a search tries next on one seed. Values go by their place on the grid."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Stepper:
    steps: range
    bisects: bool
    """Or else it goes up from the first value."""
    checks_ends: bool = True
    """A bisection's own runs can never show that more is worse. Both ends of the grid can."""

    def next_step(self, met: Mapping[int, bool]) -> int | None:
        """Return the next place to try, given whether each one tried so far met the target."""
        if not self.bisects:
            untried = self.steps[len(met) :]
            return untried[0] if untried and not any(met.values()) else None
        below, above = self._bracket(met)
        if above - below > 1:
            return (below + above) // 2
        return next((end for end in self._ends() if end not in met), None)

    def steps_left(self, met: Mapping[int, bool]) -> int:
        """Return a bound on the runs that are still to come."""
        if self.next_step(met) is None:
            return 0
        if not self.bisects:
            return len(self.steps) - len(met)
        below, above = self._bracket(met)
        return (above - below - 1).bit_length() + sum(end not in met for end in self._ends())

    def _bracket(self, met: Mapping[int, bool]) -> tuple[int, int]:
        """Retrace the bisection. It begins just outside the grid, so the answer may lie at or past an end."""
        below, above = self.steps[0] - 1, self.steps[-1] + 1
        while above - below > 1 and (middle := (below + above) // 2) in met:
            if met[middle]:
                above = middle
            else:
                below = middle
        return below, above

    def _ends(self) -> tuple[int, ...]:
        return (self.steps[-1], self.steps[0]) if self.checks_ends else ()
