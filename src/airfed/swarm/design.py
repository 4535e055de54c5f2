"""A design as plain data: what `airfed design` prints, and what a run stores for its report.

A key ends in its unit. A list has one entry for each follower, unless it says otherwise.
"""

from typing import Any, Literal, TypedDict


class DesignAllocation(TypedDict):
    powers_w: list[float]
    leader_power_w: float
    uplink_share: float
    speed_mps: float
    uplink_bandwidths_hz: list[float]


class DesignSuccess(TypedDict):
    """Chances in one round. A follower's are for a round in which it takes part."""

    uplink: list[float]
    downlink: list[float]
    joint: list[float]
    control: list[float]
    nobody: float


class ComputeEnergy(TypedDict):
    """Of one round [J]."""

    leader: float
    followers: list[float]


class DesignEnergy(TypedDict):
    """The battery, and the least one with which each UAV lasts the planned rounds."""

    battery_j: float
    planned_rounds: float
    leader_j: float
    followers_j: list[float]
    compute_j: ComputeEnergy


class DesignControl(TypedDict):
    delay_limit_s: list[float]
    exact_margin_s: list[float | None]


class PlacedInterferer(TypedDict):
    link: Literal["uplink", "downlink"]
    position_m: list[float]
    boresight_rad: float


class DesignLayout(TypedDict):
    """The leader comes first in the positions and the boresights."""

    positions_m: list[list[float]]
    boresights_rad: list[float]
    interferers: list[PlacedInterferer]


class DesignRounds(TypedDict):
    """Rounds to the target gap, where they are known."""

    theorem: int | None
    exact: int | None


class DesignPhysics(TypedDict):
    """What follows from the swarm and its allocation alone."""

    allocation: DesignAllocation
    samples: list[int]
    packet_bits: float
    compute_time_s: float
    """The part of a round in which the radios wait."""
    flight_power_w: float
    success: DesignSuccess
    energy: DesignEnergy
    control: DesignControl
    layout: DesignLayout


class DesignFigures(TypedDict):
    """What a design achieves. None stands for what is not predicted, or never reached."""

    objective: float
    """Samples that arrive in a round."""
    rounds: DesignRounds
    round_time_s: float
    time_to_target_s: float | None
    energy_to_target_j: float | None
    """Of all UAVs together, on average."""
    error_floor: float | None
    samples_per_second: float
    samples_per_joule: float


class DesignWorstCase(DesignFigures):
    """A design at the jitter of its range that suits the goal least."""

    jitter_variance: float


class DesignBefore(DesignFigures):
    """The paper's design for the swarm as it was given."""

    broken: list[str]
    """The kinds of constraint that it breaks."""
    success: DesignSuccess
    layout: DesignLayout
    worst_case: DesignWorstCase | None


class DesignGoal(TypedDict):
    name: str
    figure: str
    """The key of the figure that it makes best."""
    free: list[str]
    before: DesignBefore
    worst_case: DesignWorstCase | None


class DesignChange(DesignFigures):
    """The design in a swarm that differs from the one it was made for."""

    change: str
    broken: list[str]
    """The kinds of constraint that it then breaks."""


class SwarmDesign(DesignPhysics, DesignFigures):
    """An allocation with its exact assessment, and what that means for learning."""

    feasible: bool
    violated: list[str]
    """A sentence for each broken constraint."""
    target_gap: float | None
    goal: DesignGoal | None
    """None for the paper's problem, and for an allocation that was given."""
    settings: dict[str, Any]
    """Overrides that fix this design, in the order in which they apply."""
    notes: list[str]
    solver_seconds: float
