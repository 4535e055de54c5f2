"""Which value a search tries next on one seed. Values go by their place on the grid."""

from collections.abc import Mapping
from dataclasses import dataclass

from airfed.store.searches import Attempt

# Our choices, well past how much runs differ by chance.
_CLEARLY_LESS_ACCURATE = 0.1
_CLEARLY_MORE_LOSS = 2

Tried = Mapping[int, Attempt]


@dataclass(frozen=True)
class Stepper:
    """A bisection assumes that more is better. Where its runs contradict that, a scan follows it."""

    steps: range
    bisects: bool
    """Or else it scans: it goes up from the first value until one meets the target."""
    checks_ends: bool = True
    """A bisection's own runs can never show that more is worse. Both ends of the grid can. They are always
    tried where no value has met the target."""
    is_accuracy: bool = True

    def next_step(self, tried: Tried) -> int | None:
        below, above = self._bracket(tried)
        if above - below > 1:
            return (below + above) // 2
        return next(iter(self._ends(tried) or self._scan(tried)), None)

    def steps_left(self, tried: Tried) -> int:
        """Return a bound on the runs that are still to come. It rises when a scan becomes necessary."""
        below, above = self._bracket(tried)
        return ((above - below - 1).bit_length() + len(self._ends(tried))) or len(self._scan(tried))

    def _bracket(self, tried: Tried) -> tuple[int, int]:
        """Retrace the bisection. It begins just outside the grid, so the answer may lie at or past an end."""
        if not self.bisects:
            return 0, 1
        below, above = self.steps[0] - 1, self.steps[-1] + 1
        while above - below > 1 and (middle := (below + above) // 2) in tried:
            if tried[middle].met:
                above = middle
            else:
                below = middle
        return below, above

    def _ends(self, tried: Tried) -> list[int]:
        is_due = self.bisects and (self.checks_ends or not any(one.met for one in tried.values()))
        return [end for end in (self.steps[-1], self.steps[0]) if is_due and end not in tried]

    def _scan(self, tried: Tried) -> list[int]:
        if self.bisects and not self._more_is_worse(tried):
            return []
        lowest_met = min((step for step in tried if tried[step].met), default=self.steps.stop)
        return [step for step in range(self.steps.start, lowest_met) if step not in tried]

    def _more_is_worse(self, tried: Tried) -> bool:
        """Tell whether a value missed above one that met the target, or the top ended clearly worse."""
        *lower, top = attempts = [tried[step] for step in sorted(tried)]
        met = [one.met for one in attempts]
        if any(met):
            return met != sorted(met)
        finals = [one.final for one in lower if one.final is not None and one.status != "diverged"]
        if not finals:
            return False
        if top.final is None or top.status == "diverged":
            return True
        if self.is_accuracy:
            return top.final < max(finals) - _CLEARLY_LESS_ACCURATE
        return top.final > _CLEARLY_MORE_LOSS * min(finals)
