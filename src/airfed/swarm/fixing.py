"""A design as the overrides that fix it.

The values are numbers, text and lists of those, so their JSON is also their TOML.
"""

from collections.abc import Iterator
from typing import Any

from airfed.swarm.choice import Choice
from airfed.swarm.members import Follower, Formation, Leader
from airfed.swarm.settings import Swarm


def fixing_settings(choice: Choice) -> dict[str, Any]:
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
    return settings | dict(_layout(choice.given, chosen))


def _layout(given: Swarm, chosen: Swarm) -> Iterator[tuple[str, Any]]:
    yield from _changes("link.leader", given.leader, chosen.leader)
    for index, (before, after) in enumerate(zip(given.followers, chosen.followers, strict=True)):
        yield from _changes(f"link.followers.{index}", before, after)
    if given.formation and chosen.formation and chosen.formation != given.formation:
        yield from _formation(given.formation, chosen.formation)


def _formation(given: Formation, chosen: Formation) -> Iterator[tuple[str, Any]]:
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
