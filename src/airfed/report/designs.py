"""A swarm's design as tables and sentences."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from airfed.core.text import as_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Design(Mapping[str, Any]):
    """An allocation with its exact assessment. Its keys are those of `airfed design --json`."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = dict(entries)

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {text}" for name, text in overview(self).items())

    def followers(self) -> pd.DataFrame:
        """Return one row a follower: its allocation, its chances of success, and its limits."""
        allocation, success, control = self["allocation"], self["success"], self["control"]
        return pd.DataFrame(
            {
                "follower": range(1, len(self["samples"]) + 1),
                "samples": self["samples"],
                "power_w": allocation["powers_w"],
            }
            | {"bandwidth_mhz": [band / 1e6 for band in allocation["uplink_bandwidths_hz"]]}
            | {name: success[name] for name in ("uplink", "downlink", "joint", "control")}
            | {"energy_j": self["energy"]["followers_j"], "delay_limit_s": control["delay_limit_s"]}
            | ({"exact_margin_s": control["exact_margin_s"]} if any(control["exact_margin_s"]) else {})
        )

    def plot(self) -> Figure:
        """Return a map of the swarm, with its beams and the reliability of each link."""
        from airfed.report import swarm_map

        return swarm_map.plot(self)


def overview(design: Mapping[str, Any]) -> dict[str, str]:
    allocation, energy, rounds = design["allocation"], design["energy"], design["rounds"]
    needed = [energy["leader_j"], *energy["followers_j"]]
    lines = {
        "Feasible": "yes" if design["feasible"] else "NO",
        "Samples arriving": f"{design['objective']:.1f} of {sum(design['samples'])}",
        "Uplink share": f"{allocation['uplink_share']:.4f}",
        "Leader's power": f"{allocation['leader_power_w']:.4g} W",
        "Speed": f"{allocation['speed_mps']:.4g} m/s ({design['flight_power_w']:.4g} W)",
        "Energy": f"{as_number(None if None in needed else max(needed), '.5g')} of "
        f"{energy['battery_j']:.5g} J in {as_number(energy['planned_rounds'], '.6g')} rounds",
    }
    if design["target_gap"]:
        lines |= {
            "Rounds, Theorem 1": as_number(rounds["theorem"], "d"),
            "Rounds, exact": as_number(rounds["exact"], "d"),
        }
    return lines | (
        {} if design["error_floor"] is None else {"Error floor": as_number(design["error_floor"])}
    )


def compare(designs: Sequence[Mapping[str, Any]], labels: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        [{"Point": label} | overview(one) for one, label in zip(designs, labels, strict=True)]
    ).fillna("-")
