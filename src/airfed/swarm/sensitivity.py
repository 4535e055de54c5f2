"""How a design fares if the jitter, the interference or the followers are not as it assumed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from airfed.swarm.assessment import Assessment, assess
from airfed.swarm.choice import ChosenDesign
from airfed.swarm.design import DesignChange
from airfed.swarm.members import Interferer
from airfed.swarm.outcome import foresee
from airfed.swarm.settings import Swarm
from airfed.swarm.summary import figures
from airfed.swarm.violations import kinds_of

_JITTER_FACTORS = (0.5, 2, 4)
_JITTER_FROM_NONE = (0.01, 0.02, 0.05)
_INTERFERENCE_DB = (-3, 3, 6)


def sensitivity(choice: ChosenDesign) -> list[DesignChange]:
    """Return the design's figures as it is, and after each change. It is not solved anew."""
    deadline = choice.solution.verdict.brief.deadline if choice.solution else None
    rows: list[DesignChange] = []
    for change, checked in _changed(replace(choice.outcome.checked, predicted_rounds=None)):
        outcome = foresee(checked, choice.outcome.learning, choice.battery_rule)
        rows.append({"change": change, **figures(outcome), "broken": kinds_of(outcome.violations(deadline))})
    return rows


def _changed(checked: Assessment) -> Iterator[tuple[str, Assessment]]:
    problem = checked.problem
    yield "as designed", checked
    for change, swarm in _other_swarms(problem.swarm):
        yield change, assess(replace(problem, swarm=swarm), checked.allocation)
    for who in range(problem.count):
        yield f"follower {who + 1} lost", _without(checked, who)


def _other_swarms(swarm: Swarm) -> Iterator[tuple[str, Swarm]]:
    own_variances = [uav.jitter_variance for uav in swarm.uavs]
    if swarm.jitter_variance or any(own_variances):
        for factor in _JITTER_FACTORS:
            yield f"jitter variance × {factor:g}", _with_jitter(swarm, factor)
    elif None in own_variances:
        for variance in _JITTER_FROM_NONE:
            yield f"jitter variance {variance:g}", swarm.model_copy(update={"jitter_variance": variance})
    if swarm.downlink_interferers or any(follower.interferers for follower in swarm.members):
        for decibels in _INTERFERENCE_DB:
            yield f"interference {decibels:+d} dB", _with_interference(swarm, 10 ** (decibels / 10))


def _with_jitter(swarm: Swarm, factor: float) -> Swarm:
    def scaled(part: Any) -> Any:
        if part.jitter_variance is None:
            return part
        return part.model_copy(update={"jitter_variance": factor * part.jitter_variance})

    return _with_followers(scaled(swarm), scaled).model_copy(update={"leader": scaled(swarm.leader)})


def _with_interference(swarm: Swarm, factor: float) -> Swarm:
    def scaled(sources: tuple[Interferer, ...]) -> tuple[Interferer, ...]:
        return tuple(source.model_copy(update={"power": factor * source.power}) for source in sources)

    louder = _with_followers(
        swarm, lambda one: one.model_copy(update={"interferers": scaled(one.interferers)})
    )
    return louder.model_copy(update={"downlink_interferers": scaled(swarm.downlink_interferers)})


def _with_followers(swarm: Swarm, change: Callable[[Any], Any]) -> Swarm:
    """Change a trait of the followers, whether they stand in a list or a formation."""
    if swarm.formation:
        return swarm.model_copy(update={"formation": change(swarm.formation)})
    return swarm.model_copy(update={"followers": tuple(map(change, swarm.followers))})


def _without(checked: Assessment, who: int) -> Assessment:
    """Return what `assess` gives if one follower sends with no power. The others' chances stay."""
    stays = np.arange(checked.problem.count) != who
    allocation = replace(checked.allocation, powers=tuple((stays * checked.allocation.powers).tolist()))
    success = replace(
        checked.success, uplink=stays * checked.success.uplink, joint=stays * checked.success.joint
    )
    arrivals = replace(checked.arrivals, success=stays * checked.arrivals.success)
    return Assessment(checked.problem, allocation, success, arrivals)
