"""A round's time and energy, split into parts that add up to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from airfed.kernels.arrays import is_tensor
from airfed.links.costs import Cost, joules_of

_TIMES = {"compute": "compute_time_s", "downlink": "downlink_time_s", "uplink": "uplink_time_s"}
"""By cause. A moment in which several overlap counts for the first of them."""
_ENERGIES = {"compute": "compute_energy_j", "flight": "flight_energy_j"}
_ENERGIES |= dict.fromkeys(("uplink", "downlink", "amplifier", "circuits"), "radio_energy_j")

TIME_PARTS = (*_TIMES.values(), "other_time_s", "idle_time_s")
ENERGY_PARTS = ("compute_energy_j", "radio_energy_j", "flight_energy_j", "other_energy_j")
SERVER_ENERGY = "server_energy_j"
"""The part of the radio's energy that the server's downlink takes."""


def with_losses(costs: Sequence[Cost]) -> list[Cost]:
    """Add what the devices' amplifiers and circuits draw beside the energy that they radiate."""
    losses = []
    for cost in costs:
        if not cost.radio:
            continue
        settings = cost.radio.settings
        if waste := 1 / settings.amplifier_efficiency - 1:
            energy = None if cost.energy is None else waste * cost.energy
            shared = waste * (cost.shared_energy or 0)
            losses.append(Cost("amplifier", energy=energy, shared_energy=shared, devices=cost.devices))
        if settings.circuit_power and cost.active is not None:
            seconds = cost.active if is_tensor(cost.active) else np.full(len(cost.devices), cost.active)
            losses.append(
                Cost("circuits", energy=float(settings.circuit_power) * seconds, devices=cost.devices)
            )
    return [*costs, *losses]


def energy_parts(costs: Sequence[Cost]) -> dict[str, Any]:
    """They stay tensors where the costs hold any."""
    parts: dict[str, Any] = {"compute_energy_j": 0.0, "radio_energy_j": 0.0}
    for cost in costs:
        if (joules := joules_of(cost)) is not None:
            name = _ENERGIES.get(cost.cause, "other_energy_j")
            parts[name] = parts[name] + joules if name in parts else joules
        if cost.cause == "downlink" and cost.shared_energy is not None:
            parts[SERVER_ENERGY] = parts.get(SERVER_ENERGY, 0) + cost.shared_energy
    return parts


def time_parts(costs: Sequence[Cost], whole: float) -> dict[str, float]:
    spans: dict[str, list[tuple[float, float]]] = {name: [] for name in _TIMES.values()}
    for cost in costs:
        if cost.seconds is not None:
            start = cost.start or 0.0
            name = _TIMES.get(cost.cause, "other_time_s")
            spans.setdefault(name, []).append((start, start + cost.duration))
    parts = {}
    earlier: list[tuple[float, float]] = []
    busy = 0.0
    for name, own in spans.items():
        earlier += own
        covered = _covered(earlier) if own else busy
        parts[name], busy = max(covered - busy, 0.0), covered
    if whole - busy > 1e-9 * whole:
        parts["idle_time_s"] = whole - busy
    return parts


def _covered(spans: list[tuple[float, float]]) -> float:
    """Return the length of their union."""
    length = reached = 0.0
    for start, end in sorted(spans):
        if end > reached:
            length += end - max(start, reached)
            reached = end
    return length
