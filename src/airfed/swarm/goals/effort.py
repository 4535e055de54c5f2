"""How hard a subset of the free variables is searched."""

from dataclasses import dataclass, replace

from airfed.swarm.goals.brief import Brief, Free
from airfed.swarm.goals.verdict import Verdict

_SLIGHT_RADIO = 0.05
"""Of the flight's power."""


@dataclass(frozen=True)
class Effort:
    """How many starts of each kind are tried, and how many of them are followed to the end."""

    known: int = 2
    scanned: int = 2
    beside_followers: int = 3
    switched: int = 2
    turned: int = 0
    finalists: int = 2
    iterations: int = 100
    """Of one descent, at most."""


def effort_for(brief: Brief, free: frozenset[Free], known: Verdict) -> Effort:
    """`known` is the best design of the smaller subsets."""
    effort = Effort()
    layout_variables = len(free - {"round_time"})
    if {"round_time", "leader.position"} <= free:
        # Beside a follower, the round can be many times shorter. Only a descent shows which is best.
        finalists = 5 if layout_variables == 1 else 3
        effort = replace(effort, beside_followers=max(5, brief.problem.count // 3), finalists=finalists)
    if layout_variables and _gains_little(brief, free, known):
        slight = Effort(known=1, scanned=0, beside_followers=0, switched=0, finalists=1, iterations=10)
        if layout_variables > 1:
            return slight
        return replace(slight, scanned=1, beside_followers=3, finalists=2, iterations=30)
    if layout_variables > 1:
        # The smaller subsets have settled who speaks.
        effort = replace(effort, switched=0)
    if brief.goal in ("arrivals", "error-floor"):
        # These want every follower heard, so the leader's lobe must suit all of them at once.
        effort = replace(effort, beside_followers=1, turned=2, finalists=2)
    return effort


def _gains_little(brief: Brief, free: frozenset[Free], known: Verdict) -> bool:
    """Tell whether the round is fixed, and the target is reached as soon as if no packet were lost."""
    if (
        brief.goal not in ("time", "energy")
        or not brief.is_predicted
        or "round_time" in free
        or known.violations
    ):
        return False
    radio_is_slight = brief.problem.swarm.max_power < _SLIGHT_RADIO * brief.flight_power
    rounds = known.worst.rounds
    without_losses = brief.without_losses.rounds
    return bool(
        (brief.goal == "time" or radio_is_slight) and rounds and without_losses and rounds <= without_losses
    )
