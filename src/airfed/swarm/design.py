"""A design as plain data: what `airfed design` prints, and what a run stores for its report.

A key ends in its unit. A list has one entry for each follower, unless it says otherwise.
"""

from typing import Literal, TypedDict


class DesignAllocation(TypedDict):
    powers_w: list[float]
    leader_power_w: float
    uplink_share: float
    speed_mps: float
    uplink_bandwidths_hz: list[float]


class DesignSuccess(TypedDict):
    """Chances in one round."""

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

    feasible: bool
    violated: list[str]
    """A sentence for each broken constraint."""
    allocation: DesignAllocation
    objective: float
    samples: list[int]
    packet_bits: float
    flight_power_w: float
    success: DesignSuccess
    energy: DesignEnergy
    control: DesignControl
    layout: DesignLayout


class SwarmDesign(DesignPhysics):
    """An allocation with its exact assessment, and what that means for learning."""

    rounds: DesignRounds
    target_gap: float | None
    error_floor: float | None
    notes: list[str]
    solver_seconds: float
