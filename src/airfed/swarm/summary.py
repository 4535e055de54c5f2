"""From an assessed allocation to its design, and to the overrides that fix it."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args

from airfed.swarm.assessment import Assessment
from airfed.swarm.choice import ChosenDesign
from airfed.swarm.design import (
    ComputeEnergy,
    DesignAllocation,
    DesignBefore,
    DesignControl,
    DesignEnergy,
    DesignFigures,
    DesignGoal,
    DesignLayout,
    DesignPhysics,
    DesignRounds,
    DesignSuccess,
    DesignWorstCase,
    PlacedInterferer,
    SwarmDesign,
)
from airfed.swarm.goals.brief import Free
from airfed.swarm.goals.solver import Solution
from airfed.swarm.goals.verdict import Verdict
from airfed.swarm.members import Follower, Formation, Interferer, Leader
from airfed.swarm.notes import explanations_of, warnings_on
from airfed.swarm.outcome import Outcome
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.settings import Swarm
from airfed.swarm.violations import kinds_of
from airfed.training.task import Task


def summarise(choice: ChosenDesign, task: Task) -> SwarmDesign:
    outcome = choice.outcome
    return {
        "feasible": not choice.violations,
        "violated": [violation.message for violation in choice.violations],
        **_physics(outcome.checked),
        **figures(outcome),
        "target_gap": task.target_gap,
        "goal": _goal(choice.solution) if choice.solution else None,
        "settings": _fixing_settings(choice),
        "notes": [*warnings_on(choice, task), *explanations_of(choice, task)],
        "solver_seconds": choice.answer.seconds,
    }


def figures(outcome: Outcome) -> DesignFigures:
    convergence = outcome.learning.convergence
    arriving_share = outcome.checked.objective / sum(outcome.checked.problem.samples)
    theorem = convergence.rounds(arriving_share) if convergence else math.inf
    return DesignFigures(
        objective=outcome.checked.arriving,
        rounds=DesignRounds(theorem=int(theorem) if math.isfinite(theorem) else None, exact=outcome.rounds),
        round_time_s=outcome.round_time,
        time_to_target_s=outcome.time,
        energy_to_target_j=outcome.energy,
        error_floor=outcome.floor,
        samples_per_second=outcome.samples_per_second,
        samples_per_joule=outcome.samples_per_joule,
    )


def _goal(solution: Solution) -> DesignGoal:
    brief = solution.verdict.brief
    paper = solution.paper.outcomes[0]
    before: DesignBefore = {
        **figures(paper),
        "broken": kinds_of(solution.paper.violations),
        "success": _success(paper.checked),
        "layout": _layout(paper.checked.problem),
        "worst_case": _worst_case(solution.paper),
    }
    return DesignGoal(
        name=brief.goal,
        figure=brief.figure,
        free=[name for name in get_args(Free) if name in solution.free],
        before=before,
        worst_case=_worst_case(solution.verdict),
    )


def _worst_case(verdict: Verdict) -> DesignWorstCase | None:
    if verdict.brief.jitter_range is None:
        return None
    return {**figures(verdict.worst), "jitter_variance": verdict.worst.checked.problem.swarm.jitter_variance}


@functools.lru_cache(maxsize=64)
def _physics(checked: Assessment) -> DesignPhysics:
    problem = checked.problem
    return DesignPhysics(
        allocation=_allocation(checked.allocation),
        samples=list(problem.samples),
        packet_bits=problem.packet,
        compute_time_s=problem.compute_time,
        flight_power_w=problem.swarm.airframe.flight_power(checked.allocation.speed),
        success=_success(checked),
        energy=_energy(checked),
        control=_control(problem),
        layout=_layout(problem),
    )


def _allocation(allocation: Allocation) -> DesignAllocation:
    return DesignAllocation(
        powers_w=list(allocation.powers),
        leader_power_w=allocation.leader_power,
        uplink_share=allocation.uplink_share,
        speed_mps=allocation.speed,
        uplink_bandwidths_hz=list(allocation.bandwidths),
    )


def _success(checked: Assessment) -> DesignSuccess:
    return DesignSuccess(
        uplink=checked.success.uplink.tolist(),
        downlink=checked.success.downlink.tolist(),
        joint=checked.success.joint.tolist(),
        control=checked.success.control.tolist(),
        nobody=checked.nobody,
    )


def _energy(checked: Assessment) -> DesignEnergy:
    leader_needs, *followers_need = checked.energy.tolist()
    leader_computes, *followers_compute = checked.problem.compute_energy
    return DesignEnergy(
        battery_j=float(checked.problem.swarm.limits.energy),
        planned_rounds=checked.rounds,
        leader_j=leader_needs,
        followers_j=followers_need,
        compute_j=ComputeEnergy(leader=leader_computes, followers=followers_compute),
    )


def _control(problem: Problem) -> DesignControl:
    all_gains = [follower.control_gains for follower in problem.swarm.members]
    return DesignControl(
        delay_limit_s=problem.delay_limits.tolist(),
        exact_margin_s=[gains.exact_margin() if gains else None for gains in all_gains],
    )


def _layout(problem: Problem) -> DesignLayout:
    swarm = problem.swarm
    on_uplinks = [source for follower in swarm.members for source in follower.interferers]
    return DesignLayout(
        positions_m=[list(uav.position) for uav in swarm.uavs],
        boresights_rad=problem.channel.boresights.tolist(),
        interferers=[*_placed("uplink", on_uplinks), *_placed("downlink", swarm.downlink_interferers)],
    )


def _placed(link: Literal["uplink", "downlink"], sources: Iterable[Interferer]) -> list[PlacedInterferer]:
    distinct = dict.fromkeys(sources)
    return [
        PlacedInterferer(link=link, position_m=list(source.position), boresight_rad=float(source.boresight))
        for source in distinct
    ]


def _fixing_settings(choice: ChosenDesign) -> dict[str, Any]:
    """Return the overrides that fix the design. They are numbers, text and lists, so their JSON is TOML."""
    allocation = choice.answer.allocation
    chosen = choice.outcome.checked.problem.swarm
    # The kind comes first, and drops the written keys that a fixed allocation does not have.
    settings: dict[str, Any] = {
        "link.allocation": "fixed",
        "link.allocation.powers": [_typed(power, "W") for power in allocation.powers],
        "link.allocation.leader_power": _typed(allocation.leader_power, "W"),
        "link.allocation.uplink_share": float(allocation.uplink_share),
        "link.allocation.speed": _typed(allocation.speed, "m/s"),
    }
    if allocation.bandwidths != choice.outcome.checked.problem.even_bandwidths:
        settings["link.allocation.bandwidths"] = [_typed(band, "Hz") for band in allocation.bandwidths]
    settings["link.allocation.battery_rounds"] = "theorem" if choice.battery_rule == "theorem" else "exact"
    settings["link.round_time"] = _typed(choice.outcome.round_time, "s")
    return settings | dict(_layout_changes(choice.given, chosen))


def _layout_changes(given: Swarm, chosen: Swarm) -> Iterator[tuple[str, Any]]:
    yield from _changes("link.leader", given.leader, chosen.leader)
    for index, (before, after) in enumerate(zip(given.followers, chosen.followers, strict=True)):
        yield from _changes(f"link.followers.{index}", before, after)
    if given.formation and chosen.formation and chosen.formation != given.formation:
        yield from _formation_changes(given.formation, chosen.formation)


def _formation_changes(given: Formation, chosen: Formation) -> Iterator[tuple[str, Any]]:
    # The experiment does not hold the pattern of a default formation.
    yield "link.formation.shape", given.shape
    yield "link.formation.count", given.count
    yield "link.formation.spacing", _typed(given.spacing, "m")
    if chosen.positions and chosen.positions != given.positions:
        yield "link.formation.positions", [list(position) for position in chosen.positions]
    if chosen.boresights and chosen.boresights != given.boresights:
        yield "link.formation.boresights", [_typed(aim, "rad") for aim in chosen.boresights]


def _changes(key: str, before: Leader | Follower, after: Leader | Follower) -> Iterator[tuple[str, Any]]:
    if after.position != before.position:
        yield f"{key}.position", list(after.position)
    if after.boresight is not None and after.boresight != before.boresight:
        yield f"{key}.boresight", _typed(after.boresight, "rad")


def _typed(value: float, unit: str) -> str:
    """Fourteen digits are all that a quantity keeps."""
    return f"{value:.14g} {unit}"
