"""From an assessed allocation to its design."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Literal

from airfed.swarm.aggregation import Aggregation
from airfed.swarm.assessment import Assessment
from airfed.swarm.design import (
    ComputeEnergy,
    DesignAllocation,
    DesignControl,
    DesignEnergy,
    DesignLayout,
    DesignPhysics,
    DesignRounds,
    DesignSuccess,
    PlacedInterferer,
    SwarmDesign,
)
from airfed.swarm.members import Interferer
from airfed.swarm.prediction import predict_learning
from airfed.swarm.problem import Allocation, Problem
from airfed.swarm.violations import violations
from airfed.theory.least_squares import Prediction
from airfed.training.task import Task


def summarise(
    checked: Assessment, aggregation: Aggregation, task: Task, solver_seconds: float
) -> SwarmDesign:
    prediction = None
    if task.descent:
        prediction = predict_learning(checked, aggregation, task.descent, task.target_gap)
    theorem_ends = checked.problem.convergence is not None and math.isfinite(checked.rounds)
    return {
        **_physics(checked),
        "rounds": DesignRounds(
            theorem=int(checked.rounds) if theorem_ends else None,
            exact=prediction.rounds if prediction else None,
        ),
        "target_gap": task.target_gap,
        "error_floor": prediction.floor if prediction else None,
        "notes": [*_link_notes(checked), *_learning_notes(checked, task, prediction)],
        "solver_seconds": solver_seconds,
    }


@functools.lru_cache(maxsize=64)
def _physics(checked: Assessment) -> DesignPhysics:
    problem = checked.problem
    violated = [violation.message for violation in violations(checked)]
    return DesignPhysics(
        feasible=not violated,
        violated=violated,
        allocation=_allocation(checked.allocation),
        objective=checked.objective,
        samples=list(problem.samples),
        packet_bits=problem.packet,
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
        nobody=checked.arrivals.nobody,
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


def _link_notes(checked: Assessment) -> Iterator[str]:
    problem = checked.problem
    silent = [str(number) for number, chance in enumerate(checked.success.joint, 1) if chance < 0.01]
    if checked.arrivals.nobody > 0.9:
        yield (
            f"In {checked.arrivals.nobody:.0%} of rounds no update arrives: a packet of "
            f"{problem.packet / 8e3:.4g} kB must go up and down within {problem.swarm.round_time:g} s. "
            "Raise the bandwidths or link.round_time."
        )
    elif silent:
        yield (
            f"These followers arrive in under 1% of rounds, so their data hardly count: {', '.join(silent)}."
        )


def _learning_notes(checked: Assessment, task: Task, prediction: Prediction | None) -> Iterator[str]:
    if task.participation < 1:
        yield (
            "The design's figures are for rounds in which all followers take part. With "
            f"training.participation = {task.participation:g}, fewer updates arrive and less energy is spent."
        )
    if task.target_gap is None:
        return
    if checked.problem.convergence is None:
        yield (
            f"Theorem 1 does not apply: {_why_no_theorem(task)}. "
            "Energy is planned for the experiment's rounds."
        )
    if prediction is None:
        yield "The exact predictor needs plain full-batch steps on all followers, and a plain server."
    elif prediction.rounds is None and prediction.floor is None:
        yield (
            f"The expected gap is still above the target after {prediction.followed:,} rounds, where the "
            "predictor stops."
        )
    elif prediction.rounds is None:
        yield f"The expected gap never reaches the target: it ends at {prediction.floor:.4g}."


def _why_no_theorem(task: Task) -> str:
    if task.descent:
        least_curvature, _ = task.descent.problem.curvature
        if least_curvature == 0:
            return "the data matrix is singular"
    return 'it needs one plain full-batch step of "1/smoothness"'
