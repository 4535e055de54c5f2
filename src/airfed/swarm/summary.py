"""A design as plain data: what `airfed design` prints, and what a run stores for its report."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from airfed.swarm.aggregation import Aggregation, weight_moments
from airfed.swarm.problem import Assessment
from airfed.swarm.violations import violations
from airfed.theory.least_squares import Prediction, predict
from airfed.training.task import Descent, Task


def summarise(checked: Assessment, aggregation: Aggregation, task: Task) -> dict[str, Any]:
    prediction = _predict(checked, aggregation, task.descent, task.target_gap) if task.descent else None
    theorem = checked.rounds if checked.problem.convergence else math.inf
    return _physics(checked) | {
        "rounds": {
            "theorem": int(theorem) if math.isfinite(theorem) else None,
            "exact": prediction and prediction.rounds,
        },
        "target_gap": task.target_gap,
        "error_floor": prediction and prediction.floor,
        "notes": [*_link_notes(checked), *_learning_notes(checked, task, prediction)],
    }


@functools.lru_cache(maxsize=64)
def _predict(
    checked: Assessment, aggregation: Aggregation, descent: Descent, target: float | None
) -> Prediction:
    maps = descent.problem.update_maps(descent.shares, descent.rate, descent.steps)
    return predict(descent.problem, maps, weight_moments(aggregation, checked), target)


@functools.lru_cache(maxsize=64)
def _physics(checked: Assessment) -> dict[str, Any]:
    problem, allocation, swarm = checked.problem, checked.allocation, checked.problem.swarm
    members, violated = swarm.members, violations(checked)
    sources = {
        "uplink": [i for one in members for i in one.interferers],
        "downlink": swarm.downlink_interferers,
    }
    return {
        "feasible": not violated,
        "violated": violated,
        "allocation": {
            "powers_w": list(allocation.powers),
            "leader_power_w": allocation.leader_power,
            "uplink_share": allocation.uplink_share,
            "speed_mps": allocation.speed,
            "uplink_bandwidths_hz": list(allocation.bandwidths),
        },
        "objective": checked.objective,
        "samples": list(problem.samples),
        "packet_bits": problem.packet,
        "flight_power_w": swarm.airframe.flight_power(allocation.speed),
        "success": {name: chances.tolist() for name, chances in checked.success.items()}
        | {"nobody": checked.arrivals.nobody},
        "energy": {
            "battery_j": float(swarm.limits.energy),
            "planned_rounds": checked.rounds,
            "leader_j": float(checked.energy[0]),
            "followers_j": checked.energy[1:].tolist(),
            "compute_j": {"leader": problem.compute_energy[0], "followers": list(problem.compute_energy[1:])},
        },
        "control": {
            "delay_limit_s": problem.delay_limits.tolist(),
            "exact_margin_s": [one.control_gains and one.control_gains.exact_margin() for one in members],
        },
        "layout": {
            "positions_m": [list(uav.position) for uav in swarm.uavs],
            "boresights_rad": problem.channel.boresights.tolist(),
            "interferers": [
                {"link": link, "position_m": list(source.position), "boresight_rad": float(source.boresight)}
                for link, listed in sources.items()
                for source in dict.fromkeys(listed)
            ],
        },
    }


def _link_notes(checked: Assessment) -> Iterator[str]:
    problem, joint = checked.problem, checked.success["joint"]
    if checked.arrivals.nobody > 0.9:
        yield (
            f"In {checked.arrivals.nobody:.0%} of rounds no update arrives: a packet of "
            f"{problem.packet / 8e3:.4g} kB "
            f"must go up and down within {problem.swarm.round_time:g} s. Raise the bandwidths or "
            "link.round_time."
        )
    elif silent := [str(number) for number, chance in enumerate(joint, 1) if chance < 0.01]:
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
        singular = task.descent and task.descent.problem.curvature[0] == 0
        reason = (
            "the data matrix is singular"
            if singular
            else 'it needs one plain full-batch step of "1/smoothness"'
        )
        yield f"Theorem 1 does not apply: {reason}. Energy is planned for the experiment's rounds."
    if prediction is None:
        yield "The exact predictor needs plain full-batch steps on all followers."
    elif prediction.rounds is None and prediction.floor is None:
        yield (
            f"The expected gap is still above the target after {prediction.followed:,} rounds, where the "
            "predictor stops."
        )
    elif prediction.rounds is None:
        yield f"The expected gap never reaches the target: it ends at {prediction.floor:.4g}."
