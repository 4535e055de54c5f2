"""Estimates of the memory that a design takes, so that one too large is refused before it starts.

Each counts the arrays that are alive at the peak, and errs high by less than a factor of three.
"""

import functools

from airfed.core.memory import require_memory
from airfed.swarm import fluid
from airfed.swarm.channel import EVERYONE
from airfed.swarm.problem import Problem
from airfed.swarm.quadrature import EXACT, ROUGH, SEARCH, Fineness, count_leader_nodes, count_own_nodes

_DOUBLE = 8
_FEWER_NODES = (
    "Lower link.antenna_steps or leave it out, or give fewer interferers, followers or link.antenna.ports."
)


@functools.lru_cache(maxsize=16)
def require_assessment(problem: Problem) -> None:
    require_memory(_assessment_bytes(problem), "Integrating the swarm's chances", _FEWER_NODES)


def require_default_solver(problem: Problem, grids_in_a_table: int) -> None:
    one_table = grids_in_a_table * max(_grid_sizes(problem, ROUGH))
    refinement = sum(_grid_sizes(problem, SEARCH))
    needed = max(
        _DOUBLE * one_table + _fluid_bytes(problem), _DOUBLE * refinement + _assessment_bytes(problem)
    )
    require_memory(needed, "Designing the swarm", _FEWER_NODES)


def require_dual_solver(problem: Problem, samples: int, points_at_once: int) -> None:
    require_assessment(problem)
    links = samples * problem.count
    drawing = _DOUBLE * links * (5 * _sources(problem) + 6) + samples * _fluid_draw_bytes(problem)
    evaluating = _DOUBLE * links * (7 * points_at_once + 3)
    require_memory(
        max(drawing, evaluating),
        f"The dual solver with {samples:,} samples of {problem.count} followers",
        'Lower link.allocation.samples, or use solver = "quadrature".',
    )


def _sources(problem: Problem) -> int:
    """Return the most transmitters that one receiver hears, the wanted one included."""
    channel = problem.channel
    return 1 + max(channel.uplink.strength.shape[1], channel.downlink.strength.shape[1])


def _grid_sizes(problem: Problem, fineness: Fineness) -> list[int]:
    channel = problem.channel
    return [
        count_leader_nodes(channel, who, fineness) * count_own_nodes(channel, who, fineness)
        for who in range(problem.count)
    ]


def _assessment_bytes(problem: Problem) -> float:
    leader = count_leader_nodes(problem.channel, EVERYONE, EXACT)
    own = max(count_own_nodes(problem.channel, who, EXACT) for who in range(problem.count))
    grids = 10 * leader * own
    heard = 7 * (leader + own) * _sources(problem)
    arrivals = 7 * leader * problem.count
    needed = _DOUBLE * (grids + heard + arrivals)
    if problem.swarm.antenna.ports > 1:
        # Two tables of quantiles for each link stay in a cache, under the interferers' powers as the key.
        rows = 2 * problem.count * (leader + own)
        needed += _DOUBLE * rows * (fluid.QUANTILES + _sources(problem))
    return needed + _fluid_bytes(problem)


def _fluid_draw_bytes(problem: Problem) -> int:
    """Return what one draw of one fluid link takes while it is computed."""
    ports = problem.swarm.antenna.ports
    return 0 if ports == 1 else 10 * _DOUBLE * ports * _sources(problem)


def _fluid_bytes(problem: Problem) -> int:
    return fluid.SAMPLES * _fluid_draw_bytes(problem)
